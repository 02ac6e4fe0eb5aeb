"""The parts of nested actions, grouped by kind. Each group acts as one wider space, however many parts it has."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import Array, Backend
from ray_rl.modules.spaces import actions as kinds
from ray_rl.modules.spaces.actions import Actions
from ray_rl.modules.spaces.segments import Selection, joined, ranges


class Group:
    """`inputs` takes its share of `action_dist_inputs`, and `features` that of a stored action or of its noise."""

    def __init__(self, leaves: Sequence[Actions], places: Sequence[int]) -> None:
        own = [leaves[place] for place in places]
        self.places = places  # among the leaves
        self.leaves = own
        self.actions = _merged(own)
        feature_columns = ranges([leaf.feature_size for leaf in leaves])
        self.features = Selection([column for place in places for column in feature_columns[place]])

        input_columns = ranges([leaf.dist_size for leaf in leaves])
        means: list[int] = []  # or logits
        log_stds: list[int] = []
        for place, leaf in zip(places, own, strict=True):
            means += input_columns[place][: leaf.feature_size]
            log_stds += input_columns[place][leaf.feature_size :]
        self.inputs = Selection(means + log_stds)

    def stored(self, ops: Backend, actions: Array) -> Array:
        """Its share of nested stored actions, in the form that its own space stores."""
        return self.actions.from_features(ops, self.features(ops, actions))


class Groups:
    """`leaves` are the parts that are no Dict or Tuple, in the space's order."""

    def __init__(self, leaves: Sequence[Actions]) -> None:
        places: dict[Hashable, list[int]] = {}
        for place, leaf in enumerate(leaves):
            places.setdefault(_kind(leaf), []).append(place)
        self.all = [Group(leaves, own) for own in places.values()]
        self._features_back = Selection(np.concatenate([group.features.columns for group in self.all])).inverse()
        self._leaf_order = np.argsort(np.concatenate([group.places for group in self.all])).tolist()

    def joined_features(self, ops: Backend, features: Sequence[Array]) -> Array:
        """From each group's, in the space's order."""
        return self._features_back(ops, joined(ops, features))

    def in_order(self, values: Sequence[Any]) -> list[Any]:
        """One value for each leaf, from group after group, in the space's order."""
        return [values[place] for place in self._leaf_order]


def _kind(leaf: Actions) -> Hashable:
    if isinstance(leaf, kinds.BoxActions):
        return leaf.space.dtype
    return isinstance(leaf.space, spaces.MultiBinary)


def _merged(leaves: Sequence[Actions]) -> Actions:
    def side_by_side(attribute: str) -> np.ndarray:
        return np.concatenate([np.ravel(getattr(leaf.space, attribute)) for leaf in leaves])

    first = leaves[0]
    if isinstance(first, kinds.BoxActions):
        box = spaces.Box(side_by_side("low"), side_by_side("high"), dtype=first.space.dtype)
        box.bounded_below = side_by_side("bounded_below")  # a Box of integers holds no infinities
        box.bounded_above = side_by_side("bounded_above")
        return type(first)(box, first.overshoot) if isinstance(first, kinds.TanhActions) else kinds.BoxActions(box)
    choices = [size for leaf in leaves for size in leaf.choices]
    if isinstance(first, kinds.FlagChoices):
        return kinds.FlagChoices(spaces.MultiBinary(len(choices)))
    if isinstance(first, kinds.MultiBinaryActions):
        return kinds.MultiBinaryActions(spaces.MultiBinary(len(choices)))
    return kinds.MultiDiscreteActions(spaces.MultiDiscrete(choices, start=side_by_side("start")))
