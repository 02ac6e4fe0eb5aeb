"""SAC on three of MuJoCo's envs, with few steps."""

from statistics import median

from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle, with_worst
from benchmarks.untuned.training import final_score

STEPS = 100_000
REQUIRED = {"Hopper-v5": 2400, "Walker2d-v5": 2700, "Ant-v5": 2300}


def report(bench: Bench) -> Report:
    runs = bench.train(final_score, {env: Task({"env": env, "algorithm": "SAC"}, STEPS) for env in REQUIRED})
    rows = []
    targets = []
    for env, own in runs.items():
        score = with_worst([run["score"] for run in own], ",.0f")
        step_ms = median(1000 * run["seconds"] / run["steps"] for run in own)
        rows.append(
            [f"`{env}`", score, f"{middle(own, 'steps'):,.0f}", f"{middle(own, 'seconds'):.0f}", f"{step_ms:.2f}"]
        )
        targets.append(Target(f"SAC on `{env}`", f"{REQUIRED[env]:,}", score, middle(own, "score") >= REQUIRED[env]))
    return Report(runs, [table(["Env", "Score (worst)", "Env steps", "CPU s", "CPU ms a step"], rows)], targets)
