"""Recording whole episodes of random play, and of a few constant actions. Of a vector env, only the first is kept."""

import pickle
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ray_rl.cli.check_env.play import PlayedStep, play
from ray_rl.config.spaces import subspaces
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.turn import Agent
from ray_rl.modules.spaces.actions import BoxActions
from ray_rl.modules.spaces.masks import has_mask
from ray_rl.modules.spaces.random_policy import observations_of
from ray_rl.training.diagnosis.actions import action_text

EPISODES = 5  # that are played if they can be
_MORE_STEPS = 10  # times those that were asked for, to end that many
_RANDOM_S = 15.0
_CONSTANT_S = 4.0
_MOST_BYTES = 200e6  # of observations
_MOST_CHOICES = 5


class PlayedEpisode(NamedTuple):
    total_return: float
    start: int  # its first step's place among all the steps
    length: int
    terminated: bool


@dataclass
class Recording:
    rewards: list[float] = field(default_factory=list)
    episodes: list[PlayedEpisode] = field(default_factory=list)
    digests: list[int] = field(default_factory=list)  # of what each step showed and paid
    # By agent and column, the observations that were acted on. Images are left out.
    observations: dict[Agent, dict[str, list[np.ndarray]]] = field(default_factory=dict)

    @property
    def returns(self) -> list[float]:
        return [episode.total_return for episode in self.episodes]

    def agrees_with(self, other: "Recording") -> bool:
        """Whether they showed and paid the same, for as long as both went on."""
        return all(own == theirs for own, theirs in zip(self.digests, other.digests, strict=False))


class Survey:
    """Each recording is made when it is first needed."""

    def __init__(self, env: EnvInfo, steps: int) -> None:
        self.env = env
        self._steps = steps

    @cached_property
    def random(self) -> Recording:
        return self.record(seed=0)

    @cached_property
    def constants(self) -> dict[str, Recording]:
        """By the action's text."""
        return {text: self.record(seed=0, action=action) for text, action in self.constant_actions.items()}

    @cached_property
    def constant_actions(self) -> dict[str, Any]:
        """By their text. There are none if a mask may forbid them, or if the agents' actions differ."""
        (_, space), *_ = pairs = list(self.env.spaces.values())
        for observation_space, action_space in pairs:
            if action_space != space or has_mask(observation_space, in_info=self.env.masks_in_info):
                return {}
        return {action_text(action): action for action in _constant_actions(space)}

    def record(self, *, seed: int, action: Any = None) -> Recording:
        """Play at random, or else always this action."""
        recorder = _Recorder(self.env, keep_observations=action is None)
        recording = recorder.recording
        deadline = None
        with closing(play(self.env, seed, constant=action)) as played_steps:  # type: ignore[type-var]
            for step, played in enumerate(played_steps):
                recorder.add(played)
                deadline = deadline or time.monotonic() + (_RANDOM_S if action is None else _CONSTANT_S)
                wanted = self._steps if len(recording.episodes) >= EPISODES else _MORE_STEPS * self._steps
                if step >= wanted or time.monotonic() > deadline or recorder.bytes > _MOST_BYTES:
                    break
        return recording


class _Recorder:
    def __init__(self, env: EnvInfo, *, keep_observations: bool) -> None:
        self.recording = Recording()
        self.bytes = 0
        self._readers = {}
        if keep_observations:
            self._readers = {agent: observations_of(own, env.masks_in_info) for agent, own in env.spaces.items()}
        self._start = 0
        self._return = 0.0

    def add(self, played: PlayedStep) -> None:
        recording = self.recording
        if turn := played.answer:
            rewards = [float(reward) for reward in turn.rewards.values()]
            recording.rewards += rewards
            recording.digests.append(hash(pickle.dumps((turn.seen, rewards))))
            self._return += sum(rewards)
            if turn.over:
                length = len(recording.digests) - self._start
                recording.episodes.append(PlayedEpisode(self._return, self._start, length, turn.over.terminated))
                self._start += length
                self._return = 0.0
        for agent, shown in played.acting.items():
            if reader := self._readers.get(agent):
                kept = recording.observations.setdefault(agent, defaultdict(list))
                columns = reader.stack([shown.obs], [shown.mask])
                for name, leaf in reader.leaves.items():
                    if not leaf.image:
                        kept[name].append(columns[name][0])
                        self.bytes += columns[name].nbytes


def _constant_actions(space: Any) -> Iterator[Any]:
    """A few choices, or else the lowest, the middle and the highest action, and that of doing nothing."""
    count = min(int(space.n), _MOST_CHOICES) if isinstance(space, spaces.Discrete) else 3
    for share in np.linspace(0, 1, count):
        yield _action_at(space, share)
    if isinstance(space, spaces.Box) and space.contains(nothing := np.zeros(space.shape, space.dtype)):
        yield nothing


def _action_at(space: Any, share: float) -> Any:
    """The action whose entries are all this share of the way up their ranges."""
    if isinstance(space, spaces.Dict):
        return {key: _action_at(inner, share) for key, inner in subspaces(space).items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_action_at(inner, share) for inner in space)
    if isinstance(space, spaces.Discrete):
        return int(space.start) + round(share * (int(space.n) - 1))
    if isinstance(space, spaces.MultiDiscrete):
        choices = np.rint(share * (space.nvec.astype(np.int64) - 1))
        return np.add(space.start, choices).astype(space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, round(share), space.dtype)
    actions = BoxActions(space)
    return actions.to_env(np.full((1, *actions.shape), 2 * share - 1))[0]
