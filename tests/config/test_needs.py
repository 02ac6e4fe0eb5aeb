"""A setting of the user's own algorithm says what it needs, and is refused without it."""

import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.algorithms.ppo import PPO, PPOSettings
from ray_rl.config.needs import Need, PolicyNeed, described, setting
from tests.multi_agent_envs import Comings
from tests.scripted import Counter, Target

DISCOUNTING = Need("a gamma below 1", lambda settings: settings.gamma < 1)
BOX = PolicyNeed("Box actions", lambda policy: isinstance(policy.action_space, spaces.Box), "it bounds them")


class BonusSettings(PPOSettings):
    bonus: bool = False
    bonus_size: float = setting(1.0, needs=["bonus", DISCOUNTING])
    bound: float = setting(1.0, needs=BOX)


class LargerBonusSettings(BonusSettings):
    bonus_size: float = 5.0


class Bonus(PPO):
    settings_type = BonusSettings


class LargerBonus(PPO):
    settings_type = LargerBonusSettings


@pytest.mark.parametrize(
    ("algorithm", "given", "message"),
    [
        (Bonus, {"bonus_size": 2}, "bonus_size would have no effect without bonus."),
        (LargerBonus, {"bonus_size": 2}, "bonus_size would have no effect without bonus."),
        (Bonus, {"bonus": True, "bonus_size": 2, "gamma": 1}, "bonus_size would have no effect without a gamma below"),
        (Bonus, {"bound": 2}, "bound would have no effect without Box actions: it bounds them."),
    ],
)
def test_a_setting_whose_need_is_unmet_is_refused(trainer, algorithm, given, message):
    with pytest.raises(ray_rl.ConfigError, match=f"^{message}"):
        trainer(Counter, algorithm=algorithm, **given)


@pytest.mark.parametrize("bonus", [True, False])
def test_a_switch_that_is_given_either_way_meets_the_need(trainer, bonus):
    run = trainer(Target, algorithm=Bonus, bonus=bonus, bonus_size=2, bound=2)
    assert run.train()["training_iteration"] == 1


def test_a_switch_that_was_only_inherited_is_not_taken_as_given(trainer):
    with pytest.raises(ray_rl.ConfigError, match="bonus_size would have no effect without bonus"):
        trainer(Comings, algorithm=Bonus, policies={"p": {"bonus_size": 2}})
    saved = trainer(Counter, algorithm=Bonus).save()
    with pytest.raises(ray_rl.ConfigError, match="bonus_size would have no effect without bonus"):
        trainer(Counter, algorithm=Bonus, checkpoint=saved, bonus_size=2)


def test_the_reference_can_list_the_needs():
    assert described(LargerBonusSettings, "bonus_size") == ["`bonus`", "a gamma below 1"]
