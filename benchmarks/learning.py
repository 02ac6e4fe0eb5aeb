"""Does each example learn, and keep what it learned? Reports the steps and seconds to its threshold, and what follows.

A task is solved when its own evaluation reaches the threshold and 100 episodes with fresh seeds confirm it. The run
then goes on for three more evaluations. Each has a time limit too.
Stable-Baselines3 is raced on three tasks, and SBX on two. The figures, tables and plots go to benchmarks/results/,
where finished runs are kept, so a pass can be resumed.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import RESULTS, ROOT, SBX_PYTHON, THIS_PYTHON, measured, publish, table
from benchmarks.games import at_random, outcomes
from ray_rl import Trainer, load_policy
from ray_rl.algorithms import ALGORITHMS
from ray_rl.config.offline import DatasetSettings
from ray_rl.resolver import settings_file
from ray_rl.rllib.settings.translation import override
from ray_rl.training.evaluation.standalone import evaluate_checkpoint

CONFIRMING_EPISODES = 100
LATER_EVALUATIONS = 3
GAMES_IN_EACH_SEAT = 1000
RUNS = [("torch", 0), ("tf", 1), ("torch", 2), ("tf", 3)]  # framework, seed
RAINBOW = {"num_atoms": 51, "v_min": 0, "v_max": 100, "noisy": True, "epsilon": 0, "prioritized_replay": True}
RACES = {"cartpole": 10_240, "lstm": 4096, "sac": 1024}  # and the env steps between each example's evaluations
PEERS = {"SB3": (THIS_PYTHON, tuple(RACES)), "SBX": (SBX_PYTHON, ("cartpole", "sac"))}  # SBX has no LSTM


@dataclass(frozen=True)
class Task:
    file: str
    reach: float
    within: int
    changes: dict[str, Any] = field(default_factory=dict)
    runs: int = 4
    minutes: int = 30
    for_comparison: bool = False  # it need not reach the threshold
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
    "impala": Task("impala_cartpole.yaml", 450, 500_000, runs=3),
    "pqn_cartpole": Task("pqn_acrobot.yaml", 475, 300_000, {"env": "CartPole-v1"}),
    "pqn_acrobot": Task("pqn_acrobot.yaml", -100, 300_000),
    "rainbow": Task("dqn_cartpole.yaml", 475, 100_000, RAINBOW, runs=3),
    "dqn": Task("dqn_cartpole.yaml", 475, 100_000),
    "apex_dqn": Task("apex_dqn_cartpole.yaml", 475, 500_000),
    "r2d2": Task("r2d2_cartpole.yaml", 350, 500_000, runs=2),
    "ddpg": Task("ddpg_pendulum.yaml", -200, 20_000, runs=2),
    "td3": Task("td3_pendulum.yaml", -200, 20_000, runs=2),
    "sac": Task("sac_pendulum.yaml", -200, 20_000),
    "apex_ddpg": Task("apex_ddpg_pendulum.yaml", -200, 300_000, runs=2),
    "doorkey": Task("doorkey.yaml", 0.9, 200_000, runs=3),
    "key_corridor": Task("key_corridor.yaml", 0.8, 1_000_000, runs=3),
    "lunar_lander": Task("lunar_lander.yaml", 200, 1_000_000, runs=3),
    "minatar": Task("minatar_breakout.yaml", 15, 3_000_000, runs=3),
    "dict_ppo": Task("dict_actions.yaml", 0.95, 100_000, runs=3),
    "dict_appo": Task("dict_actions.yaml", 0.95, 100_000, {"algorithm": "APPO"}, runs=3),
    "foraging": Task("foraging.yaml", 0.8, 10_000_000, runs=3),
    "repeat_previous": Task("repeat_previous.yaml", 0.95, 2_000_000, runs=3),
    "repeat_previous_hard": Task("repeat_previous.yaml", 0.8, 3_000_000, {"env": "popgym-RepeatPreviousHard-v0"}, 3),
    "repeat_first": Task("repeat_first.yaml", 0.9, 5_000_000, runs=3),
    "count_recall": Task("count_recall.yaml", 0.55, 5_000_000, runs=3),
    "noisy_cartpole": Task("noisy_cartpole.yaml", 0.6, 5_000_000, runs=3),
    "minigrid_memory": Task("minigrid_memory.yaml", 0.85, 3_000_000, runs=3),
}
GROUPS = {"memory": list(TASKS)[list(TASKS).index("repeat_previous") :]}
for env, reach in (("Hopper", 1500), ("HalfCheetah", 4000)):
    for algorithm in ("CrossQ", "SAC"):
        task = Task("crossq_hopper.yaml", reach, 100_000, {"algorithm": algorithm, "env": f"{env}-v5"}, 1, minutes=60)
        TASKS[f"{algorithm}_{env}".lower()] = replace(task, for_comparison=algorithm == "SAC")
for algorithm in (name for name, cls in ALGORITHMS.items() if not issubclass(cls.settings_type, DatasetSettings)):
    continuous = algorithm in ("DDPG", "TD3", "SAC", "CrossQ", "APEX_DDPG")
    recall = {"algorithm": algorithm, "env_config": {"continuous": continuous}}
    limit = 150_000 if algorithm == "PQN" else 50_000  # its default rate is a tenth of the others'
    TASKS[f"recall_{algorithm.lower()}"] = Task("cue_recall.yaml", 0.9, limit, recall, runs=2)
    if algorithm in ("PPO", "APEX_DDPG"):  # one control for each kind of action
        memoryless = recall | {"model": {"use_lstm": False}}
        TASKS[f"memoryless_{algorithm.lower()}"] = Task("cue_recall.yaml", 0.9, 50_000, memoryless, 1, control=True)


def learn(name: str, framework: str, seed: int, launched: float, local: bool = False) -> dict[str, Any]:
    """Its "curve" has a point for each evaluation up to the one that solves the task, and "later" the scores after it.

    "wall_s" runs from the process's start, and leaves out confirming.
    """
    task = TASKS[name]
    sys.path.append(str(ROOT / "examples"))
    config = settings_file.read(ROOT / "examples" / task.file).values
    config = override(config, task.changes)
    config = override(config, {"framework": framework, "seed": seed, "evaluation_config": {"record_env": False}})
    config = override(config, {"local_mode": local, "confirm_best": False})
    curve = []
    later = []
    evaluating = 0.0
    confirming = 0.0
    with tempfile.TemporaryDirectory() as folder, Trainer(config | {"run_dir": folder, "stop": {}}) as trainer:
        while len(later) < LATER_EVALUATIONS:
            result = trainer.train()
            solved = curve and curve[-1]["score"] >= task.reach
            steps = result["num_env_steps_sampled_lifetime"]
            seconds = result["time_total_s"]
            out_of_steps = steps > task.within and not solved
            if out_of_steps or seconds > 60 * task.minutes:
                break
            evaluation = result["evaluation"]
            evaluating += result["timers"]["evaluation_s"]
            if evaluation["weights_iteration"] != result["training_iteration"]:
                continue
            score = evaluation["env_runners"]["episode_return_mean"]
            evaluated = time.time()
            if task.against_random:
                seats = outcomes(load_policy(trainer.save()), config["env"], at_random, GAMES_IN_EACH_SEAT, seed)
                score = 100 * (1 - max(shares[-1] for shares in seats))
            elif solved or score >= task.reach:
                score = confirm(Path(trainer.save()), seed)
            if solved:
                later.append(score)
                continue
            times = {"training_s": seconds - evaluating, "wall_s": evaluated - launched - confirming}
            confirming += time.time() - evaluated
            curve.append({"steps": steps, "score": score} | times)
    return {"side": f"ray_rl {framework}", "curve": curve, "later": later}


def confirm(checkpoint: Path, seed: int) -> float:
    changes = {"seed": 1_000_000 + seed, "num_envs_per_env_runner": 25}
    result = evaluate_checkpoint(checkpoint, changes, episodes=CONFIRMING_EPISODES, trust_code=True)
    return result["env_runners"]["episode_return_mean"]


def runs_of(name: str) -> list[dict[str, Any]]:
    """In a race, the libraries take turns."""
    runs = []
    task = TASKS[name]
    for framework, seed in RUNS[: task.runs]:
        label = f"learning/{name}-{framework}-{seed}"
        runs.append(measured(label, learn, name=name, seed=seed, framework=framework, launched=time.time()))
        for side, (python, races) in PEERS.items():
            if name in races:
                run = measured(
                    f"learning/{name}-{side}-{seed}",
                    "benchmarks.races:race",
                    python,
                    name=name,
                    seed=seed,
                    side=side,
                    reach=task.reach,
                    every=RACES[name],
                    launched=time.time(),
                )
                runs.append(run)
    return runs


def quick_run_of(name: str) -> list[dict[str, Any]]:
    framework, seed = RUNS[0]
    label = f"learning/{name}-quick"
    return [measured(label, learn, name=name, seed=seed, framework=framework, launched=time.time(), local=True)]


def held(name: str, run: dict[str, Any]) -> bool:
    task = TASKS[name]
    reached = run["curve"][-1]["score"] >= task.reach
    return not reached if task.control else reached


def shown(name: str, score: float) -> str:
    decimals = 2 if abs(TASKS[name].reach) < 10 else 0
    return f"{score:.{decimals}f}"


def at_end(runs: list[dict[str, Any]], key: str) -> list[float]:
    """A figure of each run's last point."""
    return [run["curve"][-1][key] for run in runs]


def outcome(name: str, runs: list[dict[str, Any]]) -> list[str]:
    """How many runs held, and the medians of their best scores and of their last points."""
    best = median(max(point["score"] for point in run["curve"]) for run in runs)
    steps = median(at_end(runs, "steps"))
    training = median(at_end(runs, "training_s"))
    wall = median(at_end(runs, "wall_s"))
    count = f"{sum(held(name, run) for run in runs)} of {len(runs)}"
    later = [score for run in runs for score in run.get("later", ())]
    lowest = shown(name, min(later)) if later else ""
    return [count, shown(name, best), lowest, f"{steps:,.0f}", f"{training:.1f}", f"{wall:.1f}"]


def heading(name: str) -> list[str]:
    task = TASKS[name]
    example = f"`{task.file}`"
    if task.changes:
        example += f" ({name})"
    threshold = f"{task.reach:g}"
    if task.control:
        threshold = f"under {threshold}"
    return [example, threshold, f"{task.within:,}"]


def ours(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [run for run in runs if run["side"] not in PEERS]


def tables(found: dict[str, list[dict[str, Any]]]) -> list[str]:
    solving = []
    races = []
    for name, runs in found.items():
        example, threshold, limit = heading(name)
        solving.append([example, threshold, limit, *outcome(name, ours(runs))])
        if name in RACES:
            for side in sorted({run["side"] for run in runs}, reverse=True):
                own = [run for run in runs if run["side"] == side]
                races.append([example, side, *outcome(name, own)])
    columns = ["Runs", "Score", "Lowest later", "Env steps", "Training, s", "Wall, s"]
    return [
        table(["Example", "Threshold", "Step limit", *columns], solving),
        table(["Example", "Library", *columns], races),
    ]


def main() -> None:
    from benchmarks import charts

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=f"any of: {', '.join([*GROUPS, *TASKS])}")
    parser.add_argument("--quick", action="store_true", help="one run of each, in local mode, and none of a peer")
    options = parser.parse_args()
    names = [name for given in options.tasks for name in GROUPS.get(given, [given])]
    if unknown := set(names) - set(TASKS):
        parser.error(f"there is no {min(unknown)!r}. The tasks are: {', '.join(TASKS)}")
    run = quick_run_of if options.quick else runs_of
    found = {name: run(name) for name in names}
    publish("learning", {"tasks": found}, tables(found))
    raced = {name: runs for name, runs in found.items() if name in RACES}
    for file, tasks in (("learning.svg", found), ("races.svg", raced)):
        if tasks:
            charts.learning({name: (TASKS[name].reach, runs) for name, runs in tasks.items()}, RESULTS / file)
    for name, runs in found.items():
        if not TASKS[name].for_comparison and not all(held(name, run) for run in ours(runs)):
            sys.exit(1)


if __name__ == "__main__":
    main()
