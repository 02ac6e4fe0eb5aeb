"""Stores that fail, lack an operation or hold odd names. Most are a folder behind pyarrow's interface."""

import os
import socket
import time
from datetime import timedelta
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem
from pyarrow.fs import FSSpecHandler, PyFileSystem

from ray_rl.core.errors import CheckpointError
from ray_rl.storage import paths, remote_folder
from ray_rl.storage.mirror import Mirror
from ray_rl.storage.paths import RemotePath, path_to_read
from tests.helpers import painted_steps, wait_for_uploads
from tests.storage.test_remote import RECORDED


class Handler(FSSpecHandler):
    """`errors` has what each operation raises."""

    def __init__(self):
        super().__init__(LocalFileSystem())
        self.errors = {}

    def move(self, source, to):
        if "move" in self.errors:
            raise self.errors["move"]
        super().move(source, to)

    def delete_file(self, path):
        if "delete" in self.errors:
            raise self.errors["delete"]
        super().delete_file(path)


@pytest.fixture
def handler():
    return Handler()


@pytest.fixture
def mirror(handler, tmp_path):
    (tmp_path / "local").mkdir()
    (tmp_path / "local/a.txt").write_text("a")
    return Mirror(tmp_path / "local", RemotePath(PyFileSystem(handler), str(tmp_path / "store"), "test://"))


def test_a_store_that_cannot_move_a_file_still_takes_it(mirror, handler):
    handler.errors["move"] = NotImplementedError("no hierarchical namespace")
    mirror.push()
    assert (os.listdir("store"), Path("store/a.txt").read_text()) == (["a.txt"], "a")


def test_an_upload_that_fails_leaves_nothing(mirror, handler):
    handler.errors["move"] = OSError("refused")
    with pytest.raises(CheckpointError, match="refused"):
        mirror.push()
    assert os.listdir("store") == []


def test_what_an_upload_left_in_an_outage_is_removed_after_it(mirror, handler):
    handler.errors = dict.fromkeys(("move", "delete"), OSError("down"))
    with pytest.raises(CheckpointError, match="down"):
        mirror.push()
    handler.errors = {}
    mirror.push()
    assert os.listdir("store") == ["a.txt"]


def test_a_link_to_a_file_outside_the_run_is_not_uploaded(mirror):
    Path("private.mp4").write_text("private")
    Path("local/video.mp4").symlink_to(Path("private.mp4").absolute())
    mirror.push()
    assert os.listdir("store") == ["a.txt"]


@pytest.mark.slow
def test_videos_that_are_deleted_during_an_outage_reach_the_store(s3, trainer, monkeypatch):
    monkeypatch.setattr(remote_folder, "_RETRY_S", 1000)
    run = trainer(**RECORDED, run_dir=s3("run"))
    with monkeypatch.context() as outage:
        outage.setattr(run._folder._mirror, "remote", path_to_read(s3("run").replace("s3://", "s3://gone")))
        videos = []
        for _ in range(2):
            videos += run.train()["evaluation"]["videos"]
            wait_for_uploads(run)
            for file in Path(videos[-1]["path"]).parent.iterdir():
                file.unlink()
    run.close()
    for video in videos:
        path_to_read(video["uri"]).download(Path("fetched.mp4"))
        assert painted_steps("fetched.mp4") == list(range(6))
    assert sum(name.startswith("videos/") for name in path_to_read(s3("run")).files()) == 6
    assert list(Path(videos[0]["path"]).parent.parent.rglob("*.mp4")) == []


def gcs_at(port, options=""):
    return path_to_read(f"gs://anonymous@bucket/run?endpoint_override=127.0.0.1:{port}&scheme=http{options}")


def test_gcs_retries_for_a_bounded_time_unless_the_uri_gives_another():
    def limit(path):
        return path.fs.__reduce__()[1][0]["retry_time_limit"]

    assert limit(gcs_at(1)) == timedelta(seconds=20)
    assert limit(gcs_at(1, "&retry_limit_seconds=300")) == timedelta(seconds=300)


@pytest.mark.slow
def test_a_gcs_store_that_fails_is_an_error_within_that_time(monkeypatch):
    monkeypatch.setattr(paths, "_GCS_RETRY_S", 1)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        began = time.monotonic()
        with pytest.raises(CheckpointError, match="cannot reach gs://"):
            gcs_at(refusing.getsockname()[1]).exists()
    assert time.monotonic() - began < 20


def test_a_secret_in_a_uris_query_is_in_no_message(mirror, handler):
    remote = RemotePath(mirror.remote.fs, mirror.remote.path, "abfs://box", "sv=1&sig=hunter2hunter2")
    handler.errors["move"] = OSError("GET https://account/box?sv=1&sig=hunter2hunter2 failed")
    with pytest.raises(CheckpointError) as failure:
        Mirror(mirror.local, remote).push()
    assert ("hunter2" in f"{failure.value} {remote!r}", str(remote).endswith("sig=hunter2hunter2")) == (False, True)
