"""Env steps per second, learning included, beside RLlib, Stable-Baselines3, SBX, rejax and an earlier release.

Each measurement has its own process. A side that has several layouts first tries them. The best of each is then run
afresh, interleaved with the others, and the median is reported.
"""

import math
import time
from collections import Counter
from importlib import import_module
from itertools import product
from operator import truediv
from statistics import median
from typing import Any, NamedTuple

from benchmarks.common import REJAX_PYTHON, SBX_PYTHON, THIS_PYTHON, Python, measured
from benchmarks.rows import ROWS

PEERS = ("RLlib", "SB3", "SBX", "rejax")
FRAMEWORKS = ("torch", "tf")
RELEASE = "04d6f06"

Layout = dict[str, Any]

_THREADS = (1, 2)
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
    """An overlapping run leaves one of the two cores to its learner."""
    runners = (0,) if row == "sac" else (0, 2)
    found = {}
    for framework in FRAMEWORKS:
        found[f"ray_rl {framework}"] = Side("ours", [{"framework": framework, "runners": n} for n in runners])
        if row != "sac":
            overlapping = {"framework": framework, "runners": 1, "overlap_sampling": True}
            found[f"ray_rl {framework}, overlapping"] = Side("ours", [overlapping])
    if ROWS[row].native:
        return found | {"rejax": Side("rejax", [{}], REJAX_PYTHON)}

    if try_layouts:
        # SB3's own vector env has a process for each env, which repays only slow ones.
        processes = {"multi": (0, 2), "pixels": (0, ROWS[row].envs)}.get(row, (0,))
        rllib = list(product(runners, _THREADS))
        sb3 = list(product(processes, _THREADS))
    else:
        fastest_rllib, fastest_sb3 = _FASTEST[row]
        rllib = [fastest_rllib]
        sb3 = [fastest_sb3]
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
        began = time.perf_counter()
        timers = Counter()
        for _ in range(iterations):
            after = iterate()
            if after.result:
                timers.update(after.result["timers"])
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
    iterations = ROWS[row].timed
    if tag == "trial":
        iterations = math.ceil(iterations / 2)
    choices = [f"{key}={value}" for key, value in layout.items()]
    name = "-".join([row, side.python.commit or side.module, *choices, str(tag)])
    return measured(
        f"speed/{name}", measure, side.python, row=row, module=side.module, layout=layout, iterations=iterations
    )


def best_layout(row: str, side: Side) -> Layout:
    if len(side.layouts) == 1:
        return side.layouts[0]
    return max(side.layouts, key=lambda layout: run(row, side, layout)["steps_per_s"])


def compare(row: str, repeats: int, *, try_layouts: bool) -> dict[str, dict[str, Any]]:
    """By side: the run of median speed, its layout, every run's speed, and the median of its ratios to each other side.

    The release runs straight after today's code, in the same framework and layout, if it has those.
    """
    chosen = {}
    for name, side in sides(row, try_layouts=try_layouts).items():
        layout = best_layout(row, side)
        chosen[name] = side, layout
        if side.module == "ours" and not (ROWS[row].native or "overlap_sampling" in layout):
            release = side._replace(python=Python(commit=RELEASE))
            chosen[name.replace("ray_rl", RELEASE)] = release, layout

    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in chosen}
    speeds: dict[str, list[float]] = {name: [] for name in chosen}
    for repeat in range(repeats):
        for name, (side, layout) in chosen.items():
            result = run(row, side, layout, repeat)
            runs[name].append(result)
            speeds[name].append(result["steps_per_s"])

    found = {}
    for name, (_, layout) in chosen.items():
        middle = sorted(runs[name], key=lambda result: result["steps_per_s"])[repeats // 2]
        found[name] = middle | {
            "layout": {key: value for key, value in layout.items() if key != "framework"},
            "steps_per_s": median(speeds[name]),
            "runs": speeds[name],
            "ratios": {other: median(map(truediv, speeds[name], speeds[other])) for other in chosen},
        }
    return found
