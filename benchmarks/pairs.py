"""Two ways to do one job: native vector envs, users' parts, a busy machine, a slow store and two learners.

The two take turns, each run in a process of its own. The ratio is the median over those pairs.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from statistics import median
from typing import Any
from unittest.mock import patch

from benchmarks import speed
from benchmarks.common import ON_ONE_THREAD, THIS_PYTHON, Python, measured, publish, table

_BUSY_PROCESSES = 3
_REQUEST_S = 2.0
_NATIVE = {"gym_env_vectorize_mode": "vector_entry_point"}
_ONE_THREAD = Python(ON_ONE_THREAD)
_GRU = {"model": {"core": "gru"}}
_ELMAN = {"use_lstm": None, "core": "benchmarks.parts:Elman"}
_WIDE = _NATIVE | {"env": "CartPole-v1", "model": {"fcnet_hiddens": [512, 512]}, "minibatch_size": 4096}
_STORED = {
    "evaluation_interval": 20,
    "evaluation_duration": 1,
    "evaluation_num_env_runners": 0,
    "evaluation_config": {"record_env": True},
}
_MANY_ENVS = {"env": "CartPole-v1", "num_envs_per_env_runner": 256, "train_batch_size": 16_384, "minibatch_size": 2048}
_OWN_PARTS = _ELMAN | {"tokenizer": "benchmarks.parts:Dense", "fcnet_hiddens": None}


@dataclass(frozen=True)
class Arm:
    name: str
    row: str
    changes: dict[str, Any] = field(default_factory=dict)  # to ray_rl's settings
    iterations: int = 20
    python: Python = THIS_PYTHON


def _busy(row: str, changes: dict[str, Any], iterations: int) -> tuple[Arm, Arm]:
    return Arm("Its own threads", row, changes, iterations), Arm("One thread", row, changes, iterations, _ONE_THREAD)


PAIRS = {
    "native": (
        Arm("Native, 256 envs", "mlp", _NATIVE | _MANY_ENVS),
        Arm("`mlp`", "mlp", {}, 40),
    ),
    "atari": (
        Arm("Native", "pixels", _NATIVE | {"env": "PongNoFrameskip-v4", "env_wrappers": ["atari"]}, 2),
        Arm("`pixels`", "pixels", {}, 2),
    ),
    "own": (
        Arm("A user's parts", "lstm", {"model": _OWN_PARTS}),
        Arm("Built in", "lstm", {"model": _ELMAN | {"core": "benchmarks.parts:BuiltInElman"}}),
    ),
    "busy_pixels": _busy("pixels", {}, 1),
    "busy_gru": _busy("lstm", _GRU, 5),
    "busy_td3": _busy("sac", {"algorithm": "TD3"}, 3),
    "store": (
        Arm("A slow store", "mlp", _STORED | {"run_dir": "mock:///run"}, 100),
        Arm("A disk", "mlp", _STORED, 100),
    ),
    "learners": (
        Arm("2 learners", "mlp", _WIDE | {"num_learners": 2}, 5, _ONE_THREAD),
        Arm("1 learner", "mlp", _WIDE | {"num_learners": 1}, 5, _ONE_THREAD),
    ),
}


def measure(row: str, module: str, layout: dict[str, Any], iterations: int) -> dict[str, Any]:
    with _slow_store() if "run_dir" in layout else nullcontext():
        return speed.measure(row, module, layout, iterations)


@contextmanager
def _slow_store() -> Iterator[None]:
    """It is slow only for requests that are made during an iteration, so that starting and closing are quick."""
    from ray_rl import Trainer
    from ray_rl.storage.paths import RemotePath

    reported = RemotePath._reported
    train = Trainer.train
    training = False

    def slowly(path: RemotePath, doing: str) -> Any:
        if training:
            time.sleep(_REQUEST_S)
        return reported(path, doing)

    def noted(trainer: Trainer) -> Any:
        nonlocal training
        training = True
        try:
            return train(trainer)
        finally:
            training = False

    with patch.object(RemotePath, "_reported", slowly), patch.object(Trainer, "train", noted):
        yield


@contextmanager
def _busy_machine() -> Iterator[None]:
    with ExitStack() as ending:
        for _ in range(_BUSY_PROCESSES):
            spin = "import time\nend = time.monotonic() + 1800\nwhile time.monotonic() < end: pass"
            process = ending.enter_context(subprocess.Popen([sys.executable, "-c", spin]))
            ending.callback(process.kill)
        yield


def rate(name: str, arm: Arm, framework: str, repeat: int) -> float:
    """Env steps a second. For `atari` that is of sampling alone."""
    layout = {"framework": framework, "runners": 0} | arm.changes
    label = f"pairs/{name}-{arm.name}-{framework}-{repeat}"
    found = measured(label, measure, arm.python, row=arm.row, module="ours", layout=layout, iterations=arm.iterations)
    if name == "atari":
        return found["steps_per_s"] / (found["shares"]["env_s"] + found["shares"]["acting_s"])
    return found["steps_per_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*", default=list(PAIRS), help=f"any of: {', '.join(PAIRS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--framework", action="append", choices=speed.FRAMEWORKS)
    given = parser.parse_args()
    found = {}
    rows = []
    if unknown := set(given.pairs) - set(PAIRS):
        parser.error(f"there is no {min(unknown)!r}. The pairs are: {', '.join(PAIRS)}")
    for name in given.pairs:
        for framework in given.framework or speed.FRAMEWORKS:
            runs = []
            with _busy_machine() if name.startswith("busy") else nullcontext():
                for repeat in range(given.repeats):
                    runs.append([rate(name, arm, framework, repeat) for arm in PAIRS[name]])
            found[f"{name} {framework}"] = runs
            row = [f"`{name}`", framework]
            for side, arm in enumerate(PAIRS[name]):
                row.append(f"{arm.name}: {median(run[side] for run in runs):,.0f}")
            ratios = [first / second for first, second in runs]
            row.append(f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
            rows.append(row)
    publish("pairs", {"pairs": found}, [table(["Pair", "Framework", "Env steps/s", "Against", "Ratio"], rows)])


if __name__ == "__main__":
    main()
