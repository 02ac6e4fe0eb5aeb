"""An evaluation episode depends on its scenario alone, in every kind of env."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from ray_rl.cluster.pool import WorkerId
from ray_rl.core.errors import EnvError
from ray_rl.core.scenario import Scenario, checksum
from ray_rl.env_runners.env_runner import EnvRunner
from ray_rl.env_runners.evaluation.evaluator import Share
from ray_rl.envs.factory import make_envs
from ray_rl.training.evaluation.schedule import weights_of
from tests.multi_agent_envs import Comings, Turns

SCENARIOS = [Scenario(seed) for seed in (3, 50, 7, 11, 2)]
PAID = [Scenario(0, {"pay": [2.0]}), Scenario(1), Scenario(2, {"pay": [5.0]}), Scenario(3, {"pay": [7.0]})]


def taken_pay(options):
    """It spoils the options, as an env may."""
    return options["pay"].pop() if options else 1.0


class Pays(gym.Env):
    """Pays what its options say, once."""

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.pay = taken_pay(options)
        return np.float32([self.pay]), {"action_mask": np.int8([self.pay > 4, self.pay <= 4])}

    def step(self, action):
        assert action == (self.pay <= 4)
        return np.float32([0]), self.pay, True, False, {"action_mask": np.int8([1, 1])}


class PaysAll(gym.vector.VectorEnv):
    """A native vector env, which has one seed and one set of options."""

    num_envs = 3
    single_observation_space = spaces.Box(0, 10, (1,))
    single_action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.pay = taken_pay(options)
        return np.zeros((3, 1), np.float32), {}

    def step(self, actions):
        return np.zeros((3, 1), np.float32), np.full(3, self.pay), np.ones(3, bool), np.zeros(3, bool), {}


class ParallelPays(Comings):
    def reset(self, seed=None, options=None):
        self.pay = taken_pay(options)
        return super().reset(seed)

    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, {"B": self.pay * (self.t == 1)}, *rest


class TurnsPay(Turns):
    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.pay = taken_pay(options)

    def last(self):
        obs, _, terminated, truncated, info = super().last()
        return obs, self.pay * (self.t == 1), terminated, truncated, info


class Drifts(gym.Env):
    """Its return shows the last bit of every action, and its length follows its seed."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(20, 45)
        self.place = self.np_random.normal(size=3).astype(np.float32)
        return self.place, {}

    def step(self, action):
        self.left -= 1
        self.place = self.place + action
        return self.place, float(action.sum(dtype=np.float64)), self.left == 0, False, {"far": abs(self.place[0])}


class SeesDrift(Drifts):
    observation_space = spaces.Box(0, 255, (12, 12, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.picture(), {}

    def step(self, action):
        return self.picture(), *super().step(action)[1:]

    def picture(self):
        return self.np_random.integers(256, size=(12, 12, 3), dtype=np.uint8)


class TeamDrifts(Comings):
    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.offset = seed or 0
        return super().reset(seed)

    def observe(self, agent):
        return super().observe(agent) + self.offset % 100

    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, {agent: float(action[0]) for agent, action in actions.items()}, *rest


def vector(env, size, kind=SyncVectorEnv, mode=AutoresetMode.NEXT_STEP):
    return lambda: kind([env] * size, autoreset_mode=mode)


@pytest.fixture
def play(trainer):
    """Makes a function that plays scenarios in one evaluation runner, whose weights follow from the seed."""
    runners = []

    def make(env, lanes=None, explore=False, **settings):
        pool = {"explore": explore, "num_envs_per_env_runner": lanes}
        run = trainer(env, evaluation_config=pool, num_envs_per_env_runner=lanes, **settings)
        runners.append(EnvRunner(run._plan.evaluation, "runner", WorkerId(len(runners)), len(runners), 0))
        evaluate = partial(runners[-1].evaluate, weights=weights_of(run._run.snapshot()))
        return lambda scenarios: evaluate(Share(dict(enumerate(scenarios)), 100)).episodes

    yield make
    for runner in runners:
        runner.close()


@pytest.mark.parametrize(
    ("env", "lanes", "settings"),
    [
        (Pays, 3, {}),
        (Pays, 3, {"horizon": 5, "env_wrappers": ["frame_stack"]}),
        *[(vector(Pays, 3, mode=mode), None, {}) for mode in AutoresetMode],
        (vector(Pays, 2, AsyncVectorEnv), None, {}),
        (PaysAll, None, {}),
        (ParallelPays, 3, {"horizon": 5, "env_wrappers": ["frame_stack"]}),
        (TurnsPay, 3, {}),
    ],
)
def test_each_episode_gets_a_copy_of_its_own_options(play, env, lanes, settings):
    played = play(env, lanes, **settings)
    for _ in range(2):
        assert [episode.total_return for episode in played(PAID)] == [2, 1, 5, 7]


def test_a_vector_env_that_cannot_reset_one_member_says_what_to_do(play):
    class Whole(gym.vector.VectorWrapper):
        def reset(self, *, seed=None, options=None):
            assert options is None, "all or none"
            return self.env.reset(seed=seed)

    played = play(lambda: Whole(SyncVectorEnv([Pays] * 2)))
    with pytest.raises(EnvError, match=r"(?s)options reach one member.*evaluation_config.*all or none"):
        played(PAID)


def test_envs_with_one_seed_play_side_by_side_only_while_the_options_agree():
    same = [Scenario(seed, {"goal": np.zeros(2)}) for seed in range(4)]
    with closing(make_envs(lambda _: PaysAll(), 1, "env")) as envs:
        assert not envs.seeds_each
        assert envs.side_by_side(same) == 3
        assert envs.side_by_side([*same[:2], Scenario(0, {"goal": np.ones(2)})]) == 2


@pytest.mark.parametrize("explore", [False, True])
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Drifts, {}),
        (Drifts, {"algorithm": "SAC"}),
        (Drifts, {"algorithm": "DDPG"}),
        (SeesDrift, {"model": {"conv_filters": [[8, 3, 2]]}}),
        (TeamDrifts, {}),
        (TeamDrifts, {"model": {"core": "gru"}}),
        *[(Drifts, {"model": {"core": core}}) for core in ("lstm", "gru", "mingru", "lmu", "attention")],
    ],
)
def test_an_episode_is_the_same_to_the_last_bit_in_any_lane_and_any_company(play, env, settings, explore):
    alone = play(env, 1, explore, **settings)(SCENARIOS)
    assert play(env, 4, explore, **settings)(SCENARIOS[::-1]) == alone[::-1]
    assert len({episode.total_return for episode in alone}) == len(SCENARIOS)
    assert len({episode.start for episode in alone}) == len(SCENARIOS)


def test_so_is_one_that_a_torch_module_plays(play):
    import torch

    class Wide(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.Tanh(), torch.nn.Linear(64, 64))

        def forward(self, obs):
            return self.layers(obs)

    model = {"tokenizer": Wide}
    assert play(Drifts, 4, model=model)(SCENARIOS) == play(Drifts, 1, model=model)(SCENARIOS)


def test_a_round_that_explores_is_the_same_with_any_number_of_runners(trainer, local_mode):
    rounds = []
    for runners in (0, 1, 3):
        with trainer(
            Drifts,
            model={"core": "lstm"},
            info_metrics={"far": "max"},
            num_env_runners=0,
            num_envs_per_env_runner=4,
            evaluation_num_env_runners=runners,
            evaluation_duration=7,
            evaluation_config={"explore": True},
            local_mode=local_mode,
        ) as run:
            rounds.append(run.evaluate()["env_runners"])
    assert rounds[0] == rounds[1] == rounds[2]
    assert rounds[0]["far_mean"] > 0


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_members_of_a_vector_env_play_the_episodes_that_single_envs_do(play, mode):
    assert play(vector(Drifts, 3, mode=mode), explore=True)(SCENARIOS) == play(Drifts, 1, explore=True)(SCENARIOS)


@pytest.mark.parametrize("env", [Drifts, TeamDrifts])
def test_exploring_changes_an_episode_but_not_its_start(play, env):
    for calm, noisy in zip(play(env, 2)(SCENARIOS), play(env, 2, explore=True)(SCENARIOS), strict=True):
        assert calm.start == noisy.start
        assert calm.total_return != noisy.total_return


def test_a_checksum_follows_an_observations_values_alone():
    observation = {"a": np.zeros(2), "b": ("text", [np.zeros(1), np.ones(3)], object())}
    assert checksum(observation) == checksum({"b": ("text", [np.zeros(1), np.ones(3)], object()), "a": np.zeros(2)})
    assert checksum(observation) != checksum(observation | {"b": ("text", [np.ones(1), np.ones(3)], object())})
    assert checksum({"a": 1, "b": 2}) != checksum({"a": 2, "b": 1})
