"""RLlib's descriptions of networks: `DefaultModelConfig`, initialisers, module specs and custom models."""

import re
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import partial
from typing import Any

from ray_rl.config import code
from ray_rl.config.values import comparable, shown
from ray_rl.rllib.settings.envs import as_import
from ray_rl.rllib.settings.record import Translation

# The keys whose defaults in RLlib are honoured. The others count only where they were changed.
LAYER_KEYS = ("fcnet_hiddens", "fcnet_activation", "free_log_std", "vf_share_layers")
MEMORY_KEYS = ("lstm_cell_size", "max_seq_len")
FUSION_KEYS = ("fusionnet_hiddens", "fusionnet_activation")
_ATTENTION = {  # where RLlib's two memories differ, the window is the one that it acts with
    "num_transformer_units": "layers",
    "num_heads": "heads",
    "position_wise_mlp_dim": "mlp_size",
    "init_gru_gate_bias": "gate_bias",
    "memory_training": "window",
    "memory_inference": "window",
}
_HEAD_KERNEL = "(head_fcnet_kernel|post_fcnet_weights)_initializer"
_INITIALISERS = {"glorot": "xavier", "he": "kaiming"}  # TensorFlow's names, and torch's


def as_mapping(model: Any) -> Any:
    """A `DefaultModelConfig` as the keys that matter. Anything else is returned as it is."""
    if not is_dataclass(model) or isinstance(model, type):
        return model
    values = vars(model)
    defaults = vars(type(model)())
    honoured = list(LAYER_KEYS)
    if values.get("head_fcnet_hiddens"):
        honoured += ["head_fcnet_hiddens", "head_fcnet_activation"]
    kept = {key: value for key, value in values.items() if value != defaults[key] or key in honoured}
    if values.get("conv_filters") and values["fcnet_hiddens"] == defaults["fcnet_hiddens"]:
        kept["fcnet_hiddens"] = []  # RLlib has no dense layers between the convolutions and the heads
    if values["use_lstm"] or any("lstm" in key or key in MEMORY_KEYS for key in kept):
        kept |= {key: values[key] for key in ("use_lstm", *MEMORY_KEYS)}
    return kept


def has_memory(model: Any) -> bool:
    """For a `model` section that validation has yet to see."""
    return isinstance(model, Mapping) and bool(comparable(model.get("use_lstm")) or model.get("core"))


def with_attention(result: Translation, model: Mapping[str, Any], written: str) -> dict[str, Any]:
    """The keys of a model that has `use_attention`, with RLlib's transformer as the `attention` core."""
    given = {key.removeprefix("attention_"): value for key, value in model.items() if str(key).startswith("attention_")}
    rest = {key: value for key, value in model.items() if not str(key).startswith(("attention_", "use_attention"))}
    if not isinstance(used := comparable(model["use_attention"]), bool):
        result.refuse(f"{written}.use_attention", f" should be true or false, not {used!r}")
    if used is not True:
        result.passed_over += [f"{written}.attention_{key}" for key in given]  # RLlib would not read them either
        if result.prefix.startswith("multiagent."):  # a policy may be turning off the run's attention
            rest["use_attention"] = False
        return rest
    if comparable(rest.pop("use_lstm", False)) or rest.get("core") not in (None, "attention"):
        result.refuse(f"{written}.use_attention", " cannot go with use_lstm or another core")
    if rest.pop("lstm_cell_size", None):
        result.passed_over.append(f"{written}.lstm_cell_size")  # RLlib's transformer has attention_dim
    options = {_ATTENTION[key]: given.pop(key) for key in _ATTENTION if key in given}
    own = rest.get("core_config") or {}
    rest |= {"core": "attention", "core_config": options | own if isinstance(own, dict) else own}
    if "dim" in given:
        rest["lstm_cell_size"] = given.pop("dim")
    for kind in ("action", "reward"):  # earlier ones are in the window
        if comparable(given.pop(f"use_n_prev_{kind}s", 0)):
            rest[f"lstm_use_prev_{kind}"] = True
    if given.pop("head_dim", None):
        result.notices.append(f"{written}.attention_head_dim does not apply: each head is as wide as the core.")
    return rest | {f"attention_{key}": value for key, value in given.items()}  # validation will name these


def opted_out(entry: dict[str, Any], runs_core: Any) -> dict[str, Any]:
    """A policy's own settings, in which `use_attention: false` undoes the run's attention, and no other core."""
    if not (isinstance(model := entry.get("model"), dict) and "use_attention" in model):
        return entry
    undone = {"core": None} if runs_core == "attention" and "checkpoint" not in entry else {}
    return entry | {"model": undone | {key: value for key, value in model.items() if key != "use_attention"}}


def put_special(result: Translation, name: str, value: Any, written: str) -> bool:
    """Translate a model key that needs more than a new name. Returns whether it was one."""
    key = name.removeprefix("model.")
    if key == "lstm_use_prev_action_reward":
        if comparable(value) is True:
            result.put("model.lstm_use_prev_action", True, written)
            result.put("model.lstm_use_prev_reward", True, written)
    elif key == "fcnet_kernel_initializer":
        if value is not None:
            result.put(name, _initialiser(value), written)
    elif _is_how_weights_start(key, value):
        pass
    elif (
        re.fullmatch(f"{_HEAD_KERNEL}_(kwargs|config)", key) and isinstance(value, Mapping) and value.keys() == {"gain"}
    ):
        result.notices.append(f"{written} does not apply: each of ray_rl's heads starts with a gain of its own.")
    elif key.endswith("_activation") and value is None and written != name:
        result.put(name, "linear", written)
    else:
        return False
    return True


def _is_how_weights_start(key: str, value: Any) -> bool:
    if key.endswith("_bias_initializer"):  # `constant` takes its value from the keywords
        return _initialiser(value) in ("zeros", "constant")
    if re.search("_bias_initializer_(kwargs|config)$", key):
        return value in ({"val": 0}, {"value": 0})
    return bool(re.fullmatch(_HEAD_KERNEL, key)) and _initialiser(value) == "orthogonal"


def convert_spec(result: Translation, spec: Any, written: str) -> None:
    """An `RLModuleSpec` gives the run's module, and a `MultiRLModuleSpec` each policy's."""
    specs = getattr(spec, "rl_module_specs", None)
    if specs is not None and code.label(spec.multi_rl_module_class) != "MultiRLModule":
        result.cannot_apply(
            written, spec.multi_rl_module_class, "each policy has a module of its own, and none is shared"
        )
    elif isinstance(specs, Mapping):
        for name, own in specs.items():
            _add_to_policy(result, name, _module_settings(result, own, written), written)
    elif spec is not None:
        for name, value in _module_settings(result, specs or spec, written).items():
            if isinstance(value, dict):
                value = {**(result.settings.get(name) or {}), **value}
            result.settings[name] = value


def convert_custom_model(result: Translation, model: Any, written: str) -> None:
    """A `TorchModelV2` becomes the module. As in RLlib, it is given the whole `model` mapping."""
    if not isinstance(model, Mapping):
        return
    cls = model["custom_model"]
    config = {key: value for key, value in model.items() if key != "custom_model"}
    if isinstance(cls, str):
        cls = _registered_model(cls) or as_import(cls)
    if isinstance(cls, str) and ":" not in cls:
        advice = "Give its class, or 'package.module:Class'"
        result.refuse(written, f" is {cls!r}, which ModelCatalog.register_custom_model has not been given. {advice}")
    elif not isinstance(cls, str) and not any(base.__name__ == "TorchModelV2" for base in getattr(cls, "__mro__", ())):
        result.cannot_apply(written, cls, "only a TorchModelV2 runs as it is. Give a Keras layer as model.tokenizer")
    elif config.get("use_lstm") or config.get("use_attention"):
        result.refuse(written, " cannot be wrapped in an LSTM. Give its layers as model.tokenizer, beside use_lstm")
    else:
        result.put("rl_module", cls, written)
        result.put("rl_module_config", config, written)
        result.put("model.max_seq_len", config.get("max_seq_len", 20), written)


def _registered_model(name: str) -> Any:
    registry = sys.modules.get("ray.tune.registry")  # registering a model has imported it
    if registry and registry._global_registry.contains(registry.RLLIB_MODEL, name):
        return registry._global_registry.get(registry.RLLIB_MODEL, name)
    return None


def convert_overrides(result: Translation, overrides: Any, written: str) -> None:
    overrides = overrides or {}
    if not (isinstance(overrides, Mapping) and all(isinstance(own, Mapping) for own in overrides.values())):
        result.refuse(written, f" should map each policy to its settings, not {shown(overrides)!r:.60}")
        return
    for name, own in overrides.items():
        _add_to_policy(result, name, own, written)


def _module_settings(result: Translation, spec: Any, written: str) -> dict[str, Any]:
    if not hasattr(spec, "module_class"):
        result.refuse(written, f" should be an RLModuleSpec, not {spec!r:.60}. Give a class as rl_module")
        return {}
    if spec.catalog_class and not spec.catalog_class.__module__.startswith("ray.rllib.algorithms"):
        result.cannot_apply(written, spec.catalog_class, "give your encoder as model.tokenizer")
    if spec.load_state_path:
        result.cannot_apply(written, spec.load_state_path, "RLlib's checkpoints do not open. See checkpoint")
    cls = spec.module_class
    config = spec.model_config
    if cls is None or re.match(r"ray\.rllib\.algorithms\.", cls.__module__):
        return {"model": dict(as_mapping(config))} if config else {}
    config = dict(vars(config) if is_dataclass(config) else config or {})
    length = {"model": {"max_seq_len": config["max_seq_len"]}} if "max_seq_len" in config else {}
    return {"rl_module": cls, "rl_module_config": config, **length}


def _add_to_policy(result: Translation, name: Any, settings: Mapping[str, Any], written: str) -> None:
    if result.settings.get("multiagent") is None:
        result.settings["multiagent"] = {}
    section = result.settings["multiagent"]
    policies = section.get("policies") or {}
    policies = dict(policies) if isinstance(policies, Mapping) else dict.fromkeys(sorted(policies, key=str))
    entry: Any = policies.get(name)
    if hasattr(entry, "policy_class"):
        entry = entry.get_state()
    if isinstance(entry, tuple | list):
        policies[name] = (*entry[:3], {**(entry[3] or {}), **settings})
    else:
        policies[name] = {**(entry or {}), **settings}
    section["policies"] = policies
    result.written["multiagent.policies"] = written


def _initialiser(value: Any) -> Any:
    """An initialiser's name in ray_rl, from its function, class or name in torch or TensorFlow."""
    if isinstance(value, partial) or not (callable(value) or isinstance(value, str)):
        return value
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", code.label(value)).lower().strip("_").split("_")
    return "_".join(_INITIALISERS.get(word, word) for word in words)
