"""The asynchronous flow: each runner always has a few requests in hand, and the learner takes reports as they come.

A runner waits only when the learner is behind by all of that runner's requests, and never for another runner.
"""

import logging
import math
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ray_rl.cluster.pool import Call
from ray_rl.config.training import ApexSettings
from ray_rl.core.errors import WorkerLost
from ray_rl.core.weights import EXPLORATION, Weights
from ray_rl.modules.actions import AT_RANDOM
from ray_rl.training.loops.base import Iteration, TrainingLoop
from ray_rl.training.loops.steps import TrainingStep
from ray_rl.training.workers.env_runners import EnvRunnerGroup

logger = logging.getLogger(__name__)

DEFAULT_LENGTH = 32
_LAG_ALLOWANCE = 10  # times the lag that runners of equal speed have


@dataclass(frozen=True)
class _Request:
    runner: int
    version: int  # the updates that had gone into its weights
    call: Call


class AsynchronousLoop(TrainingLoop):
    _settings: Any

    def __init__(self, settings: Any, runners: EnvRunnerGroup, course: TrainingStep) -> None:
        super().__init__(settings, runners, course)
        sequence = max(module_spec.model.max_seq_len for module_spec in runners.spec.module_specs.values())
        self._length = settings.rollout_fragment_length or math.ceil(DEFAULT_LENGTH / sequence) * sequence
        self._requests: list[_Request] = []  # oldest first
        self._levels: dict[str, dict[str, float]] = {}
        self._warned = False

    @classmethod
    def blank(cls) -> dict[str, float]:
        return {"weight_lag_mean": math.nan, "weight_lag_max": math.nan, "num_env_steps_dropped": 0}

    def _run(self, iteration: Iteration) -> None:
        lags, as_float32 = [], False
        while not (as_float32 and self._has_enough(iteration)):
            self._top_up()
            request = self._next()
            try:
                report = request.call.result()
            except WorkerLost:  # and so will its other requests be
                continue
            self._count(iteration, request.runner, report)
            self._top_up()
            lag, limit = self._course.updates - request.version, self._lag_limit()
            if lag > limit:
                iteration.runners["num_env_steps_dropped"] += report.env_steps
                self._warn(request.runner, lag, limit)
                continue
            lags.append(lag)
            self._take(request.runner, report)
            as_float32 = self._learn()
        iteration.runners |= {"weight_lag_mean": fmean(lags), "weight_lag_max": max(lags)}
        if self._levels:
            iteration.runners["exploration_levels"] = {name: dict(each) for name, each in self._levels.items()}

    def _next(self) -> _Request:
        """Of the requests that have been answered, the oldest."""
        heads = list({request.runner: request for request in reversed(self._requests)}.values())
        heads.sort(key=self._requests.index)
        request = heads[self._runners.pool.first_ready([head.call for head in heads])]
        self._requests.remove(request)
        return request

    def _top_up(self) -> None:
        pool, counts = self._runners.pool, Counter(request.runner for request in self._requests)
        depths = range(self._settings.max_requests_in_flight_per_env_runner)
        runners = pool.available() if self._requests else pool.wait_for_any()
        wanting = [runner for depth in depths for runner in runners if counts[runner] <= depth]
        weights = self._weights() if wanting else {}
        for runner in wanting:
            call = pool.call(runner, "sample", self._length, self._for_runner(weights, runner))
            self._requests.append(_Request(runner, self._course.updates, call))

    def _for_runner(self, weights: dict[str, Weights], runner: int) -> dict[str, Weights]:
        """Under Ape-X, a runner's place in the pool sets how much it explores, so a replacement explores alike."""
        if not isinstance(self._settings, ApexSettings):
            return weights
        size, weights = self._runners.pool.size, dict(weights)
        power = 1 + self._settings.exploration_spread * runner / max(size - 1, 1)
        for name in self._runners.spec.learners:
            if EXPLORATION in weights[name].arrays:
                level = weights[name].exploration ** power
                weights[name] = weights[name].exploring(level)
                self._levels.setdefault(name, {})[str(runner + 1)] = 1.0 if level == AT_RANDOM else level
        return weights

    def _lag_limit(self) -> float:
        if self._settings.max_weight_lag is not None:
            return self._settings.max_weight_lag
        in_flight = len(self._requests) * self._runners.spec.num_envs * self._length
        worth = max(in_flight, self._settings.train_batch_size) * self._course.updates_per_env_step
        return _LAG_ALLOWANCE * math.ceil(worth)

    def _warn(self, runner: int, lag: int, limit: float) -> None:
        if not self._warned:
            self._warned = True
            logger.warning(
                "A fragment from env runner %d was %d updates behind, and max_weight_lag is %d, so it was dropped. "
                "env_runners/num_env_steps_dropped counts such steps.",
                *(runner + 1, lag, limit),
            )
