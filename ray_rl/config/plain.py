"""Settings as the plain values that a settings file can hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ray_rl.config import code
from ray_rl.config.ambiguity import TEXT_SETTINGS
from ray_rl.config.values import THOUSANDS
from ray_rl.core.errors import ConfigError


def plain(value: Any, setting: str = "") -> Any:
    """What YAML can hold. A class or a function becomes its name."""
    if isinstance(value, Mapping) and not hasattr(value, "sample"):
        return {plain(key, setting): plain(item, f"{setting}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, set):
        value = sorted(value)
    if isinstance(value, list | tuple):
        return [plain(item, setting) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str) and THOUSANDS.fullmatch(value) and TEXT_SETTINGS.isdisjoint(setting.split(".")):
        return float(value)  # validation has refused it, were it a count
    if isinstance(value, str | int | float | None):
        return value
    if "_config" not in setting.replace("evaluation_config", "") and (name := code.name_of(value)):
        return name
    advice = "Define it in a module that can be imported, or train from the file as it is"
    raise ConfigError(f"{setting} holds {code.label(value)}, which YAML cannot. {advice}.", setting)
