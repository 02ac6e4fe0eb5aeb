"""What `Trainer.train` returns. Results also carry RLlib's names for these values, and any that a callback adds."""

from typing import Literal, NotRequired, TypedDict

Metrics = dict[str, float]  # a learner's losses, coefficients and counters
VALIDATION_LOSS = "validation_loss"  # an offline learner's loss on the held-out episodes
Outcome = Literal["win", "draw", "loss"]


class VideoResult(TypedDict):
    path: str  # on the driver
    node_id: str  # of the node that recorded it
    episode_return: float
    frames: int
    weights_iteration: int
    selected: NotRequired[str]  # why it was recorded: "first", "worst" or "best"
    trace: NotRequired[str]  # the path of a JSON file with its steps
    uri: NotRequired[str]  # the stored copy, if the run is kept behind a URI
    opponent: NotRequired[str]  # in a game against one
    outcome: NotRequired[Outcome]


class OpponentResult(TypedDict):
    win_rate: float
    draw_rate: float
    loss_rate: float
    elo: float  # the lead over it that these rates imply


class SelfPlayResult(TypedDict):
    pool_size: int
    elo: float


class EnvRunnerResult(TypedDict, total=False):
    """Means are NaN until an episode has ended."""

    episode_return_mean: float
    episode_return_min: float
    episode_return_max: float
    episode_len_mean: float
    episode_len_min: float
    episode_len_max: float
    agent_episode_returns_mean: dict[str, float]  # with several agents
    module_episode_returns_mean: dict[str, float]  # by policy
    custom_metrics: dict[str, float]
    num_episodes: int  # this and the next are the iteration's, or the round's
    num_env_steps_sampled: int
    num_episodes_capped: int  # evaluation's
    num_episodes_lifetime: int  # this and the rest are training's
    num_env_steps_sampled_lifetime: int
    num_healthy: int
    num_restarts_lifetime: int
    videos: list[VideoResult]
    weight_lag_mean: float  # this and the rest are the asynchronous loop's
    weight_lag_max: float
    num_env_steps_dropped: int
    exploration_levels: dict[str, dict[str, float]]  # by policy, then by runner


class EvaluationResult(TypedDict):
    env_runners: EnvRunnerResult
    weights_iteration: int  # of the weights that were evaluated
    videos: list[VideoResult]
    opponents: NotRequired[dict[str, OpponentResult]]  # by name
    earlier_rounds: NotRequired[list["EvaluationResult"]]  # any that ended since the last result, before this one


class Result(TypedDict, total=False):
    training_iteration: int
    time_total_s: float
    time_this_iter_s: float
    num_env_steps_sampled_lifetime: int
    env_runners: EnvRunnerResult
    learners: dict[str, Metrics]  # by policy
    evaluation: EvaluationResult  # only with an evaluation_interval
    self_play: SelfPlayResult  # only with self_play
    timers: dict[str, float]  # seconds, which add up to the iteration's
    restarts: dict[str, int]  # by kind of worker
    done: bool
