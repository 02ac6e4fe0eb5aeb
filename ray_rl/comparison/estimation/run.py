"""Estimating every contestant's return, and saying what the estimates rest on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ray_rl.backends import NUMPY
from ray_rl.comparison.estimation import fqe
from ray_rl.comparison.estimation.log import Log, read_log
from ray_rl.comparison.estimation.players import network_actions, rule_actions
from ray_rl.comparison.estimation.regression import Neighbours, regression_for
from ray_rl.comparison.estimation.request import Network, Plan, plan_estimates
from ray_rl.comparison.estimation.result import LOGGED, Estimates
from ray_rl.comparison.estimation.rollouts import Rollouts
from ray_rl.comparison.wording import counted
from ray_rl.core.seeds import SeedStream, derive, generator

_SOUND_EPISODES = 30  # with fewer, the spread between them is itself uncertain


def estimate_all(contestants: Mapping[str, Any], changes: Mapping[str, Any], *, trust_code: bool) -> Estimates:
    plan = plan_estimates(contestants, changes, trust_code=trust_code)
    seed = plan.settings.seed or 0
    rng = generator(seed, SeedStream.DATASET)
    noise = derive(seed, SeedStream.EVALUATION_NOISE)
    log = read_log(plan.dataset, plan.allowed, plan.settings.horizon, rng)

    actions = {}
    for name, contestant in plan.contestants.items():
        if isinstance(contestant, Network):
            sampling = np.random.default_rng(noise) if plan.settings.explore else None
            actions[name] = network_actions(log, contestant.module_spec, contestant.weights, sampling)
        else:
            actions[name] = rule_actions(log, contestant, noise)
    with NUMPY.threads(1):  # so that the result has the same bits on any machine's cores
        regression = regression_for(log, rng)
        rollouts = Rollouts(log, regression, seed) if isinstance(regression, Neighbours) else None
        estimates = {}
        for name, own in actions.items():
            second_opinion = rollouts.opinion(own) if rollouts else None
            estimates[name] = fqe.evaluate(log, regression, own, second_opinion)

    episodes = counted(len(log.episodes), "held-out episode" if plan.learners else "episode")
    origin = f"{episodes} ({counted(len(log.rewards), 'step')}) of {plan.dataset.name}"
    strays = any(each.is_withheld for each in estimates.values())
    return Estimates(log, origin, estimates, plan.sources, _notes(plan, log, strays=strays))


def _notes(plan: Plan, log: Log, *, strays: bool) -> list[str]:
    notes = [_on_the_logs_return(log), *plan.dataset.notes]
    if plan.learners:
        learned = counted(plan.dataset.episodes - len(plan.allowed), "episode")
        notes.append(f"The other {learned} are left out, since {' and '.join(plan.learners)} learned from them.")
    if len(log.rewards) < plan.dataset.lengths()[plan.allowed].sum():
        notes.append(f"These steps were drawn from {counted(len(plan.allowed), 'episode')}. Another seed draws others.")
    if not (log.given_horizon or log.goes_on[log.last_steps].any()):
        notes.append(
            f"No logged episode met a time limit, so the horizon is the longest one's {counted(log.horizon, 'step')}. "
            "If a policy could last longer, give the task's limit as horizon."
        )
    if np.count_nonzero(log.from_start) < _SOUND_EPISODES:
        notes.append(f"With fewer than {_SOUND_EPISODES} episodes, the intervals may be too narrow.")
    if plan.limited:
        notes.append(
            f"A log has no costs, so nothing here says whether {' and '.join(plan.limited)} would keep limits."
        )
    if strays:
        notes.append(
            "To judge a policy that has no estimate, log more episodes, with actions that vary toward its own."
        )
    notes.append(
        "The estimates hold if each observation has all that the logged actions and their outcomes depended on."
    )
    return notes


def _on_the_logs_return(log: Log) -> str:
    sentence = f"{LOGGED}: what the log's own episodes earned."
    if unfinished := np.count_nonzero(log.from_start & ~log.finished):
        sentence += f" {unfinished:,} of them were cut off early, and count for the steps that they have."
    return sentence
