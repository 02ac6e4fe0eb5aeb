"""An env that the user gives as an object. Settings are copied, stored and sent to actors, and it is none of these."""

from collections.abc import Mapping
from typing import Any, Self

from ray_rl.config import code
from ray_rl.config.values import comparable
from ray_rl.core.errors import ConfigError


class EnvObject:
    """What the settings hold in its place. A copy of this refers to the same env, and a pickle to none."""

    def __init__(self, env: Any, name: str) -> None:
        self.env = env
        self.__name__ = name  # as a class or a function has, for `code.label`

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EnvObject) and other.env is self.env

    def __hash__(self) -> int:
        return id(self.env)

    def __repr__(self) -> str:
        return f"a {self.__name__} object"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return EnvObject, (None, self.__name__)


def is_env(value: Any) -> bool:
    """Whether it is an env of any kind, as opposed to what makes one."""
    if isinstance(value, type):
        return False
    return all(callable(getattr(value, method, None)) for method in ("reset", "step"))


def held(value: Any) -> Any:
    """An env as an `EnvObject`, and any other value as it is."""
    if not is_env(value):
        return value
    return EnvObject(value, code.label(type(getattr(value, "unwrapped", value))))


def with_env_held(section: dict[str, Any]) -> dict[str, Any]:
    return section | {"env": held(section["env"])} if "env" in section else section


def exists_once(section: Mapping[str, Any]) -> bool:
    """Whether these settings, which may not have been validated yet, are of an env that there is only one of."""
    return isinstance(held(section.get("env")), EnvObject) or comparable(section.get("make_env_once")) is True


def with_sole_env_defaults(values: dict[str, Any]) -> dict[str, Any]:
    """The driver is the runner of each pool whose env exists only once."""
    defaults = {}
    if exists_once(values):
        defaults["num_env_runners"] = 0
    if exists_once(_of_evaluation(values)):
        defaults["evaluation_num_env_runners"] = 0
    return defaults | values


def refuse_in_trials(config: Mapping[str, Any]) -> None:
    for section in (config, _of_evaluation(config)):
        if exists_once(section):
            raise ConfigError(
                "an env that exists only once, as an object or by make_env_once, cannot be used in the trials of Tune, "
                "a sweep or a search, since each trial runs in a process of its own. Run one Trainer after another, or "
                "give a class or a function, without make_env_once.",
                "env",
            )


def _of_evaluation(values: Mapping[str, Any]) -> Mapping[str, Any]:
    changes = values.get("evaluation_config")
    return {**values, **changes} if isinstance(changes, Mapping) else values
