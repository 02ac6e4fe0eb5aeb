"""The settings that every algorithm has. An algorithm subclasses `Settings` to add its own."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ray_rl.config.model import ModelSettings
from ray_rl.config.multiagent import MultiAgentSettings
from ray_rl.config.values import (
    TRUTHS,
    Code,
    Count,
    CustomResources,
    Fraction,
    NonNegative,
    Number,
    Positive,
    Schedule,
    Section,
    Size,
    as_text,
    lower,
    none_if_auto,
)
from ray_rl.core import tree

_FILTERS = {"nofilter": "NoFilter", "meanstdfilter": "MeanStdFilter"}


def _framework(value: Any) -> Any:
    return {"tf2": "tf", "tensorflow": "tf", "pytorch": "torch"}.get(lower(str(value)), lower(value))


def _switch_or_folder(value: Any) -> Any:
    return TRUTHS.get(lower(value), value) if isinstance(value, str) else as_text(value)


def _stop(value: Any) -> Any:
    """Nested conditions become paths, the way Tune writes them: `env_runners/episode_return_mean`."""
    if not isinstance(value, dict):
        return value
    return {key: limit for key, limit in tree.flatten(value).items() if limit is not None}


def _env(value: Any) -> Any:
    if not (isinstance(value, str) or callable(value)):
        raise ValueError("should be an id, a class or a function (every runner makes its own envs)")
    return value


class RunnerSettings(Section):
    """What one pool of runners needs. `evaluation_config` may override these."""

    env: Annotated[Any, BeforeValidator(_env)]
    """A Gymnasium or PettingZoo id, `module:name`, a name from Tune's `register_env`, a class or a function."""

    env_config: dict[Any, Any] = Field(default_factory=dict)
    """Given to the env, whole or as keywords."""

    seed: Count | None = None
    """Seeds weights, envs, exploration, minibatches and replay. Left out: drawn, and kept in the run's settings."""

    num_envs_per_env_runner: Size | None = None
    """Envs that each runner steps together. Left out: 8, or the size of your own vector env."""

    num_cpus_per_env_runner: NonNegative = 1
    """CPUs that each actor reserves."""

    num_gpus_per_env_runner: NonNegative = 0
    """GPUs that each actor reserves, for an env that simulates or renders on one. Policies act on the CPU."""

    custom_resources_per_env_runner: CustomResources = Field(default_factory=dict)
    """Ray resources that each actor reserves, which choose its node."""

    sample_timeout_s: Positive = 900
    """An actor that finishes no env step, or no update, for this long has hung, and is replaced."""

    explore: bool = True
    """Sample actions rather than take the likeliest. Training always does; evaluation does not unless told to."""

    record_env: Annotated[bool | str | None, BeforeValidator(_switch_or_folder)] = None
    """Record videos: `true`, or a folder (a relative one is under the run's folder)."""

    record_episodes: Size = 1
    """Videos in each evaluation round, or each `record_interval_s` of training."""

    record_fps: Annotated[Number, Field(ge=0.1, le=1000)] | None = None
    """The videos' frame rate. Left out: the env's `render_fps`, or 30."""

    render_env: bool = False
    """Show one env in a live window on the driver's display."""

    multiagent: MultiAgentSettings = MultiAgentSettings()
    """Policies, and which agents use them. `evaluation_config` may override the `policy_mapping_fn`."""


class Settings(RunnerSettings):
    algorithm: Code = "PPO"
    """`PPO`, `APPO`, `DQN`, `DDPG`, `TD3`, `SAC`, `APEX_DQN` or `APEX_DDPG`, in any letter case, or a class."""

    framework: Annotated[Literal["torch", "tf"], BeforeValidator(_framework)] = "torch"
    """`torch` or `tf` (`tf2` means the same)."""

    local_mode: bool = False
    """Run everything in this process, without importing Ray."""

    num_env_runners: Count = 2
    """Actors that sample. 0 samples in the driver."""

    rollout_fragment_length: Annotated[Size | None, BeforeValidator(none_if_auto)] = None
    """Steps that each env takes for one message to the driver. Left out, or `auto`: for PPO its share of a training
    batch; for the asynchronous algorithms 32, rounded up to whole sequences; otherwise 4."""

    min_sample_timesteps_per_iteration: Count = 0
    """An iteration goes on until it has sampled this many env steps. It is always one training batch at least."""

    actor_start_timeout_s: Positive | None = 300
    """The longest to wait for the cluster to place actors, and then for them to start. `null` lifts the first, and
    leaves the second to `sample_timeout_s`."""

    num_consecutive_failures_tolerance: Count = 3
    """An actor that fails more often than this in a row ends the run. 0 replaces none."""

    callbacks: Code | None = None
    """A subclass of `ray_rl.Callbacks`."""

    record_interval_s: NonNegative = 60
    """Seconds between recordings on the training runners."""

    model: ModelSettings = ModelSettings()
    """The built-in module's settings."""

    rl_module: Code | None = None
    """An `RLModule` class of your own, or an RLlib `TorchRLModule`, in place of the built-in one."""

    rl_module_config: dict[str, Any] = Field(default_factory=dict)
    """Keywords for the `rl_module`'s constructor."""

    observation_filter: Annotated[
        Literal["NoFilter", "MeanStdFilter"], BeforeValidator(lambda v: _FILTERS.get(lower(str(v or "NoFilter")), v))
    ] = "NoFilter"
    """`MeanStdFilter` normalises Box observations that are not images."""

    gamma: Fraction = 0.99
    """The discount."""

    lr: Schedule | None = None
    """Adam's learning rate: a number or a schedule. Left out: 0.001, or 0.00025 when there are images."""

    grad_clip: Positive | None = 0.5
    """The largest global norm of a gradient. `null` for none."""

    num_gpus: Annotated[Number, Field(ge=0, le=1)] = 0
    """Above 0, the learner runs on a GPU. An actor or a trial reserves this much of one."""

    num_learners: Annotated[Count, Field(le=1)] = 0
    """0 learns in the driver, and 1 in an actor."""

    num_cpus_per_learner: NonNegative = 1
    """CPUs that the learner's actor reserves, and the threads that it may use."""

    custom_resources_per_learner: CustomResources = Field(default_factory=dict)
    """Ray resources that it reserves."""

    evaluation_interval: Count | None = None
    """Evaluate after the first iteration and then every this many. Left out, or 0: only on request."""

    evaluation_duration: Size = 10
    """Episodes in a round."""

    evaluation_num_env_runners: Count = 1
    """Actors that evaluate. 0 evaluates in the driver."""

    evaluation_parallel_to_training: bool = False
    """Keep training while a round runs."""

    evaluation_max_episode_steps: Size = 10_000
    """The cap that ends an endless evaluation episode, or the video of an endless training episode."""

    evaluation_config: dict[str, Any] = Field(default_factory=dict)
    """Overrides for the evaluation pool alone."""

    run_dir: Annotated[str | None, BeforeValidator(as_text)] = None
    """The run's folder, or a URI such as `s3://bucket/run`. Left out: a new one under `runs/`."""

    stop: Annotated[dict[str, Number], BeforeValidator(_stop)] = Field(default_factory=dict)
    """Result keys and the values that end the run. The first one reached does."""

    checkpoint_freq: Count = 10
    """Iterations between updates of the `latest` checkpoint. It is always written when a run stops."""
