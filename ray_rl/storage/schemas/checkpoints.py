"""What a checkpoint's JSON holds."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
)
from typing_extensions import TypedDict

from ray_rl.config import limits
from ray_rl.config.spaces import space_from_json
from ray_rl.core.costs import Cost
from ray_rl.storage.schemas.common import TAGGED, Name, Number, StoredSettings, closed, decodable, document, shaped_like

_Space = Annotated[dict[str, Any], decodable(space_from_json)]
_Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_Positive = Annotated[Number, Field(gt=0)]
_NonNegative = Annotated[Number, Field(ge=0)]
_Numbers = dict[str, Number]


@closed
class _Heads(TypedDict):
    policy: Literal["sampled", "greedy", "deterministic", "squashed"]
    value: bool
    critics: Annotated[int, Field(ge=0, le=1000)]
    atoms: Annotated[int, Field(ge=1, le=limits.SETTINGS["num_atoms"])]
    support: Annotated[list[Number], Field(min_length=2, max_length=2)] | None
    weight_noise: Number | None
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
    log_std_init: Number | None
    max_image_size: PositiveInt
    layer_norm: bool | None
    core_config: dict[str, Any]


class _ModuleSettings(TypedDict):
    model: _Model
    rl_module: Name | None
    rl_module_config: dict[str, Any]


class _Central(TypedDict):
    agents: Annotated[list[str], Field(min_length=1)]
    observations: Annotated[list[_Space], Field(min_length=1)]
    actions: list[_Space]


@document
class _ModuleSpec(TypedDict):
    observation_space: _Space
    action_space: _Space
    observation_filter: Literal["NoFilter", "MeanStdFilter", "RobustFilter"]
    action_mask: Literal["observation", "info"] | None
    heads: _Heads
    image_scaling: Literal["bytes", "bounds"]
    central: _Central | None
    settings: Annotated[_ModuleSettings, TAGGED]
    env_wrappers: Annotated[list[Any], TAGGED]
    evident_wrappers: list[NonNegativeInt]
    env_statistics: bool


@closed
class RewardScaleRecord(TypedDict):
    count: _NonNegative
    mean_square: _NonNegative
    largest: _NonNegative
    centred: bool
    mean: Number
    termination_rate: _NonNegative
    baseline: Number
    highest: list[Number]
    lowest: list[Number]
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
    column_scales: NotRequired[dict[str, RewardScaleRecord]]  # of the extra columns that have a value of their own
    offline: bool  # it learned from a dataset
    value_untrained: bool  # it has a value head only for what goes on from it
    value_warmup_left: NonNegativeInt  # the env steps for which its policy was still to be held
    elo: NotRequired[Number]  # of a snapshot in self-play's pool, as is the next
    points: NotRequired[Number]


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
    blueprint: Annotated[dict[str, Any], shaped_like(_ModuleSpec)]
    learner: LearnerRecord


@document
class _Standing(TypedDict):
    elo: Number
    points: Annotated[Number, Field(ge=0, le=1)]


@document
class _Snapshot(TypedDict):
    learner: _Standing


class _EnvCall(TypedDict):
    method: Annotated[str, Field(pattern="^[^_]")]
    arguments: Annotated[list[Any], TAGGED]
    keywords: Annotated[dict[str, Any], TAGGED]


@closed
class _Statistic(TypedDict):
    path: list[str]
    reduce: str
    window: PositiveInt | None
    ema_coeff: Number
    values: list[Number | str]


# An episode's return, length, returns by policy, custom metrics, and info metrics unless those were not measured.
_Episode = Annotated[
    tuple[Number, int, dict[str, list[Number]], _Numbers, _Numbers | None],
    BeforeValidator(lambda value: tuple(value) if type(value) is list else value),
]


@closed
class _Progress(TypedDict):
    iteration: NonNegativeInt
    time_total_s: Number
    env_steps: NonNegativeInt
    episodes: NonNegativeInt
    recent: list[_Episode]
    restarts: dict[str, NonNegativeInt]
    env_calls: list[_EnvCall]
    logged: dict[str, list[_Statistic]]
    callback_state: Annotated[dict[str, Any], TAGGED]


class Measured(TypedDict):
    metric: str
    value: Number
    costs: NotRequired[dict[str, Cost]]  # of the same episodes, in a run with limits


class Confirmation(TypedDict):
    episodes: PositiveInt
    low: Number  # the ends of the mean's 95% interval
    high: Number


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


@document
class Manifest(TypedDict):
    settings: StoredSettings
    sha256: _Digest
    score: Score | None
    policies: Annotated[list[PolicyEntry], Field(min_length=1)]
    pool: list[Annotated[PolicyEntry, shaped_like(_Snapshot)]]
    elo: Number | None
    agents: Annotated[dict[str, Any] | None, TAGGED]
    progress: Annotated[dict[str, Any], shaped_like(_Progress)]
    replay: list[ChunkEntry]
    dataset: str | None
    parameter_noise: dict[str, NoiseRecord]
    cost_limits: NotRequired[_Numbers]  # the stored `constraints` may be a user's own setting of that name
    costs: NotRequired[dict[str, Cost]]  # of training's latest episodes
