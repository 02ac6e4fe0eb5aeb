"""Columns that an algorithm has read from each step's info, or from the module's outputs."""

from dataclasses import replace
from decimal import Decimal

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import DictInfoToList

from ray_rl.cluster.pool import WorkerId
from ray_rl.core.columns import FromInfo, FromOutput
from ray_rl.core.errors import ConfigError, EnvError
from ray_rl.core.fragment import join
from ray_rl.env_runners.env_runner import EnvRunner
from tests.helpers import Rig
from tests.multi_agent_envs import Comings, Turns, TurnValue
from tests.scripted import Counter, KnownValue

COST = {"cost": FromInfo("cost")}


def sampled(env, extra, *lengths, **settings):
    """The steps of consecutive fragments of these lengths, joined."""
    rig = Rig(env, **{"num_envs_per_env_runner": 1} | settings)
    spec = rig.plan.training
    spec = replace(spec, fragment_spec=replace(spec.fragment_spec, extra=extra))
    rig.runner.close()
    rig.runner = EnvRunner(spec, "env runner 1", WorkerId(0), 1, 0)
    return join([rig.fragment(length, new_weights=place == 0) for place, length in enumerate(lengths)]).steps


def in_lane(steps, name, lane):
    return steps["extra"][name][steps["valid"][:, lane], lane].tolist()


def of_agent(steps, name, number):
    own = steps["valid"] & (steps["inputs"]["obs"]["obs"][..., 0] == number)
    return steps["extra"][name].T[own.T].tolist()


class Costly(Counter):
    """Step t costs 10 t, and a reset reports -1. Even steps also have a `bonus` of [t, -t]."""

    def reset(self, *, seed=None, options=None):
        obs, _ = super().reset(seed=seed)
        return obs, {"cost": -1.0, "bonus": np.array([-1, -1])}

    def step(self, action):
        *outcome, _ = super().step(action)
        info = {"cost": self.config.get("cost", 10.0 * self.t)}
        if self.t % 2 == 0:
            info["bonus"] = np.array([self.t, -self.t])
        return *outcome, info


def test_a_fragment_has_no_extra_unless_there_are_columns():
    assert "extra" not in sampled(Costly, {}, 3)
    assert "extra" not in sampled(lambda: Comings(), {}, 3)


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_an_episodes_last_step_has_its_own_info_and_not_the_resets(algorithm):
    settings = {"env_config": {"lengths": [2, 3]}, "num_envs_per_env_runner": 2, "algorithm": algorithm}
    cost = sampled(Costly, COST, 5, **settings)["extra"]["cost"]
    assert cost.dtype == np.float32
    assert cost.T.tolist() == [[10, 20, 10, 20, 10], [10, 20, 30, 10, 20]]


def test_envs_that_wait_for_others_to_end_add_no_values():
    settings = {"env_config": {"lengths": [2, 4]}, "num_envs_per_env_runner": 2, "batch_mode": "complete_episodes"}
    steps = sampled(Costly, COST, 2, **settings)
    assert in_lane(steps, "cost", 0) == [10, 20]
    assert in_lane(steps, "cost", 1) == [10, 20, 30, 40]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrap", [lambda env: env, DictInfoToList], ids=["arrays", "a list"])
def test_a_vector_env_gives_each_members_info_or_the_default(mode, wrap):
    makers = [lambda length=length: Costly({"lengths": [length]}) for length in (2, 3)]
    extra = COST | {"bonus": FromInfo("bonus", default=7, shape=(2,))}
    steps = sampled(
        lambda: wrap(gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)), extra, 6, num_envs_per_env_runner=2
    )
    assert in_lane(steps, "cost", 0)[:4] == [10, 20, 10, 20]
    assert in_lane(steps, "cost", 1)[:5] == [10, 20, 30, 10, 20]
    assert in_lane(steps, "bonus", 0)[:4] == [[7, 7], [2, -2], [7, 7], [2, -2]]
    assert in_lane(steps, "bonus", 1)[:5] == [[7, 7], [2, -2], [7, 7], [7, 7], [2, -2]]


def test_a_native_vector_envs_info_needs_no_flags():
    class Native(gym.vector.VectorEnv):
        num_envs = 2
        single_observation_space = Counter.observation_space
        single_action_space = Counter.action_space

        def reset(self, *, seed=None, options=None):
            self.t = 0
            return np.zeros((2, 1), np.float32), {}

        def step(self, actions):
            self.t += 1
            never = np.zeros(2, bool)
            return np.zeros((2, 1), np.float32), np.ones(2), never, never, {"cost": self.t * np.array([1, 100])}

    steps = sampled(lambda: Native(), COST, 3, num_envs_per_env_runner=2)
    assert steps["extra"]["cost"].T.tolist() == [[1, 2, 3], [100, 200, 300]]


class CostlyComings(Comings):
    """Step t costs agent n 100 n + t. With `silent_at`, B gets no info in that step."""

    def __init__(self, silent_at=None):
        super().__init__()
        self.silent_at = silent_at

    def step(self, actions):
        *outcome, infos = super().step(actions)
        infos = {agent: {"cost": 100 * self.possible_agents.index(agent) + self.t} for agent in infos}
        if self.t == self.silent_at:
            del infos["B"]
        return *outcome, infos


@pytest.mark.parametrize("lengths", [[10], [3, 1, 6]])
def test_each_agent_has_its_own_info(lengths):
    steps = sampled(lambda: CostlyComings(), COST, *lengths)
    assert of_agent(steps, "cost", 0) == [1, 2, 3, 4]
    assert of_agent(steps, "cost", 1) == list(range(101, 111))
    assert of_agent(steps, "cost", 2) == [207, 208, 209, 210]


def test_an_agent_with_no_info_in_a_step_does_not_get_its_earlier_one():
    steps = sampled(lambda: CostlyComings(silent_at=2), {"cost": FromInfo("cost", default=0)}, 3)
    assert of_agent(steps, "cost", 1) == [101, 0, 103]
    with pytest.raises(EnvError, match=r"env 0, step 2 .* for agent 'B', the extra column 'cost' .* no such key"):
        sampled(lambda: CostlyComings(silent_at=2), COST, 3)


class CostlyTurns(Turns):
    """After move t, agent n's info has a cost of 100 n + t."""

    def step(self, action):
        super().step(action)
        if action is not None:
            for agent in self.agents:
                self.infos[agent]["cost"] = 100 * self.possible_agents.index(agent) + self.t


@pytest.mark.parametrize("lengths", [[5], [2, 1, 2]])
@pytest.mark.parametrize(("order", "settings"), [("ababa", {}), ("abababab", {"horizon": 5})])
def test_a_turn_has_the_info_that_its_agent_sees_next(lengths, order, settings):
    extra = COST | {"then": FromOutput("vf_preds")}
    steps = sampled(lambda: CostlyTurns(order), extra, *lengths, rl_module=TurnValue, **settings)
    assert of_agent(steps, "cost", 0) == [2, 4, 5]
    assert of_agent(steps, "cost", 1) == [103, 105]
    assert of_agent(steps, "then", 0) == [0, 101, 202]


@pytest.mark.parametrize(
    ("column", "cost", "problem"),
    [
        (FromInfo("price"), 1, r"info\['price'\], but the step's info has no such key"),
        (FromInfo("cost"), "3", r"info\['cost'\], but that is '3', which is not made of numbers"),
        (FromInfo("cost", default=0), None, "that is None, which is not made of numbers"),
        (FromInfo("cost"), float("nan"), "that is nan, which is not finite"),
        (FromInfo("cost"), 1e39, "which is not finite as float32"),
        (FromInfo("cost"), [1, 2], r"that has the shape \(2,\), not \(\)"),
        (FromInfo("cost", shape=(2,)), 1, r"that has the shape \(\), not \(2,\)"),
    ],
)
def test_a_bad_value_is_named_with_its_column_and_env(column, cost, problem):
    with pytest.raises(EnvError, match=f"env runner 1, env 0, step 1 .* the extra column 'fee' .*{problem}"):
        sampled(Costly, {"fee": column}, 2, env_config={"cost": cost})


@pytest.mark.parametrize("cost", [np.float32([2.5]), np.array([[2.5]]), Decimal("2.5")])
def test_a_number_may_come_in_any_form_that_info_metrics_takes(cost):
    steps = sampled(Costly, COST, 2, env_config={"cost": cost}, info_metrics={"cost": "sum"})
    assert in_lane(steps, "cost", 0) == [2.5, 2.5]


def test_an_output_is_that_of_the_pass_that_chose_the_action():
    steps = sampled(Counter, {"then": FromOutput("vf_preds")}, 4, env_config={"lengths": [3]}, rl_module=KnownValue)
    assert in_lane(steps, "then", 0) == [-100, 10, 10, -100]


def test_each_step_keeps_its_own_output_once_acting_is_compiled():
    steps = sampled(Counter, {"logits": FromOutput("action_dist_inputs")}, 30)
    assert len(np.unique(steps["extra"]["logits"][-5:], axis=0)) == 5
    np.testing.assert_array_equal(steps["extra"]["logits"], steps["action_dist_inputs"])


def test_an_unknown_output_is_refused_with_those_that_exist():
    with pytest.raises(ConfigError, match=r"column 'then' is the module's output 'q', .* 'action_dist_inputs', 'vf_"):
        sampled(Counter, {"then": FromOutput("q")}, 1, rl_module=KnownValue)


@pytest.mark.parametrize("keywords", [{"default": "0"}, {"default": float("inf")}, {"shape": 3}, {"shape": (0,)}])
def test_a_column_with_a_bad_default_or_shape_is_refused(keywords):
    with pytest.raises(ConfigError, match=f"FromInfo\\('cost'\\) needs .* as {next(iter(keywords))}"):
        FromInfo("cost", **keywords)
