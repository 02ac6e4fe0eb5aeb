"""The data that runners send to learners."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ray_rl.core import tree
from ray_rl.core.tree import Tree

DEFAULT_POLICY = "default_policy"
NO_ROW = -1
_TABLES = {"state_row": "states", "successor_row": "successors"}


@dataclass(frozen=True)
class Fragment:
    """Consecutive steps of one policy's lanes. A lane is one agent at a time in one env, on its own clock.

    `steps` holds time-major arrays, `[T, lanes, ...]`:

        inputs              the module's: "obs" (with any mask), and "prev_action" and "prev_reward" if read
        action              as sampled, before clipping or scaling
        reward, terminated, truncated
        first               the step begins an episode
        weights_iteration   the version of the weights that acted
        valid               False where there is no step; nothing else may be read there
        state_row           where a sequence starts, its row in `states`; NO_ROW elsewhere
        successor_row       where the lane's next step is not the successor, that one's row in `successors`

    Unless it is for replay, it also has:

        action_dist_inputs  the distribution that the action was sampled from
        logp, value         the action's log-probability, and the value of the step
        next_value          see `with_next_values`; absent where the learner works it out with its own weights

    `states` holds the recurrent state at each sequence's start, and is empty for a module without memory.
    `successors` holds the "inputs" and the "state" that follow each truncation (the final observation, and the state
    from before the reset) and each lane's unfinished last step. It is emptied once `next_value` has been written.
    """

    steps: dict[str, Tree]
    states: Tree
    successors: Tree = field(default_factory=dict)

    def with_steps(self, **columns: Tree) -> "Fragment":
        return replace(self, steps=self.steps | columns)

    def with_next_values(self, successor_values: np.ndarray) -> "Fragment":
        """With the value of each step's true successor, which is 0 after a termination."""
        next_value, rows = np.roll(self.steps["value"], -1, 0), self.steps["successor_row"]
        next_value[rows != NO_ROW] = successor_values[rows[rows != NO_ROW]]
        next_value[self.steps["terminated"] | ~self.steps["valid"]] = 0.0
        return Fragment(self.steps | {"next_value": next_value}, self.states)


@dataclass(frozen=True)
class Episode:
    """A finished episode. `policy_returns` has, for each policy, the return of each agent that used it."""

    total_return: float
    length: int
    policy_returns: dict[str, list[float]] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)  # from the user's callback
    capped: bool = False


def join(fragments: Sequence[Fragment]) -> Fragment:
    """One fragment from a runner's consecutive ones. Each lane's steps are put end to end, closing any gaps."""
    if len(fragments) == 1:
        return fragments[0]
    parts, lanes, rows_before = [], [], dict.fromkeys(_TABLES, 0)
    for fragment in fragments:
        steps = dict(fragment.steps)
        for name in _TABLES:
            pointing = steps[name] != NO_ROW
            steps[name] = np.where(pointing, steps[name] + rows_before[name], NO_ROW)
            rows_before[name] += int(pointing.sum())
        kept = steps["valid"] | (steps["state_row"] != NO_ROW)
        parts.append(tree.select(steps, kept))
        lanes.append(np.nonzero(kept)[1])
    lane, width = np.concatenate(lanes), max(fragment.steps["valid"].shape[1] for fragment in fragments)
    steps = by_lane(concatenate(parts), rank_in_lane(lane), lane, width)
    # A runner that began afresh in between left its episodes unfinished, and no return may run on into the next.
    steps["truncated"][:-1] |= steps["valid"][:-1] & steps["first"][1:] & ~steps["terminated"][:-1]
    return Fragment(steps, *(concatenate([getattr(each, table) for each in fragments]) for table in _TABLES.values()))


def rank_in_lane(lanes: np.ndarray) -> np.ndarray:
    """For each entry, how many before it are in the same lane."""
    order = np.argsort(lanes, kind="stable")
    ranks = np.empty(len(lanes), np.int64)
    ranks[order] = np.arange(len(lanes)) - np.searchsorted(lanes[order], lanes[order])
    return ranks


def by_lane(rows: dict[str, Tree], times: np.ndarray, lanes: np.ndarray, width: int) -> dict[str, Tree]:
    """Rows of steps, `[n, ...]`, put in their places in `[T, width, ...]`. The rest is zero, and so not valid."""
    steps = tree.apply(lambda x: np.zeros((times.max(initial=0) + 1, width, *x.shape[1:]), x.dtype), rows)
    for name in _TABLES:
        steps[name][:] = NO_ROW
    tree.assign(steps, (times, lanes), rows)
    return steps


def concatenate(trees: Sequence[Tree], axis: int = 0) -> Tree:
    return trees[0] if len(trees) == 1 else tree.apply(lambda *arrays: np.concatenate(arrays, axis), *trees)


def numbered(flags: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... where `flags` is set, and NO_ROW elsewhere."""
    return np.where(flags, flags.cumsum() - 1, NO_ROW)
