"""The ways to explore that keep something from one step to the next, or that change a policy's weights."""

import math
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from ray_rl.backends import NUMPY
from ray_rl.config.values import Schedule
from ray_rl.core import Fragment, Tree, Weights, tree
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.layers import noisy
from ray_rl.modules.spaces.action_spaces import leaves_of
from ray_rl.modules.spaces.actions import UNIFORM_EXPLORATION, Actions, EpsilonGreedy
from ray_rl.modules.spaces.distributions import Categorical

_ADAPTATION = 1.01
_LEAST_LEVEL = 0.05  # parameter noise goes on exploring this much when the noise on actions is less
_STEPS_TO_COMPARE = 64


@dataclass(frozen=True)
class ExplorationSpec:
    ou_theta: float | None = None  # for a deterministic policy
    temperature: float | None = None  # for a greedy one
    parameter_noise: float | None = None  # the first standard deviation
    correlation: Schedule = 0.0  # of a sampled policy's Gaussian noise. Its current value comes with the weights


class Explorer:
    """How one policy explores in one runner."""

    def __init__(self, policy: BatchPolicy, spec: ExplorationSpec) -> None:
        self._policy = policy
        self._spec = spec
        self._actions = policy.module_spec.actions
        self._drift = np.zeros((0, self._actions.feature_size), np.float32)  # each lane's last noise
        self._is_gaussian = _gaussian_entries(self._actions)
        self.stddev = spec.parameter_noise or 0.0
        self._perturbation: dict[str, np.ndarray] = {}

    def choose(self, inputs: np.ndarray, noise: np.ndarray, first: np.ndarray, lanes: Any = None) -> np.ndarray:
        """An action for each of these lanes, or of all. `first` flags those whose episodes have just begun."""
        if self._spec.ou_theta is not None:  # Uhlenbeck and Ornstein 1930, as used by Lillicrap et al. 2016
            lanes = self._lanes(lanes, len(inputs))
            carried = np.where(first[:, None], 0, (1 - self._spec.ou_theta) * self._drift[lanes])
            self._drift[lanes] = carried + noise[..., 0]
            noise = np.stack([self._drift[lanes], noise[..., 1]], -1)
        if self._spec.correlation and self._policy.exploration:
            noise = self._correlated(noise, first, self._lanes(lanes, len(inputs)))
        if self._spec.temperature:
            assert isinstance(self._actions, EpsilonGreedy)
            inputs = self._actions.softened(inputs, noise, self._spec.temperature)
        return self._actions.choose(inputs, noise, self._policy.exploration)

    def _correlated(self, noise: np.ndarray, first: np.ndarray, lanes: Any) -> np.ndarray:
        """`z = c z_before + √(1 - c²) noise`, which is still standard normal (Korenkevych et al. 2019).

        So each step's action has the policy's own distribution, but an episode's steps push the same way for a while.
        """
        correlation = self._policy.exploration
        mixed = correlation * self._drift[lanes] + math.sqrt(1 - correlation**2) * noise
        noise = np.where(self._is_gaussian & ~first[:, None], mixed, noise)
        self._drift[lanes] = noise
        return noise

    def _lanes(self, lanes: Any, count: int) -> Any:
        """These lanes, or the first `count`, with room made for their noise."""
        needed = count if lanes is None else max(lanes) + 1
        missing = needed - len(self._drift)
        if missing > 0:
            self._drift = np.pad(self._drift, [(0, missing), (0, 0)])
        return slice(count) if lanes is None else lanes

    def load(self, weights: Weights, rng: np.random.Generator) -> None:
        """Give the policy these weights, with any noise on them."""
        self._clean = weights
        arrays = weights.arrays
        if self._policy.module_spec.heads.weight_noise:
            shapes = {name: array.shape for name, array in arrays.items()}
            arrays = noisy.with_noise(arrays, noisy.draw_noise(shapes, rng))
        if self.stddev:
            if not self._perturbation:
                for name, array in arrays.items():
                    if name.startswith("weights/") and not name.startswith("weights/critic/"):
                        noise = rng.standard_normal(array.shape, np.float32)
                        self._perturbation[name] = np.float32(self.stddev) * noise
            arrays = arrays | {name: arrays[name] + noise for name, noise in self._perturbation.items()}
        self._noisy = replace(weights, arrays=arrays)
        self._policy.load(self._noisy)

    def adapt(self, fragment: Fragment) -> None:
        """Once an episode has ended, scale the parameter noise towards its target, and have it drawn again.

        As in Plappert et al. 2018, the target is the change to the actions that the noise on them makes.
        """
        steps = fragment.steps
        level = self._policy.exploration
        if not self.stddev:
            return
        ended = (steps["terminated"] | steps["truncated"]) & steps["valid"]
        if not ended.any():
            return
        self._perturbation = {}
        if level == UNIFORM_EXPLORATION:
            return
        chosen = tuple(np.resize(indices, _STEPS_TO_COMPARE) for indices in np.nonzero(steps["valid"]))
        previous = tree.select(steps["inputs"], chosen)
        state = tree.select(fragment.states, steps["state_row"][chosen])
        obs = previous.pop("obs")
        clean = self._distribution_inputs(self._clean, obs, previous, state)
        perturbed = self._distribution_inputs(self._noisy, obs, previous, state)
        level = max(level, _LEAST_LEVEL)
        if self._policy.module_spec.heads.policy == "greedy":
            branches = self._policy.network.branches
            before, after = (Categorical(NUMPY, branches.scores(NUMPY, inputs)) for inputs in (clean, perturbed))
            distance = float(before.kl(after).mean())
            target = fmean(-math.log(1 - level + level / size) for size in branches.sizes)
        else:
            change = self._actions.choose(clean, None) - self._actions.choose(perturbed, None)
            distance = np.sqrt(np.square(change).mean())
            target = level
        self.stddev *= _ADAPTATION if distance < target else 1 / _ADAPTATION

    def _distribution_inputs(self, weights: Weights, obs: Tree, previous: Tree, state: Tree) -> np.ndarray:
        """The policy is left with these weights."""
        self._policy.load(weights)
        outputs, _ = self._policy.forward(obs, previous, state)
        return np.array(outputs["action_dist_inputs"])


def _gaussian_entries(actions: Actions) -> np.ndarray:
    """A flag for each entry of a sampled policy's noise."""
    return np.concatenate([np.full(leaf.feature_size, leaf.gaussian_size > 0) for leaf in leaves_of(actions)])
