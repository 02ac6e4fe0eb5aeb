"""A dataset's episodes in a policy's terms: an endless shuffled stream to learn from, and some that are held out."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ray_rl.backends import NUMPY
from ray_rl.config.spaces import real_bounds, subspaces
from ray_rl.core.errors import ConfigError, EnvFault, summary
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.spaces.masks import ILLEGAL, MASK, choices_of
from ray_rl.modules.spaces.observations import Columns
from ray_rl.storage.datasets import Dataset, RecordedEpisode, Split

_FORBIDDEN = "the action is one that its mask forbids. If the masks are only advice, record the dataset without them"
_GOES_ON = "the episode is marked as ended here, but has more steps. Store each episode by itself"
_WIDTHS_BEYOND = 5


@dataclass(frozen=True)
class DatasetSpec:
    source: Dataset  # it is open, so only the driver can read it
    fingerprint: str  # of its contents
    steps: int
    split: Split
    buffer_steps: int  # that are read and shuffled together
    kept_steps: int  # that stay in memory once they have been read
    needs_values: bool


class StoredEpisode(NamedTuple):
    """An episode of `n` steps, as a fragment has them."""

    obs: Columns  # [n + 1, ...]
    action: np.ndarray  # [n, ...]
    reward: np.ndarray  # [n], as are the two flags
    terminated: np.ndarray
    truncated: np.ndarray


class EpisodeStream:
    """Each pass through the episodes has its own order, so a place in the stream is just a count of episodes.

    The first episodes that are read stay in memory, which saves reading a small dataset again and again.
    """

    def __init__(self, spec: DatasetSpec, policy: BatchPolicy, seed: int) -> None:
        self._dataset = spec.source
        self._policy = policy
        self._seed = seed
        self._split = spec.split
        self._kept: dict[int, StoredEpisode] = {}
        self._room = spec.kept_steps

    def from_place(self, place: int) -> Iterator[StoredEpisode]:
        first_pass, start = divmod(place, len(self._split.learned))
        for number in count(first_pass):
            order = self._split.order(self._seed, number)
            yield from self._episodes(order[start:])
            start = 0

    def held_out(self) -> Iterator[StoredEpisode]:
        return self._episodes(self._split.held_out)

    def sample(self, steps: int) -> Iterator[StoredEpisode]:
        """Every episode if they have no more than so many steps, and otherwise a share of them, drawn at random."""
        dataset = self._dataset
        wanted = math.ceil(dataset.episodes * min(steps / dataset.steps, 1))
        return self._episodes(np.sort(np.random.default_rng(0).choice(dataset.episodes, wanted, replace=False)))

    def _episodes(self, indices: Iterable[int]) -> Iterator[StoredEpisode]:
        for index in map(int, indices):
            episode = self._kept.get(index) or stored_episode(self._dataset, index, self._policy)
            if index not in self._kept and len(episode.reward) <= self._room:
                self._kept[index] = episode
                self._room -= len(episode.reward)
            yield episode


def stored_episode(
    dataset: Dataset, index: int, policy: BatchPolicy, recorded: RecordedEpisode | None = None
) -> StoredEpisode:
    """An episode, checked, as this policy reads it. A caller that has read it already gives it as `recorded`."""
    recorded = recorded or dataset.episode(index)
    try:
        return _converted(recorded, policy)
    except EnvFault as fault:
        raise ConfigError(f"{dataset.place(index, fault.index)}: {fault}.", "input") from None
    except (ValueError, TypeError, LookupError) as error:
        place = f"the dataset {dataset.name}, episode {index}"
        raise ConfigError(f"{place}: its arrays do not fit its spaces. {summary(error)}", "input") from error


def _converted(recorded: RecordedEpisode, policy: BatchPolicy) -> StoredEpisode:
    actions = policy.module_spec.actions
    steps = len(recorded.rewards)
    obs = policy.stack(recorded.observations, recorded.masks)
    _require(np.isfinite(recorded.rewards), "the reward is NaN or infinite")
    _require(_fits(actions.space, recorded.actions), f"the action is not in {actions.space}")
    _require(~(recorded.terminated | recorded.truncated)[:-1], _GOES_ON)
    if MASK in obs:
        logits = actions.masked(NUMPY, np.zeros((steps, actions.dist_size), np.float32), obs[MASK][:-1])
        forbidden = (logits == ILLEGAL) & (actions.certain(recorded.actions) == 0)
        _require(~forbidden.any(1), _FORBIDDEN)
    truncated = recorded.truncated.copy()
    if not recorded.terminated[-1]:  # the recording was cut off
        truncated[-1] = True
    action = actions.from_env(recorded.actions)
    return StoredEpisode(obs, action, recorded.rewards.astype(np.float32), recorded.terminated, truncated)


def _fits(space: Any, actions: Sequence[Any]) -> np.ndarray:
    """Whether each action could be the policy's.

    A Box action may lie beyond its bounds, as a Gaussian's sample may. One that is far beyond them is in other units.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = []
        for key, part in subspaces(space).items():
            parts.append(_fits(part, [action[key] for action in actions]))
        return reduce(np.logical_and, parts)
    values = np.reshape(actions, (len(actions), math.prod(space.shape)))
    if isinstance(space, spaces.Box):
        low, high = map(np.ravel, real_bounds(space))
        slack = _WIDTHS_BEYOND * (high - low)
        return np.all(np.isfinite(values) & (values >= low - slack) & (values <= high + slack), axis=1)
    offsets = values - np.ravel(getattr(space, "start", 0))
    choices = choices_of(space) or 2  # a MultiBinary's entries have two
    return ((offsets >= 0) & (offsets < choices) & (offsets % 1 == 0)).all(1)


def _require(holds: np.ndarray, problem: str) -> None:
    if not holds.all():
        raise EnvFault(int(holds.argmin()), problem)
