"""Observation normalisation, with statistics that are sent and stored with a policy's weights."""

import numpy as np
from gymnasium import spaces

from ray_rl.backends import NUMPY, Backend
from ray_rl.core.fragment import CENTRAL, Inputs
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.observations import Columns

_CLIP = 10.0  # standard deviations
_EPSILON = 1e-8

Statistics = dict[str, np.ndarray]  # "<column>/mean", "<column>/var" and "count", all float64


def filtered_columns(module_spec: ModuleSpec) -> list[str]:
    if module_spec.observation_filter == "NoFilter":
        return []
    leaves = module_spec.stored_leaves
    return [name for name, leaf in leaves.items() if isinstance(leaf.space, spaces.Box) and not leaf.image]


class Normaliser:
    """A function that standardises observations with fixed statistics. `updated` returns a new one."""

    def __init__(self, statistics: Statistics, ops: Backend = NUMPY) -> None:
        self.statistics = statistics
        names = [key.removesuffix("/mean") for key in statistics if key.endswith("/mean")]
        self._shift = {name: ops.asarray(statistics[f"{name}/mean"]) for name in names}
        self._scale = {name: ops.asarray((statistics[f"{name}/var"] + _EPSILON) ** -0.5) for name in names}

    @classmethod
    def initial(cls, module_spec: ModuleSpec) -> "Normaliser":
        statistics: Statistics = {}
        for name in filtered_columns(module_spec):
            shape = module_spec.stored_leaves[name].shape
            statistics["count"] = np.zeros(())
            statistics[f"{name}/mean"] = np.zeros(shape)
            statistics[f"{name}/var"] = np.ones(shape)
        return cls(statistics)

    def __call__(self, columns: Columns) -> Columns:
        normalised = dict(columns)
        for name, shift in self._shift.items():
            if name in columns:  # acting has none of a critic's
                normalised[name] = ((columns[name] - shift) * self._scale[name]).clip(-_CLIP, _CLIP)
        return normalised

    def inputs(self, inputs: Inputs) -> Inputs:
        return inputs | {"obs": self(inputs["obs"])}

    def updated(self, columns: Columns, valid: np.ndarray) -> "Normaliser":
        """A normaliser whose statistics include the `valid` observations (Chan et al. 1979).

        A central column is a fragment's table, all of whose rows count.
        """
        if not (self._shift and valid.any()):
            return self
        count = self.statistics["count"] + valid.sum()
        share = valid.sum() / count
        merged = {"count": count}
        for name in self._shift:
            rows = columns[name] if name.startswith(CENTRAL) else columns[name][valid]
            new = rows.astype(np.float64)
            mean = self.statistics[f"{name}/mean"]
            var = self.statistics[f"{name}/var"]
            gap = new.mean(0) - mean
            merged[f"{name}/mean"] = mean + share * gap
            merged[f"{name}/var"] = (1 - share) * var + share * new.var(0) + share * (1 - share) * gap**2
        return Normaliser({name: np.asarray(value) for name, value in merged.items()})
