"""From a mapping to the settings of the algorithm that it names."""

from collections.abc import Mapping, Sequence
from typing import Any

from ray_rl.algorithms import ALGORITHMS, algorithm_setting, find_algorithm
from ray_rl.config import code
from ray_rl.config.parse import parse_the_rest
from ray_rl.config.settings import Settings
from ray_rl.config.values import comparable
from ray_rl.core.errors import ConfigError
from ray_rl.rllib.settings.aliases import ALIASES
from ray_rl.rllib.settings.translation import canonical


def read_settings(config: Mapping[str, Any]) -> Settings:
    """`config` may use RLlib's names. Its problems are raised together."""
    settings, problems = read_the_rest(canonical(config))
    if problems or settings is None:
        raise ConfigError.of(problems)
    return settings


def read_the_rest(
    config: Mapping[str, Any], earlier: Sequence[ConfigError] = ()
) -> tuple[Settings | None, list[ConfigError]]:
    """The settings without those that are wrong, if they can be made, and all the problems, `earlier` ones first."""
    config = dict(config)
    problems = list(earlier)
    try:
        algorithm = algorithm_setting(config.get("algorithm", "PPO"))
    except ConfigError as error:  # the settings that all algorithms have can still be checked
        problems.append(error)
        algorithm = None
    schema = Settings if algorithm is None else find_algorithm(algorithm).settings_type

    if "use_kl_loss" not in schema.names() and comparable(config.get("use_kl_loss")) is False:
        del config["use_kl_loss"]  # an algorithm without the setting has no such loss
    for key in [key for key in config if key not in schema.names()]:
        owners = [name for name, cls in ALGORITHMS.items() if key in cls.settings_type.names()]
        if not owners:
            continue
        del config[key]
        if algorithm is not None:
            problem = f"{key} is a setting of {', '.join(owners)}, not of {code.label(algorithm)}."
            problems.append(ConfigError(problem, key))

    config["algorithm"] = algorithm or "PPO"
    return parse_the_rest(config, schema, problems, aliases=ALIASES)
