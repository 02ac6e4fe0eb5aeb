"""Learning from the log of a mediocre, noisy controller: IQL beside BC, MARWIL and d3rlpy's IQL.

A share is the way from the controller's return to an expert's, on the same fresh episodes.
"""

import os
import tempfile
from collections.abc import Mapping
from statistics import median
from typing import Any

import gymnasium as gym
import minari
import pandas
from minari.data_collector import EpisodeBuffer

from benchmarks.common import ON_ONE_THREAD, ROOT, Inputs, Python, measured, table
from benchmarks.shipping.logs import LOGS
from benchmarks.untuned.bench import ENV_LIBRARIES, Bench, Report, Target, Task, middle, with_worst
from benchmarks.untuned.episodes import mean_return
from benchmarks.untuned.training import timed_run

UPDATES = 8192  # where a run on these logs ends by itself
PEER_UPDATES = 4096  # of batches twice as large, so it draws as many steps
STEPS_READ = 1_000_000  # by BC and MARWIL: about as many as IQL draws
REQUIRED = {"Pendulum": 0.8, "Maze": 0.95}
_FILES = ("benchmarks/shipping/logs.py", "examples/controllers.py", "examples/warehouse.py")
_DATASET = "log-v0"
_PEER = "d3rlpy's IQL"
_D3RLPY = Python(
    (*ON_ONE_THREAD[:-1], str(ROOT / ".venv-d3rlpy" / "bin" / "python")),
    inputs=Inputs((*_FILES, "benchmarks/shipping/d3rlpy_iql.py"), ()),
)


def train(config: dict[str, Any], steps: int) -> dict[str, float]:
    """`env` names the log. The run gets no env."""
    config = dict(config)
    log = LOGS[config.pop("env")]
    env = log.make_env()
    with tempfile.TemporaryDirectory() as folder:
        episodes = log.record(config["seed"])
        written = _as_table(episodes, folder) if log.as_table else _as_minari(episodes, folder, env)
        with timed_run(config | {"input": written}) as run:
            run.train_until(steps)
            policy = run.trainer.policy()
    return {"score": mean_return(env, policy.act, policy.reset)} | run.cost()


def _as_minari(episodes: list[EpisodeBuffer], folder: str, env: gym.Env) -> str:
    os.environ["MINARI_DATASETS_PATH"] = folder
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers(_DATASET, episodes, **spaces)
    return _DATASET


def _as_table(episodes: list[EpisodeBuffer], folder: str) -> str:
    parts = []
    for number, each in enumerate(episodes):
        observations = pandas.DataFrame(each.observations[:-1]).add_prefix("obs_")
        parts.append(observations.assign(episode=number, action=each.actions, reward=each.rewards))
    path = os.path.join(folder, "log.csv")
    pandas.concat(parts).to_csv(path, index=False)
    return path


def bounds(name: str) -> dict[str, float]:
    return LOGS[name].bounds()


def report(bench: Bench) -> Report:
    budgets = {"IQL": UPDATES, "MARWIL": STEPS_READ, "BC": STEPS_READ}
    tasks = {
        f"{name}, {algorithm}": Task({"env": name, "algorithm": algorithm}, steps)
        for name in LOGS
        for algorithm, steps in budgets.items()
    }
    runs = bench.train(train, tasks, _FILES)
    names = list(dict.fromkeys(tasks[task].config["env"] for task in runs))
    fixed = bench.measure(
        f"{__name__}:bounds", {name: [{"name": name}] for name in names}, Inputs(_FILES, ENV_LIBRARIES)
    )
    for name in REQUIRED:
        if f"{name}, IQL" in runs:
            runs[f"{name}, {_PEER}"] = [
                _peer(name, seed, bench.steps or PEER_UPDATES) for seed in range(bench.zoo_seeds)
            ]

    rows = []
    targets = []
    for name in names:
        (ends,) = fixed[name]
        rows += [[name, f"The {who}", f"{score:,.6g}", "", ""] for who, score in ends.items()]
        for learner in ("IQL", _PEER, "MARWIL", "BC"):
            if not (own := runs.get(f"{name}, {learner}")):
                continue
            shares = [_share(run["score"], ends) for run in own]
            share = with_worst(shares, ".0%")
            rows.append([name, learner, f"{middle(own, 'score'):,.6g}", share, f"{middle(own, 'seconds'):.0f}"])
            if learner == "IQL" and name in REQUIRED:
                targets.append(Target(name, f"{REQUIRED[name]:.0%}", share, median(shares) >= REQUIRED[name]))
    header = ["Log", "Policy", "Return", "Share (worst)", "CPU s"]
    return Report({"learners": runs, "bounds": fixed}, [table(header, rows)], targets)


def _peer(name: str, seed: int, updates: int) -> dict[str, Any]:
    job = "benchmarks.shipping.d3rlpy_iql:train"
    return measured(f"shipping/d3rlpy/{name}-{seed}-{updates}", job, _D3RLPY, name=name, seed=seed, updates=updates)


def _share(score: float, ends: Mapping[str, float]) -> float:
    return (score - ends["controller"]) / (ends["expert"] - ends["controller"])
