"""A config of any form, as ray_rl's settings: a mapping, one of RLlib's experiments, or one of its config objects.

A mapping means only what it says. The other two also mean what RLlib would do with them, so they are completed here.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ray_rl.config.multiagent import SPACE_KEYS
from ray_rl.config.sweeps import grid_paths
from ray_rl.config.values import comparable, shown
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError
from ray_rl.rllib.settings import envs, exploration, learning, models
from ray_rl.rllib.settings.aliases import ALIASES
from ray_rl.rllib.settings.connectors import without_needless_flattening
from ray_rl.rllib.settings.experiments import Experiment, experiments_in
from ray_rl.rllib.settings.objects import PLAIN_MODEL, ObjectConfig, is_object, read_object
from ray_rl.rllib.settings.record import Translation
from ray_rl.rllib.settings.translation import SCHEDULES, translate
from ray_rl.rllib.settings.unsupported import REPLAY

MakesAtari = Callable[[Any, Any], bool]  # whether an `env` and its `env_config` give one of ALE's games, in raw frames

_ATARI_KEYS = ("dim", "framestack", "grayscale", "zero_mean")
_UNITS_OF_Q = ("normalize_rewards", "center_rewards", "action_overshoot", "initial_alpha")
_WIDEST_SLIDING_KERNEL = 5


def translate_config(
    config: Any, changes: Mapping[str, Any], default: learning.Default, makes_atari: MakesAtari, algorithm: Any = None
) -> Translation:
    """`config` with `changes` laid over it. `algorithm` is the one to assume if neither names any."""
    experiment = config if isinstance(config, Experiment) else _only_experiment(config)
    stock = read_object(experiment.values) if is_object(experiment.values) else None
    values = experiment.values
    findings = Translation()
    if stock:
        values = {"algorithm": stock.algorithm} | stock.changed
        findings.passed_over += stock.passed_over
    for path in [*grid_paths(values), *grid_paths(changes)]:
        advice = "For a sweep, use ray-rl train, or give ray_rl.trainable to Tune"
        findings.refuse(".".join(map(str, path)), f" is a grid_search. {advice}")
    if findings.problems:
        return findings

    for source in (values, changes):
        algorithm = source.get("algorithm", source.get("run", algorithm))
    findings.algorithm = translate({}, algorithm).algorithm
    learners = learning.learner_count(values) if stock is None or stock.new_stack else 1
    from_rllib = bool(stock) or experiment.from_rllib
    apart: dict[str, Any] = {}
    if from_rllib:
        values, apart = _as_rllib_reads_it(values, learners, findings)

    result = translate(values, algorithm)
    if isinstance(result.settings.get("model"), dict) and "rl_module_spec" in {key.lstrip("_") for key in values}:
        _translate_the_specs_model(result)
    result.take_findings(findings)
    if from_rllib and "external_env" not in changes:  # RLlib's scripts give them for any env, also with several agents
        result.passed_over += [name for name in SPACE_KEYS if result.settings.pop(name, None) is not None]
    if from_rllib and findings.algorithm in REPLAY and "input" in result.settings:
        advice = "RLlib learns from it alone, as IQL does here. As a keyword, input fills the replay before envs do"
        result.cannot_apply(result.written.get("input", "input"), result.settings.pop("input"), advice)
    keywords = translate(changes, algorithm)
    result.lay_over(keywords)
    result.algorithm = findings.algorithm

    env = result.settings.get("env")
    if isinstance(env, str) and (from_rllib or env.startswith("ray.rllib.")):
        result.settings["env"] = envs.as_import(env)
    if "env_to_module_connector" in result.written.get("env_wrappers", ""):
        result.settings = without_needless_flattening(result.settings)
    if "exploration_config" in result.written.get("exploration_spread", "") and result.number("num_env_runners", 2) < 2:
        del result.settings["exploration_spread"]  # a keyword has left no runners to spread over
    if from_rllib:
        written = result.names()
        buffer = {key: apart.pop(key) for key in learning.CIRCULAR_BUFFER if key in apart}
        _complete_env(result, apart, makes_atari, wraps=not (stock and stock.new_stack))
        _complete_learning(result, stock, default, keywords.names(), buffer, learners)
        _complete_convolutions(result.settings)
        if "kl_coeff" in written:
            written.add("use_kl_loss")
        if buffer:
            written |= {"num_epochs", "target_network_update_freq"}
        result.implied |= result.names() - written
    return result


def _complete_learning(
    result: Translation,
    stock: ObjectConfig | None,
    default: learning.Default,
    own: Collection[str],
    circular_buffer: Mapping[str, Any],
    learners: int,
) -> None:
    """`own` names the keywords, and `circular_buffer` has the keys of APPO's that were given."""
    new_stack = bool(stock and stock.new_stack)
    if stock:
        _honour_defaults(result, stock)
    learning.complete_loss(result, own)
    learning.complete_sampling(result, default, own, from_object=bool(stock))
    learning.restate_replay(result, own, new_stack=new_stack)
    if result.algorithm == "APPO" and (new_stack if stock else circular_buffer):
        learning.restate_circular_buffer(result, circular_buffer, learners, own)
    else:
        result.passed_over += circular_buffer


def _only_experiment(config: Any) -> Experiment:
    if is_object(config):
        return Experiment(config)
    if not isinstance(config, Mapping):
        raise ConfigError(
            f"the settings should be a mapping or one of RLlib's config objects, not {shown(config)!r:.80}."
        )
    first, *others = experiments_in(config)
    if others:
        raise ConfigError(f"there are {1 + len(others)} experiments here. Give one, such as {first.name!r}.")
    return first


def _as_rllib_reads_it(
    values: Mapping[str, Any], learners: int, findings: Translation
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings without the overlaps that RLlib allows, and apart from them those of its Atari preprocessing and of
    APPO's circular buffer."""
    values = exploration.with_oldest_default(values)
    apart = {}
    for schedule in SCHEDULES:
        if values.get(schedule) is not None and ALIASES[schedule] in values:
            findings.notices.append(f"{schedule} applies in place of {ALIASES[schedule]}, as in RLlib.")
            del values[ALIASES[schedule]]
    if isinstance(values.get("model"), Mapping):
        apart = {f"model.{key}": value for key, value in values["model"].items() if key in _ATARI_KEYS}
        values["model"] = {key: value for key, value in values["model"].items() if key not in _ATARI_KEYS}
        if "model_config" in values:  # which wins where both have a key
            own = models.as_mapping(values["model_config"])
            values["model"] = {key: value for key, value in values["model"].items() if key not in (own or ())}
    names = ["preprocessor_pref"]
    if findings.algorithm == "APPO":
        names += learning.CIRCULAR_BUFFER
    apart |= {key: values.pop(key) for key in names if key in values}
    unused = ["gamma", "clip_rewards"] if findings.algorithm == "BC" else []
    findings.passed_over += [key for key in unused if values.pop(key, None) is not None]

    values |= learning.as_totals(values, learners)
    gpus = {key: comparable(value) for key, value in values.items() if ALIASES.get(key, key) == "num_gpus"}
    gpus = {key: number for key, number in gpus.items() if isinstance(number, int | float)}
    most_gpus = max(gpus.values(), default=0)
    values |= dict.fromkeys(gpus, min(most_gpus, 1))
    if most_gpus > 1 and not values.get("_fake_gpus"):
        findings.notices.append("A learner has one GPU at most. To use several, set num_learners.")
    return values, apart


def _translate_the_specs_model(result: Translation) -> None:
    """A module spec brings model keys of its own, and a module class takes the place of all the built-in layers."""
    model = result.settings.pop("model")
    if result.settings.get("rl_module"):
        result.settings["rl_module_config"] = model | result.settings.get("rl_module_config", {})
        model = {key: value for key, value in model.items() if key == "max_seq_len"}
    inner = translate({"model": model}, result.algorithm)
    result.take_findings(inner)
    result.settings |= inner.settings


def _complete_env(result: Translation, atari: dict[str, Any], makes_atari: MakesAtari, *, wraps: bool) -> None:
    settings = result.settings
    if isinstance(old := settings.get("env"), str) and (new := envs.successor(old)) != old:
        settings["env"] = new
        result.notices.append(f"Gymnasium has retired {old}, so the env is {new}.")
    wraps &= atari.get("preprocessor_pref", "deepmind") == "deepmind" and "env_wrappers" not in settings
    env = settings.get("env")
    env_config = settings.get("env_config")
    may_be_made = not (settings.get("multiagent") or settings.get("make_env_once"))
    if wraps and (envs.is_atari(env, env_config) or (may_be_made and makes_atari(env, env_config))):
        keywords = {"screen_size": atari.pop("model.dim")} if "model.dim" in atari else {}
        if not comparable(atari.pop("model.framestack", True)):
            keywords["num_frames"] = 1
        settings["env_wrappers"] = [{"atari": keywords} if keywords else "atari"]
        if result.algorithm in REPLAY:  # it loses nothing, and a million stacks of frames would take 28 GB
            settings.setdefault("compress_observations", True)
    result.passed_over += [name for name in atari if name != "preprocessor_pref"]  # RLlib would not read them either


def _honour_defaults(result: Translation, stock: ObjectConfig) -> None:
    """Lay RLlib's defaults under the settings, except those that the settings leave with nothing to apply to."""
    settings = result.settings
    defaults = translate(stock.defaults, stock.algorithm).settings
    if result.algorithm != stock.algorithm:
        result.refuse("algorithm", f" is {settings['algorithm']!r}, but the config is for {stock.algorithm}")
    for section in ("model", "evaluation_config"):
        if settings.get(section) is None:
            settings[section] = {}
    if isinstance(settings["model"], dict):
        if stock.algorithm == "SAC" and stock.new_stack and comparable(settings["model"].get("free_log_std")):
            result.cannot_apply("model.free_log_std", True, "SAC's standard deviation is an output of its network")
        defaults["model"] = _model_defaults(defaults["model"], settings, stock)
    if stock.algorithm == "SAC" and settings.get("lr") is not None:
        defaults = {key: value for key, value in defaults.items() if not key.endswith("_lr")}
    if "minibatch_size" in defaults:  # None is RLlib's for the whole batch
        batch = result.number("train_batch_size", defaults["train_batch_size"])
        size = defaults["minibatch_size"]
        defaults["minibatch_size"] = min(size, batch) if size else "all"
        if settings.get("minibatch_size", 0) is None:
            settings["minibatch_size"] = "all"
    if comparable(settings.get("vtrace")) is False:
        defaults.pop("vtrace_clip_pg_rho_threshold", None)
    if settings.get("checkpoint"):  # its policy keeps the units that it has learned in
        del defaults["observation_filter"]
        if stock.algorithm in REPLAY:
            defaults = {key: value for key, value in defaults.items() if key not in _UNITS_OF_Q}
    result.settings = tree.merge(defaults, settings)


def _model_defaults(model: dict[str, Any], settings: dict[str, Any], stock: ObjectConfig) -> dict[str, Any]:
    given = settings["model"]
    unused: set[str] = set()
    if settings.get("rl_module"):
        return {"max_seq_len": model["max_seq_len"]}
    if settings.get("checkpoint"):
        unused |= {*PLAIN_MODEL}
    if not models.has_memory(given):
        unused |= {*models.MEMORY_KEYS}
        if any("lstm" in key or key == "max_seq_len" for key in given):
            model["use_lstm"] = False
    if given.get("conv_filters") or "atari" in str(settings.get("env_wrappers")):
        model["fcnet_hiddens"] = []  # RLlib has no dense layers between the convolutions and the heads
    if given.keys() & {"critic_hiddens", "critic_activation"} and not given.keys() & {*models.FUSION_KEYS}:
        unused |= {*models.FUSION_KEYS}  # those describe a critic with one stream
    if "fusionnet_hiddens" in given and given["fusionnet_hiddens"] is None:
        unused |= {*models.FUSION_KEYS}
    if not stock.new_stack and models.has_memory(given):
        model["vf_share_layers"] = True  # the older stack's value reads the memory that its policy does
    if given.get("core") == "attention":
        unused.add("lstm_cell_size")
    if given.get("tokenizer"):
        unused |= {"fcnet_hiddens", "fcnet_activation"}
    if stock.algorithm in REPLAY:
        for key in ("free_log_std", "vf_share_layers"):  # they are PPO's
            unused.add(key)
            given.pop(key, None)
    return {key: value for key, value in model.items() if key not in unused}


def _complete_convolutions(settings: dict[str, Any]) -> None:
    """In RLlib's older stack, the last convolution has a wide kernel that covers all that is left of the image."""
    filters = settings["model"].get("conv_filters") if isinstance(settings.get("model"), dict) else None
    match filters:
        case [*earlier, [channels, int(side) | [int(side), _] as kernel, 1]] if side > _WIDEST_SLIDING_KERNEL:
            settings["model"]["conv_filters"] = [*earlier, [channels, kernel, 1, "valid"]]
