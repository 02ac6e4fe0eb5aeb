"""`python -m benchmarks.run_policy`: whether a run's folder gives the right policy, and an unbiased score for it.

No run on CartPole has evaluation settings. Each saves a few numbered checkpoints, and then all that its folder holds
play the same new scenarios. It writes run_policy.json and run_policy.md to benchmarks/results/.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np

import ray_rl
from benchmarks.common import RESULTS, publish, table
from ray_rl.core.intervals import mean_interval
from ray_rl.storage.choice import choose

ALGORITHMS = ("A2C", "IMPALA")
SAVES = 4  # before the end of a run
CLEARLY = 25  # a twentieth of CartPole's highest return. The interval of the difference must also exclude 0


class Noise(gym.Env):
    """Every policy's mean return is 0, with a deviation of 10. Each action draws its own noise."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action: int) -> Any:
        return np.zeros(2, np.float32), self.np_random.normal(0, 10, 4)[action], True, False, {}


def cartpole(algorithm: str, seed: int, steps: int, episodes: int, folder: Path) -> dict[str, Any]:
    config = {"algorithm": algorithm, "env": "CartPole-v1", "seed": seed, "run_dir": folder, "local_mode": True}
    with ray_rl.Trainer(config) as trainer:
        began = time.process_time()
        saved = 0
        while (taken := trainer.train()["num_env_steps_sampled_lifetime"]) < steps:
            if taken >= (saved + 1) * steps / (SAVES + 1):
                trainer.save()
                saved += 1
        trained = time.process_time()
    closing = (time.process_time() - trained) / (trained - began)

    others = {each.name: str(each) for each in folder.glob("checkpoints/*") if each.name != "best"}
    report = ray_rl.compare({"folder": str(folder), **others}, episodes=episodes, local_mode=True)
    means = report.episodes.groupby("policy")["return"].mean().to_dict()
    leads = {name: report.difference(name, "folder") for name in others}
    choice = choose(folder)
    return {
        "iteration": choice.iteration,
        "shown": choice.confirmed["value"] if choice.confirmed else None,
        "means": means,
        "clearly_better": [name for name, (mean, low, _) in leads.items() if low > 0 and mean > CLEARLY],
        "closing": closing,
    }


def noise(interval: int | None, seed: int, folder: Path) -> dict[str, float]:
    """The score that is shown, and the highest in the results, which is what picking alone would show."""
    config = {"env": Noise, "seed": seed, "run_dir": folder, "local_mode": True, "evaluation_interval": interval}
    config |= {"train_batch_size": 128, "num_epochs": 1, "lr": 0.01, "model": {"fcnet_hiddens": [8]}}
    with ray_rl.Trainer(config | {"compile_updates": False}) as trainer:
        trainer.fit(steps=1280, verbose=False)
    key = "evaluation/env_runners/episode_return_mean" if interval else "env_runners/episode_return_mean"
    confirmed = choose(folder).confirmed
    assert confirmed
    return {"shown": confirmed["value"], "highest": float(trainer.history()[key].max())}


def cartpole_table(runs: dict[str, dict[str, Any]]) -> str:
    rows = []
    for name, run in runs.items():
        means = run["means"]
        numbered = max(mean for other, mean in means.items() if other.startswith("iteration"))
        shown = "unconfirmed" if run["shown"] is None else f"{run['shown']:.0f}"
        scores = [f"{mean:.0f}" for mean in (means["folder"], means["latest"], numbered)]
        rows.append([name, shown, *scores, ", ".join(run["clearly_better"]) or "none", f"{run['closing']:.0%}"])
    return table(["Run", "Shown", "Folder", "`latest`", "Best numbered", "Clearly better", "Closing, of CPU"], rows)


def noise_table(series: dict[str, list[dict[str, float]]]) -> str:
    rows = []
    for name, runs in series.items():
        shown = "{:.2f} ({:.2f} to {:.2f})".format(*mean_interval([run["shown"] for run in runs]))
        rows.append([name, str(len(runs)), shown, f"{fmean(run['highest'] for run in runs):.2f}"])
    return table(["Noise", "Runs", "Shown, with its 95% interval", "Highest in the results"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run_policy", description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=30, help="that score each checkpoint")
    parser.add_argument("--noise-runs", type=int, default=50)
    given = parser.parse_args()
    runs = {}
    series = {}
    with tempfile.TemporaryDirectory() as root:
        for algorithm in ALGORITHMS:
            for seed in range(given.first_seed, given.first_seed + given.seeds):
                name = f"{algorithm}, seed {seed}"
                runs[name] = cartpole(algorithm, seed, given.steps, given.episodes, Path(root, name))
        for name, interval in (("Without evaluation", None), ("`evaluation_interval: 1`", 1)):
            folders = [Path(root, f"noise-{interval}-{seed}") for seed in range(given.noise_runs)]
            if folders:
                series[name] = [noise(interval, seed, folder) for seed, folder in enumerate(folders)]
    RESULTS.mkdir(exist_ok=True)
    publish("run_policy", {"cartpole": runs, "noise": series}, [cartpole_table(runs), noise_table(series)])


if __name__ == "__main__":
    main()
