"""An operations task in its own units, against a rule of thumb that is tuned for it."""

from functools import partial
from statistics import median
from typing import Any

from benchmarks.common import Inputs, table
from benchmarks.untuned.bench import ENV_LIBRARIES, Bench, Report, Target, Task, middle, with_worst
from benchmarks.untuned.episodes import FRESH, at_random, mean_return
from benchmarks.untuned.training import timed_run
from examples.warehouse import Warehouse, base_stock

LEVELS = range(2000, 7001, 100)
TUNING_SEED = 2 * FRESH
_ENV = "examples.warehouse:Warehouse"
_FILES = ("examples/warehouse.py",)
TASKS = {
    "PPO": Task({"env": _ENV}, 150_000),
    "SAC": Task({"env": _ENV, "algorithm": "SAC"}, 15_000),
    "DQN": Task({"env": _ENV, "algorithm": "DQN", "env_config": {"pallets": True}}, 15_000),
}


def baselines() -> dict[str, float]:
    """The rule's level is the best of a grid, on other episodes than those that it is scored on."""
    env = Warehouse()
    best = max(LEVELS, key=lambda level: mean_return(env, partial(base_stock, level=level), first_seed=TUNING_SEED))
    return {
        "level": best,
        "rule": mean_return(env, partial(base_stock, level=best)),
        "nothing": mean_return(env, lambda _: [0]),
        "random": at_random(env),
    }


def train(config: dict[str, Any], steps: int) -> dict[str, Any]:
    """The policy meets the same demand as the rule does."""
    with timed_run(config) as run:
        run.train_until(steps)
        policy = run.trainer.policy()
        env = Warehouse(**config.get("env_config", {}))
        return {"score": mean_return(env, policy.act, policy.reset)} | run.cost() | {"curve": run.curve}


def report(bench: Bench) -> Report:
    runs = bench.train(train, TASKS, _FILES)
    (fixed,) = bench.measure(f"{__name__}:baselines", {"all": [{}]}, Inputs(_FILES, ENV_LIBRARIES))["all"]
    names = {"rule": f"Base stock of {fixed['level']:,}", "nothing": "Ordering nothing", "random": "Ordering at random"}
    rows = [[name, f"{fixed[key]:,.0f}", f"{fixed[key] / fixed['rule']:.2f}", "", ""] for key, name in names.items()]
    targets = []
    for algorithm, own in runs.items():
        ratios = [run["score"] / fixed["rule"] for run in own]
        ratio = with_worst(ratios, ".2f")
        cost = [f"{middle(own, 'steps'):,.0f}", f"{middle(own, 'seconds'):.0f}"]
        rows.append([algorithm, f"{middle(own, 'score'):,.0f}", ratio, *cost])
        targets.append(Target(f"{algorithm}, against the rule", "Above 1", ratio, median(ratios) > 1))
    header = ["Policy", "Profit", "x the rule (worst)", "Env steps", "CPU s"]
    return Report({"ray_rl": runs, "baselines": fixed}, [table(header, rows)], targets)
