"""RLlib's config objects, and their `to_dict()`.

Such a config has every one of RLlib's settings. Those that the user changed are translated. Of the rest, those that
decide what is learned keep RLlib's defaults, since the user tuned against them.
"""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

from ray_rl.core.errors import ConfigError
from ray_rl.rllib.settings import models
from ray_rl.rllib.settings.record import as_number
from ray_rl.rllib.settings.unsupported import OFFLINE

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
    "gamma",
    "lr",
    "grad_clip",
    "train_batch_size",
    "rollout_fragment_length",
    "num_env_runners",
    "num_envs_per_env_runner",
    "num_learners",
    "evaluation_num_env_runners",
    "min_time_s_per_iteration",
    "min_sample_timesteps_per_iteration",
    "lambda",
    "use_kl_loss",
    "kl_coeff",
    "kl_target",
    "clip_param",
    "vf_clip_param",
    "vf_loss_coeff",
    "entropy_coeff",
    "n_step",
    "tau",
    "target_network_update_freq",
    "num_steps_sampled_before_learning_starts",
    "replay_buffer_config",
    "num_atoms",
    "noisy",
    "dueling",
    "double_q",
    "td_error_loss_fn",
    "twin_q",
    "initial_alpha",
)
PLAIN_MODEL = {"layer_norm": False, "log_std_init": 0}
_ALWAYS_THERE = {"placement_strategy", "policy_map_capacity", "tf_session_args"}
_BY_KEY = ("model", "q_model_config", "policy_model_config", "optimization", "replay_buffer_config")
_PRIVATE = (  # `to_dict` has these with a leading underscore
    "train_batch_size_per_learner",
    "model_config",
    "rl_module_spec",
    "env_to_module_connector",
    "module_to_env_connector",
    "learner_connector",
)
_UNSCALED_REWARDS = {"normalize_rewards": False, "center_rewards": False, "clip_reward_outliers": False}
_ADAM_EPSILON = 1e-8
_SACS_ADAM_EPSILON = 1e-7
_OTHER_BUFFERS_CAPACITY = 10_000  # naming another type of buffer drops the algorithm's defaults for it
_SHARES_LAYERS = ("IMPALA", "DQN", "MARWIL")  # in the newer stack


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
    changed = _changed(values, stock)
    new_stack = bool(values.get("enable_rl_module_and_learner"))
    if is_object(pool := changed.get("evaluation_config", {})):
        changed["evaluation_config"] = _changed(pool if isinstance(pool, Mapping) else pool.to_dict(), values)
    changed = {key[1:] if key[1:] in _PRIVATE else key: value for key, value in changed.items()}
    if lost := [key for key in _PRIVATE if isinstance(changed.get(key), str)]:
        problem = f"this config has only the printed form of {', '.join(lost)}, as JSON does. Give the config object."
        raise ConfigError(problem, lost[0])
    never_read = ["sample_timeout_s"]  # RLlib's only stops waiting for a sample, where ray_rl's ends the runner
    if algorithm == "SAC" and not new_stack:
        never_read.append("lr")
    unread = [key for key in never_read if key in changed]
    changed = {key: value for key, value in changed.items() if key not in unread}
    if isinstance(changed.get("model"), dict) and changed["model"].get("use_attention"):
        changed["model"] |= {key: value for key, value in values["model"].items() if key.startswith("attention_")}
    if new_stack and "train_batch_size_per_learner" in changed:
        changed.pop("train_batch_size", None)

    defaults: dict[str, Any] = {key: stock[key] for key in HONOURED if key in stock} | {"adam_epsilon": _ADAM_EPSILON}
    defaults["evaluation_config"] = stock["evaluation_config"] or {"explore": True}
    defaults["observation_filter"] = "NoFilter"
    defaults["confirm_best"] = False
    if algorithm != "BC":
        defaults |= _UNSCALED_REWARDS
    learners = max(as_number(values.get("num_learners"), 0), 1) if new_stack else 1
    if algorithm in OFFLINE:
        defaults = _offline_defaults(defaults, stock, algorithm, plays="env" in changed)
    elif algorithm == "DQN":
        defaults |= _dqn_defaults(stock, new_stack)
    elif algorithm == "SAC":
        defaults |= _sac_defaults(stock, new_stack, learners)
    else:
        defaults |= _on_policy_defaults(stock, algorithm, new_stack, learners)
    if isinstance(buffer := values.get("replay_buffer_config"), Mapping) and "capacity" not in buffer:
        defaults["replay_buffer_config"] = stock["replay_buffer_config"] | {"capacity": _OTHER_BUFFERS_CAPACITY}
    model = defaults.setdefault("model", {})
    model |= PLAIN_MODEL
    model |= {key: stock["model"][key] for key in models.LAYER_KEYS + models.MEMORY_KEYS if key not in model}
    if new_stack:
        model |= {"vf_share_layers": algorithm in _SHARES_LAYERS, "head_fcnet_activation": "relu"}
    return ObjectConfig(algorithm, changed, defaults, new_stack, unread)


def _algorithm(config: Any, values: Mapping[str, Any]) -> str:
    cls = getattr(config, "algo_class", None)
    name = (
        _algorithm_with_keys(values) if isinstance(config, Mapping) else getattr(cls, "__name__", type(config).__name__)
    )
    if cls and not cls.__module__.startswith("ray.rllib.algorithms."):
        raise ConfigError(
            f"{name} is an RLlib algorithm of your own. Write its loss as a subclass of ray_rl.Algorithm."
        )
    if name not in ALGORITHMS:
        given = f"for {name}" if name else "for another algorithm"
        raise ConfigError(f"this RLlib config is {given}. ray_rl takes those of {', '.join(sorted(ALGORITHMS))}.")
    return name


def _algorithm_with_keys(values: Mapping[str, Any]) -> str | None:
    for name, keys in ALGORITHMS.items():
        if all(key in values for key in keys.split()):
            is_cloning = name == "MARWIL" and not values.get("postprocess_inputs")  # their keys are alike
            return "BC" if is_cloning else name
    return None


def _changed(values: Mapping[str, Any], stock: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that differ from `stock`. The sections in `_BY_KEY` are compared key by key."""
    changed = _differing(values, stock)
    for key in _BY_KEY:
        if isinstance(changed.get(key), Mapping):
            changed[key] = _differing(changed[key], stock.get(key) or {})
    return changed


def _differing(values: Mapping[str, Any], stock: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in stock or _outline(value) != _outline(stock[key])}


def _outline(value: Any) -> Any:
    """A form in which a value equals its copy, and what Tune's `params.json` has of it."""
    if isinstance(value, Mapping):
        return {str(key): _outline(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_outline(item) for item in value]
    if isinstance(value, bool | int | float | None):
        return value
    return re.sub(r" at 0x\w+", "", str.__str__(value) if isinstance(value, str) else str(value))


def _on_policy_defaults(stock: Mapping[str, Any], algorithm: str, new_stack: bool, learners: int) -> dict[str, Any]:
    size = stock["minibatch_size"]
    defaults = {"num_epochs": stock["num_epochs"], "minibatch_size": size and size * learners, "log_std_lr_scale": 1}
    if algorithm != "IMPALA":
        defaults |= {"kl_cutoff_coeff": 0, "lr_kl_target": None, "noise_correlation": 0}
    if algorithm == "APPO":
        defaults |= {"standardize_advantages": False, "halve_vf_loss": True}
        defaults["vtrace_clip_pg_rho_threshold"] = stock["vtrace_clip_pg_rho_threshold"]
    if algorithm == "APPO" and not new_stack:
        defaults["target_network_update_freq"] = 1  # the older stack moves its target after every batch
    return defaults


def _offline_defaults(
    defaults: dict[str, Any], stock: Mapping[str, Any], algorithm: str, *, plays: bool
) -> dict[str, Any]:
    unused = {"rollout_fragment_length", "min_sample_timesteps_per_iteration"}
    if not plays:
        unused |= {"num_envs_per_env_runner", "evaluation_num_env_runners"}
    kept = {key: value for key, value in defaults.items() if key not in unused}
    if algorithm == "MARWIL":
        kept |= {key: stock[key] for key in ("vf_coeff", "moving_average_sqd_adv_norm_start")}
    return kept


def _dqn_defaults(stock: Mapping[str, Any], new_stack: bool) -> dict[str, Any]:
    defaults = {"epsilon": stock["epsilon"], "random_timesteps": 0, "use_h_function": False, "advantage_learning": 0}
    if new_stack:
        return defaults | {"hiddens": []}
    return defaults | {"hiddens": stock["hiddens"], "model": {"head_fcnet_activation": "relu"}}


def _sac_defaults(stock: Mapping[str, Any], new_stack: bool, learners: int) -> dict[str, Any]:
    """RLlib's two API stacks read different keys for the same things, and have different critics."""
    defaults = {"use_huber": True, "adam_epsilon": _SACS_ADAM_EPSILON, "action_overshoot": 0, "policy_delay": 1}
    defaults["entropy_per_entry"] = -1
    defaults["train_batch_size"] = stock["_train_batch_size_per_learner"] * learners
    if new_stack:
        model = import_module("ray.rllib.core.rl_module.default_model_config").DefaultModelConfig()
        defaults |= {key: stock[key] for key in ("actor_lr", "critic_lr", "alpha_lr")}
        return defaults | {
            "model": {key: getattr(model, key) for key in models.FUSION_KEYS},
            "discrete_entropy_share": 0,
        }
    layers = {key: stock["policy_model_config"][key] for key in ("fcnet_hiddens", "fcnet_activation")}
    defaults |= {"optimization": stock["optimization"], "discrete_entropy_share": 0.98}
    return defaults | {"model": dict(layers), "q_model_config": layers}
