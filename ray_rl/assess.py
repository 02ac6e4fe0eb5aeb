"""Evaluating a checkpoint in this process, with no learner, no Ray and no run folder."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from ray_rl import tree
from ray_rl.cluster import private
from ray_rl.cluster.placement import Placement
from ray_rl.cluster.pool import Role
from ray_rl.config import stored
from ray_rl.config.aliases import canonical
from ray_rl.config.settings import RunnerSettings
from ray_rl.errors import ConfigError
from ray_rl.evaluation.round import Round
from ray_rl.evaluation.schedule import weights_of
from ray_rl.modules.bundle import Blueprint
from ray_rl.plan import evaluation_spec, read_settings
from ray_rl.runners.group import RunnerGroup
from ray_rl.runs import checkpoint
from ray_rl.runs.results import Result

_RECORDING = ("record_env", "record_episodes", "record_fps", "record_interval_s")


def assess(
    path: Path, changes: Mapping[str, Any], *, episodes: int | None, record: Path | None, trust_code: bool
) -> Result:
    """One round with the run's evaluation settings and `changes`. It records only if `record` names a folder."""
    saved, changes = checkpoint.read(path), canonical(changes)
    pool = {name: value for name, value in changes.items() if name in RunnerSettings.model_fields}
    if stray := changes.keys() - pool.keys() - {"evaluation_max_episode_steps"}:
        raise ConfigError(f"{min(stray)!r} has no effect on evaluating a checkpoint.")
    episodes = episodes or saved.settings["evaluation_duration"]
    if record:
        pool = {"record_episodes": episodes} | pool | {"record_env": True}
    elif "record_env" in pool:
        raise ConfigError("name the folder for videos with --record.")

    settings = {name: value for name, value in saved.settings.items() if name not in _RECORDING}
    settings["evaluation_config"] = {k: v for k, v in settings["evaluation_config"].items() if k not in _RECORDING}
    here = {"evaluation_duration": episodes, "evaluation_num_env_runners": 0, "evaluation_parallel_to_training": False}
    shared = {name: value for name, value in changes.items() if name not in ("explore", *_RECORDING)}
    config = stored.from_json(settings, tree.merge(shared | here, {"evaluation_config": pool}), trust_code=trust_code)
    blueprints = {
        name: Blueprint.from_json(state.blueprint, {}, trust_code=trust_code) for name, state in saved.policies.items()
    }
    spec = evaluation_spec(read_settings(config), blueprints, private.registered_env)
    with closing(RunnerGroup(spec, Role("evaluation runner", 0, 0), Placement(local=True))) as runners:
        runners.start(saved.iteration, (record or Path()).absolute())
        return Round(runners, weights_of(saved), episodes).result()
