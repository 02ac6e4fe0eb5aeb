"""What is scaled when the settings do not say."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import ray_rl
from benchmarks.untuned.envs import Chase
from ray_rl.algorithms.dqn import DQN
from ray_rl.algorithms.ppo import PPO
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.storage import checkpoint
from tests.engine.test_hooks import watching
from tests.engine.test_parts import TINY, extended
from tests.modules.test_central_critic import ALL
from tests.multi_agent_envs import Comings
from tests.scripted import Counter, Sampler


def scaling_of(run):
    """The filter, whether rewards are scaled, and whether they are centred, as a checkpoint has them."""
    run.train()
    state = checkpoint.read(run.save()).policies[DEFAULT_POLICY]
    rewards = state.learner["reward_scale"]
    return state.module_spec["observation_filter"], rewards["count"] > 0, rewards["centred"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("RobustFilter", True, True)),
        ({"vf_clip_param": 10}, ("RobustFilter", True, False)),
        ({"observation_filter": None, "normalize_rewards": False}, ("NoFilter", False, False)),
        ({"model": {"tokenizer": torch.nn.Identity()}}, ("NoFilter", True, True)),
        ({"algorithm": extended(PPO, watching([]))}, ("NoFilter", True, False)),
        ({"algorithm": "DQN"}, ("RobustFilter", True, True)),
        ({"algorithm": "DQN", "num_atoms": 5}, ("RobustFilter", False, False)),
        ({"algorithm": "DQN", "temperature": 1, "normalize_rewards": True}, ("RobustFilter", True, True)),
        ({"algorithm": extended(DQN, watching([]))}, ("NoFilter", False, False)),
    ],
)
def test_only_what_no_setting_or_code_of_the_users_relies_on_is_scaled(trainer, settings, expected):
    assert scaling_of(trainer(Counter, **TINY | settings)) == expected


def test_observations_without_a_box_need_no_filter(trainer):
    assert scaling_of(trainer(lambda: Sampler(spaces.Discrete(3), spaces.Discrete(2))))[0] == "NoFilter"


def test_centring_is_refused_where_rewards_are_not_scaled(trainer):
    with pytest.raises(ray_rl.ConfigError, match="center_rewards would have no effect"):
        trainer(Counter, algorithm="DQN", num_atoms=5, center_rewards=True)


@pytest.mark.parametrize(("algorithm", "off"), [("PPO", "center_rewards"), ("DQN", "normalize_rewards")])
def test_fine_tuning_goes_on_in_the_units_that_the_policy_has_learned_in(trainer, algorithm, off):
    first = trainer(Counter, algorithm=algorithm, observation_filter="NoFilter", **{off: False}, **TINY)
    expected = scaling_of(first)
    config = dict(first.config) | {"checkpoint": first.save(), "run_dir": "tuned"}
    for name in ("observation_filter", "normalize_rewards", "center_rewards"):
        del config[name]
    with ray_rl.Trainer(config) as tuned:
        assert scaling_of(tuned) == expected == ("NoFilter", algorithm == "PPO", False)


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_a_reward_that_an_algorithm_makes_is_scaled_and_is_no_outlier(trainer, algorithm):
    batches = []
    extension = watching(batches, annotate=lambda self, steps, networks: {"reward": 1e5 * steps["reward"]})
    settings = {"normalize_rewards": True, "gamma": 0, **TINY}
    trainer(Chase, algorithm=extended(algorithm, extension), **settings).train()
    learned = batches[-1]["value_target" if algorithm is PPO else "reward"]
    assert 0.1 < learned.std() < np.abs(learned).max() < 3


def test_the_first_batch_is_learned_from_with_its_own_statistics_and_ratios_of_one(trainer):
    batches = []
    env = partial(Sampler, spaces.Box(1000, np.inf, (3,)), spaces.Discrete(2))
    run = trainer(env, algorithm=extended(PPO, watching(batches)), observation_filter="RobustFilter", lr=0)
    assert run.train()["learners"][DEFAULT_POLICY]["mean_kl_loss"] == pytest.approx(0, abs=1e-7)
    inputs = batches[0]["inputs"]["obs"]["obs"]
    assert (inputs.mean(), inputs.std()) == pytest.approx((0, 0.7), abs=0.2)


class FarComings(Comings):
    """Every observation is a thousand more."""

    def reset(self, seed=None, options=None):
        observations, infos = super().reset(seed, options)
        return {agent: seen + 1000 for agent, seen in observations.items()}, infos

    def step(self, actions):
        observations, *rest = super().step(actions)
        return {agent: seen + 1000 for agent, seen in observations.items()}, *rest


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_an_agent_that_is_not_in_play_is_left_out_of_a_central_critics_statistics(trainer, algorithm):
    run = trainer(FarComings, algorithm=algorithm, model=ALL)
    run.train()
    (weights,) = run.get_weights().values()
    means = [
        array for name, array in weights.items() if name.startswith("statistics/central") and name.endswith("mean")
    ]
    assert len(means) > 1 and np.min(means) >= 1000


@pytest.mark.parametrize(
    ("first", "change"),
    [
        ({}, {"normalize_rewards": False}),
        ({}, {"center_rewards": False}),
        ({"normalize_rewards": False}, {"normalize_rewards": True}),
    ],
)
def test_a_trained_q_function_refuses_other_units(trainer, first, change):
    run = trainer("CartPole-v1", algorithm="DQN", **first)
    for _ in range(3):
        run.train()
    with pytest.raises(ray_rl.ConfigError, match="Q-values were learned with"):
        trainer(checkpoint=run.save("copy"), **change)
