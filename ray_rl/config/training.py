"""The settings of each way of learning. The ones that an algorithm's settings inherit choose its flow."""

from typing import Self

from pydantic import Field, model_validator

from ray_rl.config.settings import Settings
from ray_rl.config.values import Count, CustomResources, Fraction, NonNegative, Positive, Section, Size


class OnPolicySettings(Settings):
    train_batch_size: Size = 2048
    """Env steps sampled for each training batch, rounded up so that every env takes the same number."""

    minibatch_size: Size | None = None
    """Agent steps in one gradient step, at most. Left out: 256."""

    num_epochs: Size | None = None
    """Passes over each training batch. Left out: 10, or 4 when there are images."""

    normalize_rewards: bool = True
    """Learn from rewards divided by the running size of the discounted return. Results report the env's own."""


class ReplaySettings(Settings):
    num_env_runners: Count = 0
    """Actors that sample. The learner needs only a few steps at a time, so by default the driver takes them."""

    min_sample_timesteps_per_iteration: Count = 1024

    grad_clip: Positive | None = None
    """The largest global norm of a gradient; of the actor's and the critics' separately."""

    train_batch_size: Size = 256
    """Agent steps in one update. A recurrent model gets as many whole sequences of `max_seq_len` as fit."""

    training_intensity: Positive | None = None
    """Steps trained on for each env step sampled. Left out: `train_batch_size`, so one update for each."""

    buffer_size: Size = 100_000
    """Agent steps that each policy's replay holds. The final observation of a truncated episode counts as one."""

    num_steps_sampled_before_learning_starts: Count = 1000
    """Env steps that go into an empty replay before the first update. A new DQN, DDPG or TD3 run acts at random."""

    n_step: Size = 1
    """Rewards that a target adds up before it bootstraps."""

    burn_in_len: Count = 0
    """Steps that bring a stored recurrent state up to date before each sequence, and are not trained on."""

    compress_observations: bool = False
    """Keep observations of 128 bytes or more compressed in the replay, with LZ4."""

    store_buffer_in_checkpoints: bool = False
    """Save the replay with every checkpoint but `best`. Without it, a resumed run warms up again."""

    prioritized_replay: bool = False
    """Draw steps in proportion to a power of their last error. New ones get the highest so far."""

    prioritized_replay_alpha: NonNegative = 0.6
    """That power."""

    prioritized_replay_beta: Fraction = 0.4
    """How fully the loss's weights undo the uneven drawing."""

    final_prioritized_replay_beta: Fraction | None = None
    """Where beta ends up. Left out: it stays as it is."""

    prioritized_replay_beta_annealing_timesteps: Size = 20_000
    """Env steps that beta takes to get there."""

    prioritized_replay_eps: Positive = 1e-6
    """Added to every error, so that no step is never drawn."""

    target_network_update_freq: Count = 0
    """Env steps between moves of the target network, rounded to whole updates. 0 moves it with each update."""

    tau: Fraction | None = None
    """How far the target network moves each time. Left out: as far as 0.005 with each of the policy's updates would
    take it."""

    @property
    def updates_per_env_step(self) -> float:
        return (self.training_intensity or self.train_batch_size) / self.train_batch_size

    @property
    def target_update_interval(self) -> int:
        return max(round(self.target_network_update_freq * self.updates_per_env_step), 1)

    @property
    def beta_schedule(self) -> list[list[float]]:
        first, last = self.prioritized_replay_beta, self.final_prioritized_replay_beta
        return [[0, first], [self.prioritized_replay_beta_annealing_timesteps, first if last is None else last]]

    @model_validator(mode="after")
    def _beta_has_an_end(self) -> Self:
        if self.final_prioritized_replay_beta is None:
            for name in self.given("prioritized_replay_beta_annealing_timesteps"):
                raise ValueError(f"{name} would have no effect without final_prioritized_replay_beta")
        return self


class AsynchronousSettings(Section):
    """Laid over either of the two above, it lets each runner go at its own pace."""

    max_requests_in_flight_per_env_runner: Size = 2
    """Fragments that a runner may have been asked for and not yet had learned from. It waits only at this bound."""

    max_weight_lag: Count | None = None
    """A fragment is dropped if more updates than this came after the weights that it was sampled with. Left out: ten
    times the updates that all the fragments in flight are worth."""


class ApexSettings(AsynchronousSettings):
    num_env_runners: Count = 2

    min_sample_timesteps_per_iteration: Count = 4000

    training_intensity: Positive | None = 32

    n_step: Size = 3

    prioritized_replay: bool = True

    num_replay_buffer_shards: Count = 1
    """Actors that share out `buffer_size`, and the runners. 0 keeps the replay in the driver."""

    num_cpus_per_replay_shard: NonNegative = 1
    """CPUs that each of them reserves."""

    custom_resources_per_replay_shard: CustomResources = Field(default_factory=dict)
    """Ray resources that each of them reserves."""

    exploration_spread: NonNegative = 7
    """Runner `i` of `n`, from 0, explores at the level `epsilon ** (1 + exploration_spread * i / (n - 1))`."""

    target_network_update_freq: Count = 0
    """Steps *trained on* between moves of the target network, as in RLlib's Ape-X."""

    @property
    def target_update_interval(self) -> int:
        assert isinstance(self, ReplaySettings)
        return max(round(self.target_network_update_freq / self.train_batch_size), 1)


# Those of the settings above that each policy may have its own value of.
PER_POLICY = (
    *("lr", "gamma", "grad_clip", "minibatch_size", "num_epochs", "normalize_rewards"),
    *("n_step", "burn_in_len", "target_network_update_freq", "tau"),
)
SHARED = {name for kind in (OnPolicySettings, ReplaySettings, ApexSettings) for name in kind.model_fields}
