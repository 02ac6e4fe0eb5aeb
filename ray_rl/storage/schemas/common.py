"""What the schemas share: how a document is checked, and the shape of stored settings."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    with_config,
)
from typing_extensions import TypedDict

from ray_rl.config import stored
from ray_rl.core.errors import RayRLError

# A document's settings hold for all that it contains. A closed part is passed on by keyword, so has no other keys.
document = with_config(ConfigDict(strict=True, extra="allow"))
closed = with_config(ConfigDict(strict=True, extra="forbid"))


def decodable(decode: Callable[[Any], object]) -> AfterValidator:
    def check(value: Any) -> Any:
        try:
            decode(value)
        except RayRLError as error:
            raise ValueError(str(error).rstrip(".")) from None
        except (LookupError, TypeError, ValueError, AssertionError, AttributeError, OverflowError) as error:
            raise ValueError(f"cannot be decoded ({error!r:.100})") from None
        return value

    return AfterValidator(check)


def shaped_like(schema: type) -> BeforeValidator:
    """For a mapping that has at least the keys of `schema`, and is read by any key."""

    def check(value: Any) -> Any:
        _validator(schema).validate_python(value)
        return value

    return BeforeValidator(check)


TAGGED = decodable(stored.decode)
Number = Annotated[float, Field(allow_inf_nan=False)]
Name = str | dict[str, str]  # of a class or function, or its placeholder


class _MultiAgent(TypedDict):
    policies: dict[str, dict[str, Any]] | None
    policy_mapping_fn: Any
    policies_to_train: Any


class _SelfPlay(TypedDict):
    opponents: dict[str, dict[str, Any]]


@document
class _Settings(TypedDict):
    algorithm: Name
    env: Name | None
    env_config: dict[str, Any]
    seed: NonNegativeInt
    model: dict[str, Any]
    multiagent: _MultiAgent
    self_play: _SelfPlay | None
    info_metrics: dict[str, str]
    confirm_best: bool
    record_fps: float | None
    evaluation_duration: PositiveInt
    evaluation_duration_unit: str
    evaluation_config: dict[str, Any]
    env_wrappers: Any
    horizon: Any
    no_done_at_end: Any
    evaluation_max_episode_steps: Any
    checkpoint_score_order: str
    checkpoint: Name | None
    run_dir: Name | None
    stop: dict[str, Any]


StoredSettings = Annotated[dict[str, Any], shaped_like(_Settings), TAGGED]


def problem_in(content: Any, schema: type) -> str | None:
    """The first way in which `content` departs from the schema, if it does."""
    try:
        _validator(schema).validate_python(content)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"]))
        complaint = error["msg"].removeprefix("Value error, ")
        complaint = {"missing": "is missing", "dict_type": "should be a mapping"}.get(error["type"], complaint)
        return f"{where} {complaint.removeprefix('Input ').removeprefix('List ')}".strip()
    return None


@cache
def _validator(schema: type) -> TypeAdapter[Any]:
    return TypeAdapter(schema)
