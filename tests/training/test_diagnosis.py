"""A run that is not learning says why, once, and one that is stays quiet."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import ray_rl
from examples.warehouse import Warehouse
from ray_rl.training.diagnosis import policy as policy_diagnosis
from tests.scripted import Counter, Sampler, Target

BATCH = {"train_batch_size": 512, "minibatch_size": 256, "num_env_runners": 0, "num_envs_per_env_runner": 4}
EAGER = BATCH | {"lr": 0.03, "num_epochs": 10}
FROZEN = BATCH | {"lr": 1e-12, "num_epochs": 1}
RAW = {"observation_filter": "NoFilter", "normalize_rewards": False}


def warnings_of(run, iterations, caplog):
    for _ in range(iterations):
        run.train()
    return caplog.messages


class Scripted(gym.Env):
    """Shows a random number for `length` steps, and pays `pay(env, action)`."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, pay, action_space=None, length=8):
        self.pay = pay
        self.action_space = action_space or spaces.Discrete(2)
        self.length = length
        self.steps = 0

    def observe(self):
        self.shown = self.np_random.uniform(-1, 1)
        return np.float32([self.shown])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        self.steps += 1
        reward = float(self.pay(self, action))
        return self.observe(), reward, False, self.t == self.length, {}


def paying(pay, action_space=None, length=8):
    return lambda: Scripted(pay, action_space, length)


class Fixed(ray_rl.RLModule):
    """Its distribution's inputs are `bias + slope * observation[0]`, and training cannot change them."""

    def __init__(self, *spaces_and_size, bias, slope=0.0):
        super().__init__(*spaces_and_size)
        self.bias = np.float32(bias)
        self.slope = np.float32(slope) * np.ones_like(self.bias)

    def init_weights(self, rng):
        return {"value": np.zeros(1)}

    def forward_exploration(self, ops, weights, inputs, state):
        obs = inputs["obs"][:, :1]
        dist_inputs = ops.asarray(self.bias) + ops.asarray(self.slope) * obs
        return {"action_dist_inputs": dist_inputs, "vf_preds": (0 * obs + weights["value"])[:, 0]}, state


def fixed(bias, slope=0.0):
    config = {"bias": bias, "slope": slope}
    return BATCH | {"rl_module": Fixed, "rl_module_config": config, "num_epochs": 1}


def noise(env, action):
    return env.np_random.normal()


def test_a_run_in_which_no_episode_ends_says_so(trainer, caplog):
    run = trainer(paying(noise, length=10**9), train_batch_size=4000, minibatch_size=4000, num_epochs=1)
    (said,) = warnings_of(run, 5, caplog)
    assert ("No episode has ended in 12,000 env steps" in said, "TimeLimit" in said) == (True, True)


@pytest.mark.parametrize(("pallets", "action"), [(False, "about 0"), (True, "0")])
def test_ordering_nothing_is_warned_of_though_it_beats_ordering_at_random(trainer, caplog, pallets, action):
    """An order pays weeks later, which a discount of 0 does not see."""
    plain = {"log_std_lr_scale": 1, "noise_correlation": 0, "entropy_coeff": 0}
    run = trainer(Warehouse, env_config={"pallets": pallets}, gamma=0, **plain, **EAGER)
    returns = [run.train()["episode_reward_mean"] for _ in range(25)]
    (said,) = caplog.messages
    assert f"has settled on one action, {action}, whatever it observes" in said
    assert returns[0] < -5e6 < 0 < returns[-1]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["DQN", "SAC", "TD3"])
def test_doing_nothing_is_warned_of_under_algorithms_with_replay(trainer, caplog, algorithm):
    space = spaces.Discrete(2) if algorithm == "DQN" else spaces.Box(0, 1, (1,))
    env = paying(lambda env, action: env.shown - 5 * np.sum(action), space)
    settings = {"gamma": 0, "lr": 0.01, "min_sample_timesteps_per_iteration": 512, "training_intensity": 4}
    settings["model"] = {"fcnet_hiddens": [16]}
    if algorithm == "DQN":
        settings["exploration_config"] = {"epsilon_timesteps": 1000}
    run = trainer(env, algorithm=algorithm, num_env_runners=0, **settings)
    assert any("has settled on one action" in said for said in warnings_of(run, 12, caplog))


@pytest.mark.parametrize(
    ("space", "bias", "slope", "text"),
    [
        (spaces.Discrete(3, start=5), [0, 9, 0], 0, "one action, 6,"),
        (spaces.MultiDiscrete([2, 2]), [9, 0, 0, 9], 0, "one action, [0, 1],"),
        (spaces.MultiBinary(2), [9, -9], 0, "one action, [1, 0],"),
        (spaces.Box(0, 4000, (1,)), [0.5, -3], 0, "one action, about 3000,"),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 8, (1,))), [0, 9, 5, -3], 0, "one action, {a: 1, b: 8},"),
        (spaces.Box(10, 20, (2,)), [0, -5, -2, -2], [1, 0, 0, 0], "at a bound (entry 1 at 10)"),
    ],
    ids=["Discrete", "MultiDiscrete", "MultiBinary", "Box", "Dict", "one entry"],
)
def test_the_action_is_named_in_the_envs_units(trainer, caplog, space, bias, slope, text):
    said = warnings_of(trainer(paying(noise, space), **fixed(bias, slope)), 5, caplog)
    assert [text in each for each in said] == [True]


class Pair(ParallelEnv):
    """Two agents, each in a `Scripted` env of its own that pays noise."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("left", "right")

    def __init__(self):
        self.envs = {agent: Scripted(noise) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {agent: env.reset(seed=seed)[0] for agent, env in self.envs.items()}, {}

    def step(self, actions):
        outcomes = [env.step(actions[agent]) for agent, env in self.envs.items()]
        if outcomes[0][3]:
            self.agents = []
        return tuple(dict(zip(self.envs, column, strict=True)) for column in zip(*outcomes, strict=True))


def test_of_several_policies_the_one_that_has_settled_is_named(trainer, caplog):
    policies = {"left": {"rl_module_config": {"bias": [0, 0]}}, "right": {}}
    multiagent = {"policies": policies, "policy_mapping_fn": {"left": "left", "right": "right"}}
    (said,) = warnings_of(trainer(Pair, multiagent=multiagent, **fixed([0, 9])), 6, caplog)
    assert said.startswith("Policy 'right': The policy has settled on one action, 1,")


@pytest.mark.slow
def test_the_steps_of_remote_and_asynchronous_runners_count(trainer, caplog):
    settings = {"algorithm": "APPO", "local_mode": False, "num_env_runners": 2, "num_envs_per_env_runner": 4}
    module = {"rl_module": Fixed, "rl_module_config": {"bias": [0, 9]}}
    run = trainer(paying(noise), min_sample_timesteps_per_iteration=1024, **settings, **module)
    assert any("has settled on one action, 1," in said for said in warnings_of(run, 8, caplog))


def test_standing_still_is_warned_of_though_it_earns_the_highest_reward(trainer, caplog):
    env = paying(lambda env, action: -(action[0] ** 2), spaces.Box(-1, 1, (1,)))
    (said,) = warnings_of(trainer(env, **fixed([0, -3])), 5, caplog)
    assert "has settled on one action, about 0," in said


@pytest.mark.parametrize(
    ("space", "bias", "slope"),
    [
        (spaces.Discrete(2), [980, 0], [0, 1000]),
        (spaces.Discrete(2), [0.1, 0], 0),
        (spaces.Box(-1, 1, (1,)), [0, -5], [0.04, 0]),
    ],
    ids=["a rare action", "still exploring", "small but precise"],
)
def test_a_policy_that_responds_or_explores_has_not_settled(trainer, caplog, space, bias, slope):
    said = warnings_of(trainer(paying(noise, space), **fixed(bias, slope)), 10, caplog)
    assert not any("settled" in each for each in said)


def test_saturated_actions_are_named_with_a_remedy(trainer, caplog):
    (said,) = warnings_of(trainer(paying(noise, spaces.Box(-1, 1, (1,))), **fixed([0, -1], [1000, 0])), 6, caplog)
    assert ("are saturated" in said, "a lower lr" in said, "observation_filter" in said) == (True, True, False)


def test_entropy_that_collapses_before_anything_is_learned_is_named_with_a_remedy(trainer, caplog):
    (said,) = warnings_of(trainer(paying(lambda *_: 1), **fixed([0, 0], [0, 1000])), 6, caplog)
    assert ("has collapsed" in said, "entropy_coeff" in said) == (True, True)


class Edge(Target):
    def step(self, action):
        return np.ones(1, np.float32), float(action[0]), True, False, {}


class Corridor(Counter):
    """Five steps to the right end it, and every step costs 1."""

    def step(self, action):
        self.t = max(self.t + (1 if action else -1), 0)
        return self.observe(), -1.0, self.t == 5, False, {}


@pytest.mark.parametrize(
    ("env", "least"),
    [
        (Edge, 9.8),
        (paying(lambda env, action: action + 0.3 * env.np_random.normal(), length=1), 0.9),
        (paying(lambda env, action: action), 7.8),
        (paying(lambda env, action: 1 - action), 7.8),
        (Corridor, -5.1),
        (paying(lambda env, action: np.sign(env.shown) * action[0], spaces.Box(-1, 1, (1,))), 7),
    ],
    ids=["a bound", "a bandit", "always 1", "always 0", "a corridor", "bang-bang"],
)
def test_a_policy_that_is_rightly_certain_or_at_its_bounds_is_not_warned_of(trainer, caplog, env, least):
    run = trainer(env, gamma=0.5 if env is not Corridor else 0.99, **EAGER)
    assert warnings_of(run, 20, caplog) == []
    assert run.train()["episode_reward_mean"] > least


def test_an_improvement_is_seen_with_one_episode_in_each_iteration(trainer, caplog):
    env = paying(lambda env, action: action, length=512)
    run = trainer(env, gamma=0, **EAGER | {"num_envs_per_env_runner": 1})
    assert warnings_of(run, 20, caplog) == []
    assert run.train()["learners"]["default_policy"]["entropy"] < 0.02


class Forced(Scripted):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.int8([0, 1])}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.int8([0, 1])}


def test_a_mask_that_leaves_no_choice_is_no_collapse(trainer, caplog):
    assert warnings_of(trainer(lambda: Forced(noise), **FROZEN), 8, caplog) == []


@pytest.mark.parametrize(("lengths", "count"), [([5], 1), ([5, 6], 0)])
def test_rewards_that_never_vary_are_named_unless_returns_do(trainer, caplog, monkeypatch, lengths, count):
    monkeypatch.setattr(policy_diagnosis, "_STEPS_TO_FIND_A_REWARD", 2000)
    said = warnings_of(trainer(Counter, env_config={"lengths": lengths}, **FROZEN), 6, caplog)
    assert ["Every reward in 2,048 steps has been 1," in each for each in said] == [True] * count
    assert all("set curiosity: true" in each for each in said)


@pytest.mark.parametrize(
    ("rewards", "text"),
    [([0, 10, *[2] * 11], "fallen from 80 to 16,"), ([0, 10, *[2] * 9, 9, 2], None), ([0, *[-5] * 12], None)],
    ids=["for good", "for a while", "with nothing gained"],
)
def test_a_return_that_falls_and_stays_down_is_named(trainer, caplog, rewards, text):
    env = paying(lambda env, action: rewards[(env.steps - 1) // 128])  # one for each iteration
    said = warnings_of(trainer(env, **FROZEN), len(rewards), caplog)
    assert [text in each for each in said] == ([True] if text else [])


def test_raw_units_are_named_only_while_scaling_is_off(trainer, caplog):
    assert warnings_of(trainer(Warehouse, **FROZEN), 3, caplog) == []
    observations, rewards = warnings_of(trainer(Warehouse, **FROZEN, **RAW), 3, caplog)
    assert "Observations are not scaled, and observation[0] reaches" in observations
    assert "Set normalize_rewards: true" in rewards


def test_tiny_observations_that_are_not_scaled_are_named(trainer, caplog):
    run = trainer(lambda: Sampler(spaces.Box(0, 1e-3, (2,)), spaces.Discrete(2)), **FROZEN, **RAW)
    (said,) = warnings_of(run, 2, caplog)
    assert "hardly notices" in said


@pytest.mark.parametrize(
    ("usual", "rare", "said"),
    [(1, -1e6, ["A reward was -1,000,000, though most are within 1 of 0"]), (0, 1e6, []), (-0.01, 100, [])],
    ids=["a glitch", "a sparse reward", "a prize"],
)
def test_a_reward_far_beyond_the_others_is_named_once(trainer, caplog, usual, rare, said):
    run = trainer(paying(lambda env, action: usual if env.steps % 200 else rare), **FROZEN)
    assert [each.partition(". ")[0] for each in warnings_of(run, 5, caplog)] == said


class Spike(Scripted):
    def observe(self):
        return np.float32([0, 1e6 if self.steps == 200 else 1])


@pytest.mark.parametrize(("high", "count"), [(np.inf, 1), (5, 1), (1e6, 0)])
def test_an_observation_far_beyond_the_others_is_named_unless_its_bounds_allow_it(trainer, caplog, high, count):
    def env():
        made = Spike(noise)
        made.observation_space = spaces.Box(0, high, (2,))
        return made

    said = warnings_of(trainer(env, **FROZEN), 4, caplog)
    assert ["observation[1] was 1,000,000" in each for each in said] == [True] * count


@pytest.mark.parametrize(("gamma", "midway", "count"), [(0.8, 0, 1), (0.99, 0, 0), (0.8, 0.1, 0)])
def test_a_gamma_that_forgets_the_only_reward_is_named(trainer, caplog, gamma, midway, count):
    env = paying(lambda env, action: 1 if env.t == env.length else midway, length=32)
    said = warnings_of(trainer(env, gamma=gamma, **FROZEN), 5, caplog)
    assert [("31 or more steps" in each, "set gamma: 0.99." in each) for each in said] == [(True, True)] * count
