"""Does what is solved stay solved? A run is evaluated at even intervals, and goes on long after its threshold."""

import math
from statistics import fmean, median
from typing import Any

from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, with_worst
from benchmarks.untuned.episodes import FRESH
from benchmarks.untuned.training import timed_run

EVALUATIONS = 30
EPISODES = 50  # fresh ones each time
_RECALL = "examples.memory_envs:CueRecall"
THRESHOLDS = {"CartPole-v1": 475, "Pendulum-v1": -200, "Acrobot-v1": -100, _RECALL: 0.9}
_LSTM = {"model": {"use_lstm": True}}


def _task(algorithm: str, env: str, steps: int, **settings: Any) -> tuple[str, Task]:
    return f"{algorithm} on {env.split(':')[-1]}", Task({"env": env, "algorithm": algorithm, **settings}, steps)


WITHOUT_MEMORY = dict(
    [
        *(_task("PPO", env, 300_000) for env in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1")),
        *(_task(algorithm, "CartPole-v1", 500_000) for algorithm in ("APPO", "IMPALA", "A2C", "PQN")),
        _task("APPO", "Pendulum-v1", 500_000),
        _task("DQN", "CartPole-v1", 100_000),
        _task("SAC", "CartPole-v1", 30_000),
        _task("SAC", "Pendulum-v1", 20_000),
    ]
)
WITH_MEMORY = dict(
    [
        *(_task("PPO", env, 300_000, **_LSTM) for env in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1")),
        *(_task(name, _RECALL, 300_000, env_config={"cues": 3, "delay": 6}, **_LSTM) for name in ("PPO", "APPO")),
    ]
)


def train(config: dict[str, Any], steps: int) -> dict[str, Any]:
    evaluations = []
    with timed_run(config) as run:
        for number in range(1, EVALUATIONS + 1):
            due = steps * number / EVALUATIONS
            if run.steps < due:
                run.train_until(due)
                evaluations.append(run.score(EPISODES, seed=FRESH + number))
    return {"evaluations": evaluations}


def outcome(evaluations: list[dict[str, float]], threshold: float) -> dict[str, float]:
    """When the run first reached the threshold, and what followed. With nothing to follow, none of it stayed solved."""
    for number, solving in enumerate(evaluations[:-1]):
        if solving["score"] >= threshold:
            later = [each["score"] for each in evaluations[number + 1 :]]
            return solving | {"stayed": fmean(score >= threshold for score in later), "lowest": min(later)}
    return {"steps": math.inf, "seconds": math.inf, "stayed": 0.0, "lowest": -math.inf}


def _report(bench: Bench, tasks: dict[str, Task], env_files: tuple[str, ...] = ()) -> Report:
    runs = bench.train(train, tasks, env_files)
    rows = []
    targets = []
    for name, own in runs.items():
        config = tasks[name].config
        threshold = THRESHOLDS[config["env"]]
        outcomes = [outcome(run["evaluations"], threshold) for run in own]
        stayed = [each["stayed"] for each in outcomes]
        row = [name, f"{threshold:g}", f"{own[0]['evaluations'][-1]['steps']:,}"]
        row.append(with_worst([each["steps"] for each in outcomes], ",.0f", max))
        row.append(with_worst([each["seconds"] for each in outcomes], ".1f", max))
        row.append(with_worst(stayed, ".0%"))
        row.append(with_worst([each["lowest"] for each in outcomes], ".3g"))
        rows.append(row)
        if config["algorithm"] == "PPO" or "model" in config:
            targets.append(Target(name, "95% in every run", with_worst(stayed, ".0%"), min(stayed) >= 0.95))
        else:
            targets.append(Target(name, "90%", with_worst(stayed, ".0%"), median(stayed) >= 0.9))
    header = ["Task", "Threshold", "Env steps", "Steps to solve", "CPU s to solve", "Still solved", "Lowest later"]
    return Report(runs, [table(header, rows)], targets)


def without_memory(bench: Bench) -> Report:
    return _report(bench, WITHOUT_MEMORY)


def with_memory(bench: Bench) -> Report:
    return _report(bench, WITH_MEMORY, ("examples/memory_envs.py",))
