"""Env steps per second, learning included, beside RLlib and Stable-Baselines3.

Each measurement has its own process. Every side first tries its layouts. The best of each is then run afresh,
interleaved with the others, and the median is reported.
"""

import time
from collections import Counter
from importlib import import_module
from statistics import median
from typing import Any

from benchmarks.common import measured
from benchmarks.rows import ROWS

PEERS = ("RLlib", "SB3")
FRAMEWORKS = ("torch", "tf")

Layout = dict[str, Any]


def sides(row: str) -> dict[str, tuple[str, list[Layout]]]:
    """Each side's module, and the layouts that it may choose from."""
    runners = (0,) if row == "sac" else (0, 2)
    found = {f"ray_rl {name}": ("ours", [{"framework": name, "runners": n} for n in runners]) for name in FRAMEWORKS}
    if row in ("mlp", "lstm"):
        found |= {f"ray_rl {name}, 2 actors": ("ours", [{"framework": name, "runners": 2}]) for name in FRAMEWORKS}
    # SB3's own vector env has a process for each env, which repays only slow ones.
    processes = {"multi": (0, 2), "pixels": (0, ROWS[row].envs)}.get(row, (0,))
    return found | {
        "RLlib": ("rllib", [{"runners": n, "threads": threads} for n in runners for threads in (1, 2)]),
        "SB3": ("sb3", [{"processes": n, "threads": threads} for n in processes for threads in (1, 2)]),
    }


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


def run(row: str, module: str, layout: Layout, tag: object = "trial") -> dict[str, Any]:
    """Every side is timed over the same stretch of training, since episodes grow longer as it goes."""
    iterations = -(-ROWS[row].timed // (3 if tag == "trial" else 1))
    name = "-".join([row, module, *(f"{key}={value}" for key, value in layout.items()), str(tag)])
    return measured(f"speed/{name}", measure, row=row, module=module, layout=layout, iterations=iterations)


def best_layout(row: str, module: str, layouts: list[Layout]) -> Layout:
    if len(layouts) == 1:
        return layouts[0]
    return max(layouts, key=lambda layout: run(row, module, layout)["steps_per_s"])


def compare(row: str, repeats: int) -> dict[str, dict[str, Any]]:
    """By side: the run of median speed, its layout, every run's speed, and the ratio to each peer."""
    chosen = {side: (module, best_layout(row, module, layouts)) for side, (module, layouts) in sides(row).items()}
    rounds = [{side: run(row, *chosen[side], repeat) for side in chosen} for repeat in range(repeats)]
    speeds = {side: [results[side]["steps_per_s"] for results in rounds] for side in chosen}
    return {
        side: sorted((results[side] for results in rounds), key=lambda result: result["steps_per_s"])[repeats // 2]
        | {
            "layout": {key: value for key, value in chosen[side][1].items() if key != "framework"},
            "steps_per_s": median(speeds[side]),
            "runs": speeds[side],
            "ratios": {peer: median(speeds[side]) / median(speeds[peer]) for peer in PEERS},
        }
        for side in chosen
    }
