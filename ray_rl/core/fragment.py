"""The data that env runners send to learners: `Fragment`, and the `Episode`s that ended in it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from statistics import fmean
from typing import NotRequired, TypedDict, Unpack

import numpy as np

from ray_rl.core import tree
from ray_rl.core.result import Outcome
from ray_rl.core.tree import Tree

DEFAULT_POLICY = "default_policy"
SUCCESS = "is_success"  # the key of an env's info that gives `success_rate`
NO_ROW = -1
CENTRAL = "central"  # the start of the names of a central critic's columns
LARGE_STATE_BYTES = 4096
_ROW_COLUMNS = ("state_row", "successor_row")


class Inputs(TypedDict):
    """What a module reads. The leading axes are those of whatever holds it."""

    obs: dict[str, np.ndarray]  # one array for each leaf of the observation space, and any action mask
    prev_action: NotRequired[np.ndarray]  # float32 [..., action features]
    prev_reward: NotRequired[np.ndarray]  # float32 [..., 1]
    central_row: NotRequired[np.ndarray]  # int [...]: in `Fragment.central`, until `with_central` looks it up


class Steps(TypedDict, total=False):
    """A fragment's arrays, which are all `[T, lanes, ...]`. One for replay has none from `action_dist_inputs` on."""

    inputs: Inputs
    """What the module read."""
    action: np.ndarray
    """The action as it was sampled, before clipping or scaling."""
    reward: np.ndarray
    """The reward that followed the action."""
    terminated: np.ndarray
    """The episode ended with this step, and nothing follows."""
    truncated: np.ndarray
    """The episode was cut short after this step."""
    first: np.ndarray
    """The step begins an episode."""
    valid: np.ndarray
    """False marks padding, whose other entries mean nothing."""
    extra: dict[str, np.ndarray]
    """The algorithm's extra columns by name, in float32. It is there only if the algorithm has any."""
    noiseless: np.ndarray  # bool: it was taken without exploring. There only if the algorithm asks for such
    weights_iteration: np.ndarray  # int32: the version of the weights that acted
    state_row: np.ndarray  # int: where a sequence starts, its row in `states`; otherwise NO_ROW
    successor_row: np.ndarray  # int: the row in `successors`, where the lane's next step is not the one
    action_dist_inputs: np.ndarray
    """The parameters of the distribution that the action was sampled from."""
    logp: np.ndarray
    """The action's log-probability under that distribution."""
    value: np.ndarray
    """The value of the step's observation."""
    next_value: np.ndarray
    """The value of the observation that followed, or 0 after a termination."""
    current_logp: np.ndarray  # float32, asynchronous only: `logp` under the learner's weights


@dataclass(frozen=True)
class Fragment:
    """Consecutive steps of one policy's lanes. A lane is one agent at a time in one env.

    A step's successor is usually the lane's next step. Where it is not (after a truncation, and after the lane's last
    step), it is a row of `successors`. A termination has one only if the algorithm asks for final observations. That
    table is dropped once `next_value` has been computed.
    """

    steps: Steps
    """The arrays, by name."""
    states: Tree  # [sequences, ...]: the recurrent state where each sequence starts; empty without memory
    successors: Tree = field(default_factory=dict)  # "inputs" and "state", [rows, ...]
    central: dict[str, np.ndarray] = field(default_factory=dict)  # [env steps, ...]: what a central critic sees

    def with_steps(self, **columns: Unpack[Steps]) -> "Fragment":
        return replace(self, steps=self.steps | columns)

    def with_next_values(self, successor_values: np.ndarray) -> "Fragment":
        """The fragment with `next_value`, given the value of each row of `successors`."""
        next_value = np.roll(self.steps["value"], -1, 0)
        rows = self.steps["successor_row"]
        next_value[rows != NO_ROW] = successor_values[rows[rows != NO_ROW]]
        next_value[self.steps["terminated"] | ~self.steps["valid"]] = 0.0
        return Fragment(self.steps | {"next_value": next_value}, self.states, central=self.central)

    def with_central_after(self, rows: int) -> "Fragment":
        """The fragment as it reads a table that has this many rows before its own."""
        if not self.central:
            return self

        def shifted(part: Tree) -> Tree:
            if not part:
                return part
            inputs = part["inputs"] | {"central_row": part["inputs"]["central_row"] + rows}
            return part | {"inputs": inputs}

        return replace(self, steps=shifted(self.steps), successors=shifted(self.successors))


@dataclass(frozen=True)
class Episode:
    """A finished episode. `policy_returns` has, for each policy, the return of each agent that used it."""

    total_return: float
    length: int
    policy_returns: dict[str, list[float]] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)  # from the user's callback
    capped: bool = False  # ended by evaluation_max_episode_steps
    noiseless: bool = field(default=False, compare=False)  # in training, it was played without exploring; not stored
    copies: int = field(default=1, compare=False)  # in training, how many times it counts, if its env is a slow one
    snapshot: str | None = None  # in self-play, the past self that was played
    agent_returns: dict[str, float] = field(default_factory=dict, compare=False)  # with several agents; not stored
    info: dict[str, float] = field(default_factory=dict)  # those of `info_metrics` that it has, and any `is_success`
    info_read: bool = True  # False for a stored one whose infos were not read as this run reads them
    # While its runner has not yet seen one of the keys that it measures, those that the infos have had. Not stored.
    info_keys: frozenset[str] | None = field(default=None, compare=False)
    start: int = 0  # in evaluation, a checksum of the first observation

    def outcome(self, opponent: str, opponents: Collection[str]) -> Outcome | None:
        """How the policies that are no `opponents` did against this one, by an agent's mean return, if both played."""
        own = []
        for name, returns in self.policy_returns.items():
            if name not in opponents:
                own += returns
        if not (own and opponent in self.policy_returns):
            return None
        ours = fmean(own)
        theirs = fmean(self.policy_returns[opponent])
        if math.isclose(ours, theirs, abs_tol=1e-9):
            return "draw"
        return "win" if ours > theirs else "loss"


def with_copies(episodes: Sequence[Episode]) -> list[Episode]:
    """Each episode as many times as it counts."""
    return [episode for episode in episodes for _ in range(episode.copies)]


def join(fragments: Sequence[Fragment]) -> Fragment:
    """One fragment from a runner's consecutive ones. Each lane's steps are put end to end, closing any gaps."""
    if len(fragments) == 1:
        return fragments[0]
    parts = []
    lanes = []
    rows_before = dict.fromkeys(_ROW_COLUMNS, 0)
    fragments, central = on_one_table(fragments)
    for fragment in fragments:
        steps: Tree = dict(fragment.steps)
        for name in _ROW_COLUMNS:
            pointing = steps[name] != NO_ROW
            steps[name] = np.where(pointing, steps[name] + rows_before[name], NO_ROW)
            rows_before[name] += int(pointing.sum())
        kept = steps["valid"] | (steps["state_row"] != NO_ROW)
        parts.append(tree.select(steps, kept))
        lanes.append(np.nonzero(kept)[1])
    lane = np.concatenate(lanes)
    width = max(fragment.steps["valid"].shape[1] for fragment in fragments)
    steps = by_lane(concatenate(parts), rank_in_lane(lane), lane, width)
    # A restarted runner leaves episodes unfinished. Mark them truncated, so that no return runs into the next episode.
    steps["truncated"][:-1] |= steps["valid"][:-1] & steps["first"][1:] & ~steps["terminated"][:-1]
    states = concatenate([fragment.states for fragment in fragments])
    successors = concatenate([fragment.successors for fragment in fragments])
    return Fragment(steps, states, successors, central)


def cut_short(fragment: Fragment) -> Fragment:
    """The fragment with each lane's last step as a truncation, unless it is a termination."""
    valid = fragment.steps["valid"]
    is_last = valid & (valid[::-1].cumsum(0)[::-1] == 1)
    return fragment.with_steps(truncated=fragment.steps["truncated"] | (is_last & ~fragment.steps["terminated"]))


def on_one_table(fragments: Sequence[Fragment]) -> tuple[list[Fragment], dict[str, np.ndarray]]:
    """The fragments, all with the same central table, and that table."""
    central = concatenate([fragment.central for fragment in fragments])
    sizes = [len(next(iter(fragment.central.values()), ())) for fragment in fragments]
    starts = accumulate(sizes, initial=0)
    shifted = map(Fragment.with_central_after, fragments, starts)
    return [replace(fragment, central=central) for fragment in shifted], central


def with_central(inputs: Tree, central: dict[str, np.ndarray]) -> Tree:
    """The inputs as a module reads them, with each step's row of the table among its observation's columns."""
    if not central:
        return inputs
    rest = {name: column for name, column in inputs.items() if name != "central_row"}
    return rest | {"obs": inputs["obs"] | tree.select(central, inputs["central_row"])}


def replay_state_interval(state: Tree, sequence_length: int) -> int:
    """Steps between the states that a replay keeps, which is where its sequences can start. `state` is one lane's.

    With a large state, sequences of even length overlap by half (Kapturowski et al. 2019), and others not at all.
    """
    if sum(array.nbytes for array in tree.leaves(state)) <= LARGE_STATE_BYTES:
        return 1
    return sequence_length if sequence_length % 2 else sequence_length // 2


def rank_in_lane(lanes: np.ndarray) -> np.ndarray:
    """For each entry, how many before it are in the same lane."""
    order = np.argsort(lanes, kind="stable")
    ranks = np.empty(len(lanes), np.int64)
    ranks[order] = np.arange(len(lanes)) - np.searchsorted(lanes[order], lanes[order])
    return ranks


def by_lane(rows: Tree, times: np.ndarray, lanes: np.ndarray, width: int) -> Steps:
    """Rows of steps, `[n, ...]`, put in their places in `[T, width, ...]`. The rest is zero, and so not valid."""
    steps = tree.apply(lambda x: np.zeros((times.max(initial=0) + 1, width, *x.shape[1:]), x.dtype), rows)
    for name in _ROW_COLUMNS:
        steps[name][:] = NO_ROW
    tree.assign(steps, (times, lanes), rows)
    return steps


def concatenate(trees: Sequence[Tree], axis: int = 0) -> Tree:
    return trees[0] if len(trees) == 1 else tree.apply(lambda *arrays: np.concatenate(arrays, axis), *trees)


def numbered(flags: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... where `flags` is set, and NO_ROW elsewhere."""
    return np.where(flags, flags.cumsum() - 1, NO_ROW)
