"""Estimates from a log, against true returns: exact ones for a small task, and played ones for continuous tasks."""

import tempfile
import time
from collections.abc import Callable, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces
from gymnasium.envs.box2d.lunar_lander import heuristic

import ray_rl
from benchmarks.common import table
from benchmarks.shipping import machine
from benchmarks.untuned.bench import Bench, Report, Target
from examples import controllers, warehouse
from ray_rl.comparison.wording import with_bounds

DRAWS = 100  # of the small task's log
SMALL_EPISODES = 400
STEPS = 20_000  # in a continuous task's log
PLAYED_STEPS = 20_000  # for each true return, and at least 100 episodes

Rule = Callable[[Any], Any]


class Task(NamedTuple):
    make: Callable[[], gym.Env]
    logging: Rule
    noise: float  # the chance of a random choice, or the deviation of a Box action as a share of its range
    rules: Mapping[str, Rule]
    tuned_on: bool = False


def _weights(*weights: float) -> Rule:
    return lambda observation: int(observation @ weights > 0)


def _linear(*weights: float) -> Rule:
    return lambda observation: np.float32([observation @ weights]).clip(-3, 3)


def _pump(threshold: float) -> Rule:
    return lambda observation: 2 * int(observation[1] > threshold)


def _scaled(rule: Rule, factor: float) -> Rule:
    return lambda observation: factor * rule(observation)


def _stock(level: float) -> Rule:
    return lambda observation: warehouse.base_stock(observation, level)


def _reach(gain: float, damping: float) -> Rule:
    """Pull the fingertip toward the target, through the transpose of the arm's Jacobian."""

    def rule(observation: np.ndarray) -> np.ndarray:
        shoulder, elbow = np.arctan2(observation[2:4], observation[:2])
        forearm = 0.11 * np.array([-np.sin(shoulder + elbow), np.cos(shoulder + elbow)])
        arm = 0.1 * np.array([-np.sin(shoulder), np.cos(shoulder)]) + forearm
        torque = -gain * np.array([arm, forearm]) @ observation[8:10] - damping * observation[6:8]
        return torque.clip(-1, 1).astype(np.float32)

    return rule


def _land(drift: float) -> Rule:
    """Gymnasium's own controller, aiming so far beside the pad."""
    env = gym.make("LunarLander-v3")
    return lambda observation: heuristic(env, observation - np.eye(8)[0] * drift)


def tasks() -> dict[str, Task]:
    balance = controllers.cartpole
    swing = controllers.pendulum
    return {
        "Warehouse": Task(
            warehouse.Warehouse,
            _stock(3500),
            0.12,
            {f"level {level}": _stock(level) for level in (2500, 3200, 4000, 4800)},
            tuned_on=True,
        ),
        "Reacher-v5": Task(
            lambda: gym.make("Reacher-v5"),
            _reach(5, 0.02),
            0.1,
            {f"gain {gain}": _reach(gain, 0.02) for gain in (0, 3, 10, 30)},
        ),
        "Acrobot-v1": Task(
            lambda: gym.make("Acrobot-v1"),
            lambda observation: 2 * int(observation[5] > 0),
            0.5,
            {
                "with the elbow": lambda observation: 2 * int(observation[5] > 0),
                "against the shoulder": lambda observation: 2 * int(observation[4] < 0),
                "no torque": lambda observation: 1,
            },
            tuned_on=True,
        ),
        "MountainCar-v0": Task(
            lambda: gym.make("MountainCar-v0"),
            _pump(0),
            0.3,
            {"with its speed": _pump(0), "early": _pump(0.005), "late": _pump(-0.01), "forward": lambda _: 2},
        ),
        "InvertedPendulum-v5": Task(
            lambda: gym.make("InvertedPendulum-v5", max_episode_steps=200),
            _linear(0.3, 5, 0.5, 1),
            0.08,
            {"full": _linear(0.3, 5, 0.5, 1), "pole only": _linear(0, 5, 0, 1), "weak": _linear(0, 0.5, 0, 0.3)},
        ),
        "LunarLander-v3": Task(
            lambda: gym.make("LunarLander-v3"),
            _land(0),
            0.2,
            {"on the pad": _land(0), "beside it": _land(0.3), "no engine": lambda observation: 0},
        ),
        "Pendulum-v1": Task(
            lambda: gym.make("Pendulum-v1"),
            _scaled(swing, 0.5),
            0.25,
            {f"torque x {factor}": _scaled(swing, factor) for factor in (1, 0.6, 0.3, 0)},
            tuned_on=True,
        ),
        "CartPole-v1": Task(
            lambda: gym.make("CartPole-v1"),
            balance,
            0.5,
            {"balance": balance, "turning": _weights(0, 0, 0, 1), "leaning": _weights(0, 0, 1, 0)},
            tuned_on=True,
        ),
    }


def small_draw(seed: int, folder: Path) -> dict[str, bool]:
    """For one log: whether the ranking is right, and whether each interval holds the truth."""
    levels = np.arange(machine.LEVELS)
    rules: dict[str, Any] = {f"from {level}": machine.service_from(level) for level in (1, 2, 4, 6)}
    truth = {name: machine.true_return(np.array([rule(wear) for wear in levels])) for name, rule in rules.items()}
    rules["random"] = "random"
    truth["random"] = machine.true_return(np.full(machine.LEVELS, 0.5))
    logging = np.full(machine.LEVELS, 0.15)
    path = folder / "machine.parquet"
    machine.logged(logging, SMALL_EPISODES, seed, unfinished=0.2).to_parquet(path)
    given = {"observation_space": spaces.Discrete(machine.LEVELS), "action_space": spaces.Discrete(2)}
    report = ray_rl.compare(rules, input=path, seed=seed, **given)

    found = {"ranking": sorted(rules, key=lambda name: report.mean(name).mean) == sorted(rules, key=truth.get)}
    truth["logged"] = machine.true_return(logging)
    for name, value in truth.items():
        found[name] = _holds(report.mean(name), value)
    for first, second in combinations(truth, 2):
        found[f"{first} - {second}"] = _holds(report.difference(first, second), truth[first] - truth[second])
    return found


def _holds(interval: Any, truth: float) -> bool:
    """One that is refused does not."""
    return bool(np.isfinite(interval.mean) and interval.low <= truth <= interval.high)


def write_log(task: Task, path: Path, seed: int, steps: int = STEPS) -> None:
    env = task.make()
    rng = np.random.default_rng(seed)
    space: Any = env.action_space
    rows = []
    episode = 0
    while len(rows) < steps:
        observation, _ = env.reset(seed=int(rng.integers(2**31)))
        episode += 1
        terminated = truncated = False
        while not (terminated or truncated):
            action = task.logging(observation)
            if isinstance(space, spaces.Box):
                noise = rng.normal(0, task.noise * (space.high - space.low))
                action = (action + noise).clip(space.low, space.high).astype(space.dtype)
            elif rng.random() < task.noise:
                action = rng.integers(space.n)
            after, reward, terminated, truncated, _ = env.step(action)
            rows.append((episode, observation, action, float(reward), after, terminated, truncated))
            observation = after
    names = ["episode", "observation", "action", "reward", "next_observation", "terminated", "truncated"]
    pd.DataFrame(rows, columns=names).to_parquet(path)


def estimated(task: Task, path: Path, seed: int) -> tuple[Any, float]:
    """The report, and its CPU seconds."""
    env = task.make()
    given = {"observation_space": env.observation_space, "action_space": env.action_space}
    began = time.process_time()
    report = ray_rl.compare({**task.rules, "random": "random"}, input=path, seed=seed, **given)
    return report, time.process_time() - began


def played(task: Task, rule: Rule | None, horizon: int) -> np.ndarray:
    """`[episodes, horizon]`: the return up to each step. Without a rule, the actions are random."""
    env = task.make()
    env.action_space.seed(0)
    episodes = []
    steps = 0
    while steps < PLAYED_STEPS or len(episodes) < 100:
        observation, _ = env.reset(seed=len(episodes))
        rewards = np.zeros(horizon)
        for step in range(horizon):
            action = rule(observation) if rule else env.action_space.sample()
            observation, rewards[step], terminated, truncated, _ = env.step(action)
            steps += 1
            if terminated or truncated:
                break
        episodes.append(rewards.cumsum())
    return np.array(episodes)


def continuous(name: str, task: Task, seeds: int, folder: Path) -> list[dict[str, Any]]:
    """A row for each log and policy. The truth is the played mean up to that log's horizon."""
    reports = []
    for seed in range(seeds):
        write_log(task, folder / "log.parquet", seed)
        reports.append(estimated(task, folder / "log.parquet", seed))
    rows = []
    for policy, rule in {**task.rules, "random": None}.items():
        returns = played(task, rule, max(report.horizon for report, _ in reports))
        for report, seconds in reports:
            truth = float(returns[:, report.horizon - 1].mean())
            interval = report.mean(policy)
            row = {"task": name, "tuned_on": task.tuned_on, "policy": policy, "played": truth, "seconds": seconds}
            rows.append(row | {"shown": with_bounds(interval), "given": policy not in report.strays})
            rows[-1]["holds"] = _holds(interval, truth)
    return rows


def timings(folder: Path) -> list[list[str]]:
    """CPU seconds for one rule, from opening the file, on a small and a large log of each kind."""
    path = folder / "timed.parquet"
    pendulum = tasks()["Pendulum-v1"]
    rows = []

    def timed(name: str, rule: Rule, **given: Any) -> None:
        began = time.process_time()
        ray_rl.compare({"rule": rule}, input=path, **given)
        seconds = time.process_time() - began
        rows.append([name, f"{len(pd.read_parquet(path, columns=['reward'])):,}", f"{seconds:.1f}"])

    for episodes in (200, 50_000):
        machine.logged(np.full(machine.LEVELS, 0.15), episodes, 0).to_parquet(path)
        timed("The small task", machine.service_from(2))
    for steps in (4000, 200_000):
        write_log(pendulum, path, 0, steps)
        timed("Pendulum-v1", controllers.pendulum, action_space=pendulum.make().action_space)
    return rows


def report(bench: Bench) -> Report:
    chosen = {name: task for name, task in tasks().items() if not bench.envs or {name, name[:-3]} & {*bench.envs}}
    with tempfile.TemporaryDirectory() as folder:
        small = pd.DataFrame([small_draw(seed, Path(folder)) for seed in range(DRAWS)]).mean()
        rows = [row for name, task in chosen.items() for row in continuous(name, task, bench.seeds, Path(folder))]
        timed = timings(Path(folder))

    lines = []
    for (task, policy), own in pd.DataFrame(rows).groupby(["task", "policy"], sort=False) if rows else ():
        first = own.iloc[0]
        held = f"{own['holds'].sum()} of {own['given'].sum()}"
        lines.append([task, policy, f"{first['played']:,.4g}", first["shown"], held, f"{own['seconds'].median():.1f}"])
    headings = ["Task", "Policy", "Played", "Estimate from the first log", "Intervals that held", "CPU s for all"]
    tables = [table(["Small task", "Share of draws"], [[name, f"{share:.1%}"] for name, share in small.items()])]
    tables.append(table(headings, lines))
    tables.append(table(["Log", "Rows", "CPU s for one rule"], timed))
    least = small.drop("ranking").min()
    targets = [
        Target("Five policies ranked rightly", "90% of draws", f"{small['ranking']:.1%}", small["ranking"] >= 0.9),
        Target("The interval that held least often", "90% of draws", f"{least:.1%}", least >= 0.9),
    ]
    return Report({"small": small.to_dict(), "continuous": rows, "timings": timed}, tables, targets)
