import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from ray_rl.core import machine
from tests.scripted import Counter


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_cpu_limit_counts_on_a_large_host(monkeypatch, files, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    Path("cpu").mkdir()
    for name, text in files.items():
        Path(name).write_text(f"{text}\n")
    assert machine.cpu_count(Path()) == count


def test_the_learner_keeps_to_that_count(trainer, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    run = trainer(Counter)
    run.train()
    assert run._workers.learner.pool.workers[0].learners["default_policy"].max_threads == machine.cpu_count() < 64


@pytest.mark.parametrize(("others", "free"), [(0.0, 4), (0.2, 4), (0.7, 3), (2.0, 2), (3.9, 1)])
def test_the_free_cores_are_those_that_others_left_while_this_process_worked(monkeypatch, others, free):
    now = [0.0]
    monkeypatch.setattr(machine, "_cores", lambda: range(4))
    monkeypatch.setattr(machine, "cpu_count", lambda: 4)
    monkeypatch.setattr(machine, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(machine, "_others_seconds", lambda: others * now[0])
    cores = machine.FreeCores()
    for _ in range(3):
        with cores.during():
            now[0] += 0.2
    assert cores.count == free
