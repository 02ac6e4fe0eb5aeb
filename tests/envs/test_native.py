from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from ray_rl.core.errors import ConfigError
from ray_rl.envs.native import NativeVector
from ray_rl.envs.single_agent import LIFE_LOST
from ray_rl.envs.source import env_source
from ray_rl.resolver.reading import read_settings
from tests.helpers import Rig, decode

NATIVE = {"gym_env_vectorize_mode": "vector_entry_point"}


def test_every_step_of_a_native_fragment_is_one_of_the_single_env():
    fragment = Rig("CartPole-v1", **NATIVE, env_config={"max_episode_steps": 12}, algorithm="DQN").fragment(60)
    steps, env = fragment.steps, gym.make("CartPole-v1").unwrapped
    (obs,), (successors,) = steps["inputs"]["obs"].values(), fragment.successors["inputs"]["obs"].values()
    ended = steps["terminated"] | steps["truncated"]
    assert steps["truncated"].any() and steps["terminated"].any()
    assert (steps["valid"][1:] == ~ended[:-1]).all()  # the step that resets is never one
    for t, lane in zip(*np.nonzero(steps["valid"]), strict=True):
        env.reset()
        env.state = obs[t, lane].astype(np.float64)
        after, reward, terminated, *_ = env.step(int(steps["action"][t, lane]))
        assert (reward, terminated) == (steps["reward"][t, lane], steps["terminated"][t, lane])
        if not terminated:
            row = steps["successor_row"][t, lane]
            np.testing.assert_allclose(successors[row] if row >= 0 else obs[t + 1, lane], after, atol=1e-5)


def test_it_trains_and_the_single_env_is_filmed(trainer, local_mode):
    pool = {"evaluation_interval": 1, "evaluation_duration": 1, "evaluation_config": {"record_env": True}}
    result = trainer("CartPole-v1", **NATIVE, **pool, local_mode=local_mode, train_batch_size=256).train()
    assert result["env_runners"]["episode_return_mean"] == result["env_runners"]["episode_len_mean"] > 8
    (video,) = result["evaluation"]["videos"]
    assert len(decode(video["path"])) == video["episode_return"] + 1


@pytest.mark.parametrize(
    ("name", "config"), [("BreakoutNoFrameskip-v4", {}), ("ALE/SpaceInvaders-v5", {"repeat_action_probability": 0.0})]
)
def test_ales_vector_env_plays_the_presets_game(name, config):
    settings = {"env": name, "env_config": config, "env_wrappers": [{"atari": {"noop_max": 0}}]}
    source = env_source(read_settings(settings), lambda _: None)
    single, vector, rng = source.make(0, 0), NativeVector(source, 1, 1).make(), np.random.default_rng(0)
    single.reset(seed=0)
    vector.reset(seed=0)
    score, lives, terminated, needs_fire, differences = 0, 0, False, True, []
    while not terminated:
        action = int(rng.integers(single.action_space.n))
        theirs = vector.step(np.array([action]))[1] if needs_fire else 0  # the step that the preset took by itself
        obs, reward, terminated, _, info = single.step(action)
        frames, own, over, _, infos = vector.step(np.array([action]))
        assert (infos[LIFE_LOST][0], over[0]) == (info[LIFE_LOST], terminated)
        score, lives, needs_fire = score + reward - own[0] - np.sum(theirs), lives + info[LIFE_LOST], info[LIFE_LOST]
        differences += [] if needs_fire else [np.abs(frames[0].astype(int) - obs).mean()]
    assert (score, lives > 2) == (0, True)
    assert np.median(differences) < 0.5  # of 255: the two round differently as they shrink a frame


def test_a_lost_life_ends_a_return_but_not_an_episode():
    report = Rig("BreakoutNoFrameskip-v4", **NATIVE, env_wrappers=["atari"], num_envs_per_env_runner=1).report(100)
    assert (report.fragments["default_policy"].steps["terminated"].any(), report.episodes) == (True, [])


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulum-v1", {}, "not a Gymnasium id with a native vector env"),
        ("CartPole-v1", {"horizon": 5}, "horizon works on single envs"),
        ("CartPole-v1", {"record_env": True}, "Put record_env in evaluation_config"),
        ("CartPole-v1", {"batch_mode": "complete_episodes"}, "cannot wait"),
        ("ALE/Pong-v5", {}, r"Give env_wrappers: \[atari\]"),
        ("ALE/Pong-v5", {"env_wrappers": ["atari"], "env_config": {"difficulty": 1}}, "has no difficulty"),
    ],
)
def test_what_would_make_it_another_task_is_refused(trainer, env, settings, message):
    with pytest.raises(ConfigError, match=message):
        trainer(env, **NATIVE, **settings)


def test_an_ale_id_with_a_time_limit_is_refused(trainer, monkeypatch):
    import ale_py

    gym.register_envs(ale_py)
    monkeypatch.setitem(gym.registry, "Short-v0", replace(gym.spec("ALE/Pong-v5"), id="Short-v0", max_episode_steps=50))
    with pytest.raises(ConfigError, match="registered with max_episode_steps"):
        trainer("Short-v0", **NATIVE, env_wrappers=["atari"])
