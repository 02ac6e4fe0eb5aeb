"""What the other JSON files of a run's folder hold."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import (
    Field,
    NonNegativeInt,
)
from typing_extensions import TypedDict

from ray_rl.storage.schemas.common import Number, StoredSettings, document, shaped_like


class Origin(TypedDict):
    """Where a run was written, as far as that is known. All are digests, since a run may be published."""

    account: str | None  # the user and the machine
    place: str | None  # the folder's absolute path or URI
    machine: NotRequired[str]  # if the user is unknown


@document
class RunFile(TypedDict):
    settings: StoredSettings
    used: dict[str, Any]  # by dotted name, the values of the settings that have no fixed default
    multi_agent: bool
    origin: Origin | None
    trial: str | None  # Tune's id for it


@document
class StatusFile(TypedDict):
    state: Literal["starting", "running", "finished", "stopped", "failed"]
    reason: str
    written: Number
    expires: NotRequired[Number]
    host: str
    pid: Annotated[int, Field(gt=0, lt=1 << 31)]


class _Video(TypedDict):
    path: str
    episode_return: float
    frames: int
    weights_iteration: int
    trace: NotRequired[str]


class _Means(TypedDict):
    episode_return_mean: float | None
    module_episode_returns_mean: dict[str, float | None]
    cost_limits: NotRequired[dict[str, Number]]
    custom_metrics: NotRequired[dict[str, Any]]


class _TrainingMeans(_Means):
    videos: list[_Video]


class _Baseline(_Means):
    opponents: NotRequired[dict[str, dict[str, float | None]]]


class _Round(TypedDict):
    env_runners: _Means
    weights_iteration: int
    opponents: NotRequired[dict[str, dict[str, float | None]]]
    baselines: NotRequired[dict[str, _Baseline]]


class _Evaluation(_Round):
    videos: list[_Video]
    earlier_rounds: NotRequired[list[_Round]]


@document
class Numbered(TypedDict):
    """What a resume needs of a line of `metrics.jsonl`."""

    training_iteration: int


@document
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


@document
class _Series(TypedDict):
    training: list[_Point]
    evaluation: list[_Point]
    videos: list[_Filmed]
    metrics: dict[str, dict[str, list[_Point]]]
    baselines: dict[str, dict[str, list[_Point]]]
    done: bool


@document
class SummaryFile(TypedDict):
    metrics: list[int]
    history: Annotated[dict[str, Any], shaped_like(_Series)]


@document
class LoggerFile(TypedDict):
    """The note in `loggers/`, which has a file for each service."""

    id: Annotated[str, Field(pattern=r"^\w+$")]  # the run's, in the service
    place: dict[str, Any]
    step: NonNegativeInt  # the last that a client was given
    resumed_at: NonNegativeInt | None  # the earliest step that the run went back to since it last reached the service
