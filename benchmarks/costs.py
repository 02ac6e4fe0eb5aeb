"""What a run costs besides its steps: starting, memory, evaluation, spec checks, and growing."""

import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from importlib import import_module
from statistics import fmean, median
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import psutil

from benchmarks.common import ROOT, measured
from benchmarks.rows import ROWS
from benchmarks.speed import FRAMEWORKS

EVALUATE_EVERY_S = 30
GROWTH = {"steps": 100_000, "replay": 100_000, "episode": 5_000}  # and ten times each


def _megabytes(process: psutil.Process) -> float:
    return process.memory_full_info().pss / 1e6


def start_up(module: str, layout: dict[str, Any], launched: float) -> dict[str, float]:
    with import_module(f"benchmarks.sides.{module}").start(ROWS["mlp"], runners=2, **layout) as iterate:
        iterate()
        seconds = time.time() - launched
        family = psutil.Process().children(recursive=True)
        runners = [process for process in family if "EnvRunner" in "".join(process.cmdline()[:1])]
        assert len(runners) == 2, family
        return {"seconds": seconds, "runner_mb": fmean(map(_megabytes, runners))}


def starts(repeats: int) -> dict[str, dict[str, float]]:
    sides = {f"ray_rl {name}": ("ours", {"framework": name}) for name in FRAMEWORKS}
    sides["RLlib"] = ("rllib", {"threads": 1})
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
    for repeat in range(repeats):
        for side, (module, layout) in sides.items():
            name = f"costs/start-{side}-{repeat}"
            runs[side].append(measured(name, start_up, module=module, layout=layout, launched=time.time()))
    return {side: _medians(own) for side, own in runs.items()}


def _medians(runs: list[dict[str, float]]) -> dict[str, float]:
    return {key: median(run[key] for run in runs) for key in runs[0]}


def evaluating(steps_per_s: float) -> dict[str, float]:
    """The speed over whole periods, against that in their second halves, less any time spent on evaluation there."""
    from benchmarks.sides.ours import start

    interval = 2 * round(EVALUATE_EVERY_S * steps_per_s / ROWS["mlp"].batch / 2)
    evaluation = {
        "evaluation_interval": interval,
        "evaluation_duration": 10,
        "evaluation_parallel_to_training": True,
        "evaluation_config": {"record_env": True},
    }
    with start(ROWS["mlp"], runners=2, framework="torch", **evaluation) as iterate:
        for _ in range(interval - 1):  # by the end of which, episodes last their 500 steps
            iterate()
        whole = 0.0
        quiet = 0.0
        for rounds in (1, 0, 1, 0):
            began = time.perf_counter()
            results = [iterate().result for _ in range(interval // 2)]
            seconds = time.perf_counter() - began
            assert sum(len(result["evaluation"]["videos"]) for result in results) == rounds
            whole += seconds
            if not rounds:
                quiet += seconds - sum(result["timers"]["evaluation_s"] for result in results)
    return {"kept": 2 * quiet / whole, "period_s": whole / 2}


def demo() -> dict[str, float]:
    """The share of `fit` that `make demo` spends waiting for rounds of evaluation, the last one included."""
    import ray_rl
    from ray_rl.core.timers import Stopwatch
    from ray_rl.resolver import settings_file
    from ray_rl.training.evaluation.schedule import EvaluationSchedule

    waiting = Stopwatch()
    whole = Stopwatch()
    advance = EvaluationSchedule._advance

    def timed(*arguments: Any) -> None:
        with waiting:
            advance(*arguments)

    config = settings_file.read(ROOT / "examples" / "cartpole.yaml").values | {"evaluation_parallel_to_training": True}
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(EvaluationSchedule, "_advance", timed),
        ray_rl.Trainer(config, run_dir=folder, confirm_best=False) as trainer,
        whole,
    ):
        trainer.fit(verbose=False)
    return {"share": waiting.lap() / whole.lap()}


def checking() -> dict[str, float]:
    """The share of one acting pass on 64 envs that the checks in it take when they are repeated alone."""
    sys.path.append(str(ROOT / "examples"))
    own = {"core": "custom_parts:MinimalGate"}
    return {"mlp": _check_share("mlp", {}), "lstm": _check_share("lstm", {}), "own core": _check_share("lstm", own)}


def _check_share(row: str, model: dict[str, Any]) -> float:
    from benchmarks.sides.ours import settings
    from ray_rl.core import tree
    from ray_rl.core.weights import Weights
    from ray_rl.modules.acting import BatchPolicy, LaneMemory, one_thread
    from ray_rl.modules.shapes import Checker
    from ray_rl.resolver.reading import read_settings
    from ray_rl.training.plan import make_plan

    checks: list[Callable[[], Any]] = []
    create = Checker.__init__

    class Spied(set):
        def __contains__(self, call: Any) -> bool:
            plain = set(self)
            checks.append(lambda: call in plain)
            return call in plain

    def spied_create(self: Checker, *arguments: Any, **keywords: Any) -> None:
        create(self, *arguments, **keywords)
        self.verified = Spied()

    def spy_on(check: Callable[..., Any]) -> Callable[..., Any]:
        def spied(*arguments: Any, **sizes: int) -> Any:
            checks.append(partial(check, *arguments, **sizes))
            return checks[-1]()

        return spied

    config = tree.merge(settings(ROWS[row], runners=0, framework="torch"), {"model": model})
    module_spec = make_plan(read_settings(config), lambda _: None).policies["default_policy"].module_spec

    def warm_pass() -> Callable[[], Any]:
        policy = BatchPolicy(module_spec, None, training=True)
        policy.load(Weights(tree.flatten({"weights": policy.network.init_weights()}), 0))
        obs = module_spec.observations.zeros(ROWS[row].envs)
        state = LaneMemory(policy, ROWS[row].envs).state
        policy.forward(obs, {}, state)
        return lambda: policy.forward(obs, {}, state)

    with patch.multiple(
        Checker, __init__=spied_create, check=spy_on(Checker.check), is_as_before=spy_on(Checker.is_as_before)
    ):
        spied = warm_pass()
        checks.clear()
        spied()
    with one_thread([]):
        whole = _seconds(warm_pass())
        parts = [_seconds(check) for check in checks]
    return sum(parts) / whole


def _seconds(call: Callable[[], Any]) -> float:
    return min(timeit.repeat(call, number=1000, repeat=5))


class Long(gym.Env):
    """Episodes of a set length, with a picture that keeps changing."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = gym.spaces.Box(0, 1, (4,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length: int, render_mode: str | None = None) -> None:
        self.length = length
        self.render_mode = render_mode

    def reset(self, **_: Any) -> tuple[np.ndarray, dict]:
        self.steps = 0
        return np.zeros(4, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.steps += 1
        return np.full(4, self.steps / self.length, np.float32), 1.0, self.steps == self.length, False, {}

    def render(self) -> np.ndarray:
        return np.full((96, 96, 3), self.steps % 256, np.uint8)


def _growing_settings(what: str, size: int) -> dict[str, Any]:
    from benchmarks.sides.ours import settings

    if what == "steps":
        return settings(ROWS["mlp"], runners=0, framework="torch")
    if what == "replay":
        return {
            "algorithm": "DQN",
            "env": "CartPole-v1",
            "num_envs_per_env_runner": 64,
            "training_intensity": 32,
            "buffer_size": size,
            "num_steps_sampled_before_learning_starts": size,
            "prioritized_replay": True,
        }
    return {
        "env": Long,
        "env_config": {"length": size},
        "evaluation_duration": 1,
        "evaluation_max_episode_steps": size,
        "evaluation_config": {"record_env": True},
    }


def growing(what: str, size: int) -> dict[str, float]:
    """In one process: microseconds for each env step once `what` has reached `size`, and the memory by then."""
    import ray_rl

    config = _growing_settings(what, size)
    with tempfile.TemporaryDirectory() as run, ray_rl.Trainer(config | {"local_mode": True, "run_dir": run}) as trainer:
        result = trainer.train()
        while result["timesteps_total"] < size + 4096:
            result = trainer.train()
        began = time.perf_counter()
        if what == "episode":
            steps = trainer.evaluate()["videos"][0]["frames"]
        else:
            for _ in range(20):
                last = trainer.train()
            steps = last["timesteps_total"] - result["timesteps_total"]
        return {
            "step_us": (time.perf_counter() - began) / steps * 1e6,
            "mb": psutil.Process().memory_info().rss / 1e6,
            "stored_mb": result["learners"]["default_policy"].get("replay_bytes", 0) / 1e6,
        }


def _growth(what: str) -> list[dict[str, float]]:
    sizes = GROWTH[what], 10 * GROWTH[what]
    return [measured(f"costs/{what}-{size}", growing, what=what, size=size) for size in sizes]


def measure_all(repeats: int, mlp_steps_per_s: float) -> dict[str, Any]:
    return {
        "start": starts(repeats),
        "demo": median(measured(f"costs/demo-{repeat}", demo)["share"] for repeat in range(repeats)),
        "evaluating": measured("costs/evaluating", evaluating, steps_per_s=mlp_steps_per_s),
        "checking": measured("costs/checking", checking),
        "growing": {what: _growth(what) for what in GROWTH},
    }
