"""`curiosity: true` on tasks whose rewards are rare: the steps and seconds to a score."""

from typing import Any

from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle, score_and_cost
from benchmarks.untuned.episodes import FRESH
from benchmarks.untuned.training import timed_run

SCREENING_EPISODES = 20
KEY_CORRIDOR = "`MiniGrid-KeyCorridorS3R2-v0`"
MULTI_ROOM = "`MiniGrid-MultiRoom-N4-S5-v0`"
NOISY_MAZE = "A maze with a screen of noise"
_MAZE = "benchmarks.objectives.mazes:Maze"
FILES = ("benchmarks/objectives/mazes.py", "benchmarks/objectives/novelty.py")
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
    KEY_CORRIDOR: _task("MiniGrid-KeyCorridorS3R2-v0", 2_000_000, reach=0.8),
    MULTI_ROOM: _task("MiniGrid-MultiRoom-N4-S5-v0", 3_000_000, reach=0.5),
    "`CartPole-v1`": _task("CartPole-v1", 100_000, reach=475, interval=4096),
    NOISY_MAZE: _task(_MAZE, 500_000, reach=0.95, env_config={"screen": "near"}),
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
    """For the same tasks without the bonus, run it with `--set curiosity=false`."""
    ours = bench.train(train, TASKS, FILES)
    rows = []
    targets = []
    for name, runs in ours.items():
        task = TASKS[name]
        algorithm = task.config.get("algorithm", "PPO")
        rows.append([name, algorithm, *score_and_cost(runs, ".3g")])
        reach = task.details["reach"]
        score = middle(runs, "score")
        found = f"{score:.3g} at {middle(runs, 'steps'):,.0f}"
        targets.append(Target(name, f"{reach} within {task.steps:,} steps", found, score >= reach))
    header = ["Task", "Algorithm", "Return (worst)", "Env steps (most)", "CPU s (most)"]
    return Report({"ray_rl": ours}, [table(header, rows)], targets)
