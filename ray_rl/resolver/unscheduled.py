"""Settings that only evaluation reads, in a run that would never evaluate."""

from collections.abc import Mapping
from typing import Any

from ray_rl.algorithms import find_algorithm
from ray_rl.config.needs import never
from ray_rl.config.offline import DatasetSettings
from ray_rl.config.values import comparable

_SCHEDULED_EVALUATION = never("an evaluation_interval")
_SCHEDULED_PLAY = never("an evaluation_interval", "only evaluation plays")


def refuse_unscheduled_evaluation(config: Mapping[str, Any]) -> None:
    """For the CLI and Tune, where nobody can call `evaluate()`. An interval of 0 turns evaluation off on purpose."""
    if config.get("evaluation_interval") is not None:
        return
    pool = config.get("evaluation_config") or {}
    for name in ("record_env", "render_env"):
        if comparable(pool.get(name)):
            raise _SCHEDULED_EVALUATION.refusal(f"evaluation_config.{name}")
        if comparable(config.get(name)) and _trains_without_envs(config):
            raise _SCHEDULED_PLAY.refusal(name)
    if config.get("record_select", "first") not in ("first", ["first"]):
        raise _SCHEDULED_EVALUATION.refusal("record_select")
    if config.get("evaluation_scenarios") is not None:
        raise _SCHEDULED_EVALUATION.refusal("evaluation_scenarios")
    if config.get("baselines"):
        raise _SCHEDULED_EVALUATION.refusal("baselines")
    self_play = config.get("self_play")
    if isinstance(self_play, Mapping) and self_play.get("opponents"):
        raise _SCHEDULED_EVALUATION.refusal("self_play.opponents")


def _trains_without_envs(config: Mapping[str, Any]) -> bool:
    if not config.get("input"):
        return False
    return issubclass(find_algorithm(config.get("algorithm", "PPO")).settings_type, DatasetSettings)
