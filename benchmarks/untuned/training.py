"""One of ray_rl's runs, timed by the CPU seconds of its iterations. Start-up and scoring are left out."""

import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.untuned.episodes import EPISODES, FRESH, WINDOW
from ray_rl import Trainer
from ray_rl.training.evaluation.standalone import evaluate_checkpoint


class TimedRun:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.steps = 0
        self.seconds = 0.0
        self.curve: list[dict[str, float]] = []

    def train_until(self, steps: float, seconds: float = math.inf) -> None:
        """Whichever comes first. The iteration that passes it is finished."""
        while self.steps < steps and self.seconds < seconds:
            began = time.process_time()
            result = self.trainer.train()
            self.seconds += time.process_time() - began
            self.steps = result["num_env_steps_sampled_lifetime"]
            episodes = result["env_runners"]
            if episodes["num_episodes_lifetime"] >= WINDOW:
                self.curve.append(self.cost() | {"return": episodes["episode_return_mean"]})

    def cost(self) -> dict[str, float]:
        return {"steps": self.steps, "seconds": self.seconds}

    def score(self, episodes: int = EPISODES, seed: int = FRESH) -> dict[str, float]:
        """The mean return of the current weights' likeliest actions, with what they cost."""
        changes = {"seed": seed, "num_envs_per_env_runner": min(episodes, 25)}
        with tempfile.TemporaryDirectory() as folder:
            result = evaluate_checkpoint(self.trainer.save(folder), changes, episodes=episodes, trust_code=True)
        return {"score": result["env_runners"]["episode_return_mean"]} | self.cost()


@contextmanager
def timed_run(config: dict[str, Any]) -> Iterator[TimedRun]:
    with tempfile.TemporaryDirectory() as folder:
        housekeeping = {"run_dir": folder, "local_mode": True, "confirm_best": False}
        if "input" not in config:  # a run that reads a dataset has no episodes of its own
            housekeeping["metrics_num_episodes_for_smoothing"] = WINDOW
        with Trainer(config | housekeeping) as trainer:
            yield TimedRun(trainer)


def final_score(config: dict[str, Any], steps: int) -> dict[str, Any]:
    with timed_run(config) as run:
        run.train_until(steps)
        return run.score() | {"curve": run.curve}
