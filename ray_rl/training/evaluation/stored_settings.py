"""The settings with which checkpoints play outside their runs: the stored ones, with the caller's laid over them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ray_rl.config import code, stored
from ray_rl.config.parse import evaluation_settings
from ray_rl.config.settings import ENV_SETTINGS, Settings
from ray_rl.core.errors import ConfigError, suggestion
from ray_rl.modules.module_spec import MODULE_SETTINGS
from ray_rl.resolver.reading import read_settings
from ray_rl.resolver.settings import is_available, resolve
from ray_rl.resolver.trust import Trust
from ray_rl.storage.checkpoint import Checkpoint

_ACTING = ("explore", "use_memory")
_FILMING = ("record_episodes", "record_fps", "record_select")
_RESOURCES = ("num_cpus_per_env_runner", "num_gpus_per_env_runner", "custom_resources_per_env_runner")
_OF_ACTORS = (*_RESOURCES, "sample_timeout_s", "actor_start_timeout_s")
_MAKING = ("make_env_once", "num_envs_per_env_runner")
_OF_THE_POOL = (*ENV_SETTINGS, *_MAKING, "seed", *_ACTING, "multiagent", *_FILMING, *_RESOURCES)
_OF_EPISODES = ("evaluation_scenarios", "evaluation_max_episode_steps", "info_metrics", "constraints")
_OF_THE_RUN = (*_OF_EPISODES, "self_play", "evaluation_num_env_runners", "local_mode")
_VIDEO_SETTINGS = ("render_env", "record_env", *_FILMING, "record_interval_s")
_OF_TRAINING = ("algorithm", "callbacks", "loggers", "checkpoint", "external_env")
_UNREAD = (*_OF_TRAINING, "baselines", "evaluation_scenarios", "local_mode")
_ADVICE = {
    "baselines": " Make each a contestant, which on the command line is --baseline NAME=module:name.",
    "episodes": " On the command line it is --episodes.",
    "evaluation_config": " Give its settings by themselves, as in explore=true.",
    "evaluation_duration": " Give episodes (--episodes).",
    "num_env_runners": " Give evaluation_num_env_runners.",
}
_UNSET = "left out"


class Conditions(NamedTuple):
    """What the checkpoints' runs agree on, beyond the first one's settings."""

    info_metrics: dict[str, Any]  # those of them all
    options: Sequence[Mapping[str, Any] | None]  # for `reset`, of each stored scenario. Empty if none has any
    limits: Mapping[str, Mapping[str, float]]  # of each checkpoint's costs, by contestant. These may differ


def refuse_idle(changes: Mapping[str, Any], *, on_actors: bool) -> None:
    """Refuse the changes that would have no effect."""
    taken = [name for name in (*_OF_THE_POOL, *_OF_THE_RUN, *MODULE_SETTINGS) if name not in _OF_ACTORS]
    for name in changes:
        if name in _OF_ACTORS and not on_actors:
            raise ConfigError(f"{name!r} has no effect without actors. Give evaluation_num_env_runners too.", name)
        if name not in (*taken, *_OF_ACTORS):
            advice = _ADVICE.get(name) or suggestion(name, [*taken, "episodes"]) or f" It takes: {', '.join(taken)}."
            raise ConfigError(f"{name!r} has no effect on evaluating a policy.{advice}", name)


def for_playing(saved: Checkpoint) -> Checkpoint:
    """If evaluation has another env, training's is not needed, and neither is its `env_config`.

    Its `constraints` become its limits, since a user's algorithm may have a setting of its own by that name.
    """
    settings = saved.settings | {"constraints": saved.cost_limits}
    pool = dict(settings["evaluation_config"])
    if pool.get("env", settings["env"]) == settings["env"]:
        return replace(saved, settings=settings)
    env = {"env": pool.pop("env"), "env_config": pool.pop("env_config", None) or {}}
    return replace(saved, settings=settings | env | {"evaluation_config": pool})


def pool_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the changes that go into `evaluation_config`."""
    pool = {name: value for name, value in changes.items() if name in _OF_THE_POOL}
    multiagent = pool.get("multiagent")
    if isinstance(multiagent, Mapping) and "policies" in multiagent:
        pool["multiagent"] = {key: value for key, value in multiagent.items() if key != "policies"}
        if not pool["multiagent"]:
            del pool["multiagent"]
    return pool


def settings_to_play(
    saved: Checkpoint | None, changes: Mapping[str, Any], pool: dict[str, Any], duration: int, trust: Trust
) -> Settings:
    """The stored settings with the changes, for rounds that have `pool` as their `evaluation_config`."""
    overrides = _of_the_run(changes)
    overrides["evaluation_duration"] = duration
    overrides["evaluation_duration_unit"] = "episodes"
    overrides["evaluation_parallel_to_training"] = False
    overrides["evaluation_config"] = pool
    if saved is None:
        return read_settings(overrides)

    _require_only_players(changes.get("multiagent"), saved)
    kept = _evaluation_part(saved, pool, trust)
    if "self_play" in changes:  # these opponents replace the stored ones
        kept |= {"self_play": None, "multiagent": {}}
    return read_settings(resolve(kept, overrides, trust, held=saved.policies))


def shared_conditions(runs: Mapping[str, Mapping[str, Any]], changes: Mapping[str, Any], trust: Trust) -> Conditions:
    """`runs` are the checkpoints' stored settings, by contestant. They must not differ in what `changes` leave open.

    Otherwise the order of the contestants would decide which of them plays at home.
    """
    settings = {name: _episode_settings(as_stored, changes, trust) for name, as_stored in runs.items()}
    found = {name: _deciding_values(own) for name, own in settings.items()}
    if "self_play" not in changes:
        for name, as_stored in runs.items():
            found[name]["self_play"] = as_stored["self_play"] is not None
    first, *others = found
    for other in others:
        for setting in {**found[first], **found[other]}:
            _require_equal(setting, {name: found[name].get(setting, _UNSET) for name in (first, other)})

    measured = {name: own.info_metrics | dict.fromkeys(own.cost_limits, "sum") for name, own in settings.items()}
    info_metrics: dict[str, Any] = {}
    for key in dict.fromkeys(key for own in measured.values() for key in own):
        reductions = {name: own[key] for name, own in measured.items() if key in own}
        _require_equal(f"info_metrics.{key}", reductions)
        info_metrics[key] = next(iter(reductions.values()))
    limits = {name: own.cost_limits for name, own in settings.items()}
    return Conditions(info_metrics, _options(settings[first]), limits)


def _of_the_run(changes: Mapping[str, Any]) -> dict[str, Any]:
    not_shared = (*_ACTING, *_VIDEO_SETTINGS, *MODULE_SETTINGS)
    return {name: value for name, value in changes.items() if name not in not_shared}


def _episode_settings(as_stored: Mapping[str, Any], changes: Mapping[str, Any], trust: Trust) -> Settings:
    """Only those that shape an episode, so that nothing else of the run's has to be trusted or given again."""
    names = (*ENV_SETTINGS, *_ACTING, *_OF_EPISODES)
    kept = {name: value for name, value in as_stored.items() if name in names}
    kept["evaluation_config"] = {name: value for name, value in as_stored["evaluation_config"].items() if name in names}
    given = {name: value for name, value in changes.items() if name in names}
    if "evaluation_scenarios" in given:
        given["evaluation_scenarios"] = None
    return read_settings(resolve(kept, _of_the_run(given) | {"evaluation_config": pool_changes(given)}, trust))


def _deciding_values(settings: Settings) -> dict[str, Any]:
    """By the name under which the caller would give each."""
    pool = evaluation_settings(settings)
    values = {"env": pool.env if isinstance(pool.env, str) else code.name_of(pool.env) or code.label(pool.env)}
    values |= {f"env_config.{key}": value for key, value in pool.env_config.items()}
    values |= {name: getattr(pool, name) for name in ("env_wrappers", "horizon", *_ACTING)}
    rest = {"evaluation_max_episode_steps": settings.evaluation_max_episode_steps}
    return stored.to_json(values | rest | {"evaluation_scenarios": _options(settings)})


def _options(settings: Settings) -> list[Mapping[str, Any] | None]:
    options = [item["options"] if isinstance(item, dict) else None for item in settings.evaluation_scenarios or ()]
    return options if any(options) else []


def _require_equal(setting: str, values: Mapping[str, Any]) -> None:
    (first, value), *others = values.items()
    for other, theirs in others:
        if theirs != value:
            raise ConfigError(
                f"the runs of {first!r} and {other!r} differ in {setting}, which is {value!s:.200} in one and "
                f"{theirs!s:.200} in the other. All contestants play under the same settings, so give {setting}.",
                setting,
            )


def _require_only_players(multiagent: Any, saved: Checkpoint) -> None:
    if not (isinstance(multiagent, Mapping) and "policies" in multiagent):
        return
    entries = multiagent["policies"]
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
    read = {*Settings.names()} - {*_UNREAD, *_VIDEO_SETTINGS, *MODULE_SETTINGS}
    settings = {name: value for name, value in saved.settings.items() if name in read}
    pool = {name: value for name, value in settings["evaluation_config"].items() if name not in _VIDEO_SETTINGS}
    rule = pool.pop("multiagent", settings["multiagent"]).get("policy_mapping_fn")
    if saved.agents and ("multiagent" in changes or not is_available("policy_mapping_fn", rule, trust)):
        rule = saved.agents
    entries = (settings["multiagent"]["policies"] or {}).items()
    named: dict[str, Any] = {name: entry if "scripted" in entry else {} for name, entry in entries}
    return settings | {"evaluation_config": pool, "multiagent": {"policies": named, "policy_mapping_fn": rule}}
