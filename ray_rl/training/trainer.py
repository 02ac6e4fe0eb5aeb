"""The driver: it puts the parts of a run together, and takes it one iteration at a time."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ray_rl.cluster.pool import Pool
from ray_rl.config import stored
from ray_rl.core import EvaluationResult, Result, signals, tree
from ray_rl.core.errors import RayRLError
from ray_rl.core.timers import Stopwatch, TimeSpent
from ray_rl.env_runners.env_changes import EnvCall
from ray_rl.env_runners.env_runner import EnvRunnerSpec
from ray_rl.learners.worker import LearnerWorker
from ray_rl.policy import Policy
from ray_rl.report.live import LiveReport
from ray_rl.report.loggers import require_clients
from ray_rl.report.terminal import TerminalProgress
from ray_rl.resolver.start import RunStart, restored, resumed
from ray_rl.rllib.algorithm import RLlibMembers, SavedPath
from ray_rl.rllib.settings_view import SettingsView
from ray_rl.rllib.synonyms import Synonyms, with_synonyms
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.paths import path_to_write
from ray_rl.storage.run_folder import video_folder
from ray_rl.training import weights as policy_arrays
from ray_rl.training.check import checked
from ray_rl.training.checkpointer import Checkpointer
from ray_rl.training.diagnosis import Diagnosis
from ray_rl.training.evaluation.schedule import EvaluationSchedule
from ray_rl.training.folder import open_folder
from ray_rl.training.hooks import DriverCallbacks
from ray_rl.training.league import League
from ray_rl.training.loops import make_loop
from ray_rl.training.plan import make_plan, read_settings
from ray_rl.training.plan.used import values_used
from ray_rl.training.results import add_costs, training_result
from ray_rl.training.stop import StopCondition, blank_result
from ray_rl.training.task import starting_progress
from ray_rl.training.workers import Workers
from ray_rl.training.workers.env_runners import EnvRunnerClient
from ray_rl.video.download import VideoDownloader

logger = logging.getLogger(__name__)


class Trainer(RLlibMembers):
    """Trains the policy that `config` describes. Use it in a `with` block, or call `close`.

    `config` is a mapping of settings, or one of RLlib's config objects. Keywords are settings to lay over it.
    With `resume`, it goes on with the run in `run_dir` from its latest checkpoint.
    """

    def __init__(self, config: Any, *, resume: bool = False, trust_code: bool = False, **changes: Any) -> None:
        if not isinstance(config, RunStart):
            translation = checked(config, changes, partial=resume)
            config = RunStart(translation.accepted(), trust_code=trust_code)
            if resume:
                config = resumed(translation, trust_code=trust_code)
        start, settings = config, read_settings(config.config)
        require_clients(settings.loggers)
        with ExitStack() as closing:
            # A named folder is claimed first, so that a second run is refused at once. Then all that can be checked in
            # this process is checked. Only then do actors start, and files change.
            owner = closing.enter_context(start.own_folder(settings)) if settings.run_dir else None
            self._plan = plan = make_plan(settings, start.registry, start.checkpoint, trust_code=start.trust_code)
            for notice in plan.notices:
                logger.warning("%s", notice)
            self._progress = progress = starting_progress(plan, start.checkpoint)
            self._prepare_callbacks()
            blank = blank_result(plan, progress)
            self._stop = StopCondition(plan, progress, blank)
            if start.checkpoint and settings.stop != start.checkpoint.settings["stop"]:
                self._stop.warn_if_met(blank)
            self._workers = Workers(plan, progress, start.checkpoint, start.reservation)
            closing.callback(self._workers.close)
            self._folder = open_folder(start, owner or closing.enter_context(start.own_folder(settings)), plan)
            closing.callback(self._folder.close)
            self._runners = runners = self._runner_client(self._workers.env_runners, plan.training)
            self._loop, self._diagnosis = make_loop(plan, self._workers, runners, progress), Diagnosis(plan, progress)
            restored = bool(start.checkpoint)
            self._league = league = League(settings.self_play, start.checkpoint) if settings.self_play else None
            self._checkpointer = Checkpointer(plan, self._workers, self._folder, progress, league, restored=restored)
            self._evaluation = self._start_evaluation() if settings.evaluation_interval else None
            self._report = LiveReport(self._folder, progress.env_steps, settings, start.launched_in)
            closing.enter_context(self._report)
            self._given = start.config
            self._clock = Stopwatch()
            self._closed = self._changed = False
            self._policies = policy_arrays.CurrentPolicies(plan, self._snapshot_now)
            self._callbacks.start(self, self._workers.env_calls, blank if restored else None)
            self._closing = closing.pop_all()
        signals.close_before_ending(self)
        vars(self)["restore"] = self.restore_from_path  # on an instance it loads in place, as RLlib's does

    @classmethod
    def restore(cls, path: str | Path, *, trust_code: bool = False, **settings: Any) -> Self:
        """A trainer that goes on from a checkpoint, in a new run folder. Keywords override the stored settings."""
        return cls(restored(path, settings, trust_code=trust_code))

    @property
    def run_dir(self) -> Any:
        """A `Path`, or for a run that is kept behind a URI, that URI."""
        return self._folder.location if isinstance(self._folder.location, Path) else str(self._folder.location)

    @property
    def config(self) -> SettingsView:
        """The settings in use, as keys and as attributes. They cannot be changed."""
        return self._config

    @signals.interruptible
    def train(self) -> Result:
        """Run one iteration. `result["done"]` says whether it met a `stop` condition."""
        self._require_open()
        self._workers.env_calls.warn_of_lost()
        with self._clock, self._report.noting_errors():
            result, snapshot, time_spent = self._sample_and_learn()
            try:
                self._folder.publish(result["env_runners"]["videos"])
                self._evaluate_on_schedule(result, snapshot, time_spent)
                shown = self._finish_result(result, time_spent)
            finally:  # the iteration has been learned, so keep it even if evaluation or a callback fails
                snapshot = self._append_result(result, snapshot)
            self._report.add(result, self._stop.reason)
            self._checkpointer.after_iteration(snapshot, shown)
        return shown

    @signals.interruptible
    def fit(self, *, verbose: bool = True) -> Result:
        """Train until a `stop` condition is met, or for ever without one, and return the last result.

        If anything interrupts it, Ctrl-C included, the last whole iteration is saved first.
        """
        self._require_open()
        learners = self._workers.learner.call(LearnerWorker.blank_metrics, self._progress.env_steps)
        result = blank_result(self._plan, self._progress, learners, self._workers.restarts())
        self._stop.warn_if_met(result)
        with TerminalProgress(self._plan.settings.stop, enabled=verbose) as terminal:
            terminal.say_start(self._folder, self._progress.iteration)
            try:
                while self._stop.reason is None:
                    result = self.train()
                    terminal.show(result)
            finally:
                self._checkpointer.write_latest()
            self._report.set_state("finished", self._stop.reason)
            terminal.say_end(self._stop.reason, self._folder, self._report.best_video())
        return result | {"done": True}

    @signals.interruptible
    def evaluate(self) -> EvaluationResult:
        """Evaluate the current weights now. The result is shaped like `result["evaluation"]`."""
        self._require_open()
        self._evaluation = self._evaluation or self._start_evaluation()
        result = self._evaluation.now(self._checkpointer.snapshot(self._progress))
        return with_synonyms(result, self._synonyms.of_round(result))

    def policy(self, policy_id: str | None = None) -> Policy:
        """A policy with a copy of the current weights, which later training leaves as they are. Nothing is saved."""
        return self._policies.new(policy_id)

    def get_weights(self, policies: Iterable[str] | None = None) -> policy_arrays.ByPolicy:
        """A copy of each policy's weights, buffers and observation statistics: `{policy id: {name: array}}`."""
        weights = policy_arrays.copies_of(self._snapshot_now())
        if policies is None:
            return weights
        names = [policies] if isinstance(policies, str) else policies
        return {name: weights[self._policies.id_of(name)] for name in names}

    @signals.interruptible
    def set_weights(self, weights: Mapping[str, Mapping[str, Any]]) -> None:
        """Replace any of the arrays that `get_weights` gives. Runners get them with their next request."""
        self._workers.learner.call(LearnerWorker.set_weights, policy_arrays.checked(weights, self.get_weights()))
        self._keep_change()

    @signals.interruptible
    def call_envs(self, method: str, /, *args: Any, remember: bool | None = None, **kwargs: Any) -> list[Any]:
        """Call a method of every training env, or read an attribute, and return a list of what they give.

        A call that changes the envs is repeated on those of a replaced runner, and after a resume. `remember` overrules
        what is seen of the call: True keeps it in any case, and False never.
        """
        self._require_open()
        answers = self._workers.env_calls.call(self._runners, EnvCall(method, args, kwargs), remember)
        self._keep_env_calls()
        return answers

    @signals.interruptible
    def save(self, folder: str | Path | None = None, *, checkpoint_dir: str | Path | None = None) -> str:
        """Write a checkpoint to `folder`, or to one in the run's folder named after the iteration. Returns its path.

        `checkpoint_dir` is RLlib's name for `folder`.
        """
        given = folder or checkpoint_dir
        to = path_to_write(given) if given else None
        if self._closed:
            return SavedPath(self._checkpointer.save_after_close(to))
        self._report.write()
        self._progress = replace(self._progress, **self._callbacks.state())
        return SavedPath(self._checkpointer.save(self._progress, to))

    def close(self) -> None:
        """Wait for an evaluation round that is running, save the latest checkpoint, and end every actor and env."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    @signals.closes
    def __exit__(self, kind: type[BaseException] | None, error: object, trace: object) -> None:
        if not self._closed:
            self._closed = True
            with self._closing:
                if isinstance(error, BaseException):
                    self._report.ended_by(error)
                self._checkpointer.write_latest()
                if self._evaluation and kind is None:
                    self._evaluation.wait()

    def _sample_and_learn(self) -> tuple[Result, Checkpoint, TimeSpent]:
        began = time.perf_counter()
        if league := self._league:
            self._runners.set_snapshots(league.pool, league.chances())
        iteration = self._loop.run_iteration(self._progress)
        spent = iteration.time_spent
        spent.learning = iteration.learning.lap()
        spent.sampling = time.perf_counter() - began - spent.learning
        window = self._plan.settings.metrics_num_episodes_for_smoothing
        progress = self._progress.after(iteration.env_steps, iteration.episodes, window, iteration.episodes_read)
        snapshot, self._progress, self._changed = self._checkpointer.snapshot(progress), progress, False
        healthy = len(self._workers.env_runners.available())
        result = training_result(progress, iteration, self._plan.training.policies, healthy)
        if league:
            snapshot = league.after(snapshot, iteration.episodes)
            result["self_play"] = league.result()
        self._diagnosis.add(result, iteration)
        self._policies.update(snapshot)
        self._callbacks.add_logged(result, iteration.logged)
        return result, snapshot, spent

    def _evaluate_on_schedule(self, result: Result, snapshot: Checkpoint, time_spent: TimeSpent) -> None:
        if self._evaluation and self._evaluation.interval:
            began = time.perf_counter()
            result["evaluation"] = self._evaluation.after_iteration(snapshot)
            time_spent.evaluation = time.perf_counter() - began

    def _finish_result(self, result: Result, time_spent: TimeSpent) -> Result:
        """Add the timers, restarts, the callbacks' keys and `done`. Time after this counts in the next iteration.

        `result` is what is written. What this returns has RLlib's other names too, and is what a script sees.
        """
        seconds = self._clock.lap()
        result["time_total_s"] += seconds
        add_costs(result, time_spent.timers(seconds), self._workers.restarts())
        shown = self._callbacks.amend_result(result)
        measured: Any = {**shown, "config": {}}  # a setting is no measurement to stop at
        self._stop.check_keys_once(measured)
        result["done"] = shown["done"] = self._stop.is_met(measured)
        if result["done"] and self._evaluation and self._evaluation.interval:
            result["evaluation"] |= self._evaluation.last()
            shown["evaluation"] = with_synonyms(result["evaluation"], self._synonyms.of_round(result["evaluation"]))
        return shown

    def _append_result(self, result: Result, snapshot: Checkpoint) -> Checkpoint:
        """Write the result, and bring the counters up to date, in the run and in its snapshot."""
        counters: dict[str, Any] = {"time_total_s": result["time_total_s"], "restarts": self._workers.restarts()}
        counters |= self._callbacks.state() | {"env_calls": self._progress.env_calls}
        self._progress = replace(self._progress, **counters)
        snapshot = replace(snapshot, progress=snapshot.progress | counters)
        self._checkpointer.offer_latest(self._checkpointer.snapshot(self._progress) if self._changed else snapshot)
        self._folder.append(result)
        return snapshot

    def _keep_change(self) -> None:
        """Have the next checkpoint, and a learner's replacement, start from what the user has just changed."""
        self._changed = True
        self._progress = replace(self._progress, **self._callbacks.state())
        snapshot = self._checkpointer.snapshot(self._progress)
        self._checkpointer.offer_latest(snapshot)
        self._policies.update(snapshot)

    def _keep_env_calls(self) -> None:
        if self._workers.env_calls.as_json != self._progress.env_calls:
            self._progress = replace(self._progress, env_calls=self._workers.env_calls.as_json)
            self._keep_change()

    @signals.interruptible
    def _apply_to_runners(self, function: Callable[[Any], Any], *, evaluation: bool) -> list[Any]:
        self._require_open()
        runners = self._runners
        if evaluation:
            self._evaluation = self._evaluation or self._start_evaluation()
            runners = self._evaluation.runners
        answers = self._workers.env_calls.apply(runners, function)
        self._keep_env_calls()
        return answers

    @signals.interruptible
    def _snapshot_now(self) -> Checkpoint:
        self._require_open()
        return self._checkpointer.snapshot(self._progress)

    def _start_again(self, path: str | Path, changes: Mapping[str, Any]) -> None:
        trust_code = changes.get("trust_code", False)
        own = {name: value for name, value in self._given.items() if name not in ("run_dir", "checkpoint")}
        settings = {name: value for name, value in tree.merge(own, changes).items() if name != "trust_code"}
        start = restored(path, settings, trust_code=trust_code)
        self.close()
        Trainer.__init__(self, start)

    def _prepare_callbacks(self) -> None:
        plan, progress = self._plan, self._progress
        used = tree.unflatten({name.replace(".", "/"): value for name, value in values_used(plan).items()})
        used.pop("record_fps", None)  # it is in use only with record_env
        settings = tree.merge(plan.settings.as_dict(), used)
        self._config = SettingsView(settings)
        config = stored.to_json(settings)
        self._synonyms = Synonyms(config, progress.iteration, progress.time_total_s, multi_agent=plan.multi_agent)
        self._callbacks = DriverCallbacks(plan.training.callbacks, progress, self._synonyms)

    def _start_evaluation(self) -> EvaluationSchedule:
        settings = self._plan.settings

        def on_score(snapshot: Checkpoint, evaluation: EvaluationResult) -> None:
            self._folder.publish(evaluation["videos"])  # first, in case a callback moves one
            self._callbacks.amend_evaluation(evaluation)
            self._checkpointer.after_evaluation(snapshot, evaluation)
            self._folder.publish(evaluation["videos"])

        runners = self._runner_client(self._workers.evaluation_runners(), self._plan.evaluation)
        return EvaluationSchedule(runners, settings, on_start=self._callbacks.evaluation_begins, on_score=on_score)

    def _runner_client(self, pool: Pool, spec: EnvRunnerSpec) -> EnvRunnerClient:
        downloader = VideoDownloader(
            video_folder(self._folder.path, spec.record_env), self._folder.remote_videos, for_page=True
        )
        to_shards = spec.training and bool(self._workers.replay and self._workers.replay.pool.actors)
        return EnvRunnerClient(pool, spec, downloader, to_shards=to_shards, noise=self._workers.parameter_noise)

    def _require_open(self) -> None:
        if self._closed:
            raise RayRLError("this Trainer is closed. Trainer.restore(path) goes on from a checkpoint.")
