"""A run that is not learning says so, once, and one that is stays quiet."""

import numpy as np
import pytest
from gymnasium import spaces

from tests.scripted import Counter, Sampler, Target


def warnings_of(run, iterations, caplog):
    for _ in range(iterations):
        run.train()
    return caplog.messages


def test_a_run_in_which_no_episode_ends_says_so(trainer, caplog):
    run = trainer(Counter, env_config={"lengths": [10**9]}, train_batch_size=4000, num_epochs=1)
    (said,) = warnings_of(run, 5, caplog)
    assert ("No episode has ended in 12,000 env steps" in said, "TimeLimit" in said) == (True, True)


def test_saturated_actions_are_named_with_a_remedy(trainer, caplog):
    def env():
        return Sampler(spaces.Box(500, 501, (2,)), spaces.Box(-1, 1, (2,)))

    (said,) = warnings_of(
        trainer(env, algorithm="DDPG", lr=0.01, saturation_penalty=0, model={"fcnet_hiddens": [16]}), 12, caplog
    )
    assert ("'default_policy' are saturated" in said, "observation_filter" in said) == (True, True)


def test_entropy_that_collapses_before_anything_is_learned_is_named_with_a_remedy(trainer, caplog):
    (said,) = warnings_of(trainer(Counter, lr=0.5, num_epochs=10), 12, caplog)
    assert ("has collapsed" in said, "entropy_coeff" in said) == (True, True)


class Edge(Target):
    def step(self, action):
        return np.ones(1, np.float32), float(action[0]), True, False, {}


class Second(Counter):
    def step(self, action):
        return self.observe(), float(action), True, False, {}


@pytest.mark.parametrize("env", [Edge, Second])
def test_a_policy_that_is_rightly_certain_or_at_its_bounds_is_not_warned_of(trainer, caplog, env):
    run = trainer(env, lr=0.03, num_epochs=10)
    assert warnings_of(run, 25, caplog) == []
    assert run.train()["episode_reward_mean"] > {Edge: 9.8, Second: 0.98}[env]


class Long(Second):
    """An episode lasts as long as an iteration."""

    def reset(self, **options):
        self.left = 64
        return super().reset(**options)

    def step(self, action):
        self.left -= 1
        return self.observe(), float(action), False, not self.left, {}


def test_an_improvement_is_seen_with_one_episode_in_each_iteration(trainer, caplog):
    run = trainer(Long, num_envs_per_env_runner=1, lr=0.03, num_epochs=10, gamma=0)
    assert warnings_of(run, 25, caplog) == []
    assert run.train()["learners"]["default_policy"]["entropy"] < 0.02


class Forced(Second):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.int8([0, 1])}


def test_a_mask_that_leaves_no_choice_is_no_collapse(trainer, caplog):
    assert warnings_of(trainer(Forced), 8, caplog) == []
