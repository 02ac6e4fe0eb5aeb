"""A torch simulator of 64 to 16,384 envs, on the defaults: the CPU time to a score, and where that time goes."""

import math
import tempfile
import time
from collections import Counter
from typing import Any

import ray_rl
from benchmarks.common import table
from benchmarks.untuned.bench import Bench, Report, Target, Task, middle, with_worst

_FILES = ("examples/batched_sim.py", "benchmarks/simulators/batched.py")
_SUCCESS = 0.95
_EPISODES = 100
_TIMERS = ("env_s", "acting_s", "learning_s")
_REQUIRED = "PPO, 1,024 envs"


def _task(envs: int, steps: int, **settings: Any) -> Task:
    return Task({"env": "examples.batched_sim:Hover", "env_config": {"num_envs": envs}} | settings, steps)


TASKS = {
    "PPO, 64 envs": _task(64, 1_000_000),
    _REQUIRED: _task(1024, 1_000_000),
    "PPO, 16,384 envs": _task(16_384, 4_000_000),
    "PPO, 1,024 envs, train_batch_size 2,048": _task(1024, 1_000_000, train_batch_size=2048),
    "APPO, 1,024 envs": _task(1024, 2_000_000, algorithm="APPO"),
}


def train(config: dict[str, Any], steps: int) -> dict[str, Any]:
    """One simulator samples in this process. `solved_s` is when training's episodes first reached the success rate."""
    timers: Counter[str] = Counter()
    solved_s = math.inf
    sampled = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        ray_rl.Trainer(config | {"run_dir": folder, "local_mode": True, "num_env_runners": 0}) as trainer,
    ):
        began = time.process_time()
        while sampled < steps:
            result = trainer.train()
            seconds = time.process_time() - began
            sampled = result["num_env_steps_sampled_lifetime"]
            timers.update({name: result["timers"][name] for name in _TIMERS})
            if result["env_runners"].get("success_rate", 0) >= _SUCCESS:
                solved_s = min(solved_s, seconds)
        scores = trainer.evaluate(episodes=_EPISODES)["env_runners"]
    return {name: 100 * timers[name] / timers.total() for name in _TIMERS} | {
        "steps": sampled,
        "speed": sampled / seconds,
        "solved_s": solved_s,
        "score": scores["episode_return_mean"],
        "success": scores["success_rate"],
    }


def report(bench: Bench) -> Report:
    runs = bench.train(train, TASKS, _FILES)
    rows = []
    for name, own in runs.items():
        row = [name, f"{middle(own, 'steps'):,.0f}", f"{middle(own, 'speed'):,.0f}"]
        row.append(" / ".join(f"{middle(own, timer):.0f}" for timer in _TIMERS))
        row.append(with_worst([run["solved_s"] for run in own], ".0f", max))
        row.append(with_worst([run["score"] for run in own], ".1f"))
        rows.append(row)
    targets = []
    if _REQUIRED in runs:
        success = min(run["success"] for run in runs[_REQUIRED])
        targets.append(Target(f"{_REQUIRED}: success", f"{_SUCCESS:.0%}", f"{success:.0%}", success >= _SUCCESS))
    header = ["Run", "Steps", "Steps a CPU s", "% in envs / acting / learning", "CPU s to 95% success", "Return"]
    return Report({"ray_rl": runs}, [table(header, rows)], targets)
