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
    """Consecutive steps of one policy's lanes. A lane is one agent in one env.

    `steps` holds time-major arrays, `[T, lanes, ...]`:

        inputs              what the module was given: "obs", and "prev_action" and "prev_reward" if it reads them
        action              as sampled, before clipping or scaling
        action_dist_inputs  the distribution it was sampled from
        logp, value         its log-probability, and the value of the step
        next_value          the value of the true successor: 0 at a termination, the final observation's at a truncation
        reward, terminated, truncated
        first               the step begins an episode
        valid               False where there is no step; nothing else may be read there
        state_row           where a sequence starts, its row in `states`; NO_STATE elsewhere

    `states` holds the recurrent state at each sequence's start, and is empty for a module without memory.
    """

    steps: dict[str, Tree]
    states: Tree
    weights_iteration: int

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
    """One fragment from consecutive fragments of the same lanes."""
    if len(fragments) == 1:
        return fragments[0]
    parts, rows_before = [], 0
    for fragment in fragments:
        rows = fragment.steps["state_row"]
        starts = rows != NO_STATE
        parts.append(fragment.steps | {"state_row": np.where(starts, rows + rows_before, NO_STATE)})
        rows_before += int(starts.sum())
    states = concatenate([fragment.states for fragment in fragments])
    return Fragment(concatenate(parts), states, fragments[0].weights_iteration)


def concatenate(trees: Sequence[Tree], axis: int = 0) -> Tree:
    return trees[0] if len(trees) == 1 else tree.apply(lambda *arrays: np.concatenate(arrays, axis), *trees)
