"""Measures of how new a step's outcome is, in NumPy."""

import numpy as np

_ROUNDING = 1e-3  # the share of an error that may change though the observation has not
_TINY = 1e-20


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


def lasting_error(error: np.ndarray, next_error: np.ndarray) -> np.ndarray:
    """The size of each successor's error, `[..., d]`, times `max(cos, 0)²` of its angle to the step's own.

    In an unfamiliar place one step errs much as the one before did. Fresh noise makes errors that are as large but
    unrelated, so it earns next to nothing. Nor does a step that changes nothing, or on a grid, where neighbours' errors
    have little in common, standing still would pay best.
    """
    size = np.linalg.norm(error, axis=-1)
    next_size = np.linalg.norm(next_error, axis=-1)
    cosine = (error * next_error).sum(-1) / (size * next_size + _TINY)
    moved = np.linalg.norm(next_error - error, axis=-1) > _ROUNDING * size
    return moved * np.maximum(cosine, 0) ** 2 * next_size


def beyond_the_usual(bonus: np.ndarray, age: np.ndarray, least_spread: float) -> np.ndarray:
    """Each bonus less that of other steps at its age, in standard deviations. The arrays are `[n]`.

    A bonus that is always positive pays the agent to put off the episode's end, even a goal. Less its mean, it would
    pay for ending an episode once that has grown stale. Less a curve that is fitted to the age, the rest of an episode
    is worth nothing on average, wherever it is cut.
    """
    if not len(age):
        return bonus
    age = age.astype(np.float64)
    curves = np.stack([np.ones(len(age)), np.log(age), age**-0.5, 1 / age], -1)
    fit, *_ = np.linalg.lstsq(curves, bonus)
    surplus = bonus - curves @ fit
    return surplus / max(surplus.std(), least_spread)
