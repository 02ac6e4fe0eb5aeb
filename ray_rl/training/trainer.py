"""The `Trainer`: it opens and closes the parts of a run, and has the methods that a script calls."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ray_rl.config import limits, stored
from ray_rl.config.settings import Settings
from ray_rl.core import EvaluationResult, Result, readable, signals, tree
from ray_rl.core.errors import ConfigError, RayRLError
from ray_rl.env_runners.env_changes import EnvCall
from ray_rl.env_runners.given_spaces import NotAsAssumed
from ray_rl.envs.sole import let_go_of_idle_envs
from ray_rl.learners.worker import LearnerWorker
from ray_rl.pipeline.iteration import Progress
from ray_rl.policy import Policy
from ray_rl.report.live import LiveReport
from ray_rl.report.loggers import require_clients
from ray_rl.report.terminal import TerminalProgress
from ray_rl.resolver.reading import read_settings
from ray_rl.resolver.start import RunStart, restored, resumed
from ray_rl.rllib.algorithm import RLlibMembers, SavedPath
from ray_rl.rllib.metrics_logger import MetricsLogger
from ray_rl.rllib.settings_view import SettingsView
from ray_rl.rllib.synonyms import Synonyms
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.paths import path_to_write
from ray_rl.training import weights as policy_arrays
from ray_rl.training.check import checked
from ray_rl.training.folder import open_folder
from ray_rl.training.history import history_table, summary_of
from ray_rl.training.hooks import DriverCallbacks
from ray_rl.training.plan import make_plan
from ray_rl.training.plan.used import values_used
from ray_rl.training.run import Run
from ray_rl.training.stop import STEPS, StopCondition, blank_result
from ray_rl.training.task import starting_progress
from ray_rl.training.workers import Workers

if TYPE_CHECKING:
    import pandas

logger = logging.getLogger(__name__)


class Trainer(RLlibMembers):
    """Trains the policy that `config` describes. Use it in a `with` block, or call `close`.

    `config` is a mapping of settings, or one of RLlib's config objects. Keywords are settings to lay over it.
    With `resume`, it goes on with the run in `run_dir` from its latest checkpoint.
    `trust_code` lets the stored settings import code, and name paths and destinations.
    """

    def __init__(self, config: Any, *, resume: bool = False, trust_code: bool = False, **changes: Any) -> None:
        if not isinstance(config, RunStart):
            translation = checked(config, changes, partial=resume)
            config = RunStart(translation.accepted(), trust_code=trust_code)
            if resume:
                config = resumed(translation, trust_code=trust_code)
        start = config
        settings = read_settings(start.config)
        require_clients(settings.loggers)
        with ExitStack() as closing:
            # A named folder is claimed first, so that a second run is refused at once. Then all that can be checked in
            # this process is checked. Only then do actors start, and files change.
            owner = closing.enter_context(start.own_folder(settings)) if settings.run_dir else None
            closing.callback(let_go_of_idle_envs)
            try:
                progress, blank = self._start_workers(settings, start, closing, may_assume=True)
            except NotAsAssumed as surprise:
                logger.warning("%s, which its spaces do not tell. So one is made here, to plan the run.", surprise)
                progress, blank = self._start_workers(settings, start, closing, may_assume=False)
            plan = self._plan
            owner = owner or closing.enter_context(start.own_folder(settings))
            self._folder = open_folder(start, owner, plan)
            closing.callback(self._folder.close)
            policies = policy_arrays.CurrentPolicies(plan, self._snapshot_now)
            self._run = Run(
                plan,
                progress,
                start,
                workers=self._workers,
                folder=self._folder,
                callbacks=self._callbacks,
                stop=self._stop,
                policies=policies,
            )
            self._report = LiveReport(self._folder, progress.env_steps, settings, start.launched_in)
            closing.enter_context(self._report)

            self._given = start.config
            self._in_trial = start.trial is not None
            self._closed = False
            self._policies = policies
            self._callbacks.start(self, self._workers.env_calls, blank if start.checkpoint else None)
            self._closing = closing.pop_all()
        signals.close_before_ending(self)
        vars(self)["restore"] = self.restore_from_path  # on an instance it loads in place, as RLlib's does

    @classmethod
    def restore(cls, path: str | Path, *, trust_code: bool = False, **settings: Any) -> Self:
        """A trainer that goes on from a checkpoint, in a new run folder. Keywords override the stored settings.

        The folder is `run_dir` if you give one, and otherwise a numbered folder beside the run, such as `runs/first-2`.
        """
        return cls(restored(path, settings, trust_code=trust_code))

    @property
    def run_dir(self) -> Any:
        """The run's folder: a `Path`, or for a run that is kept behind a URI, that URI."""
        return self._folder.location if isinstance(self._folder.location, Path) else str(self._folder.location)

    @property
    def config(self) -> SettingsView:
        """The settings in use, as keys and as attributes. They cannot be changed.

        A `gamma` or `lr` that follows the task gives its first value. Each result has the current one under `learners`.
        """
        return self._config

    @signals.interruptible
    def train(self) -> Result:
        """Run one iteration. `result["done"]` says whether it met a `stop` condition."""
        self._require_open()
        self._workers.env_calls.warn_of_lost()
        result = self._run.iterate(self._report)
        if result["done"] and self._in_trial:  # Tune leaves a trial little time to close
            self._confirm_best(self._run.judge.at_the_end)
        return result

    @signals.interruptible
    def fit(self, *, steps: int | None = None, verbose: bool = True) -> Result:
        """Train until a `stop` condition is met, and return the last result.

        Without one it goes on for ever, except under IQL, which has [a length of its own](algorithms.md#iql).
        With `steps`, it ends sooner if it has taken so many more env steps, in whole iterations. It can then be called
        again, and the result's `done` says whether `stop` was met.
        At the end it chooses and confirms the best checkpoint.
        If anything interrupts it, Ctrl-C included, the last whole iteration is saved first.
        """
        self._require_open()
        settings = self._plan.settings
        progress = self._run.progress
        self._stop.allow_default(steps is None)
        stop = dict(self._stop.limits)
        last_step = math.inf
        if steps is not None:
            steps = _count(steps, "fit", "steps")
            last_step = progress.env_steps + steps
            stop[STEPS] = min(stop.get(STEPS, math.inf), last_step)
        learners = self._workers.learner.call(LearnerWorker.blank_metrics, progress.env_steps)
        result = blank_result(self._plan, progress, learners, self._workers.restarts())
        self._stop.warn_if_met(result)
        plays = self._plan.pipeline.source.steps_envs
        with TerminalProgress(stop, enabled=verbose, info_keys=settings.measured, plays=plays) as terminal:
            terminal.say_start(self._folder, progress.iteration)
            try:
                while self._stop.reason is None and self._run.progress.env_steps < last_step:
                    result = self.train()
                    terminal.show(result)
            except KeyboardInterrupt:
                self._run.was_cut_short = True
                raise
            finally:
                self._run.checkpointer.write_latest()
            done = self._stop.reason is not None
            if sole := self._plan.training.env.sole:  # the caller may play in it now
                sole.take_turn(at_once=done)
            reason = self._stop.reason or f"fit took the {steps:,} steps that it was given"
            self._report.set_state("finished", reason)
            self._confirm_best(self._run.judge.at_the_end if done else self._run.judge.midway)
            terminal.say_end(reason, self._folder, self._report.best_video())
        return result | {"done": done}

    @signals.interruptible
    def evaluate(self, *, episodes: int | None = None) -> EvaluationResult:
        """Evaluate the current weights now. The result is shaped like `result["evaluation"]`.

        `episodes` takes the place of `evaluation_duration` for this round.
        """
        self._require_open()
        if episodes is not None:
            episodes = _count(episodes, "evaluate", "episodes", most=limits.SETTINGS["evaluation_duration"])
        return self._callbacks.synonyms.added_to_round(self._run.evaluate(episodes))

    def history(self) -> "pandas.DataFrame":
        """The run's results, with a row for each iteration, those before a resume too. It works after `close`.

        The columns are the results' keys, such as `env_runners/episode_return_mean`. Those of `evaluation/` are NaN
        except in the rows whose weights were evaluated on schedule.
        """
        return history_table(self._folder.results())

    def policy(self, policy_id: str | None = None) -> Policy:
        """A policy with a copy of the current weights, which later training leaves as they are. Nothing is saved.

        With several policies, `policy_id` names one.
        """
        return self._policies.new(policy_id)

    def get_weights(self, policies: Iterable[str] | None = None) -> policy_arrays.ByPolicy:
        """A copy of each policy's weights, buffers and observation statistics: `{policy id: {name: array}}`.

        The arrays are NumPy's, and their names are the same in both frameworks. They start with `weights/`, with
        `statistics/` for `observation_filter`, or with `buffers/` for a torch module's or Keras layer's own.
        """
        weights = policy_arrays.copies_of(self._snapshot_now())
        if policies is None:
            return weights
        names = [policies] if isinstance(policies, str) else policies
        return {name: weights[self._policies.id_of(name)] for name in names}

    @signals.interruptible
    def set_weights(self, weights: Mapping[str, Mapping[str, Any]]) -> None:
        """Replace any of the arrays that `get_weights` gives. Runners get them with their next request.

        A weight is set in any target network too, and the optimiser's state stays as it is. A frozen policy can be set
        as well. A wrong name or shape raises `SpecError`, and changes nothing.
        """
        self._workers.learner.call(LearnerWorker.set_weights, policy_arrays.checked(weights, self.get_weights()))
        self._run.keep_change()

    @signals.interruptible
    def call_envs(self, method: str, /, *args: Any, remember: bool | None = None, **kwargs: Any) -> list[Any]:
        """Call a method of every training env, or read an attribute, and return a list of what they give.

        The method is that of the outermost wrapper that has one. A runner that is being replaced gets the call once it
        is up, and its envs are missing from the list.

        A call that changes the envs is remembered, and repeated on those of a replaced runner and after a resume:

        - A call of `set_...` is remembered. It replaces an earlier call of that method that had the same arguments, or
          whose every change to the env's attributes it overwrites. So a setter that changes only a simulator is kept
          once for each different set of arguments.
        - A call of `reset`, `step` or `close` is not. Nor is one of `render`, `save`, `write`, `dump`, `export`,
          `print`, `log` or `flush`, with any `_...` after it.
        - A call of `get`, `is` or `has`, with any `_...` after it, is remembered only if it changes an attribute.
        - Any other call is remembered if it changes an attribute of the env, or if it returns None, since it may then
          have changed a simulator.

        `remember=True` keeps a call in any case, and lets it replace none. `remember=False` never keeps it. A run keeps
        100,000 calls, and then forgets the oldest of the method that it is calling, with a warning.
        """
        self._require_open()
        answers = self._workers.env_calls.call(self._run.runners, EnvCall(method, args, kwargs), remember)
        self._run.keep_env_calls()
        return answers

    @signals.interruptible
    def save(self, folder: str | Path | None = None, *, checkpoint_dir: str | Path | None = None) -> str:
        """Write a checkpoint to `folder`, or to one in the run's folder named after the iteration. Returns its path.

        `checkpoint_dir` is RLlib's name for `folder`.
        After `close` it writes the last iteration, and replaces none of the run's files.
        """
        given = folder or checkpoint_dir
        to = path_to_write(given) if given else None
        if self._closed:
            return SavedPath(self._run.checkpointer.save_after_close(to))
        self._report.write()
        return SavedPath(self._run.save(to))

    def close(self) -> None:
        """Wait for a running evaluation round, save, confirm the best checkpoint, and end every actor and env."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: object) -> None:
        try:
            if kind is None and not self._closed and self._run.judge.is_due(self._run.checkpointer.last):
                self._confirm_best_at_last()
        except BaseException as problem:
            self._close(problem)
            raise
        self._close(error)

    def __repr__(self) -> str:
        return readable.as_line("Trainer", self._facts())

    def _repr_html_(self) -> str:
        return readable.as_html("Trainer", self._facts())

    def _start_workers(
        self, settings: Settings, start: RunStart, closing: ExitStack, *, may_assume: bool
    ) -> tuple[Progress, Result]:
        """Returns the counters and the blank result that the run starts with."""
        plan = make_plan(
            settings,
            start.registry,
            start.checkpoint,
            trust_code=start.trust_code,
            resumed_settings=start.resumed_settings,
            may_assume=may_assume,
        )
        self._plan = plan
        for pool in (plan.training, plan.evaluation):
            if sole := pool.env.sole:
                closing.enter_context(sole.held())
        for notice in plan.notices:
            logger.warning("%s", notice)
        progress = starting_progress(plan, start.checkpoint)
        self._prepare_callbacks(progress)
        blank = blank_result(plan, progress)
        self._stop = StopCondition(plan, progress, blank)
        self._stop.allow_default(start.ends_by_itself)
        if start.checkpoint and settings.stop != start.checkpoint.settings["stop"]:
            self._stop.warn_if_met(blank)

        self._workers = Workers(plan, progress, start.checkpoint, start.reservation)
        closing.callback(self._workers.close)
        return progress, blank

    def _facts(self) -> dict[str, object]:
        if "_closed" not in vars(self):
            return {"state": "starting"}
        facts = summary_of(self._plan, self._run.progress)
        return facts | {"folder": self._folder.location, "state": "closed" if self._closed else "open"}

    @signals.closes
    def _close(self, error: object) -> None:
        if not self._closed:
            self._closed = True
            with self._closing:
                if isinstance(error, BaseException):
                    self._report.ended_by(error)
                self._run.checkpointer.write_latest()
                if error is None:
                    self._run.wait_for_evaluation()

    def _confirm_best(self, hold_contest: Callable[[Checkpoint], None]) -> None:
        hold_contest(self._run.checkpointer.last)
        self._report.write()

    @signals.interruptible
    def _confirm_best_at_last(self) -> None:
        """The run's own envs are closed first, in case there can be no more of them."""
        if self._run.was_cut_short:
            return
        self._run.checkpointer.write_latest()
        self._run.wait_for_evaluation()
        self._workers.close()
        self._confirm_best(self._run.judge.after_closing)

    def _iteration(self) -> int:
        return self._run.progress.iteration

    def _metrics_logger(self) -> MetricsLogger:
        return self._callbacks.metrics

    @signals.interruptible
    def _apply_to_runners(self, function: Callable[[Any], Any], *, evaluation: bool) -> list[Any]:
        self._require_open()
        runners = self._run.evaluation.runners if evaluation else self._run.runners
        answers = self._workers.env_calls.apply(runners, function)
        self._run.keep_env_calls()
        return answers

    @signals.interruptible
    def _snapshot_now(self) -> Checkpoint:
        self._require_open()
        return self._run.snapshot()

    def _start_again(self, path: str | Path, changes: Mapping[str, Any], *, trust_code: bool) -> None:
        own = {name: value for name, value in self._given.items() if name not in ("run_dir", "checkpoint")}
        start = restored(path, tree.merge(own, changes), trust_code=trust_code)
        self.close()
        Trainer.__init__(self, start)

    def _prepare_callbacks(self, progress: Progress) -> None:
        plan = self._plan
        used = tree.unflatten({name.replace(".", "/"): value for name, value in values_used(plan).items()})
        used.pop("record_fps", None)  # it is in use only with record_env
        settings = tree.merge(plan.settings.as_dict(), used)
        starts: dict[str, float] = {}
        for spec in plan.learner.policies.values():
            starts |= {name: value for name, value in spec.adapted.items() if settings[name] is None}
        self._config = SettingsView(settings, starts)
        config = stored.to_json(settings | starts)
        synonyms = Synonyms(config, progress.iteration, progress.time_total_s, multi_agent=plan.multi_agent)
        self._callbacks = DriverCallbacks(plan.training.callbacks, progress, synonyms)

    def _require_open(self) -> None:
        if self._closed:
            raise RayRLError("this Trainer is closed. Trainer.restore(path) goes on from a checkpoint.")


def _count(value: Any, method: str, name: str, most: float = math.inf) -> int:
    """A float such as 1e5 will do, if it is whole."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and 1 <= value <= most and value < math.inf and value == int(value)):
        span = "of 1 or more" if most == math.inf else f"from 1 to {most:,}"
        raise ConfigError(f"{method}({name}=) should be a whole number {span}, not {value!r:.60}.")
    return int(value)
