"""How likely an exploring policy was to draw the actions that it drew.

A choice has a probability. A Box has a density, in the env's units, of the draw before any clipping or rounding.
"""

import math
from typing import Any

import numpy as np

from ray_rl.backends import NUMPY
from ray_rl.modules.exploration import Explorer
from ray_rl.modules.spaces import actions as kinds
from ray_rl.modules.spaces.action_spaces import NestedActions
from ray_rl.modules.spaces.actions import UNIFORM_EXPLORATION, Actions
from ray_rl.modules.spaces.distributions import Gaussian, SquashedGaussian
from ray_rl.modules.spaces.masks import ILLEGAL
from ray_rl.modules.spaces.segments import segments


class TellingExplorer(Explorer):
    """An explorer that can tell the log-probabilities of its last actions."""

    def choose(self, inputs: np.ndarray, noise: np.ndarray, first: np.ndarray, lanes: Any = None) -> np.ndarray:
        action = super().choose(inputs, noise, first, lanes)
        self._last = inputs, noise, action
        return action

    def last_logp(self) -> np.ndarray:
        inputs, noise, action = self._last
        return drawn_logp(self._actions, inputs, noise, action, self._policy.exploration, self._spec.temperature)


def drawn_logp(
    actions: Actions,
    inputs: np.ndarray,
    noise: np.ndarray | None,
    action: np.ndarray,
    level: float = 0.0,
    temperature: float | None = None,
) -> np.ndarray:
    """`[n]`, for the stored actions that `actions.choose(inputs, noise, level)` gave."""
    if isinstance(actions, kinds.EpsilonGreedy):
        return _epsilon_greedy(actions, inputs, action, min(level, 1.0), temperature)
    if noise is None:
        noise = np.zeros_like(actions.noise(np.random.default_rng(0), len(inputs)))
    if isinstance(actions, NestedActions):
        logp = np.zeros(len(inputs))
        for group in actions.groups.all:
            shares = group.inputs(NUMPY, inputs), group.features(NUMPY, noise), group.stored(NUMPY, action)
            logp += drawn_logp(group.actions, *shares)
        return logp
    if isinstance(actions, kinds.BoxActions):
        log_scale = np.log(np.where(actions.scale, actions.scale, 1.0)).sum()
        return _stored_density(actions, inputs, noise, action, level) - log_scale
    return actions.distribution(NUMPY, inputs).logp(action)


def _stored_density(
    actions: kinds.BoxActions, inputs: np.ndarray, noise: np.ndarray, action: np.ndarray, level: float
) -> np.ndarray:
    size = actions.feature_size
    if isinstance(actions, kinds.SquashedActions):
        _, logp = SquashedGaussian(NUMPY, inputs).action_and_logp(noise)
        return logp - size * math.log1p(actions.overshoot)
    if not isinstance(actions, kinds.DeterministicActions):
        return actions.distribution(NUMPY, inputs).logp(action)
    if level == UNIFORM_EXPLORATION:
        return np.full(len(inputs), -size * math.log(2))
    if not level:  # nothing was drawn, so there is no density
        return np.full(len(inputs), np.nan)
    standard = Gaussian(NUMPY, np.zeros(2 * size))
    return standard.logp(noise[..., 0]) - size * math.log(level)  # drifting noise's is that of its fresh part


def _epsilon_greedy(
    actions: Actions, inputs: np.ndarray, action: np.ndarray, epsilon: float, temperature: float | None
) -> np.ndarray:
    """For each entry, `ε / legal choices + (1 - ε) p`, where `p` is 1 for the best choice, or else a softmax of Q."""
    logp = np.zeros(len(inputs))
    entries = segments(actions.choices)
    taken = entries.tables(NUMPY, actions.features(action))
    for values, one_hot in zip(entries.tables(NUMPY, inputs), taken, strict=True):
        legal = values > ILLEGAL
        if temperature:
            scores = np.where(legal, values / (temperature * len(actions.choices)), -np.inf)
            preferred = np.exp(NUMPY.log_softmax(scores))
        else:
            preferred = NUMPY.one_hot(values.argmax(-1), values.shape[-1])
        logp += np.log(epsilon / legal.sum(-1) + (1 - epsilon) * (preferred * one_hot).sum(-1)).sum(-1)
    return logp
