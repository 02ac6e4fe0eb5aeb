"""A policy that learned behind `env_wrappers` never acts on an env that lacks them, or has them twice, unnoticed."""

import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import supersuit
from gymnasium import spaces
from gymnasium.wrappers import RescaleAction

import ray_rl
from tests.cli.test_commands import invoke
from tests.modules.test_masks import Strict
from tests.multi_agent_envs import Comings
from tests.scripted import Counter

RESCALE = {"gymnasium.wrappers:RescaleAction": {"min_action": -1.0, "max_action": 1.0}}
SMALLER = {"gymnasium.wrappers:RescaleObservation": {"min_obs": 0.0, "max_obs": 1.0}}


@pytest.fixture
def trainer(trainer):
    """Unscaled, an observation of 0 leaves every layer at 0."""
    return partial(trainer, observation_filter="NoFilter")


class Valve(gym.Env):
    """Pays the action that it gets, from 0 to 100. An untrained policy takes the middle of its space."""

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


class Halved(gym.Wrapper):
    def step(self, action):
        return self.env.step(action / 2)


class Doubled(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(0, 10, (2,))

    def observation(self, obs):
        return np.tile(obs, 2)


class Taxed(gym.RewardWrapper):
    def reward(self, reward):
        return reward - 1


def paid(policy, env):
    return env.step(policy.act(env.reset()[0]))[1]


def as_format_3(path):
    file = Path(path, "checkpoint.json")
    document = json.loads(file.read_text()) | {"format": 3}
    for key in ("env_wrappers", "evident_wrappers", "env_statistics"):
        del document["policies"][0]["blueprint"][key]
    file.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("stored", [str, as_format_3])
def test_a_policy_behind_rescale_action_acts_only_once_it_knows_that_its_env_is_wrapped(trainer, stored):
    path = stored(trainer(Valve, env_wrappers=[RESCALE]).save())
    policy = ray_rl.load_policy(path)
    assert (policy.env_wrappers, policy.action_space) == ([*RESCALE], spaces.Box(-1, 1, (1,)))
    for method in (policy.act, policy.inspect):
        with pytest.raises(ray_rl.SpecError, match=r"RescaleAction.*actions in Box\(-1.0, 1.0.*policy.wrap\(env\)"):
            method([0])
    assert paid(policy, policy.wrap(Valve())) == pytest.approx(50)
    assert paid(ray_rl.load_policy(path, wrapped=True), RescaleAction(Valve(), -1.0, 1.0)) == pytest.approx(50)


def test_wrap_refuses_an_env_that_has_the_wrapper_or_other_actions(trainer):
    policy = ray_rl.load_policy(trainer(Valve, env_wrappers=[RESCALE]).save())
    with pytest.raises(ray_rl.ConfigError, match="has RescaleAction already"):
        policy.wrap(gym.wrappers.TimeLimit(RescaleAction(Valve(), -1.0, 1.0), 5))
    with pytest.raises(ray_rl.ConfigError, match="the wrapped env has the action space"):
        policy.wrap(gym.make("LunarLanderContinuous-v3"))
    assert not policy.wrapped


@pytest.mark.parametrize(
    ("wrappers", "unseen"),
    [
        ([SMALLER], "RescaleObservation"),
        ([SMALLER, "frame_stack"], "RescaleObservation"),
        ([{"gymnasium.wrappers:DelayObservation": {"delay": 1}}], "DelayObservation"),
        ([Doubled, Halved], "Halved"),
        ([lambda env: Halved(env)], "<lambda>"),
    ],
)
def test_any_wrapper_whose_absence_would_not_show_is_asked_for(trainer, wrappers, unseen):
    policy = ray_rl.load_policy(trainer(Valve, env_wrappers=wrappers).save())
    with pytest.raises(ray_rl.SpecError, match=rf"without \S*{unseen} from one with"):
        policy.act(policy.observation_space.sample())


@pytest.mark.parametrize(
    ("wrappers", "size"),
    [(["frame_stack"], 4), ([Doubled, Taxed], 2), (["gymnasium.wrappers:FlattenObservation", Doubled], 2)],
)
def test_wrappers_that_show_in_the_observation_need_no_word_and_are_named_if_it_is_plain(trainer, wrappers, size):
    policy = ray_rl.load_policy(trainer(Valve, env_wrappers=wrappers, horizon=5).save(), trust_code=True)
    assert policy.act(np.zeros(size)) == pytest.approx(50)
    with pytest.raises(ray_rl.SpecError, match=r"has shape \(1,\).* learned behind env_wrappers"):
        policy.act([0])
    assert policy.wrap(Valve()).reset()[0].shape == (size,)


@pytest.mark.parametrize("wrapper", [Taxed, {"gymnasium.wrappers:ClipReward": {"max_reward": 1}}])
def test_a_wrapper_of_rewards_matters_only_to_a_policy_that_reads_them(trainer, wrapper):
    assert ray_rl.load_policy(trainer(Valve, env_wrappers=[wrapper]).save()).act([0]) == pytest.approx(50)
    model = {"use_lstm": True, "lstm_use_prev_reward": True}
    with pytest.raises(ray_rl.SpecError, match="learned behind env_wrappers"):
        ray_rl.load_policy(trainer(Valve, env_wrappers=[wrapper], model=model).save()).act([0])


def test_wrap_imports_your_own_wrapper_only_with_trust(trainer):
    path = trainer(Valve, env_wrappers=[Halved]).save()
    with pytest.raises(ray_rl.ConfigError, match=r"Halved.*trust_code=True"):
        ray_rl.load_policy(path).wrap(Valve())
    policy = ray_rl.load_policy(path, trust_code=True)
    assert paid(policy, policy.wrap(Valve())) == pytest.approx(25)


def test_wrap_keeps_a_wrappers_state_and_passes_on_a_hidden_mask(trainer):
    env = ray_rl.load_policy(trainer(Counter, env_wrappers=["frame_stack"]).save()).wrap(Counter())
    env.reset()
    assert [env.step(0)[0].tolist() for _ in range(2)] == [[0, 0, 0, 1], [0, 0, 1, 2]]
    policy = ray_rl.load_policy(trainer(Strict, env_wrappers=["gymnasium.wrappers:FlattenObservation"]).save())
    env = policy.wrap(Strict())
    for seed in range(10):
        obs, info = env.reset(seed=seed)
        assert info["action_mask"][policy.act(obs, mask=info["action_mask"], explore=True) - 1]


def test_a_multi_agent_env_gets_supersuits_wrappers_but_no_preset(trainer):
    policy = ray_rl.load_policy(trainer(Comings, env_wrappers=[supersuit.normalize_obs_v0]).save(), trust_code=True)
    with pytest.raises(ray_rl.SpecError, match="normalize_obs_v0"):
        policy.act([0, 0])
    assert policy.wrap(Comings()).reset()[0]["B"].tolist() == pytest.approx([0.001, 0])
    with pytest.raises(ray_rl.ConfigError, match="frame_stack wraps a multi-agent env only inside ray_rl"):
        ray_rl.load_policy(trainer(Comings, env_wrappers=["frame_stack"]).save()).wrap(Comings())


def test_a_new_run_from_a_checkpoint_must_say_what_becomes_of_its_wrappers(trainer):
    config = {"env": Valve, "checkpoint": trainer(Valve, env_wrappers=[SMALLER]).save(), "local_mode": True}
    with pytest.raises(ray_rl.ConfigError, match=r"act wrongly without \S*RescaleObservation. Give them here too"):
        ray_rl.Trainer(config)
    with ray_rl.Trainer(config, env_wrappers=[]) as run:
        assert ray_rl.load_policy(run.save()).env_wrappers == []


@pytest.mark.slow
def test_an_exported_file_is_written_once_its_wrappers_are_promised_and_names_them(trainer):
    path = trainer(Valve, env_wrappers=[RESCALE]).save()
    refused = invoke("export", path, "policy.onnx")
    assert (refused.exit_code, Path("policy.onnx").exists()) == (2, False)
    assert "RescaleAction" in refused.stderr and "--wrapped" in refused.stderr
    assert "RescaleAction" in invoke("export", path, "policy.onnx", "--wrapped").stdout
    session = onnxruntime.InferenceSession("policy.onnx")
    facts = {
        key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items() if "." not in key
    }
    assert (facts["env_wrappers"], facts["action_space"]) == ([*RESCALE], "Box(-1.0, 1.0, (1,), float32)")
    assert session.run(None, {"obs": np.zeros((1, 1), np.float32)})[0].item() == pytest.approx(0)


def test_a_wrapper_that_has_no_name_is_applied_by_the_trainers_policy_and_when_given_again(trainer):
    wrappers = [lambda env: Halved(env)]
    run = trainer(Valve, env_wrappers=wrappers)
    for policy in (run.policy(), ray_rl.load_policy(run.save(), env_wrappers=wrappers)):
        assert paid(policy, policy.wrap(Valve())) == pytest.approx(25)
    with pytest.raises(ray_rl.ConfigError, match="should list again the 1 that the policy learned behind"):
        ray_rl.load_policy(run.save(), env_wrappers=[])


def test_an_env_that_had_the_wrapper_beneath_env_wrappers_is_wrapped_when_called_plain(trainer):
    policy = trainer(lambda: Halved(Valve()), env_wrappers=[Halved]).policy()
    assert paid(policy, policy.wrap(Halved(Valve()), plain=True)) == pytest.approx(12.5)
