"""RLlib's hooks in an env runner, and the objects that they are given there."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gymnasium.vector import VectorEnv

from ray_rl.callbacks.guards import finite_numbers
from ray_rl.callbacks.spec import CallbackSpec
from ray_rl.config import stored
from ray_rl.config.run_defaults import FIRST_GAMMA
from ray_rl.envs.protocol import Envs
from ray_rl.envs.source import EnvContext
from ray_rl.envs.turn import Agent
from ray_rl.rllib.callback_setting import EPISODE_HOOKS
from ray_rl.rllib.callbacks import CheckedCallbacks
from ray_rl.rllib.episodes import EpisodeHistory, MultiAgentHistory
from ray_rl.rllib.metrics_logger import Entry, MetricsLogger
from ray_rl.rllib.settings_view import SettingsView

_INSTEAD = {
    "make_env": "Change the envs that it has, with foreach_env or the Trainer's call_envs",
    "sample": "The Trainer's evaluate() plays episodes, and on_sample_end is given those of training",
    **dict.fromkeys(("module", "policy_map", "get_policy"), "In the driver, the Trainer's policy() acts"),
    **dict.fromkeys(
        ("get_weights", "set_weights", "get_state", "set_state"), "The Trainer has get_weights and set_weights"
    ),
}


class EnvsView(VectorEnv[Any, Any, Any]):
    """A runner's envs as RLlib's hooks expect them: one vector env, whose `envs` are the single ones."""

    def __init__(self, envs: Envs) -> None:
        self._envs = envs
        self.envs = envs.instances
        self.num_envs = envs.size

    def get_sub_environments(self) -> list[Any]:
        return self.envs

    def call(self, name: str, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        return tuple(self._envs.call(name, arguments, keywords))

    get_attr = call


class RunnerView:
    """What a hook gets as `env_runner` or `worker`. `settings` are the run's as they are stored, so without code."""

    def __init__(self, envs: Envs, context: EnvContext, metrics: MetricsLogger, settings: Mapping[str, Any]) -> None:
        self.env = envs.instances[0] if isinstance(envs.instances[0], VectorEnv) else EnvsView(envs)
        self.worker_index = context.worker_index
        self.num_workers = context.num_workers
        self.num_envs = envs.size
        self.metrics = metrics
        self.env_context = context
        own = {"env_config": dict(context), "num_envs_per_env_runner": envs.size}
        self.config = SettingsView(stored.decode(dict(settings)) | own, {"gamma": FIRST_GAMMA})
        self.all_envs = envs

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        return [func(env) for env in self.all_envs.single_envs()]

    def __getattr__(self, name: str) -> Any:
        has = "It has config, env, foreach_env, metrics, num_envs and worker_index"
        raise AttributeError(f"ray_rl's env runner has no {name!r}. {_INSTEAD.get(name, has)}")


class _Samples(list[EpisodeHistory]):
    """The steps of one sample, as chunks of episodes. RLlib's older stack has a batch here, with these counts."""

    @property
    def count(self) -> int:  # type: ignore[override]
        return sum(map(len, self))

    def env_steps(self) -> int:
        return self.count

    def agent_steps(self) -> int:
        return sum(chunk.agent_steps() for chunk in self)


class EpisodeHistories:
    """Keeps each env's episode so far, and calls the hooks with it. It is an env runner's `EpisodeHooks`."""

    def __init__(self, callbacks: CheckedCallbacks, runner: RunnerView) -> None:
        self._callbacks = callbacks
        self._metrics = runner.metrics
        self._of_runner = {"env_runner": runner, "worker": runner, "metrics_logger": runner.metrics}
        self._of_envs: dict[str, Any] = {"env": runner.env, "base_env": runner.env, "rl_module": None, "policies": {}}
        self._episodes: dict[int, Any] = {}  # by env
        self._ended: list[EpisodeHistory] = []

    def created(self, index: int) -> None:
        self._episodes[index] = EpisodeHistory()
        self._call("on_episode_created", index)

    def created_with_agents(self, index: int, episode_id: int, policy_of: Callable[[Agent], str]) -> None:
        episode = MultiAgentHistory(policy_of)
        episode.id_ = episode_id  # as a mapping function sees it
        episode.episode_id = episode_id
        self._episodes[index] = episode
        self._call("on_episode_created", index)

    def began(self, index: int, obs: Any, info: Any) -> None:
        self._episodes[index].add_reset(obs, info)
        self._call("on_episode_start", index)

    def stepped(
        self,
        index: int,
        *,
        action: Any,
        obs: Any,
        reward: Any,
        info: Any,
        terminated: bool,
        truncated: bool,
        left: Mapping[Agent, bool] | None = None,
    ) -> None:
        episode = self._episodes[index]
        episode.add_step(action, obs, reward, info)
        if left:
            for agent, has_terminated in left.items():
                episode.end_for(agent, terminated=has_terminated)
        episode.set_ending(terminated=terminated, truncated=truncated)
        self._call("on_episode_step", index)

    def paid(self, index: int, rewards: Mapping[Agent, float]) -> None:
        self._episodes[index].add_rewards(rewards)

    def ended(self, index: int) -> dict[str, float]:
        episode = self._episodes[index]
        episode.end()
        self._call("on_episode_end", index, prev_episode_chunks=[])
        del self._episodes[index]
        if "on_sample_end" in self._callbacks.hooks:
            self._ended.append(episode)
        for name, values in episode.hist_data.items():
            for value in values:
                self._metrics.log_value(("hist_stats", name), value, reduce="item_series")
        return finite_numbers(episode.custom_metrics, "episode.custom_metrics should be")

    def sampled(self) -> None:
        if "on_sample_end" in self._callbacks.hooks:
            chunks = [episode.take_chunk() for episode in (*self._ended, *self._episodes.values())]
            self._ended = []
            self._callbacks.call("on_sample_end", samples=_Samples(filter(len, chunks)), **self._of_runner)

    def _call(self, hook: str, index: int, **more: Any) -> None:
        if hook in self._callbacks.hooks:
            episode = self._episodes[index]
            self._callbacks.call(hook, episode=episode, env_index=index, **self._of_runner, **self._of_envs, **more)


class RunnerCallbacks:
    """A runner's callbacks of both kinds. It is an env runner's `RunnerHooks`."""

    def __init__(self, callbacks: CheckedCallbacks, view: RunnerView) -> None:
        self.view = view
        self.own = callbacks.own
        follows_episodes = any(hook in callbacks.hooks for hook in EPISODE_HOOKS)
        self.episodes = EpisodeHistories(callbacks, view) if follows_episodes else None

    def take_logged(self) -> list[Entry]:
        return self.view.metrics.take_new()


@dataclass(frozen=True)
class MakeRunnerCallbacks:
    """The `make_hooks` of an `EnvRunnerSpec`."""

    settings: Mapping[str, Any]  # the run's as they are stored, for hooks to read

    def __call__(
        self, callbacks: CallbackSpec | None, envs: Envs, context: EnvContext, warn: Callable[[str], None]
    ) -> RunnerCallbacks:
        checked = CheckedCallbacks(callbacks or CallbackSpec((), ()))
        view = RunnerView(envs, context, MetricsLogger(warn=warn), self.settings)
        _announce_envs(checked, view, context)
        return RunnerCallbacks(checked, view)


def _announce_envs(callbacks: CheckedCallbacks, runner: RunnerView, context: EnvContext) -> None:
    callbacks.call(
        "on_environment_created", env_runner=runner, env=runner.env, env_context=context, metrics_logger=runner.metrics
    )
    for index, env in enumerate(runner.all_envs.single_envs()):
        own = EnvContext(context, context.worker_index, index, context.num_workers)
        callbacks.call(
            "on_sub_environment_created", worker=runner, sub_environment=env, env_context=own, env_index=index
        )
