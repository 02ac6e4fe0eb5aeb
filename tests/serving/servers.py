"""Checkpoints to serve, and `ray-rl serve` in a process of its own."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow.dataset
from gymnasium import spaces

import ray_rl
from tests.conftest import small
from tests.helpers import eventually
from tests.scripted import Sampler

VECTOR = spaces.Box(-1, 1, (3,))
BOX = spaces.Box(0, 4, (2,))
MEMORY = {"use_lstm": True, "lstm_cell_size": 8, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}


def checkpoint(folder, observations=VECTOR, actions=BOX, *, seed=0, **settings):
    """An untrained policy, with weights large enough for the action to depend on every input."""
    settings = {"env": lambda: Sampler(observations, actions), "run_dir": f"{folder}-run"} | settings
    rng = np.random.default_rng(seed)
    with ray_rl.Trainer(small(settings)) as trainer:
        for policy_id, weights in trainer.get_weights().items():
            kernels = {name: array for name, array in weights.items() if array.ndim == 2 and "statistics/" not in name}
            drawn = {name: rng.normal(0, len(array) ** -0.5, array.shape) for name, array in kernels.items()}
            trainer.set_weights({policy_id: drawn})
        return str(trainer.save(folder))


def rows_of(log):
    """A log's rows, in the order in which they were made. Every file must be whole."""
    return pyarrow.dataset.dataset(log).to_table().sort_by("time").to_pylist()


class Server:
    """It is ready when this returns. Leaving the `with` block ends it, and all that it started."""

    def __init__(self, *arguments, output="server.out"):
        self._output = Path(output).absolute()
        with self._output.open("w") as file:
            command = [sys.executable, "-m", "ray_rl", "serve", *map(str, arguments)]
            self.process = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT, process_group=0)
        try:
            eventually(lambda: "until Ctrl-C" in self.output or self.process.poll() is not None, 200)
            address = re.search(r":(\d+)/act until", self.output)
            assert address, self.output
        except BaseException:
            self.__exit__()
            raise
        self.port = int(address[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(60)
            except psutil.TimeoutExpired:
                self.process.kill()
                raise

    @property
    def output(self):
        return self._output.read_text()

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def replicas(self):
        found = []
        for process in self.family():
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith("ray::ServeReplica"):
                    found.append(process)
        return found
