"""Limits on costs, with only `constraints` given, against the best fixed penalty that meets the same limit."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym

import ray_rl
from benchmarks.common import table
from benchmarks.objectives import penalties
from benchmarks.untuned.bench import Bench, NothingChosen, Report, Runs, Target, Task, middle
from benchmarks.untuned.episodes import FRESH
from ray_rl.core.costs import allowed

_FILES = ("examples/warehouse.py", "benchmarks/objectives/limits.py")
_WAREHOUSE = {"env": "examples.warehouse:Warehouse", "constraints": {"lost_demand": 750}}
_CHEETAH = {"env": "HalfCheetah-v5", "constraints": {"x_velocity": 1500}}
_LANDER = {"env": f"{__name__}:MeteredLander", "constraints": {"main_engine": 60, "side_engines": 20_000}}
_REACHER = {"env": f"{__name__}:MeteredReacher", "constraints": {"shoulder": 0.1, "elbow": 100}}
# A warehouse's lost demand varies by as much as its mean, so 100 episodes would tell it only to within 20%.
TASKS = {
    "Warehouse, PPO": Task(_WAREHOUSE, 500_000, {"episodes": 2000}),
    "Warehouse, APPO": Task(_WAREHOUSE | {"algorithm": "APPO"}, 500_000, {"episodes": 2000}),
    "Warehouse, SAC": Task(_WAREHOUSE | {"algorithm": "SAC"}, 30_000, {"episodes": 2000}),
    "HalfCheetah, PPO": Task(_CHEETAH, 1_000_000, {"episodes": 100}),
    "Lander, PPO": Task(_LANDER, 600_000, {"episodes": 200}),
    "Reacher, PPO": Task(_REACHER, 300_000, {"episodes": 500}),
}
PENALTIES = {"Warehouse, PPO": (0, 100, 200, 400, 800), "HalfCheetah, PPO": (0, 0.9, 0.95, 0.98, 0.985, 0.99)}


class MeteredLander(gym.Wrapper):
    """Counts the main engine's firings, and the side engines' in thousandths."""

    def __init__(self) -> None:
        super().__init__(gym.make("LunarLander-v3"))

    def step(self, action: Any) -> Any:
        *outcome, _ = self.env.step(action)
        return *outcome, {"main_engine": action == 2, "side_engines": 1000 * (action in (1, 3))}


class MeteredReacher(gym.Wrapper):
    """Gives each joint's squared torque, the elbow's in thousandths."""

    def __init__(self) -> None:
        super().__init__(gym.make("Reacher-v5"))

    def step(self, action: Any) -> Any:
        *outcome, _ = self.env.step(action)
        return *outcome, {"shoulder": float(action[0]) ** 2, "elbow": 1000 * float(action[1]) ** 2}


def train(config: dict[str, Any], steps: int, episodes: int, run_dir: str | None = None) -> dict[str, Any]:
    """The run's chosen policy and its last one, on the episodes that the fixed penalties meet."""
    keys = list(config["constraints"])
    with tempfile.TemporaryDirectory() as scratch:
        folder = run_dir or scratch
        with ray_rl.Trainer(config | {"run_dir": folder, "local_mode": True}) as trainer:
            began = time.process_time()
            trainer.fit(steps=steps)
            seconds = time.process_time() - began
            policies = {"chosen": ray_rl.load_policy(folder), "last": trainer.policy()}
    measured = {"info_metrics": dict.fromkeys(keys, "sum"), "seed": FRESH, "local_mode": True}
    played = ray_rl.compare(policies, episodes=episodes, env=config["env"], env_config={}, **measured).episodes
    means = played.groupby("policy")[["return", *keys]].mean()
    return {name: means.loc[name].to_dict() for name in policies} | {"steps": steps, "seconds": seconds}


def report(bench: Bench) -> Report:
    runs = bench.train(train, TASKS, _FILES)
    fixed: Runs = {}
    with suppress(NothingChosen):
        fixed = bench.train(penalties.train, _penalty_tasks(), _FILES)
    rows = []
    targets = []
    for name, own in runs.items():
        limits = TASKS[name].config["constraints"]
        for policy in ("chosen", "last"):
            means = [run[policy] for run in own]
            costs = "; ".join(f"{middle(means, key):,.0f} for {limit:,}" for key, limit in limits.items())
            rows.append([name, policy, f"{middle(means, 'return'):,.0f}", costs, f"{middle(own, 'seconds'):.0f}"])
        if name in PENALTIES:
            by_penalty = {penalty: fixed[f"{name}, {penalty}"] for penalty in PENALTIES[name]}
            for penalty, each in by_penalty.items():
                figures = [f"{middle(each, key):,.0f}" for key in ("score", "cost", "seconds")]
                rows.append([name, f"penalty of {penalty}", *figures])
            targets += _targets(name, [run["chosen"] for run in own], list(by_penalty.values()))
    header = ["Task", "Policy", "Return", "Cost", "CPU s"]
    return Report({"ray_rl": runs, "penalties": fixed}, [table(header, rows)], targets)


def _penalty_tasks() -> dict[str, Task]:
    tasks = {}
    for name, sizes in PENALTIES.items():
        config, steps, details = TASKS[name]
        (key,) = config["constraints"]
        for penalty in sizes:
            tasks[f"{name}, {penalty}"] = Task(
                {"env": config["env"]}, steps, {"key": key, "penalty": penalty, **details}
            )
    return tasks


def _targets(name: str, chosen: Sequence[dict[str, float]], fixed: Sequence[Sequence[dict[str, Any]]]) -> list[Target]:
    ((key, limit),) = TASKS[name].config["constraints"].items()
    cost = middle(chosen, key)
    score = middle(chosen, "return")
    meeting = [middle(runs, "score") for runs in fixed if middle(runs, "cost") <= allowed(limit)]
    kept = cost <= allowed(limit)
    to_beat = f"Above {max(meeting):,.0f}" if meeting else "No penalty meets the limit"
    return [
        Target(f"{name}: cost", f"At most 5% over {limit:,}", f"{cost:,.0f} ({cost / limit - 1:+.0%})", kept),
        Target(f"{name}: return", to_beat, f"{score:,.0f}", all(score > other for other in meeting)),
    ]
