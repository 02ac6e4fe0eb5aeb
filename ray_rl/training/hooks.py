"""The callbacks in the driver, and the state that a checkpoint keeps of them."""

import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from typing import Any
from urllib.parse import unquote

from ray_rl.callbacks.spec import CallbackSpec
from ray_rl.config import stored
from ray_rl.core import EvaluationResult, Result, attributes
from ray_rl.core.attributes import AttributePath, Attributes, Opaque
from ray_rl.pipeline.iteration import Progress
from ray_rl.rllib.algorithm import AlgorithmView
from ray_rl.rllib.callbacks import CheckedCallbacks
from ray_rl.rllib.metrics_logger import Entry, MetricsLogger
from ray_rl.rllib.synonyms import Synonyms, with_synonyms
from ray_rl.training.workers.env_calls import RememberedCalls, plain_data

logger = logging.getLogger(__name__)


class DriverCallbacks:
    """`progress` has what a checkpoint kept of the callbacks' attributes, and of the metrics that they logged."""

    def __init__(self, spec: CallbackSpec | None, progress: Progress, synonyms: Synonyms) -> None:
        self._callbacks = CheckedCallbacks(spec or CallbackSpec((), ()))
        self.metrics = MetricsLogger(progress.logged.get("driver", ()))
        self._runner_metrics = MetricsLogger(progress.logged.get("env_runners", ()))
        self.synonyms = synonyms
        self._stored_state = progress.callback_state
        self._arguments: dict[str, Any] = {}
        self._holders: dict[str, Any] = {}  # of state, by their names in a checkpoint
        self._at_start: Attributes | None = None
        self._dropped: set[AttributePath] = set()  # the attributes that the user has been told are not kept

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
        synonyms = self.synonyms.of_result(result)
        if self._callbacks.hooks:
            self.metrics.result = with_synonyms(result, synonyms)
        self._callbacks.amend_result(result, synonyms, **self._arguments)
        self.metrics.report(result)
        shown = with_synonyms(result, synonyms)
        self.metrics.result = shown
        return shown

    def evaluation_begins(self) -> None:
        self._callbacks.call("on_evaluate_start", **self._arguments)

    def amend_evaluation(self, result: EvaluationResult) -> None:
        synonyms = self.synonyms.of_round(result)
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
        kept = {}
        for path, value in attributes.changes(self._at_start, self._attributes()).items():
            if not isinstance(value, Opaque):
                kept[_name_of(path)] = value
            elif path not in self._dropped:
                self._dropped.add(path)
                logger.warning(
                    "%s (a %s) has changed, but a resume will not bring it back. A checkpoint keeps only numbers, "
                    "text, and small arrays, lists and dicts of those. If it matters, save it yourself.",
                    ".".join(path),
                    value.kind,
                )
        return stored.to_json(kept)

    def _restore_state(self) -> None:
        for name, as_json in self._stored_state.items():
            path = _path_of(name)
            if path[0] not in self._holders:  # the run was restored with other callbacks
                continue
            if decoded := plain_data({path[-1]: as_json}):
                with suppress(KeyError):  # it was in an object that the callback lacks at the start
                    attributes.assign(self._holders[path[0]], path, decoded[path[-1]])
                    continue
            logger.warning(
                "%s is not restored. It was too large to store, was taken for a secret, or was inside an object that "
                "the callback does not start with.",
                ".".join(path),
            )

    def _attributes(self) -> Attributes:
        algorithm = self._arguments["algorithm"]
        ours = {id(algorithm), id(algorithm._trainer), id(self.metrics)}
        found: Attributes = {}
        for name, holder in self._holders.items():
            own = {key: value for key, value in vars(holder).items() if id(value) not in ours}
            found |= attributes.attributes_of(own, name)
        return found


def _name_of(path: AttributePath) -> str:
    """A dict's key may have a slash in it, which is escaped as in a URL."""
    return "/".join(key.replace("%", "%25").replace("/", "%2F") for key in path)


def _path_of(name: str) -> AttributePath:
    return tuple(map(unquote, name.split("/")))


def _by_name(instances: Iterable[Any]) -> dict[str, Any]:
    """By their classes' names, with a number for a second of the same class."""
    named = {}
    counts: Counter[str] = Counter()
    for instance in instances:
        name = type(instance).__name__
        counts[name] += 1
        named[name if counts[name] == 1 else f"{name}#{counts[name]}"] = instance
    return named
