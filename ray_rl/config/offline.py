"""The settings of the algorithms that learn from recorded episodes."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from ray_rl.config.curiosity import CuriositySettings
from ray_rl.config.inputs import Input, InputSettings
from ray_rl.config.needs import Need, PolicyNeed, never
from ray_rl.config.settings import ENV_SETTINGS, Env, Settings
from ray_rl.config.values import Count, Number, Positive, Size, comparable

_OF_SAMPLING = (
    "num_env_runners",
    "rollout_fragment_length",
    "batch_mode",
    "gym_env_vectorize_mode",
    "record_interval_s",
    "self_play",
    "multiagent",
    "metrics_num_episodes_for_smoothing",
    "random_timesteps",
    "parameter_noise",
    "ou_theta",
)
_OF_FILLING = ("buffer_size", "num_steps_sampled_before_learning_starts")
_OF_PLAYING = (*ENV_SETTINGS, "evaluation_interval", "evaluation_duration", "record_env", "render_env")


def _has_env_for_evaluation_config(settings: Settings) -> bool:
    return settings.has_env or settings.evaluation_config.keys().isdisjoint(_OF_PLAYING)


def _is_incurious(settings: Settings) -> bool:
    """A user's class may have a `curiosity` of its own."""
    return not isinstance(settings.curiosity, CuriositySettings)


class DatasetSettings(InputSettings):
    """Put first among the bases of a replay algorithm's settings, these fill its replay from a dataset."""

    further_needs: ClassVar = {
        never("sampling", "training reads a dataset, and steps no env"): _OF_SAMPLING,
        Need("exploring", _is_incurious, "training reads a dataset, and steps no env"): ("curiosity",),
        Need("an env", lambda settings: settings.has_env): _OF_PLAYING,
        Need("an env", _has_env_for_evaluation_config): ("evaluation_config",),
        PolicyNeed("an env", lambda policy: policy.settings.has_env): (
            "num_envs_per_env_runner",
            "evaluation_num_env_runners",
        ),
        never("sampling", "the replay holds the whole dataset from the start"): _OF_FILLING,
    }

    input: Input
    """The recorded episodes to learn from: a CSV or Parquet file, a folder or URI of those, the folder of
    `ray-rl serve --log`, or a Minari dataset's folder or id."""

    env: Env | None = None
    """The env that evaluation plays. Left out: nothing is played, and the spaces are the dataset's."""

    num_env_runners: Count = 0
    """Always 0, because the driver reads the dataset."""

    def default_length(self, recorded_steps: int) -> int | None:
        """The env steps after which a run that has no `stop` ends. None lets it go on."""
        return None

    @model_validator(mode="after")
    def _stops_on_what_it_reports(self: Any) -> Any:
        for key in self.stop:
            if key.startswith(("episode_", "policy_reward", "env_runners/episode_", "env_runners/module_")):
                raise ValueError(f"stop has {key!r}, but training plays no episodes. Begin the key with evaluation/")
        return self


class OfflineSettings(DatasetSettings, Settings):
    """The settings of an algorithm that learns from a dataset's whole episodes, as on-policy ones do from fragments."""

    further_needs: ClassVar = {
        PolicyNeed("values to learn", lambda policy: policy.learns_values, "cloning reads no reward"): (
            "gamma",
            "clip_rewards",
        ),
    }

    validation_fraction: Annotated[Number, Field(ge=0, lt=1)] = 0.1
    """The share of the episodes that are held out, to measure `validation_loss` on."""

    validation_shuffled: Count | Literal["auto"] = 0
    """How many of the first episodes are split by one shuffle of them, and not each by its own number. `auto` is as
    many as the dataset had when the run began."""

    train_batch_size: Size = 256
    """Recorded steps in one update. A recurrent model gets as many sequences of `max_seq_len` as fit."""

    min_sample_timesteps_per_iteration: Count = 16_384
    """The least number of recorded steps that one iteration learns from. It reads whole episodes."""

    shuffle_buffer_size: Annotated[Size | None, BeforeValidator(lambda v: None if comparable(v) == 0 else v)] = None
    """The most steps that are read and shuffled together, rounded up to whole episodes. Left out: 16,384, or as many as
    take 128 MB if that is fewer."""

    grad_clip: Positive | None = None
    """The largest global norm of a gradient. Left out: no limit."""
