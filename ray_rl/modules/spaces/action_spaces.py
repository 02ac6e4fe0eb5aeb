"""The `Actions` of any space. Those of a Dict or a Tuple are the product of its parts'."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import NUMPY, Array, Backend
from ray_rl.config.spaces import plain_key, subspaces
from ray_rl.core.errors import ConfigError
from ray_rl.modules.spaces import actions as kinds
from ray_rl.modules.spaces.actions import Actions
from ray_rl.modules.spaces.alike import Groups
from ray_rl.modules.spaces.distributions import Distribution, Product
from ray_rl.modules.spaces.masks import ILLEGAL, choices_of
from ray_rl.modules.spaces.segments import Selection

_BY_SPACE: dict[type, Any] = {
    spaces.Discrete: kinds.DiscreteActions,
    spaces.MultiDiscrete: kinds.MultiDiscreteActions,
    spaces.MultiBinary: kinds.MultiBinaryActions,
    spaces.Box: kinds.BoxActions,
}
_BOX_BY_POLICY = {"deterministic": kinds.DeterministicActions, "squashed": kinds.SquashedActions}


def actions_for(space: Any, policy: str = "sampled", overshoot: float = 0.0) -> Actions:
    """`policy` is how outputs become actions: "sampled", "greedy", "deterministic" or "squashed".

    The last two stretch their tanh by `overshoot`.
    """
    actions = _part(space, policy, overshoot, "the action space")
    if policy != "greedy":
        return actions
    if isinstance(actions, NestedActions):
        return _GreedyNested(space, actions.parts)
    return _GREEDY[type(actions)](space)


def _part(space: Any, policy: str, overshoot: float, name: str) -> Actions:
    """`name` is what an error calls the space."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        try:
            plain_key(tuple(subspaces(space)))
        except TypeError as error:
            raise ConfigError(f"in {name}, {error}.", "env") from None
        parts = {key: _part(inner, policy, overshoot, f"{name}[{key!r}]") for key, inner in subspaces(space).items()}
        return NestedActions(space, parts)
    if isinstance(space, spaces.Box) and policy in _BOX_BY_POLICY:
        return _BOX_BY_POLICY[policy](space, overshoot)
    if isinstance(space, spaces.MultiBinary) and policy == "greedy":
        return kinds.FlagChoices(space)
    for cls, kind in _BY_SPACE.items():
        if isinstance(space, cls):
            return kind(space)
    raise ConfigError(
        f"{name} is {space}. Actions can be Discrete, MultiDiscrete, MultiBinary, Box, and Dicts and Tuples of them; "
        "convert others with an action wrapper.",
        "env",
    )


def boxes_in(space: Any) -> list[spaces.Box]:
    """The Boxes of a space, at any depth."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [box for inner in subspaces(space).values() for box in boxes_in(inner)]
    return [space] if isinstance(space, spaces.Box) else []


def stacked_for_env(actions: Actions, stored: np.ndarray) -> Any:
    """Stored actions as a vector env takes them: `[n, ...]` arrays, nested like the space."""
    if isinstance(actions, NestedActions):
        return actions.stacked(iter(actions.env_columns(stored)))
    return np.asarray(actions.to_env(stored), actions.space.dtype)


class NestedActions(Actions):
    """Independent parts, side by side in the space's order.

    A stored action is one float32 vector, with choices one-hot, so fragments and losses need not know of nesting.
    """

    dtype = np.float32

    def __init__(self, space: Any, parts: dict[Any, Actions]) -> None:
        super().__init__(space)
        self.parts = parts
        self.dist_size = sum(part.dist_size for part in parts.values())
        self.feature_size = sum(part.feature_size for part in parts.values())
        self.shape = (self.feature_size,)
        self.gaussian_size = sum(part.gaussian_size for part in parts.values())
        self.box_size = sum(part.box_size for part in parts.values())
        self.choices = tuple(size for part in parts.values() for size in part.choices)

    @cached_property
    def groups(self) -> Groups:
        return Groups(leaves_of(self))

    def distribution(self, ops: Backend, inputs: Array) -> Distribution:
        groups = self.groups.all
        parts = [group.actions.distribution(ops, group.inputs(ops, inputs)) for group in groups]
        return Product(parts, lambda action: [group.stored(ops, action) for group in groups])

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        return np.concatenate([part.noise(rng, *batch) for part in self.parts.values()], -1)

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        features = []
        for group in self.groups.all:
            own_noise = None if noise is None else group.features(NUMPY, noise)
            features.append(_as_float(group.actions, group.actions.choose(group.inputs(NUMPY, inputs), own_noise)))
        return self.groups.joined_features(NUMPY, features).astype(np.float32, copy=False)

    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        return self._members(iter(self.env_columns(actions)))

    def env_columns(self, actions: np.ndarray) -> list[np.ndarray]:
        """Each leaf's entries in the env's own values, `[n, entries]`."""
        columns: list[np.ndarray] = []
        for group in self.groups.all:
            values = np.asarray(group.actions.to_env(group.stored(NUMPY, actions)))
            columns += NUMPY.split(values, [math.prod(leaf.space.shape) for leaf in group.leaves])
        return self.groups.in_order(columns)

    def stacked(self, columns: Iterator[np.ndarray]) -> Any:
        """`env_columns`, shaped and nested like the space."""
        values = []
        for part in self.parts.values():
            if isinstance(part, NestedActions):
                values.append(part.stacked(columns))
            else:
                values.append(next(columns).astype(part.space.dtype).reshape(-1, *part.space.shape))
        return self.nested(values)

    def from_env(self, actions: Sequence[Any]) -> np.ndarray:
        columns = [_as_float(part, part.from_env(_column(actions, key))) for key, part in self.parts.items()]
        return np.concatenate(columns, -1, dtype=np.float32)

    def features(self, actions: np.ndarray) -> np.ndarray:
        features = [group.actions.features(group.stored(NUMPY, actions)) for group in self.groups.all]
        return self.groups.joined_features(NUMPY, features)

    def certain(self, actions: Sequence[Any]) -> np.ndarray:
        return np.concatenate([part.certain(_column(actions, key)) for key, part in self.parts.items()], -1)

    def describe(self, inputs: np.ndarray) -> dict[str, Any]:
        """Each entry is nested like the action, with None for the parts that lack it."""
        shares = NUMPY.split(inputs, [part.dist_size for part in self.parts.values()])
        parts = [part.describe(own) for part, own in zip(self.parts.values(), shares, strict=True)]
        names = dict.fromkeys(name for part in parts for name in part)
        return {name: self.nested([part.get(name) for part in parts]) for name in names}

    def masked(self, ops: Backend, inputs: Array, legal: Array) -> Array:
        has_flag, flags = self._mask_columns
        masked = ops.where(flags(ops, legal), inputs, ILLEGAL)
        return masked if has_flag.all() else ops.where(ops.asarray(has_flag), masked, inputs)

    def with_log_std(self, ops: Backend, outputs: Array, log_std: Array) -> Array:
        log_stds = ops.zeros_like(outputs[..., : self.gaussian_size]) + log_std
        return self._with_log_std_columns(ops, ops.concat([outputs, log_stds]))

    def nested(self, values: Sequence[Any]) -> Any:
        """A dict or a tuple like the space, from a value for each part."""
        if isinstance(self.space, spaces.Dict):
            return dict(zip(self.parts, values, strict=True))
        return tuple(values)

    @cached_property
    def _mask_columns(self) -> tuple[np.ndarray, Selection]:
        """For each of the inputs, whether a mask has a flag for it, and which."""
        leaves = leaves_of(self)
        has_flag = np.repeat([bool(choices_of(leaf.space)) for leaf in leaves], [leaf.dist_size for leaf in leaves])
        return has_flag, Selection((has_flag.cumsum() - 1).clip(min=0))

    @cached_property
    def _with_log_std_columns(self) -> Selection:
        """Takes all the log standard deviations from behind the outputs, and puts each Box's behind its means."""
        is_log_std = [np.arange(leaf.dist_size) >= leaf.dist_size - leaf.gaussian_size for leaf in leaves_of(self)]
        return Selection(np.argsort(np.concatenate(is_log_std), kind="stable")).inverse()

    def _members(self, columns: Iterator[np.ndarray]) -> list[Any]:
        values: list[Sequence[Any]] = []
        for part in self.parts.values():
            if isinstance(part, NestedActions):
                values.append(part._members(columns))
            elif isinstance(part, kinds.DiscreteActions):
                values.append(next(columns)[:, 0].tolist())
            else:
                values.append(kinds.members(next(columns), part.space))
        return [self.nested(row) for row in zip(*values, strict=True)]


class _GreedyDiscrete(kinds.EpsilonGreedy, kinds.DiscreteActions): ...


class _GreedyMultiDiscrete(kinds.EpsilonGreedy, kinds.MultiDiscreteActions): ...


class _GreedyFlags(kinds.EpsilonGreedy, kinds.FlagChoices): ...


class _GreedyNested(kinds.EpsilonGreedy, NestedActions): ...


_GREEDY: dict[type, Any] = {
    kinds.DiscreteActions: _GreedyDiscrete,
    kinds.MultiDiscreteActions: _GreedyMultiDiscrete,
    kinds.FlagChoices: _GreedyFlags,
}


def leaves_of(actions: Actions) -> list[Actions]:
    """The parts that are no Dict or Tuple, in the space's order."""
    if isinstance(actions, NestedActions):
        return [leaf for part in actions.parts.values() for leaf in leaves_of(part)]
    return [actions]


def _as_float(actions: Actions, stored: np.ndarray) -> np.ndarray:
    """A part's stored actions as nested ones hold them: choices one-hot, and the rest as they are."""
    return stored if actions.dtype is np.float32 else actions.features(stored)


def _column(actions: Sequence[Any], key: Any) -> list[Any]:
    return [action[key] for action in actions]
