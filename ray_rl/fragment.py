"""The data that runners send to learners."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ray_rl import tree
from ray_rl.tree import Tree

DEFAULT_POLICY = "default_policy"
NO_STATE = -1


@dataclass(frozen=True)
class Fragment:
    """Consecutive steps of one policy's lanes. A lane is one agent at a time in one env, on its own clock.

    `steps` holds time-major arrays, `[T, lanes, ...]`:

        inputs              the module's: "obs" (with any mask), and "prev_action" and "prev_reward" if read
        action              as sampled, before clipping or scaling
        action_dist_inputs  the distribution it was sampled from
        logp, value         its log-probability, and the value of the step
        next_value          the value of the true successor: 0 at a termination, the final observation's at a truncation
        reward, terminated, truncated
        first               the step begins an episode
        weights_iteration   the version of the weights that acted
        valid               False where there is no step; nothing else may be read there
        state_row           where a sequence starts, its row in `states`; NO_STATE elsewhere

    `states` holds the recurrent state at each sequence's start, and is empty for a module without memory.
    """

    steps: dict[str, Tree]
    states: Tree

    def with_steps(self, **columns: Tree) -> "Fragment":
        return replace(self, steps=self.steps | columns)


@dataclass(frozen=True)
class Episode:
    """A finished episode. `policy_returns` has, for each policy, the return of each agent that used it."""

    total_return: float
    length: int
    policy_returns: dict[str, list[float]] = field(default_factory=dict)
    capped: bool = False


def join(fragments: Sequence[Fragment]) -> Fragment:
    """One fragment from a runner's consecutive ones. Each lane's steps are put end to end, closing any gaps."""
    if len(fragments) == 1:
        return fragments[0]
    parts, lanes, rows_before = [], [], 0
    for fragment in fragments:
        rows = fragment.steps["state_row"]
        starts = rows != NO_STATE
        kept = fragment.steps["valid"] | starts
        parts.append(tree.select(fragment.steps | {"state_row": np.where(starts, rows + rows_before, NO_STATE)}, kept))
        lanes.append(np.nonzero(kept)[1])
        rows_before += int(starts.sum())
    lane, width = np.concatenate(lanes), max(fragment.steps["valid"].shape[1] for fragment in fragments)
    steps = by_lane(concatenate(parts), rank_in_lane(lane), lane, width)
    return Fragment(steps, concatenate([fragment.states for fragment in fragments]))


def rank_in_lane(lanes: np.ndarray) -> np.ndarray:
    """For each entry, how many before it are in the same lane."""
    order = np.argsort(lanes, kind="stable")
    ranks = np.empty(len(lanes), np.int64)
    ranks[order] = np.arange(len(lanes)) - np.searchsorted(lanes[order], lanes[order])
    return ranks


def by_lane(rows: dict[str, Tree], times: np.ndarray, lanes: np.ndarray, width: int) -> dict[str, Tree]:
    """Rows of steps, `[n, ...]`, put in their places in `[T, width, ...]`. The rest is zero, and so not valid."""
    steps = tree.apply(lambda x: np.zeros((times.max(initial=0) + 1, width, *x.shape[1:]), x.dtype), rows)
    steps["state_row"][:] = NO_STATE
    tree.assign(steps, (times, lanes), rows)
    return steps


def concatenate(trees: Sequence[Tree], axis: int = 0) -> Tree:
    return trees[0] if len(trees) == 1 else tree.apply(lambda *arrays: np.concatenate(arrays, axis), *trees)
