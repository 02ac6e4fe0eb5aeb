"""The extra columns that an algorithm computes from a policy's finished fragments."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ray_rl.core import Fragment, Tree, tree
from ray_rl.core.columns import FromFragment
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import NO_ROW, concatenate
from ray_rl.core.weights import own_path
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.normaliser import Normaliser
from ray_rl.modules.own_parts import ObservationLayers, ObservationNetwork

_ENTRIES_IN_A_PASS = 1 << 20  # of encoded observations, which bounds the memory that a long fragment of images takes


class ComputedSpec(NamedTuple):
    columns: Mapping[str, FromFragment]
    parts: Mapping[str, ObservationNetwork]  # those that the columns read


class ComputedColumns:
    """One policy's, in one runner. It keeps each lane's state, and uses whichever weights the policy has."""

    def __init__(self, spec: ComputedSpec, policy: BatchPolicy) -> None:
        columns, parts = spec
        observations = policy.module_spec.observations
        self._columns = columns
        self._policy = policy
        self._layers = {name: ObservationLayers(part, observations) for name, part in parts.items()}
        self._rows_in_a_pass = 1 + _ENTRIES_IN_A_PASS // sum(leaf.width for leaf in observations.leaves.values())
        self._states = {name: _for_lanes(column.initial_state(), 0) for name, column in columns.items()}
        self._lanes = 0

    def added_to(self, fragment: Fragment) -> Fragment:
        """It must be given the policy's fragments in order, each with its final observations."""
        valid = fragment.steps["valid"]
        self._add_lanes(valid.shape[1])
        finished = _FinishedSteps(fragment, self)
        extra = dict(fragment.steps.get("extra", {}))
        for name, column in self._columns.items():
            state = tree.select(self._states[name], slice(valid.shape[1]))
            extra[name] = _checked(name, column, column.compute(finished, state), valid)
        return fragment.with_steps(extra=extra)

    def outputs(self, part: str, obs: Tree) -> np.ndarray:
        """A part's outputs for stored observations, `[n, ...]`."""
        if part not in self._layers:
            raise ConfigError(f"a FromFragment reads the outputs of {part!r}, so list it in its parts.", "algorithm")
        ops = self._policy.network.ops
        weights = self._policy.weights
        normaliser = Normaliser(weights.group("statistics"))
        arrays = tree.apply(ops.asarray, tree.unflatten(weights.group(f"weights/{own_path(part)}")))
        pieces = []
        for start in range(0, len(tree.leaves(obs)[0]), self._rows_in_a_pass):
            piece = normaliser(tree.select(obs, slice(start, start + self._rows_in_a_pass)))
            outputs = self._layers[part].forward(ops, arrays, {"obs": tree.apply(ops.asarray, piece)})
            pieces.append(ops.to_numpy(outputs))
        return np.concatenate(pieces)

    def _add_lanes(self, lanes: int) -> None:
        if lanes <= self._lanes:
            return
        for name, column in self._columns.items():
            added = _for_lanes(column.initial_state(), lanes - self._lanes)
            self._states[name] = concatenate([self._states[name], added])
        self._lanes = lanes


class _FinishedSteps:
    """See `FinishedSteps`. Each observation is one row of a table: the steps' first, and then the successors'."""

    def __init__(self, fragment: Fragment, columns: ComputedColumns) -> None:
        self.steps = fragment.steps
        self._successors = fragment.successors["inputs"]["obs"]
        self._columns = columns
        self._outputs: dict[str, np.ndarray] = {}  # several columns may read one part
        valid = self.steps["valid"]
        self._rows = np.arange(valid.size).reshape(valid.shape)
        successor_row = self.steps["successor_row"]
        self._next_rows = np.where(successor_row == NO_ROW, np.roll(self._rows, -1, 0), valid.size + successor_row)

    @cached_property
    def next_obs(self) -> dict[str, np.ndarray]:
        return tree.select(self._table, self._next_rows)

    def outputs(self, part: str) -> tuple[np.ndarray, np.ndarray]:
        if part not in self._outputs:
            self._outputs[part] = self._columns.outputs(part, self._table)
        outputs = self._outputs[part]
        return outputs[self._rows], outputs[self._next_rows]

    @cached_property
    def _table(self) -> dict[str, np.ndarray]:
        obs = tree.apply(lambda x: x.reshape(self._rows.size, *x.shape[2:]), self.steps["inputs"]["obs"])
        return concatenate([obs, self._successors])


def _for_lanes(state: Tree, lanes: int) -> Tree:
    return tree.apply(lambda x: np.repeat(np.asarray(x)[None], lanes, 0), state)


def _checked(name: str, column: FromFragment, values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """As float32, with zeros for padding."""
    where = f"{type(column).__name__}.compute, for the extra column {name!r},"
    shape = (*valid.shape, *column.shape)
    if np.shape(values) != shape:
        raise ConfigError(f"{where} should return the shape {shape}, not {np.shape(values)}.", "algorithm")
    values = np.array(values, np.float32)
    values[~valid] = 0.0
    if not np.isfinite(values).all():
        raise ConfigError(f"{where} returned NaN or an infinity.", "algorithm")
    return values
