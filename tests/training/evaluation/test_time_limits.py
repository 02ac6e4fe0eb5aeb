"""Evaluation's limit on an episode's steps is for envs that may never end, and cuts off none that has its own."""

import gymnasium as gym
import pettingzoo
import pytest

from ray_rl.envs.wrappers.endings import time_limit
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.helpers import Rig, decode
from tests.multi_agent_envs import Turns
from tests.scripted import Counter

ENDLESS = {"env_config": {"lengths": [10**9]}, "evaluation_duration": 1}
LIMITED = [{gym.wrappers.TimeLimit: {"max_episode_steps": 10_100}}]


def outcome(result):
    return result["env_runners"]["episode_len_mean"], result["env_runners"]["num_episodes_capped"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"horizon": 12_000}, (12_000, 0)),
        ({"horizon": 5, "evaluation_config": {"horizon": 10_100}}, (10_100, 0)),
        ({"env_wrappers": LIMITED}, (10_100, 0)),
        ({}, (10_000, 1)),
        ({"horizon": 12_000, "evaluation_max_episode_steps": 50}, (50, 1)),
    ],
)
def test_an_episode_runs_to_its_time_limit(trainer, settings, expected):
    assert outcome(trainer(Counter, **ENDLESS, **settings).evaluate()) == expected


def test_so_does_a_game_of_several_agents(trainer):
    run = trainer(Turns, env_config={"order": "ab" * 6000}, horizon=10_100, evaluation_duration=1)
    assert outcome(run.evaluate()) == (10_100, 0)


def test_a_stored_run_follows_a_new_horizon_or_a_new_limit(trainer):
    path = trainer(Counter, horizon=5, **ENDLESS).save()
    assert outcome(trainer(checkpoint=path, env=Counter, horizon=10_100).evaluate()) == (10_100, 0)
    for changes in ({"horizon": 10_100}, {"horizon": None, "env_wrappers": LIMITED}):
        assert outcome(evaluate_checkpoint(path, changes, trust_code=True)) == (10_100, 0)


@pytest.mark.slow
def test_a_training_video_shows_the_whole_episode(trainer):
    settings = {"num_env_runners": 0, "num_envs_per_env_runner": 1, "train_batch_size": 10_100, "num_epochs": 1}
    run = trainer(Counter, horizon=10_100, record_env=True, **ENDLESS, **settings)
    (video,) = run.train()["env_runners"]["videos"]
    assert len(decode(video["path"])) == 1 + 10_100


def test_the_limits_of_other_kinds_of_env_are_found():
    assert time_limit(gym.make_vec("CartPole-v1", 2, max_episode_steps=20_000)) == 20_000
    assert time_limit(gym.make_vec("CartPole-v1", 2, "sync", max_episode_steps=20_000)) == 20_000
    assert time_limit(pettingzoo.make("aec", "classic/rps-v2", max_cycles=6000)) == 2 * 6000
    assert Rig("MiniGrid-Empty-5x5-v0", env_config={"max_steps": 20_000}).plan.evaluation.max_episode_steps > 20_000
    assert Rig("PongNoFrameskip-v4", num_envs_per_env_runner=1).plan.evaluation.max_episode_steps > 108_000
