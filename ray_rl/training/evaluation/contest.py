"""Planning an evaluation outside a run: one or more contestants, with no learner and no run folder.

The first checkpoint among them is the *host*. Its run gives the env, the agents' policies and any opponents.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from ray_rl.cluster import private
from ray_rl.cluster.connection import free_cpus
from ray_rl.config import code, limits, run_defaults
from ray_rl.config.contestants import PLAYER_FORMS, contestant_entry
from ray_rl.config.env_object import exists_once
from ray_rl.config.scenarios import is_a_list
from ray_rl.config.self_play import MAIN
from ray_rl.config.settings import Settings
from ray_rl.core import Weights
from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.core.scenario import Scenario
from ray_rl.env_runners.evaluation.contestant import Contestant
from ray_rl.env_runners.evaluation.scenarios import Purpose, Scenarios
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.sole import letting_go_on_error
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.module_spec import MODULE_SETTINGS, ModuleSpec
from ray_rl.policy import Policy
from ray_rl.resolver.policies import stored_module_spec
from ray_rl.resolver.trust import Trust
from ray_rl.rllib.settings.translation import canonical
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.choice import Choice, read_quietly
from ray_rl.storage.paths import path_to_write
from ray_rl.training.evaluation import stored_settings
from ray_rl.training.evaluation.dataset import keeping_episodes
from ray_rl.training.evaluation.schedule import weights_of
from ray_rl.training.evaluation.stored_settings import Conditions
from ray_rl.training.plan.contestants import plan_contestant
from ray_rl.training.plan.entries import naming_the_opponent
from ray_rl.training.plan.env_info import inspect_evaluation_env
from ray_rl.training.plan.env_runners import plan_evaluation
from ray_rl.training.plan.stored_policies import stored_policy

logger = logging.getLogger(__name__)

EPISODES = 100  # of a comparison, unless it is told
_MOST_RUNNERS = 16  # that are started unasked. An actor takes about as long to start as many episodes do to play

Entry = dict[str, Any]  # from `contestant_entry`


@dataclass(frozen=True)
class Request:
    """What the caller asks for, besides settings."""

    episodes: int | None = None
    runs_own_duration: bool = False  # without `episodes`, play as long as one of the host's rounds does
    may_use_cluster: bool = False  # start actors unasked, if Ray is connected
    record: str | Path | None = None  # the folder for videos of the episodes
    render: bool = False
    dataset: str | Path | None = None  # a new folder in which to keep the episodes
    replays: bool = False  # some episodes will be played again, to be filmed
    trust_code: bool = False


@dataclass(frozen=True)
class Contest:
    settings: Settings
    spec: EnvRunnerSpec
    weights: dict[str, Weights]  # of the pool's own policies
    contestants: dict[str, Contestant | None]  # None stands for the pool's own policies
    sources: dict[str, str]  # what each contestant is
    limits: dict[str, Mapping[str, float]]  # that each contestant's costs are shown against
    scenarios: Scenarios
    duration: int
    in_steps: bool
    videos: Path | None  # where episodes are recorded as they are scored
    notes: list[str]  # what the caller did not ask for, but needs to know to read the scores


class _Host(NamedTuple):
    name: str
    saved: Checkpoint


@letting_go_on_error()
def plan_contest(given: Mapping[str, Any], changes: Mapping[str, Any], request: Request) -> Contest:
    """`given` are the contestants by name, in any form. `changes` are settings."""
    changes = canonical(changes)
    if changes.get("seed") is None:  # the runs' own seeds play no part
        changes["seed"] = 0
    trust = Trust.NOTHING.or_all(request.trust_code)
    entries = contestant_entries(given, changes)
    checkpoints, choices, host, runs = _read(entries, changes)
    saved = host.saved if host else None

    duration, in_steps = _duration(saved, changes, request)
    as_stored = saved.settings | saved.settings["evaluation_config"] if saved else {}
    if exists_once(as_stored | changes):
        request = replace(request, may_use_cluster=False)
    changes = _with_runners(changes, duration, request)
    pool = _pool(saved, changes, request, 1 if in_steps else duration)
    settings = stored_settings.settings_to_play(saved, changes, pool, duration, trust)
    conditions = Conditions(settings.info_metrics, (), {})
    if runs:
        conditions = stored_settings.shared_conditions(runs, changes, trust)
        costs = {key: limit for own in conditions.limits.values() for key, limit in own.items()}
        settings = settings.model_copy(update={"info_metrics": conditions.info_metrics, "constraints": costs})
    if conditions.options and not (request.episodes or request.runs_own_duration):  # each of them equally often
        duration = math.ceil(duration / len(conditions.options)) * len(conditions.options)

    env = inspect_evaluation_env(settings, private.registered_env)
    if host:
        spec, weights = _hosts_pool(host, entries[host.name], settings, changes, env, request)
    else:
        spec, weights = _vacant_pool(settings, env), {}
    if request.render:  # one episode at a time, so that all of them are seen
        spec = replace(spec, paced=True, num_envs=1)

    contestants: dict[str, Contestant | None] = {}
    for name, entry in entries.items():
        if host and name == host.name and "policy_id" not in entry:
            own = Contestant(name, spec.module_specs, weights, spec.scripted, spec.policy_mapping)
            contestants[name] = own if len(entries) > 1 else None
            continue
        planned = plan_contestant(
            name,
            entry,
            settings,
            spec,
            env,
            saved=checkpoints.get(name),
            trust_code=request.trust_code,
            setting="contestants",
        )
        _require_the_given_mapping(planned, spec, pool)
        contestants[name] = planned

    videos = local_folder(request.record, "videos are recorded") if request.record else None
    if request.dataset is not None:
        if list(contestants.values()) != [None]:
            raise ConfigError("a dataset holds the episodes of one checkpoint, so give one, and no baseline.")
        spec = keeping_episodes(spec, local_folder(request.dataset, "a dataset is written"))
    return Contest(
        settings=settings,
        spec=spec,
        weights=weights,
        contestants=contestants,
        sources={name: str(choices.get(name) or player_name(entry["scripted"])) for name, entry in entries.items()},
        limits={name: _limits_of(name, settings, conditions) for name in entries},
        scenarios=_scenarios(spec, conditions),
        duration=duration,
        in_steps=in_steps,
        videos=videos,
        notes=_notes(spec, conditions, several=len(entries) > 1),
    )


def local_folder(given: str | Path, what: str) -> Path:
    if not isinstance(folder := path_to_write(given), Path):
        raise ConfigError(f"{what} to a folder on this machine, not to {folder}.")
    return folder


def contestant_entries(given: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Entry]:
    """Code for a model that is given as a setting is for every checkpoint that has none in its own entry."""
    if not (isinstance(given, Mapping) and given):
        example = '{"new": "runs/a", "chance": "random"}'
        raise ConfigError(f"contestants should map a name to each, as in {example}, not {given!r:.60}.")
    parts = {key: value for key, value in changes.items() if key in MODULE_SETTINGS}
    entries = {}
    for name, contestant in given.items():
        if not (isinstance(name, str) and name.strip()):
            raise ConfigError(f"a contestant's name should be text, not {name!r:.60}.")
        try:
            entry = contestant_entry(contestant, name)
        except ValueError as error:
            raise ConfigError(f"contestants {error}.") from None
        entries[name] = parts | entry if "checkpoint" in entry else entry
    if parts and not any("checkpoint" in entry for entry in entries.values()):
        raise ConfigError(f"{min(parts)!r} has no effect, since no contestant is a checkpoint.", min(parts))
    return entries


def read_contestant(name: str, entry: Entry) -> tuple[Checkpoint, Choice]:
    """Any text that names no player is taken for a path, so a mistyped player fails here."""
    try:
        return read_quietly(entry["checkpoint"], entry.get("policy_id"))
    except CheckpointError as error:
        if entry["checkpoint"] == name:
            raise
        raise CheckpointError(f"the contestant {name!r}: {error} A contestant is a Policy, {PLAYER_FORMS}.") from None


def _read(
    entries: Mapping[str, Entry], changes: Mapping[str, Any]
) -> tuple[dict[str, Checkpoint], dict[str, Choice], _Host | None, dict[str, Any]]:
    """The checkpoints, why each was chosen, the host, and the settings of those that will have an env.

    Each is read only here, since a run that is still going may replace it.
    """
    checkpoints = {}
    choices = {}
    host = None
    runs = {}
    for name, entry in entries.items():
        if "checkpoint" not in entry:
            continue
        checkpoints[name], choices[name] = read_contestant(name, entry)
        saved = stored_settings.for_playing(checkpoints[name])
        if saved.settings["env"] is not None or "env" in changes:
            host = host or _Host(name, saved)
            runs[name] = saved.settings
    if host is None and "env" not in changes:
        cause = (
            "this checkpoint's run had no env" if choices else "no contestant is a checkpoint, so the env is unknown"
        )
        raise ConfigError(f"{cause}. Give one to play, as in env=CartPole-v1, or a log as input.", "env")
    return checkpoints, choices, host, runs


def _duration(saved: Checkpoint | None, changes: Mapping[str, Any], request: Request) -> tuple[int, bool]:
    """How long each contestant plays, and whether that is in steps."""
    episodes = request.episodes
    most = limits.SETTINGS["evaluation_duration"]
    if episodes is not None and (isinstance(episodes, bool) or not (isinstance(episodes, Integral) and episodes > 0)):
        raise ConfigError(f"episodes should be a whole number from 1, not {episodes!r:.60}.")
    if episodes and episodes > most:
        raise ConfigError(f"episodes is {episodes:,}, and the limit is {most:,}.")

    listed: Any = changes.get("evaluation_scenarios")
    if is_a_list(listed) and 0 < len(listed) <= most:
        if episodes not in (None, len(listed)):
            raise ConfigError(
                f"episodes is {episodes}, but evaluation_scenarios lists {len(listed)}. Each is played once, so leave "
                "out episodes.",
                "evaluation_scenarios",
            )
        return len(listed), False
    if episodes is None and saved and request.runs_own_duration:
        return saved.settings["evaluation_duration"], saved.settings["evaluation_duration_unit"] == "timesteps"
    return int(episodes or EPISODES), False


def _with_runners(changes: dict[str, Any], episodes: int, request: Request) -> dict[str, Any]:
    """Unasked, there is an actor for each free CPU, as long as each has an episode for all of its envs."""
    count = 0
    in_this_process = request.dataset is not None or request.render
    if request.may_use_cluster and not (in_this_process or changes.get("local_mode")):
        count = min(free_cpus(), math.ceil(episodes / run_defaults.ENVS_PER_RUNNER), _MOST_RUNNERS)
    changes = {"evaluation_num_env_runners": count} | changes
    if in_this_process and changes["evaluation_num_env_runners"]:
        option = "--render shows" if request.render else "--dataset keeps"
        problem = f"{option} the episodes that this process plays, so leave out evaluation_num_env_runners."
        raise ConfigError(problem, "evaluation_num_env_runners")
    stored_settings.refuse_idle(changes, on_actors=bool(changes["evaluation_num_env_runners"]))
    return changes


def _pool(saved: Checkpoint | None, changes: Mapping[str, Any], request: Request, episodes: int) -> dict[str, Any]:
    """The `evaluation_config`. Only the request makes it render."""
    pool = stored_settings.pool_changes(changes)
    pool["render_env"] = request.render
    if request.record:
        pool.setdefault("record_episodes", 1 if "record_select" in pool else episodes)
    elif request.replays and (idle := pool.keys() & {"record_episodes", "record_select"}):
        raise ConfigError(f"{min(idle)!r} has no effect on the page's videos. It is for --record.", min(idle))
    if request.record or request.replays:
        pool["record_env"] = True
        if saved:
            frame_rate = saved.settings["evaluation_config"].get("record_fps", saved.settings["record_fps"])
            pool.setdefault("record_fps", frame_rate)
    return pool


def _hosts_pool(
    host: _Host, entry: Entry, settings: Settings, changes: Mapping[str, Any], env: EnvInfo, request: Request
) -> tuple[EnvRunnerSpec, dict[str, Weights]]:
    saved = host.saved
    if "self_play" in changes:
        saved = _with_opponents(saved, settings)
    weights = weights_of(saved)
    module_specs = _module_specs(saved, settings, entry, trust_code=request.trust_code)
    for name, own in weights.items():
        BatchPolicy(module_specs[name], None, training=False).check(own)

    spec, _ = plan_evaluation(settings, module_specs, private.registered_env, env)
    if trained := saved.settings["multiagent"]["policies_to_train"]:
        unscored = {*spec.selection.unscored, *(module_specs.keys() - trained)}
        spec = replace(spec, selection=replace(spec.selection, unscored=unscored))
    if not (spec.use_memory or "use_memory" in changes):
        logger.warning("The run's evaluation_config has use_memory false. Add use_memory=true to play with memory.")
    return spec, weights


def _vacant_pool(settings: Settings, env: EnvInfo) -> EnvRunnerSpec:
    """One with no networks of its own."""
    for name, entry in settings.policy_entries.items():
        if entry.keys() - {"scripted"}:
            raise ConfigError(
                f"no contestant is a checkpoint, so the policy {name!r} can only be scripted, or be left empty for the "
                f"contestants to play. It has {min(entry.keys() - {'scripted'})!r}."
            )
    spec, _ = plan_evaluation(settings, {}, private.registered_env, env)
    return spec


def _module_specs(saved: Checkpoint, settings: Settings, entry: Entry, *, trust_code: bool) -> dict[str, ModuleSpec]:
    """An opponent's own code is in its entry, and the others' in the host's."""
    opponents = settings.self_play.opponents if settings.self_play else {}
    module_specs = {}
    for name, state in saved.policies.items():
        parts = {key: value for key, value in opponents.get(name, entry).items() if key in MODULE_SETTINGS}
        module_specs[name] = stored_module_spec(state, parts, trust_code=trust_code)
    return module_specs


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


def _require_the_given_mapping(contestant: Contestant, spec: EnvRunnerSpec, pool: Mapping[str, Any]) -> None:
    """A checkpoint of several policies keeps its own choice of one for each agent."""
    if "multiagent" in pool and contestant.weights and contestant.policy_mapping is not spec.policy_mapping:
        raise ConfigError(
            f"the contestant {contestant.name!r} gives its agents other policies than multiagent.policy_mapping_fn "
            "does. Leave that out, or evaluate the checkpoints one at a time.",
            "multiagent",
        )


def _limits_of(name: str, settings: Settings, conditions: Conditions) -> Mapping[str, float]:
    """Those of its own run, and any other on which the runs that have it agree."""
    runs = conditions.limits.values()
    agreed = {
        key: limit for key, limit in settings.cost_limits.items() if all(own.get(key, limit) == limit for own in runs)
    }
    return {**agreed, **conditions.limits.get(name, {})}


def _scenarios(spec: EnvRunnerSpec, conditions: Conditions) -> Scenarios:
    """Those that the caller lists, or else ones that no run has met."""
    if spec.scenarios.listed:
        return spec.scenarios
    with_options = tuple(Scenario(0, options) for options in conditions.options)
    return Scenarios(spec.seed, with_options).fresh(Purpose.COMPARING)


def player_name(player: Any) -> str:
    if isinstance(player, partial):
        player = player.func
    return "a Policy" if isinstance(player, Policy) else code.name_of(player) or code.label(player)


def _notes(spec: EnvRunnerSpec, conditions: Conditions, *, several: bool) -> list[str]:
    notes = []
    if conditions.options:
        notes.append("The scenarios have the options of the run's evaluation_scenarios, in turn, with new seeds.")
    in_play = {name for names in spec.policies_of.values() for name in names}
    if several and (staying := sorted(in_play.intersection(spec.selection.unscored))):
        notes.append(
            f"Every contestant played with the same {', '.join(staying)}, whose rewards are not in the return."
        )
    return notes
