"""Env steps per second, learning included, beside RLlib and Stable-Baselines3.

Each measurement has its own process. Every layout is tried once; each side's best is then run again, interleaved with
the others, and the median is reported. Finished measurements are kept in benchmarks/results/speed/.
"""

import argparse
import json
import time
from importlib import import_module
from statistics import median
from typing import Any

from benchmarks.common import measured, print_table, report
from benchmarks.rows import ROWS

WARM_UP_ITERATIONS = 3

# side: (its module, the layouts it may choose from)
SIDES: dict[str, tuple[str, list[dict[str, Any]]]] = {
    **{f"ray_rl {name}": ("ours", [{"framework": name, "runners": n} for n in (0, 2)]) for name in ("torch", "tf")},
    **{f"ray_rl {name}, 2 actors": ("ours", [{"framework": name, "runners": 2}]) for name in ("torch", "tf")},
    "RLlib": ("rllib", [{"runners": n, "threads": threads} for n in (0, 2) for threads in (1, 2)]),
    "SB3": ("sb3", [{"threads": 1}, {"threads": 2}]),
}


def measure(row: str, module: str, layout: dict[str, Any], seconds: float) -> dict[str, float]:
    with import_module(f"benchmarks.sides.{module}").start(ROWS[row], **layout) as iterate:
        for _ in range(WARM_UP_ITERATIONS):
            before = iterate()
        began = time.perf_counter()
        while time.perf_counter() - began < seconds:
            after = iterate()
        elapsed = time.perf_counter() - began
    env_steps = after.env_steps - before.env_steps
    updates = (after.optimizer_steps - before.optimizer_steps) * ROWS[row].batch / env_steps
    return {"steps_per_s": env_steps / elapsed, "updates_per_batch": updates}


def compare(row: str, repeats: int, seconds: float) -> list[list[str]]:
    def run(module: str, layout: dict[str, Any], repeat: int) -> dict[str, float]:
        name = "-".join([row, module, *(f"{key}={value}" for key, value in layout.items()), str(repeat)])
        job = {"row": row, "module": module, "layout": layout, "seconds": seconds}
        return measured(name, "benchmarks.speed", job, timeout_s=seconds + 300)

    best = {
        side: max(layouts, key=lambda layout, module=module: run(module, layout, 0)["steps_per_s"])
        for side, (module, layouts) in SIDES.items()
    }
    rounds = [{side: run(SIDES[side][0], best[side], repeat) for side in SIDES} for repeat in range(repeats)]
    speed = {side: median(results[side]["steps_per_s"] for results in rounds) for side in SIDES}
    return [
        [
            f"`{row}`",
            side,
            ", ".join(f"{key} {value}" for key, value in best[side].items() if key != "framework"),
            f"{speed[side]:,.0f}",
            *(f"{speed[side] / speed[peer]:.1f}" for peer in ("RLlib", "SB3")),
            f"{rounds[0][side]['updates_per_batch']:.1f}",
        ]
        for side in SIDES
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="timed in each measurement")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        report(measure(**json.loads(arguments.job)))
        return
    table = [line for row in arguments.rows for line in compare(row, arguments.repeats, arguments.seconds)]
    print_table(["Row", "Side", "Layout", "Env steps/s", "x RLlib", "x SB3", "Updates a batch"], table)


if __name__ == "__main__":
    main()
