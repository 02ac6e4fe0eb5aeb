"""BC and MARWIL on datasets that Minari itself writes from scripted controllers, and PPO from a clone.

A score is the share of the way from a random policy's return to the controller's, on 100 episodes with fresh seeds.
It writes offline.json and offline.md to benchmarks/results/.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from statistics import fmean, median
from typing import Any

import gymnasium as gym
import minari

from benchmarks.common import measured, publish, table
from examples.controllers import CONTROLLERS, play
from ray_rl import Trainer
from ray_rl.training.evaluation.standalone import evaluate_checkpoint

RUNS = [("torch", 0), ("tf", 1), ("torch", 2)]  # framework, seed
EPISODES = 50
CONFIRMING_EPISODES = 100
ITERATIONS = 60
TUNING_ITERATIONS = 20
FRESH_SEEDS = 1_000_000


def record(env_id: str, name: str, *, mixed: bool, seed: int) -> str:
    """The controller's episodes. Mixed: half as many, and as many steps again of random play."""
    env = gym.make(env_id)
    seeds = count(10_000 * seed)
    scripted = EPISODES // 2 if mixed else EPISODES
    episodes = [play(env, CONTROLLERS[env_id], next(seeds)) for _ in range(scripted)]
    steps = sum(map(len, episodes))
    while mixed and sum(map(len, episodes)) < 2 * steps:
        episodes.append(play(env, None, next(seeds)))
    return minari.create_dataset_from_buffers(name, episodes, env).id


def returns_while_tuning(config: dict[str, Any]) -> Iterator[float]:
    with Trainer(config | {"evaluation_interval": 1, "evaluation_duration": 40}) as trainer:
        for _ in range(TUNING_ITERATIONS):
            yield trainer.train()["evaluation"]["env_runners"]["episode_return_mean"]


def mean_return(env_id: str, controller: Callable[[Any], Any] | None) -> float:
    episodes = [play(gym.make(env_id), controller, FRESH_SEEDS + number) for number in range(CONFIRMING_EPISODES)]
    return fmean(sum(episode.rewards) for episode in episodes)


def learn(env_id: str, framework: str, seed: int) -> dict[str, Any]:
    worst = mean_return(env_id, None)
    best = mean_return(env_id, CONTROLLERS[env_id])
    found: dict[str, Any] = {"random": worst, "controller": best, "scores": {}, "seconds": {}, "curves": {}}
    common = {"env": env_id, "framework": framework, "seed": seed, "local_mode": True}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        data = {name: record(env_id, f"{name}-v0", mixed=name == "mixed", seed=seed) for name in ("expert", "mixed")}
        for algorithm, name in (("BC", "expert"), ("BC", "mixed"), ("MARWIL", "mixed")):
            label = f"{algorithm}, {name}"
            run = Path(folder, f"{algorithm}-{name}")
            with Trainer(common | {"algorithm": algorithm, "input": data[name], "run_dir": run}) as trainer:
                for _ in range(ITERATIONS):
                    found["seconds"][label] = trainer.train()["time_total_s"]
                path = trainer.save()
            explores = {label: False}
            if name == "mixed":
                explores[f"{label}, sampling"] = True
            for line, explore in explores.items():
                changes = {"seed": FRESH_SEEDS + seed, "num_envs_per_env_runner": 25, "explore": explore}
                result = evaluate_checkpoint(path, changes, episodes=CONFIRMING_EPISODES)
                found["scores"][line] = result["env_runners"]["episode_return_mean"]
        for label, warmup in (("with the warm-up", None), ("without it", 0)):
            start = {"checkpoint": str(Path(folder, "BC-expert")), "value_warmup_timesteps": warmup}
            returns = list(returns_while_tuning(common | start | {"run_dir": Path(folder, f"PPO-{warmup}")}))
            found["scores"][f"PPO from that clone at its lowest, {label}"] = min(returns)
            found["curves"][label] = returns
    return found | {"scores": {label: (score - worst) / (best - worst) for label, score in found["scores"].items()}}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    found = {}
    for env in CONTROLLERS:
        found[env] = [
            measured(f"offline/{env}-{seed}", learn, env_id=env, framework=framework, seed=seed)
            for framework, seed in RUNS
        ]

    def cell(env: str, label: str) -> str:
        scores = [run["scores"][label] for run in found[env]]
        return f"{median(scores):.0%} ({min(scores):.0%})"

    labels = found["CartPole-v1"][0]["scores"]
    rows = ([label, *(cell(env, label) for env in found)] for label in labels)
    publish("offline", {"envs": found}, [table(["Learner and data", *found], rows)])


if __name__ == "__main__":
    main()
