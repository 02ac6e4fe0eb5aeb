"""Every algorithm learns the same from one task in any units, and shrugs off one wild number."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from benchmarks.untuned.envs import Chase
from ray_rl.algorithms import ALGORITHMS
from ray_rl.core.fragment import DEFAULT_POLICY
from tests.conftest import kind_of
from tests.datasets import recorded

CONTINUOUS = ("PPO", "DDPG", "TD3", "SAC", "CrossQ", "APEX_DDPG", "MARWIL", "IQL")
UNITS = [
    {"obs_scale": 1e-3, "obs_shift": 1e-3, "reward_scale": 1e-3, "reward_shift": -0.1},
    {"obs_scale": 50, "obs_shift": 1000, "reward_scale": 1e4, "reward_shift": 1e4},
    {"obs_scale": [1e-3, 1e4], "obs_shift": [0, -1e4], "reward_scale": 100, "reward_shift": 1e4},
]
NARROW = {"fcnet_hiddens": [16], "head_fcnet_hiddens": [16]}


def weights_of(run):
    arrays = run.get_weights()[DEFAULT_POLICY]
    return np.concatenate([array.ravel() for name, array in arrays.items() if name.startswith("weights/")])


def change_of_weights(trainer, algorithm, units, **settings):
    env = partial(Chase, continuous=algorithm in CONTINUOUS, **units)
    if kind_of(algorithm) == "offline":
        settings["input"] = recorded(env(), None, 6)
    if algorithm == "PQN":
        settings["min_sample_timesteps_per_iteration"] = 64
    run = trainer(env, algorithm=algorithm, compile_updates=False, **{"model": NARROW} | settings)
    before = weights_of(run)
    run.train()
    run.train()
    return weights_of(run) - before


def difference(change, expected):
    return np.linalg.norm(change - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_weights_that_are_learned_do_not_depend_on_the_units(trainer, algorithm):
    plain = change_of_weights(trainer, algorithm, {})
    assert all(difference(change_of_weights(trainer, algorithm, units), plain) < 0.02 for units in UNITS)


@pytest.mark.parametrize("off", [{"observation_filter": "NoFilter"}, {"center_rewards": False}])
@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_without_the_filter_or_the_centring_they_do(trainer, algorithm, off):
    plain, other = (change_of_weights(trainer, algorithm, units, **off) for units in ({}, UNITS[2]))
    assert difference(other, plain) > 0.3


@pytest.mark.parametrize(("algorithm", "settings"), [("PPO", {}), ("DQN", {"n_step": [1, 3]})])
def test_the_previous_reward_is_scaled_for_a_model_that_reads_it(trainer, algorithm, settings):
    model = NARROW | {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4, "lstm_use_prev_reward": True}
    settings = settings | {"model": model}
    if algorithm == "DQN":
        settings["num_steps_sampled_before_learning_starts"] = 64

    def statistics(unit):
        run = trainer(partial(Chase, reward_scale=unit), algorithm=algorithm, **settings)
        run.train()
        run.train()
        policy = run.policy()
        policy.act(np.zeros(2))
        return [policy.inspect(np.zeros(2), reward=unit * reward)["value"] / unit for reward in (-0.25, -1)]

    small, large = statistics(1e-3), statistics(1e4)
    assert np.diff(small) == pytest.approx(np.diff(large), rel=0.3)
    assert abs(np.diff(small)) > 1e-3


class Guess(gym.Env):
    """Shows 975 or 1025, and pays 1 more than `shift` for saying which. Its steps may have one wild number."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, *, continuous=False, shift=0, wild=None, terminates=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.shift, self.wild, self.terminates, self.steps = shift, wild, terminates, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.shown(), {}

    def step(self, action):
        self.steps += 1
        reward = self.shift + float((np.sum(action) > 0) == self.is_high)
        if self.wild == "reward" and self.steps == 5:
            reward = 1e6
        ends = self.steps % 8 == 0
        return self.shown(), reward, ends and self.terminates, ends and not self.terminates, {}

    def shown(self):
        self.is_high = self.np_random.random() < 0.5
        if self.wild == "observation" and self.steps == 5:
            return np.float32([1e6])
        return np.float32([1025 if self.is_high else 975])


def solves(run):
    """Whether it comes to name both, and is sure of them while it explores."""
    for _ in range(40):
        run.train()
        policy = run.policy()
        actions = [[np.sum(policy.act(np.float32([x]), explore=True)) > 0 for _ in range(50)] for x in (975, 1025)]
        low, high = np.mean(actions, 1)
        if high - low > 0.7:
            return True
    return False


QUICK = {
    "PPO": {"num_epochs": 8},
    "DQN": {"epsilon": 0.2, "target_network_update_freq": 50, "training_intensity": 16},
    "SAC": {"training_intensity": 16},
}


@pytest.mark.parametrize(
    "env_config", [{"wild": "reward"}, {"wild": "observation"}, {"shift": 1e4, "terminates": True}], ids=str
)
@pytest.mark.parametrize("algorithm", QUICK)
def test_it_learns_despite_a_wild_number_or_a_fixed_cost(trainer, algorithm, env_config):
    env = partial(Guess, continuous=algorithm == "SAC", **env_config)
    assert solves(trainer(env, algorithm=algorithm, model=NARROW, lr=3e-3, gamma=0.9, **QUICK[algorithm]))


def test_a_wild_reward_in_a_dataset_does_not_recur_by_being_read_again(trainer):
    data = recorded(Guess(wild="reward"), None, 60)
    run = trainer(Guess, algorithm="MARWIL", input=data, lr=1e-2, beta=4, **{"lambda": 0}, gamma=0.5)
    for _ in range(16):  # four passes
        run.train()
    assert solves(run)


@pytest.mark.parametrize("algorithm", ["PPO", "PQN", "DQN", "SAC"])
def test_values_are_shown_in_the_envs_units(trainer, algorithm):
    """At a discount of a half, rewards of 1000 or 1001 are worth 2000 to 2002."""
    run = trainer(partial(Guess, shift=1000), algorithm=algorithm, model=NARROW, gamma=0.5)
    run.train()
    metrics = run.train()["learners"][DEFAULT_POLICY]
    shown = run.policy().inspect(np.float32([975]))["value"]
    assert [shown, metrics.get("mean_q", shown)] == pytest.approx([2001, 2001], abs=2)


@pytest.mark.slow
def test_both_frameworks_learn_the_same_from_the_first_batch(trainer):
    torch, tf = (change_of_weights(trainer, "PPO", UNITS[1], framework=name) for name in ("torch", "tf"))
    assert difference(tf, torch) < 0.02
