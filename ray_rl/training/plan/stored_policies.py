"""Finding the stored state that a policy starts from, and checking that it fits the run."""

import os
from dataclasses import replace
from typing import Any

from ray_rl.config import code, stored
from ray_rl.config.model import ModelSettings
from ray_rl.config.model_defaults import conv_filters
from ray_rl.config.settings import Settings
from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.envs.factory import EnvInfo
from ray_rl.modules.heads import Heads
from ray_rl.modules.module_spec import ModuleSpec, conversions_of, env_needs_of, heads_of, space_mismatch
from ray_rl.storage.checkpoint import Checkpoint, PolicyState
from ray_rl.storage.choice import read_chosen
from ray_rl.training.plan.entries import Entry

# The model's settings that change what its weights mean, but not their shapes.
_FIXED_BY_TRAINING = (
    *(name for name in ModelSettings.model_fields if name.endswith("_activation")),
    "conv_filters",
    "max_image_size",
    "log_std_init",
    "critic_input",
    "critic_only_keys",
)


def entry_for_the_runs_checkpoint(settings: Settings) -> Entry:
    """One that loads `checkpoint`, with whatever the run says about the model laid over the stored one."""
    model = {name: getattr(settings.model, name) for name in settings.model.given(*settings.model.names())}
    own_module = {name: getattr(settings, name) for name in settings.given("rl_module", "rl_module_config")}
    return {"checkpoint": settings.checkpoint, "model": model, **own_module}


def start_of(name: str, entry: Entry, start: Checkpoint | None, *, has_own_checkpoint: bool) -> PolicyState | None:
    """The run's own checkpoint comes first, unless the policy's entry has since been pointed at another one."""
    if start and name in start.policies:
        before = _stored_entry(start, name)
        same_checkpoint = same_place(entry.get("checkpoint"), before.get("checkpoint"))
        same_policy = entry.get("policy_id") == before.get("policy_id")
        if not has_own_checkpoint or (same_checkpoint and same_policy):
            return start.policies[name]
    if "checkpoint" in entry:
        return stored_policy(name, entry)
    if start:
        raise CheckpointError(f"the checkpoint has the policies {list(start.policies)}, but no {name!r}.")
    return None


def _stored_entry(start: Checkpoint, name: str) -> Entry:
    self_play = start.settings["self_play"] or {}
    entries = start.settings["multiagent"]["policies"] or self_play.get("opponents", {})
    return entries.get(name, {})


def stored_policy(name: str, entry: Entry) -> PolicyState:
    """The one that a policy's `checkpoint` and `policy_id` name."""
    saved, _ = read_chosen(entry["checkpoint"], entry.get("policy_id"))
    policies = saved.policies | saved.pool
    wanted = entry.get("policy_id", saved.default_policy or name)
    if wanted not in policies:
        raise ConfigError(f"the policy_id of {name!r} should be one of {list(policies)}.", "multiagent")
    return policies[wanted]


def same_place(one: Any, other: Any) -> bool:
    """Whether two settings name one checkpoint, however they spell its path. Either may be as it was stored."""
    paths = [stored.decode(one), stored.decode(other)]
    if not all(paths):
        return False
    first, second = (os.path.realpath(os.path.expanduser(path)) for path in paths)
    return first == second


def require_all_kept(settings: Settings, start: Checkpoint, policies: list[str]) -> None:
    """A run goes on with every policy of its checkpoint. Only self-play may change its opponents."""
    dropped = start.policies.keys() - policies
    if not dropped or (settings.self_play and start.pool):
        return
    message = f"the checkpoint has the policy {min(dropped)!r}, but this run has only {policies}."
    if settings.self_play:
        message += " To start self-play from its weights, make a new run with checkpoint=PATH."
    raise CheckpointError(message)


def require_same_spaces(state: PolicyState, observations: Any, actions: Any, env: EnvInfo) -> None:
    conversions = conversions_of(state.module_spec)
    trained_on = (conversions["observation_space"], conversions["action_space"])
    if problem := space_mismatch(trained_on, (observations, actions), "the checkpoint", env.source.name):
        raise ConfigError(f"{problem}.", "env")


def with_stored_env_needs(module_spec: ModuleSpec, state: PolicyState, settings: Settings, env: EnvInfo) -> ModuleSpec:
    """Wrappers whose absence the policy could not notice must be given again, or declined."""
    module_spec = replace(module_spec, **env_needs_of(state.module_spec))
    if module_spec.unseen_wrappers and "env_wrappers" not in settings.model_fields_set:
        raise ConfigError(
            f"the checkpoint's policy learned behind env_wrappers ({', '.join(module_spec.wrappers.names)}), and would "
            f"act wrongly without {' or '.join(module_spec.unseen_wrappers)}. Give them here too, or give "
            f"env_wrappers: [] if {env.source.name} needs none.",
            "env_wrappers",
        )
    return module_spec


def require_same_heads(name: str, state: PolicyState, wanted: Heads, algorithm: Any) -> None:
    heads = heads_of(state.module_spec)
    if heads == wanted:
        return
    has = f"the network of another algorithm than {code.label(algorithm)}. Such a policy can only be a frozen one"
    ours = wanted.settings()
    if ours and heads.policy == wanted.policy and heads.layer_norm == wanted.layer_norm:
        differing = [f"{key}: {value}".lower() for key, value in heads.settings().items() if ours.get(key) != value]
        if differing:
            has = f"other heads. To train it, set {', '.join(differing)}"
    raise ConfigError(f"the checkpoint's policy {name!r} has {has}.", "algorithm")


def require_same_model(module_spec: ModuleSpec, state: PolicyState) -> None:
    """Refuse the changes to a model that keep its weights' shapes but not what they mean.

    Writing a default out, as `trainer.config` does, is no change.
    """
    before = state.module_spec["settings"]["model"]
    for name in _FIXED_BY_TRAINING:
        now = stored.to_json(getattr(module_spec.model, name))
        if now == before[name]:
            continue
        as_trained = replace(module_spec, model=module_spec.model.model_copy(update={name: before[name]}))
        if _in_effect(module_spec, name) != _in_effect(as_trained, name):
            trained = "its default" if before[name] is None else repr(before[name])
            raise ConfigError(
                f"model.{name} is {now!r}, but the checkpoint was trained with {trained}.", f"model.{name}"
            )
    module_spec.require_the_window_of(state.module_spec)


def _in_effect(module_spec: ModuleSpec, name: str) -> Any:
    if name == "conv_filters" and module_spec.observations.has_images:
        return filters_by_image(module_spec)
    return getattr(module_spec.resolved_model, name)


def filters_by_image(module_spec: ModuleSpec) -> list[list[Any]]:
    """The convolutions of each image that the actor sees, in the form of the setting."""
    found = []
    for leaf in module_spec.observations.leaves.values():
        if leaf.image:
            filters = conv_filters(module_spec.model, leaf.image.channels_last_shape[:2])
            found.append([[channels, list(kernel), list(stride), pad] for channels, kernel, stride, pad in filters])
    return found
