"""Envs that mostly wait: how near do 16 in one runner come to 16 times the speed of one?"""

import tempfile
import time
from typing import Any

import psutil

import ray_rl
from benchmarks.common import table
from benchmarks.simulators import waiting_env
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle

ENVS = 16
_REQUIRED = 0.8
_STEPS = 8000
_STEPS_ALONE = 100
_FILES = ("benchmarks/simulators/waiting.py", "benchmarks/simulators/waiting_env.py")
_CONFIG = {
    "env": f"{waiting_env.__name__}:WaitingCartPole",
    "gym_env_vectorize_mode": "async",
    "num_envs_per_env_runner": ENVS,
    "num_env_runners": 0,
    "local_mode": True,
    "confirm_best": False,
}
_ON_AN_ACTOR = {"num_env_runners": 1, "local_mode": False}
TASKS = {
    **{f"{waits}, PPO": Task(_CONFIG | {"env_config": {"waits": waits}}, _STEPS) for waits in waiting_env.WAITS},
    "even, PPO on an actor": Task(_CONFIG | _ON_AN_ACTOR, _STEPS),
    "even, APPO on an actor": Task(_CONFIG | _ON_AN_ACTOR | {"algorithm": "APPO"}, _STEPS),
    "even, DQN": Task(_CONFIG | {"algorithm": "DQN"}, _STEPS),
}


def train(config: dict[str, Any], steps: int) -> dict[str, Any]:
    """Speeds are by the clock, from the second iteration on, since the first includes compiling."""
    with tempfile.TemporaryDirectory() as folder, ray_rl.Trainer(config | {"run_dir": folder}) as trainer:
        first = taken = trainer.train()["num_env_steps_sampled_lifetime"]
        began = time.perf_counter()
        sampling_s = 0.0
        while taken < first + steps:
            result = trainer.train()
            taken = result["num_env_steps_sampled_lifetime"]
            sampling_s += sum(result["timers"][name] for name in ("env_s", "acting_s", "waiting_s"))
        seconds = time.perf_counter() - began
        megabytes = _megabytes(trainer.call_envs("pid"))
    return {
        "alone": _speed_alone(),
        "sampling": (taken - first) / sampling_s,
        "learning": (taken - first) / seconds,
        "megabytes": megabytes,
    }


def _megabytes(pids: list[int]) -> float:
    """Of the envs' processes, their keepers and the launcher. A page that they share counts once."""
    launcher = psutil.Process(pids[0]).parents()[1]
    return sum(each.memory_full_info().pss for each in (launcher, *launcher.children(recursive=True))) / 2**20


def _speed_alone() -> float:
    """The steps a second of one env with even waits, in a bare loop."""
    env = waiting_env.WaitingCartPole({})
    began = time.perf_counter()
    for _ in range(_STEPS_ALONE):
        env.reset()
        env.step(0)
    return _STEPS_ALONE / (time.perf_counter() - began)


def report(bench: Bench) -> Report:
    runs = bench.train(train, TASKS, _FILES)
    rows = []
    targets = []
    for name, own in runs.items():
        ideal = ENVS * middle(own, "alone")
        sampling = middle(own, "sampling")
        learning = middle(own, "learning")
        speeds = [f"{speed:,.0f} ({speed / ideal:.0%})" for speed in (sampling, learning)]
        if TASKS[name].config.get("algorithm") == "APPO":  # it samples while it learns
            speeds[0] = ""
        rows.append([name, *speeds, f"{middle(own, 'megabytes'):.0f}"])
        if "PPO" in name:
            required = f"{_REQUIRED:.0%} of {ENVS} times one env, with learning"
            targets.append(Target(name, required, f"{learning / ideal:.0%}", learning >= _REQUIRED * ideal))
    header = ["Waits and algorithm", "Steps/s, sampling alone", "Steps/s, with learning", "Envs' MB"]
    return Report({"ray_rl": runs}, [table(header, rows)], targets)
