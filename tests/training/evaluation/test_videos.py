from pathlib import Path

import av
import gymnasium as gym
import pytest
from gymnasium.vector import AutoresetMode

from tests.helpers import decode, painted_steps
from tests.scripted import Blind, Counter, events

RECORD = {"evaluation_interval": 1, "evaluation_config": {"record_env": True}}


def test_a_video_has_the_frames_of_its_episode_alone_and_training_envs_never_render(trainer, local_mode, tmp_path):
    evaluation = {"record_env": True, "record_episodes": 3, "env_config": {"log": str(tmp_path / "evaluation")}}
    run = trainer(
        Counter,
        env_config={"log": str(tmp_path / "training")},
        local_mode=local_mode,
        evaluation_interval=1,
        evaluation_config=evaluation,
    )
    result = run.train()
    assert [painted_steps(video["path"]) for video in result["evaluation"]["videos"]] == [[0, 1, 2, 3, 4, 5]] * 3
    video = result["evaluation"]["videos"][0]
    assert (video["frames"], video["episode_return"], video["weights_iteration"]) == (6, 5, 1)
    assert Path(video["path"]).parent == run.run_dir / "videos"
    assert result["env_runners"]["videos"] == events(tmp_path / "training", "render") == []


@pytest.mark.parametrize(("setting", "seconds"), [({}, 2), ({"record_fps": 10}, 10)])
def test_the_frame_rate_is_the_envs_unless_set(trainer, setting, seconds):
    run = trainer(Counter, env_config={"lengths": [99]}, evaluation_config={"record_env": True, **setting})
    with av.open(run.evaluate()["videos"][0]["path"]) as container:
        assert container.duration / av.time_base == pytest.approx(seconds)


def test_every_video_has_its_own_name_across_actors_rounds_and_a_restore(trainer, tmp_path):
    config = {"record_env": tmp_path / "shared", "record_episodes": 4}
    run = trainer(Counter, evaluation_num_env_runners=2, evaluation_interval=1, evaluation_config=config)
    path = run.save()
    videos = run.train()["evaluation"]["videos"] + run.evaluate()["videos"]
    earlier = {video["path"]: Path(video["path"]).stat().st_mtime_ns for video in videos}
    videos += trainer(checkpoint=path, env=Counter, evaluation_config=config).train()["evaluation"]["videos"]
    assert {video["path"] for video in videos} == {str(file) for file in (tmp_path / "shared").glob("*.mp4")}
    assert len({video["path"] for video in videos}) == 12
    assert earlier == {name: Path(name).stat().st_mtime_ns for name in earlier}


def test_an_env_that_cannot_render_is_reported_at_start_up_and_training_goes_on(trainer, local_mode, caplog):
    run = trainer(Blind, local_mode=local_mode, num_env_runners=0, **RECORD)
    assert "VideoError: Blind.render() returned None" in caplog.text
    assert [run.train()["evaluation"]["videos"] for _ in range(2)] == [[], []]
    assert caplog.text.count("VideoError") == 1
    assert not (run.run_dir / "videos").exists()


def test_cartpole_is_recorded_with_no_display_and_no_render_mode(trainer):
    (video,) = trainer(lambda: gym.make("CartPole-v1"), evaluation_config={"record_env": "clips"}).evaluate()["videos"]
    frames = decode(video["path"])
    assert Path(video["path"]).parent.name == "clips"
    assert frames.shape == (video["episode_return"] + 1, 400, 600, 3)
    assert abs(frames[0].astype(int) - frames[-1]).max() > 100  # the pole has fallen


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_envs_videos_hold_no_frame_of_the_next_episode(trainer, mode):
    def make():
        return gym.vector.SyncVectorEnv([lambda n=n: Counter({"lengths": [n]}) for n in (3, 5)], autoreset_mode=mode)

    run = trainer(make, record_env=True, record_episodes=2)
    shown = 0 if mode is AutoresetMode.SAME_STEP else 1  # that mode resets before the last step can be rendered
    assert [painted_steps(video["path"]) for video in run.evaluate()["videos"]] == [
        list(range(n + shown)) for n in (3, 5)
    ]
    assert [painted_steps(video["path"]) for video in run.train()["env_runners"]["videos"]] == [
        list(range(3 + shown))
    ] * 2


@pytest.mark.parametrize(("interval", "counts"), [(3600, [0, 1, 0, 0, 0, 0]), (0, [0, 1, 0, 0, 1, 0])])
def test_training_runners_record_whole_episodes_at_a_bounded_rate(trainer, local_mode, interval, counts):
    settings = {"record_env": True, "record_interval_s": interval, "train_batch_size": 16}
    run = trainer(Counter, env_config={"lengths": [6]}, local_mode=local_mode, **settings)
    videos = [run.train()["env_runners"]["videos"] for _ in range(6)]
    assert [len(each) for each in videos] == counts
    assert all(painted_steps(video["path"]) == list(range(7)) for each in videos for video in each)
