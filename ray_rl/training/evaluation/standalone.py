"""Evaluating a checkpoint in this process, with no learner, no Ray and no run folder."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray_rl.cluster import private
from ray_rl.cluster.placement import Placement, Reservation
from ray_rl.cluster.pool import LocalPool, PoolSpec, RetryLimits
from ray_rl.config.self_play import MAIN
from ray_rl.config.settings import ENV_SETTINGS, Settings
from ray_rl.core import EvaluationResult
from ray_rl.core.errors import ConfigError
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.envs.rendering import has_display
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.module_spec import MODULE_SETTINGS, ModuleSpec
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient, env_runner_factory
from ray_rl.resolver.policies import stored_module_spec
from ray_rl.resolver.reading import read_settings
from ray_rl.resolver.settings import is_available, resolve
from ray_rl.resolver.trust import Trust
from ray_rl.rllib.metrics_logger import MetricsLogger
from ray_rl.rllib.settings.translation import canonical
from ray_rl.storage import checkpoint
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.paths import path_to_write
from ray_rl.training.evaluation.dataset import keeping_episodes
from ray_rl.training.evaluation.round import EvaluationRound
from ray_rl.training.evaluation.schedule import weights_of
from ray_rl.training.plan.entries import naming_the_opponent
from ray_rl.training.plan.env_runners import plan_evaluation
from ray_rl.training.plan.stored_policies import stored_policy
from ray_rl.video.download import VideoDownloader
from ray_rl.video.sender import HOLD_S
from ray_rl.video.window import Screen

logger = logging.getLogger(__name__)

_PLAY_SETTINGS = (*ENV_SETTINGS, "seed", "explore", "use_memory", "multiagent", "num_envs_per_env_runner")
_POOL_SETTINGS = (*_PLAY_SETTINGS, "record_episodes", "record_fps", "record_select")
_VIDEO_SETTINGS = ("render_env", "record_env", "record_episodes", "record_fps", "record_select", "record_interval_s")


def evaluate_checkpoint(
    path: str | Path,
    changes: Mapping[str, Any],
    *,
    episodes: int | None = None,
    record: str | Path | None = None,
    render: bool = False,
    dataset: str | Path | None = None,
    trust_code: bool = False,
) -> EvaluationResult:
    """One round with the run's evaluation settings and `changes`. Only `record` and `render` render.

    `dataset` is a new folder in which to keep the episodes.
    """
    saved = checkpoint.read(path)
    changes = canonical(changes)
    saved = replace(saved, settings=_with_evaluations_env(saved.settings))
    if saved.settings["env"] is None and "env" not in changes:  # it learned from a dataset
        raise ConfigError("this checkpoint's run had no env. Give one to play, as in env=CartPole-v1.", "env")
    pool = _pool_changes(changes, saved)
    in_steps = not episodes and saved.settings["evaluation_duration_unit"] == "timesteps"
    episodes = episodes or saved.settings["evaluation_duration"]
    if record:
        pool.setdefault("record_episodes", 1 if in_steps or "record_select" in pool else episodes)
        pool.setdefault(
            "record_fps", saved.settings["evaluation_config"].get("record_fps", saved.settings["record_fps"])
        )
        pool["record_env"] = True
    pool["render_env"] = render

    settings = _settings(saved, changes, pool, episodes, Trust.NOTHING.or_all(trust_code))
    if "self_play" in changes:
        saved = _with_opponents(saved, settings)
    module_specs = _module_specs(saved, settings, changes, trust_code=trust_code)
    spec, _ = plan_evaluation(settings, module_specs, private.registered_env)
    if trained := saved.settings["multiagent"]["policies_to_train"]:
        unscored = {*spec.selection.unscored, *(module_specs.keys() - trained)}
        spec = replace(spec, selection=replace(spec.selection, unscored=unscored))
    if not (spec.use_memory or "use_memory" in changes):
        logger.warning("The run's evaluation_config has use_memory false. Add use_memory=true to play with memory.")
    if render:  # one episode at a time, so that all of them are seen
        spec = replace(spec, paced=True, num_envs=1)
    folder = _local_folder(record, "videos are recorded") if record else Path()
    if dataset is not None:
        spec = keeping_episodes(spec, _local_folder(dataset, "a dataset is written"))
    return _play(saved, spec, folder, episodes, in_steps=in_steps)


def _play(saved: Checkpoint, spec: EnvRunnerSpec, videos: Path, duration: int, *, in_steps: bool) -> EvaluationResult:
    in_driver = PoolSpec("evaluation runner", count=0, cpus=0)
    screen = Screen(present=has_display())
    placement = Placement(RetryLimits(None, 0), Reservation(), local=True)
    with ExitStack() as closing:
        factory = env_runner_factory(spec, in_driver, saved.iteration, placement, screen, closing)
        local = LocalPool(in_driver, factory)
        closing.callback(local.close)
        runners = EnvRunnerClient(local, spec, VideoDownloader(videos))
        result = EvaluationRound(runners, weights_of(saved), duration, MetricsLogger(), in_steps=in_steps).result()
        if spec.paced and screen.usable():
            time.sleep(HOLD_S)  # so that the last frame is seen
    return result


def _pool_changes(changes: dict[str, Any], saved: Checkpoint) -> dict[str, Any]:
    """Those of the changes that go into `evaluation_config`. Any that would have no effect is refused."""
    pool = {name: value for name, value in changes.items() if name in _POOL_SETTINGS}
    multiagent = pool.get("multiagent")
    if isinstance(multiagent, Mapping) and "policies" in multiagent:
        _require_only_players(multiagent["policies"], saved)
        pool["multiagent"] = {key: value for key, value in multiagent.items() if key != "policies"}
        if not pool["multiagent"]:
            del pool["multiagent"]
    if stray := changes.keys() - {*_POOL_SETTINGS, *MODULE_SETTINGS, "evaluation_max_episode_steps", "self_play"}:
        raise ConfigError(
            f"{min(stray)!r} has no effect on evaluating a checkpoint. It takes: {', '.join(_POOL_SETTINGS)}."
        )
    return pool


def _settings(
    saved: Checkpoint, changes: dict[str, Any], pool: dict[str, Any], duration: int, trust: Trust
) -> Settings:
    """The stored settings with the changes, for a round in this process that has `pool` as its `evaluation_config`."""
    not_shared = ("explore", "use_memory", *_VIDEO_SETTINGS, *MODULE_SETTINGS)
    overrides = {name: value for name, value in changes.items() if name not in not_shared}
    overrides["evaluation_duration"] = duration
    overrides["evaluation_num_env_runners"] = 0
    overrides["evaluation_parallel_to_training"] = False
    overrides["evaluation_config"] = pool
    kept = _evaluation_part(saved, pool, trust)
    if "self_play" in changes:  # these opponents replace the stored ones
        kept |= {"self_play": None, "multiagent": {}}
    return read_settings(resolve(kept, overrides, trust, held=saved.policies))


def _module_specs(
    saved: Checkpoint, settings: Settings, changes: dict[str, Any], *, trust_code: bool
) -> dict[str, ModuleSpec]:
    """Each policy's, checked against its weights. An opponent's own code is in its entry, and others' in `changes`."""
    opponents = settings.self_play.opponents if settings.self_play else {}
    module_specs = {}
    for name, state in saved.policies.items():
        given = opponents.get(name, changes)
        parts = {key: value for key, value in given.items() if key in MODULE_SETTINGS}
        module_specs[name] = stored_module_spec(state, parts, trust_code=trust_code)
    for name, weights in weights_of(saved).items():
        BatchPolicy(module_specs[name], None, training=False).check(weights)
    return module_specs


def _with_evaluations_env(settings: dict[str, Any]) -> dict[str, Any]:
    """If evaluation has another env, training's is not needed, and neither is its `env_config`."""
    pool = dict(settings["evaluation_config"])
    if pool.get("env", settings["env"]) == settings["env"]:
        return settings
    env = {"env": pool.pop("env"), "env_config": pool.pop("env_config", None) or {}}
    return settings | env | {"evaluation_config": pool}


def _local_folder(given: str | Path, what: str) -> Path:
    if not isinstance(folder := path_to_write(given), Path):
        raise ConfigError(f"{what} to a folder on this machine, not to {folder}.")
    return folder


def _with_opponents(saved: Checkpoint, settings: Settings) -> Checkpoint:
    """The checkpoint's own policy as `main`, and the stored opponents that the settings name."""
    self_play = settings.self_play
    if not (self_play and self_play.model_fields_set <= {"opponents"}):
        raise ConfigError("of self_play, only opponents has an effect on evaluating a checkpoint.", "self_play")
    if saved.default_policy is None:
        raise ConfigError(f"self_play.opponents is for a checkpoint of one policy, not of {list(saved.policies)}.")
    policies = {MAIN: saved.policies[saved.default_policy]}
    for name, entry in self_play.opponents.items():
        with naming_the_opponent(settings, name):
            if "checkpoint" in entry:
                policies[name] = stored_policy(name, entry)
    return replace(saved, policies=policies)


def _require_only_players(entries: Any, saved: Checkpoint) -> None:
    named = entries.items() if isinstance(entries, Mapping) else [(entries, None)]
    for name, entry in named:
        if str(name) in saved.policies or not isinstance(entry, Mapping) or set(entry) != {"scripted"}:
            raise ConfigError(
                f"multiagent.policies.{name} cannot be changed in evaluating a checkpoint. Only a policy that has no "
                "weights can be given, as `scripted`.",
                "multiagent",
            )


def _evaluation_part(saved: Checkpoint, changes: dict[str, Any], trust: Trust) -> dict[str, Any]:
    """The stored settings that evaluation reads. The stored table of agents replaces a mapping that is code."""
    read = {*Settings.names()} - {"algorithm", "callbacks", "loggers", "checkpoint", *_VIDEO_SETTINGS, *MODULE_SETTINGS}
    settings = {name: value for name, value in saved.settings.items() if name in read}
    pool = {name: value for name, value in settings["evaluation_config"].items() if name not in _VIDEO_SETTINGS}
    rule = pool.pop("multiagent", settings["multiagent"]).get("policy_mapping_fn")
    if saved.agents and ("multiagent" in changes or not is_available("policy_mapping_fn", rule, trust)):
        rule = saved.agents
    entries = (settings["multiagent"]["policies"] or {}).items()
    named: dict[str, Any] = {name: entry if "scripted" in entry else {} for name, entry in entries}
    return settings | {"evaluation_config": pool, "multiagent": {"policies": named, "policy_mapping_fn": rule}}
