"""RLlib's config objects, and their `to_dict()`.

Such a config has every one of RLlib's settings. Those that the user changed are translated. Of the rest, those that
decide what is learned keep RLlib's defaults, since the user tuned against them.
"""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

from ray_rl.config.rllib import models
from ray_rl.config.rllib.unsupported import OFFLINE
from ray_rl.config.values import comparable
from ray_rl.core.errors import ConfigError

# Each algorithm, and a key that only its config has among those after it.
ALGORITHMS = {
    "MARWIL": "bc_logstd_coeff",
    "BC": "bc_logstd_coeff",
    "SAC": "target_entropy",
    "DQN": "dueling",
    "APPO": "clip_param vtrace",
    "IMPALA": "vtrace",
    "PPO": "kl_target",
}
HONOURED = (
    *("gamma", "lr", "grad_clip", "train_batch_size", "rollout_fragment_length", "num_env_runners"),
    *("num_envs_per_env_runner", "num_learners", "evaluation_num_env_runners"),
    *("min_time_s_per_iteration", "min_sample_timesteps_per_iteration"),
    *(
        "lambda",
        "use_kl_loss",
        "kl_coeff",
        "kl_target",
        "clip_param",
        "vf_clip_param",
        "vf_loss_coeff",
        "entropy_coeff",
    ),
    *(
        "n_step",
        "tau",
        "target_network_update_freq",
        "num_steps_sampled_before_learning_starts",
        "replay_buffer_config",
    ),
    *("num_atoms", "noisy", "dueling", "double_q", "twin_q"),
)
_ALWAYS_THERE = {"placement_strategy", "policy_map_capacity", "tf_session_args"}
_BY_KEY = ("model", "q_model_config", "policy_model_config", "optimization", "replay_buffer_config")
_CIRCULAR = ("use_circular_buffer", "circular_buffer_num_batches", "circular_buffer_iterations_per_batch")
_PRIVATE = (  # `to_dict` has these with a leading underscore
    *("train_batch_size_per_learner", "model_config", "rl_module_spec"),
    *("env_to_module_connector", "module_to_env_connector", "learner_connector"),
)
_ADAM_EPSILON = 1e-8


class ObjectConfig(NamedTuple):
    algorithm: str
    changed: dict[str, Any]  # under RLlib's names, as `defaults` is
    defaults: dict[str, Any]
    new_stack: bool
    passed_over: list[str]


def is_object(config: Any) -> bool:
    if isinstance(config, Mapping):
        return config.keys() >= _ALWAYS_THERE
    return any(cls.__name__ == "AlgorithmConfig" for cls in type(config).__mro__)


def read_object(config: Any) -> ObjectConfig:
    values = dict(config) if isinstance(config, Mapping) else config.to_dict()
    algorithm = _algorithm(config, values)
    stock = getattr(import_module(f"ray.rllib.algorithms.{algorithm.lower()}"), f"{algorithm}Config")().to_dict()
    changed, new_stack = _changed(values, stock), bool(values.get("enable_rl_module_and_learner"))
    if is_object(pool := changed.get("evaluation_config", {})):
        changed["evaluation_config"] = _changed(pool if isinstance(pool, Mapping) else pool.to_dict(), values)
    changed = {key[1:] if key[1:] in _PRIVATE else key: value for key, value in changed.items()}
    if lost := [key for key in _PRIVATE if isinstance(changed.get(key), str)]:
        problem = f"this config has only the printed form of {', '.join(lost)}, as JSON does. Give the config object."
        raise ConfigError(problem, lost[0])
    # RLlib's timeout only stops waiting for a sample, where ray_rl's ends the runner. Its older SAC never reads lr.
    unread = [key for key in ("sample_timeout_s", *["lr"] * (algorithm == "SAC" and not new_stack)) if key in changed]
    changed = {key: value for key, value in changed.items() if key not in unread}
    if isinstance(changed.get("model"), dict) and changed["model"].get("use_attention"):
        changed["model"] |= {key: value for key, value in values["model"].items() if key.startswith("attention_")}
    if new_stack and "train_batch_size_per_learner" in changed:
        changed.pop("train_batch_size", None)

    defaults: dict[str, Any] = {key: stock[key] for key in HONOURED if key in stock} | {"adam_epsilon": _ADAM_EPSILON}
    defaults["evaluation_config"] = stock["evaluation_config"] or {"explore": True}
    if algorithm in OFFLINE:
        defaults = _offline_defaults(defaults, stock, algorithm, plays="env" in changed)
    else:
        defaults |= _replay_defaults(stock, new_stack) if "n_step" in stock else _on_policy_defaults(stock)
    model = defaults.setdefault("model", {})
    model |= {key: stock["model"][key] for key in models.LAYER_KEYS + models.MEMORY_KEYS if key not in model}
    if new_stack:
        model |= {"vf_share_layers": algorithm in ("IMPALA", "DQN"), "head_fcnet_activation": "relu"}
    if algorithm == "APPO":
        _read_circular_buffer(values, changed, defaults, new_stack)
    return ObjectConfig(algorithm, changed, defaults, new_stack, unread)


def _algorithm(config: Any, values: Mapping[str, Any]) -> str:
    cls = getattr(config, "algo_class", None)
    by_keys = next((name for name, keys in ALGORITHMS.items() if values.keys() >= {*keys.split()}), None)
    by_keys = "BC" if by_keys == "MARWIL" and not values.get("postprocess_inputs") else by_keys  # their keys are alike
    name = by_keys if isinstance(config, Mapping) else getattr(cls, "__name__", type(config).__name__)
    if cls and not cls.__module__.startswith("ray.rllib.algorithms."):
        raise ConfigError(
            f"{name} is an RLlib algorithm of your own. Write its loss as a subclass of ray_rl.Algorithm."
        )
    if name not in ALGORITHMS:
        given = f"for {name}" if name else "for another algorithm"
        raise ConfigError(f"this RLlib config is {given}. ray_rl takes those of {', '.join(sorted(ALGORITHMS))}.")
    return name


def _changed(values: Mapping[str, Any], stock: Mapping[str, Any], *, top: bool = True) -> dict[str, Any]:
    changed = {
        key: value for key, value in values.items() if key not in stock or _outline(value) != _outline(stock[key])
    }
    for key in changed.keys() & _BY_KEY if top else ():
        if isinstance(changed[key], Mapping):
            changed[key] = _changed(changed[key], stock.get(key) or {}, top=False)
    return changed


def _outline(value: Any) -> Any:
    """A form in which a value equals its copy, and what Tune's `params.json` has of it."""
    if isinstance(value, Mapping):
        return {str(key): _outline(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_outline(item) for item in value]
    if isinstance(value, bool | int | float | None):
        return value
    return re.sub(r" at 0x\w+", "", str.__str__(value) if isinstance(value, str) else str(value))


def _on_policy_defaults(stock: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {key: stock[key] for key in ("num_epochs", "minibatch_size")} | {"normalize_rewards": False}
    return defaults | ({"kl_cutoff_coeff": 0} if "clip_param" in stock else {})


def _offline_defaults(
    defaults: dict[str, Any], stock: Mapping[str, Any], algorithm: str, *, plays: bool
) -> dict[str, Any]:
    unused = {"rollout_fragment_length", "min_sample_timesteps_per_iteration"}
    unused |= set() if plays else {"num_envs_per_env_runner", "evaluation_num_env_runners"}
    kept = {key: value for key, value in defaults.items() if key not in unused}
    return kept | ({"vf_coeff": stock["vf_coeff"], "normalize_rewards": False} if algorithm == "MARWIL" else {})


def _replay_defaults(stock: Mapping[str, Any], new_stack: bool) -> dict[str, Any]:
    """RLlib's two API stacks read different keys for the same things."""
    if "dueling" in stock:
        return {"epsilon": stock["epsilon"], "hiddens": [] if new_stack else stock["hiddens"]}
    if new_stack:
        return {key: stock[key] for key in ("actor_lr", "critic_lr", "alpha_lr")}
    layers = {key: stock["policy_model_config"][key] for key in ("fcnet_hiddens", "fcnet_activation")}
    return {"optimization": stock["optimization"], "model": layers, "q_model_config": layers}


def _read_circular_buffer(
    values: Mapping[str, Any], changed: dict[str, Any], defaults: dict[str, Any], new_stack: bool
) -> None:
    """RLlib's APPO learns from each batch several times, and counts its target's updates in turns of that buffer."""
    used, batches, passes = (comparable(values.get(key)) for key in _CIRCULAR)
    for key in _CIRCULAR:
        changed.pop(key, None)
    if not (new_stack and used):
        return
    for key, factor in (("num_epochs", passes), ("target_network_update_freq", batches)):
        layer = changed if key in changed else defaults
        if isinstance(layer[key], int | float) and isinstance(factor, int | float):
            layer[key] = max(round(layer[key] * factor), 1)
