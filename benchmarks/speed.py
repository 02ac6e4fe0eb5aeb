"""Env steps per second, learning included, beside RLlib, Stable-Baselines3, SBX and an earlier release.

Each measurement has its own process. A side that has several layouts first tries them. The best of each is then run
afresh, interleaved with the others, and the median is reported.
"""

import time
from collections import Counter
from importlib import import_module
from operator import truediv
from statistics import median
from typing import Any, NamedTuple

from benchmarks.common import SBX_PYTHON, THIS_PYTHON, Python, measured
from benchmarks.rows import ROWS

PEERS = ("RLlib", "SB3", "SBX")
FRAMEWORKS = ("torch", "tf")
RELEASE = "96860dd"

Layout = dict[str, Any]

# RLlib's runners and threads, and SB3's processes and threads, that `--try-layouts` has found fastest on two cores.
_FASTEST = {
    "mlp": ((2, 1), (0, 1)),
    "lstm": ((2, 2), (0, 1)),
    "multi": ((2, 1), (2, 1)),
    "pixels": ((2, 2), (8, 2)),
    "sac": ((0, 2), (0, 2)),
}


class Side(NamedTuple):
    module: str
    layouts: list[Layout]  # that it may choose from
    python: Python = THIS_PYTHON


def sides(row: str, *, try_layouts: bool) -> dict[str, Side]:
    runners = (0,) if row == "sac" else (0, 2)
    # SB3's own vector env has a process for each env, which repays only slow ones.
    processes = {"multi": (0, 2), "pixels": (0, ROWS[row].envs)}.get(row, (0,))
    every = ([(n, threads) for n in counts for threads in (1, 2)] for counts in (runners, processes))
    rllib, sb3 = every if try_layouts else ([layout] for layout in _FASTEST[row])
    found = {
        f"ray_rl {name}": Side("ours", [{"framework": name, "runners": n} for n in runners]) for name in FRAMEWORKS
    }
    found["RLlib"] = Side("rllib", [{"runners": n, "threads": threads} for n, threads in rllib])
    found["SB3"] = Side("sb3", [{"processes": n, "threads": threads} for n, threads in sb3])
    if row in ("mlp", "sac"):
        found["SBX"] = Side("sbx", [{}], SBX_PYTHON)
    return found


def measure(row: str, module: str, layout: Layout, iterations: int) -> dict[str, Any]:
    with import_module(f"benchmarks.sides.{module}").start(ROWS[row], **layout) as iterate:
        before = iterate()
        while not before.optimizer_steps:
            before = iterate()
        for _ in range(ROWS[row].warm_up - 1):
            before = iterate()
        began, timers = time.perf_counter(), Counter()
        for _ in range(iterations):
            after = iterate()
            timers.update(after.result and after.result["timers"])
        elapsed = time.perf_counter() - began
    env_steps = after.env_steps - before.env_steps
    return {
        "steps_per_s": env_steps / elapsed,
        "updates_per_batch": (after.optimizer_steps - before.optimizer_steps) * ROWS[row].batch / env_steps,
        "samples_per_step": (after.samples - before.samples) / env_steps,
        "shares": {name: value / elapsed for name, value in timers.items()},
    }


def run(row: str, side: Side, layout: Layout, tag: object = "trial") -> dict[str, Any]:
    """Every side is timed over the same stretch of training, since episodes grow longer as it goes."""
    iterations = -(-ROWS[row].timed // (2 if tag == "trial" else 1))
    parts = row, side.python.commit or side.module, *(f"{key}={value}" for key, value in layout.items()), str(tag)
    job = {"row": row, "module": side.module, "layout": layout, "iterations": iterations}
    return measured(f"speed/{'-'.join(parts)}", measure, side.python, **job)


def best_layout(row: str, side: Side) -> Layout:
    if len(side.layouts) == 1:
        return side.layouts[0]
    return max(side.layouts, key=lambda layout: run(row, side, layout)["steps_per_s"])


def compare(row: str, repeats: int, *, try_layouts: bool) -> dict[str, dict[str, Any]]:
    """By side: the run of median speed, its layout, every run's speed, and the median of its ratios to each other side.

    The release runs straight after today's code, in the same framework and layout.
    """
    chosen = {}
    for name, side in sides(row, try_layouts=try_layouts).items():
        chosen[name] = side, best_layout(row, side)
        if side.module == "ours":
            chosen[name.replace("ray_rl", RELEASE)] = side._replace(python=Python(commit=RELEASE)), chosen[name][1]
    rounds = [{name: run(row, *chosen[name], repeat) for name in chosen} for repeat in range(repeats)]
    speeds = {name: [results[name]["steps_per_s"] for results in rounds] for name in chosen}
    return {
        name: sorted((results[name] for results in rounds), key=lambda result: result["steps_per_s"])[repeats // 2]
        | {
            "layout": {key: value for key, value in chosen[name][1].items() if key != "framework"},
            "steps_per_s": median(speeds[name]),
            "runs": speeds[name],
            "ratios": {other: median(map(truediv, speeds[name], speeds[other])) for other in chosen},
        }
        for name in chosen
    }
