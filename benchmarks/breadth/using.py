"""A trained policy's costs: `act` and `act_batch` beside onnxruntime, and `ray-rl export`."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit
from typing import Any

import numpy as np

import ray_rl
from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle
from benchmarks.untuned.training import timed_run

_FREE = {"env": "benchmarks.breadth.free_envs:Free"}
_FILES = ("benchmarks/breadth/free_envs.py", "benchmarks/breadth/using.py")
_CALLS = 100
_TURNS = 80
_BATCHES = (32, 320)
_MOST_US = {"MLP": 35, "LSTM": 70}
_MANY_PARTS = "A Dict of 50 actions"

TASKS = {
    "MLP": Task(_FREE, 1),
    "LSTM": Task(_FREE | {"model": {"use_lstm": True}}, 1),
    _MANY_PARTS: Task(_FREE | {"env_config": {"actions": ("Dict", 50)}}, 1),
}


def _microseconds(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """They take turns for some seconds, since the machine's speed drifts."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_TURNS):
        for name, call in calls.items():
            seconds[name].append(timeit(call, timer=time.process_time, number=_CALLS))
    return {name: 1e6 * median(own) / _CALLS for name, own in seconds.items()}


def measure(config: dict[str, Any], steps: int) -> dict[str, float]:
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        with timed_run(config) as run:
            run.train_until(steps)
            checkpoint = run.trainer.save(Path(folder, "checkpoint"))
        policy = ray_rl.load_policy(checkpoint)
        exported = Path(folder, "policy.onnx")
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "ray_rl", "export", checkpoint, exported], check=True, timeout=300)
        found = {"export_s": time.perf_counter() - began}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(exported, options)

    obs = np.zeros(4, np.float32)
    inputs = {
        each.name: np.zeros((1, *each.shape[1:]), bool if "bool" in each.type else np.float32)
        for each in session.get_inputs()
    }
    calls = {"act": partial(policy.act, obs), "onnxruntime": partial(session.run, None, inputs)}
    for size in _BATCHES:
        calls[f"batch of {size}"] = partial(policy.act_batch, np.tile(obs, (size, 1)))
    return found | _microseconds(calls)


def report(bench: Bench) -> Report:
    runs = bench.train(measure, TASKS, _FILES)
    calls = ["act", "onnxruntime", *(f"batch of {size}" for size in _BATCHES)]
    lines = [
        [name, *(f"{middle(own, key):,.0f}" for key in calls), f"{middle(own, 'export_s'):.1f}"]
        for name, own in runs.items()
    ]
    targets = []
    for name, most in _MOST_US.items():
        act = middle(runs[name], "act")
        targets.append(Target(f"`act`, {name}", f"{most} µs", f"{act:.0f}", act <= most))
    growth = middle(runs[_MANY_PARTS], "export_s") / middle(runs["MLP"], "export_s")
    targets.append(Target("Export, with 50 parts", "No longer", f"{growth:.2f} times", growth <= 1))
    header = ["Policy", "`act`, µs", "onnxruntime", *(f"`act_batch` of {size}" for size in _BATCHES), "Export, s"]
    return Report({"ray_rl": runs}, [table(header, lines)], targets)
