"""Training loops and training steps.

A loop decides when runners sample: `synchronous` or `asynchronous`. A step turns their rollouts into updates: on-policy
(`steps`) or through `replay`. An algorithm declares which of each it needs, and `make_loop` puts the two together.
The `offline` loop reads a dataset in place of sampling, and has the on-policy step.
"""

import math
from typing import Any

from ray_rl.core import Metrics
from ray_rl.training.loops.asynchronous import AsynchronousLoop
from ray_rl.training.loops.offline import OfflineLoop
from ray_rl.training.loops.replay import ReplayStep, ReplayStepSpec
from ray_rl.training.loops.steps import OnPolicyStep, TrainingStep
from ray_rl.training.loops.synchronous import SynchronousLoop
from ray_rl.training.plan import Plan
from ray_rl.training.plan.env_runners import fragment_length
from ray_rl.training.results import Iteration, IterationLength, Progress
from ray_rl.training.workers import Workers
from ray_rl.training.workers.env_runners import EnvRunnerClient


def make_loop(
    plan: Plan, workers: Workers, runners: EnvRunnerClient, progress: Progress
) -> SynchronousLoop | AsynchronousLoop | OfflineLoop:
    settings: Any = plan.settings
    asynchronous = plan.algorithm.loop == "asynchronous"
    busy_cores = workers.placement.neighbours(workers.env_runners, workers.learner.pool) if asynchronous else 0
    step: TrainingStep
    if workers.replay:
        step = ReplayStep(workers.learner, busy_cores, workers.replay, _replay_step_spec(plan), progress)
    else:
        step = OnPolicyStep(workers.learner, busy_cores, settings.train_batch_size)

    least = IterationLength(settings.min_sample_timesteps_per_iteration, settings.min_time_s_per_iteration or 0.0)
    if plan.dataset:
        return OfflineLoop(runners.pool, workers.learner, step, least, settings.train_batch_size, plan.dataset)
    length = fragment_length(settings, runners.spec)
    if not asynchronous:
        batch_size = None if workers.replay else settings.train_batch_size
        return SynchronousLoop(runners, step, least, length, batch_size)
    return AsynchronousLoop(
        runners,
        step,
        least,
        length,
        batch_size=settings.train_batch_size,
        max_in_flight=settings.max_requests_in_flight_per_env_runner,
        max_lag=settings.max_weight_lag,
        exploration_spread=settings.exploration_spread if plan.algorithm.distributed_replay else None,
    )


def blank_iteration(plan: Plan, learners: dict[str, Metrics], env_steps: int) -> Iteration:
    """An iteration in which nothing happened. It has every key that the run's loop and step report."""
    replay = _replay_step_spec(plan).metrics(env_steps) if plan.algorithm.batch_kind == "replay" else {}
    iteration = Iteration(learners={name: metrics | replay for name, metrics in learners.items()})
    if plan.algorithm.loop == "asynchronous":
        iteration.runner_metrics = {"weight_lag_mean": math.nan, "weight_lag_max": math.nan, "num_env_steps_dropped": 0}
    return iteration


def _replay_step_spec(plan: Plan) -> ReplayStepSpec:
    settings: Any = plan.settings
    first, last = settings.prioritized_replay_beta, settings.final_prioritized_replay_beta
    return ReplayStepSpec(
        learning_starts=settings.num_steps_sampled_before_learning_starts,
        random_steps=getattr(settings, "random_timesteps", None),
        updates_per_env_step=settings.updates_per_env_step,
        prioritized=settings.prioritized_replay,
        beta=[[0, first], [settings.prioritized_replay_beta_annealing_timesteps, first if last is None else last]],
        prefetch=plan.algorithm.loop == "asynchronous",
    )
