"""The writer of `--log`: its files are whole, and whoever adds to it never waits."""

import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

from ray_rl import ConfigError
from ray_rl.config.column_names import with_columns
from ray_rl.config.spaces import Words
from ray_rl.serving import log as logs
from ray_rl.serving.log import Log
from ray_rl.storage.decision_log import Decision, header_of
from tests.external.callers import in_thread
from tests.helpers import eventually
from tests.serving.servers import VECTOR, rows_of

CHOICES = spaces.Discrete(2)
KILLED = """
import os, signal, time
from ray_rl.serving import log
from tests.serving.test_log import CHOICES, VECTOR, decisions

log.WRITE_EVERY_S = 0.01
writer = log.Log("log", VECTOR, CHOICES)
writer.add(decisions(0, 5))
while writer.counts()["waiting"]:
    time.sleep(0.01)

def die_with_half_a_file(descriptor):
    os.ftruncate(descriptor, 100)
    os.kill(os.getpid(), signal.SIGKILL)

os.fsync = die_with_half_a_file
writer.add(decisions(5, 10))
time.sleep(60)
"""


def decisions(start, stop):
    seen = np.float32([0, 0.5, 1])
    return [
        Decision("e", 1, step, step + 1, step or None, 0.0, seen, None, 1.0, False, False, 1, -0.5, True, "saved")
        for step in range(start, stop)
    ]


def steps_in(folder):
    return [row["step"] for row in rows_of(folder)]


def test_a_log_can_be_behind_a_uri():
    log = Log("mock:///bucket/log", VECTOR, CHOICES)
    log.add(decisions(0, 3))
    log.close()
    assert pq.read_table(log.folder.path, filesystem=log.folder.fs)["step"].to_pylist() == [0, 1, 2]


def test_decisions_reach_the_folder_unasked_and_writers_can_share_it():
    one = Log("log", VECTOR, CHOICES)
    other = Log("log", VECTOR, CHOICES)
    one.add(decisions(0, 3))
    eventually(lambda: steps_in("log") == [0, 1, 2])
    other.add(decisions(3, 4))
    one.close()
    other.close()
    row = rows_of("log")[-1]
    assert (row["step"], row["observation"], row["logp"], row["checkpoint"]) == (3, [0, 0.5, 1], -0.5, "saved")


def test_a_disk_that_hangs_delays_nobody_and_what_cannot_be_held_leaves_a_visible_gap(disk, monkeypatch, caplog):
    monkeypatch.setattr(logs, "MOST_BYTES", 50_000)
    log = Log("log", VECTOR, CHOICES)
    disk.ready.clear()
    disk.reached.clear()
    log.add(decisions(0, 1))
    assert disk.reached.wait(30)
    in_thread(lambda: [log.add(decisions(step, step + 1)) for step in range(1, 100)]).result(10)
    held = log.counts()["waiting"]
    assert 0 < held < 50
    assert log.counts() == {"written": 0, "waiting": held, "dropped": 100 - held}
    assert "cannot keep up" in caplog.text

    disk.ready.set()
    eventually(lambda: not log.counts()["waiting"])
    log.add(decisions(100, 101))
    log.close()
    assert steps_in("log") == [*range(held), 100]
    stretches = sorted(header_of(pq.read_schema(file)).stretch for file in Path("log").iterdir())
    assert sum(before.ended != after.began for before, after in pairwise(stretches)) == 1
    assert f"{100 - held} decisions could not be written" in caplog.text


def test_a_disk_that_was_full_gets_everything_later(disk, caplog):
    log = Log("log", VECTOR, CHOICES)
    disk.error = OSError(28, "No space left on device")
    log.add(decisions(0, 3))
    eventually(lambda: "No space left" in caplog.text)
    log.add(decisions(3, 6))
    disk.error = None
    log.close()
    assert steps_in("log") == list(range(6))


def test_closing_gives_up_on_a_disk_that_hangs(disk, monkeypatch, caplog):
    monkeypatch.setattr(logs, "CLOSING_S", 0.1)
    log = Log("log", VECTOR, CHOICES)
    disk.ready.clear()
    log.add(decisions(0, 3))
    in_thread(log.close).result(10)
    assert "3 decisions could not be written" in caplog.text
    disk.ready.set()
    eventually(lambda: not log.counts()["waiting"])


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_file_leaves_only_whole_ones():
    assert subprocess.run([sys.executable, "-c", KILLED], timeout=200).returncode == -9
    assert [file.stat().st_size for file in Path("log").glob(".*.part")] == [100]
    assert steps_in("log") == list(range(5))
    Log("log", VECTOR, CHOICES).close()
    assert steps_in("log") == list(range(5))


def test_a_folder_takes_no_files_that_could_not_be_read_with_those_that_it_has():
    pair = spaces.Box(0, 1, (2,))
    named = with_columns(pair, ["stock", "price"])
    Log("log", named, CHOICES).close()
    Log("log", named, CHOICES).close()
    for other in ((with_columns(pair, ["price", "stock"]), CHOICES), (named, Words(["left", "right"]))):
        with pytest.raises(ConfigError, match="a folder of its own"):
            Log("log", *other)
