"""The callbacks in the driver, and the `algorithm` that RLlib's hooks are given there."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ray_rl.callbacks.checked import CheckedCallbacks
from ray_rl.callbacks.metrics_logger import Entry, MetricsLogger
from ray_rl.callbacks.setting import CallbackSpec
from ray_rl.config.rllib.aliases import ALIASES
from ray_rl.core import EvaluationResult, Result
from ray_rl.training.workers.env_runners import EnvRunnerClient

_FROM_THE_TRAINER = ("call_envs", "evaluate", "get_weights", "set_weights", "save", "run_dir")


class RunnerGroupView:
    """What a hook gets as `algorithm.env_runner_group` or `algorithm.workers`."""

    def __init__(self, runners: EnvRunnerClient) -> None:
        self._runners = runners

    def foreach_env_runner(self, func: Callable[[Any], Any], **where: Any) -> list[Any]:
        """RLlib's keywords for its local runner are taken, and have nothing to choose here."""
        if stray := where.keys() - {"local_env_runner", "local_worker"}:
            raise TypeError(f"ray_rl's foreach_env_runner takes no {min(stray)!r}")
        return self._runners.ask_all("apply", func)

    def foreach_env(self, func: Callable[[Any], Any]) -> list[list[Any]]:
        return self.foreach_env_runner(lambda runner: runner.foreach_env(func))

    foreach_worker = foreach_env_runner


class AlgorithmView:
    """What a hook gets as `algorithm`. A callback may keep attributes of its own on it."""

    def __init__(self, trainer: Any, runners: EnvRunnerClient, config: dict[str, Any], metrics: MetricsLogger) -> None:
        self._trainer, self.config, self.metrics = trainer, _Settings(config), metrics
        self.env_runner_group = self.workers = RunnerGroupView(runners)
        self.iteration = self.training_iteration = 0

    def __getattr__(self, name: str) -> Any:
        if name in _FROM_THE_TRAINER:
            return getattr(self._trainer, name)
        known = ", ".join(sorted({*_FROM_THE_TRAINER, *(name for name in vars(self) if not name.startswith("_"))}))
        raise AttributeError(f"ray_rl's algorithm has no {name!r}, only {known}")


class _Settings(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if (current := ALIASES.get(name, name)) not in self:
            raise AttributeError(f"ray_rl has no setting {name!r}")
        return self[current]


class DriverCallbacks:
    """`logged` is what a checkpoint has of the metrics that callbacks have logged."""

    def __init__(self, spec: CallbackSpec | None, logged: Mapping[str, list[Any]]) -> None:
        self._callbacks = CheckedCallbacks(spec or CallbackSpec((), ()))
        self._metrics, self._runner_metrics = (MetricsLogger(logged.get(key, ())) for key in ("driver", "env_runners"))
        self._arguments: dict[str, Any] = {}

    def start(
        self, trainer: Any, runners: EnvRunnerClient, config: dict[str, Any], iteration: int, *, restored: bool
    ) -> None:
        for callbacks in self._callbacks.own:
            if callbacks.trainer is None:
                callbacks.trainer = trainer
        self._arguments = {
            "algorithm": AlgorithmView(trainer, runners, config, self._metrics),
            "metrics_logger": self._metrics,
        }
        self.reach(iteration)
        self._callbacks.call("on_algorithm_init", **self._arguments)
        if restored:
            self._callbacks.call("on_checkpoint_loaded", **self._arguments)

    def reach(self, iteration: int) -> None:
        self._arguments["algorithm"].iteration = self._arguments["algorithm"].training_iteration = iteration

    def add_logged(self, result: Result, entries: Iterable[Entry]) -> None:
        self._runner_metrics.report(result["env_runners"], entries)

    def amend_result(self, result: Any) -> None:
        if self._callbacks.hooks:  # RLlib's older results have this section, and its callbacks add to it
            result["custom_metrics"] = dict(result["env_runners"].get("custom_metrics", {}))
        self._callbacks.amend_result(result, **self._arguments)
        self._metrics.report(result)

    def evaluation_begins(self) -> None:
        self._callbacks.call("on_evaluate_start", **self._arguments)

    def amend_evaluation(self, result: EvaluationResult) -> None:
        self._callbacks.amend("on_evaluate_end", "evaluation_metrics", result, **self._arguments)

    def logged(self) -> dict[str, list[Any]]:
        states = {"driver": self._metrics.state(), "env_runners": self._runner_metrics.state()}
        return {key: state for key, state in states.items() if state}
