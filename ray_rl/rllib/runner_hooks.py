"""RLlib's hooks in an env runner, and the objects that they are given there."""

from collections.abc import Callable, Mapping
from typing import Any

from gymnasium.vector import VectorEnv

from ray_rl.callbacks.checked import CheckedCallbacks, finite_numbers
from ray_rl.callbacks.setting import EPISODE_HOOKS
from ray_rl.config import stored
from ray_rl.env_runners.env_changes import single_envs
from ray_rl.envs.single_agent import Envs
from ray_rl.envs.source import EnvContext
from ray_rl.rllib.episodes import EpisodeHistory
from ray_rl.rllib.metrics_logger import MetricsLogger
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
        self._envs, self.envs, self.num_envs = envs, envs.instances, envs.size

    def get_sub_environments(self) -> list[Any]:
        return self.envs

    def call(self, name: str, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        return tuple(self._envs.call(name, arguments, keywords))

    get_attr = call


class RunnerView:
    """What a hook gets as `env_runner` or `worker`. `settings` are the run's as they are stored, so without code."""

    def __init__(
        self, envs: Envs, context: EnvContext, metrics: MetricsLogger, settings: Mapping[str, Any] | None = None
    ) -> None:
        self.env = envs.instances[0] if isinstance(envs.instances[0], VectorEnv) else EnvsView(envs)
        self.worker_index = context.worker_index
        self.num_workers = context.num_workers
        self.num_envs = envs.size
        self.metrics = metrics
        self.env_context = context
        own = {"env_config": dict(context), "num_envs_per_env_runner": envs.size}
        self.config = SettingsView(stored.decode(dict(settings or {})) | own)
        self.all_envs = envs

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        return [func(env) for env in single_envs(self.all_envs)]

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


class EpisodeHooks:
    """Keeps each env's episode so far, and calls the hooks with it. A sampler tells it of every reset and step."""

    def __init__(self, callbacks: CheckedCallbacks, runner: RunnerView) -> None:
        self._callbacks = callbacks
        self._metrics = runner.metrics
        self._runner = {"env_runner": runner, "worker": runner, "metrics_logger": runner.metrics}
        self._envs: dict[str, Any] = {"env": runner.env, "base_env": runner.env, "rl_module": None, "policies": {}}
        self.episodes: dict[int, Any] = {}  # by env
        self._ended: list[EpisodeHistory] = []

    @staticmethod
    def are_needed(callbacks: CheckedCallbacks) -> bool:
        return not callbacks.hooks.keys().isdisjoint(EPISODE_HOOKS)

    def created(self, index: int, episode: EpisodeHistory) -> None:
        """The env is about to be reset."""
        self.episodes[index] = episode
        self._call("on_episode_created", index)

    def began(self, index: int, obs: Any, info: Any) -> None:
        self.episodes[index].add_reset(obs, info)
        self._call("on_episode_start", index)

    def stepped(
        self,
        index: int,
        step: tuple[Any, Any, Any, Any],
        *,
        terminated: bool,
        truncated: bool,
        left: Mapping[Any, bool] | None = None,
    ) -> None:
        """`step` has the action, and the observation, reward and info that followed.

        `left` has the agents whose own episodes ended with it, and whether each terminated.
        """
        episode = self.episodes[index]
        episode.add_step(*step)
        for agent, has_terminated in (left or {}).items():
            episode.end_for(agent, terminated=has_terminated)
        episode.set_ending(terminated=terminated, truncated=truncated)
        self._call("on_episode_step", index)

    def ended(self, index: int) -> dict[str, float]:
        """Returns the episode's custom metrics."""
        episode = self.episodes[index]
        episode.end()
        self._call("on_episode_end", index, prev_episode_chunks=[])
        del self.episodes[index]
        if "on_sample_end" in self._callbacks.hooks:
            self._ended.append(episode)
        for name, values in episode.hist_data.items():
            for value in values:
                self._metrics.log_value(("hist_stats", name), value, reduce="item_series")
        return finite_numbers(episode.custom_metrics, "episode.custom_metrics should be")

    def sampled(self) -> None:
        if "on_sample_end" in self._callbacks.hooks:
            ended, self._ended = self._ended, []
            chunks = [episode.take_chunk() for episode in (*ended, *self.episodes.values())]
            self._callbacks.call("on_sample_end", samples=_Samples(filter(len, chunks)), **self._runner)

    def _call(self, hook: str, index: int, **more: Any) -> None:
        if hook in self._callbacks.hooks:
            self._callbacks.call(
                hook, episode=self.episodes[index], env_index=index, **self._runner, **self._envs, **more
            )


def announce_envs(callbacks: CheckedCallbacks, runner: RunnerView, context: EnvContext) -> None:
    made = {"env_context": context, "metrics_logger": runner.metrics}
    callbacks.call("on_environment_created", env_runner=runner, env=runner.env, **made)
    for index, env in enumerate(runner.foreach_env(lambda env: env)):
        own = EnvContext(context, context.worker_index, index, context.num_workers)
        callbacks.call(
            "on_sub_environment_created", worker=runner, sub_environment=env, env_context=own, env_index=index
        )
