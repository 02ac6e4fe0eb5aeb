"""Runs behind a URI, against a real S3 server on loopback."""

import json
import re
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import ray_rl
from ray_rl.core.errors import CheckpointError
from ray_rl.storage import checkpoint
from ray_rl.storage.datasets import open_dataset
from ray_rl.storage.mirror import Mirror
from ray_rl.storage.paths import RemotePath, path_to_read, path_to_write
from tests.conftest import small
from tests.helpers import abandon, arrays_of, assert_close, eventually, painted_steps, python, wait_for_uploads
from tests.report.test_page import data_of
from tests.scripted import Counter

RECORDED = {"env": "tests.scripted:Counter", "evaluation_interval": 1, "evaluation_config": {"record_env": True}}


def fit(config, **options):
    with ray_rl.Trainer(small(config), **options) as trainer:
        return trainer.fit(verbose=False)


def iterations(uri):
    return [
        json.loads(line)["training_iteration"]
        for line in (path_to_read(uri) / "metrics.jsonl").read_bytes().splitlines()
    ]


@pytest.mark.slow
def test_a_run_is_written_to_s3_and_resumed_restored_and_played_from_there(s3, trainer):
    config = RECORDED | {"algorithm": "DQN", "store_buffer_in_checkpoints": True, "run_dir": s3("my run")}
    (video,) = fit(config | {"stop": {"training_iteration": 2}})["evaluation"]["videos"]
    path_to_read(video["uri"]).download(Path("fetched.mp4"))
    assert painted_steps("fetched.mp4") == painted_steps(video["path"]) == list(range(6))
    assert [path.name for path in Path(video["path"]).parent.parent.iterdir()] == ["videos"]

    with pytest.raises(ray_rl.ConfigError, match="already holds a run"):
        fit(config)
    result = fit(config | {"stop": {"training_iteration": 4}}, resume=True)
    assert (iterations(s3("my run")), result["learners"]["default_policy"]["replay_size"]) == ([1, 2, 3, 4], 256)
    kinds = sorted(name.rpartition("/")[0] for name in path_to_read(s3("my run")).files())
    replay = {name for chunk in checkpoint.read(s3("my run")).replay for name in chunk.file_names}
    saved = [*["checkpoints/best"] * 2, *["checkpoints/latest"] * (2 + len(replay))]
    assert kinds == [*[""] * 6, *saved, *["tensorboard"] * 2, *["videos"] * 12]

    with ray_rl.Trainer.restore(s3("my run/checkpoints/best"), trust_code=True) as branch:
        assert branch.run_dir == s3("my%20run-2")
        saved, elsewhere = branch.save(), branch.save(s3("kept"))
        assert_close(arrays_of(saved), arrays_of(elsewhere), 0)
    assert ray_rl.load_policy(elsewhere).act([0]) in (0, 1)
    command = [sys.executable, "-m", "ray_rl", "evaluate", s3("my run"), "--trust-code"]
    assert "Mean return 5 " in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_a_killed_run_on_s3_resumes_with_whole_metrics_and_keeps_its_videos(s3):
    config = RECORDED | {"run_dir": s3("run"), "checkpoint_freq": 2}
    killed = ray_rl.Trainer(small(config))
    for _ in range(3):
        killed.train()
    killed._folder.flush()
    abandon(killed)
    fit(config | {"stop": {"training_iteration": 4}}, resume=True)
    assert iterations(s3("run")) == [1, 2, 3, 4]
    assert sum("iteration000003" in name and name.endswith(".mp4") for name in path_to_read(s3("run")).files()) == 2


@pytest.mark.slow
def test_training_goes_on_while_the_store_fails_and_nothing_is_lost(s3, trainer, monkeypatch, caplog):
    run = trainer(**RECORDED, run_dir=s3("run"), checkpoint_freq=1)
    run.train()
    run._folder.flush()
    with monkeypatch.context() as outage:
        outage.setattr(run._folder._mirror, "remote", path_to_read(s3("run").replace("s3://", "s3://gone")))
        run.train(), run.train()
        eventually(lambda: "Training goes on" in caplog.text)
        with pytest.raises(CheckpointError, match=r"(?s)cannot write s3://.*newest files are in"):
            run.save()
    assert (caplog.text.count("Training goes on"), checkpoint.read(s3("run")).iteration) == (1, 1)
    run.close()
    assert (iterations(s3("run")), checkpoint.read(s3("run")).iteration) == ([1, 2, 3], 3)


@pytest.mark.slow
def test_a_store_that_fails_at_the_end_does_not_hide_the_runs_own_error(s3, trainer, caplog):
    with pytest.raises(ZeroDivisionError), trainer(**RECORDED | {"evaluation_config": {}}, run_dir=s3("run")) as run:
        run.train()
        wait_for_uploads(run)
        assert checkpoint.read(s3("run/checkpoints/best")).iteration == 1
        run._folder._mirror.remote = path_to_read(s3("run").replace("s3://", "s3://gone"))
        raise ZeroDivisionError
    assert checkpoint.read(re.findall(r"newest files are in (\S+)\.", caplog.text)[0]).iteration == 1


@pytest.mark.slow
def test_an_upload_that_is_interrupted_leaves_no_file_under_its_name(s3, monkeypatch):
    class Cut:
        def __init__(self):
            self.chunks = [b"half"]

        def open(self, mode):
            return nullcontext(self)

        def read(self, size):
            if not self.chunks:
                raise KeyboardInterrupt
            return self.chunks.pop()

    with pytest.raises(KeyboardInterrupt):
        path_to_read(s3("video.mp4")).upload(Cut())
    assert not path_to_read(s3("video.mp4")).exists()


@pytest.mark.slow
def test_two_uploads_to_one_name_do_not_mix(s3):
    path, first, second = path_to_read(s3("file")), Path("first"), Path("second")
    first.write_text("first"), second.write_text("second")
    path.upload(first, confirm=lambda: path.upload(second))
    assert path.read_bytes() == b"first"


@pytest.mark.slow
def test_any_error_of_a_stores_client_is_an_outage(s3, trainer, monkeypatch, caplog):
    run = trainer(Counter, run_dir=s3("run"), checkpoint_freq=1)
    with monkeypatch.context() as outage:
        outage.setattr(RemotePath, "_create", Mock(side_effect=RuntimeError("no connection")))
        run.train()
        wait_for_uploads(run)
    run.train()
    run.close()
    assert ("no connection" in caplog.text, iterations(s3("run"))) == (True, [1, 2])


@pytest.mark.slow
@pytest.mark.parametrize("before_its_stamp", [True, False])
def test_a_file_that_is_removed_while_changes_are_gathered_is_left_out(s3, tmp_path, before_its_stamp):
    class Racing(Mirror):
        def _stamp(self, name):
            stamp = None if before_its_stamp else super()._stamp(name)
            if name == "old.mp4":
                (self.local / name).unlink()
            return stamp or super()._stamp(name)

    (local := tmp_path / "local").mkdir()
    (local / "old.mp4").write_text("old"), (local / "new.mp4").write_text("new")
    Racing(local, path_to_read(s3("run"))).push()
    assert path_to_read(s3("run")).files() == ["new.mp4"]


@pytest.mark.slow
def test_a_bucket_that_does_not_exist_is_an_error_at_start_up(endpoint, trainer):
    with pytest.raises(CheckpointError, match="s3://absent/run"):
        trainer(Counter, run_dir=f"s3://absent/run?{endpoint}")


@pytest.mark.slow
def test_a_trials_videos_reach_tunes_storage_on_s3(s3):
    script = """
        import sys, ray_rl
        from ray import tune
        from tests.conftest import small
        from tests.storage.test_remote import RECORDED
        from ray_rl.cluster.connection import connect

        connect()
        run = tune.RunConfig(storage_path=sys.argv[1], name="sweep", stop={"training_iteration": 3}, verbose=0)
        assert not tune.Tuner(ray_rl.trainable("PPO"), param_space=small(RECORDED), run_config=run).fit().errors
    """
    python(script, s3("storage"))
    sweep = path_to_read(s3("storage/sweep"))
    videos = [name for name in sweep.files() if name.endswith(".mp4")]
    (sweep / videos[0]).download(Path("fetched.mp4"))
    assert (len(videos), painted_steps("fetched.mp4")) == (3, list(range(6)))
    assert checkpoint.read(sweep / videos[0].partition("/")[0]).iteration == 3


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("nowhere://a/b", "pyarrow.fs cannot open"),
        ("s3://me:secret@a/b", "no password"),
        ("s3:/a/b", "one slash"),
        ("file://runs/dev/null/a", "'runs' names a machine"),
    ],
)
def test_a_uri_that_cannot_be_used_is_refused(trainer, uri, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        trainer(Counter, run_dir=uri)


@pytest.mark.slow
def test_a_policy_is_served_from_s3_and_its_log_there_is_read_back(s3):
    from ray_rl.serving.lineup import Lineup
    from ray_rl.serving.log import Log
    from ray_rl.serving.model import Loader

    fit({"env": Counter, "run_dir": s3("run"), "stop": {"training_iteration": 1}})
    model = Loader().load(s3("run"))
    lineup = Lineup([model], logs=True)
    request = {"episode": "e", "observation": [0]}
    for _ in range(3):
        log = Log(s3("log"), *model.spaces)
        (answer,), decisions = lineup.answer([json.dumps(request).encode()])
        request |= {"state": json.loads(answer)["state"], "reward": 1.0}
        log.add(decisions)
        log.close()
    assert open_dataset(s3("log")).lengths().tolist() == [2]


def test_a_file_uri_is_a_folder(trainer, tmp_path):
    assert trainer(Counter, run_dir=(tmp_path / "my run").as_uri()).run_dir == tmp_path / "my run"
    assert not isinstance(path_to_write("runs/a"), RemotePath)


def test_in_a_ray_job_relative_paths_are_written_to_a_folder_that_lasts(tmp_path, monkeypatch):
    job = tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1"
    job.mkdir(parents=True)
    monkeypatch.chdir(job)
    monkeypatch.setenv("HOME", str(tmp_path))
    config = {"env": "CartPole-v1", "stop": {"training_iteration": 1}}
    with ray_rl.Trainer(small(config)) as trainer:
        trainer.train()
        assert (trainer.run_dir.parent, trainer.save("kept")) == (
            tmp_path / "ray_results/runs",
            str(tmp_path / "ray_results/kept"),
        )
    assert checkpoint.read("kept").iteration == 1
    assert fit(config | {"stop": {"training_iteration": 2}}, resume=True)["training_iteration"] == 2
    assert list(job.iterdir()) == []


@pytest.mark.slow
def test_the_page_and_the_events_are_in_the_store_and_name_every_video_after_a_resume(s3):
    config = RECORDED | {"evaluation_config": {"record_env": "films/new"}, "run_dir": s3("run")}
    fit(config | {"stop": {"training_iteration": 1}})
    fit(config | {"stop": {"training_iteration": 2}}, resume=True)
    stored = path_to_read(s3("run"))
    (stored / "index.html").download(Path("index.html"))
    videos = [point["clips"][0]["url"] for point in data_of("index.html")[0]["videos"]]
    assert (len(videos), set(videos) - set(stored.files())) == (2, set())
    assert [sum(name.startswith(start) for name in stored.files()) for start in ("tensorboard/", "plotly")] == [2, 1]


@pytest.mark.parametrize(
    "uri",
    [
        "abfs://box@account.dfs.core.windows.net/runs/a",
        "abfs://account.blob.core.windows.net/box/runs/a",
        "s3://bucket/a%20b?region=us-east-1",
    ],
)
def test_a_uri_keeps_all_that_names_its_store(monkeypatch, uri):
    path = {"abfs": "box/runs/a", "s3": "bucket/a b"}[uri.partition(":")[0]]
    monkeypatch.setattr("pyarrow.fs.FileSystem", SimpleNamespace(from_uri=lambda _: (None, path)))  # it reaches nothing
    assert str(path_to_write(uri)) == str((path_to_write(uri) / "checkpoints").parent) == uri


@pytest.mark.slow
def test_training_does_not_wait_for_a_slow_store_which_never_has_half_a_checkpoint(s3, trainer, monkeypatch):
    run, upload, gate, seen = (
        trainer(**RECORDED, run_dir=s3("run"), checkpoint_freq=1),
        RemotePath.upload,
        threading.Event(),
        [],
    )

    begun = threading.Event()

    def slow(self, *arguments):
        begun.set()
        assert gate.wait(100)
        upload(self, *arguments)
        if self.name == "checkpoint.json":
            seen.append((self.parent.name, checkpoint.read(self.parent).iteration))

    monkeypatch.setattr(RemotePath, "upload", slow)
    run._folder._push()  # so that the upload that is held up is from before any checkpoint
    assert begun.wait(60)
    for _ in range(5):
        run.train()
    assert (seen, len(list(run._folder.path.glob(".upload-*")))) == ([], 2)
    gate.set()
    run.close()
    assert [iteration for name, iteration in seen if name == "latest"] == [5]
    assert (iterations(s3("run")), sum(name.endswith(".mp4") for name in path_to_read(s3("run")).files())) == (
        [1, 2, 3, 4, 5],
        5,
    )
