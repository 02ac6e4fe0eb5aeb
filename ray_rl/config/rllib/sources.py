"""A config of any form, as ray_rl's settings: a mapping, one of RLlib's experiments, or one of its config objects.

A mapping means only what it says. The other two also mean what RLlib would do with them, so they are completed here.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ray_rl.config.rllib import envs, models
from ray_rl.config.rllib.aliases import ALIASES
from ray_rl.config.rllib.connectors import without_needless_flattening
from ray_rl.config.rllib.experiments import Experiment, experiments_in
from ray_rl.config.rllib.objects import ObjectConfig, is_object, read_object
from ray_rl.config.rllib.record import Translation
from ray_rl.config.rllib.translation import SCHEDULES, translate
from ray_rl.config.rllib.unsupported import ASYNCHRONOUS, GREEDY, REPLAY
from ray_rl.config.sweeps import grid_paths
from ray_rl.config.values import comparable
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError

Default = Callable[[Any, str], Any]  # an algorithm's default for a setting

_ATARI_KEYS = ("dim", "framestack", "grayscale", "zero_mean")
_KL_COEFF = {"PPO": 0.2, "APPO": 1.0}
_DQN_FRAGMENT_LENGTH = 4
_WIDEST_SLIDING_KERNEL = 5


def translate_config(config: Any, changes: Mapping[str, Any], default: Default, algorithm: Any = None) -> Translation:
    """`config` with `changes` laid over it. `algorithm` is the one to assume if neither names any."""
    experiment = config if isinstance(config, Experiment) else _only_experiment(config)
    stock = read_object(experiment.values) if is_object(experiment.values) else None
    values = {"algorithm": stock.algorithm} | stock.changed if stock else experiment.values
    foreign, before = bool(stock) or experiment.from_rllib, Translation()
    before.passed_over += stock.passed_over if stock else []
    for path in [*grid_paths(values), *grid_paths(changes)]:
        before.refuse(
            ".".join(map(str, path)),
            " is a grid_search. For a sweep, use ray-rl train, or give ray_rl.trainable to Tune",
        )
    if before.problems:
        return before
    values, atari = _as_rllib_reads_it(values, before) if foreign else (values, {})
    algorithm = changes.get("algorithm", changes.get("run", values.get("algorithm", values.get("run", algorithm))))
    result = translate(values, algorithm)
    if isinstance(result.settings.get("model"), dict) and "rl_module_spec" in {key.lstrip("_") for key in values}:
        _translate_the_specs_model(result)
    result.take_findings(before)
    result.lay_over(translate(changes, algorithm))
    result.algorithm = translate({}, algorithm).algorithm
    env = result.settings.get("env")
    if isinstance(env, str) and (foreign or env.startswith("ray.rllib.")):
        result.settings["env"] = envs.as_import(env)
    if "env_to_module_connector" in result.written.get("env_wrappers", ""):
        result.settings = without_needless_flattening(result.settings)
    if foreign:
        _complete_env(result, atari, wraps=not (stock and stock.new_stack))
        if stock:
            _honour_defaults(result, stock)
        _complete_loss(result.settings, result.algorithm or "PPO")
        _complete_convolutions(result.settings)
        _complete_sampling(result, default, from_object=bool(stock))
    return result


def _only_experiment(config: Any) -> Experiment:
    if is_object(config):
        return Experiment(config)
    if not isinstance(config, Mapping):
        raise ConfigError(f"the settings should be a mapping or one of RLlib's config objects, not {config!r:.80}.")
    first, *others = experiments_in(config)
    if others:
        raise ConfigError(f"there are {1 + len(others)} experiments here. Give one, such as {first.name!r}.")
    return first


def _as_rllib_reads_it(values: Mapping[str, Any], findings: Translation) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings without the overlaps that RLlib allows, and apart from them those of its Atari preprocessing."""
    values, atari = dict(values), {}
    for schedule in SCHEDULES:
        if values.get(schedule) is not None and ALIASES[schedule] in values:
            findings.notices.append(f"{schedule} applies in place of {ALIASES[schedule]}, as in RLlib.")
            del values[ALIASES[schedule]]
    if isinstance(values.get("model"), Mapping):
        atari = {f"model.{key}": value for key, value in values["model"].items() if key in _ATARI_KEYS}
        values["model"] = {key: value for key, value in values["model"].items() if key not in _ATARI_KEYS}
        if "model_config" in values:  # which wins where both have a key
            own = models.as_mapping(values["model_config"])
            values["model"] = {key: value for key, value in values["model"].items() if key not in (own or ())}
    atari |= {key: values.pop(key) for key in ("preprocessor_pref",) if key in values}

    # Several learners or GPUs only share the work of one batch.
    counts = {key: number for key, value in values.items() if isinstance(number := comparable(value), int | float)}
    learners = max(
        number for key, number in [("num_learners", 0), *counts.items()] if ALIASES.get(key, key) == "num_learners"
    )
    if learners > 1 and "train_batch_size_per_learner" in counts:
        values["train_batch_size_per_learner"] = counts["train_batch_size_per_learner"] * learners
    gpus = {key: number for key, number in counts.items() if ALIASES.get(key, key) == "num_gpus"}
    values |= dict.fromkeys(gpus, min(max(gpus.values(), default=0), 1))
    if max(gpus.values(), default=0) > 1 and not values.get("_fake_gpus"):
        findings.notices.append("A learner has one GPU at most. To use several, set num_learners.")
    return values, atari


def _translate_the_specs_model(result: Translation) -> None:
    """A module spec brings model keys of its own, and a module class takes the place of all the built-in layers."""
    model = result.settings.pop("model")
    if result.settings.get("rl_module"):
        result.settings["rl_module_config"] = model | result.settings.get("rl_module_config", {})
        model = {key: value for key, value in model.items() if key == "max_seq_len"}
    inner = translate({"model": model}, result.algorithm)
    result.take_findings(inner)
    result.settings |= inner.settings


def _complete_env(result: Translation, atari: dict[str, Any], *, wraps: bool) -> None:
    settings = result.settings
    if isinstance(old := settings.get("env"), str) and (new := envs.successor(old)) != old:
        settings["env"] = new
        result.notices.append(f"Gymnasium has retired {old}, so the env is {new}.")
    wraps &= atari.get("preprocessor_pref", "deepmind") == "deepmind" and "env_wrappers" not in settings
    if wraps and envs.is_atari(settings.get("env"), settings.get("env_config")):
        keywords = {"screen_size": atari.pop("model.dim")} if "model.dim" in atari else {}
        keywords |= {} if comparable(atari.pop("model.framestack", True)) else {"num_frames": 1}
        settings["env_wrappers"] = [{"atari": keywords} if keywords else "atari"]
        if result.algorithm in REPLAY:  # it loses nothing, and a million stacks of frames would take 28 GB
            settings.setdefault("compress_observations", True)
    result.passed_over += [name for name in atari if name != "preprocessor_pref"]  # RLlib would not read them either


def _honour_defaults(result: Translation, stock: ObjectConfig) -> None:
    """Lay RLlib's defaults under the settings, except those that the settings leave with nothing to apply to."""
    settings, defaults = result.settings, translate(stock.defaults, stock.algorithm).settings
    if result.algorithm != stock.algorithm:
        result.refuse("algorithm", f" is {settings['algorithm']!r}, but the config is for {stock.algorithm}")
    for section in ("model", "evaluation_config"):
        settings[section] = {} if settings.get(section) is None else settings[section]
    if isinstance(settings["model"], dict):
        defaults["model"] = _model_defaults(defaults["model"], settings, stock)
    if stock.algorithm == "SAC" and settings.get("lr") is not None:
        defaults = {key: value for key, value in defaults.items() if not key.endswith("_lr")}
    if "minibatch_size" in defaults:  # None is RLlib's for the whole batch
        batch = _number(settings, "train_batch_size", defaults["train_batch_size"])
        defaults["minibatch_size"] = min(defaults["minibatch_size"] or batch, batch)
        if settings.get("minibatch_size", 0) is None:
            settings["minibatch_size"] = batch
    result.settings = tree.merge(defaults, settings)


def _model_defaults(model: dict[str, Any], settings: dict[str, Any], stock: ObjectConfig) -> dict[str, Any]:
    given, unused = settings["model"], set[str]()
    if settings.get("rl_module"):
        return {"max_seq_len": model["max_seq_len"]}
    if not (comparable(given.get("use_lstm")) or given.get("core")):
        unused |= {*models.MEMORY_KEYS}
        model |= {"use_lstm": False} if any("lstm" in key or key == "max_seq_len" for key in given) else {}
    if given.get("conv_filters") or "atari" in str(settings.get("env_wrappers")):
        model["fcnet_hiddens"] = []  # RLlib has no dense layers between the convolutions and the heads
    unused |= {"lstm_cell_size"} if given.get("core") == "attention" else set()
    unused |= {"fcnet_hiddens", "fcnet_activation"} if given.get("tokenizer") else set()
    for key in ("free_log_std", "vf_share_layers") if stock.algorithm in REPLAY else ():  # RLlib's do not read these
        unused.add(key)
        given.pop(key, None)
    return {key: value for key, value in model.items() if key not in unused}


def _complete_loss(settings: dict[str, Any], algorithm: str) -> None:
    """RLlib's KL loss has a weight unless it is given none."""
    if algorithm in _KL_COEFF and (comparable(settings.get("use_kl_loss")) or "kl_target" in settings):
        settings.setdefault("kl_coeff", _KL_COEFF[algorithm])
        settings |= {} if comparable(settings["kl_coeff"]) else {"use_kl_loss": False}


def _complete_convolutions(settings: dict[str, Any]) -> None:
    """In RLlib's older stack, the last convolution has a wide kernel that covers all that is left of the image."""
    filters = settings["model"].get("conv_filters") if isinstance(settings.get("model"), dict) else None
    match filters:
        case [*earlier, [channels, int(side) | [int(side), _] as kernel, 1]] if side > _WIDEST_SLIDING_KERNEL:
            settings["model"]["conv_filters"] = [*earlier, [channels, kernel, 1, "valid"]]


def _complete_sampling(result: Translation, default: Default, *, from_object: bool) -> None:
    """What RLlib makes of a round of sampling: a fragment from each env of each runner."""
    settings, algorithm = result.settings, result.algorithm or "PPO"
    if (length := _number(settings, "rollout_fragment_length", 0)) > 0:  # it was chosen for one env to a runner
        settings.setdefault("num_envs_per_env_runner", 1)
    runners, batch = (
        _number(settings, name, default(algorithm, name) or 0) for name in ("num_env_runners", "train_batch_size")
    )
    env_count = max(_number(settings, "num_envs_per_env_runner", 1), 1) * max(runners, 1)
    paced_by_rounds = algorithm in (REPLAY if from_object else GREEDY) - ASYNCHRONOUS
    if paced_by_rounds and batch > 0 and settings.get("training_intensity") is None:  # one update for each round
        length = length or (_longest_n_step(settings) if from_object else _DQN_FRAGMENT_LENGTH)
        settings["training_intensity"] = batch / max(length * env_count, 1)
    elif algorithm in ("PPO", "A2C") and length * env_count > batch:
        if "train_batch_size" in settings:
            del settings["rollout_fragment_length"]
            result.notices.append("rollout_fragment_length is shortened, so that one round fills a training batch.")
        else:
            settings["train_batch_size"] = length * env_count


def _longest_n_step(settings: Mapping[str, Any]) -> Any:
    given = settings.get("n_step")
    return _number({"n_step": given[-1]} if isinstance(given, list | tuple) and given else settings, "n_step", 1)


def _number(settings: Mapping[str, Any], name: str, otherwise: Any) -> Any:
    """A setting that validation has yet to see, if it is a number."""
    value = comparable(settings.get(name))
    return value if isinstance(value, int | float) and math.isfinite(value) else otherwise
