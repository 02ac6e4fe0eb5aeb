"""The policies' arrays as `Trainer.get_weights` gives them and `Trainer.set_weights` takes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ray_rl.core.errors import SpecError, suggestion
from ray_rl.core.weights import EXPLORATION, Weights
from ray_rl.storage.checkpoint import Checkpoint

ByPolicy = dict[str, dict[str, np.ndarray]]


def copies_of(snapshot: Checkpoint) -> ByPolicy:
    """All that decides what the policies do: their weights, their buffers and their observation statistics."""
    acting = {name: Weights.acting(state.arrays, 0).arrays for name, state in snapshot.policies.items()}
    return {
        name: {key: np.array(x) for key, x in arrays.items() if key != EXPLORATION} for name, arrays in acting.items()
    }


def checked(given: Mapping[str, Mapping[str, Any]], current: ByPolicy) -> ByPolicy:
    """Copies of the given arrays in the current ones' types. Any that does not fit refuses them all."""
    if not (isinstance(given, Mapping) and all(isinstance(arrays, Mapping) for arrays in given.values())):
        raise SpecError("set_weights takes {policy id: {name: array}}, as get_weights gives.")
    changes: ByPolicy = {}
    for policy, arrays in given.items():
        if policy not in current:
            raise SpecError(f"set_weights: there is no policy {policy!r}. The policies are {list(current)}.")
        for name, value in arrays.items():
            where, old = f"set_weights: {name!r} of {policy!r}", current[policy].get(name)
            if old is None:
                raise SpecError(f"{where} does not exist.{suggestion(str(name), current[policy])}")
            try:
                new = np.array(value, old.dtype)
            except (TypeError, ValueError):
                raise SpecError(f"{where} should be an array of numbers, not {value!r:.60}.") from None
            if new.shape != old.shape:
                raise SpecError(f"{where} should be {list(old.shape)} but is {list(new.shape)}.")
            if not (np.isfinite(new) | (new == old)).all():
                raise SpecError(f"{where} has NaN or an infinite value.")
            changes.setdefault(policy, {})[name] = new
    return changes
