"""Every round plays the same scenarios, and an env that does not follow its seed is noticed."""

from statistics import fmean

import gymnasium as gym
import numpy as np
import pytest

import ray_rl
from ray_rl.core.errors import ConfigError
from ray_rl.core.scenario import Scenario
from ray_rl.env_runners.evaluation.scenarios import Purpose, Scenarios
from tests.training.evaluation.dice import Dice, highest, luck, resets, vector_of_dice, with_action_0
from tests.training.test_self_play import HighCard

LISTED = [5, {"seed": 5, "options": {"bonus": 100}}, {"seed": 9}, 2]
WARNING = "does not follow its seed"


def means(run):
    return run.evaluate()["env_runners"]


@pytest.mark.parametrize("env", [Dice, vector_of_dice])
def test_listed_scenarios_are_each_played_once_with_their_options(trainer, env):
    run = with_action_0(trainer(env, evaluation_scenarios=LISTED, num_envs_per_env_runner=3))
    scores = means(run)
    assert scores["num_episodes"] == run.config.evaluation_duration == 4
    assert scores["episode_return_mean"] == fmean([luck(5), luck(5) + 300, luck(9), luck(2)])


@pytest.mark.parametrize("env", [Dice, vector_of_dice])
@pytest.mark.parametrize(
    "duration", [{"evaluation_duration": 7}, {"evaluation_duration": 40, "evaluation_duration_unit": "timesteps"}]
)
def test_the_episodes_are_the_same_with_any_number_of_runners_and_envs(trainer, env, duration):
    results = []
    for runners, envs in (0, None), (1, 1), (3, 2):
        run = trainer(
            env,
            env_config={"ragged": True},
            num_envs_per_env_runner=3,
            evaluation_num_env_runners=runners,
            evaluation_config={"explore": True} | ({"num_envs_per_env_runner": envs} if env is Dice else {}),
            baselines={"chance": "random"},
            **duration,
        )
        results.append(run.evaluate())
    assert results[0] == results[1] == results[2]
    assert results[0]["env_runners"]["episode_return_min"] < results[0]["env_runners"]["episode_return_max"]
    assert results[0]["baselines"]["chance"]["paired"]


def test_rounds_and_a_resume_play_the_same_scenarios_when_no_seed_was_given(tmp_path):
    log = tmp_path / "log"
    settings = {
        "seed": None,
        "evaluation_interval": 1,
        "evaluation_config": {"env_config": {"log": str(log)}},
        "confirm_best": False,
    }
    played = []
    for resume in False, True:
        config = {"env": Dice, "local_mode": True, "train_batch_size": 64, "run_dir": "run"} | settings
        with ray_rl.Trainer(config, resume=resume) as run:
            resets(log)
            for _ in range(2):
                run.train()
                played.append(set(resets(log)))
    assert len(played[0]) == 10
    assert played[0] == played[1] == played[2] == played[3]


def test_the_seed_of_evaluation_config_draws_the_scenarios(trainer):
    def score(**settings):
        return means(with_action_0(trainer(Dice, **settings)))["episode_return_mean"]

    assert score(seed=2) != score(seed=1) == score(seed=2, evaluation_config={"seed": 1})


def test_fresh_scenarios_have_the_listed_options_and_seeds_of_their_own():
    own = Scenarios(0, (Scenario(1, {"level": 1}), Scenario(2)))
    sets = [own.fresh(Purpose.CONFIRMING), own.fresh(Purpose.CONFIRMING, draw=1), own.fresh(Purpose.COMPARING), own]
    assert [own[0], own[1]] == list(own.listed)
    for each in sets:
        assert [each[number].options for number in range(4)] == [{"level": 1}, None] * 2
    seeds = {each[number].seed for each in sets for number in range(100)}
    assert len(seeds) == 400
    assert max(seeds) < 2**31


def test_self_play_has_each_listed_scenario_in_every_seat_against_every_opponent(trainer):
    seeds = []

    class Noted(HighCard):
        def reset(self, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed, options)

    opponents = {"low": lambda obs, mask: 0, "high": lambda obs, mask: 2}
    run = trainer(Noted, env_config={"edge": True}, self_play={"opponents": opponents}, evaluation_scenarios=[7, 8, 9])
    with_action_0(run).evaluate()
    seeds.clear()
    records = run.evaluate()["opponents"]
    assert sorted(seeds) == [7] * 4 + [8] * 4 + [9] * 4
    assert (records["low"]["win_rate"], records["high"]["win_rate"]) == (0.5, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"evaluation_scenarios": 50}, "is 50, and no list.*set evaluation_duration"),
        ({"evaluation_scenarios": []}, "has 0 scenarios"),
        ({"evaluation_scenarios": range(10**12)}, "has 1,000,000,000,000 scenarios"),
        ({"evaluation_scenarios": [1, -2]}, "has -2 as scenario 2.*whole number"),
        ({"evaluation_scenarios": [1.5]}, "has 1.5 as scenario 1"),
        ({"evaluation_scenarios": [True]}, "has True as scenario 1"),
        ({"evaluation_scenarios": [{"options": {}}]}, "with no seed"),
        ({"evaluation_scenarios": [{"seed": 1, "level": 2}]}, "with the key 'level'"),
        ({"evaluation_scenarios": [{"seed": 1, "options": 2}]}, "options are no mapping"),
        ({"evaluation_scenarios": [1, 2, {"seed": 1}]}, "has 1 twice, as scenarios 1 and 3"),
        ({"evaluation_scenarios": [{"seed": 1, "options": {"at": np.ones(2)}}] * 2}, "twice"),
        ({"evaluation_scenarios": [1, 2], "evaluation_duration": 10}, "is 10, but evaluation_scenarios lists 2"),
        ({"evaluation_scenarios": [1, 2], "evaluation_duration_unit": "timesteps"}, "cannot be timesteps"),
    ],
)
def test_malformed_scenarios_are_refused(trainer, settings, message):
    with pytest.raises(ConfigError, match=message):
        trainer(Dice, **settings)


def test_a_restore_keeps_the_listed_scenarios_or_takes_another_list(trainer):
    listed = [{"seed": 1, "options": {"bonus": 1, "env": "not:code"}}, 2]
    path = with_action_0(trainer(Dice, evaluation_scenarios=listed)).save()
    assert means(trainer(Dice, checkpoint=path))["episode_return_mean"] == fmean([luck(1) + 3, luck(2)])
    assert means(trainer(Dice, checkpoint=path, evaluation_scenarios=np.array([3])))["episode_return_mean"] == luck(3)
    assert means(trainer(Dice, checkpoint=path, evaluation_scenarios=None))["num_episodes"] == 10


@pytest.mark.parametrize("env", [Dice, vector_of_dice])
@pytest.mark.parametrize("loose", [None, "reset", "step"])
def test_an_env_that_ignores_its_seed_is_warned_of_once_and_is_not_paired(trainer, caplog, env, loose):
    run = trainer(env, env_config={"loose": loose}, num_envs_per_env_runner=3, baselines={"high": highest})
    leads = [with_action_0(run).evaluate()["baselines"]["high"] for _ in range(2)]
    assert caplog.text.count(WARNING) == (1 if loose else 0)
    for lead in leads:
        assert lead["paired"] == (not loose)
        assert (lead["lead_low"] == lead["lead_high"] == -6) == (not loose)


def test_an_env_that_drifts_after_its_first_round_is_noticed_by_its_first_observations(trainer, caplog):
    class Drifting(Dice):
        drift = 0

        def reset(self, *, seed=None, options=None):
            return super().reset(seed=None if seed is None else seed + Drifting.drift)

    run = trainer(Drifting, baselines={"high": highest})
    assert run.evaluate()["baselines"]["high"]["paired"]
    Drifting.drift = 1
    assert not run.evaluate()["baselines"]["high"]["paired"]
    assert caplog.text.count(WARNING) == 1


def test_a_vector_env_with_one_seed_for_all_is_not_paired_but_plays_each_listed_seed(trainer, caplog):
    seeds = []

    class Noting(gym.vector.VectorWrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed, options=options)

    def native():
        return Noting(gym.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point"))

    results = [
        trainer(native, evaluation_num_env_runners=count, baselines={"r": "random"}).evaluate() for count in (1, 3)
    ]
    assert results[0] == results[1]
    assert not results[0]["baselines"]["r"]["paired"]
    assert WARNING not in caplog.text

    run = trainer(native, evaluation_scenarios=[11, 12, 13])
    seeds.clear()
    run.evaluate()
    assert seeds == [11, 12, 13]
