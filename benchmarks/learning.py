"""Does each example learn? Reports the env steps and seconds that it takes to reach its threshold.

A run ends when its own evaluation reaches the threshold and 100 episodes with fresh seeds confirm it, or at its step
limit, or after 15 minutes. Finished runs are kept in benchmarks/results/learning/, so a pass can be resumed.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import ROOT, measured, print_table, report
from examples.self_play import losses_to_random
from ray_rl import Trainer, load_policy
from ray_rl.algorithms import ALGORITHMS
from ray_rl.assess import assess
from ray_rl.config import files
from ray_rl.config.parse import override

TIME_LIMIT_S = 900
CONFIRMING_EPISODES = 100
GAMES_IN_EACH_SEAT = 1000
RUNS = [("torch", 0), ("tf", 1), ("torch", 2), ("tf", 3)]  # framework, seed


@dataclass(frozen=True)
class Task:
    file: str
    reach: float
    within: int
    changes: dict[str, Any] = field(default_factory=dict)
    runs: int = 4
    control: bool = False  # it must *not* reach the threshold
    against_random: bool = False  # its score is the percentage of games not lost to a random player, in the worse seat


TASKS = {
    "cartpole": Task("cartpole.yaml", 475, 100_000),
    "pendulum": Task("pendulum.yaml", -200, 200_000),
    "acrobot": Task("acrobot.yaml", -100, 100_000),
    "lstm": Task("cartpole_lstm.yaml", 475, 200_000),
    "gru": Task("cartpole_lstm.yaml", 475, 200_000, {"model": {"core": "gru"}}),
    "memoryless": Task("cartpole_lstm.yaml", 150, 200_000, {"model": {"use_lstm": False}}, control=True),
    "repeat_after_me": Task("repeat_after_me.yaml", 90, 100_000),
    "repeat_initial_obs": Task("repeat_initial_obs.yaml", 90, 100_000),
    "two_cartpoles": Task("two_cartpoles.yaml", 900, 300_000),
    "tictactoe": Task("tictactoe.yaml", 95.05, 500_000, runs=2, against_random=True),
    "halfcheetah": Task("halfcheetah.yaml", 3000, 1_000_000, runs=2),
    "appo": Task("appo_cartpole.yaml", 450, 500_000),
    "dqn": Task("dqn_cartpole.yaml", 475, 100_000),
    "apex_dqn": Task("apex_dqn_cartpole.yaml", 475, 500_000),
    "r2d2": Task("r2d2_cartpole.yaml", 350, 500_000, runs=2),
    **{name: Task(f"{name}_pendulum.yaml", -200, 20_000, runs=2) for name in ("ddpg", "td3", "sac")},
    "apex_ddpg": Task("apex_ddpg_pendulum.yaml", -200, 300_000, runs=2),
}
for algorithm in ALGORITHMS:
    recall = {"algorithm": algorithm, "env_config": {"continuous": algorithm in ("DDPG", "TD3", "SAC", "APEX_DDPG")}}
    TASKS[f"recall_{algorithm.lower()}"] = Task("cue_recall.yaml", 0.9, 50_000, recall, runs=2)
    if algorithm in ("PPO", "APEX_DDPG"):  # one control for each kind of action
        memoryless = recall | {"model": {"use_lstm": False}}
        TASKS[f"memoryless_{algorithm.lower()}"] = Task("cue_recall.yaml", 0.9, 50_000, memoryless, 1, control=True)


def learn(name: str, framework: str, seed: int) -> dict[str, Any]:
    task = TASKS[name]
    sys.path.append(str(ROOT / "examples"))
    config = override(files.read(ROOT / "examples" / task.file).values, task.changes)
    config = override(config, {"framework": framework, "seed": seed, "evaluation_config": {"record_env": False}})
    outcome: dict[str, Any] = {"reached": False, "score": None}
    with tempfile.TemporaryDirectory() as folder, Trainer(config | {"run_dir": folder, "stop": {}}) as trainer:
        while not outcome["reached"]:
            result = trainer.train()
            steps, seconds = result["num_env_steps_sampled_lifetime"], result["time_total_s"]
            if steps > task.within or seconds > TIME_LIMIT_S:
                break
            evaluation = result["evaluation"]
            score = evaluation["env_runners"]["episode_return_mean"]
            if evaluation["weights_iteration"] == result["training_iteration"]:
                if task.against_random:
                    score = 100 * (1 - max(losses_to_random(load_policy(trainer.save()), GAMES_IN_EACH_SEAT, seed)))
                elif score >= task.reach:
                    score = confirm(Path(trainer.save()), seed)
                best = score if outcome["score"] is None else max(score, outcome["score"])
                outcome = {"reached": score >= task.reach, "score": best, "steps": steps, "seconds": seconds}
    return outcome


def confirm(checkpoint: Path, seed: int) -> float:
    changes = {"seed": 1_000_000 + seed, "num_envs_per_env_runner": 25}
    result = assess(checkpoint, changes, episodes=CONFIRMING_EPISODES, trust_code=True)
    return result["env_runners"]["episode_return_mean"]


def summarise(name: str) -> tuple[bool, list[str]]:
    task = TASKS[name]
    runs = [
        measured(
            f"{name}-{framework}-{seed}",
            "benchmarks.learning",
            {"name": name, "framework": framework, "seed": seed},
            timeout_s=2 * TIME_LIMIT_S,
        )
        for framework, seed in RUNS[: task.runs]
    ]
    held = sum(run["reached"] != task.control for run in runs)
    return held == len(runs), [
        f"`{task.file}`" + (f" ({name})" if task.changes else ""),
        f"{'under ' if task.control else ''}{task.reach:g}",
        f"{task.within:,}",
        f"{held} of {len(runs)}",
        f"{median(run['score'] for run in runs):.{2 if abs(task.reach) < 10 else 0}f}",
        f"{median(run['steps'] for run in runs):,.0f}",
        f"{median(run['seconds'] for run in runs):.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=f"any of: {', '.join(TASKS)}")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        report(learn(**json.loads(arguments.job)))
        return
    summaries = [summarise(name) for name in arguments.tasks]
    print_table(["Example", "Goal", "Within", "Runs", "Score", "Env steps", "Seconds"], [row for _, row in summaries])
    sys.exit(not all(held for held, _ in summaries))


if __name__ == "__main__":
    main()
