"""What `Trainer.train` returns. Results also carry RLlib's names for these values, and any that a callback adds."""

from typing import Any, Literal, NotRequired, TypedDict

Metrics = dict[str, float]  # a learner's losses, coefficients and counters
VALIDATION_LOSS = "validation_loss"  # an offline learner's loss on the held-out episodes
Outcome = Literal["win", "draw", "loss"]


class VideoResult(TypedDict):
    """One video. Each new video is listed in one result."""

    path: str
    """The file, on the driver's machine."""
    node_id: str
    """The Ray node that recorded it, or `local` for the driver's own process."""
    episode_return: float
    """The episode's return."""
    frames: int
    """The number of frames."""
    weights_iteration: int
    """The iteration whose weights the episode began with."""
    selected: NotRequired[str]
    """Why it was recorded: `first`, `worst` or `best`. An episode that is two of these is listed twice, with one file.
    """
    trace: NotRequired[str]
    """The path of the JSON file that has its steps."""
    uri: NotRequired[str]
    """Where it is being stored, if the run is kept behind a URI."""
    opponent: NotRequired[str]
    """In a game, the opponent's name."""
    outcome: NotRequired[Outcome]
    """In a game, `win`, `draw` or `loss`."""
    winners: NotRequired[list[str]]
    """In a game without an `opponent`, whose agents' returns add up to 0: the agents that gained. A draw has none."""


class OpponentResult(TypedDict):
    """An evaluation round's games against one opponent."""

    win_rate: float
    """The share of the games that were won."""
    draw_rate: float
    """The share that were drawn."""
    loss_rate: float
    """The share that were lost."""
    elo: float
    """The lead over the opponent that these rates imply. One more draw is counted, so that it is finite."""


class SelfPlayResult(TypedDict):
    """The state of self-play."""

    pool_size: int
    """The snapshots in the pool."""
    elo: float
    """`main`'s rating from its training games. It starts at 1200, and a snapshot keeps the rating that `main` had when
    it was taken, so it measures progress within one run.
    """


class EnvRunnerResult(TypedDict, total=False):
    """The episodes of training, or of an evaluation round. Means are NaN until an episode has ended."""

    episode_return_mean: float
    """The mean return. With several agents, it is summed over them."""
    episode_return_min: float
    """The lowest return."""
    episode_return_max: float
    """The highest return."""
    episode_len_mean: float
    """The mean length, in env steps."""
    episode_len_min: float
    """The shortest length."""
    episode_len_max: float
    """The longest length."""
    success_rate: float
    """The share of the episodes whose last info had a true `is_success`. It is there once the env has given that key.
    Each key of `info_metrics` has its `<key>_mean` beside it.
    """
    cost_limits: dict[str, float]
    """With `constraints`, the limit of each cost. `<key>_mean` is the mean of an episode's sum. In training it covers
    the episodes that were played without exploring, once there are any, and `<key>_exploring_mean` covers the others.
    The cost's multiplier is `<key>_multiplier` under `learners`.
    """
    agent_episode_returns_mean: dict[str, float]
    """With several agents, each one's mean return."""
    module_episode_returns_mean: dict[str, float]
    """For each policy, the mean return of one of its agents."""
    custom_metrics: dict[str, float]
    """The mean, lowest and highest of each number that `Callbacks.on_episode_end` returns."""
    num_episodes: int
    """The episodes that ended in this iteration or round."""
    num_env_steps_sampled: int
    """The env steps of this iteration or round."""
    num_episodes_capped: int
    """In evaluation, the episodes that were cut off at `evaluation_max_episode_steps`."""
    num_episodes_lifetime: int
    """In training, the episodes of the whole run."""
    num_env_steps_sampled_lifetime: int
    """In training, the env steps of the whole run."""
    num_healthy: int
    """In training, the env runners that are up."""
    num_restarts_lifetime: int
    """In training, the replacements so far of every kind of worker."""
    videos: list[VideoResult]
    """In training, the videos that are new."""
    weight_lag_mean: float
    """In asynchronous training, how many updates old the weights were that sampled this iteration's fragments. Dropped
    fragments do not count.
    """
    weight_lag_max: float
    """The largest such lag."""
    num_env_steps_dropped: int
    """In asynchronous training, the steps in dropped fragments. They still count as sampled, and their episodes count
    in the means.
    """
    exploration_levels: dict[str, dict[str, float]]
    """Under Ape-X, the rate of exploration by policy and then by runner. It is 1 while a new run still acts at random.
    """


class EvaluationResult(TypedDict):
    """One evaluation round."""

    env_runners: EnvRunnerResult
    """The round's episodes."""
    weights_iteration: int
    """The iteration whose weights were evaluated."""
    videos: list[VideoResult]
    """The videos that are new."""
    opponents: NotRequired[dict[str, OpponentResult]]
    """In a game, the record against each opponent, by name."""
    baselines: NotRequired[dict[str, dict[str, Any]]]
    """By name, each baseline's means on the same scenarios, under the keys of `env_runners`. `lead` is the policy's
    mean return less the baseline's, `lead_low` and `lead_high` are its 95% interval, and `paired` says whether that was
    taken scenario by scenario.
    """
    earlier_rounds: NotRequired[list["EvaluationResult"]]
    """If several rounds ended since the last result, all but the last."""
    stale: NotRequired[bool]
    """It is there, and true, while rounds are being missed because the cluster has no room for an evaluation runner.
    The scores are then those of the last round, or NaN if there has been none.
    """


class Result(TypedDict, total=False):
    """What one iteration gives. Totals are counted across resumes."""

    training_iteration: int
    """The iterations of the whole run."""
    time_total_s: float
    """The seconds of the whole run."""
    time_this_iter_s: float
    """The seconds that this iteration took."""
    num_env_steps_sampled_lifetime: int
    """The env steps of the whole run."""
    env_runners: EnvRunnerResult
    """The training episodes."""
    learners: dict[str, Metrics]
    """The losses and coefficients of each policy, by its id."""
    num_healthy_learners: int
    """With several learners, how many of them were sharing the updates when the iteration ended."""
    evaluation: EvaluationResult
    """With an `evaluation_interval`, the latest round."""
    self_play: SelfPlayResult
    """With `self_play`, the pool and the rating."""
    timers: dict[str, float]
    """Where this iteration's seconds went: `env_s`, `acting_s`, `waiting_s`, `learning_s`, `evaluation_s` and
    `other_s`.
    """
    restarts: dict[str, int]
    """The replacements so far of `env_runners`, `evaluation_runners`, `replay_shards` and the `learner`. With
    `gym_env_vectorize_mode: async`, also of single `envs`."""
    done: bool
    """Whether a `stop` condition is met."""
