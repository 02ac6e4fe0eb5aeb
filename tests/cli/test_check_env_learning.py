"""`check-env` says what bears on learning, and finds no fault with the usual envs."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from examples.warehouse import Warehouse
from ray_rl.cli.check_env import checks
from ray_rl.cli.check_env.checks import Finding, Status
from ray_rl.cli.check_env.run import check_env
from tests.multi_agent_envs import Comings, Turns
from tests.scripted import Counter, Recall, Sampler, Target

TITLES = ("Observations", "Rewards", "Actions", "Episodes")


@pytest.fixture(autouse=True)
def without_the_slow_checks(monkeypatch):
    for name in ("sending", "rendering", "modules"):
        monkeypatch.setattr(checks, name, lambda *_, **__: Finding(Status.OK, []))


def found(env, steps=100, **settings):
    findings = dict(check_env({"env": env, **settings}, steps))
    return {title: (findings[title].status, "\n".join(findings[title].lines)) for title in TITLES}


class Dial(gym.Env):
    """Shows `show(env)` and pays `pay(env, action)`, for 20 steps."""

    def __init__(self, show=None, pay=None, action_space=None, terminates=False):
        self.show = show or (lambda env: [env.np_random.random()])
        self.pay = pay or (lambda env, action: np.sum(action))
        self.action_space = action_space or spaces.Discrete(2)
        self.terminates = terminates
        self.t = self.steps = 0
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(self.show(self)),))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.float32(self.show(self)), {}

    def step(self, action):
        self.t += 1
        self.steps += 1
        over = self.t == 20
        reward = float(self.pay(self, action))
        return np.float32(self.show(self)), reward, over and self.terminates, over and not self.terminates, {}


def test_the_warehouse_shows_the_trap_of_ordering_nothing():
    status, text = found(Warehouse, 500)["Episodes"]
    assert (status, "Always 0: a return of 3" in text, "beats random play" in text) == (Status.NOTE, True, True)


def test_raw_units_are_a_warning_only_while_scaling_is_off():
    scaled = found(Warehouse)
    raw = found(Warehouse, observation_filter="NoFilter", normalize_rewards=False)
    for title in ("Observations", "Rewards"):
        assert (scaled[title][0], "They are scaled." in scaled[title][1]) == (Status.OK, True)
        assert (raw[title][0], f"{title} are not scaled" in raw[title][1]) == (Status.WARNING, True)


@pytest.mark.parametrize(
    ("space", "texts"),
    [
        (spaces.Discrete(3, start=1), ["Always 1: a return of 20 ± 0, in 5 episodes of 20 steps.", "against 60."]),
        (spaces.Discrete(101), ["Always 25: a return of 500 ", "Always 100: a return of 2,000 "]),
        (spaces.Box(-2, 6, (1,)), ["Always -2: a return of -40 ", "Always 2: a return of 40 ", "Always 0: "]),
        (spaces.MultiDiscrete([3, 5]), ["Always 0 in each entry: ", "Always [2, 4]: a return of 120 "]),
        (spaces.MultiBinary(2), ["Always 1 in each entry: a return of 40 "]),
    ],
)
def test_constant_actions_are_played_beside_random_ones(space, texts):
    _, said = found(lambda: Dial(action_space=space))["Episodes"]
    assert [text for text in ["At random: a return of", *texts] if text not in said] == []


def test_a_constant_action_can_be_nested():
    space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Tuple([spaces.Box(0, 8, (1,))]))
    assert "Always {a: 1, b: (4)}: " in found(lambda: Sampler(spaces.Discrete(2), space))["Episodes"][1]


def glitch(env, *_):
    return 1e6 if env.steps == 77 else 1


@pytest.mark.parametrize(
    ("options", "title", "status", "text"),
    [
        ({"show": lambda env: [env.t, env.t / 100]}, "Observations", Status.OK, "observation[0], from 0 to 19, and"),
        ({"show": lambda env: [env.t, 7]}, "Observations", Status.OK, "observation[1] never varied"),
        ({"show": lambda env: [7]}, "Observations", Status.NOTE, "always saw the same observation"),
        ({"show": lambda env: [env.t, glitch(env)]}, "Observations", Status.WARNING, "observation[1] was 1,000,000"),
        ({"pay": glitch}, "Rewards", Status.WARNING, "A reward was 1,000,000"),
        ({"pay": lambda *_: 0}, "Rewards", Status.NOTE, "paid 0 at each of 100 steps"),
        ({"pay": lambda env, _: env.t}, "Actions", Status.WARNING, "uses its action"),
        ({"pay": lambda env, action: action * (env.t == 20)}, "Actions", Status.OK, ""),
        ({"action_space": spaces.Box(-1e9, 1e9, (2,))}, "Actions", Status.WARNING, "from -1e+09 to 1e+09"),
        ({"action_space": spaces.Box(0, np.inf, (2,))}, "Actions", Status.WARNING, "lacks a bound"),
        ({"action_space": spaces.Box(0, 5e6, (2,))}, "Actions", Status.OK, ""),
    ],
)
def test_each_check_finds_what_is_there(options, title, status, text):
    finding = found(lambda: Dial(**options))[title]
    assert (finding[0], text in finding[1]) == (status, True), finding


@pytest.mark.parametrize(
    ("show", "terminates", "settings", "warned"),
    [
        (None, True, {}, True),
        (lambda env: [env.np_random.random(), env.t % 7], True, {}, True),
        (lambda env: [env.np_random.random(), env.t / 20], True, {}, False),
        (lambda env: [env.t // 7, env.t % 7], True, {}, False),
        (None, False, {}, False),
        (None, True, {"model": {"use_lstm": True}}, False),
    ],
    ids=["no clock", "only the weekday", "a clock", "week and weekday", "truncated", "with memory"],
)
def test_a_time_limit_that_terminates_is_a_warning_unless_it_can_be_seen_coming(show, terminates, settings, warned):
    status, text = found(lambda: Dial(show, terminates=terminates), **settings)["Episodes"]
    assert (status is Status.WARNING, "terminated at step 20" in text) == (warned, warned)


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        "Pendulum-v1",
        "MountainCar-v0",
        "FrozenLake-v1",
        "Taxi-v3",
        "Blackjack-v1",
        "classic/tictactoe-v3",
        lambda: gym.make_vec("CartPole-v1", 3),
        Recall,
        Target,
    ],
)
def test_the_usual_envs_get_no_warning(env):
    assert [text for status, text in found(env).values() if status not in (Status.OK, Status.NOTE)] == []


@pytest.mark.parametrize("env", [Turns, Comings])
def test_several_agents_have_a_return_at_random(env):
    assert "At random: a return of" in found(env)["Episodes"][1]


def test_an_env_that_never_ends_is_played_for_a_bounded_number_of_steps():
    _, text = found(Counter, 10, env_config={"lengths": [10**9]})["Episodes"]
    assert "At random: no episode ended in 100 steps." in text
