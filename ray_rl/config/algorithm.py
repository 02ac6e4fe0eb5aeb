"""The settings of the pipeline's stores and schedules. An algorithm chooses each by extending its settings."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, TypeAdapter, model_validator

from ray_rl.config.hindsight import HindsightSettings
from ray_rl.config.inputs import Input, InputSettings
from ray_rl.config.needs import MEMORY, Need, PolicyNeed, setting
from ray_rl.config.self_play import switched
from ray_rl.config.settings import Settings
from ray_rl.config.values import (
    Count,
    CustomResources,
    Fraction,
    NonNegative,
    Positive,
    Schedule,
    Section,
    Size,
    SizeOrRange,
    at_most_one,
)

WHOLE_BATCH = "all"
_OPTIONAL_SIZE: TypeAdapter[int | None] = TypeAdapter(Size | None)
_FINAL_BETA = Need("final_prioritized_replay_beta", lambda settings: settings.final_prioritized_replay_beta is not None)
_SEVERAL_RUNNERS = PolicyNeed("two or more env runners", lambda policy: policy.settings.num_env_runners >= 2)
_RUNNERS = Need("env runners", lambda settings: settings.num_env_runners, "the driver cannot sample while it learns")
_SYNCHRONOUS = Need(
    "a synchronous algorithm",
    lambda settings: not isinstance(settings, AsynchronousSettings),
    "this one's runners always sample while it learns",
)
_FREE_DEVIATION = PolicyNeed(
    "Box actions with model.free_log_std",
    lambda policy: (
        (policy.gaussian_actions and policy.settings.model.free_log_std) or policy.settings.log_std_lr_scale == 1
    ),
)


def _minibatch_size(value: Any) -> Any:
    return value if value == WHOLE_BATCH else _OPTIONAL_SIZE.validate_python(value)


Chance = Annotated[Schedule, AfterValidator(at_most_one)]
MinibatchSize = Annotated[Any, PlainValidator(_minibatch_size, json_schema_input_type=Size | Literal["all"] | None)]


class RewardSettings(Section):
    """How an algorithm that reads rewards scales them."""

    # The settings whose values depend on the rewards' units. If one is given, the defaults below leave those units as
    # they are. None is for an algorithm that has not said which they are.
    in_reward_units: ClassVar[tuple[str, ...] | None] = ()

    normalize_rewards: bool = True
    """[Divide rewards](spaces.md#scaling) by the running size of the discounted return before learning, or by more if
    one would exceed 10. Results show the env's rewards."""

    center_rewards: bool | None = None
    """With `normalize_rewards`, learn values about their mean, in a way that leaves the task as it is. Left out: on,
    unless your code reads them, or a setting is given in their units. A stored policy goes on as it learned."""

    clip_reward_outliers: bool = True
    """With `normalize_rewards`, a reward far beyond all others is cut down, until it has come three times."""


class OnPolicySettings(RewardSettings, Settings):
    """The settings of an algorithm that learns from fresh steps, which a queue collects."""

    default_minibatch_size: ClassVar[int | None] = 256  # None for the whole training batch

    train_batch_size: Size = 2048
    """Env steps sampled for each training batch, rounded up so that every env takes the same number."""

    minibatch_size: MinibatchSize = None
    """The most agent steps in one gradient step, or `all` for the whole training batch, however many agents' steps it
    has. Left out: 256."""

    num_epochs: Size | None = None
    """Passes over each training batch. Left out: 10, or 4 when there are images."""

    log_std_lr_scale: NonNegative = setting(0.3, needs=_FREE_DEVIATION)
    """The share of `lr` at which the standard deviation of Box actions is learned. At the full rate it shrinks before
    the policy has found what it is looking for."""

    value_warmup_timesteps: Count | None = None
    """Until this many env steps, only the value function learns. Left out: 0, or if the run starts from a policy of
    BC's or MARWIL's, ten training batches and at least 20,000 steps. A warm-up that a checkpoint was in is finished."""

    overlap_sampling: bool = setting(False, needs=[_RUNNERS, _SYNCHRONOUS])
    """Env runners [sample the next batch while this one is learned](performance.md#overlapping-sampling-and-learning).
    They are one batch behind, however fast they are, so a seeded run still repeats."""

    @property
    def steps_in_a_minibatch(self) -> int:
        if self.minibatch_size == WHOLE_BATCH:
            return self.train_batch_size
        return self.minibatch_size or self.default_minibatch_size or self.train_batch_size


class ReplaySettings(InputSettings, RewardSettings, Settings):
    """The settings of an algorithm that learns from a replay."""

    further_needs: ClassVar = {Need("input", lambda settings: settings.input): ("input_columns",)}
    in_reward_units: ClassVar[tuple[str, ...] | None] = None

    input: Input | None = None
    """Recorded episodes that [the replay starts with](offline.md#a-head-start-for-a-replay), besides `buffer_size`: a
    table, the folder of `ray-rl serve --log`, or a Minari dataset."""

    normalize_rewards: bool | None = None  # type: ignore[assignment]
    """[Divide rewards](spaces.md#scaling) by the running size of the discounted return, as they are drawn. Left out:
    on, unless your code reads them, or a setting is given in their units. A stored policy keeps its units."""

    num_env_runners: Count = 0
    """Actors that sample. 0 samples in the driver, which suits a learner that needs only a few steps at a time."""

    min_sample_timesteps_per_iteration: Count = 1024

    grad_clip: Positive | None = None
    """The largest global norm of a gradient, applied to the actor and the critics separately. Left out: no limit."""

    train_batch_size: Size = 256
    """Agent steps in one update. A recurrent model gets as many whole sequences of `max_seq_len` as fit."""

    training_intensity: Positive | None = None
    """Steps trained on for each env step sampled. Left out: `train_batch_size`, which is one update an env step."""

    buffer_size: Size = 100_000
    """Agent steps that each policy's replay holds. The final observation of a truncated episode counts as one."""

    num_steps_sampled_before_learning_starts: Count = 1000
    """Env steps to collect before the first update. Until then a new DQN, DDPG or TD3 run acts at random. The steps of
    any `input` count."""

    n_step: SizeOrRange = 1
    """Rewards that a target adds up before it bootstraps. With `[low, high]`, each sample draws its own number.
    With `hindsight`, the default is 1."""

    hindsight: Annotated[HindsightSettings | None, BeforeValidator(switched)] = None
    """Also learn from each step [as if its goal had been one that was achieved](objectives.md#goals): `true`, or
    `{strategy, goals}`. The env needs `achieved_goal`, `desired_goal` and `compute_reward`."""

    burn_in_len: Count = setting(0, needs=MEMORY)
    """Steps that bring a stored recurrent state up to date before each sequence, and are not trained on."""

    zero_init_states: bool = setting(False, needs=MEMORY)
    """Start each replayed sequence from the initial recurrent state, instead of the one that the env runner had."""
    compress_observations: bool = False
    """Keep observations of 128 bytes or more compressed in the replay, with LZ4."""

    store_buffer_in_checkpoints: bool = True
    """Save the replay with every checkpoint but `best`. With `false`, a resumed run warms up again."""

    prioritized_replay: bool = False
    """Sample steps with large TD errors more often. New steps get the highest priority so far."""

    prioritized_replay_alpha: NonNegative = setting(0.6, needs="prioritized_replay")
    """The power of the TD error that sets a step's priority. 0 samples uniformly."""

    prioritized_replay_beta: Fraction = setting(0.4, needs="prioritized_replay")
    """How fully importance weights correct for prioritised sampling, from 0 (not at all) to 1."""

    final_prioritized_replay_beta: Fraction | None = setting(None, needs="prioritized_replay")
    """The value that `prioritized_replay_beta` is annealed to. Left out: it stays constant."""

    prioritized_replay_beta_annealing_timesteps: Size = setting(20_000, needs=["prioritized_replay", _FINAL_BETA])
    """Env steps over which `prioritized_replay_beta` is annealed to its final value."""

    prioritized_replay_eps: Positive = setting(1e-6, needs="prioritized_replay")
    """Added to every TD error, so that every step has some chance of being sampled."""

    target_network_update_freq: Count = 0
    """Env steps between updates of the target network, rounded to whole gradient steps. 0 updates it at each one."""

    tau: Fraction | None = None
    """How far each update moves the target network towards the network; 1 copies it. Left out: the equivalent of
    0.005 for each of the policy's gradient steps."""

    @model_validator(mode="before")
    @classmethod
    def _with_one_step_in_hindsight(cls, values: Any) -> Any:
        """The actions after a step were chosen for the real goal, so a longer sum undervalues it under another."""
        is_built_in = cls.model_fields["hindsight"].annotation == HindsightSettings | None
        if is_built_in and switched(values.get("hindsight")) is not None:
            return {"n_step": 1} | values
        return values

    @property
    def updates_per_env_step(self) -> float:
        return (self.training_intensity or self.train_batch_size) / self.train_batch_size

    @property
    def target_update_interval(self) -> int:
        return max(round(self.target_network_update_freq * self.updates_per_env_step), 1)


class ExplorationSettings(Section):
    """What the replay algorithms share whose policies explore only by added noise."""

    random_timesteps: Count | None = None
    """Env steps for which the policy acts at random. Left out: until learning starts."""
    parameter_noise: Positive | None = None
    """Also explore by noise on the weights, which is drawn again as episodes end. This is its first standard deviation.
    It is then adapted, so that it changes the actions about as much as the noise on them does."""


class AsynchronousSettings(Section):
    """Put first among the bases of an algorithm's settings, these make env runners sample while the learner learns."""

    max_requests_in_flight_per_env_runner: Size = 2
    """How many fragments a runner may be ahead of the learner before it has to wait."""

    max_weight_lag: Count | None = None
    """A fragment is dropped if its weights are more than this many gradient steps old. Left out: ten times the
    gradient steps that all the fragments in flight lead to."""


class ApexSettings(AsynchronousSettings):
    """Put before `ReplaySettings`, these move the replay to actors, and have each runner explore at its own rate."""

    num_env_runners: Count = 2

    min_sample_timesteps_per_iteration: Count = 4000

    training_intensity: Positive | None = 32

    n_step: SizeOrRange = 3

    prioritized_replay: bool = True

    num_replay_buffer_shards: Count = 1
    """Actors that hold the replay. They divide `buffer_size` and the runners between them. 0 keeps it in the driver."""

    num_cpus_per_replay_shard: NonNegative = 1
    """CPUs that each replay shard reserves."""

    custom_resources_per_replay_shard: CustomResources = Field(default_factory=dict)
    """Custom Ray resources that each replay shard reserves."""

    exploration_spread: NonNegative = setting(7, needs=_SEVERAL_RUNNERS)
    """Each runner explores at its own rate, from `epsilon` down to almost none. Runner `i` of `n`, counted from 0,
    uses `epsilon ** (1 + exploration_spread * i / (n - 1))`."""

    target_network_update_freq: Count = 0
    """Steps *trained on* between updates of the target network, as in RLlib's Ape-X."""

    @property
    def target_update_interval(self: Any) -> int:
        return max(round(self.target_network_update_freq / self.train_batch_size), 1)


# Each policy may override these, and any setting that its algorithm adds to `COMMON`.
PER_POLICY = (
    "lr",
    "gamma",
    "grad_clip",
    "minibatch_size",
    "num_epochs",
    "log_std_lr_scale",
    "normalize_rewards",
    "center_rewards",
    "clip_reward_outliers",
    "adam_beta1",
    "adam_epsilon",
    "l2_reg",
    "zero_init_states",
    "n_step",
    "burn_in_len",
    "target_network_update_freq",
    "tau",
)
COMMON = {name for kind in (OnPolicySettings, ReplaySettings, ApexSettings) for name in kind.model_fields}
COMMON.add("random_timesteps")
