"""The CPU seconds of one default iteration on an env that costs nothing, for wide spaces and for each feature."""

import time
from contextlib import ExitStack
from operator import truediv
from statistics import median
from typing import Any, NamedTuple

from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle
from benchmarks.untuned.training import timed_run
from ray_rl.algorithms.ppo import PPO
from ray_rl.algorithms.update import Update

_FREE = "benchmarks.breadth.free_envs:Free"
_FILES = ("benchmarks/breadth/free_envs.py", "benchmarks/breadth/iterations.py")
_TIMED = 7  # iterations, after two that compile


class OwnPPO(PPO):
    """PPO's arithmetic, as a user's class."""

    def loss(self, update: Update) -> Any:
        return super().loss(update)


def _free(
    observations: tuple[str, int] = ("Box", 4), actions: tuple[str, int] = ("Discrete", 2), **settings: Any
) -> Task:
    return Task({"env": _FREE, "env_config": {"observations": observations, "actions": actions}} | settings, _TIMED)


def _agents(count: int, **settings: Any) -> Task:
    config = {"env": f"{_FREE}Agents", "env_config": {"agents": count}, "train_batch_size": 256}
    return Task(config | settings, _TIMED)


class Row(NamedTuple):
    name: str
    task: Task
    floor: str | None = None  # the row with the same arithmetic, or the usual size of this one
    most: float | None = None  # times the floor's seconds


_SMALL = "A small Box"
_CENTRAL = {"critic_input": "all"}
ROWS = [
    Row(_SMALL, _free()),
    Row("`Discrete(1000)` observations", _free(("Discrete", 1000)), _SMALL),
    Row("`Discrete(10000)` observations", _free(("Discrete", 10_000)), _SMALL, 6),
    Row("`Box(150)` observations", _free(("Box", 150)), _SMALL),
    Row("A Dict of 50 observations", _free(("Dict", 50)), "`Box(150)` observations"),
    Row("`Discrete(400)` actions", _free(actions=("Discrete", 400)), _SMALL),
    Row("`MultiDiscrete` of 10 parts", _free(actions=("MultiDiscrete", 10)), _SMALL),
    Row("`MultiDiscrete` of 100 parts", _free(actions=("MultiDiscrete", 100)), "`Discrete(400)` actions", 1.5),
    Row("The same, of five sizes", _free(actions=("Uneven", 100)), "`Discrete(400)` actions"),
    Row("`Box(100)` actions", _free(actions=("Box", 100)), _SMALL),
    Row("A Dict of 5 actions", _free(actions=("Dict", 5)), _SMALL),
    Row("A Dict of 50 actions", _free(actions=("Dict", 50)), "`Box(100)` actions", 2),
    Row("10 agents", _agents(10)),
    Row("100 agents", _agents(100), "10 agents"),
    Row("10 agents with `critic_input: all`", _agents(10, model=_CENTRAL), "10 agents"),
    Row("100 agents with `critic_input: all`", _agents(100, model=_CENTRAL), "10 agents with `critic_input: all`"),
    Row("An algorithm of your own", _free(algorithm=f"{__name__}:OwnPPO"), _SMALL, 1.2),
    Row("`curiosity`", _free(curiosity=True), _SMALL),
    Row("`constraints`", _free(constraints={"cost": 50}), _SMALL),
    Row("An LSTM", _free(model={"use_lstm": True}), _SMALL),
    Row("DQN", _free(("Goal", 4), algorithm="DQN", n_step=1)),
    Row("DQN with `hindsight`", _free(("Goal", 4), algorithm="DQN", hindsight=True), "DQN"),
]


_BY_NAME = {row.name: row for row in ROWS}


def measure(config: dict[str, Any], steps: int, floor: str | None) -> dict[str, float]:
    """`steps` counts iterations here. The run and its floor take turns, so that the machine's drift cancels."""
    configs = [config]
    if floor:
        configs.append(_BY_NAME[floor].task.config | {key: config[key] for key in ("framework", "seed")})
    seconds: list[list[float]] = [[] for _ in configs]
    with ExitStack() as closing:
        runs = [closing.enter_context(timed_run(each)) for each in configs]
        for _ in range(2 + steps):
            for run, own in zip(runs, seconds, strict=True):
                began = time.process_time()
                run.trainer.train()
                own.append(time.process_time() - began)
    timed = seconds[0][2:]
    ratios = map(truediv, timed, seconds[-1][2:])
    return {"first": seconds[0][0], "seconds": median(timed), "ratio": median(ratios)}


def report(bench: Bench) -> Report:
    tasks = {row.name: Task(row.task.config, row.task.steps, {"floor": row.floor}) for row in ROWS}
    runs = bench.train(measure, tasks, _FILES)
    lines = []
    targets = []
    for name, _, floor, most in ROWS:
        if name not in runs:
            continue
        ratio = middle(runs[name], "ratio")
        against = [floor, f"{ratio:.2f}"] if floor else ["", ""]
        if most:
            targets.append(Target(name, f"{most} times: {floor}", f"{ratio:.2f}", ratio <= most))
        lines.append([name, f"{middle(runs[name], 'seconds'):.3f}", *against])
    return Report({"ray_rl": runs}, [table(["Work", "CPU s", "Against", "Ratio"], lines)], targets)
