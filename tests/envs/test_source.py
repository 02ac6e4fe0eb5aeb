import sys

import gymnasium as gym
import pytest
from gymnasium import spaces

from ray_rl import ConfigError
from ray_rl.core.errors import EnvError
from ray_rl.envs.source import find_env
from tests.scripted import Counter, Sampler


def make(env, config=None, render_modes=()):
    return find_env(env, config or {}, lambda name: None).make(2, 3, render_modes)


@pytest.mark.parametrize(
    "creator", [lambda anything: anything, lambda config=None: config, lambda *, env_config: env_config]
)
def test_a_sole_required_or_config_parameter_gets_the_whole_config_and_its_place(creator):
    context = make(creator, {"a": 1})
    assert (context, context.worker_index, context.vector_index) == ({"a": 1}, 2, 3)


@pytest.mark.parametrize("creator", [lambda a=0: a, lambda a, b=2: a, lambda **keywords: keywords["a"]])
def test_any_other_creator_gets_keywords(creator):
    assert make(creator, {"a": 1}) == 1


def test_a_gymnasium_id_gets_keywords_and_may_leave_out_its_version():
    env = make("Pendulum", {"g": 3.0, "max_episode_steps": 7})
    assert (env.spec.id, env.unwrapped.g, env.spec.max_episode_steps) == ("Pendulum-v1", 3.0, 7)


def test_a_module_names_an_attribute_or_registers_an_id():
    assert isinstance(make("tests.scripted:Counter"), Counter)
    assert make("gymnasium.envs:CartPole-v1").spec.id == "CartPole-v1"


@pytest.mark.parametrize(
    "env", ["CartPole-v1", lambda: gym.make("CartPole-v1"), lambda config: gym.make("CartPole-v1")]
)
def test_an_env_made_without_a_render_mode_renders(env):
    made = make(env, render_modes=["rgb_array"])
    made.reset()
    assert made.render().shape == (400, 600, 3)


def test_an_id_whose_package_is_missing_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpe2", None)
    with pytest.raises(ConfigError, match="It needs mpe2, which is not installed"):
        make("simple_spread_v0")


class OldReset(Counter):
    def reset(self, *, seed=None, options=None):
        return self.observe()


class Misdeclared(Counter):
    observation_space = spaces.Box(0, 1, (2,))


@pytest.mark.parametrize(
    ("env", "config", "error", "message"),
    [
        ("CartPol-v1", {}, ConfigError, "unknown env 'CartPol-v1'. Did you mean 'CartPole-v1'"),
        ("no_such_module:Env", {}, ConfigError, "cannot import 'no_such_module'"),
        ("tests.scripted:Countr", {}, ConfigError, "has no 'Countr'. Did you mean 'Counter'"),
        ("CartPole-v1", {"gravty": 1}, ConfigError, "does not take env_config.gravty"),
        (Counter(), {}, ConfigError, "there is only one Counter"),
        (lambda: None, {}, ConfigError, "gave None, which is not an env"),
        (lambda: 1 / 0, {}, EnvError, "(?s)could not be made.*ZeroDivisionError"),
        (OldReset, {}, EnvError, r"reset\(\) should return \(observation, info\)"),
        (Misdeclared, {}, EnvError, r"observation has shape \(1,\), but its space has shape \(2,\)"),
        (lambda: Sampler(spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2)), {}, ConfigError, "is Sequence"),
        (lambda: Sampler(spaces.Discrete(2), spaces.Text(3)), {}, ConfigError, "the action space is Text"),
    ],
)
def test_a_bad_env_is_refused_before_any_actor_starts(trainer, monkeypatch, env, config, error, message):
    monkeypatch.setattr("ray_rl.cluster.placement.connect", lambda: pytest.fail("Ray was started"))
    with pytest.raises(error, match=message):
        trainer(env, env_config=config, local_mode=False)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"fcnet_hiddens": [100_000, 100_000]}, "over 1,073,741,824 weights"),
        ({"conv_filters": [[8, 3, 1]]}, "has no image"),
        ({"core": "lmu", "core_config": {"windw": 4}}, "windw"),
    ],
)
def test_a_bad_model_is_refused_before_any_actor_starts(trainer, monkeypatch, model, message):
    monkeypatch.setattr("ray_rl.cluster.placement.connect", lambda: pytest.fail("Ray was started"))
    with pytest.raises(ConfigError, match=message):
        trainer("CartPole-v1", model=model, local_mode=False)
