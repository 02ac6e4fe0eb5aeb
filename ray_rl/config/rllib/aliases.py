"""RLlib's older setting names."""

import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from ray_rl.config.rllib.unsupported import MISSING
from ray_rl.config.values import comparable
from ray_rl.core.errors import ConfigError, suggestion

ALIASES = {
    "run": "algorithm",
    "num_workers": "num_env_runners",
    "num_rollout_workers": "num_env_runners",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "custom_resources_per_worker": "custom_resources_per_env_runner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "num_consecutive_env_runner_failures_tolerance": "num_consecutive_failures_tolerance",
    "callbacks_class": "callbacks",
    "num_gpus_per_learner": "num_gpus",
    "train_batch_size_per_learner": "train_batch_size",
    "sgd_minibatch_size": "minibatch_size",
    "num_sgd_iter": "num_epochs",
    "lambda_": "lambda",
    "lr_schedule": "lr",
    "entropy_coeff_schedule": "entropy_coeff",
    "timesteps_per_iteration": "min_sample_timesteps_per_iteration",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "burn_in": "burn_in_len",
    "vtrace_clip_rho_threshold": "vtrace_clip",
    "max_requests_in_flight_per_sampler_worker": "max_requests_in_flight_per_env_runner",
    "model_config": "model",
    "evaluation_num_workers": "evaluation_num_env_runners",
    "evaluation_num_episodes": "evaluation_duration",
    "checkpoint_frequency": "checkpoint_freq",
    "monitor": "record_env",
}
# The keys of RLlib's `replay_buffer_config` whose settings have other names here.
BUFFER_KEYS = {
    "capacity": "buffer_size",
    "alpha": "prioritized_replay_alpha",
    "beta": "prioritized_replay_beta",
    "replay_burn_in": "burn_in_len",
}
_SCHEDULES = ("lr_schedule", "entropy_coeff_schedule")
_REPLAY_SETTING = re.compile("replay|buffer|learning_starts|burn_in")
_BUFFER_TYPE = re.compile(r"(?:^|\.)(?:MultiAgent)?(Prioritized)?(?:Episode)?ReplayBuffer$")
_UNDER_MULTIAGENT = ("policies", "policy_mapping_fn", "policies_to_train")  # RLlib also has these at the top level.


def canonical(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`config` under the current names. An alias that contradicts its current name is refused."""
    if not isinstance(config, Mapping):
        raise ConfigError(f"{prefix.rstrip('.') or 'the settings'} should be a mapping, not {config!r}.", prefix[:-1])
    renamed: dict[str, Any] = {}
    written: dict[str, str] = {}
    for key, name, value in _entries(config):
        if key == "monitor":
            warnings.warn(f"The setting {key!r} is deprecated; call it {name!r}.", FutureWarning, stacklevel=2)
        if name in renamed and comparable(renamed[name]) != comparable(value):
            raise ConfigError(
                f"{prefix}{written[name]} is {renamed[name]!r} but {prefix}{key} is {value!r}, "
                f"and they are the same setting. Keep only {name!r}, and give it the value that you mean.",
                prefix + name,
            )
        renamed[name], written[name] = value, key
    for name in _UNDER_MULTIAGENT:
        if name in renamed:
            section = dict(renamed.get("multiagent") or {})
            if section.setdefault(name, renamed[name]) != renamed.pop(name):
                raise ConfigError(f"{prefix}{name} contradicts multiagent.{name}. Keep only the second.", prefix + name)
            renamed["multiagent"] = section
    renamed = _drop_unsupported(renamed, "", prefix)
    for name, inside in (("model", "model."), ("multiagent", "")):
        if isinstance(renamed.get(name), Mapping):
            renamed[name] = _drop_unsupported(renamed[name], inside, prefix)
    if renamed.get("evaluation_config") is not None:
        renamed["evaluation_config"] = canonical(renamed["evaluation_config"], "evaluation_config.")
    return renamed


def current_name(path: tuple[str, ...]) -> str:
    """The dotted name that `canonical` gives the setting at this path."""
    if path[0] == "replay_buffer_config" and path[1:]:
        path = (BUFFER_KEYS.get(path[1], path[1]), *path[2:])
    section = ("multiagent",) * (path[0] in _UNDER_MULTIAGENT)
    return ".".join(ALIASES.get(name, name) for name in (*section, *path))


def _entries(config: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Each setting's name as written, its current name and its value. `replay_buffer_config` is flattened."""
    for key, value in config.items():
        if value is None and key in _SCHEDULES and ALIASES[key] in config:
            continue  # In RLlib, a schedule of None means that the constant value applies.
        if key != "replay_buffer_config":
            yield key, ALIASES.get(key, key), value
            continue
        if not isinstance(value, Mapping):
            raise ConfigError(f"{key} should be a mapping, not {value!r}.", key)
        for inner, item in value.items():
            if inner not in ("type", *BUFFER_KEYS, *MISSING) and not _REPLAY_SETTING.search(str(inner)):
                hint = suggestion(str(inner), ["type", *BUFFER_KEYS])
                raise ConfigError(f"unknown setting '{key}.{inner}'.{hint}", f"{key}.{inner}")
            if inner != "type":
                yield f"{key}.{inner}", current_name((key, str(inner))), item
            elif kind := _BUFFER_TYPE.search(getattr(item, "__name__", str(item))):
                yield f"{key}.type", "prioritized_replay", bool(kind[1])
            else:
                raise ConfigError(f"{key}.type should be a plain or a prioritised buffer, not {item!r}.", key)


def _drop_unsupported(section: Mapping[str, Any], inside: str, prefix: str) -> dict[str, Any]:
    """Drop each unsupported RLlib setting whose value matches what ray_rl does, and refuse any other value."""
    kept = {}
    for key, value in section.items():
        missing = MISSING.get(f"{inside}{key}")
        if missing is None:
            kept[key] = value
        elif comparable(value) not in map(comparable, missing.accepted):
            name = f"{prefix}{inside}{key}"
            raise ConfigError(f"{name}: {value!r} is RLlib's, and ray_rl cannot apply it: {missing.advice}.", name)
    return kept
