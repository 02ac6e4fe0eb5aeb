"""Curiosity: a bonus for reaching what is new to the episode, by elliptical episodic bonuses (Henaff et al. 2022).

Observations are compared by features that are trained to tell which action led from one to the next (Pathak et al.
2017). So what the agent cannot affect, such as noise, soon counts for nothing. Runners compute each step's bonus, since
only they see an episode in order. The learner weighs it against the env's rewards.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ray_rl.algorithms.base import SCALED_BONUS, Extension
from ray_rl.algorithms.networks import Networks
from ray_rl.algorithms.parts import Coefficient, DenseNetwork, ObservationNetwork, Parts, Variables
from ray_rl.algorithms.update import Update
from ray_rl.backends import NUMPY, Array, Backend
from ray_rl.core import Episode, Metrics, Tree, tree
from ray_rl.core.columns import ExtraColumn, FinishedSteps, FromFragment
from ray_rl.modules.layers.layer_norm import layer_norm, layer_norm_weights
from ray_rl.modules.spaces.action_spaces import actions_for, boxes_in
from ray_rl.modules.spaces.actions import Actions

# Columns
BONUS = "curiosity_bonus"
_AGE = "curiosity_age"
_LESSON = "curiosity_lesson"  # what the loss reads

# Parts
WEIGHT = "curiosity_weight"
_FEATURES = "curiosity_features"
_INVERSE = "curiosity_inverse"
_LAST = "curiosity_last_episode"

_SIZE = 32  # of the features
_HIDDENS = (64,)
_RIDGE = 0.1  # for features of unit length
_LEAST_SPREAD = 0.01  # bonuses that differ by less are not magnified any further
_HIGHEST_GAMMA = 0.999
_TRAINED_STEPS = 64  # the features learn from every few steps of a batch, but from at least this many
_WIDEST_STRIDE = 4


def elliptical_bonuses(
    features: np.ndarray, next_features: np.ndarray, first: np.ndarray, inverse: np.ndarray, ridge: float
) -> np.ndarray:
    """How far each step's successor `φ` lies outside what its episode has seen, from 0 to 1:

    bonus = q / (1 + q),    where q = φᵀ C⁻¹ φ    and    C = ridge I + Σ φᵢ φᵢᵀ over the episode's observations so far

    For one-hot features that is about one over the number of visits, this one included. The features are
    `[T, lanes, d]`. `inverse` has each lane's `C⁻¹`, which is kept up in place by the Sherman-Morrison formula.
    """
    bonuses = np.empty(first.shape)
    for t, following in enumerate(next_features):
        for lane in np.flatnonzero(first[t]):
            start = features[t, lane]
            inverse[lane] = (np.eye(len(start)) - np.outer(start, start) / (ridge + start @ start)) / ridge
        solved = (inverse @ following[..., None])[..., 0]
        distance = (solved * following).sum(-1)
        inverse -= np.einsum("li,lj->lij", solved, solved / (1 + distance[:, None]))
        bonuses[t] = distance / (1 + distance)
    return bonuses


def beyond_the_usual(bonus: np.ndarray, age: np.ndarray) -> np.ndarray:
    """Each bonus less that of other steps at its age, in standard deviations. The arrays are `[n]`.

    A bonus that is always positive pays the agent to put off the episode's end, even a goal. Less its mean, it would
    pay for ending an episode once that has grown stale. Less a curve that is fitted to the age, the rest of an episode
    is worth nothing on average, wherever it is cut.
    """
    age = age.astype(np.float64)
    curves = np.stack([np.ones(len(age)), np.log(age), age**-0.5, 1 / age], -1)
    fit, *_ = np.linalg.lstsq(curves, bonus)
    surplus = bonus - curves @ fit
    return surplus / max(surplus.std(), _LEAST_SPREAD)


def _normalised(ops: Backend, features: Array) -> Array:
    return layer_norm(ops, tree.apply(ops.asarray, layer_norm_weights(_SIZE)), features)


class _Bonus(FromFragment):
    parts = (_FEATURES,)
    traced = True

    def initial_state(self) -> Tree:
        return {"inverse": np.eye(_SIZE) / _RIDGE}  # float32's rounding would outgrow it in a very long episode

    def compute(self, finished: FinishedSteps, state: Tree) -> np.ndarray:
        valid = finished.steps["valid"]
        features = _normalised(NUMPY, np.stack(finished.outputs(_FEATURES))).astype(np.float64)
        now, following = features * valid[..., None] / math.sqrt(_SIZE)
        return elliptical_bonuses(now, following, finished.steps["first"] & valid, state["inverse"], _RIDGE)


class _Age(FromFragment):
    """The number of each step in its episode, from 1."""

    def initial_state(self) -> Tree:
        return {"age": 0}

    def compute(self, finished: FinishedSteps, state: Tree) -> np.ndarray:
        valid = finished.steps["valid"]
        counts = state["age"] + valid.cumsum(0)
        ages = counts - np.maximum.accumulate(np.where(finished.steps["first"] & valid, counts - 1, 0))
        state["age"][:] = ages[-1]
        return ages


class Curiosity(Extension):
    reports = (BONUS, "curiosity_loss")

    def parts(self, action_space: Any) -> Parts:
        widest = actions_for(action_space, "sampled" if boxes_in(action_space) else "greedy")
        return {
            _FEATURES: ObservationNetwork(_SIZE, hiddens=_HIDDENS),
            _INVERSE: DenseNetwork(2 * _SIZE, widest.feature_size, hiddens=_HIDDENS),
            WEIGHT: Coefficient(self.settings.curiosity.coeff),
            _LAST: Variables({"outcome": np.zeros(2)}, lr=None),
        }

    def extra_columns(self) -> dict[str, ExtraColumn]:
        return {BONUS: _Bonus(), _AGE: _Age()}

    def summed_columns(self) -> Collection[str]:
        return (BONUS,)

    def annotate(self, steps: Mapping[str, Tree], networks: Networks) -> dict[str, Tree]:
        """The bonus to learn from, and what the loss needs.

        Scaled returns vary by about 1. So does the discounted sum of independent terms that each vary by `√(1 - γ²)`.
        """
        gamma = self.settings.gamma
        valid = steps["valid"]
        if "span" in steps:  # from replay, where a step stands for up to `n_step`
            count = np.cumsum(gamma ** np.arange(steps["span"].max()))[steps["span"] - 1]
            bonus = steps["summed"][BONUS] / count
            next_obs = steps["next_inputs"]["obs"]
            followed = steps["discount"] > 0
        else:
            count = np.ones(valid.shape)
            bonus = steps["extra"][BONUS]
            next_obs = tree.apply(lambda x: np.roll(x, -1, 0), steps["inputs"]["obs"])
            followed = np.zeros_like(valid)
            followed[:-1] = valid[1:] & ~steps["first"][1:]

        scaled = np.zeros(valid.shape, np.float32)
        if valid.any():
            size = networks.coefficients[WEIGHT] * math.sqrt(1 - min(gamma, _HIGHEST_GAMMA) ** 2)
            scaled[valid] = size * count[valid] * beyond_the_usual(bonus[valid], steps["extra"][_AGE][valid])
        lesson = {"next_obs": next_obs, "action": steps["action"], "followed": followed}
        return {SCALED_BONUS: steps.get(SCALED_BONUS, 0) + scaled, _LESSON: lesson}

    def prepare(self, batch: Mapping[str, Tree], actions: Actions, rng: np.random.Generator) -> dict[str, Tree]:
        """Each action as numbers to predict: its choices one-hot, and its Box entries."""
        action = batch[_LESSON]["action"]
        encoded = actions.features(action.reshape(-1, *action.shape[2:])).reshape(*action.shape[:2], -1)
        return {_LESSON: batch[_LESSON] | {"action": encoded}}

    def loss(self, update: Update) -> dict[str, Array]:
        """The squared error of the action that is inferred from the features before and after it."""
        ops = update.ops
        batch = update.batch
        stride = min(max(math.prod(update.valid.shape) // _TRAINED_STEPS, 1), _WIDEST_STRIDE)
        trained = slice(update.burn_in, update.burn_in + update.valid.shape[0])
        obs = tree.select(batch["inputs"]["obs"], np.s_[trained, ::stride])
        lesson, valid = tree.select((batch[_LESSON], update.valid), np.s_[:, ::stride])

        features = [_normalised(ops, update.parts[_FEATURES].of(each)) for each in (obs, lesson["next_obs"])]
        inferred = update.parts[_INVERSE](ops.concat(features))
        error = inferred[..., : lesson["action"].shape[-1]] - lesson["action"]
        counted = valid * ops.to_float(lesson["followed"])
        loss = ops.sum(ops.sum(error * error, -1) * counted) / ops.maximum(ops.sum(counted), 1.0)
        return {"total_loss": loss, "curiosity_loss": loss, BONUS: update.mean(batch["extra"][BONUS])}

    def after_episodes(
        self, episodes: Sequence[Episode], metrics: Metrics, values: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The bonus gives way as the env's rewards take over, so that the last policy is one for those alone.

        An episode teaches something if it earned another return than the one before, or the same one sooner or later.
        """
        half_life = self.settings.curiosity.half_life
        if half_life is None:
            return {}
        outcomes = np.array([values[_LAST]["outcome"], *map(_outcome, episodes)], np.float32)
        teaching = np.any(outcomes[1:] != outcomes[:-1], axis=1).sum()
        return {WEIGHT: values[WEIGHT] * 0.5 ** (teaching / half_life), _LAST: {"outcome": outcomes[-1]}}


def _outcome(episode: Episode) -> tuple[float, int]:
    """The size of its returns, which may cancel among agents, and its length if it had any."""
    size = sum(abs(own) for returns in episode.policy_returns.values() for own in returns)
    return size, episode.length if size else 0
