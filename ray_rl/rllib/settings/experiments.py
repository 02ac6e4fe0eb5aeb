"""Finding the experiments in a file. In RLlib's, `run`, `env`, `stop` and `config` are nested under each one's name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ray_rl.config.values import comparable, shown
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError

LONGEST_FOLDER_NAME = 100

_OLDER_RESULT_KEYS = {
    "^evaluation_results/": "evaluation/",
    "(?<![^/])sampler_results/": "",
    "(?<![^/])env_runner_results/": "env_runners/",
    "(?<=env_runners/)episode_reward_": "episode_return_",
    "^(info/num_(env_)?steps_sampled|num_env_steps_sampled)$": "num_env_steps_sampled_lifetime",
}
# The settings whose values are mappings with keys of the user's own choice, which might look like an experiment.
_SETTING = re.compile(
    r"(env_|evaluation_|rl_module_|model_)?config|model|stop|baselines|info_metrics|constraints"
    r"|polic(ies|y_mapping_fn)|custom_resources\w+"
)
NESTED_SECTIONS = ("config", "checkpoint_config")  # their keys count as the experiment's own
_FOLDERS = ("local_dir", "storage_path")


@dataclass(frozen=True)
class Experiment:
    values: Any  # its settings as one mapping, or one of RLlib's config objects
    name: str | None = None
    from_rllib: bool = False  # it has the layout of RLlib's files, so it means what RLlib would make of it


def experiments_in(values: Mapping[str, Any]) -> list[Experiment]:
    """A mapping of settings is one experiment, with no name."""
    bodies = {name: body for name, body in values.items() if _is_experiment(name, body)}
    if not bodies:
        return [_flattened(values, None) if "config" in values else Experiment(values)]
    if others := [name for name in values if name not in bodies]:
        problem = f"is beside the experiment {next(iter(bodies))!r}. Each experiment holds all of its own settings"
        raise ConfigError(f"{others[0]!r} {problem}.", str(others[0]))
    experiments = []
    for name, body in bodies.items():
        if _has_rllibs_layout(body):
            experiments.append(_flattened(body, str(name)))
        else:
            experiments.append(Experiment(body, str(name)))
    return experiments


def _is_experiment(name: Any, body: Any) -> bool:
    if not isinstance(body, Mapping) or _SETTING.fullmatch(str(name)):
        return False
    return _has_rllibs_layout(body) or body.keys() >= {"env", "algorithm"}


def _has_rllibs_layout(body: Mapping[str, Any]) -> bool:
    return "run" in body or "config" in body


def _flattened(body: Mapping[str, Any], name: str | None) -> Experiment:
    def refusal(problem: str, key: str) -> ConfigError:
        return ConfigError(problem, f"{name}.{key}" if name else key)

    settings = {key: value for key, value in body.items() if key not in NESTED_SECTIONS}
    for section in NESTED_SECTIONS:
        if not isinstance(inner := body.get(section) or {}, Mapping):
            raise refusal(f"{section} should be a mapping, not {shown(inner)!r}.", section)
        for key, value in inner.items():
            if comparable(settings.setdefault(key, value)) != comparable(value):
                outside = shown(settings[key], key)
                inside = shown(value, key)
                problem = f"{key} is {outside!r}, but {inside!r} under {section}. Keep one of them."
                raise refusal(problem, f"{section}.{key}")
    for key in _FOLDERS:
        if isinstance(settings.get(key), str) and name and "run_dir" not in settings:
            settings["run_dir"] = f"{settings.pop(key).rstrip('/')}/{folder_name(name)}"
    if isinstance(settings.get("stop"), dict):
        settings["stop"] = {current_result_key(key): limit for key, limit in tree.flatten(settings["stop"]).items()}
    return Experiment(settings, name, from_rllib=True)


def folder_name(text: str) -> str:
    return re.sub(r"[^\w=,.+-]+", "_", text).lstrip(".")[:LONGEST_FOLDER_NAME] or "_"


def current_result_key(key: str) -> str:
    for older, current in _OLDER_RESULT_KEYS.items():
        key = re.sub(older, current, key)
    return key
