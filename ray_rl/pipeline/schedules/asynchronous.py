"""The asynchronous schedule: each runner has a few requests queued, and the learner takes rollouts as they come.

A runner waits only when the learner is behind by all of that runner's requests, and never for another runner.
"""

import logging
import math
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

from ray_rl.cluster.pool import Call
from ray_rl.config import run_defaults
from ray_rl.core import EnvRunnerResult
from ray_rl.core.errors import WorkerLost
from ray_rl.core.weights import EXPLORATION, Weights
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.modules.spaces.actions import UNIFORM_EXPLORATION
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.pipeline.iteration import Iteration, IterationLength, Progress
from ray_rl.pipeline.schedules.base import Schedule
from ray_rl.pipeline.stores.base import TrainingStep

logger = logging.getLogger(__name__)

_LAG_ALLOWANCE = 10  # the default limit on lag, as a multiple of the lag that runners of equal speed have


class Asynchronous(Schedule):
    overlaps_learning = True

    @property
    def requests_in_flight(self) -> int:
        return self._settings.max_requests_in_flight_per_env_runner

    def fragment_length(self, runners: EnvRunnerSpec) -> int:
        sequence = max(module_spec.sequence_length for module_spec in runners.module_specs.values())
        return self._settings.rollout_fragment_length or run_defaults.asynchronous_fragment_length(sequence)

    def start(self, runners: EnvRunnerClient, step: TrainingStep, least: IterationLength) -> "AsynchronousLoop":
        return AsynchronousLoop(
            runners,
            step,
            least,
            fragment_length=self.fragment_length(runners.spec),
            batch_size=self._settings.train_batch_size,
            max_in_flight=self.requests_in_flight,
            max_lag=self._settings.max_weight_lag,
            exploration_spread=self._store.exploration_spread,
        )

    def blank_metrics(self) -> EnvRunnerResult:
        return {"weight_lag_mean": math.nan, "weight_lag_max": math.nan, "num_env_steps_dropped": 0}


@dataclass(frozen=True)
class _Request:
    runner: int
    version: int  # the gradient steps that had gone into its weights
    call: Call


@dataclass
class AsynchronousLoop:
    runners: EnvRunnerClient
    step: TrainingStep
    least: IterationLength
    fragment_length: int
    batch_size: int
    max_in_flight: int  # requests to each runner
    max_lag: int | None  # gradient steps that a fragment's weights may be behind by
    exploration_spread: float | None  # None if all runners explore alike
    _requests: list[_Request] = field(default_factory=list)  # oldest first
    _levels: dict[str, dict[str, float]] = field(default_factory=dict)  # of exploration, by policy and runner
    _warned: bool = False

    def run_iteration(self, progress: Progress) -> Iteration:
        iteration = Iteration()
        dropped = 0
        may_end = False
        lags: list[int] = []
        with iteration.learning:
            self.step.begin_iteration(progress)
        while not (may_end and self.least.is_reached(iteration)):
            self._send_requests(iteration)
            request = self._oldest_answered()
            try:
                rollout = request.call.result()
            except WorkerLost:  # that runner's other requests will be lost too
                continue
            self.runners.receive(request.runner, rollout, iteration)
            self._send_requests(iteration)
            if self._is_too_old(request):
                dropped += rollout.env_steps
                continue
            lags.append(self.step.updates - request.version)
            with iteration.learning:
                self.step.take(request.runner, rollout)
                may_end = self.step.learn()
        with iteration.learning:
            iteration.learners = self.step.metrics()
        metrics = iteration.runner_metrics
        metrics |= {"weight_lag_mean": fmean(lags), "weight_lag_max": max(lags), "num_env_steps_dropped": dropped}
        if self._levels:
            metrics["exploration_levels"] = {name: dict(each) for name, each in self._levels.items()}
        return iteration

    def _oldest_answered(self) -> _Request:
        oldest: dict[int, _Request] = {}  # of each runner
        for request in self._requests:
            oldest.setdefault(request.runner, request)
        candidates = list(oldest.values())
        request = candidates[self.runners.pool.first_ready([each.call for each in candidates])]
        self._requests.remove(request)
        return request

    def _send_requests(self, iteration: Iteration) -> None:
        """Bring every runner up to `max_in_flight` requests, with the newest weights."""
        pool = self.runners.pool
        counts = Counter(request.runner for request in self._requests)
        runners = pool.available() if self._requests else pool.wait_for_any()
        wanting = []
        for depth in range(self.max_in_flight):
            wanting += [runner for runner in runners if counts[runner] <= depth]
        with iteration.learning:
            weights = self.step.weights() if wanting else {}
        for runner in wanting:
            call = self.runners.sample(runner, self.fragment_length, self._with_own_exploration(weights, runner))
            self._requests.append(_Request(runner, self.step.updates, call))

    def _with_own_exploration(self, weights: dict[str, Weights], runner: int) -> dict[str, Weights]:
        """Under Ape-X, a runner's index sets how much it explores, so its replacement explores alike."""
        if self.exploration_spread is None:
            return weights
        weights = dict(weights)
        power = 1 + self.exploration_spread * runner / max(self.runners.pool.size - 1, 1)
        for name in self.runners.spec.trained:
            if EXPLORATION in weights[name].arrays:
                level = weights[name].exploration ** power
                weights[name] = weights[name].exploring(level)
                self._levels.setdefault(name, {})[str(runner + 1)] = 1.0 if level == UNIFORM_EXPLORATION else level
        return weights

    def _is_too_old(self, request: _Request) -> bool:
        lag = self.step.updates - request.version
        limit = self.max_lag
        if limit is None:
            in_flight = len(self._requests) * self.runners.spec.num_envs * self.fragment_length
            limit = _LAG_ALLOWANCE * math.ceil(max(in_flight, self.batch_size) * self.step.updates_per_env_step)
        if lag > limit and not self._warned:
            self._warned = True
            logger.warning(
                "A fragment from env runner %d was %d updates behind, and max_weight_lag is %d, so it was dropped. "
                "env_runners/num_env_steps_dropped counts such steps.",
                request.runner + 1,
                lag,
                limit,
            )
        return lag > limit
