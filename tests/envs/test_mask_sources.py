"""Masks that are in neither the observation nor the info. Each env here raises on an illegal action."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FlattenObservation
from pettingzoo.utils import BaseWrapper

import ray_rl
from ray_rl.core.errors import EnvError
from tests.helpers import Rig
from tests.modules.test_masks import Strict
from tests.multi_agent_envs import SPACE, Comings, Turns
from tests.scripted import Counter


class Asked(gym.Env):
    """At step t only the action t is legal, and pays 1. After the third step there is no mask to give."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(4)
    table = np.eye(4, dtype=bool)[:3].tolist()

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert action == self.t, "an illegal action"
        self.t += 1
        return np.zeros(1, np.float32), 1.0, False, self.t == 3, {}

    def action_masks(self):
        return self.table[self.t]


class AskedAtAnyTime(Asked):
    table = np.eye(4, dtype=bool)


class AskedTogether(gym.vector.VectorWrapper):
    def __init__(self):
        super().__init__(SyncVectorEnv([AskedAtAnyTime] * 2))

    def action_masks(self):
        return np.array(self.env.call("action_masks"))


@pytest.mark.parametrize(
    "env",
    [
        Asked,
        lambda: gym.wrappers.TimeLimit(Asked(), 9),
        *(lambda *, mode=mode: SyncVectorEnv([Asked] * 2, autoreset_mode=mode) for mode in AutoresetMode),
        lambda: AsyncVectorEnv([AskedAtAnyTime] * 2),
        AskedTogether,
    ],
)
def test_an_action_masks_method_keeps_training_and_evaluation_legal(trainer, env):
    run = trainer(env, evaluation_config={"explore": True})
    assert (run.train()["episode_reward_mean"], run.evaluate()["episode_reward_mean"]) == (3, 3)


def test_an_action_masks_method_reaches_replay_and_a_loaded_policy(trainer):
    run = trainer(Asked, algorithm="DQN", env_wrappers=[{"frame_stack": {"num_frames": 1}}], horizon=2)
    assert run.train()["episode_reward_mean"] == 2
    policy = ray_rl.load_policy(run.save())
    assert [policy.act([0], mask=mask) for mask in Asked.table] == [0, 1, 2]


def test_an_action_masks_method_that_fails_is_named():
    class Short(Asked):
        table = Asked.table[:2]

    with pytest.raises(EnvError, match=r"(?s)step 2 of its episode: action_masks\(\) raised.*IndexError"):
        Rig(Short).report(3)


def test_a_mask_from_inside_a_wrapper_that_changes_the_actions_is_left_to_that_wrapper(trainer):
    def env():
        inner = Asked()
        return gym.wrappers.TransformAction(inner, lambda action: inner.t, spaces.Discrete(2))

    assert trainer(env).train()["episode_reward_mean"] == 3


@pytest.mark.parametrize(
    "settings",
    [
        {"env": lambda: FlattenObservation(Strict())},
        {"env": Strict, "env_wrappers": ["gymnasium.wrappers:FlattenObservation"]},
        {"env": lambda: gym.wrappers.FilterObservation(Strict(choices=[3, 4]), ["observations"])},
        {"env": lambda: SyncVectorEnv([lambda: FlattenObservation(Strict())] * 2)},
        {"env": lambda: gym.wrappers.vector.FlattenObservation(SyncVectorEnv([Strict] * 2))},
    ],
)
def test_a_mask_that_a_wrapper_hides_still_applies(trainer, settings):
    run = trainer(**settings, evaluation_config={"explore": True})
    assert (run.train()["episode_len_mean"], run.evaluate()["episode_len_mean"]) == (3, 3)


def test_a_mask_that_is_hidden_in_other_processes_is_refused():
    with pytest.raises(ray_rl.ConfigError, match="FlattenObservation hides the 'action_mask'"):
        Rig(lambda: AsyncVectorEnv([lambda: FlattenObservation(Strict())] * 2))


class Alternating(Turns):
    """At move t only the action t % 2 is legal."""

    def legal(self):
        return np.int8([self.t % 2 == 0, self.t % 2 == 1])

    def step(self, action):
        assert action is None or self.legal()[action], "an illegal action"
        return super().step(action)


class AskedInTurn(Alternating):
    def action_masks(self):
        return self.legal()


class ShownInTurn(Alternating):
    def observation_space(self, agent):
        return spaces.Dict(observation=SPACE, action_mask=spaces.MultiBinary(2))

    def observe(self, agent):
        return {"observation": super().observe(agent), "action_mask": self.legal()}


class WithoutTheMask(BaseWrapper):
    def observation_space(self, agent):
        return SPACE

    def observe(self, agent):
        return super().observe(agent)["observation"]


class Divided(Comings):
    """B may only take the action 1, and the others only 0."""

    def __init__(self, method):
        super().__init__()
        self.action_masks = partial(method, self)

    def legal(self, agent):
        return [agent != "B", agent == "B"]

    def step(self, actions):
        assert all(self.legal(agent)[action] for agent, action in actions.items()), "an illegal action"
        return super().step(actions)


@pytest.mark.parametrize(
    ("env", "length"),
    [
        (AskedInTurn, 5),
        (lambda: WithoutTheMask(ShownInTurn()), 5),
        (lambda: Divided(Divided.legal), 10),
        (lambda: Divided(lambda env: {agent: env.legal(agent) for agent in env.agents}), 10),
    ],
)
def test_several_agents_stay_legal(trainer, env, length):
    assert trainer(env).train()["episode_len_mean"] == length


def test_one_mask_for_agents_that_act_at_once_is_refused():
    with pytest.raises(EnvError, match=r"action_masks\(\) should return a dict by agent"):
        Rig(lambda: Divided(lambda env: [True, True]))


def test_a_replay_that_was_stored_without_masks_is_kept_when_the_env_gives_them(trainer, caplog):
    class Unmasked(Asked):
        action_masks = None

        def step(self, action):
            return super().step(self.t)

    run = trainer(Unmasked, algorithm="DQN")
    run.train()
    restored = trainer(Asked, checkpoint=run.save())
    assert restored.train()["episode_reward_mean"] == 3
    (warning,) = caplog.messages
    assert "are learned from until new ones replace them" in warning


class Unrelated(Counter):
    def action_masks(self, player):
        return [False, False]


@pytest.mark.parametrize(
    "env",
    [
        Unrelated,
        lambda: SyncVectorEnv([Unrelated] * 2),
        pytest.param(lambda: AsyncVectorEnv([Unrelated] * 2), marks=pytest.mark.slow),
    ],
)
def test_a_method_of_that_name_that_needs_an_argument_is_left_alone(env):
    assert list(Rig(env).fragment(3).steps["inputs"]["obs"]) == ["obs"]
