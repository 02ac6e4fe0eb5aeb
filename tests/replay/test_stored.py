"""The replay in checkpoints: it comes back whole, and saving it takes little time and room."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ray_rl
from ray_rl.core import tree
from ray_rl.storage import checkpoint, replay_files
from ray_rl.storage.paths import RemotePath
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.conftest import small
from tests.helpers import assert_close, wait_for_uploads
from tests.pipeline.test_replay import STEPS, TINY, Dial, buffer_of, learned
from tests.replay.test_buffer import transitions
from tests.scripted import Counter


@pytest.fixture
def run(trainer):
    """An iteration adds 64 rows, and has a checkpoint."""
    return lambda env=Dial, **settings: trainer(env, **{"algorithm": "DDPG", "checkpoint_freq": 1} | TINY | settings)


def contents(trainer):
    """All the rows, oldest first, with their chances to be drawn."""
    buffer = buffer_of(trainer)
    ids = np.arange(buffer.ring.oldest, buffer.ring.end)
    return tree.flatten(buffer.ring.rows(ids)) | {"chances": buffer._chances.weights[ids % buffer.ring.capacity]}


def files(folder):
    return {path.name: path.stat().st_ino for path in Path(folder).glob("replay-*")}


def rows_in(path):
    return [len(chunk.read()["link"]) for chunk in checkpoint.read(path).replay]


@pytest.mark.parametrize("algorithm", ["DDPG", "APEX_DDPG"])
@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "max_seq_len": 4}], ids=["memoryless", "recurrent"])
def test_rows_links_and_priorities_survive_one_resume_after_another(run, monkeypatch, algorithm, model):
    monkeypatch.setattr("ray_rl.pipeline.clients.stored_replay.MESSAGE_BYTES", 2000)
    settings = {"env_config": {"end": "truncated"}, "prioritized_replay": True, "buffer_size": 200, "n_step": 3}
    trainer = run(algorithm=algorithm, model=TINY["model"] | model, learning_starts=96, run_dir="run", **settings)
    for _ in range(2):
        steps = [learned(trainer)[STEPS] for _ in range(3)][-1]
        before, max_error = contents(trainer), buffer_of(trainer)._max_error
        trainer.close()
        trainer = ray_rl.Trainer({"run_dir": "run", "env": Dial}, resume=True)
        assert_close(contents(trainer), before, 0)
        assert buffer_of(trainer)._max_error == max_error
    with trainer:
        assert learned(trainer)[STEPS] == steps + 8
    assert not checkpoint.read("run/checkpoints/best").replay


def test_a_checkpoint_writes_only_new_rows_even_after_a_resume_and_drops_those_that_are_overwritten(run):
    with run(buffer_size=150, run_dir="run") as first:
        first.train(), first.train()
    before = files("run/checkpoints/latest")
    with ray_rl.Trainer({"run_dir": "run", "env": Dial}, resume=True) as again:
        again.train()
        assert before.items() < files("run/checkpoints/latest").items()
        assert rows_in("run") == [64, 64, 64]
        again.train()
    assert (rows_in("run"), len(files("run/checkpoints/latest"))) == ([64, 64, 64], 3)


def test_small_files_are_joined(run):
    trainer = run(buffer_size=15_000)
    for _ in range(7):
        trainer.train()
    assert rows_in(trainer.run_dir) == [192, 192, 64]


def test_checkpoints_share_their_files_and_each_is_whole_by_itself(run, trainer):
    first = run()
    first.train()
    before, numbered, copy = contents(first), first.save(), first.save("copy")
    assert files(numbered) == files(copy) == files(first.run_dir / "checkpoints/latest") != {}
    first.close()
    late = first.save("late")
    shutil.rmtree(first.run_dir)
    for path in (copy, late):
        assert_close(contents(trainer(Dial, checkpoint=path)), before, 0)


def test_a_restored_run_needs_neither_links_nor_the_checkpoint_that_it_came_from(run, trainer, monkeypatch):
    first = run()
    first.train()
    monkeypatch.setattr("os.link", lambda *_: Path("no such file").stat())
    again = trainer(Dial, checkpoint=first.save("copy"))
    shutil.rmtree("copy")
    again.train()
    assert sum(rows_in(again.run_dir)) == 128


def test_a_replay_that_is_slow_to_write_skips_checkpoints_but_not_the_last(run, monkeypatch):
    now, write = [0.0], replay_files.Destination.write

    def slowly(*arguments):
        now[0] += 2
        return write(*arguments)

    monkeypatch.setattr("ray_rl.training.checkpointer.time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(replay_files.Destination, "write", slowly)
    with run() as trainer:
        for iteration, rows in enumerate([64, 64, 64, 256, 256], 1):
            now[0] += 10
            trainer.train()
            assert (checkpoint.read(trainer.run_dir).iteration, sum(rows_in(trainer.run_dir))) == (iteration, rows)
    assert sum(rows_in(trainer.run_dir)) == 320


def test_a_disk_that_is_too_small_is_announced_and_not_filled_and_the_weights_are_saved(run, monkeypatch, caplog):
    usage = SimpleNamespace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    trainer = run()
    assert "The full replay is 0.1 MB before compression" in caplog.text
    trainer.train()
    usage.free = 10_000
    trainer.train(), trainer.train()
    assert (checkpoint.read(trainer.run_dir).iteration, rows_in(trainer.run_dir)) == (3, [64])
    assert caplog.text.count("Checkpoints lack the replay's newest steps, since the disk of") == 1
    usage.free = 100_000
    trainer.train()
    assert rows_in(trainer.run_dir) == [64, 192]


def test_a_damaged_file_costs_only_its_steps_and_no_link_leads_across_the_gap(run, caplog):
    with run(env_config={"lengths": [1000]}, run_dir="run") as first:
        first.train(), first.train(), first.train()
    damaged = checkpoint.read("run").replay[1].rows.path
    damaged.write_bytes(b"cut")
    with ray_rl.Trainer({"run_dir": "run", "env": Dial}, resume=True) as again:
        assert f"{damaged} is cut off or damaged" in caplog.text
        found = transitions(buffer_of(again))
        assert all(after == before + 1 for before, _, _, after in found)
        assert {before // 32 for before, *_ in found} == {0, 2}
    assert rows_in("run") == [128]


def test_acting_evaluating_and_fine_tuning_read_no_replay(run, trainer, monkeypatch):
    with run() as first:
        first.train()
    assert rows_in(first.run_dir) == [64]
    monkeypatch.delattr(replay_files.ReplayFile, "read")
    assert Dial.action_space.contains(ray_rl.load_policy(first.run_dir).act([0]))
    evaluate_checkpoint(str(first.run_dir), {"env": Dial})
    settings = {"algorithm": "DDPG", "env": Dial, "checkpoint": first.run_dir, "local_mode": True}
    with ray_rl.Trainer(settings | {"min_sample_timesteps_per_iteration": 32}) as tuned:
        assert learned(tuned)["replay_size"] == 32


def test_a_store_is_sent_each_file_once_even_across_a_resume(run, monkeypatch, tmp_path):
    from pyarrow.fs import LocalFileSystem

    store, sent, upload = RemotePath(LocalFileSystem(), str(tmp_path / "store"), "mine://"), [], RemotePath.upload
    monkeypatch.setattr("pyarrow.fs.FileSystem", SimpleNamespace(from_uri=lambda _: (store.fs, store.path)))
    monkeypatch.setattr(RemotePath, "upload", lambda path, *more: sent.append(path.name) or upload(path, *more))
    with run(run_dir=str(store)) as first:
        for _ in range(2):
            first.train()
            wait_for_uploads(first)
    with ray_rl.Trainer({"run_dir": str(store), "env": Dial}, resume=True) as again:
        again.train()
    assert len([name for name in sent if name.startswith("replay-")]) == 3
    assert rows_in(tmp_path / "store") == rows_in(again.save("late")) == [64, 64, 64]


def test_parameter_noise_goes_on_from_its_adapted_scale_unless_it_is_set_anew(run, trainer):
    def scales(trainer):
        return [runner._explorers["default_policy"].stddev for runner in trainer._workers.env_runners.workers]

    first = run(Counter, algorithm="DQN", parameter_noise=0.01, num_env_runners=2)
    first.train(), first.train()
    path = first.save()
    assert min(scales(first)) > 0.0102
    assert scales(trainer(Counter, checkpoint=path)) == scales(first)
    assert min(scales(trainer(Counter, checkpoint=path, num_env_runners=3))) > 0.0102
    assert scales(trainer(Counter, checkpoint=path, parameter_noise=0.5)) == [0.5, 0.5]


def test_steps_from_another_env_config_are_kept_and_told_of(run, trainer, caplog):
    first = run()
    first.train()
    trainer(Dial, checkpoint=first.run_dir, lr=0.1)
    assert "taken with another" not in caplog.text
    assert learned(trainer(Dial, checkpoint=first.run_dir, env_config={"offset": 1}))["replay_size"] == 128
    assert "The replay's steps were taken with another env_config" in caplog.text


def test_a_disk_with_room_for_one_replay_but_not_two_keeps_the_newest_steps(run, monkeypatch, caplog):
    def usage(_):
        return SimpleNamespace(free=0 if files("run/checkpoints/latest") else 10**9)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    trainer = run(buffer_size=64, env_config={"lengths": [1000]}, run_dir="run")
    trainer.train(), trainer.train()
    (chunk,) = checkpoint.read("run").replay
    assert (chunk.read()["inputs/obs/obs"].min(), "lack" in caplog.text) == (32, False)


@pytest.mark.slow
def test_a_trial_that_pbt_pauses_keeps_its_replay(ray_started, tmp_path):
    from ray import tune

    space = small({"algorithm": "DQN", "env": Counter, "stop": {"training_iteration": 3}} | TINY)
    timing = {"time_attr": "training_iteration", "perturbation_interval": 1, "synch": True}
    pbt = tune.schedulers.PopulationBasedTraining(
        metric="episode_reward_mean", mode="max", hyperparam_mutations={"lr": [1e-3, 1e-4]}, **timing
    )
    results = tune.Tuner(
        ray_rl.trainable("DQN"),
        param_space=space | {"lr": 1e-3},
        tune_config=tune.TuneConfig(scheduler=pbt, num_samples=2, reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert [result.metrics["learners"]["default_policy"]["replay_size"] for result in results] == [192, 192]
