"""Taking a run from one iteration to the next: sampling and learning, evaluation, the result and the checkpoints."""

import time
from dataclasses import replace
from functools import cached_property
from typing import Any

from ray_rl.cluster.pool import Pool
from ray_rl.core import EvaluationResult, Result
from ray_rl.core.timers import Stopwatch, TimeSpent
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.pipeline.clients.learner import SeveralLearners
from ray_rl.pipeline.iteration import Iteration, Progress
from ray_rl.report.live import LiveReport
from ray_rl.resolver.start import RunStart
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.paths import AnyPath
from ray_rl.storage.run_folder import RunFolder, video_folder
from ray_rl.training.best.judge import Judge
from ray_rl.training.checkpointer import Checkpointer
from ray_rl.training.diagnosis import Diagnosis
from ray_rl.training.diagnosis.limits import CostKeys
from ray_rl.training.evaluation.schedule import EvaluationSchedule
from ray_rl.training.hooks import DriverCallbacks
from ray_rl.training.league import League
from ray_rl.training.plan import Plan
from ray_rl.training.results import add_timers, training_result
from ray_rl.training.stop import StopCondition
from ray_rl.training.weights import CurrentPolicies
from ray_rl.training.workers import Workers
from ray_rl.video.download import VideoDownloader


class Run:
    """It holds the counters and all else that an iteration changes. The `Trainer` opens and closes what it is given."""

    def __init__(
        self,
        plan: Plan,
        progress: Progress,
        start: RunStart,
        *,
        workers: Workers,
        folder: RunFolder,
        callbacks: DriverCallbacks,
        stop: StopCondition,
        policies: CurrentPolicies,
    ) -> None:
        self.progress = progress
        self._plan = plan
        self._workers = workers
        self._folder = folder
        self._callbacks = callbacks
        self._stop = stop
        self._policies = policies
        self.runners = self._runner_client(workers.env_runners, plan.training)
        self.loop = plan.pipeline.start(workers.crew(self.runners), progress)
        self._diagnosis = Diagnosis(plan, progress)
        self._cost_keys = CostKeys(plan.settings.cost_limits, progress)
        self._league = League(plan.settings.self_play, start.checkpoint) if plan.settings.self_play else None
        self.checkpointer = Checkpointer(
            plan, workers, folder, progress, self._league, restored=bool(start.checkpoint), in_trial=bool(start.trial)
        )
        self.judge = Judge(plan, workers, folder, self.checkpointer.keeper, start)
        self._scheduled = self.evaluation if plan.settings.evaluation_interval else None
        self._clock = Stopwatch()
        self.was_cut_short = False  # by an error or an interruption, with no whole iteration since
        self._changed = False  # by the user, since the iteration's snapshot was taken

    @cached_property
    def evaluation(self) -> EvaluationSchedule:
        """Without an `evaluation_interval`, its runners start when it is first used."""
        runners = self._runner_client(self._workers.evaluation_runners(), self._plan.evaluation)
        return EvaluationSchedule(
            runners,
            self._plan.settings,
            on_start=self._callbacks.evaluation_begins,
            on_score=self._on_score,
            baselines=self._plan.baselines,
        )

    def evaluate(self, episodes: int | None) -> EvaluationResult:
        self.evaluation.wait(wait_for_room=True)  # first, since a callback may then change the weights
        return self.evaluation.now(self.snapshot(), episodes)

    def iterate(self, report: LiveReport) -> Result:
        """Run one iteration, and return its result as a script sees it."""
        self.was_cut_short = True
        with self._clock, report.noting_errors():
            result, snapshot, iteration = self._sample_and_learn()
            time_spent = iteration.time_spent
            try:
                self._folder.publish(result["env_runners"]["videos"])
                self._evaluate_on_schedule(result, snapshot, time_spent)
                shown = self._finish_result(result, time_spent)
            finally:  # the iteration has been learned, so keep it even if evaluation or a callback fails
                snapshot = self._append_result(result, snapshot)
            report.add(result, self._stop.reason)
            self.judge.after_iteration(iteration)
            self.checkpointer.after_iteration(snapshot, shown, iteration.episodes)
        self.was_cut_short = False
        return shown

    def snapshot(self) -> Checkpoint:
        """The run as it is now, in memory."""
        return self.checkpointer.snapshot(self.progress)

    def save(self, to: AnyPath | None) -> AnyPath:
        self._keep_callback_state()
        return self.checkpointer.save(self.progress, to)

    def keep_change(self) -> None:
        """Have the next checkpoint, and a learner's replacement, start from what the user has just changed."""
        self._changed = True
        self._keep_callback_state()
        snapshot = self.snapshot()
        self.checkpointer.offer_latest(snapshot)
        self.checkpointer.keeper.update(snapshot)
        self._policies.update(snapshot)

    def keep_env_calls(self) -> None:
        """After a call of the envs, which may be one that has to be repeated."""
        if self._workers.env_calls.as_json != self.progress.env_calls:
            self.progress = replace(self.progress, env_calls=self._workers.env_calls.as_json)
            self.keep_change()

    def wait_for_evaluation(self) -> None:
        """Let a round that is running beside training end."""
        if self._scheduled:
            self._scheduled.wait()

    def _sample_and_learn(self) -> tuple[Result, Checkpoint, Iteration]:
        began = time.perf_counter()
        if self._league:
            self.runners.set_snapshots(self._league.pool, self._league.chances())
        iteration = self.loop.run_iteration(self.progress)
        self._cost_keys.check(iteration.episodes)
        spent = iteration.time_spent
        spent.learning = iteration.learning.lap()
        spent.sampling = time.perf_counter() - began - spent.learning

        window = self._plan.settings.metrics_num_episodes_for_smoothing
        progress = self.progress.after(iteration.env_steps, iteration.episodes, window, iteration.episodes_read)
        snapshot = self.checkpointer.snapshot(progress)  # first, since the iteration counts only if this works
        self.progress = progress
        self._changed = False

        healthy = len(self._workers.env_runners.available())
        result = training_result(progress, iteration, self._plan.training.policies, healthy, self._plan.settings)
        if isinstance(self._workers.learner, SeveralLearners):
            result["num_healthy_learners"] = self._workers.learner.num_healthy
        if self._league:
            snapshot = self._league.after(snapshot, iteration.episodes)
            result["self_play"] = self._league.result()
        self._diagnosis.add(result, iteration, progress)
        self._policies.update(snapshot)
        self._callbacks.add_logged(result, iteration.logged)
        return result, snapshot, iteration

    def _evaluate_on_schedule(self, result: Result, snapshot: Checkpoint, time_spent: TimeSpent) -> None:
        if self._scheduled:
            began = time.perf_counter()
            result["evaluation"] = self._scheduled.after_iteration(snapshot)
            time_spent.evaluation = time.perf_counter() - began

    def _on_score(self, snapshot: Checkpoint, evaluation: EvaluationResult, is_usual: bool) -> None:
        """A round of another length than the run's has a score that cannot choose `best`."""
        self._folder.publish(evaluation["videos"])  # first, in case a callback moves one
        self._callbacks.amend_evaluation(evaluation)
        self.judge.after_evaluation(evaluation)
        if is_usual:
            self.checkpointer.keeper.after_evaluation(snapshot, evaluation)
        self._folder.publish(evaluation["videos"])

    def _finish_result(self, result: Result, time_spent: TimeSpent) -> Result:
        """Add the timers, restarts, the callbacks' keys and `done`. Time after this counts in the next iteration.

        `result` is what is written. What this returns has RLlib's other names too, and is what a script sees.
        """
        seconds = self._clock.lap()
        result["time_total_s"] += seconds
        add_timers(result, time_spent.timers(seconds), self._workers.restarts())
        shown = self._callbacks.amend_result(result)
        measured: Any = {**shown, "config": {}}  # a setting is no measurement to stop at
        self._stop.check_keys_once(measured)
        result["done"] = self._stop.is_met(measured)
        shown["done"] = result["done"]
        if result["done"] and self._scheduled:
            result["evaluation"].pop("stale", None)  # a last round may end it
            result["evaluation"] |= self._scheduled.last()
            shown["evaluation"] = self._callbacks.synonyms.added_to_round(result["evaluation"])
        return shown

    def _append_result(self, result: Result, snapshot: Checkpoint) -> Checkpoint:
        """Write the result, and bring the counters up to date, in the run and in its snapshot."""
        counters = {
            "time_total_s": result["time_total_s"],
            "restarts": self._workers.restarts(),
            "env_calls": self.progress.env_calls,
            **self._callbacks.state(),
        }
        self.progress = replace(self.progress, **counters)
        snapshot = self.checkpointer.with_counters(snapshot, counters)
        self.checkpointer.offer_latest(self.snapshot() if self._changed else snapshot)
        self._folder.append(result)
        return snapshot

    def _keep_callback_state(self) -> None:
        self.progress = replace(self.progress, **self._callbacks.state())

    def _runner_client(self, pool: Pool, spec: EnvRunnerSpec) -> EnvRunnerClient:
        videos = video_folder(self._folder.path, spec.record_env)
        downloader = VideoDownloader(videos, self._folder.remote_videos, for_page=True)
        to_shards = spec.training and bool(self._workers.replay and self._workers.replay.pool.actors)
        return EnvRunnerClient(
            pool,
            spec,
            downloader,
            to_shards=to_shards,
            noise=self._workers.parameter_noise,
            count_replaced_envs=self._workers.count_replaced_envs,
        )
