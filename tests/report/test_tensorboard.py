import io

import numpy as np
import pytest
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ray_rl
from ray_rl.core import tree
from ray_rl.report import tensorboard as board
from tests.helpers import copy_of_running, metrics_of
from tests.report.test_history import result
from tests.report.test_page import RECORDED, finished
from tests.scripted import Counter


def events_of(run):
    return EventAccumulator(str(run / "tensorboard")).Reload()


def test_tensorboard_reads_each_number_by_env_steps_and_each_score_once(trainer):
    run = finished(trainer, 3, evaluation_interval=3, evaluation_duration=1)
    events, results = events_of(run), [tree.flatten(each) for each in metrics_of(run)]
    for tag in ("env_runners/episode_return_mean", "learners/default_policy/vf_loss", "timers/learning_s"):
        assert [event.step for event in events.Scalars(tag)] == [64, 128, 192]
        assert [event.value for event in events.Scalars(tag)] == pytest.approx([each[tag] for each in results])
    assert [event.step for event in events.Scalars("evaluation/env_runners/episode_return_mean")] == [64, 192]
    assert "episode_reward_mean" not in events.Tags()["scalars"]


@pytest.mark.slow
def test_a_clip_shows_the_episodes_steps_at_its_speed(trainer):
    clips = events_of(finished(trainer, 2, **RECORDED)).Images("evaluation/video")
    assert [(clip.step, clip.width, clip.height) for clip in clips] == [(64, 48, 32), (128, 48, 32)]
    gif = Image.open(io.BytesIO(clips[0].encoded_image_string))
    assert [round((np.mean(frame.convert("RGB")) - 10) / 20) for frame in ImageSequence.Iterator(gif)] == [*range(6)]
    assert gif.info["duration"] == 500


def test_a_resume_hides_what_was_written_beyond_the_checkpoint(trainer):
    run = trainer(Counter, checkpoint_freq=2)
    for _ in range(3):
        run.train()
    copy_of_running(run, "killed")
    config = {"env": Counter, "run_dir": "killed", "stop": {"training_iteration": 4}}
    with ray_rl.Trainer(config, resume=True) as again:
        again.fit(verbose=False)
    assert [event.value for event in events_of(again.run_dir).Scalars("training_iteration")] == [1, 2, 3, 4]


def test_a_late_score_is_at_its_weights_step_and_a_long_run_is_in_small_files(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "_FILE_BYTES", 5000)
    writer = board.TensorBoardWriter(tmp_path, 0)
    for iteration in range(1, 101):
        writer.add(result(iteration, evaluated=max(iteration - 3, 1)))
    writer.close()
    events, sizes = events_of(tmp_path), [file.stat().st_size for file in (tmp_path / "tensorboard").iterdir()]
    assert [event.step for event in events.Scalars("training_iteration")] == [*range(10, 1001, 10)]
    assert [(each.step, each.value) for each in events.Scalars("evaluation/weights_iteration")] == [
        (10 * iteration, iteration) for iteration in range(1, 98)
    ]
    assert len(sizes) > 5 and max(sizes) < 7000
