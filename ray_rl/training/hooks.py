"""The callbacks in the driver, their state, and the `algorithm` that RLlib's hooks are given there."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from typing import Any

from ray_rl.callbacks.checked import CheckedCallbacks
from ray_rl.callbacks.setting import CallbackSpec
from ray_rl.config import stored
from ray_rl.core import EvaluationResult, Result, attributes
from ray_rl.core.attributes import Attributes, Opaque
from ray_rl.pipeline.iteration import Progress
from ray_rl.rllib.metrics_logger import Entry, MetricsLogger
from ray_rl.rllib.synonyms import Synonyms, with_synonyms
from ray_rl.training.workers.env_calls import RememberedCalls, plain_data

_NOT_IN_A_HOOK = ("train", "fit", "step", "close", "stop", "cleanup", "restore", "restore_from_path", "load_checkpoint")


class AlgorithmView:
    """What a hook gets as `algorithm`: the Trainer's public members. A callback may keep its own attributes on it."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._counters: dict[str, int] = defaultdict(int)  # where RLlib's curricula keep their level

    def __getattr__(self, name: str) -> Any:
        if name in _NOT_IN_A_HOOK:
            raise AttributeError(f"a hook cannot {name} the run that calls it. To end it, set result['done'] to True")
        if name.startswith("_"):
            raise AttributeError(f"ray_rl's algorithm has no {name!r}")
        return getattr(self._trainer, name)


class DriverCallbacks:
    """`progress` has what a checkpoint kept of the callbacks' attributes, and of the metrics that they logged."""

    def __init__(self, spec: CallbackSpec | None, progress: Progress, synonyms: Synonyms) -> None:
        self._callbacks = CheckedCallbacks(spec or CallbackSpec((), ()))
        self.metrics = MetricsLogger(progress.logged.get("driver", ()))
        self._runner_metrics = MetricsLogger(progress.logged.get("env_runners", ()))
        self._synonyms = synonyms
        self._stored_state = progress.callback_state
        self._arguments: dict[str, Any] = {}
        self._holders: dict[str, Any] = {}  # of state, by their names in a checkpoint
        self._at_start: Attributes | None = None

    def start(self, trainer: Any, env_calls: RememberedCalls, restored: Result | None) -> None:
        """`restored` has the counters of the checkpoint that the run goes on from, if there is one."""
        for callbacks in self._callbacks.own:
            if callbacks.trainer is None:
                callbacks.trainer = trainer
        algorithm = AlgorithmView(trainer)
        self._arguments = {"algorithm": algorithm, "metrics_logger": self.metrics}
        self._holders = {"algorithm": algorithm} | _by_name(self._callbacks.instances)
        if restored:
            self.metrics.result = restored
        with env_calls.resuming() if restored else nullcontext():
            self._callbacks.call("on_algorithm_init", **self._arguments)
        self._at_start = self._attributes()
        if restored:
            self._restore_state()
            self._callbacks.call("on_checkpoint_loaded", **self._arguments)

    def add_logged(self, result: Result, entries: Iterable[Entry]) -> None:
        self._runner_metrics.report(result["env_runners"], entries)

    def amend_result(self, result: Any) -> Result:
        """Let the callbacks add to `result`. Returns it as a script sees it, with RLlib's names too."""
        if self._callbacks.hooks:  # RLlib's older results have this section, and its callbacks add to it
            result["custom_metrics"] = dict(result["env_runners"].get("custom_metrics", {}))
        synonyms = self._synonyms.of_result(result)
        if self._callbacks.hooks:
            self.metrics.result = with_synonyms(result, synonyms)
        self._callbacks.amend_result(result, synonyms, **self._arguments)
        self.metrics.report(result)
        self.metrics.result = shown = with_synonyms(result, synonyms)
        return shown

    def evaluation_begins(self) -> None:
        self._callbacks.call("on_evaluate_start", **self._arguments)

    def amend_evaluation(self, result: EvaluationResult) -> None:
        synonyms = self._synonyms.of_round(result)
        self.metrics.result = {**self.metrics.result, "evaluation": with_synonyms(result, synonyms)}
        self._callbacks.amend("on_evaluate_end", "evaluation_metrics", result, synonyms, **self._arguments)

    def state(self) -> dict[str, Any]:
        """Its fields of `Progress`."""
        states = {"driver": self.metrics.state(), "env_runners": self._runner_metrics.state()}
        return {"logged": {key: state for key, state in states.items() if state}, "callback_state": self._changes()}

    def _changes(self) -> dict[str, Any]:
        """The plain attributes that differ from those that the callbacks started with.

        So a setting that is given to a callback's constructor can be changed on a resume.
        """
        if self._at_start is None:
            return self._stored_state
        changed = attributes.changes(self._at_start, self._attributes())
        kept = {path: value for path, value in changed.items() if not isinstance(value, Opaque)}
        return stored.to_json({"/".join(path): value for path, value in kept.items() if "/" not in "".join(path)})

    def _restore_state(self) -> None:
        for name, as_json in self._stored_state.items():
            path = tuple(name.split("/"))
            if value := plain_data({path[-1]: as_json}):
                with suppress(KeyError):  # the run was restored with other callbacks
                    attributes.assign(self._holders[path[0]], path, value[path[-1]])

    def _attributes(self) -> Attributes:
        ours = (self._arguments["algorithm"], self._arguments["algorithm"]._trainer, self.metrics)
        found: Attributes = {}
        for name, holder in self._holders.items():
            own = {key: value for key, value in vars(holder).items() if not any(value is each for each in ours)}
            found |= attributes.attributes_of(own, name)
        return found


def _by_name(instances: Iterable[Any]) -> dict[str, Any]:
    """By their classes' names, with a number for a second of the same class."""
    named, counts = {}, Counter[str]()
    for instance in instances:
        name = type(instance).__name__
        counts[name] += 1
        named[name if counts[name] == 1 else f"{name}#{counts[name]}"] = instance
    return named
