"""`curiosity: true` on tasks whose rewards are rare: the steps and seconds to a score, with it and without."""

from statistics import median
from typing import Any

from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle, with_worst
from benchmarks.untuned.episodes import FRESH
from benchmarks.untuned.training import timed_run

SCREENING_EPISODES = 20
_MAZE = "benchmarks.objectives.mazes:Maze"
_FILES = ("benchmarks/objectives/mazes.py", "benchmarks/objectives/novelty.py")
_WINDING = [
    [1, 1, 1, 1, 1, 1, 1],
    [1, "r", 0, 0, 0, 0, 1],
    [1, 1, 1, 1, 1, 0, 1],
    [1, 0, 0, 0, 0, 0, 1],
    [1, 0, 1, 1, 1, 1, 1],
    [1, 0, 0, "g", 1, 1, 1],
    [1, 1, 1, 1, 1, 1, 1],
]


def _task(env: str, steps: int, *, reach: float, interval: int = 16_384, **settings: Any) -> Task:
    return Task({"env": env, "curiosity": True} | settings, steps, {"reach": reach, "interval": interval})


TASKS = {
    "`MiniGrid-KeyCorridorS3R2-v0`": _task("MiniGrid-KeyCorridorS3R2-v0", 2_000_000, reach=0.8),
    "`MiniGrid-MultiRoom-N4-S5-v0`": _task("MiniGrid-MultiRoom-N4-S5-v0", 3_000_000, reach=0.5),
    "`CartPole-v1`": _task("CartPole-v1", 100_000, reach=475, interval=4096),
    "A maze with a screen of noise": _task(_MAZE, 500_000, reach=0.95, env_config={"screen": "near"}),
    "The maze, with no noise": _task(_MAZE, 100_000, reach=0.95, interval=4096, algorithm="DQN"),
    "The maze as an image": _task(_MAZE, 500_000, reach=0.95, env_config={"image": True}),
    "A ball in a winding `PointMaze`": _task(
        "gymnasium_robotics:PointMaze_Medium-v3",
        500_000,
        reach=0.95,
        env_config={"maze_map": _WINDING, "continuing_task": False},
    ),
}


def train(config: dict[str, Any], steps: int, reach: float, interval: int) -> dict[str, Any]:
    """Until the score is `reach` on a few episodes, and then on 100 that no earlier check has played."""
    with timed_run(config) as run:
        while True:
            run.train_until(min(run.steps + interval, steps))
            is_last = run.steps >= steps
            is_near = bool(run.curve) and run.curve[-1]["return"] >= reach / 2
            if is_last or (is_near and run.score(SCREENING_EPISODES)["score"] >= reach):
                confirmed = run.score(seed=FRESH + run.steps)
                if is_last or confirmed["score"] >= reach:
                    return confirmed | {"curve": run.curve}


def report(bench: Bench) -> Report:
    """For the same tasks without the bonus, run it with `curiosity=false`."""
    ours = bench.train(train, TASKS, _FILES)
    rows = []
    targets = []
    for name, runs in ours.items():
        task = TASKS[name]
        algorithm = task.config.get("algorithm", "PPO")
        score, steps, seconds = ([run[key] for run in runs] for key in ("score", "steps", "seconds"))
        cost = [with_worst(steps, ",.0f", max), with_worst(seconds, ".0f", max)]
        rows.append([name, algorithm, with_worst(score, ".3g"), *cost])
        reach = task.details["reach"]
        found = f"{median(score):.3g} at {middle(runs, 'steps'):,.0f}"
        targets.append(Target(name, f"{reach} within {task.steps:,} steps", found, median(score) >= reach))
    header = ["Task", "Algorithm", "Return (worst)", "Env steps (most)", "CPU s (most)"]
    return Report({"ray_rl": ours}, [table(header, rows)], targets)
