"""Action distributions. Their noise comes from NumPy, so a seed means the same on every backend."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from ray_rl.backends import Array, Backend
from ray_rl.modules.spaces.segments import Segments

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_LOG_STD_RANGE = (-20.0, 2.0)


class Distribution(ABC):
    """A batch of action distributions, with any number of leading batch axes. Each method returns `[*batch]`."""

    @abstractmethod
    def logp(self, action: Array) -> Array:
        """The log of each action's probability, or of its density."""

    @abstractmethod
    def entropy(self) -> Array:
        """The entropy, in nats."""

    @abstractmethod
    def kl(self, other: Self) -> Array:
        """KL(self ‖ other)."""


class Categorical(Distribution):
    def __init__(self, ops: Backend, logits: Array) -> None:
        self.ops = ops
        self.log_probs = ops.log_softmax(logits)

    def logp(self, action: Array) -> Array:
        return self.ops.take(self.log_probs, action)

    def entropy(self) -> Array:
        return -self.ops.sum(self.ops.exp(self.log_probs) * self.log_probs, -1)

    def kl(self, other: Self) -> Array:
        return self.ops.sum(self.ops.exp(self.log_probs) * (self.log_probs - other.log_probs), -1)


class Product(Distribution):
    """Independent distributions. `split` gives each its own part of an action."""

    def __init__(self, parts: Sequence[Distribution], split: Callable[[Array], Sequence[Array]]) -> None:
        self.parts = parts
        self._split = split

    def logp(self, action: Array) -> Array:
        return sum(part.logp(own) for part, own in zip(self.parts, self._split(action), strict=True))

    def entropy(self) -> Array:
        return sum(part.entropy() for part in self.parts)

    def kl(self, other: Self) -> Array:
        return sum(mine.kl(theirs) for mine, theirs in zip(self.parts, other.parts, strict=True))


class Summed(Distribution):
    """Independent distributions along the last batch axis, as one."""

    def __init__(self, ops: Backend, each: Distribution) -> None:
        self.ops = ops
        self.each = each

    def logp(self, action: Array) -> Array:
        return self.ops.sum(self.each.logp(action), -1)

    def entropy(self) -> Array:
        return self.ops.sum(self.each.entropy(), -1)

    def kl(self, other: Self) -> Array:
        return self.ops.sum(self.each.kl(other.each), -1)


class MultiCategorical(Product):
    """Independent categorical distributions, whose logits are concatenated."""

    def __init__(self, ops: Backend, logits: Array, entries: Segments) -> None:
        parts = [Summed(ops, Categorical(ops, table)) for table in entries.tables(ops, logits)]
        super().__init__(parts, partial(entries.by_table, ops))


class Bernoulli(Distribution):
    def __init__(self, ops: Backend, logits: Array) -> None:
        self.ops = ops
        self.logits = logits

    def logp(self, action: Array) -> Array:
        """This is linear in `action`, so passing probabilities returns the expected log-probability."""
        return self.ops.sum(action * self.logits - self.ops.softplus(self.logits), -1)

    def entropy(self) -> Array:
        return -self.logp(self.ops.sigmoid(self.logits))

    def kl(self, other: Self) -> Array:
        probs = self.ops.sigmoid(self.logits)
        return self.logp(probs) - other.logp(probs)


class Gaussian(Distribution):
    """A diagonal Gaussian. Its inputs are the means followed by the log standard deviations."""

    def __init__(self, ops: Backend, inputs: Array) -> None:
        self.ops = ops
        self.mean, self.log_std = ops.split(inputs, [inputs.shape[-1] // 2] * 2)

    def logp(self, action: Array) -> Array:
        z = (action - self.mean) * self.ops.exp(-self.log_std)
        return -self.ops.sum(0.5 * z * z + self.log_std + _HALF_LOG_TWO_PI, -1)

    def entropy(self) -> Array:
        return self.ops.sum(self.log_std + (0.5 + _HALF_LOG_TWO_PI), -1)

    def kl(self, other: Self) -> Array:
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * self.ops.exp(-other.log_std)
        return self.ops.sum(0.5 * (self.ops.exp(2.0 * log_ratio) + z * z - 1.0) - log_ratio, -1)


class SquashedGaussian:
    """The tanh of a diagonal Gaussian (Haarnoja et al. 2018, appendix C), as a function of standard normal noise."""

    def __init__(self, ops: Backend, inputs: Array) -> None:
        self.ops = ops
        self.mean, log_std = ops.split(inputs, [inputs.shape[-1] // 2] * 2)
        self.log_std = ops.clip(log_std, *_LOG_STD_RANGE)

    def action(self, noise: Array) -> Array:
        return self.ops.tanh(self.mean + self.ops.exp(self.log_std) * noise)

    def action_and_logp(self, noise: Array) -> tuple[Array, Array]:
        ops = self.ops
        u = self.mean + ops.exp(self.log_std) * noise
        log_slope = 2.0 * (math.log(2) - u - ops.softplus(-2.0 * u))  # log(1 - tanh²u), which stays finite
        action = ops.tanh(u)
        logp = -ops.sum(0.5 * noise * noise + _HALF_LOG_TWO_PI + self.log_std + log_slope, -1)
        return action, logp
