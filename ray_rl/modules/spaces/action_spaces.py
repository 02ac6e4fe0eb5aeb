"""The `Actions` of any space. Those of a Dict or a Tuple are the product of its parts'."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import NUMPY, Array, Backend
from ray_rl.config.spaces import plain_key, subspaces
from ray_rl.core.errors import ConfigError
from ray_rl.modules.spaces import actions as kinds
from ray_rl.modules.spaces.actions import Actions
from ray_rl.modules.spaces.distributions import Distribution, Product
from ray_rl.modules.spaces.masks import choices_of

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
        return actions.nested([stacked_for_env(part, own) for part, own in actions.stored_parts(NUMPY, stored)])
    return np.asarray(actions.to_env(stored), actions.space.dtype)


class NestedActions(Actions):
    """Independent parts, side by side in the space's order.

    A stored action is one float32 vector, with choices one-hot, so fragments and losses need not know of nesting.
    """

    dtype = np.float32

    def __init__(self, space: Any, parts: dict[Any, Actions]) -> None:
        super().__init__(space)
        self.parts = parts
        self.dist_sizes = [part.dist_size for part in parts.values()]
        self._sizes = [part.feature_size for part in parts.values()]
        self.dist_size = sum(self.dist_sizes)
        self.feature_size = sum(self._sizes)
        self.shape = (self.feature_size,)
        self.gaussian_size = sum(part.gaussian_size for part in parts.values())
        self.box_size = sum(part.box_size for part in parts.values())
        self.choices = tuple(size for part in parts.values() for size in part.choices)

    def distribution(self, ops: Backend, inputs: Array) -> Distribution:
        parts = [part.distribution(ops, own) for part, own in self._shares(ops, inputs, self.dist_sizes)]

        def split(action: Array) -> list[Array]:
            return [own for _, own in self.stored_parts(ops, action)]

        return Product(parts, split)

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        return np.concatenate([part.noise(rng, *batch) for part in self.parts.values()], -1)

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        noises = [None] * len(self.parts) if noise is None else NUMPY.split(noise, self._sizes)
        shares = zip(self._shares(NUMPY, inputs, self.dist_sizes), noises, strict=True)
        return self._joined([part.choose(own, own_noise) for (part, own), own_noise in shares])

    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        columns = [part.to_env(own) for part, own in self.stored_parts(NUMPY, actions)]
        return [self.nested(row) for row in zip(*columns, strict=True)]

    def from_env(self, actions: Sequence[Any]) -> np.ndarray:
        return self._joined([part.from_env(_column(actions, key)) for key, part in self.parts.items()])

    def features(self, actions: np.ndarray) -> np.ndarray:
        return np.concatenate([part.features(own) for part, own in self.stored_parts(NUMPY, actions)], -1)

    def certain(self, actions: Sequence[Any]) -> np.ndarray:
        return np.concatenate([part.certain(_column(actions, key)) for key, part in self.parts.items()], -1)

    def describe(self, inputs: np.ndarray) -> dict[str, Any]:
        """Each entry is nested like the action, with None for the parts that lack it."""
        parts = [part.describe(own) for part, own in self._shares(NUMPY, inputs, self.dist_sizes)]
        names = dict.fromkeys(name for part in parts for name in part)
        return {name: self.nested([part.get(name) for part in parts]) for name in names}

    def masked(self, ops: Backend, inputs: Array, legal: Array) -> Array:
        pieces = []
        start = 0
        for part, own in self._shares(ops, inputs, self.dist_sizes):
            width = sum(choices_of(part.space))
            if width:
                own = part.masked(ops, own, legal[..., start : start + width])
            pieces.append(own)
            start += width
        return ops.concat(pieces)

    def with_log_std(self, ops: Backend, outputs: Array, log_std: Array) -> Array:
        pieces = []
        start = 0
        output_sizes = [part.dist_size - part.gaussian_size for part in self.parts.values()]
        for part, own in self._shares(ops, outputs, output_sizes):
            width = part.gaussian_size
            if width:
                own = part.with_log_std(ops, own, log_std[start : start + width])
            pieces.append(own)
            start += width
        return ops.concat(pieces)

    def nested(self, values: Sequence[Any]) -> Any:
        """A dict or a tuple like the space, from a value for each part."""
        if isinstance(self.space, spaces.Dict):
            return dict(zip(self.parts, values, strict=True))
        return tuple(values)

    def _joined(self, stored: Sequence[np.ndarray]) -> np.ndarray:
        """The inverse of `stored_parts`."""
        pairs = zip(self.parts.values(), stored, strict=True)
        columns = [own if part.dtype is np.float32 else part.features(own) for part, own in pairs]
        return np.concatenate(columns, -1, dtype=np.float32)

    def _shares(self, ops: Backend, x: Array, sizes: Sequence[int]) -> list[tuple[Actions, Array]]:
        return list(zip(self.parts.values(), ops.split(x, sizes), strict=True))

    def stored_parts(self, ops: Backend, actions: Array) -> list[tuple[Actions, Array]]:
        return [(part, part.from_features(ops, own)) for part, own in self._shares(ops, actions, self._sizes)]


class _GreedyDiscrete(kinds.EpsilonGreedy, kinds.DiscreteActions): ...


class _GreedyMultiDiscrete(kinds.EpsilonGreedy, kinds.MultiDiscreteActions): ...


class _GreedyFlags(kinds.EpsilonGreedy, kinds.FlagChoices): ...


class _GreedyNested(kinds.EpsilonGreedy, NestedActions): ...


_GREEDY: dict[type, Any] = {
    kinds.DiscreteActions: _GreedyDiscrete,
    kinds.MultiDiscreteActions: _GreedyMultiDiscrete,
    kinds.FlagChoices: _GreedyFlags,
}


def _column(actions: Sequence[Any], key: Any) -> list[Any]:
    return [action[key] for action in actions]
