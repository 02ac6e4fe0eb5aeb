"""What each stored JSON file must hold. They are valid for every released format, so a newer key has a default.

Settings are only checked for the shape that reading them relies on. Their values are checked when they are used.
"""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from ray_rl.config import limits, stored
from ray_rl.config.spaces import space_from_json
from ray_rl.core.errors import RayRLError


def _decodable(decode: Any) -> AfterValidator:
    def check(value: Any) -> Any:
        try:
            decode(value.model_dump() if isinstance(value, BaseModel) else value)
        except RayRLError as error:
            raise ValueError(str(error).rstrip(".")) from None
        except (LookupError, TypeError, ValueError, AssertionError, AttributeError, OverflowError) as error:
            raise ValueError(f"cannot be decoded ({error!r:.100})") from None
        return value

    return AfterValidator(check)


_TAGGED = _decodable(lambda value: stored.decode(value, guard=True))
_Space = Annotated[dict[str, Any], _decodable(space_from_json)]
_Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_Number = Annotated[float, Field(allow_inf_nan=False)]
_Numbers = dict[str, _Number]
# An episode's return, length, returns by policy and, since format 2, custom metrics.
_Episode = tuple[_Number, int, dict[str, list[_Number]], _Numbers] | tuple[_Number, int, dict[str, list[_Number]]]
_Name = str | dict[str, str]  # of a class or function, or its placeholder


class _Stored(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")


class _MultiAgent(_Stored):
    policies: dict[str, dict[str, Any]] | None


class _SelfPlay(_Stored):
    opponents: dict[str, dict[str, Any]]


class _Settings(_Stored):
    algorithm: _Name
    env: _Name | None
    env_config: dict[str, Any]
    seed: NonNegativeInt
    model: dict[str, Any]
    multiagent: _MultiAgent
    self_play: _SelfPlay | None = None
    record_fps: float | None
    evaluation_duration: PositiveInt
    evaluation_config: dict[str, Any]


class RunFile(_Stored):
    settings: Annotated[_Settings, _TAGGED]
    used: dict[str, Any] = {}
    multi_agent: bool = False


class StatusFile(_Stored):
    state: Literal["running", "finished", "stopped", "failed"]
    reason: str
    written: _Number
    expires: _Number = 0
    host: str
    pid: Annotated[int, Field(gt=0, lt=1 << 31)]


class _Heads(_Stored):
    model_config = ConfigDict(extra="forbid")
    policy: Literal["sampled", "greedy", "deterministic", "squashed"]
    value: bool
    critics: Annotated[int, Field(ge=0, le=1000)]
    atoms: Annotated[int, Field(ge=1, le=limits.SETTINGS["num_atoms"])] = 1
    support: Annotated[list[_Number], Field(min_length=2, max_length=2)] | None = None
    weight_noise: _Number | None = None
    batch_norm: bool = False


class _Model(_Stored):
    fcnet_hiddens: list[Annotated[int, Field(gt=0, le=limits.SETTINGS["fcnet_hiddens"])]] | None
    fcnet_activation: str | None
    conv_filters: Any
    max_image_size: PositiveInt
    core_config: dict[str, Any] = {}


class _ModuleSettings(_Stored):
    model: _Model
    rl_module: _Name | None
    rl_module_config: dict[str, Any]


class _Central(_Stored):
    agents: Annotated[list[str], Field(min_length=1)]
    observations: Annotated[list[_Space], Field(min_length=1)]
    actions: list[_Space]


class _ModuleSpec(_Stored):
    observation_space: _Space
    action_space: _Space
    observation_filter: Literal["NoFilter", "MeanStdFilter"]
    action_mask: Literal["observation", "info"] | None
    heads: _Heads = _Heads(policy="sampled", value=True, critics=0)
    image_scaling: Literal["bytes", "bounds"] = "bytes"
    central: _Central | None = None
    settings: Annotated[_ModuleSettings, _TAGGED]


class _RewardScale(_Stored):
    model_config = ConfigDict(extra="forbid")
    count: Annotated[_Number, Field(ge=0)]
    mean_square: Annotated[_Number, Field(ge=0)]
    largest: Annotated[_Number, Field(ge=0)] = 0.0


class _Learner(_Stored):
    optimizer_steps: NonNegativeInt
    part_steps: dict[str, NonNegativeInt] = {}
    target_moves: NonNegativeInt = 0
    meaning: dict[str, Any] = {}
    adapted: _Numbers
    adapted_from: _Numbers
    reward_scale: _RewardScale = _RewardScale(count=0, mean_square=0)
    offline: bool = False
    value_untrained: bool = False
    value_warmup_left: NonNegativeInt = 0
    constant_default_lr: bool = True


class _Policy(_Stored):
    id: str
    blueprint: _ModuleSpec
    learner: _Learner


class _Standing(_Learner):
    elo: _Number
    points: Annotated[_Number, Field(ge=0, le=1)]


class _Snapshot(_Policy):
    learner: _Standing


class _EnvCall(_Stored):
    method: Annotated[str, Field(pattern="^[^_]")]
    arguments: Annotated[list[Any], _TAGGED]
    keywords: Annotated[dict[str, Any], _TAGGED]


class _Statistic(_Stored):
    model_config = ConfigDict(extra="forbid")
    path: list[str]
    reduce: str
    window: PositiveInt | None
    ema_coeff: _Number
    values: list[_Number | str]


class _Progress(_Stored):
    model_config = ConfigDict(extra="forbid")
    iteration: NonNegativeInt
    time_total_s: _Number
    env_steps: NonNegativeInt
    episodes: NonNegativeInt
    recent: list[Annotated[_Episode, BeforeValidator(lambda value: tuple(value) if type(value) is list else value)]]
    restarts: dict[str, NonNegativeInt] = {}
    env_calls: list[_EnvCall] = []
    logged: dict[str, list[_Statistic]] = {}


class _Score(_Stored):
    metric: str
    value: _Number


class _Chunk(_Stored):
    policy: str
    shard: NonNegativeInt
    sha256: _Digest


class Manifest(RunFile):
    sha256: _Digest
    score: _Score | None
    policies: Annotated[list[_Policy], Field(min_length=1)]
    agents: Annotated[dict[str, Any] | None, _TAGGED]
    progress: _Progress
    replay: list[_Chunk] = []
    pool: list[_Snapshot] = []
    elo: _Number | None = None


class _Video(_Stored):
    path: str
    episode_return: float
    frames: int
    weights_iteration: int
    trace: str = ""


class _Means(_Stored):
    episode_return_mean: float | None
    module_episode_returns_mean: dict[str, float | None]


class _TrainingMeans(_Means):
    videos: list[_Video]


class _Round(_Stored):
    env_runners: _Means
    weights_iteration: int
    opponents: dict[str, dict[str, float | None]] = {}


class _Evaluation(_Round):
    videos: list[_Video]
    earlier_rounds: list[_Round] = []


class Numbered(_Stored):
    """What a resume needs of a line of `metrics.jsonl`."""

    training_iteration: int


class ResultLine(Numbered):
    """What the page needs of it."""

    time_total_s: float
    num_env_steps_sampled_lifetime: int
    env_runners: _TrainingMeans
    learners: dict[str, dict[str, Any]]
    evaluation: _Evaluation | None = None
    self_play: dict[str, float] = {}
    timers: dict[str, float] = {}
    restarts: dict[str, int] = {}


class _Point(_Stored):
    iteration: int
    steps: int
    seconds: float
    score: float | None = None


class _Clip(_Stored):
    path: str


class _Filmed(_Point):
    clips: list[_Clip]


class _Series(_Stored):
    training: list[_Point]
    evaluation: list[_Point]
    videos: list[_Filmed]
    done: bool


class SummaryFile(_Stored):
    metrics: list[int]
    history: _Series


class LoggerFile(_Stored):
    id: Annotated[str, Field(pattern=r"^\w+$")]
    iteration: NonNegativeInt
    place: dict[str, Any]
    cwd: str


def problem_in(content: Any, schema: type[BaseModel]) -> str | None:
    """The first way in which `content` departs from the schema, if it does."""
    try:
        schema.model_validate(content)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where, complaint = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
        complaint = {"missing": "is missing", "model_type": "should be a mapping"}.get(error["type"], complaint)
        return f"{where} {complaint.removeprefix('Input ').removeprefix('List ')}".strip()
    return None
