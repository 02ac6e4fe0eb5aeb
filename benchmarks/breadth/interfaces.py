"""The same work through each interface, as a whole process by the clock, at a usual size and at ten times it."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle
from benchmarks.untuned.training import timed_run

_FILES = ("benchmarks/breadth/interfaces.py",)
_USUAL = 10
_SIZES = (_USUAL, 10 * _USUAL)
_TIMEOUT_S = 600
_TRAIN = ["-m", "ray_rl", "train", "env={env}", "framework={framework}", "seed={seed}", "run_dir={folder}/run"]
_CONFIG = "{{'env': '{env}', 'framework': '{framework}', 'seed': {seed}}}"
_STOP = "{{'training_iteration': {size}}}"

# Python's arguments. `size` is a number of iterations, or of tens of episodes.
PROGRAMS = {
    "`ray-rl train`": [*_TRAIN, "stop.training_iteration={size}"],
    "`ray-rl train --local`": [*_TRAIN, "stop.training_iteration={size}", "--local"],
    "`Trainer.fit`": [
        "-c",
        f"import ray_rl\nwith ray_rl.Trainer({_CONFIG} | {{{{'stop': {_STOP}}}}}) as trainer: trainer.fit()",
    ],
    "One trial of Tune": [
        "-c",
        "import ray_rl\nfrom ray import tune\n"
        f"tune.run(ray_rl.trainable('PPO'), config={_CONFIG} | {{{{'num_env_runners': 0}}}}, stop={_STOP}, "
        "storage_path='{folder}')",
    ],
    "`ray-rl evaluate` against random": [
        "-m",
        "ray_rl",
        "evaluate",
        "{checkpoint}",
        "--baseline=random",
        "--episodes={size}0",
    ],
    "`compare` against random": [
        "-c",
        "import ray_rl; ray_rl.compare({{'a': '{checkpoint}', 'b': 'random'}}, {size}0)",
    ],
}
TASKS = {
    f"{name}, {size}": Task({"env": "Pendulum-v1"}, size, {"program": name}) for name in PROGRAMS for size in _SIZES
}


def measure(config: dict[str, Any], steps: int, program: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "checkpoint")
        if any("{checkpoint}" in argument for argument in PROGRAMS[program]):
            with timed_run(config) as run:
                run.trainer.save(checkpoint)
        values = config | {"size": steps, "folder": folder, "checkpoint": checkpoint}
        arguments = [argument.format(**values) for argument in PROGRAMS[program]]
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, timeout=_TIMEOUT_S)
        return {"seconds": time.perf_counter() - began}


def report(bench: Bench) -> Report:
    runs = bench.train(measure, TASKS, _FILES)
    lines = []
    targets = []
    for name in PROGRAMS:
        usual, large = (middle(runs[f"{name}, {size}"], "seconds") for size in _SIZES)
        start_up = usual - (large - usual) / 9
        lines.append([name, f"{usual:.1f}", f"{large:.1f}", f"{start_up:.1f}"])
        targets.append(Target(name, "At most ten times as long", f"{large / usual:.1f}", large <= 10 * usual))
    header = ["Interface", "Seconds", "At ten times the size", "Of which fixed"]
    return Report({"ray_rl": runs}, [table(header, lines)], targets)
