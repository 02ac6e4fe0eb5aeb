"""What each stored JSON file holds, in the current format. `migrate` brings older files to it.

Settings are only checked for the shape that reading them relies on. Their values are checked when they are used.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, NotRequired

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

from ray_rl.config import limits, stored
from ray_rl.config.spaces import space_from_json
from ray_rl.core.errors import RayRLError

# A document's settings hold for all that it contains. A closed part is passed on by keyword, so has no other keys.
_document = with_config(ConfigDict(strict=True, extra="allow"))
_closed = with_config(ConfigDict(strict=True, extra="forbid"))


def _decodable(decode: Callable[[Any], object]) -> AfterValidator:
    def check(value: Any) -> Any:
        try:
            decode(value)
        except RayRLError as error:
            raise ValueError(str(error).rstrip(".")) from None
        except (LookupError, TypeError, ValueError, AssertionError, AttributeError, OverflowError) as error:
            raise ValueError(f"cannot be decoded ({error!r:.100})") from None
        return value

    return AfterValidator(check)


def _shaped_like(schema: type) -> BeforeValidator:
    """For a mapping that has at least the keys of `schema`, and is read by any key."""

    def check(value: Any) -> Any:
        _validator(schema).validate_python(value)
        return value

    return BeforeValidator(check)


_TAGGED = _decodable(stored.decode)
_Space = Annotated[dict[str, Any], _decodable(space_from_json)]
_Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_Number = Annotated[float, Field(allow_inf_nan=False)]
_Positive = Annotated[_Number, Field(gt=0)]
_NonNegative = Annotated[_Number, Field(ge=0)]
_Numbers = dict[str, _Number]
_Name = str | dict[str, str]  # of a class or function, or its placeholder


class _MultiAgent(TypedDict):
    policies: dict[str, dict[str, Any]] | None
    policy_mapping_fn: Any
    policies_to_train: Any


class _SelfPlay(TypedDict):
    opponents: dict[str, dict[str, Any]]


@_document
class _Settings(TypedDict):
    algorithm: _Name
    env: _Name | None
    env_config: dict[str, Any]
    seed: NonNegativeInt
    model: dict[str, Any]
    multiagent: _MultiAgent
    self_play: _SelfPlay | None
    record_fps: float | None
    evaluation_duration: PositiveInt
    evaluation_duration_unit: str
    evaluation_config: dict[str, Any]
    env_wrappers: Any
    horizon: Any
    no_done_at_end: Any
    evaluation_max_episode_steps: Any
    checkpoint_score_order: str
    checkpoint: _Name | None
    run_dir: _Name | None
    stop: dict[str, Any]


StoredSettings = Annotated[dict[str, Any], _shaped_like(_Settings), _TAGGED]


class Origin(TypedDict):
    """Where a run was written, as far as that is known. All are digests, since a run may be published."""

    account: str | None  # the user and the machine
    place: str | None  # the folder's absolute path or URI
    machine: NotRequired[str]  # if the user is unknown


@_document
class RunFile(TypedDict):
    settings: StoredSettings
    used: dict[str, Any]  # by dotted name, the values of the settings that have no fixed default
    multi_agent: bool
    origin: Origin | None
    trial: str | None  # Tune's id for it


@_document
class StatusFile(TypedDict):
    state: Literal["starting", "running", "finished", "stopped", "failed"]
    reason: str
    written: _Number
    expires: NotRequired[_Number]
    host: str
    pid: Annotated[int, Field(gt=0, lt=1 << 31)]


@_closed
class _Heads(TypedDict):
    policy: Literal["sampled", "greedy", "deterministic", "squashed"]
    value: bool
    critics: Annotated[int, Field(ge=0, le=1000)]
    atoms: Annotated[int, Field(ge=1, le=limits.SETTINGS["num_atoms"])]
    support: Annotated[list[_Number], Field(min_length=2, max_length=2)] | None
    weight_noise: _Number | None
    batch_norm: bool
    layer_norm: bool
    overshoot: Annotated[float, Field(ge=0, le=1)]


class _Model(TypedDict):
    fcnet_hiddens: list[Annotated[int, Field(gt=0, le=limits.SETTINGS["fcnet_hiddens"])]] | None
    fcnet_activation: str | None
    head_fcnet_activation: str | None
    critic_activation: str | None
    fusionnet_activation: str | None
    conv_activation: str | None
    conv_filters: Any
    critic_input: Any
    critic_only_keys: list[Any]
    log_std_init: _Number | None
    max_image_size: PositiveInt
    layer_norm: bool | None
    core_config: dict[str, Any]


class _ModuleSettings(TypedDict):
    model: _Model
    rl_module: _Name | None
    rl_module_config: dict[str, Any]


class _Central(TypedDict):
    agents: Annotated[list[str], Field(min_length=1)]
    observations: Annotated[list[_Space], Field(min_length=1)]
    actions: list[_Space]


@_document
class _ModuleSpec(TypedDict):
    observation_space: _Space
    action_space: _Space
    observation_filter: Literal["NoFilter", "MeanStdFilter", "RobustFilter"]
    action_mask: Literal["observation", "info"] | None
    heads: _Heads
    image_scaling: Literal["bytes", "bounds"]
    central: _Central | None
    settings: Annotated[_ModuleSettings, _TAGGED]
    env_wrappers: Annotated[list[Any], _TAGGED]
    evident_wrappers: list[NonNegativeInt]
    env_statistics: bool


@_closed
class RewardScaleRecord(TypedDict):
    count: _NonNegative
    mean_square: _NonNegative
    largest: _NonNegative
    centred: bool
    mean: _Number
    termination_rate: _NonNegative
    baseline: _Number
    highest: list[_Number]
    lowest: list[_Number]
    longest_episode: NonNegativeInt
    fixed_horizon: bool


class LearnerRecord(TypedDict):
    """What a learner keeps of a policy besides its arrays."""

    optimizer_steps: NonNegativeInt
    part_steps: dict[str, NonNegativeInt]  # of each part that learns
    target_moves: NonNegativeInt
    meaning: dict[str, Any]  # the settings that decide what the network's outputs mean
    adapted: _Numbers  # the coefficients that the algorithm tunes
    adapted_from: _Numbers  # and where they started
    reward_scale: RewardScaleRecord
    offline: bool  # it learned from a dataset
    value_untrained: bool  # it has a value head only for what goes on from it
    value_warmup_left: NonNegativeInt  # the env steps for which its policy was still to be held
    elo: NotRequired[_Number]  # of a snapshot in self-play's pool, as is the next
    points: NotRequired[_Number]


def untrained_record() -> LearnerRecord:
    return LearnerRecord(
        optimizer_steps=0,
        part_steps={},
        target_moves=0,
        meaning={},
        adapted={},
        adapted_from={},
        reward_scale=RewardScaleRecord(
            count=0.0,
            mean_square=0.0,
            largest=0.0,
            centred=False,
            mean=0.0,
            termination_rate=0.0,
            baseline=0.0,
            highest=[],
            lowest=[],
            longest_episode=0,
            fixed_horizon=False,
        ),
        offline=False,
        value_untrained=False,
        value_warmup_left=0,
    )


class PolicyEntry(TypedDict):
    id: str
    blueprint: Annotated[dict[str, Any], _shaped_like(_ModuleSpec)]
    learner: LearnerRecord


@_document
class _Standing(TypedDict):
    elo: _Number
    points: Annotated[_Number, Field(ge=0, le=1)]


@_document
class _Snapshot(TypedDict):
    learner: _Standing


class _EnvCall(TypedDict):
    method: Annotated[str, Field(pattern="^[^_]")]
    arguments: Annotated[list[Any], _TAGGED]
    keywords: Annotated[dict[str, Any], _TAGGED]


@_closed
class _Statistic(TypedDict):
    path: list[str]
    reduce: str
    window: PositiveInt | None
    ema_coeff: _Number
    values: list[_Number | str]


# An episode's return, length, returns by policy, custom metrics, and info metrics unless those were not measured.
_Episode = Annotated[
    tuple[_Number, int, dict[str, list[_Number]], _Numbers, _Numbers | None],
    BeforeValidator(lambda value: tuple(value) if type(value) is list else value),
]


@_closed
class _Progress(TypedDict):
    iteration: NonNegativeInt
    time_total_s: _Number
    env_steps: NonNegativeInt
    episodes: NonNegativeInt
    recent: list[_Episode]
    restarts: dict[str, NonNegativeInt]
    env_calls: list[_EnvCall]
    logged: dict[str, list[_Statistic]]
    callback_state: Annotated[dict[str, Any], _TAGGED]


class Measured(TypedDict):
    metric: str
    value: _Number


class Confirmation(TypedDict):
    episodes: PositiveInt
    low: _Number  # the ends of the mean's 95% interval
    high: _Number


class Score(Measured):
    """A best checkpoint's. With a `confirmation`, its value is from episodes that had no part in choosing it."""

    confirmation: NotRequired[Confirmation]
    to_beat: NotRequired[Measured]  # the highest score in the run's results, where that is not the checkpoint's own


class ChunkEntry(TypedDict):
    policy: str
    shard: NonNegativeInt
    sha256: _Digest
    compressed: bool
    priorities: _Digest | None


class NoiseRecord(TypedDict):
    """The size of parameter noise: where it started, and what each runner has adapted it to."""

    first: _Positive
    scales: dict[str, _Positive]


@_document
class Manifest(TypedDict):
    settings: StoredSettings
    sha256: _Digest
    score: Score | None
    policies: Annotated[list[PolicyEntry], Field(min_length=1)]
    pool: list[Annotated[PolicyEntry, _shaped_like(_Snapshot)]]
    elo: _Number | None
    agents: Annotated[dict[str, Any] | None, _TAGGED]
    progress: Annotated[dict[str, Any], _shaped_like(_Progress)]
    replay: list[ChunkEntry]
    dataset: str | None
    parameter_noise: dict[str, NoiseRecord]


class _Video(TypedDict):
    path: str
    episode_return: float
    frames: int
    weights_iteration: int
    trace: NotRequired[str]


class _Means(TypedDict):
    episode_return_mean: float | None
    module_episode_returns_mean: dict[str, float | None]


class _TrainingMeans(_Means):
    videos: list[_Video]


class _Round(TypedDict):
    env_runners: _Means
    weights_iteration: int
    opponents: NotRequired[dict[str, dict[str, float | None]]]


class _Evaluation(_Round):
    videos: list[_Video]
    earlier_rounds: NotRequired[list[_Round]]


@_document
class Numbered(TypedDict):
    """What a resume needs of a line of `metrics.jsonl`."""

    training_iteration: int


@_document
class ResultLine(Numbered):
    """What the page needs of it."""

    time_total_s: float
    num_env_steps_sampled_lifetime: int
    env_runners: _TrainingMeans
    learners: dict[str, dict[str, Any]]
    evaluation: NotRequired[_Evaluation | None]
    self_play: NotRequired[dict[str, float]]
    timers: dict[str, float]
    restarts: dict[str, int]


class _Point(TypedDict):
    iteration: int
    steps: int
    seconds: float
    score: NotRequired[float | None]


class _Clip(TypedDict):
    path: str


class _Filmed(_Point):
    clips: list[_Clip]


@_document
class _Series(TypedDict):
    training: list[_Point]
    evaluation: list[_Point]
    videos: list[_Filmed]
    metrics: dict[str, dict[str, list[_Point]]]
    baselines: dict[str, dict[str, list[_Point]]]
    done: bool


@_document
class SummaryFile(TypedDict):
    metrics: list[int]
    history: Annotated[dict[str, Any], _shaped_like(_Series)]


@_document
class LoggerFile(TypedDict):
    """The note in `loggers/`, which has a file for each service."""

    id: Annotated[str, Field(pattern=r"^\w+$")]  # the run's, in the service
    place: dict[str, Any]
    step: NonNegativeInt  # the last that a client was given
    resumed_at: NonNegativeInt | None  # the earliest step that the run went back to since it last reached the service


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
