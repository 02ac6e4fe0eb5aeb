"""What in an env bears on learning, judged against the settings that a run would have."""

from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.cli.check_env.checks import Finding, Status, some_names
from ray_rl.cli.check_env.survey import EPISODES, Recording, Survey
from ray_rl.config.spaces import real_bounds, subspaces
from ray_rl.env_runners.sampling.tally import Range
from ray_rl.modules.normaliser import filtered_columns
from ray_rl.modules.spaces.observations import Leaf
from ray_rl.training.diagnosis import scales
from ray_rl.training.diagnosis.returns import Block
from ray_rl.training.diagnosis.scales import entry_label, number
from ray_rl.training.plan import Plan
from ray_rl.training.plan.policies import PolicyPlan

# Bounds like these more likely stand for "any number" than for the actions that are of use.
_WIDE_EACH_WAY = 1e6
_WIDE = 1e8
_SHORT_EPISODE = 10  # steps. A task of fewer is taken to have a natural end

Line = tuple[Status, str | None]


def observations(survey: Survey, plan: Plan) -> Finding:
    lines: list[Line] = []
    for name in plan.training.trained:
        prefix = f"{name}: " if len(plan.training.trained) > 1 else ""
        lines += [(status, prefix + text) for status, text in _observed(survey, plan.policies[name]) if text]
    return _finding(lines)


def rewards(survey: Survey, plan: Plan) -> Finding:
    random = survey.random
    seen = Range.of(np.array(random.rewards or [0.0]))
    lines: list[Line] = []
    for name in plan.training.trained:
        prefix = f"{name}: " if len(plan.training.trained) > 1 else ""
        if raw := scales.raw_rewards(plan, name, seen):
            lines.append((Status.WARNING, prefix + raw))
        else:
            lines.append((Status.OK, f"{prefix}They are {'' if scales.scales_rewards(plan, name) else 'not '}scaled."))
    lines.append((Status.WARNING, scales.reward_outlier(seen)))
    if seen.low == seen.high and len(set(random.returns)) <= 1:
        flat = (
            f"Random play was paid {number(seen.low)} at each of {len(random.digests):,} steps, so learning cannot "
            "start until a policy happens on something else. A reward for progress would help it."
        )
        lines.append((Status.NOTE, flat))
    return _finding(lines)


def actions(survey: Survey) -> Finding:
    lines: list[Line] = []
    for _, space in survey.env.spaces.values():
        lines += _bounds(space, "action")
    others = survey.constants.values()
    if others and all(survey.random.agrees_with(other) for other in others):
        problem = f"Random actions and {len(others)} constant ones all led to the same observations and rewards"
        lines.append((Status.WARNING, f"{problem}. Check that step() uses its action."))
    return _finding(lines or [(Status.OK, "No fault was found.")])


def episodes(survey: Survey, plan: Plan) -> Finding:
    """The returns that a policy has to beat, and how episodes end."""
    random = survey.random
    lines: list[Line] = [(Status.OK, f"At random: {_earnings(random)}")]
    lines += [(Status.OK, f"Always {text}: {_earnings(each)}") for text, each in survey.constants.items()]
    blocks = {text: Block.of(each.returns) for text, each in survey.constants.items() if len(each.episodes) > 1}
    if blocks and len(random.episodes) > 1:
        best = max(blocks, key=lambda text: blocks[text].mean)
        if blocks[best].surely_above(Block.of(random.returns)):
            trap = (
                f"Always {best} beats random play, so a run's return can rise while it learns nothing more. "
                f"Judge a policy against {number(blocks[best].mean)}."
            )
            lines.append((Status.NOTE, trap))
    if length := _hidden_time_limit(survey, plan):
        problem = (
            f"Every episode was terminated at step {length:,}, and the observation does not show that coming, so "
            "values cannot be learned well. If it is a time limit, return truncated instead. If the task really ends "
            "there, add the time that is left to the observation."
        )
        lines.append((Status.WARNING, problem))
    return _finding(lines)


def _observed(survey: Survey, policy: PolicyPlan) -> Iterator[Line]:
    module_spec = policy.module_spec
    leaves = module_spec.observations.leaves
    rows: dict[str, list[np.ndarray]] = {name: [] for name, leaf in leaves.items() if not leaf.image}
    for agent, columns in survey.random.observations.items():
        if survey.env.spaces[agent][0] == module_spec.observation_space:
            for name, kept in rows.items():
                kept += columns.get(name, [])
    ranges = {name: Range.of(np.array(kept, np.float64)) for name, kept in rows.items() if kept and kept[0].size}
    numbers = {name: seen for name, seen in ranges.items() if leaves[name].dtype is np.float32}
    if module_spec.observations.has_images:
        yield Status.OK, "Images are scaled by their bounds."
    if numbers:
        yield Status.OK, _extremes(leaves, numbers)
        if raw := scales.raw_observations(policy, numbers):
            yield Status.WARNING, raw
        else:
            yield Status.OK, f"They are {'' if filtered_columns(module_spec) else 'not '}scaled."
        yield Status.WARNING, scales.observation_outlier(leaves, numbers)
    elif ranges:
        yield Status.OK, "Choices and flags need no scaling."

    fixed = {name: np.flatnonzero(seen.low == seen.high).tolist() for name, seen in ranges.items()}
    if ranges.keys() == leaves.keys() and all(len(fixed[name]) == seen.low.size for name, seen in ranges.items()):
        yield Status.NOTE, "Random play always saw the same observation, which gives a policy nothing to respond to."
    elif names := [entry_label(leaves[name], index) for name, indices in fixed.items() for index in indices]:
        yield Status.OK, f"In random play, {some_names(names)} never varied."


def _extremes(leaves: Mapping[str, Leaf], ranges: Mapping[str, Range]) -> str | None:
    """The ranges of the entry that varied the most, and of the one that varied the least."""
    entries = []
    for name, seen in ranges.items():
        for index, (low, high) in enumerate(zip(seen.low.flat, seen.high.flat, strict=True)):
            if low < high:
                entries.append((high - low, name, index, low, high))
    if not entries:
        return None
    widest, narrowest = (
        f"{entry_label(leaves[name], index)}, from {number(low)} to {number(high)}"
        for _, name, index, low, high in (max(entries), min(entries))
    )
    if len(entries) == 1:
        return f"The one number that varied was {widest}."
    return f"The widest entry was {widest}, and the narrowest {narrowest}."


def _bounds(space: Any, label: str) -> Iterator[Line]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in subspaces(space).items():
            yield from _bounds(inner, f"{label}[{key!r}]")
    if not isinstance(space, spaces.Box):
        return
    low, high = real_bounds(space)
    remedy = "Give it the bounds of the actions that are of use."
    if not np.isfinite(high - low).all():
        yield Status.WARNING, f"The {label} lacks a bound, so a policy explores it only in steps of about 1. {remedy}"
    elif (wide := (high - low >= _WIDE) | (np.minimum(-low, high) >= _WIDE_EACH_WAY)).any():
        span = f"{number(low[wide][0])} to {number(high[wide][0])}"
        yield Status.WARNING, f"The {label} runs from {span}, and a policy explores all of that. {remedy}"


def _earnings(recording: Recording) -> str:
    played = recording.episodes
    if not played:
        return f"no episode ended in {len(recording.digests):,} steps."
    mean = number(fmean(recording.returns))
    if len(played) > 1:
        mean += f" ± {number(Block.of(recording.returns).error, digits=2)}"
    length = fmean(episode.length for episode in played)
    return f"a return of {mean}, in {len(played):,} episodes of {number(length, digits=3)} steps."


def _hidden_time_limit(survey: Survey, plan: Plan) -> int | None:
    """The step at which every episode is terminated, if the policy cannot tell that step from the earlier ones.

    It can tell by its memory, or by the entries that are the same at that step in all episodes, unless they have had
    those values before. An image may show the time too.
    """
    if survey.env.multi_agent or len(survey.random.episodes) < EPISODES:
        return None
    (policy,) = plan.policies.values()
    if policy.module_spec.resolved_model.recurrent or policy.module_spec.observations.has_images:
        return None
    played = [episode for each in (survey.random, *survey.constants.values()) for episode in each.episodes]
    length = played[0].length
    if length < _SHORT_EPISODE or not all(episode.terminated and episode.length == length for episode in played):
        return None
    count = len(survey.random.episodes)
    columns = [np.array(rows[: count * length]) for rows in survey.random.observations[None].values()]
    seen = np.concatenate([column.reshape(count, length, -1) for column in columns], -1)
    clock = seen[..., (seen[:, -1] == seen[0, -1]).all(0)]
    came_before = (clock[:, :-1] == clock[0, -1]).all(-1).any()
    return length if came_before else None


def _finding(lines: Iterable[Line]) -> Finding:
    """It has the gravest status of its lines."""
    said = {text: status for status, text in lines if text}
    return Finding(max(said.values(), key=list(Status).index, default=Status.OK), list(said))
