"""The types of settings' values. They accept any unambiguous spelling: `1e5` and "100" are both whole numbers."""

import os
import re
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ray_rl.config import limits
from ray_rl.config.secrets import HIDDEN, hide, is_secret

TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


class Section(BaseModel):
    """A group of settings. Unknown names are refused."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,  # most processes import every section, and use few
    )

    # For settings that a class inherits: each need, and the names of those that have it here.
    further_needs: ClassVar[dict[Any, tuple[str, ...]]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """A user's class may be pickled by value, and pydantic cannot build one after that."""
        super().__pydantic_init_subclass__(**options)
        if not cls.__module__.startswith("ray_rl."):
            cls.model_rebuild(raise_errors=False)

    @model_validator(mode="before")
    @classmethod
    def _without_empty_sections(cls, values: Any) -> Any:
        """YAML reads a heading with nothing under it as None. Such a section gets its default."""
        if not isinstance(values, dict):
            return values
        kept = dict(values)
        for name in cls.model_fields.keys() & values.keys():
            if values[name] is None and isinstance(cls.default_of(name), dict | Section):
                del kept[name]
        return kept

    @field_validator("*")
    @classmethod
    def _within_limit(cls, value: Any, info: ValidationInfo) -> Any:
        limit = limits.SETTINGS.get(info.field_name or "")
        if limit and any(isinstance(size, int) and size > limit for size in as_list(value)):
            raise ValueError(f"should be at most {limit:,}")
        return value

    @classmethod
    def names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def default_of(cls, name: str) -> Any:
        return cls.model_fields[name].get_default(call_default_factory=True)

    def given(self, *names: str) -> list[str]:
        """Those of `names` that differ from their defaults."""
        return [name for name in names if getattr(self, name) != self.default_of(name)]

    def as_dict(self) -> dict[str, Any]:
        """Every setting under its public name. Classes and other objects stay as they are."""
        values = {field.alias or name: getattr(self, name) for name, field in type(self).model_fields.items()}
        return {name: value.as_dict() if isinstance(value, Section) else value for name, value in values.items()}


def _number(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        raise ValueError("should be a number")
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
    return value.item() if isinstance(value, np.generic) else value


def count(value: Any) -> Any:
    """A number of things. In much of the world `100.000` is a hundred thousand, so that form is refused."""
    if isinstance(value, str) and THOUSANDS.fullmatch(value.strip()):
        whole = int(value.replace(".", ""))
        raise ValueError(f"is {value}, which could mean {whole:_} or {float(value):g}. Write the one that you mean")
    return _number(value)


def comparable(value: Any) -> Any:
    """A form in which values can be compared before validation: "2" is 2, "Yes" is True, and text is lower case."""
    if not isinstance(value, str):
        return value
    return TRUTHS.get(lower(value), lower(_number(value)))


def shown(value: Any, *path: Any) -> Any:
    """The value at this path of keys as a message or a folder's name may have it: without its secrets."""
    if isinstance(value, str) and hide(value) != value and not any(is_secret(name, "text") for name in path):
        return hide(value)
    if any(is_secret(name, value) for name in path):
        return HIDDEN
    if type(value) is dict:
        return {key: shown(item, key) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(shown(item, *path) for item in value)
    return value


def _schedule(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return _CONSTANT.validate_python(value)
    if not value or not all(isinstance(point, list | tuple) and len(point) == 2 for point in value):
        raise ValueError("should be a number or a schedule, [[env step, value], ...]")
    points = [list(point) for point in _POINTS.validate_python(value)]
    if points[0][0] != 0 or any(a[0] >= b[0] for a, b in pairwise(points)):
        raise ValueError("should be a schedule whose env steps start at 0 and rise")
    return points


def at_most_one(schedule: Any) -> Any:
    values = [value for _, value in schedule] if isinstance(schedule, list) else [schedule]
    if max(values) > 1:
        raise ValueError("should be from 0 to 1")
    return schedule


def name_or_callable(expected: str, *other_types: type) -> AfterValidator:
    """Accepts a string, a callable or one of `other_types`. Otherwise the error says what was `expected`."""

    def check(value: Any) -> Any:
        if not (callable(value) or isinstance(value, (str, *other_types))):
            raise ValueError(f"should be {expected}")
        return value

    return AfterValidator(check)


def none_if_auto(value: Any) -> Any:
    return None if isinstance(value, str) and lower(value) == "auto" else value


def _without_cpu_or_gpu(resources: dict[str, float]) -> dict[str, float]:
    for name in ("CPU", "GPU"):
        if name in resources:
            raise ValueError(f"cannot have {name}, which has a setting of its own")
    return resources


def as_list(value: Any) -> list[Any]:
    """One item may stand for a list of it."""
    return list(value) if isinstance(value, list | tuple) else [value]


def as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Number = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Decay = Annotated[Number, Field(ge=0, lt=1)]
Count = Annotated[int, BeforeValidator(count), Field(ge=0)]
Size = Annotated[int, BeforeValidator(count), Field(ge=1)]
CustomResources = Annotated[dict[str, Positive], AfterValidator(_without_cpu_or_gpu)]
Schedule = Annotated[Any, PlainValidator(_schedule)]  # A number, or [[env step, value], ...]
Code = Annotated[Any, name_or_callable("a class, or its name as 'package.module:name'")]

_CONSTANT: TypeAdapter[float] = TypeAdapter(NonNegative)
_POINTS = TypeAdapter(list[tuple[Count, NonNegative]])
_SIZE = TypeAdapter[int](Size)
_POSITIVE = TypeAdapter[float](Positive)
_SWITCH = TypeAdapter(bool)


def _size_or_range(value: Any) -> int | list[int]:
    if not isinstance(value, list | tuple):
        return _SIZE.validate_python(value)
    ends = [_SIZE.validate_python(end) for end in value]
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError("should be a number, or [low, high]")
    return ends


def _switch_or_limit(value: Any) -> bool | float:
    is_switch = isinstance(comparable(value), bool) or comparable(value) == 0
    return _SWITCH.validate_python(value) if is_switch else _POSITIVE.validate_python(value)


SizeOrRange = Annotated[int | list[int], PlainValidator(_size_or_range, json_schema_input_type=int | list[int])]
SwitchOrLimit = Annotated[bool | float, PlainValidator(_switch_or_limit, json_schema_input_type=bool | float)]
