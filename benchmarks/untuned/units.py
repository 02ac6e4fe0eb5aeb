"""One task in several units, for every algorithm. A score is the share of the way from random play to the best."""

import os
import tempfile
from typing import Any

import minari

from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle, with_worst
from benchmarks.untuned.envs import Chase
from benchmarks.untuned.episodes import at_random, mean_return
from benchmarks.untuned.training import timed_run
from examples.controllers import play
from ray_rl.algorithms import ALGORITHMS
from ray_rl.config.offline import DatasetSettings

UNITS = {
    "plain": {},
    "small": {"obs_scale": 1e-3, "obs_shift": 1e-3, "reward_scale": 1e-3, "reward_shift": 1e-3},
    "large": {"obs_scale": 1e4, "obs_shift": -1e4, "reward_scale": 1e4, "reward_shift": -1e4},
    "shifted": {"obs_scale": 50, "obs_shift": 1000, "reward_scale": 100, "reward_shift": 1e4},
    "mixed": {"obs_scale": [1e-3, 1e4], "obs_shift": [0, 1e4], "reward_scale": 1e-3, "reward_shift": -0.1},
}
TOLERANCE = 0.05
LEARNED = 0.8  # in plain units. Scores that are all at chance would agree too
RECORDED_EPISODES = 200
_CONTINUOUS = ("PPO", "DDPG", "TD3", "SAC", "CrossQ", "APEX_DDPG", "MARWIL", "IQL")
_DATASET = "chase-v0"


def _task(algorithm: str, units: dict[str, Any]) -> Task:
    schema = ALGORITHMS[algorithm].settings_type
    has_replay = "training_intensity" in schema.names()
    env_config = units | {"continuous": algorithm in _CONTINUOUS}
    config = {"env": f"{Chase.__module__}:Chase", "env_config": env_config, "algorithm": algorithm}
    if issubclass(schema, DatasetSettings):
        return Task(config | {"input": _DATASET}, 5000 if has_replay else 300_000)  # updates, or steps read
    return Task(config, 5000 if has_replay else 40_000)


def record(env: Chase, seed: int, *, mixed: bool) -> None:
    """The best policy's episodes. If `mixed`, every other one is random, so that the rewards matter."""
    episodes = []
    for number in range(RECORDED_EPISODES):
        controller = None if mixed and number % 2 else env.best_action
        episodes.append(play(env, controller, seed * RECORDED_EPISODES + number))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers(_DATASET, episodes, **spaces)


def train(config: dict[str, Any], steps: int) -> dict[str, float]:
    env = Chase(**config["env_config"])
    with tempfile.TemporaryDirectory() as folder:
        if "input" in config:
            os.environ["MINARI_DATASETS_PATH"] = folder
            record(env, config["seed"], mixed=config["algorithm"] != "BC")
        with timed_run(config) as run:
            run.train_until(steps)
            policy = run.trainer.policy()
    worst = at_random(env)
    best = mean_return(env, env.best_action)
    return {"score": (mean_return(env, policy.act, policy.reset) - worst) / (best - worst)} | run.cost()


def report(bench: Bench) -> Report:
    tasks = {f"{algorithm}, {name}": _task(algorithm, UNITS[name]) for algorithm in ALGORITHMS for name in UNITS}
    runs = bench.train(train, tasks, ("benchmarks/untuned/envs.py",))
    rows = []
    targets = []
    for algorithm in ALGORITHMS:
        if f"{algorithm}, plain" not in runs:
            continue
        own = [runs[f"{algorithm}, {name}"] for name in UNITS]
        scores = [with_worst([run["score"] for run in each], ".2f") for each in own]
        rows.append([algorithm, f"{middle(own[0], 'steps'):,.0f}", *scores])
        plain, *others = (middle(each, "score") for each in own)
        loss = plain - min(others)
        required = f"{LEARNED} in plain units, and at most {TOLERANCE} less in others"
        found = f"{plain:.2f}, and at least {min(others):.2f}"
        targets.append(Target(algorithm, required, found, plain >= LEARNED and loss <= TOLERANCE))
    return Report(runs, [table(["Algorithm", "Steps", *UNITS], rows)], targets)
