"""Final observations, and the columns that a runner computes from finished fragments."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from ray_rl import Extension, FromFragment, ObservationNetwork
from ray_rl.algorithms import DQN, PPO
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import NO_ROW, join
from tests.env_runners.test_extra_columns import in_lane, of_agent
from tests.helpers import Rig
from tests.multi_agent_envs import Comings, Turns
from tests.scripted import Counter


class Next(FromFragment):
    """The last entry of the observation that followed."""

    def compute(self, finished, state):
        return finished.next_obs["obs"][..., -1]


class Earned(FromFragment):
    """The episode's rewards so far."""

    def initial_state(self):
        return {"total": 0.0}

    def compute(self, finished, state):
        steps = finished.steps
        totals = []
        for reward, first, valid in zip(steps["reward"], steps["first"], steps["valid"], strict=True):
            state["total"][first & valid] = 0.0
            state["total"] += reward * valid
            totals.append(state["total"].copy())
        return np.stack(totals)


class Gain(FromFragment):
    parts = ("guess",)

    def compute(self, finished, state):
        now, following = finished.outputs("guess")
        return (following - now)[..., 0]


def rig_with(columns, env, parent=DQN, *, finals=False, **settings):
    class Keeps(Extension):
        final_observations = finals

        def parts(self, action_space):
            return {"guess": ObservationNetwork(1, hiddens=[])}

        def extra_columns(self):
            return columns

    class Extended(parent):
        def extensions(self):
            return [Keeps(self.settings)]

    return Rig(env, **{"algorithm": Extended, "num_envs_per_env_runner": 1} | settings)


def steps_of(rig, *lengths):
    return join([rig.fragment(length, new_weights=place == 0) for place, length in enumerate(lengths)]).steps


@pytest.mark.parametrize(("finals", "kept"), [(False, {4: 1}), (True, {1: 2, 3: 2, 4: 1})])
def test_a_termination_has_a_successor_only_if_an_extension_asks(finals, kept):
    fragment = rig_with({}, Counter, finals=finals, env_config={"lengths": [2]}).fragment(5)
    rows = fragment.steps["successor_row"][:, 0]
    successors = fragment.successors["inputs"]["obs"]["obs"][:, 0]
    assert {t: successors[row] for t, row in enumerate(rows) if row != NO_ROW} == kept


@pytest.mark.parametrize("parent", [PPO, DQN])
@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_a_column_sees_each_steps_successor_and_keeps_state_across_fragments(parent, end):
    config = {"lengths": [2, 3], "end": end}
    rig = rig_with({"next": Next(), "earned": Earned()}, Counter, parent, env_config=config, num_envs_per_env_runner=2)
    extra = steps_of(rig, 1, 3, 1)["extra"]
    assert extra["next"].T.tolist() == [[1, 2, 1, 2, 1], [1, 2, 3, 1, 2]]
    assert extra["earned"].T.tolist() == [[1, 2, 1, 2, 1], [1, 2, 3, 1, 2]]


def test_a_final_observation_gives_a_termination_no_value():
    steps = rig_with({"next": Next()}, Counter, PPO, env_config={"lengths": [2]}).fragment(4).steps
    assert not steps["next_value"][steps["terminated"]].any()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_envs_members_have_their_own_final_observations(mode):
    makers = [lambda length=length: Counter({"lengths": [length]}) for length in (2, 3)]
    rig = rig_with(
        {"next": Next()}, lambda: gym.vector.SyncVectorEnv(makers, autoreset_mode=mode), num_envs_per_env_runner=2
    )
    steps = steps_of(rig, 2, 4)
    assert in_lane(steps, "next", 0)[:4] == [1, 2, 1, 2]
    assert in_lane(steps, "next", 1)[:5] == [1, 2, 3, 1, 2]


@pytest.mark.parametrize("lengths", [[10], [3, 1, 6]])
def test_each_agent_has_its_own_successors_and_state(lengths):
    steps = steps_of(rig_with({"next": Next(), "earned": Earned()}, lambda: Comings()), *lengths)
    assert of_agent(steps, "next", 0) == [1, 2, 3, 4]
    assert of_agent(steps, "next", 2) == [1, 2, 3, 4]
    assert of_agent(steps, "earned", 1) == list(range(10, 101, 10))
    assert of_agent(steps, "earned", 2) == [100, 200, 300, 400]


def test_a_turns_successor_is_what_its_agent_sees_next():
    steps = steps_of(rig_with({"next": Next()}, lambda: Turns("ababa")), 2, 1, 2)
    assert of_agent(steps, "next", 0) == [1, 2, 3]
    assert of_agent(steps, "next", 1) == [1, 2]


def test_a_column_reads_a_parts_latest_weights():
    rig = rig_with({"gain": Gain()}, Counter, observation_filter="NoFilter", env_config={"lengths": [2]})
    rig.set_weights({"@guess/head/kernel": np.array([[3.0]])})
    assert rig.fragment(5).steps["extra"]["gain"].ravel().tolist() == [3] * 5


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ({"compute": lambda *_: np.zeros(3)}, r"Bad.compute, .* 'bad', should return the shape \(2, 1\), not \(3,\)"),
        ({"compute": lambda *_: np.full((2, 1), np.nan)}, "'bad', returned NaN"),
        ({"parts": ("actor",)}, "'bad' reads 'actor', which is no ObservationNetwork"),
        ({"parts": ()}, "reads the outputs of 'guess', so list it in its parts"),
    ],
)
def test_a_faulty_column_is_named(members, problem):
    with pytest.raises(ConfigError, match=problem):
        rig_with({"bad": type("Bad", (Gain,), members)()}, Counter).fragment(2)
