"""RLlib's `exploration_config`, as `epsilon`, `exploration_stddev` and their kin."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ray_rl.config import code
from ray_rl.config.values import NonNegative
from ray_rl.core.errors import suggestion
from ray_rl.rllib.settings.record import Translation, as_number
from ray_rl.rllib.settings.unsupported import ASYNCHRONOUS, DETERMINISTIC, GREEDY

_EPSILON = {"initial_epsilon": 1.0, "final_epsilon": 0.05, "epsilon_timesteps": 100_000, "warmup_timesteps": 0}
_SCALE = {"initial_scale": 1.0, "final_scale": 0.02, "scale_timesteps": 10_000, "random_timesteps": 1000}
TYPES: dict[str, dict[str, float]] = {  # each one's keys, with RLlib's defaults for them
    "StochasticSampling": {},
    "EpsilonGreedy": _EPSILON,
    "PerWorkerEpsilonGreedy": _EPSILON,
    "SoftQ": {"temperature": 1.0},
    "GaussianNoise": _SCALE | {"stddev": 0.1},
    "OrnsteinUhlenbeckNoise": _SCALE | {"ou_base_scale": 0.1, "ou_theta": 0.15, "ou_sigma": 0.2},
    "ParameterNoise": {"initial_stddev": 1.0, "random_timesteps": 10_000},
}
TYPES |= {f"PerWorker{name}": TYPES[name] for name in ("GaussianNoise", "OrnsteinUhlenbeckNoise")}
# Where an algorithm has its usual type, it has these defaults in place of the type's.
_OF_DQN = {"final_epsilon": 0.02, "epsilon_timesteps": 10_000}
_OF_TD3 = {"final_scale": 1.0, "random_timesteps": 10_000}
# A per-worker type gives each runner a constant level, `_BASE ** (1 + _SPREAD * i / (runners - 1))`, and no schedule.
_BASE = 0.4
_SPREAD = 7
_OF_SCHEDULES = (*_EPSILON, "initial_scale", "final_scale", "scale_timesteps")
_APEX_RUNNERS = 2  # ray_rl's default
_OLDEST = ("schedule_max_timesteps", "exploration_fraction", "exploration_final_eps", "beta_annealing_fraction")
_ACTION_RANGE = 2  # RLlib scales Ornstein-Uhlenbeck noise by the width of the actions, which here run from -1 to 1
_NUMBER: TypeAdapter[float] = TypeAdapter(NonNegative)


def convert(result: Translation, value: Any, written: str) -> None:
    if not isinstance(value, Mapping | None):
        result.refuse(written, f" should be a mapping, not {value!r}")
    if not (value and isinstance(value, Mapping)):
        return
    given = dict(value)
    kind = code.label(given.pop("type", None) or _usual_type(result.algorithm, given)).rpartition(".")[2]
    if kind not in TYPES:
        result.cannot_apply(f"{written}.type", kind, f"it has {', '.join(TYPES)}")
        return
    inner = given.pop("sub_exploration", None) if kind == "ParameterNoise" else None
    numbers = _defaults(kind, result.algorithm)
    for key, item in given.items():
        if key not in numbers:
            result.refuse(f"{written}.{key}", f" is not a key of {kind}.{suggestion(str(key), numbers)}".rstrip("."))
            continue
        try:
            numbers[key] = _NUMBER.validate_python(item)
        except ValidationError:
            result.refuse(f"{written}.{key}", f" should be a number of 0 or more, not {item!r}")
    apex = result.algorithm in ASYNCHRONOUS
    runners = result.number("num_env_runners", _APEX_RUNNERS if apex or result.algorithm is None else 0)
    if not (kind.startswith("PerWorker") and runners > 0):
        settings = _settings(kind, numbers, result.algorithm)
        if apex and runners > 1 and settings.keys() & {"epsilon", "exploration_stddev"}:
            settings["exploration_spread"] = 0
    elif apex or result.algorithm is None or runners == 1:
        settings = _per_worker_settings(kind, numbers, runners)
        reason = f"under {kind}, each env runner explores at a constant rate of its own"
        for key in _OF_SCHEDULES:
            if key in given:
                result.unread(f"{written}.{key}", reason)
    else:
        result.cannot_apply(f"{written}.type", kind, "only Ape-X gives each env runner a rate of its own")
        return
    for name, setting in settings.items():
        if name != "exploration_spread" or name not in result.settings:
            result.put(name, setting, written)
    convert(result, inner, f"{written}.sub_exploration")


def with_oldest_default(config: Mapping[str, Any]) -> dict[str, Any]:
    """For settings that are known to be RLlib's. Other libraries have these names too, for fractions of a whole run."""
    if config.keys().isdisjoint(_OLDEST):
        return dict(config)
    return {"schedule_max_timesteps": 100_000, **config}


def without_oldest_names(result: Translation, config: Mapping[str, Any]) -> Mapping[str, Any]:
    """RLlib's first DQN gave its schedules as fractions of `schedule_max_timesteps`."""
    numbers = {key: as_number(config[key], None) for key in _OLDEST if key in config}
    if "schedule_max_timesteps" not in numbers or None in numbers.values():
        return config
    steps = numbers["schedule_max_timesteps"]
    settings: dict[str, Any] = {}
    if result.algorithm in ASYNCHRONOUS:
        for key in ("exploration_fraction", "exploration_final_eps"):
            if key in numbers:
                result.unread(key, "under Ape-X, each env runner explores at a constant rate of its own")
    else:
        end = max(round(steps * numbers.get("exploration_fraction", 0.1)), 1)
        settings["epsilon"] = [[0, 1.0], [end, numbers.get("exploration_final_eps", 0.02)]]
    if "final_prioritized_replay_beta" in config:
        share = numbers.get("beta_annealing_fraction", 0.2)
        settings["prioritized_replay_beta_annealing_timesteps"] = round(steps * share)
    return settings | {key: value for key, value in config.items() if key not in numbers}


def _usual_type(algorithm: str | None, given: Mapping[str, Any]) -> str:
    if algorithm in ASYNCHRONOUS & GREEDY:
        return "PerWorkerEpsilonGreedy"
    if algorithm in GREEDY or (algorithm is None and given.keys() & _EPSILON.keys()):
        return "EpsilonGreedy"
    if algorithm == "TD3" or "stddev" in given:
        return "GaussianNoise"
    if algorithm == "APEX_DDPG":
        return "PerWorkerOrnsteinUhlenbeckNoise"
    return "OrnsteinUhlenbeckNoise" if algorithm in (*DETERMINISTIC, None) else "StochasticSampling"


def _defaults(kind: str, algorithm: str | None) -> dict[str, float]:
    if kind == "EpsilonGreedy" and algorithm not in ASYNCHRONOUS:
        return TYPES[kind] | _OF_DQN
    if kind == "GaussianNoise" and algorithm == "TD3":
        return TYPES[kind] | _OF_TD3
    return dict(TYPES[kind])


def _settings(kind: str, numbers: dict[str, float], algorithm: str | None) -> dict[str, Any]:
    if kind == "StochasticSampling":
        return {"temperature": 1.0, "epsilon": 0} if algorithm in GREEDY else {}
    if kind == "SoftQ":
        return {"temperature": numbers["temperature"], "epsilon": 0}
    if kind == "ParameterNoise":
        return {"parameter_noise": numbers["initial_stddev"], "random_timesteps": round(numbers["random_timesteps"])}
    if kind.endswith("EpsilonGreedy"):
        epsilon = _schedule(
            first=numbers["initial_epsilon"],
            last=numbers["final_epsilon"],
            start=numbers["warmup_timesteps"],
            steps=numbers["epsilon_timesteps"],
        )
        return {"epsilon": epsilon}
    size = _noise_size(numbers)
    stddev = _schedule(
        first=numbers["initial_scale"] * size,
        last=numbers["final_scale"] * size,
        start=numbers["random_timesteps"],
        steps=numbers["scale_timesteps"],
    )
    return _noise_settings(numbers, stddev)


def _per_worker_settings(kind: str, numbers: dict[str, float], runners: int) -> dict[str, Any]:
    """The first runner's level, and the `exploration_spread` that gives each other runner its level in RLlib.

    The rule for epsilon counts the runners from 0. That for noise counts them from 1, and scales the noise's size.
    """
    spread = float(_SPREAD)
    if kind.endswith("EpsilonGreedy"):
        settings: dict[str, Any] = {"epsilon": _BASE}
    else:
        first = _noise_size(numbers) * _BASE ** (1 + _SPREAD / max(runners - 1, 1))
        settings = _noise_settings(numbers, first)
        spread = _SPREAD * math.log(_BASE) / math.log(first) if 0 < first < 1 else 0.0
    if runners > 1:
        settings["exploration_spread"] = spread
    return settings


def _noise_size(numbers: dict[str, float]) -> float:
    if "stddev" in numbers:
        return numbers["stddev"]
    return numbers["ou_base_scale"] * numbers["ou_sigma"] * _ACTION_RANGE


def _noise_settings(numbers: dict[str, float], stddev: Any) -> dict[str, Any]:
    settings = {"exploration_stddev": stddev, "random_timesteps": round(numbers["random_timesteps"])}
    if "ou_theta" in numbers:
        settings["ou_theta"] = numbers["ou_theta"]
    return settings


def _schedule(first: float, last: float, start: float, steps: float) -> Any:
    first = float(f"{first:.12g}")
    last = float(f"{last:.12g}")
    start = round(start)
    if first == last:
        return first
    end = start + max(round(steps), 1)
    if start > 0:
        return [[0, first], [start, first], [end, last]]
    return [[0, first], [end, last]]
