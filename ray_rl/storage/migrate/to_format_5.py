"""From format 4, which version 0.2 wrote, to format 5."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy

from ray_rl.core import tree
from ray_rl.core.errors import DamagedFile
from ray_rl.storage.migrate.documents import MALFORMED, Document, has_falling_default, with_own_rates
from ray_rl.storage.schemas import Manifest, RunFile

CheckpointBeside = Callable[[str], Document]  # the manifest of a run's `latest` or `best`, in format 4

# A user's algorithm is not imported, so its kind is told by the settings that only that kind has.
Kind = tuple[str, ...]
_EVERY: Kind = ()
_ON_POLICY = ("num_epochs", "value_warmup_timesteps")
_REPLAY = ("prioritized_replay", "buffer_size")
_MARWIL = ("validation_fraction", "advantage_scale", "normalize_rewards")
_PPO = (*_ON_POLICY, "clip_param", "kl_cutoff_coeff")
_DQN = (*_REPLAY, "double_q", "dueling", "td_error_loss_fn")
_CRITICS = ("actor_lr", "critic_lr", "use_huber", "huber_threshold")
_SAC = (*_CRITICS, "initial_alpha", "discrete_entropy_share")

_ADDED_TO_MODEL = {"layer_norm": False}
_CHANGED_IN_MODEL = {"log_std_init": 0.0}
_PLAIN_REWARDS = {"center_rewards": False, "clip_reward_outliers": False}
# The settings that format 4 lacks, with the values that do what it did.
_ADDED: dict[Kind, Document] = {
    _EVERY: {"model": _ADDED_TO_MODEL, "self_play": {"first_self_share": 0}, "confirm_best": False},
    _ON_POLICY: _PLAIN_REWARDS | {"log_std_lr_scale": 1, "overlap_sampling": False},
    _MARWIL: _PLAIN_REWARDS,
    _REPLAY: _PLAIN_REWARDS | {"normalize_rewards": False, "hindsight": None},
    _PPO: {"lr_kl_target": None, "noise_correlation": 0},
    _DQN: {"advantage_learning": 0},
    _CRITICS: {"action_overshoot": 0},
    _SAC: {"policy_delay": 1, "entropy_per_entry": -1},
}
# Those that it lacks too, and that do nothing until they are given.
_UNUSED: Document = {
    "evaluation_scenarios": None,
    "baselines": {},
    "info_metrics": {},
    "constraints": {},
    "curiosity": None,
    "external_env": None,
    "make_env_once": False,
    "observation_space": None,
    "action_space": None,
}
# The defaults of version 0.2 that have changed. Format 4 has their values, but not whether the user gave them.
_CHANGED: dict[Kind, Document] = {
    _EVERY: {"observation_filter": "NoFilter", "model": _CHANGED_IN_MODEL},
    _ON_POLICY: {"adam_epsilon": 1e-5},
    _PPO: {"gamma": 0.99, "entropy_coeff": 0.0, "lambda": 0.95, "num_epochs": None},
    _DQN: {"n_step": 1, "prioritized_replay": True, "target_network_update_freq": 500, "td_error_loss_fn": "huber"},
    _SAC: {"train_batch_size": 256, "n_step": 1, "adam_epsilon": 1e-5, "initial_alpha": 1.0},
}
_ADDED_TO_POLICY = {
    "blueprint": {"heads": {"overshoot": 0.0}, "settings": {"model": _ADDED_TO_MODEL}},
    "learner": {
        "reward_scale": {
            "centred": False,
            "mean": 0.0,
            "termination_rate": 0.0,
            "baseline": 0.0,
            "highest": [],
            "lowest": [],
            "longest_episode": 0,
            "fixed_horizon": False,
        },
    },
}
_FALLING_LR = [[0, 1e-3], [50_000, 3e-4]]


def upgraded(document: Document, schema: type, checkpoint_beside: CheckpointBeside) -> Document:
    if schema is Manifest:
        return _manifest(document)
    if schema is RunFile:
        return _run_file(document, checkpoint_beside)
    return document


def former_defaults(settings: Document) -> Document:
    """Those of a run's stored settings that version 0.2 filled in by itself, and that a new run would not get.

    There are none unless the run has that version's value for each setting that was added since. CrossQ had its own
    `policy_delay` already, and `confirm_best` does not change what is learned.
    """
    values = tree.flatten(settings)
    added = tree.flatten(_of_its_kinds(_ADDED, settings))
    telling = added.keys() - {"policy_delay", "confirm_best", "overlap_sampling"}
    if any(values.get(path) != added[path] for path in telling):
        return {}
    former = added | tree.flatten(_of_its_kinds(_CHANGED, settings))
    if _may_have_falling_lr(settings):
        former["lr"] = _FALLING_LR
        former |= {f"multiagent/policies/{name}/lr": _FALLING_LR for name in settings["multiagent"]["policies"] or ()}
    return tree.unflatten({path: values[path] for path in former if path in values and values[path] == former[path]})


def _is_of(kind: Kind, settings: Document) -> bool:
    return all(name in settings for name in kind)


def _of_its_kinds(table: dict[Kind, Document], settings: Document) -> Document:
    values: Document = {}
    for kind, own in table.items():
        if _is_of(kind, settings):
            values = tree.merge(values, deepcopy(own))
    if not settings["self_play"]:
        values.pop("self_play", None)
    return values


def _completed(settings: Document) -> Document:
    settings = tree.merge(deepcopy(_UNUSED) | _of_its_kinds(_ADDED, settings), settings)
    if "input" in settings or _is_of(_REPLAY, settings):
        settings = {"input": None, "input_columns": {}} | settings
    if settings["gym_env_vectorize_mode"] == "async":  # which did what `sync` does
        settings["gym_env_vectorize_mode"] = "sync"
    if settings["checkpoint"]:  # a model setting that was at its default left the checkpoint's as it was
        left_out = {name: None for name, value in _CHANGED_IN_MODEL.items() if settings["model"][name] == value}
        settings = tree.merge(settings, {"model": left_out})
    elif policies := settings["multiagent"]["policies"]:
        completed = {name: _completed_entry(entry) for name, entry in policies.items()}
        settings = tree.merge(settings, {"multiagent": {"policies": completed}})
    return settings


def _completed_entry(entry: Document) -> Document:
    """A policy that has an `rl_module` of its own, if only null, inherits nothing of the run's model."""
    if "rl_module" not in entry or "checkpoint" in entry:
        return entry
    return entry | {"model": _ADDED_TO_MODEL | _CHANGED_IN_MODEL | (entry.get("model") or {})}


def _manifest(manifest: Document) -> Document:
    return manifest | {
        "settings": _completed(_with_falling_lr(manifest["settings"], manifest)),
        "progress": _progress(manifest["progress"]),
        "policies": [_policy(entry) for entry in manifest["policies"]],
        "pool": [_policy(entry) for entry in manifest["pool"]],
    }


def _progress(progress: Document) -> Document:
    """Format 4 has no episode's info metrics."""
    return progress | {"recent": [[*episode, None] for episode in progress["recent"]]}


def _policy(entry: Document) -> Document:
    return tree.merge(deepcopy(_ADDED_TO_POLICY), entry)


def _run_file(run: Document, checkpoint_beside: CheckpointBeside) -> Document:
    return run | {"settings": _completed(_with_the_runs_falling_lr(run, checkpoint_beside))}


def _with_the_runs_falling_lr(run: Document, checkpoint_beside: CheckpointBeside) -> Document:
    """A checkpoint shows each policy's spaces. Without one, the run's list of the values that it used has to do."""
    settings = run["settings"]
    if not _may_have_falling_lr(settings):
        return settings
    for name in ("latest", "best"):
        with suppress(DamagedFile, *MALFORMED):
            return _with_falling_lr(settings, checkpoint_beside(name))
    used = run["used"].get("lr")
    if used == _FALLING_LR:
        return settings | {"lr": used}
    if isinstance(used, dict) and settings["multiagent"]["policies"]:
        rates = {name: rate for name, rate in used.items() if rate == _FALLING_LR}
        return with_own_rates(settings, rates, {})
    return settings


def _may_have_falling_lr(settings: Document) -> bool:
    """PPO had it, with any algorithm that extends PPO but not APPO."""
    return _is_of(_PPO, settings) and "vtrace" not in settings


def _with_falling_lr(settings: Document, manifest: Document) -> Document:
    """The schedule becomes the run's `lr` if all its learning policies have it, so that a new `lr` replaces it."""
    if not _may_have_falling_lr(settings):
        return settings
    entries = settings["multiagent"]["policies"] or {}
    left_out = {}
    for entry in manifest["policies"]:
        name = entry["id"]
        if _is_trained(settings, name) and entries.get(name, {}).get("lr", settings["lr"]) is None:
            left_out[name] = entry["blueprint"]
    falling = [name for name, blueprint in left_out.items() if has_falling_default(blueprint)]
    if not falling:
        return settings
    if len(falling) == len(left_out) and not any("lr" in entries.get(name, {}) for name in falling):
        return settings | {"lr": deepcopy(_FALLING_LR)}
    return with_own_rates(settings, {name: deepcopy(_FALLING_LR) for name in falling}, manifest)


def _is_trained(settings: Document, policy: str) -> bool:
    if settings["self_play"]:
        return policy == "main"
    trained = settings["multiagent"]["policies_to_train"]
    return trained is None or policy in trained
