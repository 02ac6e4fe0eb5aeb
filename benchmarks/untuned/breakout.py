"""A race of PQN, PPO and DQN to a score on MinAtar's Breakout."""

import math
from statistics import median
from typing import Any

from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, with_worst
from benchmarks.untuned.episodes import FRESH
from benchmarks.untuned.training import timed_run

ENV = "MinAtar/Breakout-v1"
THRESHOLD = 15
STEPS = 10_000_000
LIMIT_S = 600
INTERVAL_S = 5  # between evaluations
QUICK_EPISODES = 20
RIVALS = {"PPO": 1, "DQN": 1 / 3}  # the share of its time that PQN may take


def train(config: dict[str, Any], steps: int, limit_s: float) -> dict[str, Any]:
    """It ends when a quick evaluation reaches the threshold, and fresh episodes confirm it."""
    evaluations = []
    solved = False
    with timed_run(config) as run:
        while not solved and run.steps < steps and run.seconds < limit_s:
            run.train_until(steps, run.seconds + INTERVAL_S)
            evaluation = run.score(QUICK_EPISODES, seed=2 * FRESH)
            if evaluation["score"] >= THRESHOLD:
                evaluation = run.score()
            solved = evaluation["score"] >= THRESHOLD
            evaluations.append(evaluation)
    return evaluations[-1] | {"solved": solved, "evaluations": evaluations}


def report(bench: Bench) -> Report:
    tasks = {name: Task({"env": ENV, "algorithm": name}, STEPS, {"limit_s": LIMIT_S}) for name in ("PQN", *RIVALS)}
    runs = bench.train(train, tasks)
    rows = []
    for algorithm, own in runs.items():
        row = [algorithm, f"{sum(run['solved'] for run in own)} of {len(own)}"]
        row.append(with_worst([run["score"] for run in own], ".1f"))
        row.append(with_worst([run["steps"] for run in own], ",.0f", max))
        row.append(with_worst([run["seconds"] for run in own], ".0f", max))
        rows.append(row)
    targets = []
    for rival, share in RIVALS.items():
        if {"PQN", rival} <= runs.keys():
            ours = median(run["seconds"] if run["solved"] else math.inf for run in runs["PQN"])
            ratio = ours / median(run["seconds"] for run in runs[rival])  # an upper bound, if the rival ran out of time
            targets.append(
                Target(f"PQN's seconds, against {rival}'s", f"Under {share:.2g}", f"{ratio:.2f}", ratio < share)
            )
    header = ["Algorithm", f"Reached {THRESHOLD}", "Last score (worst)", "Env steps", "CPU s"]
    return Report(runs, [table(header, rows)], targets)
