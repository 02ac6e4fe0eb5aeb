"""The extra columns that a trace shows. They are computed as in training, from one agent's moves."""

from typing import Any, Self

import numpy as np

from ray_rl.core import Fragment, Tree, tree
from ray_rl.core.fragment import NO_ROW, concatenate
from ray_rl.core.weights import own_path
from ray_rl.env_runners.computed_columns import ComputedColumns, ComputedSpec
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.spaces.observations import Columns

_STEPS_AT_A_TIME = 128


class TracedColumns:
    """One agent's, in one episode. A step's item gets its "columns" once the observation after it is known."""

    def __init__(self, columns: ComputedColumns, policy: BatchPolicy) -> None:
        self._columns = columns
        self._actions = policy.module_spec.actions
        self._first = True
        # These are of the steps that wait. The last of them has no successor yet, unless the agent has left.
        self._items: list[dict[str, Any]] = []
        self._observations: list[Columns] = []
        self._taken: list[np.ndarray] = []

    @classmethod
    def of(cls, spec: ComputedSpec, policy: BatchPolicy) -> Self | None:
        """None if there is none to show, as for an opponent that has learned without their parts."""
        columns = {
            name: column
            for name, column in spec.columns.items()
            if column.traced and all(policy.weights.group(f"weights/{own_path(part)}") for part in column.parts)
        }
        return cls(ComputedColumns(ComputedSpec(columns, spec.parts), policy), policy) if columns else None

    def acted(self, obs: Columns, action: Any, item: dict[str, Any]) -> None:
        self._observations.append(obs)
        self._taken.append(self._actions.from_env([action]))
        self._items.append(item)
        if len(self._items) > _STEPS_AT_A_TIME:
            self.flush()

    def left(self, obs: Columns | None, *, terminated: bool) -> None:
        """`obs` is the final observation, if the env gave one."""
        if self._items:
            self._observations.append(obs or self._observations[-1])
            self.flush(ending="terminated" if terminated else "truncated")
        self._observations = []
        self._first = True

    def flush(self, ending: str | None = None) -> None:
        """Fill in the steps that have a successor."""
        count = len(self._observations) - 1
        if count < 1:
            return
        items = self._items[:count]
        steps: Tree = {name: np.zeros(count, bool) for name in ("first", "terminated", "truncated")}
        steps["first"][0] = self._first
        if ending:
            steps[ending][-1] = True
        steps["valid"] = np.ones(count, bool)
        steps["inputs"] = {"obs": concatenate(self._observations[:count])}
        steps["action"] = np.concatenate(self._taken[:count])
        steps["reward"] = np.array([item["reward"] for item in items], np.float32)
        steps["successor_row"] = np.append(np.full(count - 1, NO_ROW), 0)
        fragment = Fragment(tree.select(steps, np.s_[:, None]), {}, {"inputs": {"obs": self._observations[count]}})

        extra = self._columns.added_to(fragment).steps["extra"]
        for place, item in enumerate(items):
            item["columns"] = {name: float(f"{values[place, 0]:.6g}") for name, values in extra.items()}
        del self._items[:count], self._observations[:count], self._taken[:count]
        self._first = False
