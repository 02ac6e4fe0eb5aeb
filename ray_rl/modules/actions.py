"""Actions on their way from a module to an env: one class for each kind of action space."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import NUMPY, Array, Backend
from ray_rl.core.errors import ConfigError
from ray_rl.modules.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    Gaussian,
    MultiCategorical,
    SquashedGaussian,
)
from ray_rl.modules.masks import ILLEGAL
from ray_rl.modules.observations import one_hots

AT_RANDOM = math.inf  # the level of exploration at which every action is as likely as another
_UNBOUNDED = 1e30  # spaces often write "no bound" as the largest float32


class Actions(ABC):
    """A *stored* action is flat, starts at 0 and is unclipped. `to_env` makes it fit the space."""

    dist_size: int  # width of `action_dist_inputs`
    feature_size: int  # width of a previous action as an input, and of the noise for one sample
    shape: tuple[int, ...]  # of a stored action
    dtype: type

    def __init__(self, space: Any) -> None:
        self.space = space

    @abstractmethod
    def distribution(self, ops: Backend, inputs: Array) -> Distribution: ...

    @abstractmethod
    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray: ...

    @abstractmethod
    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        """A sample, or without noise the likeliest. `level` is how much to explore, where the inputs do not say."""

    @abstractmethod
    def to_env(self, actions: np.ndarray) -> Sequence[Any]: ...

    @abstractmethod
    def features(self, actions: np.ndarray) -> np.ndarray:
        """The actions as a module's input on the next step."""


class _Choices(Actions):
    """Sampled with the Gumbel-max trick."""

    dtype = np.int64

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        return rng.gumbel(size=(*batch, self.dist_size))


class DiscreteActions(_Choices):
    shape = ()

    def __init__(self, space: spaces.Discrete[Any]) -> None:
        super().__init__(space)
        self.dist_size = self.feature_size = int(space.n)

    def distribution(self, ops: Backend, inputs: Array) -> Distribution:
        return Categorical(ops, inputs)

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        return (inputs if noise is None else inputs + noise).argmax(-1)

    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        return (actions + self.space.start).tolist()

    def features(self, actions: np.ndarray) -> np.ndarray:
        return NUMPY.one_hot(actions, self.dist_size)


class MultiDiscreteActions(_Choices):
    def __init__(self, space: spaces.MultiDiscrete) -> None:
        super().__init__(space)
        self._choices = space.nvec.ravel().tolist()
        self.dist_size = self.feature_size = sum(self._choices)
        self.shape = (len(self._choices),)

    def distribution(self, ops: Backend, inputs: Array) -> Distribution:
        return MultiCategorical(ops, inputs, self._choices)

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        parts = NUMPY.split(inputs if noise is None else inputs + noise, self._choices)
        return np.stack([part.argmax(-1) for part in parts], -1)

    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        return _rows(actions + self.space.start.ravel(), self.space)

    def features(self, actions: np.ndarray) -> np.ndarray:
        return one_hots(NUMPY, actions, self._choices)


class MultiBinaryActions(Actions):
    dtype = np.float32

    def __init__(self, space: spaces.MultiBinary) -> None:
        super().__init__(space)
        self.dist_size = self.feature_size = math.prod(space.shape)
        self.shape = (self.dist_size,)

    def distribution(self, ops: Backend, inputs: Array) -> Distribution:
        return Bernoulli(ops, inputs)

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        return rng.logistic(size=(*batch, self.dist_size))

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        return ((inputs if noise is None else inputs + noise) > 0).astype(np.float32)

    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        return _rows(actions, self.space)

    def features(self, actions: np.ndarray) -> np.ndarray:
        return actions


class BoxActions(Actions):
    """An entry with both bounds maps -1 to 1 onto them. One with a single bound measures from it. All are clipped."""

    dtype = np.float32

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space)
        self.feature_size = math.prod(space.shape)
        self.dist_size = 2 * self.feature_size
        self.shape = (self.feature_size,)
        self.bounds = low, high = [bound.ravel().astype(np.float64) for bound in (space.low, space.high)]
        has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
        low, high = np.where(has_low, low, 0.0), np.where(has_high, high, 0.0)
        both = has_low & has_high
        self.whole = not np.issubdtype(space.dtype, np.floating)
        self.centre = np.where(both, (low + high) / 2, low + high)
        self.scale = np.where(both, (high - low + self.whole) / 2, 1.0)  # whole numbers get equal shares
        self.reach = np.where(has_low, -1.0 * both, -np.inf), np.where(has_high, 1.0 * both, np.inf)

    def distribution(self, ops: Backend, inputs: Array) -> Distribution:
        return Gaussian(ops, inputs)

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        return rng.standard_normal((*batch, self.feature_size), np.float32)

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        mean, log_std = inputs[..., : self.feature_size], inputs[..., self.feature_size :]
        return mean if noise is None else mean + np.exp(log_std) * noise

    def to_env(self, actions: np.ndarray) -> Sequence[Any]:
        scaled = self.centre + self.scale * actions
        return _rows((np.rint(scaled) if self.whole else scaled).clip(*self.bounds), self.space)

    def features(self, actions: np.ndarray) -> np.ndarray:
        return actions.clip(*self.reach).astype(np.float32)


class GreedyActions(DiscreteActions):
    """`level` is the chance of a random legal action."""

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        return rng.random((*batch, 1 + self.dist_size))

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        if noise is not None:
            inputs = np.where((noise[..., :1] < level) & (inputs > ILLEGAL), noise[..., 1:], inputs)
        return inputs.argmax(-1)


class DeterministicActions(BoxActions):
    """Stored from -1 to 1, as the env took them. `level` is the noise's standard deviation."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space)
        self.dist_size = self.feature_size

    def noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        normal = super().noise(rng, *batch)
        return np.stack([normal, rng.uniform(-1, 1, normal.shape).astype(np.float32)], -1)

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        if noise is None:
            return np.tanh(inputs)
        return noise[..., 1] if level == AT_RANDOM else (np.tanh(inputs) + level * noise[..., 0]).clip(-1, 1)


class SquashedActions(BoxActions):
    """Stored from -1 to 1, as the env took them."""

    def choose(self, inputs: np.ndarray, noise: np.ndarray | None, level: float = 0.0) -> np.ndarray:
        return SquashedGaussian(NUMPY, inputs).action(0.0 if noise is None else noise)


def is_bounded(space: Any) -> bool:
    return isinstance(space, spaces.Box) and bool((np.abs([space.low, space.high]) < _UNBOUNDED).all())


def _rows(actions: np.ndarray, space: Any) -> Sequence[Any]:
    shaped = actions.astype(space.dtype).reshape(len(actions), *space.shape)
    return list(shaped) if space.shape else [np.asarray(action) for action in shaped]


def actions_for(space: Any, policy: str = "sampled") -> Actions:
    """`policy` is as in `Heads`."""
    if policy != "sampled":
        kinds = {"greedy": GreedyActions, "deterministic": DeterministicActions, "squashed": SquashedActions}
        return kinds[policy](space)
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(space)
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscreteActions(space)
    if isinstance(space, spaces.MultiBinary):
        return MultiBinaryActions(space)
    if isinstance(space, spaces.Box):
        return BoxActions(space)
    raise ConfigError(
        f"the action space is {space}. Actions can be Discrete, MultiDiscrete, MultiBinary or Box; "
        "convert others with an action wrapper.",
        "env",
    )
