"""Turning a module's outputs into actions for an env, with one class for each kind of action space."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import NUMPY, Array, Backend
from ray_rl.config.spaces import real_bounds
from ray_rl.modules.spaces import distributions
from ray_rl.modules.spaces.masks import ILLEGAL, choices_of
from ray_rl.modules.spaces.segments import segments

UNIFORM_EXPLORATION = math.inf  # the exploration level that means uniformly random actions
_NO_SPREAD = -30.0  # a log standard deviation
_QUADRATURE_POINTS = 64


class Actions(ABC):
    """The sampling and conversion of one space's actions. A *stored* action is flat, starts at 0 and is unclipped."""

    dist_size: int  # width of `action_dist_inputs`
    feature_size: int  # width of a previous action as an input, and of the noise for one sample
    shape: tuple[int, ...]  # of a stored action
    dtype: type
    gaussian_size = 0  # entries that are drawn from a Gaussian, whose deviation may be the same in all states
    choices: tuple[int, ...] = ()  # the number of values of each discrete entry; a flag has two
    box_size = 0  # entries of Boxes

    def __init__(self, space: Any) -> None:
        self.space = space

    @abstractmethod
    def distribution(self, ops: Backend, inputs: Array) -> distributions.Distribution: ...

    @abstractmethod
    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray: ...

    @abstractmethod
    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        """Sample, or without `noise` take the mode. `level` sets exploration where the inputs are no distribution."""

    @abstractmethod
    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        """Convert stored actions, `[n, *shape]`, into `n` members of the space."""

    @abstractmethod
    def from_env(self, actions: Sequence[Any]) -> np.ndarray:
        """The inverse of `to_env`."""

    @abstractmethod
    def features(self, actions: np.ndarray) -> np.ndarray:
        """Encode stored actions as the next step's "prev_action" input, `[n, feature_size]`."""

    @abstractmethod
    def certain(self, actions: Sequence[Any]) -> np.ndarray:
        """The inputs, `[n, dist_size]`, of distributions that always give these `n` members of the space."""

    @abstractmethod
    def describe(self, inputs: np.ndarray) -> dict[str, Any]:
        """One distribution in the env's terms: its "probabilities", or its "mean" and "stddev"."""

    def from_features(self, ops: Backend, features: Array) -> Array:
        """The stored actions that `features` encode."""
        return features

    def masked(self, ops: Backend, inputs: Array, legal: Array) -> Array:
        """The inputs with the choices ruled out that are not `legal`."""
        return ops.where(legal, inputs, ILLEGAL)

    def with_log_std(self, ops: Backend, outputs: Array, log_std: Array) -> Array:
        """`action_dist_inputs`, from a head's outputs that lack the `gaussian_size` log standard deviations."""
        return ops.concat([outputs, ops.zeros_like(outputs) + log_std])


class _CategoricalActions(Actions):
    """The base of Discrete and MultiDiscrete actions, which are sampled with the Gumbel-max trick."""

    dtype = np.int64

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.choices = choices_of(space)
        self.dist_size = sum(self.choices)
        self.feature_size = self.dist_size
        self.shape = () if isinstance(space, spaces.Discrete) else (len(self.choices),)

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        return rng.gumbel(size=(*batch, self.dist_size))

    def from_env(self, actions: Sequence[Any]) -> np.ndarray:
        return np.reshape(np.asarray(actions, np.int64) - self.space.start, (len(actions), *self.shape))

    def certain(self, actions: Sequence[Any]) -> np.ndarray:
        return (1 - self.features(self.from_env(actions))) * np.float32(ILLEGAL)

    def describe(self, inputs: np.ndarray) -> dict[str, Any]:
        parts = [np.exp(NUMPY.log_softmax(logits)) for logits in NUMPY.split(inputs, self.choices)]
        return {"probabilities": parts if self.shape else parts[0]}


class DiscreteActions(_CategoricalActions):
    def distribution(self, ops: Backend, inputs: Array) -> distributions.Distribution:
        return distributions.Categorical(ops, inputs)

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        scores = inputs if noise is None else inputs + noise
        return scores.argmax(-1)

    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        return (actions + self.space.start).tolist()

    def features(self, actions: np.ndarray) -> np.ndarray:
        return NUMPY.one_hot(actions, self.dist_size)

    def from_features(self, ops: Backend, features: Array) -> Array:
        return ops.argmax(features)


class MultiDiscreteActions(_CategoricalActions):
    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.entries = segments(self.choices)

    def distribution(self, ops: Backend, inputs: Array) -> distributions.Distribution:
        return distributions.MultiCategorical(ops, inputs, self.entries)

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        scores = inputs if noise is None else inputs + noise
        return self.entries.argmax(NUMPY, scores)

    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        return members(actions + self.space.start.ravel(), self.space)

    def features(self, actions: np.ndarray) -> np.ndarray:
        return self.entries.one_hots(NUMPY, actions)

    def from_features(self, ops: Backend, features: Array) -> Array:
        return self.entries.argmax(ops, features)


class FlagChoices(MultiDiscreteActions):
    """MultiBinary actions with two outputs for each flag, off and on, since each of the two has a value."""

    def __init__(self, space: spaces.MultiBinary) -> None:
        super().__init__(spaces.MultiDiscrete([2] * math.prod(space.shape)))
        self.space = space

    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        return members(actions, self.space)

    def from_env(self, actions: Sequence[Any]) -> np.ndarray:
        return np.reshape(actions, (len(actions), -1)).astype(np.int64)


class MultiBinaryActions(Actions):
    dtype = np.float32

    def __init__(self, space: spaces.MultiBinary) -> None:
        super().__init__(space)
        self.dist_size = math.prod(space.shape)
        self.feature_size = self.dist_size
        self.shape = (self.dist_size,)
        self.choices = (2,) * self.dist_size

    def distribution(self, ops: Backend, inputs: Array) -> distributions.Distribution:
        return distributions.Bernoulli(ops, inputs)

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        return rng.logistic(size=(*batch, self.dist_size))

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        scores = inputs if noise is None else inputs + noise
        return (scores > 0).astype(np.float32)

    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        return members(actions, self.space)

    def from_env(self, actions: Sequence[Any]) -> np.ndarray:
        return np.reshape(actions, (len(actions), -1)).astype(np.float32)

    def features(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def certain(self, actions: Sequence[Any]) -> np.ndarray:
        return np.where(np.reshape(actions, (len(actions), -1)), -ILLEGAL, ILLEGAL).astype(np.float32)

    def describe(self, inputs: np.ndarray) -> dict[str, Any]:
        return {"probabilities": NUMPY.sigmoid(inputs).reshape(self.space.shape)}


class BoxActions(Actions):
    """Gaussian Box actions, clipped. [-1, 1] maps onto an entry's two bounds; with only one bound, 0 maps onto it."""

    dtype = np.float32

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space)
        self.feature_size = math.prod(space.shape)
        self.box_size = self.feature_size
        self.gaussian_size = self.feature_size
        self.dist_size = 2 * self.feature_size
        self.shape = (self.feature_size,)
        self.integer = not np.issubdtype(space.dtype, np.floating)
        low = space.low.ravel().astype(np.float64)
        high = space.high.ravel().astype(np.float64)
        self.bounds = low, np.where(high >= 2.0**63, np.nextafter(high, 0), high)  # int64's limit rounds up, beyond it

        real_low, real_high = real_bounds(space)
        has_low = np.isfinite(real_low.ravel())
        has_high = np.isfinite(real_high.ravel())
        both = has_low & has_high
        low = np.where(has_low, low, 0.0)
        high = np.where(has_high, high, 0.0)
        span = high - low
        if self.integer:  # so that each integer gets an equal share
            span += 1
        self.centre = np.where(both, (low + high) / 2, low + high)
        self.scale = np.where(both, span / 2, 1.0)
        reach = np.where(both, 1.0, 0.0)
        self.stored_bounds = np.where(has_low, -reach, -np.inf), np.where(has_high, reach, np.inf)

    def distribution(self, ops: Backend, inputs: Array) -> distributions.Distribution:
        return distributions.Gaussian(ops, inputs)

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        return rng.standard_normal((*batch, self.feature_size), np.float32)

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        mean = inputs[..., : self.feature_size]
        log_std = inputs[..., self.feature_size :]
        return mean if noise is None else mean + np.exp(log_std) * noise

    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        scaled = self.centre + self.scale * actions
        if self.integer:
            scaled = np.rint(scaled)
        return members(scaled.clip(*self.bounds), self.space)

    def features(self, actions: np.ndarray) -> np.ndarray:
        return actions.clip(*self.stored_bounds).astype(np.float32)

    def from_env(self, actions: Sequence[Any]) -> np.ndarray:
        offsets = np.reshape(actions, (len(actions), -1)) - self.centre
        return (offsets / np.where(self.scale, self.scale, 1.0)).astype(np.float32)

    def certain(self, actions: Sequence[Any]) -> np.ndarray:
        mean = self.from_env(actions)
        return np.concatenate([mean, np.full_like(mean, _NO_SPREAD)], -1, dtype=np.float32)

    def describe(self, inputs: np.ndarray) -> dict[str, Any]:
        return self._in_env_units(inputs[: self.feature_size], np.exp(inputs[self.feature_size :]))

    def _in_env_units(self, mean: np.ndarray, stddev: np.ndarray | None = None) -> dict[str, Any]:
        moments = {"mean": self.centre + self.scale * mean}
        if stddev is not None:
            moments["stddev"] = self.scale * stddev
        return {name: values.astype(np.float32).reshape(self.space.shape) for name, values in moments.items()}


class EpsilonGreedy(Actions):
    """Put before a class of discrete actions, this has each entry take its best choice.

    `level` is epsilon: the chance, for each entry by itself, of a random legal choice.
    """

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        return rng.random((*batch, len(self.choices) + self.dist_size))

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        if noise is not None:
            explores = noise[..., : -self.dist_size] < level
            if len(self.choices) > 1:
                explores = explores.repeat(self.choices, -1)
            inputs = np.where(explores & (inputs > ILLEGAL), noise[..., -self.dist_size :], inputs)
        return super().choose(inputs, None)  # type: ignore[safe-super]

    def softened(self, inputs: np.ndarray, noise: np.ndarray, temperature: float) -> np.ndarray:
        """Inputs whose best action is a draw from the softmax of Q over `temperature`. Q is a mean over the entries."""
        gumbel = -np.log(-np.log(noise[..., -self.dist_size :].clip(min=1e-300)))
        return np.where(inputs > ILLEGAL, inputs / (temperature * len(self.choices)) + gumbel, inputs)

    def describe(self, inputs: np.ndarray) -> dict[str, Any]:
        return {}


class TanhActions(BoxActions):
    """Box actions in [-1, 1] that come from a tanh. Stored as the env gets them, clipped.

    A tanh never reaches -1 or 1, so it is stretched by `overshoot`, and what passes a bound is the bound.
    """

    def __init__(self, space: spaces.Box, overshoot: float = 0.0) -> None:
        super().__init__(space)
        self.gaussian_size = 0
        self.overshoot = overshoot
        if overshoot:  # so that no rounding leaves an action just short of its bound
            self.scale = self.scale + 2 * np.spacing(np.abs(self.centre) + self.scale)

    def squashed(self, ops: Backend, x: Array) -> Array:
        return stretched(ops, ops.tanh(x), self.overshoot)


class DeterministicActions(TanhActions):
    """The tanh of the inputs, plus noise whose standard deviation is `level`."""

    def __init__(self, space: spaces.Box, overshoot: float = 0.0) -> None:
        super().__init__(space, overshoot)
        self.dist_size = self.feature_size

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        normal = super().noise(rng, *batch)
        uniform = rng.uniform(-1, 1, normal.shape).astype(np.float32)
        return np.stack([normal, uniform], -1)

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        if noise is None:
            return self.squashed(NUMPY, inputs)
        if level == UNIFORM_EXPLORATION:
            return noise[..., 1]
        return (self.squashed(NUMPY, inputs) + level * noise[..., 0]).clip(-1, 1)

    def describe(self, inputs: np.ndarray) -> dict[str, Any]:
        return self._in_env_units(self.squashed(NUMPY, inputs))


class SquashedActions(TanhActions):
    """The tanh of a Gaussian sample."""

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        action = distributions.SquashedGaussian(NUMPY, inputs).action(0.0 if noise is None else noise)
        return stretched(NUMPY, action, self.overshoot)

    def describe(self, inputs: np.ndarray) -> dict[str, Any]:
        """The moments of the squashed action, by Gauss-Hermite quadrature."""
        noise, weights = quadrature()
        actions = self.choose(inputs, noise[:, None])
        mean = np.average(actions, 0, weights)
        variance = np.average((actions - mean) ** 2, 0, weights)
        return self._in_env_units(mean, np.sqrt(variance))


def stretched(ops: Backend, tanh: Array, overshoot: float) -> Array:
    """`clip((1 + overshoot) tanh, -1, 1)`. The gradient passes the clipping, so that an action can leave a bound."""
    if not overshoot:
        return tanh
    action = (1 + overshoot) * tanh
    return action + ops.stop_gradient(ops.clip(action, -1.0, 1.0) - action)


@cache
def quadrature() -> tuple[np.ndarray, np.ndarray]:
    return np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)


def is_bounded(space: Any) -> bool:
    return isinstance(space, spaces.Box) and bool(np.isfinite(real_bounds(space)).all())


def members(actions: np.ndarray, space: Any) -> Sequence[Any]:
    """Rows of the env's own values, in the shape and type of a space that is not Discrete."""
    shaped: Any = actions.astype(space.dtype).reshape(len(actions), *space.shape)
    return shaped if space.shape else [np.asarray(action) for action in shaped]
