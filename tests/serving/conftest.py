import threading

import pytest

from ray_rl.serving import log as logs


@pytest.fixture(autouse=True)
def often(monkeypatch):
    monkeypatch.setattr(logs, "WRITE_EVERY_S", 0.02)


@pytest.fixture
def disk(monkeypatch):
    """It hangs while it is not `ready`, and raises its `error`."""

    class Disk:
        ready = threading.Event()
        reached = threading.Event()
        error = None

    write = logs.write_atomically

    def write_when_ready(path, content):
        Disk.reached.set()
        assert Disk.ready.wait(60)
        if Disk.error:
            raise Disk.error
        write(path, content)

    monkeypatch.setattr(logs, "write_atomically", write_when_ready)
    Disk.ready.set()
    return Disk
