"""`hindsight: true` on tasks with goals: the steps and seconds to a success rate, and SB3's on the first."""

from pkgutil import resolve_name
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.common import Inputs, table
from benchmarks.untuned.bench import ENV_LIBRARIES, Bench, Report, Runs, Target, Task, middle, score_and_cost
from benchmarks.untuned.episodes import EPISODES, FRESH
from benchmarks.untuned.training import timed_run
from ray_rl.policy import Policy

SCREENING_EPISODES = 20
POINT = "A point in 4 dimensions"
WITHOUT = "The same, without `hindsight`"
_REACH = "examples.reach:Reach"
_FILES = ("examples/reach.py", "benchmarks/objectives/goals.py")
_SB3 = Inputs(_FILES[:1], (*ENV_LIBRARIES, "stable_baselines3", "torch"))


def _task(env: str, steps: int, *, reach: float, interval: int, **settings: Any) -> Task:
    config = {"algorithm": "SAC", "env": env, "hindsight": True} | settings
    return Task(config, steps, {"reach": reach, "interval": interval})


TASKS = {
    POINT: _task(_REACH, 10_000, reach=0.95, interval=1024),
    WITHOUT: _task(_REACH, 10_000, reach=0.95, interval=10_000, hindsight=False),
    "`PointMaze_UMaze-v3`": _task("gymnasium_robotics:PointMaze_UMaze-v3", 25_000, reach=0.95, interval=2048),
    "`parking-v0`": _task("highway_env:parking-v0", 100_000, reach=0.8, interval=4096),
    "Flipping 15 bits": _task(f"{__name__}:BitFlipping", 50_000, reach=0.95, interval=2048, algorithm="DQN"),
}


class BitFlipping(gym.Env):
    """Andrychowicz et al. 2017: an action flips one bit, and there are as many steps as bits to match the goal in."""

    def __init__(self, bits: int = 15) -> None:
        self.size = bits
        self.action_space = gym.spaces.Discrete(bits)
        self.observation_space = gym.spaces.Dict(
            achieved_goal=gym.spaces.MultiBinary(bits), desired_goal=gym.spaces.MultiBinary(bits)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.steps = 0
        return self.observation(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        return self.observation(), reward, reward == 0, self.steps == self.size, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def observation(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}


def succeeds(policy: Policy, env: gym.Env, seed: int) -> bool:
    """Whether the episode reaches its goal at any step."""
    observation, _ = env.reset(seed=seed)
    policy.reset()
    over = False
    while not over:
        observation, _, terminated, truncated, info = env.step(policy.act(observation))
        if info.get("is_success") or info.get("success"):
            return True
        over = terminated or truncated
    return False


def success_rate(policy: Policy, env: gym.Env, seeds: range, wanted: float = 0.0) -> float | None:
    """None as soon as it cannot be as high as is `wanted`."""
    misses = 0
    for seed in seeds:
        misses += not succeeds(policy, env, seed)
        if (len(seeds) - misses) / len(seeds) < wanted:
            return None
    return (len(seeds) - misses) / len(seeds)


def train(config: dict[str, Any], steps: int, reach: float, interval: int) -> dict[str, Any]:
    """Until the success rate is `reach` on a few episodes, and then on 100 that no earlier check has played."""
    env = gym.make(config["env"]) if "-v" in config["env"] else resolve_name(config["env"])()
    with timed_run(config) as run:
        score = None
        while score is None:
            run.train_until(min(run.steps + interval, steps))
            policy = run.trainer.policy()
            fresh = range(FRESH + run.steps, FRESH + run.steps + EPISODES)
            if run.steps >= steps:
                score = success_rate(policy, env, fresh)
            elif success_rate(policy, env, range(FRESH, FRESH + SCREENING_EPISODES), reach):
                score = success_rate(policy, env, fresh, reach)
        return {"score": score} | run.cost() | {"curve": run.curve}


def sb3_runs(bench: Bench) -> Runs:
    task = TASKS[POINT]
    calls = [{"env": _REACH, "seed": seed, "steps": task.steps, **task.details} for seed in range(bench.zoo_seeds)]
    return bench.measure("benchmarks.objectives.sb3_her:train", {POINT: calls}, _SB3)


def report(bench: Bench) -> Report:
    ours = bench.train(train, TASKS, _FILES)
    rows = []
    targets = []
    for name, runs in ours.items():
        task = TASKS[name]
        rows.append([name, task.config["algorithm"], *score_and_cost(runs, ".0%")])
        if name != WITHOUT:
            reach = task.details["reach"]
            found = f"{middle(runs, 'score'):.0%} at {middle(runs, 'steps'):,.0f}"
            met = median(run["score"] >= reach and run["steps"] <= task.steps for run in runs) == 1
            targets.append(Target(name, f"{reach:.0%} within {task.steps:,} steps", found, met))

    theirs = sb3_runs(bench) if POINT in ours else {}
    if theirs:
        rows.append([POINT, "SB3's SAC with HER", *score_and_cost(theirs[POINT], ".0%")])
        seconds, limit = middle(ours[POINT], "seconds"), middle(theirs[POINT], "seconds")
        targets.append(
            Target("CPU seconds on the point", f"Below SB3's {limit:.0f}", f"{seconds:.0f}", seconds < limit)
        )
    header = ["Task", "Algorithm", "Success (worst)", "Env steps (most)", "CPU s (most)"]
    return Report({"ray_rl": ours, "sb3": theirs}, [table(header, rows)], targets)
