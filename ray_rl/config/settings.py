"""The settings that every algorithm has. An algorithm subclasses `Settings` to add its own."""

import inspect
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ray_rl.config import limits
from ray_rl.config.constraints import COST, Limits
from ray_rl.config.contestants import baseline_entries
from ray_rl.config.curiosity import CuriositySettings
from ray_rl.config.env_object import EnvObject, held, with_env_held, with_sole_env_defaults
from ray_rl.config.external import ExternalEnvSettings, with_external_defaults
from ray_rl.config.given_spaces import GivenSpace
from ray_rl.config.loggers import Loggers
from ray_rl.config.model import ModelSettings
from ray_rl.config.multiagent import MultiAgentSettings
from ray_rl.config.needs import Need, setting
from ray_rl.config.scenarios import is_a_list, scenario_items
from ray_rl.config.self_play import MAIN, SelfPlaySettings, switched
from ray_rl.config.values import (
    TRUTHS,
    Code,
    Count,
    CustomResources,
    Decay,
    Fraction,
    NonNegative,
    Number,
    Positive,
    Schedule,
    Section,
    Size,
    SwitchOrLimit,
    as_list,
    as_text,
    count,
    lower,
    name_or_callable,
    none_if_auto,
    shown,
)
from ray_rl.core import tree

ENV_SETTINGS = ("env", "env_config", "env_wrappers", "horizon", "no_done_at_end")  # together, they make an env
Env = Annotated[Any, BeforeValidator(held), name_or_callable("an id, a class, a function or an env", EnvObject)]
_CALLBACK_FORMS = "a class, its name as 'package.module:name', a mapping from hooks to functions, or a list of these"
Filter = Literal["auto", "RobustFilter", "MeanStdFilter", "NoFilter"]
Reduction = Annotated[Literal["sum", "mean", "last", "min", "max"], BeforeValidator(lower)]
_FILTERS = {"nofilter": "NoFilter", "meanstdfilter": "MeanStdFilter", "robustfilter": "RobustFilter", "auto": "auto"}
_OWN_MODULE = Need("an rl_module", lambda settings: settings.rl_module is not None)
_RECORDING = Need(
    "record_env", lambda settings: settings.evaluation_config.get("record_env", settings.record_env) is not None
)
_RECORDING_IN_TRAINING = Need("record_env", lambda settings: settings.record_env is not None)
_EVALUATION_ACTORS = Need(
    "an evaluation_interval and evaluation_num_env_runners of 1 or more",
    lambda settings: settings.evaluation_interval and settings.evaluation_num_env_runners,
)


def _framework(value: Any) -> Any:
    return {"tf2": "tf", "tensorflow": "tf", "pytorch": "torch"}.get(lower(str(value)), lower(value))


def _filter(value: Any) -> Any:
    if not value:
        return "NoFilter"
    return _FILTERS.get(lower(str(value)), value)


def _bool_or_folder(value: Any) -> Any:
    return TRUTHS.get(lower(value), value) if isinstance(value, str) else as_text(value)


def _stop(value: Any) -> Any:
    """Nested conditions become paths, the way Tune writes them: `env_runners/episode_return_mean`."""
    if not isinstance(value, dict):
        return value
    flat = {key: limit for key, limit in tree.flatten(value).items() if limit is not None}
    counter = re.compile(r"(?!.*custom_metrics/).*(steps|iteration|episodes)")
    return {key: count(limit) if counter.match(key) else limit for key, limit in flat.items()}


def _selection(value: Any) -> list[str]:
    kinds = [lower(kind) for kind in as_list(value)]
    if not kinds or any(kind not in ("first", "worst", "best") for kind in kinds):
        raise ValueError("should be first, worst, best, or a list of these such as [worst, best]")
    return list(dict.fromkeys(kinds))


def wrapper_items(value: Any) -> list[Any]:
    """Any form of `env_wrappers`, as a list in which each item is a name or `{name: keywords}`."""
    if value is None:
        return []
    return [_wrapper_item(item) for item in as_list(value)]


def _wrapper_item(item: Any) -> Any:
    name = item
    keywords = None
    if isinstance(item, Mapping) and len(item) == 1:
        [(name, keywords)] = item.items()
    if not ((isinstance(name, str) or callable(name)) and isinstance(keywords, Mapping | None)):
        raise ValueError(f"has the item {shown(item)!r:.80}. Each is one name, or {{name: {{keyword: value}}}}")
    return {name: dict(keywords)} if keywords else name


class RunnerSettings(Section):
    """The settings of a group of env runners. `evaluation_config` may override these for the evaluation runners."""

    env: Env | None
    """The env: a Gymnasium or PettingZoo id, `module:name`, a name from Tune's `register_env`, a class or a function.
    It can also be [one env that exists already](simulators.md#one-simulator), which is stepped in the driver."""

    make_env_once: bool = False
    """Whether there can be only one of this env. It is then made once, in the driver, and evaluation takes turns with
    training on it."""

    env_config: dict[Any, Any] = Field(default_factory=dict)
    """Options for the env, passed to its creator as one dict or as keyword arguments."""
    env_wrappers: Annotated[list[Any], BeforeValidator(wrapper_items)] = Field(default_factory=list)
    """Wrappers that are applied to each env, in order. An item is a name or `{name: keywords}`, and a name is a preset,
    `module:name`, a class or a function."""
    horizon: Size | None = None
    """Episodes are truncated after this many env steps. If left out, only the env ends them."""
    no_done_at_end: bool = False
    """Whether to take every termination for a truncation, so that values bootstrap from the final observation."""

    seed: Count | None = None
    """The random seed for weights, envs, exploration, minibatches and replay. If left out, one is drawn and saved with
    the run's settings."""

    num_envs_per_env_runner: Size | None = None
    """How many envs each env runner steps together. If left out, 8, or the size of your own vector env."""

    num_cpus_per_env_runner: NonNegative = 1
    """How many CPUs each env runner's actor reserves."""

    num_gpus_per_env_runner: NonNegative = 0
    """How many GPUs each env runner reserves. Above 0, its policies act on the GPU, which its env may use too."""

    custom_resources_per_env_runner: CustomResources = Field(default_factory=dict)
    """Custom Ray resources that each env runner reserves. They decide which nodes it can run on."""

    sample_timeout_s: Positive = 900
    """An actor that finishes no env step or update for this many seconds is treated as hung, and is replaced. So is an
    `async` env that takes this long over one step or reset."""

    explore: bool = True
    """Whether to sample actions rather than take the likeliest. Always on in training; off by default in evaluation."""

    use_memory: bool = True
    """`false`, for evaluation only, makes a recurrent policy take every step as the first of its episode."""

    record_env: Annotated[bool | str | None, BeforeValidator(_bool_or_folder)] = None
    """Whether to record videos: `true`, or the folder for them. A relative folder is inside the run's folder."""

    record_episodes: Size = setting(1, needs=_RECORDING)
    """How many episodes to record in each evaluation round, or every `record_interval_s` seconds of training."""
    record_select: Annotated[list[str], BeforeValidator(_selection)] = setting(["first"], needs=_RECORDING)
    """Which of a round's episodes to record: `first`, `worst`, `best`, or a list of these, with `record_episodes` of
    each. Training's are always the first that begin."""

    record_fps: Annotated[Number, Field(ge=0.1, le=1000)] | None = setting(None, needs=_RECORDING)
    """The frame rate of the videos. If left out, the env's `render_fps`, or 30 if it has none."""

    render_env: bool = False
    """Whether to show one env in a live window on the driver's display."""

    multiagent: MultiAgentSettings = MultiAgentSettings()
    """The policies, and which agents use each. `evaluation_config` may override only its `policy_mapping_fn`."""


class Settings(RunnerSettings):
    algorithm: Code = "PPO"
    """The algorithm: `PPO`, `APPO`, `A2C`, `IMPALA`, `PQN`, `DQN`, `R2D2`, `DDPG`, `TD3`, `SAC`, `CrossQ`, `APEX_DQN`
    (or `APEX`), `APEX_DDPG`, `BC`, `MARWIL` or `IQL` in any letter case, or your own class."""

    external_env: Annotated[ExternalEnvSettings | None, BeforeValidator(switched)] = None
    """In place of `env`, [simulators call in](simulators.md#simulators-that-call-in) over HTTP: `{port, host}`, or
    `true`. It needs `observation_space` and `action_space`."""

    framework: Annotated[Literal["torch", "tf"], BeforeValidator(_framework)] = "torch"
    """The deep learning framework: `torch` or `tf` (`tf2` means the same)."""

    observation_space: GivenSpace = None
    """A Gymnasium space, or a mapping such as `{type: Box, low: -1, high: 1, shape: [4]}`. With `action_space`, no env
    is [made to find its spaces](simulators.md#giving-the-spaces). They are those of one env, after `env_wrappers`."""

    action_space: GivenSpace = None
    """A Gymnasium space, or a mapping such as `{type: Discrete, n: 2}`. It is given with `observation_space`, though
    for [a table](offline.md#a-table) either may stand alone."""

    local_mode: bool = False
    """Whether to run everything in this process, without importing Ray."""

    num_env_runners: Count = 2
    """How many actors collect experience from envs. With 0, the driver collects it."""

    gym_env_vectorize_mode: Annotated[
        Literal["sync", "async", "vector_entry_point"],
        BeforeValidator(lambda mode: lower(getattr(mode, "value", mode))),
    ] = "sync"
    """With `sync`, a runner steps its envs one after another. With `async`, they
    [step at the same time](simulators.md#slow-simulators), each in a process of its own. With `vector_entry_point`,
    training uses the id's [native vector env](envs.md#native-vector-envs)."""

    rollout_fragment_length: Annotated[Size | None, BeforeValidator(none_if_auto)] = None
    """How many steps each env takes before its runner sends them to the driver. If left out or `auto`: for PPO, the
    env's share of a training batch; for asynchronous algorithms, 32 rounded up to whole sequences; otherwise 4."""

    min_sample_timesteps_per_iteration: Count = 0
    """The least number of env steps that one iteration samples. It always samples at least one training batch."""
    min_time_s_per_iteration: NonNegative | None = None
    """The least number of seconds that one iteration samples and learns for. With it, runs do not repeat exactly."""
    batch_mode: Annotated[Literal["truncate_episodes", "complete_episodes"], BeforeValidator(lower)] = (
        "truncate_episodes"
    )
    """With `complete_episodes`, each env plays on to the end of its episode before a fragment is sent. Otherwise
    fragments are cut anywhere, and values bootstrap there."""
    metrics_num_episodes_for_smoothing: Size = 100
    """How many of the latest training episodes the means in a result cover, or all of the iteration's if more."""
    info_metrics: dict[str, Reduction] = Field(default_factory=dict)
    """Keys of the env's `info`, each with how an episode's values become one: `sum`, `mean`, `last`, `min` or `max`.
    Results have the mean over episodes as `env_runners/<key>_mean`, in evaluation too."""
    constraints: Limits = Field(default_factory=dict)
    """Keys of the env's `info`, each with a [limit](objectives.md#limits) on the mean of an episode's sum. PPO, APPO,
    SAC and CrossQ learn to keep them, and `best` is the best policy that does."""

    actor_start_timeout_s: Positive | None = 300
    """How many seconds to wait for the cluster to place actors, and again for them to start. With `null`, placing has
    no limit and starting is limited by `sample_timeout_s`."""

    num_consecutive_failures_tolerance: Count = 3
    """How many times in a row an actor may fail and be replaced. One more failure ends the run."""

    callbacks: Annotated[Any, name_or_callable(_CALLBACK_FORMS, list, tuple, dict)] | None = None
    """Your subclass of `ray_rl.Callbacks` or of RLlib's callback class, a mapping from RLlib's hooks to functions, or a
    list of these."""

    record_interval_s: NonNegative = setting(60, needs=_RECORDING_IN_TRAINING)
    """How many seconds pass between video recordings on the training env runners."""

    loggers: Loggers = Field(default_factory=dict)
    """[Where else to send results and videos](reports.md#weights--biases-and-mlflow): `wandb`, `mlflow`,
    `{name: keywords}`, or a list of these."""

    curiosity: Annotated[CuriositySettings | None, BeforeValidator(switched)] = None
    """A bonus for [reaching what is new](objectives.md#rare-rewards), where rewards are too rare to find by chance:
    `true`, or `{coeff, half_life}`. Scores are of the env's rewards alone."""

    self_play: Annotated[SelfPlaySettings | None, BeforeValidator(switched)] = None
    """`true`, or [its settings](multi-agent.md#compete): one policy learns a game against its past selves."""

    model: ModelSettings = ModelSettings()
    """The settings of the built-in neural network: its layers and its recurrent core."""

    rl_module: Code | None = None
    """Your own `RLModule` class, or an RLlib `TorchRLModule`, to use instead of the built-in network."""

    rl_module_config: dict[str, Any] = setting({}, needs=_OWN_MODULE)
    """Keyword arguments for the constructor of `rl_module`."""

    clip_rewards: SwitchOrLimit | None = None
    """What rewards are learned from: `true` for their signs, or a number to limit their size. Results show the env's
    own. If left out, `true` with the `atari` wrapper and otherwise `false`."""
    observation_filter: Annotated[Filter, BeforeValidator(_filter)] = "auto"
    """How Box observations, except images, are [scaled](spaces.md#scaling): `RobustFilter`, `MeanStdFilter` or
    `NoFilter`. `auto` is `RobustFilter`, unless your own code reads them. A stored policy keeps the filter it has."""

    gamma: Fraction = 0.99
    """The discount factor for future rewards."""

    lr: Schedule | None = None
    """Adam's learning rate, as a number or a schedule. If left out, 0.00025 with image observations, and otherwise
    0.001, which PPO [lowers](algorithms.md#ppo) while its updates move the policy too far. SAC's falls to 0.0001 over
    100,000 env steps if its model has `layer_norm`."""

    adam_beta1: Decay = 0.9
    """How much of Adam's running mean of the gradient each step keeps."""
    adam_epsilon: Positive = 1e-5
    """The constant in the denominator of Adam's step."""
    l2_reg: NonNegative | None = 0
    """Weight decay: each weight's gradient gains this times the weight. Biases are left alone."""
    grad_clip: Positive | None = 0.5
    """Gradients are scaled down so that their global norm is at most this. `null` turns clipping off."""

    compile_updates: bool = True
    """Whether gradient steps are compiled once and then repeated, which is several times as fast. With `false`, the
    framework runs each one operation by operation, and breakpoints in a loss work."""

    num_gpus: Annotated[Number, Field(ge=0, le=1)] = 0
    """Above 0, the learner runs on a GPU. A learner actor or a Tune trial reserves this fraction of one GPU. An env
    runner in the learner's process acts on it too, if the network is large."""

    num_learners: Count = 0
    """How many actors update the networks. With 0, the driver does. [Several](cluster.md#several-learners) share each
    gradient step."""

    num_cpus_per_learner: NonNegative = setting(1, needs="num_learners")
    """How many CPUs each learner actor reserves. Under torch, that is also how many
    [threads](performance.md#threads) it may use."""

    custom_resources_per_learner: CustomResources = setting({}, needs="num_learners")
    """Custom Ray resources that each learner actor reserves. They decide which nodes it can run on."""

    evaluation_interval: Count | None = None
    """How many iterations pass between evaluations, after one that follows the first iteration. If left out or 0,
    evaluation runs only on request."""

    evaluation_duration: Size = 10
    """How many episodes, or env steps, each evaluation round plays. With `evaluation_scenarios`, it is their
    number."""
    evaluation_duration_unit: Annotated[Literal["episodes", "timesteps"], BeforeValidator(lower)] = "episodes"
    """With `timesteps`, a round plays whole episodes until they have `evaluation_duration` steps in all."""

    evaluation_scenarios: Annotated[list[int | dict[str, Any]] | None, BeforeValidator(scenario_items)] = None
    """The episodes that every round and every baseline plays, each once: seeds, or `{seed, options}` for the env's
    `reset`. If left out, one fixed set that is drawn from the run's seed."""

    baselines: Annotated[dict[str, dict[str, Any]], BeforeValidator(baseline_entries)] = Field(default_factory=dict)
    """Whom the policy is measured against on those scenarios, by name: `random`, a function or class, its name as
    `module:name`, a `Policy`, or the path of a checkpoint or a run."""

    evaluation_num_env_runners: Count = 1
    """How many actors play evaluation episodes. With 0, the driver plays them."""

    evaluation_parallel_to_training: bool = setting(False, needs=_EVALUATION_ACTORS)
    """Whether training continues while an evaluation round runs."""

    evaluation_max_episode_steps: Size | None = None
    """An evaluation episode is cut off after this many steps, and so is the video of a training episode. If left out,
    10,000, or `horizon` or the env's own time limit if that is longer."""

    evaluation_config: Annotated[dict[str, Any], AfterValidator(with_env_held)] = Field(default_factory=dict)
    """Env and runner settings that apply only to evaluation, in place of those used for training."""

    checkpoint: Annotated[str | None, BeforeValidator(as_text)] = None
    """A checkpoint whose weights and statistics a new run starts from, with its steps and schedules at 0. Each policy
    keeps the model that it has there."""
    run_dir: Annotated[str | None, BeforeValidator(as_text)] = None
    """The folder for the run's files, or a URI such as `s3://bucket/run`. If left out, a new folder in `runs/`."""

    stop: Annotated[dict[str, Number], BeforeValidator(_stop)] = Field(default_factory=dict)
    """When to stop: a mapping from result keys to values. The run ends as soon as any key reaches its value."""

    checkpoint_freq: Count = 10
    """How many iterations pass between saves of the `latest` checkpoint. It is also saved about once a minute, and
    when the run stops."""

    checkpoint_score_attribute: str | None = None
    """The result key that chooses the `best` checkpoint, such as `env_runners/episode_len_mean`. If left out,
    [the run's score](checkpoints.md#the-best-checkpoint)."""

    checkpoint_score_order: Annotated[Literal["max", "min"], BeforeValidator(lower)] = "max"
    """Whether the highest or the lowest value of `checkpoint_score_attribute` is the best."""

    confirm_best: bool = True
    """Whether the run ends by playing its leading checkpoints, and
    [confirms the winner](checkpoints.md#the-best-checkpoint) on fresh episodes. With `false` none are played, and the
    run's folder stands for `latest` instead of `best`."""

    @model_validator(mode="before")
    @classmethod
    def _one_episode_for_each_scenario(cls, values: Any) -> Any:
        listed: Any = values.get("evaluation_scenarios") if isinstance(values, dict) else None
        if is_a_list(listed) and 0 < len(listed) <= limits.SETTINGS["evaluation_duration"]:
            return {"evaluation_duration": len(listed)} | values
        return values

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_external_env(cls, values: Any) -> Any:
        return with_external_defaults(values) if isinstance(values, dict) else values

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_a_sole_env(cls, values: Any) -> Any:
        return with_sole_env_defaults(values) if isinstance(values, dict) else values

    @property
    def has_env(self) -> bool:
        """Whether there is one that evaluation could play."""
        return self.env is not None or "env" in self.evaluation_config

    @property
    def cost_limits(self) -> dict[str, float]:
        """`constraints`, unless a subclass has declared a setting of that name for a purpose of its own."""
        if not self.constraints:
            return {}
        declaring = next(kind for kind in type(self).__mro__ if "constraints" in inspect.get_annotations(kind))
        return self.constraints if declaring is Settings else {}

    @property
    def measured(self) -> dict[str, str]:
        """The keys of the env's info that each episode has a value for, with their reductions."""
        return self.info_metrics | dict.fromkeys(self.cost_limits, COST)

    @property
    def policy_entries(self) -> dict[str, dict[str, Any]]:
        """Each policy that the settings name, with its own settings."""
        if self.self_play:
            return {MAIN: {}} | self.self_play.evaluated_against
        return self.multiagent.policies or {}
