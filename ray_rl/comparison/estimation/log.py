"""The episodes that an estimate rests on, as arrays, with the horizon and the log's own return."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces

from ray_rl.backends import NUMPY
from ray_rl.config.model import ModelSettings
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import concatenate
from ray_rl.env_runners.datasets.episode_stream import stored_episode
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.heads import Heads
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.masks import mask_source
from ray_rl.storage.datasets import Dataset, RecordedEpisode

FEWEST_EPISODES = 5
LONGEST_HORIZON = 2000
_MOST_STEPS = 100_000  # that are fitted
_MOST_WORK = 50_000_000  # steps times the horizon, which is what a fit's time follows
_ENOUGH_EPISODES = 20  # are read, however long they are
_WIDEST = 256  # numbers in an observation or an action
_FOLLOWED = 0.25  # the share of the episodes that must be known up to a horizon that nobody gave
_AT_A_LIMIT = 5  # how many times as many episodes end at a time limit as one step before it


@dataclass(frozen=True)
class Log:
    """Episodes one after another. A *place* is one of their observations, and an episode of `n` steps has `n + 1`."""

    module_spec: ModuleSpec  # of a policy for the log's spaces
    numbers: np.ndarray  # of the episodes, in the dataset
    episodes: Sequence[RecordedEpisode]
    observations: np.ndarray  # [places, width]
    actions: np.ndarray  # [steps, width]
    given_horizon: int | None

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(episode.rewards) for episode in self.episodes])

    @cached_property
    def from_start(self) -> np.ndarray:
        return np.array([episode.from_start for episode in self.episodes])

    @cached_property
    def terminated(self) -> np.ndarray:
        return np.array([episode.terminated[-1] for episode in self.episodes])

    @cached_property
    def timed_out(self) -> np.ndarray:
        """The episodes whose termination is a time limit: it comes to many at the same step, which none gets past.

        Unless the observation has a clock, a fit would take such an end for a risk that every step runs.
        """
        longest = self.lengths.max()
        at_the_limit = self.lengths == longest
        just_before = int(np.sum(self.lengths == longest - 1))
        is_limit = at_the_limit.sum() >= _AT_A_LIMIT * max(just_before, 1)
        return self.terminated & at_the_limit & is_limit

    @cached_property
    def horizon(self) -> int:
        """That which was given, or else the longest episode's length, unless most were cut off before that."""
        if self.given_horizon:
            return self.given_horizon
        lengths = self.lengths[self.from_start]
        known_until = np.where(self.terminated[self.from_start], lengths.max(), lengths)
        return int(np.quantile(known_until, 1 - _FOLLOWED, method="higher"))

    @cached_property
    def finished(self) -> np.ndarray:
        """The episodes whose return up to the horizon is known."""
        return self.terminated | (self.lengths >= self.horizon)

    @cached_property
    def rewards(self) -> np.ndarray:
        return np.concatenate([episode.rewards for episode in self.episodes], dtype=float)

    @cached_property
    def episode_of(self) -> np.ndarray:
        """Each step's episode."""
        return np.repeat(np.arange(len(self.episodes)), self.lengths)

    @cached_property
    def place_of(self) -> np.ndarray:
        """Where each step acted. It led to the next place."""
        return np.arange(len(self.rewards)) + self.episode_of

    @cached_property
    def last_steps(self) -> np.ndarray:
        return self.lengths.cumsum() - 1

    @cached_property
    def first_places(self) -> np.ndarray:
        return self.place_of[self.last_steps - self.lengths + 1]

    @cached_property
    def goes_on(self) -> np.ndarray:
        """The steps after which more could be earned, given the time."""
        goes_on = np.ones(len(self.rewards), bool)
        goes_on[self.last_steps] = ~self.terminated | self.timed_out
        return goes_on

    def pairs(self, places: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """These places' observations, each beside an action."""
        return np.concatenate([self.observations[places], actions], 1)

    @cached_property
    def reward_range(self) -> tuple[float, float]:
        return self.rewards.min(), self.rewards.max()

    @cached_property
    def possible_returns(self) -> tuple[float, float]:
        """The least and the most that the log's rewards could add up to."""
        extremes = np.outer(self.reward_range, [1, self.horizon])
        return float(extremes.min()), float(extremes.max())

    @cached_property
    def returns(self) -> np.ndarray:
        """Each episode's rewards up to the horizon, as far as it went."""
        return np.array([episode.rewards[: self.horizon].sum() for episode in self.episodes], float)

    def own_return(self) -> tuple[float, np.ndarray]:
        """The mean return up to the horizon, and each episode's influence on it.

        A step's mean reward and chance of ending come from the episodes that were followed that far (Kaplan and Meier
        1958), so an unfinished one counts for as long as it lasted. With none of those, this is the plain mean.
        """
        time = self.place_of - self.first_places[self.episode_of]
        counted = self.from_start[self.episode_of] & (time < self.horizon)
        time = time[counted]
        rewards = self.rewards[counted]
        goes_on = self.goes_on[counted]
        followed = np.bincount(time)
        mean_reward = np.bincount(time, rewards) / followed
        survival = np.bincount(time, goes_on) / followed

        to_go = np.zeros(len(followed) + 1)
        for step in reversed(range(len(followed))):
            to_go[step] = mean_reward[step] + survival[step] * to_go[step + 1]
        reached = np.concatenate([[1.0], survival.cumprod()[:-1]])
        surprise = rewards + goes_on * to_go[time + 1] - to_go[time]
        weighted = (reached / followed)[time] * surprise
        return float(to_go[0]), np.bincount(self.episode_of[counted], weighted, len(self.episodes))


def is_tabular(module_spec: ModuleSpec) -> bool:
    """Whether an observation is just a state's number and an action is choices, so that no pair is near another."""
    return isinstance(module_spec.observation_space, spaces.Discrete) and not module_spec.actions.box_size


def read_log(dataset: Dataset, allowed: np.ndarray, horizon: int | None, rng: np.random.Generator) -> Log:
    """The `allowed` episodes, or if they are too many to fit in seconds, some that are drawn from them."""
    lengths = dataset.lengths()
    reach = horizon or min(int(lengths[allowed].max()), LONGEST_HORIZON + 1)
    room = min(_MOST_STEPS, _MOST_WORK // reach)
    longest = max(reach, room // min(len(allowed), _ENOUGH_EPISODES))
    drawn = rng.permutation(allowed)
    fitting = np.searchsorted(np.minimum(lengths[drawn], longest).cumsum(), room, side="right")
    numbers = np.sort(drawn[: max(int(fitting), _ENOUGH_EPISODES)])

    reader = _reader(dataset, masked=dataset.episode(int(numbers[0])).masks is not None)
    episodes = []
    columns = []
    actions = []
    for number in numbers.tolist():
        episode = _shortened(dataset.episode(number), longest)
        checked = stored_episode(dataset, number, reader, episode)
        episodes.append(episode)
        columns.append(checked.obs)
        actions.append(checked.action)
    module_spec = reader.module_spec
    observations = _as_numbers(module_spec, concatenate(columns))
    log = Log(
        module_spec, numbers, episodes, observations, module_spec.actions.features(np.concatenate(actions)), horizon
    )
    _check_horizon(log, dataset.name)
    return log


def _reader(dataset: Dataset, *, masked: bool) -> BatchPolicy:
    """A policy that never acts. It checks and converts episodes, as one that learned from them would."""
    masks = mask_source(*dataset.spaces, in_info=masked)
    module_spec = ModuleSpec(*dataset.spaces, ModelSettings(), None, {}, "NoFilter", masks, Heads())
    width = sum(leaf.width for leaf in module_spec.observations.leaves.values())
    if is_tabular(module_spec):
        width = 1
    width = max(width, module_spec.actions.feature_size)
    if module_spec.observations.has_images or width > _WIDEST:
        found = "images" if module_spec.observations.has_images else f"{width:,}"
        raise ConfigError(
            f"an estimate takes observations and actions of up to {_WIDEST} numbers each, with one for every choice, "
            f"but {dataset.name} has {found}. No log has enough steps that are alike in so many. Play an env instead.",
            "input",
        )
    return BatchPolicy(module_spec, None, training=False)


def _shortened(episode: RecordedEpisode, steps: int) -> RecordedEpisode:
    if len(episode.rewards) <= steps:
        return episode
    return episode._replace(
        observations=episode.observations[: steps + 1],
        actions=episode.actions[:steps],
        rewards=episode.rewards[:steps],
        terminated=episode.terminated[:steps],
        truncated=episode.truncated[:steps],
        masks=None if episode.masks is None else episode.masks[: steps + 1],
    )


def _as_numbers(module_spec: ModuleSpec, columns: dict[str, np.ndarray]) -> np.ndarray:
    """Choices are one-hot, except a state's number."""
    observations = module_spec.observations
    if is_tabular(module_spec):
        (name,) = observations.leaves
        return columns[name][:, None].astype(float)
    leaves = tree.leaves(observations.encode(NUMPY, columns))
    return np.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], 1)


def _check_horizon(log: Log, name: str) -> None:
    starts = np.count_nonzero(log.from_start)
    if starts < FEWEST_EPISODES:
        raise ConfigError(
            f"an estimate needs at least {FEWEST_EPISODES} episodes that are logged from their start, but has {starts} "
            f"of {name}.",
            "input",
        )
    if log.horizon > LONGEST_HORIZON:
        raise ConfigError(
            f"{name} has episodes of over {LONGEST_HORIZON:,} steps, which is the most that an estimate adds up. Give "
            "the number of steps that should count, as in horizon=1000.",
            "horizon",
        )
    longest = log.lengths[log.from_start].max()
    went_on = log.goes_on[log.last_steps] & log.from_start & (log.lengths == longest)
    if log.horizon > longest and went_on.any():
        raise ConfigError(
            f"horizon is {log.horizon:,}, but {name} follows no episode beyond step {longest:,}, so nothing shows what "
            "comes after that. Give a horizon of at most so many steps.",
            "horizon",
        )
