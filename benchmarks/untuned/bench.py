"""What the parts share: choosing runs, starting them, and the shape of a report."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from benchmarks.common import ON_ONE_THREAD, Inputs, Python, measured
from ray_rl.rllib.settings.translation import override

ENV_LIBRARIES = ("Box2D", "MinAtar", "gymnasium", "mujoco", "numpy", "pettingzoo")
_TIMEOUT_S = 24 * 3600  # runs are limited by steps or by CPU seconds, and may share their core

Runs = dict[str, list[dict[str, Any]]]  # for each task's name, what its job gave for each seed


class Task(NamedTuple):
    """What ray_rl is given, and for how many env steps. `details` are further arguments of the part's job."""

    config: dict[str, Any]
    steps: int
    details: Mapping[str, Any] = {}


class Target(NamedTuple):
    name: str
    required: str
    found: str
    met: bool


class Report(NamedTuple):
    runs: Mapping[str, Any]
    tables: list[str]
    targets: list[Target]


class NothingChosen(Exception):
    """The options leave none of a part's tasks."""


@dataclass(frozen=True)
class Bench:
    """One pass, with the command's options."""

    jobs: int
    seeds: int
    zoo_seeds: int
    envs: Sequence[str]
    algorithms: Sequence[str]
    steps: int | None
    changes: Mapping[str, Any]
    keep_outdated: bool

    def train(self, job: Callable[..., Any], tasks: Mapping[str, Task], env_files: Sequence[str] = ()) -> Runs:
        """`job(config, steps, **details)` for each chosen task and seed. `env_files` define the envs, if ours do."""
        calls = {}
        for name, task in tasks.items():
            if self._is_chosen(task.config):
                calls[name] = [self._arguments(task, seed) for seed in range(self.seeds)]
        if not calls:
            raise NothingChosen(f"has nothing that --envs and --algorithms choose. It has: {'; '.join(tasks)}")
        inputs = Inputs(("ray_rl/**/*.py", *env_files), (*ENV_LIBRARIES, "tensorflow", "torch"))
        return self.measure(f"{job.__module__}:{job.__name__}", calls, inputs)

    def measure(self, job: str, calls: Mapping[str, Sequence[dict[str, Any]]], inputs: Inputs) -> Runs:
        """What "module:function" gives for each set of arguments. All first seeds run before any second one."""
        python = Python(ON_ONE_THREAD, inputs=inputs, timeout_s=_TIMEOUT_S, keeps_outdated=self.keep_outdated)
        folder = job.removeprefix("benchmarks.").replace(".", "/").replace(":", "-")

        def run(turn: tuple[int, str]) -> dict[str, Any]:
            number, name = turn
            arguments = calls[name][number]
            digest = hashlib.sha256(json.dumps(arguments, sort_keys=True).encode()).hexdigest()[:8]
            return measured(f"{folder}/{name}-{number}-{digest}", job, python, **arguments)

        turns = [(number, name) for name in calls for number in range(len(calls[name]))]
        turns.sort(key=lambda turn: turn[0])
        runs: Runs = {name: [] for name in calls}
        with ThreadPoolExecutor(self.jobs) as pool:
            for (_, name), result in zip(turns, pool.map(run, turns), strict=True):
                runs[name].append(result)
        return runs

    def _is_chosen(self, config: Mapping[str, Any]) -> bool:
        env = config["env"].replace(":", "/").split("/")[-1]
        return _among(self.envs, env, env.split("-")[0]) and _among(self.algorithms, config.get("algorithm", "PPO"))

    def _arguments(self, task: Task, seed: int) -> dict[str, Any]:
        config = task.config | {"framework": "tf" if seed % 2 else "torch", "seed": seed}
        return {"config": override(config, self.changes), "steps": self.steps or task.steps, **task.details}


def _among(chosen: Sequence[str], *names: str) -> bool:
    return not chosen or any(each.lower() == name.lower() for each in chosen for name in names)


def middle(runs: Iterable[Mapping[str, Any]], key: str) -> float:
    return median(run[key] for run in runs)


def with_worst(values: Sequence[float], form: str, worst: Callable[..., float] = min) -> str:
    """The median, and if there are several values the worst in brackets."""
    text = f"{median(values):{form}}"
    if len(values) > 1:
        text += f" ({worst(values):{form}})"
    return text


def score_and_cost(runs: Sequence[Mapping[str, Any]], form: str) -> list[str]:
    """Cells for the score, in this form, the env steps and the seconds."""
    score, steps, seconds = ([run[key] for run in runs] for key in ("score", "steps", "seconds"))
    return [with_worst(score, form), with_worst(steps, ",.0f", max), with_worst(seconds, ".0f", max)]
