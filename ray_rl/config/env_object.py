"""An env that the user gives as an object. Settings are copied, stored and sent to actors, and it is none of these."""

from typing import Any, Self

from ray_rl.config import code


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
