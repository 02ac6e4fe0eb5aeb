"""Curiosity: a bonus for reaching what is new, in two terms (compare Henaff et al. 2023).

New to the episode: the elliptical bonus of Henaff et al. 2022. It compares observations by features that are trained to
tell which action led from one to the next (Pathak et al. 2017), so what the agent cannot affect counts for little.
Only runners see an episode in order, so they compute it.

Rare in the run: the error of a network that learns to copy a random one (Burda et al. 2019), as far as that error lasts
from one step to the next. Without this term, a body that has swept what it knows has no reason to go further.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ray_rl.algorithms.base import SCALED_BONUS, Extension
from ray_rl.algorithms.networks import Networks
from ray_rl.algorithms.novelty import beyond_the_usual, elliptical_bonuses, lasting_error
from ray_rl.algorithms.parts import Coefficient, DenseNetwork, ObservationNetwork, Parts, Variables
from ray_rl.algorithms.update import Update
from ray_rl.backends import NUMPY, Array, Backend
from ray_rl.core import Episode, Metrics, Tree, tree
from ray_rl.core.columns import ExtraColumn, FinishedSteps, FromFragment
from ray_rl.core.fragment import concatenate
from ray_rl.modules.layers.layer_norm import layer_norm, layer_norm_weights
from ray_rl.modules.spaces.action_spaces import actions_for, boxes_in
from ray_rl.modules.spaces.actions import Actions

# Columns
BONUS = "curiosity_bonus"
RARITY = "curiosity_rarity"
_ERROR = "curiosity_error"
_AGE = "curiosity_age"
_LESSON = "curiosity_lesson"  # what the loss reads

# Parts
SHARE = "curiosity_share"  # of `coeff`, which has not yet faded
_FEATURES = "curiosity_features"
_INVERSE = "curiosity_inverse"
_RANDOM = "curiosity_random"
_COPY = "curiosity_copy"
_LAST = "curiosity_last_episode"

_SIZE = 32  # of each network's outputs
_HIDDENS = (64,)
_RIDGE = 0.1  # for features of unit length
# Terms that differ by less than these are not magnified any further.
_LEAST_BONUS = 0.01
_LEAST_RARITY = 0.5  # of the copy's mean error
_HIGHEST_GAMMA = 0.999
_TRAINED_STEPS = 64  # the networks learn from every few steps of a batch, but from at least this many
_WIDEST_STRIDE = 4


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


class _Rarity(FromFragment):
    parts = (_RANDOM, _COPY)
    traced = True

    def compute(self, finished: FinishedSteps, state: Tree) -> np.ndarray:
        return lasting_error(*_errors(finished))


class _Error(FromFragment):
    """The size of the copy's whole error after each step, whether it lasts or not."""

    parts = (_RANDOM, _COPY)

    def compute(self, finished: FinishedSteps, state: Tree) -> np.ndarray:
        return np.linalg.norm(_errors(finished)[1], axis=-1)


def _errors(finished: FinishedSteps) -> np.ndarray:
    """The copy's, before and after each step."""
    return np.subtract(finished.outputs(_RANDOM), finished.outputs(_COPY))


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


class _Terms(NamedTuple):
    """What the learner knows of each step's novelty, `[t, b]`."""

    bonus: np.ndarray
    rarity: np.ndarray
    error: np.ndarray
    has_rarity: np.ndarray | bool
    duration: np.ndarray | float  # in the env steps that it stands for, discounted
    next_obs: Tree
    followed: np.ndarray  # whether `next_obs` is the step's successor


def _fresh_terms(steps: Mapping[str, Tree]) -> _Terms:
    followed = np.zeros_like(steps["valid"])
    followed[:-1] = steps["valid"][1:] & ~steps["first"][1:]
    return _Terms(
        bonus=steps["extra"][BONUS],
        rarity=steps["extra"][RARITY],
        error=steps["extra"][_ERROR],
        has_rarity=True,
        duration=1.0,
        next_obs=tree.apply(lambda x: np.roll(x, -1, 0), steps["inputs"]["obs"]),
        followed=followed,
    )


def _replayed_terms(batch: Mapping[str, Tree], networks: Networks, gamma: float) -> _Terms:
    """What was new to its episode stays so. What was rare when it was stored may be common by now."""
    duration = np.cumsum(gamma ** np.arange(batch["span"].max()))[batch["span"] - 1]
    next_obs = batch["next_inputs"]["obs"]
    both = {"obs": concatenate([batch["inputs"]["obs"], next_obs])}
    error, next_error = np.split(networks.outputs(_RANDOM, both) - networks.outputs(_COPY, both), 2)
    followed = batch["discount"] > 0
    return _Terms(
        bonus=batch["summed"][BONUS] / duration,
        rarity=lasting_error(error, next_error),
        error=np.linalg.norm(next_error, axis=-1),
        has_rarity=followed,
        duration=duration,
        next_obs=next_obs,
        followed=followed,
    )


class Curiosity(Extension):
    reports = (BONUS, RARITY, "curiosity_loss")

    def parts(self, action_space: Any) -> Parts:
        widest = actions_for(action_space, "sampled" if boxes_in(action_space) else "greedy")
        return {
            _FEATURES: ObservationNetwork(_SIZE, hiddens=_HIDDENS),
            _INVERSE: DenseNetwork(2 * _SIZE, widest.feature_size, hiddens=_HIDDENS),
            _RANDOM: ObservationNetwork(_SIZE, hiddens=_HIDDENS, lr=None),
            _COPY: ObservationNetwork(_SIZE, hiddens=_HIDDENS),
            SHARE: Coefficient(1.0),
            _LAST: Variables({"outcome": np.zeros(2)}, lr=None),
        }

    def extra_columns(self) -> dict[str, ExtraColumn]:
        return {BONUS: _Bonus(), RARITY: _Rarity(), _ERROR: _Error(), _AGE: _Age()}

    def summed_columns(self) -> Collection[str]:
        return (BONUS,)

    def annotate(self, steps: Mapping[str, Tree], networks: Networks) -> dict[str, Tree]:
        """The bonus to learn from, and what the loss needs.

        Scaled returns vary by about 1. So does the discounted sum of independent terms that each vary by `√(1 - γ²)`.
        """
        gamma = self.settings.gamma
        terms = _replayed_terms(steps, networks, gamma) if "span" in steps else _fresh_terms(steps)
        age = steps["extra"][_AGE]
        valid = steps["valid"]
        rated = valid & terms.has_rarity
        surplus = np.zeros(valid.shape)
        surplus[valid] += beyond_the_usual(terms.bonus[valid], age[valid], _LEAST_BONUS)
        if terms.rarity[rated].any():
            least_rarity = _LEAST_RARITY * terms.error[rated].mean()
            surplus[rated] += beyond_the_usual(terms.rarity[rated], age[rated], least_rarity)

        weight = self.settings.curiosity.coeff * networks.coefficients[SHARE]
        size = weight * math.sqrt(1 - min(gamma, _HIGHEST_GAMMA) ** 2)
        scaled = (size * terms.duration * surplus).astype(np.float32)
        lesson = {"next_obs": terms.next_obs, "action": steps["action"], "followed": terms.followed}
        return {SCALED_BONUS: steps.get(SCALED_BONUS, 0) + scaled, _LESSON: lesson}

    def prepare(self, batch: Mapping[str, Tree], actions: Actions, rng: np.random.Generator) -> dict[str, Tree]:
        """Each action as numbers to predict: its choices one-hot, and its Box entries."""
        action = batch[_LESSON]["action"]
        encoded = actions.features(action.reshape(-1, *action.shape[2:])).reshape(*action.shape[:2], -1)
        return {_LESSON: batch[_LESSON] | {"action": encoded}}

    def loss(self, update: Update) -> dict[str, Array]:
        """The squared error of the action that is inferred from the features before and after it, and the copy's."""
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
        inverse_loss = _mean(ops, ops.sum(error * error, -1), counted)

        miss = update.parts[_COPY].of(obs) - update.parts[_RANDOM].of(obs)
        copy_loss = _mean(ops, ops.sum(miss * miss, -1) / _SIZE, valid)
        means = {name: update.mean(batch["extra"][name]) for name in (BONUS, RARITY)}
        return {"total_loss": inverse_loss + copy_loss, "curiosity_loss": inverse_loss + copy_loss, **means}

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
        return {SHARE: values[SHARE] * 0.5 ** (teaching / half_life), _LAST: {"outcome": outcomes[-1]}}


def _mean(ops: Backend, x: Array, counted: Array) -> Array:
    return ops.sum(x * counted) / ops.maximum(ops.sum(counted), 1.0)


def _outcome(episode: Episode) -> tuple[float, int]:
    """A sum of its returns, and its length if it had any. Each has its own weight, since a win and a loss cancel."""
    returns = [own for name in sorted(episode.policy_returns) for own in episode.policy_returns[name]]
    weighted = sum(place * own for place, own in enumerate(returns, 1))
    return weighted, episode.length if any(returns) else 0
