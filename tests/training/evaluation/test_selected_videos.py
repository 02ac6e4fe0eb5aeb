import json
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.config import limits
from ray_rl.core.errors import ConfigError
from tests.cli.test_commands import invoke
from tests.helpers import painted_steps
from tests.scripted import Flaky, Painter, events

BOTH = {"record_env": True, "record_select": ["worst", "best"]}


def steps_of(video):
    return json.loads(Path(video["trace"]).read_text())["steps"]


def assert_frames_trace_and_return_agree(video):
    rewards = [step["reward"] for step in steps_of(video)]
    assert painted_steps(video["path"]) == [0, *rewards]
    assert sum(rewards) == video["episode_return"]


class Returns(ray_rl.Callbacks):
    def on_episode_end(self, episode):
        return {"total": episode.total_return}


@pytest.mark.parametrize("config", [{}, {"ignores_seed": True}, {"ignores_seed": True, "blind": True}], ids=str)
def test_the_filmed_episodes_are_the_worst_and_the_best(trainer, local_mode, config):
    pool = {"evaluation_duration": 21, "evaluation_num_env_runners": 2, "evaluation_config": BOTH | {"explore": True}}
    run = trainer(Painter, env_config=config, local_mode=local_mode, num_env_runners=0, callbacks=Returns, **pool)
    for _ in range(2):
        result = run.evaluate()
        (worst, best), scores = result["videos"], result["env_runners"]
        assert (worst["selected"], worst["episode_return"]) == ("worst", scores["episode_return_min"])
        assert (best["selected"], best["episode_return"]) == ("best", scores["episode_return_max"])
        assert (scores["num_episodes"], scores["custom_metrics"]["total_min"]) == (21, worst["episode_return"])
        assert (worst["node_id"] == "local") == local_mode
        assert_frames_trace_and_return_agree(worst)
        assert_frames_trace_and_return_agree(best)
    assert sorted(path.suffix for path in (run.run_dir / "videos").iterdir()) == sorted([".css", ".json", ".mp4"] * 4)


def test_an_env_that_repeats_renders_only_the_chosen_episode_and_scores_as_without_video(trainer, tmp_path):
    config = {"record_env": True, "record_select": "worst", "env_config": {"log": str(tmp_path / "log")}}
    filmed, plain = (
        trainer(Painter, evaluation_duration=50, evaluation_config=each).evaluate() for each in (config, {})
    )
    assert len(events(tmp_path / "log", "render")) == 1 + 9  # the check at start-up, and one episode
    assert filmed["env_runners"] == plain["env_runners"]


def test_an_env_that_does_not_repeat_keeps_few_videos_at_a_time(trainer, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    counts = []

    class Counting(Painter):
        def reset(self, **options):
            counts.append(sum(path.is_file() for path in scratch.rglob("*")))
            return super().reset(**options)

    trainer(Counting, env_config={"ignores_seed": True}, evaluation_duration=60, evaluation_config=BOTH).evaluate()
    assert max(counts) == 4  # two videos and their traces
    assert not [path for path in scratch.rglob("*") if path.is_file()]


def test_several_of_each_kind_come_in_order_and_one_episode_can_be_of_two_kinds(trainer):
    config = {"record_env": True, "record_select": ["best", "first", "worst"], "record_episodes": 3}
    videos = trainer(Painter, evaluation_duration=4, evaluation_config=config).evaluate()["videos"]
    assert [video["selected"] for video in videos] == ["best"] * 3 + ["first"] * 3 + ["worst"] * 3
    best, worst = ([video["episode_return"] for video in each] for each in (videos[:3], videos[6:]))
    assert (best, worst, best[1:]) == (sorted(best, reverse=True), sorted(worst), worst[:0:-1])
    assert len({video["path"] for video in videos}) == 4


def test_a_round_of_steps_and_a_vector_env_choose_among_all_their_episodes(trainer):
    def make():
        return gym.vector.SyncVectorEnv([Painter] * 3)

    for env in (Painter, make):
        settings = {"evaluation_duration": 200, "evaluation_duration_unit": "timesteps", "num_envs_per_env_runner": 3}
        result = trainer(env, evaluation_config=BOTH, **settings).evaluate()
        extremes = [result["env_runners"][f"episode_return_{end}"] for end in ("min", "max")]
        assert [video["episode_return"] for video in result["videos"]] == extremes
        assert_frames_trace_and_return_agree(result["videos"][0])


@pytest.mark.slow
def test_a_renderer_that_crashes_its_actor_costs_only_the_video(trainer, tmp_path, caplog):
    config = {"log": str(tmp_path / "log"), "fault": "crash", "where": "render", "times": 9}
    run = trainer(Flaky, local_mode=False, num_env_runners=0, env_config=config, evaluation_config=BOTH)
    result = run.evaluate()
    assert (result["videos"], result["env_runners"]["num_episodes"]) == ([], 10)
    assert "none of its episodes will be filmed" in caplog.text


def test_a_games_worst_is_a_loss_and_its_trace_has_both_players(trainer):
    settings = {"self_play": True, "evaluation_duration": 30, "evaluation_config": BOTH}
    worst, best = trainer("classic/tictactoe-v3", **settings).evaluate()["videos"]
    assert (worst["outcome"], best["outcome"]) == ("loss", "win")
    steps = steps_of(worst)
    assert [step["agent"] for step in steps[:2]] == ["player_1", "player_2"]
    assert [(step["policy"], step["reward"]) for step in steps[-2:]] == [("main", -1), ("random", 1)]
    assert (len(steps), "value" in steps[-1]) == (worst["frames"] - 1, False)
    assert [steps[-2]["probabilities"][step["action"]] for step in steps[:-2]] == [0] * (len(steps) - 2)


class Steered(Painter):
    action_space = spaces.Box(-2, 6, (1,))

    def step(self, action):
        return super().step(action[0] > 2)


MEMORY = {"use_lstm": True, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}


@pytest.mark.parametrize("model", [{}, MEMORY], ids=["plain", "memory"])
@pytest.mark.parametrize(("algorithm", "env"), [("PPO", Painter), ("PPO", Steered), ("DQN", Painter), ("SAC", Steered)])
def test_a_trace_has_what_the_loaded_policy_says_of_each_step(trainer, algorithm, env, model):
    settings = {"algorithm": algorithm, "model": model, "observation_filter": "MeanStdFilter"}
    run = trainer(env, **settings, record_env=True, record_select="worst", record_interval_s=0)
    trained = [video for _ in range(2) for video in run.train()["env_runners"]["videos"]]
    assert_frames_trace_and_return_agree(trained[0])
    assert all("value" in step for step in steps_of(trained[0]))
    (video,), policy, reward = run.evaluate()["videos"], ray_rl.load_policy(run.save()), 0.0
    for step in steps_of(video):
        expected = policy.inspect([reward], reward=reward)
        assert step.keys() == {*expected, "step", "agent", "policy", "reward"}
        for key, value in expected.items():
            np.testing.assert_allclose(step[key], value, rtol=1e-4, atol=1e-5)
        policy.act([reward], reward=reward)
        reward = step["reward"]


def test_a_trace_ends_at_its_limit_and_says_so(trainer, monkeypatch):
    monkeypatch.setattr(limits, "TRACE_NUMBERS", 21)
    (video,) = trainer(Painter, evaluation_config={"record_env": True}).evaluate()["videos"]
    assert [step["reward"] for step in steps_of(video)] == painted_steps(video["path"])[1:4]
    assert json.loads(Path(video["trace"]).read_text())["complete"] is False


def test_the_evaluate_command_films_the_worst(trainer):
    arguments = "--episodes", "20", "--record", "clips", "record_select=worst", "--trust-code"
    assert invoke("evaluate", trainer(Painter).save(), *arguments).stdout.count("Video (worst, return ") == 1
    assert sorted(path.suffix for path in Path("clips").iterdir()) == [".json", ".mp4"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"record_select": "wrost", "record_env": True}, "should be first, worst, best"),
        ({"record_select": [], "record_env": True}, "should be first, worst, best"),
        ({"record_select": "worst"}, "no effect without record_env"),
        ({**BOTH, "evaluation_config": {"record_env": False}}, "which are not recorded"),
    ],
)
def test_a_selection_that_cannot_apply_is_refused(trainer, settings, message):
    with pytest.raises(ConfigError, match=message):
        trainer(Painter, **settings)
