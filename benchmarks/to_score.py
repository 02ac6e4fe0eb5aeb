"""Wall seconds to a score with only an env's name, beside the last release.

Each run is the whole command `ray-rl train`, with its start and its end. It stops when the mean return of its training
episodes reaches the score. The sides take turns, so run this on a quiet machine.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.common import Python, measured, publish, table
from benchmarks.speed import RELEASE

SCORES = {"Hopper-v5": 2000, "LunarLanderContinuous-v3": 200}
_START_AND_END_S = 300


class Side(NamedTuple):
    commit: str | None = None
    settings: tuple[str, ...] = ()


SIDES = {
    "defaults": Side(),
    "overlapping": Side(settings=("overlap_sampling=true",)),
    RELEASE: Side(commit=RELEASE),
}


def measure(code: str, settings: list[str], score: float, limit_s: float) -> dict[str, Any]:
    """`code` is the folder whose ray_rl is run."""
    stop = {"env_runners/episode_return_mean": score, "time_total_s": limit_s}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ray_rl", "train", *settings, f"stop={json.dumps(stop)}", "run_dir=run"]
        variables = os.environ | {"PYTHONPATH": code}
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, env=variables, check=True, timeout=limit_s + _START_AND_END_S)
        seconds = time.perf_counter() - began
        last = json.loads(Path(folder, "run/metrics.jsonl").read_text().splitlines()[-1])
    return {
        "seconds": seconds,
        "training_s": last["time_total_s"],
        "steps": last["num_env_steps_sampled_lifetime"],
        "return": last["env_runners"]["episode_return_mean"],
    }


def run(env: str, name: str, seed: int, limit_s: float) -> dict[str, Any]:
    side = SIDES[name]
    code = Python(commit=side.commit).folder()
    settings = [f"env={env}", f"seed={seed}", *side.settings]
    label = f"to_score/{env}-{name}-{seed}-{limit_s:g}"
    return measured(label, measure, code=str(code), settings=settings, score=SCORES[env], limit_s=limit_s)


def cells(runs: list[dict[str, Any]], score: float) -> list[str]:
    """A run that ended at the time limit counts as never reaching the score."""

    def spread(key: str) -> str:
        values = sorted(run[key] if run["return"] >= score else math.inf for run in runs)
        return f"{median(values):,.0f} ({values[0]:,.0f} to {values[-1]:,.0f})".replace("inf", "never")

    return [spread("seconds"), spread("training_s"), spread("steps")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=list(SCORES), choices=SCORES)
    parser.add_argument("--sides", nargs="+", default=list(SIDES), choices=SIDES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=240, help="seconds of training, after which a run gives up")
    given = parser.parse_args()
    found: dict[str, dict[str, list[dict[str, Any]]]] = {}
    rows = []
    for env in given.envs:
        runs = found[env] = {name: [] for name in given.sides}
        for seed in range(given.seeds):
            for name in given.sides:
                runs[name].append(run(env, name, seed, given.limit))
        rows += [[f"`{env}`", name, *cells(runs[name], SCORES[env])] for name in given.sides]
    publish("to_score", {"runs": found}, [table(["Env", "Side", "Wall s", "Of which training", "Env steps"], rows)])


if __name__ == "__main__":
    main()
