"""Translating a mapping of settings, key by key. ray_rl's own names pass through unchanged."""

import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from ray_rl.config import code
from ray_rl.config.self_play import switched
from ray_rl.config.values import comparable, shown
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, suggestion
from ray_rl.rllib.settings import connectors, exploration, models, policies
from ray_rl.rllib.settings.aliases import ALIASES, BUFFER_KEYS, MOVED, SECTIONS, current_name
from ray_rl.rllib.settings.experiments import current_result_key
from ray_rl.rllib.settings.record import Translation, as_number
from ray_rl.rllib.settings.unsupported import is_machinery, missing

Convert = Callable[[Translation, Any, str], None]  # given the value, and the name as it was written

SCHEDULES = ("lr_schedule", "entropy_coeff_schedule")
_REPLAY_SETTING = re.compile("replay|buffer|learning_starts|burn_in|zero_init_states")
_BUFFER_TYPE = re.compile(r"(?:^|\.)(?:MultiAgent)?(Prioritized)?(?:Episode)?ReplayBuffer(?:'>)?$")


def canonical(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`config` as ray_rl's settings. All that cannot be translated is refused at once."""
    return translate(config, prefix=prefix).accepted()


def override(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`config` with `changes` applied. Both may use RLlib's names."""
    return tree.merge(canonical(config), canonical(changes))


def translate(config: Mapping[str, Any], algorithm: Any = None, prefix: str = "") -> Translation:
    """`algorithm` is the one to assume if `config` names none."""
    if not isinstance(config, Mapping):
        raise ConfigError(
            f"{prefix.rstrip('.') or 'the settings'} should be a mapping, not {shown(config)!r}.", prefix[:-1]
        )
    algorithm = config.get("algorithm", config.get("run", algorithm))
    result = Translation(prefix=prefix)
    if isinstance(algorithm, str):
        result.algorithm = algorithm.strip().upper().replace("-", "_")
    later = []
    own = _own_settings(algorithm)
    for path, value in _entries(config, result):
        written = ".".join(map(str, path))
        name = current_name(path) if all(isinstance(key, str) and "." not in key for key in path) else None
        if written in ("self_play", "hindsight", "curiosity") and written not in own:
            value = switched(value)  # so that `true`, laid over its settings, keeps them
        if written == "monitor":
            warnings.warn(f"The setting {written!r} is deprecated; call it {name!r}.", FutureWarning, stacklevel=3)
        if name is None or written in own:  # validation will name a wrong one
            result.put(path, value, written)
        elif convert := _converter(name):
            later.append((convert, value, written))  # these add to, or depend on, the plain settings
        else:
            _put(result, name, value, written)
    for convert, value, written in later:
        convert(result, value, written)
    if not prefix:
        _translate_policies(result)
    return result


def _translate_policies(result: Translation) -> None:
    """This comes last, since module specs and overrides add to the policies' own settings."""
    multiagent = result.settings.get("multiagent")
    if not (isinstance(multiagent, dict) and isinstance(multiagent.get("policies"), Mapping)):
        return
    translated = {}
    for name, entry in multiagent["policies"].items():
        own = translate(policies.as_mapping(result, name, entry), prefix=f"multiagent.policies.{name}.")
        result.take_findings(own)
        translated[name] = own.settings
    multiagent["policies"] = translated


def _own_settings(algorithm: Any) -> Collection[str]:
    """The settings that a user's algorithm adds. They are its own, even if RLlib has some of the same name."""
    with suppress(ConfigError, AttributeError):  # validation will say what is wrong with the algorithm
        schema = code.resolve(algorithm, "algorithm").settings_type
        classes = [cls for cls in schema.__mro__ if not cls.__module__.startswith(("ray_rl.", "pydantic."))]
        return {name for cls in classes for name in vars(cls).get("__annotations__", ())}
    return ()


def _entries(config: Mapping[str, Any], result: Translation) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each setting's path and value. The keys of `SECTIONS` count one by one."""
    config = exploration.without_oldest_names(result, config)
    for key, value in config.items():
        if key in ("model", "model_config"):
            value = models.as_mapping(value)
        if value is None and key in SCHEDULES and ALIASES[key] in config:
            continue  # In RLlib, a schedule of None means that the constant value applies.
        if key == "model" and isinstance(value, Mapping) and value.get("custom_model"):
            yield ("model", "custom_model"), value  # its other keys are that model's to read
        elif key in ("model", "model_config") and isinstance(value, Mapping) and "use_attention" in value:
            yield from (((key, inner), item) for inner, item in models.with_attention(result, value, key).items())
        elif key not in SECTIONS:
            yield (key,), value
        elif not isinstance(value, Mapping | None):
            result.refuse(key, f" should be a mapping, not {shown(value)!r}")
        else:
            yield from (((key, inner), item) for inner, item in (value or {}).items())


def _put(result: Translation, name: str, value: Any, written: str) -> None:
    section, _, key = written.partition(".")
    bare = key if section == "multiagent" else name
    if name.startswith("model.") and models.put_special(result, name, value, written):
        return
    of_a_policy = result.prefix.startswith("multiagent.") and "." not in name  # its spaces, for one, do count
    smooths_a_round = result.prefix == "evaluation_config." and name == "metrics_num_episodes_for_smoothing"
    if smooths_a_round or (is_machinery(bare, result.algorithm) and not of_a_policy):
        result.passed_over.append(written)
    elif lacking := missing(bare):
        if comparable(value.value if isinstance(value, Enum) else value) not in map(comparable, lacking.accepted):
            result.cannot_apply(written, value, lacking.advice)
    elif key and name.partition(".")[0] not in ("model", "multiagent") and not _belongs(section, key, name):
        moved = [each.partition(".")[2] for each in MOVED if each.startswith(f"{section}.")]
        known = ["type", *BUFFER_KEYS, *moved]
        place = result.prefix + written
        result.problems.append(ConfigError(f"unknown setting {place!r}.{suggestion(key, known)}", place))
    elif name not in _AS_IF_LEFT_OUT or comparable(value) != _AS_IF_LEFT_OUT[name]:
        result.put(name, value, written)


def _belongs(section: str, key: str, name: str) -> bool:
    if section == "replay_buffer_config":
        return key in BUFFER_KEYS or bool(_REPLAY_SETTING.search(key))
    return name in MOVED.values()


def _converter(name: str) -> Convert | None:
    return _hook if name.startswith("callbacks_on_") else _CONVERTERS.get(name.lstrip("_"))


def _hook(result: Translation, value: Any, written: str) -> None:
    if value is not None:
        result.add("callbacks", {written.removeprefix("callbacks_"): value}, written)


def _buffer_type(result: Translation, value: Any, written: str) -> None:
    if written != "replay_buffer_config.type":
        result.put(tuple(written.split(".")), value, written)
    elif kind := _BUFFER_TYPE.search(getattr(value, "__name__", str(value))):
        result.put("prioritized_replay", bool(kind[1]), written)
    else:
        result.refuse(written, f" should be a plain or a prioritised buffer, not {value!r}")


def _evaluation_config(result: Translation, value: Any, written: str) -> None:
    if isinstance(value, Mapping):
        inner = translate(value, result.algorithm, f"{result.prefix}{written}.")
        result.take_findings(inner)
        value = inner.settings
    result.put("evaluation_config", value, written)


def _evaluation_duration(result: Translation, value: Any, written: str) -> None:
    if comparable(value) == "auto":
        result.cannot_apply(written, value, "give a number. A parallel round never holds training up, however long")
    else:
        result.put("evaluation_duration", value, written)


def _trained_policies(result: Translation, value: Any, written: str) -> None:
    if callable(value):
        multiagent = result.settings.get("multiagent") or {}
        value = [name for name in multiagent.get("policies") or () if value(name, None)]
    result.put("multiagent.policies_to_train", value, written)


def _mapping_function(result: Translation, value: Any, written: str) -> None:
    if isinstance(value, Mapping) and re.fullmatch(r"(\w+\.)+[A-Z]\w*", str(value.get("type"))):
        result.cannot_apply(written, value, "give a function as 'module:name', or a table of each agent's policy")
    else:
        result.put("multiagent.policy_mapping_fn", value, written)


def _clipped_by(result: Translation, value: Any, written: str) -> None:
    if result.settings.get("grad_clip", True) is not None:
        _put(result, "grad_clip_by", value, written)


def _vtrace(result: Translation, value: Any, written: str) -> None:
    if result.algorithm == "IMPALA" and comparable(value) is not True:
        result.cannot_apply(written, value, "IMPALA always uses V-trace. A2C and APPO can do without")
    elif result.algorithm == "APPO" or comparable(value) is not True:
        result.put("vtrace", value, written)


def _score_attribute(result: Translation, value: Any, written: str) -> None:
    """Tune's older way to ask for the lowest value is to begin the key with `min-`."""
    if isinstance(value, str):
        if value.startswith("min-"):
            result.put("checkpoint_score_order", "min", written)
        value = current_result_key(value.removeprefix("min-"))
    result.put("checkpoint_score_attribute", value, written)


def _advantage_scale(result: Translation, value: Any, written: str) -> None:
    """RLlib's average of squared advantages moves so slowly that it stays near its start."""
    if (square := as_number(value, 0)) > 0:
        result.put("advantage_scale", math.sqrt(square), written)
    else:
        result.refuse(written, f" should be a number above 0, not {value!r}")


def _updates_per_iteration(result: Translation, value: Any, written: str) -> None:
    updates = comparable(value)
    batch = comparable(result.settings.get("train_batch_size", _OFFLINE_BATCH))
    if isinstance(updates, int) and isinstance(batch, int | float):
        result.put("min_sample_timesteps_per_iteration", int(updates * batch), written)
    elif value is not None:
        result.refuse(written, f" should be a whole number, not {value!r}")


def _switch(when: bool, name: str, then: Any) -> Convert:
    """For a boolean that, at one of its values, overrides another setting, and at the other says nothing."""

    def convert(result: Translation, value: Any, written: str) -> None:
        if not isinstance(comparable(value), bool):
            result.refuse(written, f" should be true or false, not {value!r}")
        elif comparable(value) is when:
            result.settings.pop(name, None)
            result.put(name, then, written)

    return convert


_AS_IF_LEFT_OUT = {"minibatch_size": "auto", "num_cpus_per_learner": "auto", "input": "sampler"}
_OFFLINE_BATCH = 2000  # RLlib's default
_RESTARTS = ("restart_failed_env_runners", "recreate_failed_env_runners", "recreate_failed_workers")
_CONVERTERS: dict[str, Convert] = {
    "type": _buffer_type,
    "evaluation_config": _evaluation_config,
    "evaluation_duration": _evaluation_duration,
    "multiagent.policies_to_train": _trained_policies,
    "multiagent.policy_mapping_fn": _mapping_function,
    "grad_clip_by": _clipped_by,
    "exploration_config": exploration.convert,
    "model.custom_model": models.convert_custom_model,
    "rl_module_spec": models.convert_spec,
    "algorithm_config_overrides_per_module": models.convert_overrides,
    "env_to_module_connector": connectors.convert,
    "learner_connector": connectors.convert_learners,
    "dataset_num_iters_per_learner": _updates_per_iteration,
    "vtrace": _vtrace,
    "checkpoint_score_attribute": _score_attribute,
    "moving_average_sqd_adv_norm_start": _advantage_scale,
    "use_gae": _switch(False, "lambda", 1.0),
    "use_pytorch": _switch(False, "framework", "tf"),
    "gpu": _switch(True, "num_gpus", 1),
    "fake_gpus": _switch(True, "num_gpus", 0),
    **dict.fromkeys(_RESTARTS, _switch(False, "num_consecutive_failures_tolerance", 0)),
}
