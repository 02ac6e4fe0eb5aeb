"""Every kind of env is reached in the same way, by `reset`, `send` and `receive`."""

from contextlib import closing

import gymnasium as gym
import pytest
from gymnasium.vector import AutoresetMode

from ray_rl.core.errors import EnvFault
from ray_rl.envs.factory import make_envs
from tests.multi_agent_envs import Turns
from tests.scripted import Counter


def counters(index):
    return Counter({"lengths": [index + 1]})


def vector(mode):
    return lambda _: gym.vector.SyncVectorEnv([lambda: counters(0), lambda: counters(1)], autoreset_mode=mode)


def seen(answers):
    """Each answering env's step count, and whether its episode is over."""
    turns = answers.turns()
    assert list(turns) == list(answers.ids)
    return {index: (turn.seen[None].item(), turn.over is not None) for index, turn in turns.items()}


@pytest.mark.parametrize("make", [counters, vector(AutoresetMode.SAME_STEP), vector(AutoresetMode.DISABLED)])
def test_an_episode_ends_on_its_final_observation_and_begins_with_a_reset(make):
    with closing(make_envs(make, 2, "counters")) as envs:
        envs.reset([0, 1], seeds=[0, 1])
        assert seen(envs.receive()) == {0: (0, False), 1: (0, False)}
        envs.send([0, 1], [0, 0])
        assert seen(envs.receive()) == {0: (1, True), 1: (1, False)}
        envs.reset([0])
        assert seen(envs.receive()) == {0: (0, False)}
        assert seen(envs.receive()) == {}


def test_a_member_that_spends_a_step_on_its_reset_answers_after_that_step():
    with closing(make_envs(vector(AutoresetMode.NEXT_STEP), 2, "counters")) as envs:
        envs.reset([0, 1], seeds=[0, 1])
        envs.receive()
        envs.send([0, 1], [0, 0])
        envs.receive()
        envs.reset([0])
        assert seen(envs.receive()) == {}
        envs.send([0, 1], [0, 0])
        assert seen(envs.receive()) == {0: (0, False), 1: (2, True)}


@pytest.mark.parametrize(("make", "agent"), [(counters, None), (lambda _: Turns(), "a")])
def test_only_the_envs_that_were_sent_an_action_step_and_answer(make, agent):
    with closing(make_envs(make, 3, "envs")) as envs:
        envs.reset([0, 1, 2], seeds=[0, 1, 2])
        envs.receive()
        envs.send([2], [envs.joint_action({agent: 0})])
        assert list(envs.receive().ids) == [2]
        assert [env.t for env in envs.instances] == [0, 0, 1]


@pytest.mark.parametrize("fault", ["raise", "reward"])
def test_a_fault_has_the_id_of_its_env(fault):
    with closing(make_envs(lambda _: Counter({"fail_at": 1, "fault": fault}), 3, "counters")) as envs:
        envs.reset([2], seeds=[0])
        envs.receive()
        with pytest.raises(EnvFault) as raised:
            envs.send([2], [0])
        assert raised.value.index == 2
