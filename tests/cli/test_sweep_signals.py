"""A sweep whose runs are Tune trials loses no whole iteration when it is ended."""

import os
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import ray_rl
from ray_rl.resolver.start import RunStart
from ray_rl.storage import checkpoint, metrics
from tests.cli.test_commands import COMMAND
from tests.conftest import small
from tests.helpers import eventually
from tests.scripted import Counter


@pytest.mark.slow
def test_a_hang_up_lets_every_trial_save():
    def iterations():
        return {run: len(list(metrics.results_in(run))) for run in Path("sweep").glob("[0-9]*")}

    settings = ["env=tests.scripted:Counter", "num_env_runners=0", "train_batch_size=256", "run_dir=sweep"]
    command = [*COMMAND, "train", *settings, "--seeds", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            eventually(lambda: max(iterations().values(), default=0) >= 3, 240)
            os.kill(process.pid, signal.SIGHUP)
            output = process.communicate(timeout=60)[0]
        finally:
            process.kill()
    assert (process.returncode, "Every whole iteration is saved" in output) == (130, True), output
    for run, count in iterations().items():
        if count:
            assert checkpoint.read(run).iteration == count


def test_a_trial_saves_each_iteration_that_tune_would_not_wait_for(monkeypatch):
    now = [time.monotonic()]
    monkeypatch.setattr("ray_rl.training.checkpointer.time", SimpleNamespace(monotonic=lambda: now[0]))
    settings = small({"env": Counter, "run_dir": "run", "checkpoint_freq": 0})
    with ray_rl.Trainer(RunStart(settings, trial="first")) as run:
        run.train()
        assert not Path("run/checkpoints/latest").exists()
        now[0] += 8
        run.train()
        assert checkpoint.read("run").iteration == 2
