"""Telling whether a policy has stopped responding to what it observes, from the modes of its actions."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from ray_rl.core import Episode, tree
from ray_rl.env_runners.sampling.tally import Modes, Tally
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.action_spaces import NestedActions
from ray_rl.modules.spaces.actions import Actions, BoxActions, is_bounded
from ray_rl.modules.spaces.masks import choices_of
from ray_rl.training.diagnosis.returns import Beginning

# These are in the units of a stored action, in which a Box runs from -1 to 1 and two choices differ by 1 or more.
_LEAST_SPREAD = 0.01  # a smaller standard deviation of the modes is no response
_CLEAR_SPREAD = 0.05  # a larger one is a response, whatever the noise. Between the two, it is if over half the noise
_STILL_EXPLORING = 0.15  # the mean distance from the mode to the action that is taken
_NEAR = 0.1  # to a bound, or to 0
_SATURATED = 0.9  # the modes' root mean square

_ENTROPY_LEFT = 0.03  # the share of the most that choices can have, or a Gaussian's standard deviation
_PATIENCE = 5  # tallies in a row
_EPISODES_OF_EACH_ENV = 2  # so that one of them was seen from start to end
_SHORTER = 0.9  # than the first episodes
_SHORTFALL = 0.1  # from the highest reward


class Settling:
    """Pools a policy's tallies for as long as some entry of its action stays the same in them all.

    That is no fault where there is nothing to respond to: with one observation, or episodes of one step. Nor is it
    where the action is evidently right, since it ends episodes sooner for a better return, or keeps earning the highest
    reward. A good controller may also hold a few of its many joints at a bound.
    """

    def __init__(self, actions: Actions, envs: int) -> None:
        self._actions = actions
        self._episodes_needed = _EPISODES_OF_EACH_ENV * envs
        self._first_reward: float | None = None  # the mean, before anything was learned
        self._highest_reward = -math.inf
        self._restart()

    def _restart(self) -> None:
        self._pooled: Tally | None = None
        self._tallies = 0
        self._episodes = 0
        self._env_steps = 0  # of those episodes

    def add(self, tally: Tally | None, episodes: Sequence[Episode], beginning: Beginning) -> str | None:
        """What the policy does, if it has settled and should not have."""
        self._episodes += len(episodes)
        self._env_steps += sum(episode.length for episode in episodes)
        if not tally:
            return None
        if self._first_reward is None:
            self._first_reward = tally.reward_total / tally.steps
        self._highest_reward = max(self._highest_reward, float(tally.rewards.high))
        pooled = self._pooled + tally if self._pooled else tally
        if not _settled_entries(pooled.modes).any():
            self._restart()
            return None
        self._pooled = pooled
        self._tallies += 1
        if self._tallies < _PATIENCE or self._episodes < self._episodes_needed:
            return None
        said = None
        if not self._is_right(pooled, beginning):
            said = self._description(pooled.modes, beginning)
        self._restart()
        return said

    def _is_right(self, pooled: Tally, beginning: Beginning) -> bool:
        if not pooled.observations_vary or pooled.endings == pooled.steps:
            return True
        if beginning.improved and self._env_steps / self._episodes < _SHORTER * beginning.mean_length:
            return True
        # Doing nothing avoids every cost, so it earns the highest reward in any env whose prize has yet to be found.
        floor = 0.0 if self._does_nothing(pooled.modes) else self._first_reward
        assert floor is not None
        shortfall = self._highest_reward - pooled.reward_total / pooled.steps
        return shortfall < _SHORTFALL * (self._highest_reward - floor)

    def _does_nothing(self, modes: Modes) -> bool:
        action = self._mean_action(modes)
        if isinstance(self._actions, BoxActions):
            return bool((np.abs(action).ravel() <= _NEAR * self._actions.scale).all())
        return not any(np.any(part) for part in tree.leaves(action))

    def _mean_action(self, modes: Modes) -> Any:
        """In the env's units, and no more precise than a settled action is."""
        unit = 1 if np.issubdtype(self._actions.dtype, np.integer) else _CLEAR_SPREAD
        mean = np.asarray(np.rint(modes.total / modes.steps / unit) * unit)
        return self._actions.to_env(mean[None].astype(self._actions.dtype))[0]

    def _description(self, modes: Modes, beginning: Beginning) -> str | None:
        actions = self._actions
        settled = _settled_entries(modes)
        action = self._mean_action(modes)
        if settled.all():
            about = "about " if isinstance(actions, BoxActions) else ""
            return f"has settled on one action, {about}{action_text(action)}"
        if not isinstance(actions, BoxActions):
            return None
        distances = np.abs(modes.total / modes.steps - np.array(actions.stored_bounds))
        stuck = np.flatnonzero(settled & (distances.min(0) < _NEAR) & (actions.scale > 0))
        if not len(stuck) or (beginning.improved and 2 * len(stuck) < len(settled)):
            return None
        bounds = np.choose(distances.argmin(0), actions.bounds)
        held = ", ".join(f"entry {index} at {bounds[index]:g}" for index in stuck)
        return f"keeps part of its action at a bound ({textwrap.shorten(held, 80, placeholder=' ...')})"


def _settled_entries(modes: Modes) -> np.ndarray:
    if not modes.steps:
        return np.zeros(1, bool)
    variance = modes.squares / modes.steps - np.square(modes.total / modes.steps)
    noise = modes.noise / modes.steps
    least_response = np.clip(noise / 2, _LEAST_SPREAD, _CLEAR_SPREAD)
    return np.atleast_1d((variance < np.square(least_response)) & (noise < _STILL_EXPLORING))


def is_saturated(module_spec: ModuleSpec, modes: Modes) -> bool:
    return is_bounded(module_spec.action_space) and math.sqrt(modes.squares.mean() / modes.steps) > _SATURATED


def has_collapsed(module_spec: ModuleSpec, entropy: float) -> bool:
    if module_spec.action_mask or not module_spec.heads.on_policy:  # a mask may leave it no choice
        return False
    return entropy < _collapsed_entropy(module_spec.actions)


def _collapsed_entropy(actions: Actions) -> float:
    if isinstance(actions, NestedActions):
        return sum(map(_collapsed_entropy, actions.parts.values()))
    width = actions.feature_size
    if isinstance(actions, BoxActions):
        return width * math.log(_ENTROPY_LEFT * math.sqrt(2 * math.pi * math.e))
    return _ENTROPY_LEFT * sum(map(math.log, choices_of(actions.space) or [2] * width))


def action_text(action: Any) -> str:
    """An env's action, short enough for a sentence."""
    if isinstance(action, dict):
        text = "{" + ", ".join(f"{key}: {action_text(part)}" for key, part in action.items()) + "}"
    elif isinstance(action, tuple):
        text = "(" + ", ".join(map(action_text, action)) + ")"
    else:
        entries = [f"{value + 0.0:.4g}" if abs(value) < 1000 else f"{value:.0f}" for value in np.ravel(action)]
        if len(entries) == 1:
            return entries[0]
        if len(set(entries)) == 1:
            return f"{entries[0]} in each entry"
        text = "[" + ", ".join(entries) + "]"
    return textwrap.shorten(text, 80, placeholder=" ...")
