"""The samplers for envs that answer whenever they are ready. A fragment has the first steps to be answered.

Every env that is ready acts at once, in one batch. A step that is in flight when a fragment ends goes into a later one,
with the distribution and the value that it was chosen with.
"""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ray_rl.core import Episode, heartbeat
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.env_runners.filming.monitor import EpisodeMonitor
from ray_rl.env_runners.hooks import EpisodeHooks
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.env_runners.sampling.multi_agent import MultiAgentSampler, OpenEpisode
from ray_rl.env_runners.sampling.noiseless import NoiselessEpisodes
from ray_rl.env_runners.sampling.pace import Pace
from ray_rl.env_runners.sampling.sampler import Sample
from ray_rl.envs.single_agent import SingleAgentEnvs
from ray_rl.envs.turn import Agent, Ending, Turn
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.exploration import Explorer


class OutOfStepSampler(MultiAgentSampler):
    """An env is being reset, or is ready to act, or has a step in flight."""

    def reset(self, seeds: Sequence[int]) -> None:
        """It waits for no env."""
        for index in list(self._monitor.followed):
            self._monitor.lost(index)
        self._start_afresh(seeds)
        self._ready: set[int] = set()
        self._in_flight: dict[int, dict[Agent, Any]] = {}  # the actions
        self._unread: deque[tuple[int, Turn]] = deque()  # answers that came once the fragment was full
        self._pace = Pace(len(seeds)) if self._envs.lasting else None
        with self._locating_faults():
            self._ask_to_begin(range(len(seeds)), seeds)

    def sample(self, length: int, rng: np.random.Generator) -> Sample:
        """Take `length` steps for each env, whichever envs take them."""
        episodes: list[Episode] = []
        with self._locating_faults():
            steps = self._take_steps(length * self._width, episodes, rng)
            self._act(self._not_ahead(), rng)  # so that the envs work while the learner does
        self._infos.report_missing()
        return Sample(self._fragments(), episodes, steps)

    def sample_to_ends(self, length: int, rng: np.random.Generator) -> Sample:
        episodes: list[Episode] = []
        with self._locating_faults():
            steps = self._take_steps(length * self._width, episodes, rng)
            lengths = self._lengths.copy()
            while (going_on := [index for index in self._ready if self._lengths[index]]) or self._in_flight:
                self._require_an_end(int((self._lengths - lengths).max()))
                self._act(going_on, rng)
                steps += self._take_answers(self._envs.size, episodes, rng)
        self._infos.report_missing()
        return Sample(self._fragments(), episodes, steps)

    @property
    def _width(self) -> int:
        return self._envs.size

    def _take_steps(self, wanted: int, episodes: list[Episode], rng: np.random.Generator) -> int:
        steps = 0
        while steps < wanted:
            self._act(self._not_ahead(), rng)
            steps += self._take_answers(wanted - steps, episodes, rng)
        return steps

    def _not_ahead(self) -> Iterable[int]:
        """The envs that should act."""
        if not self._pace:
            return self._ready
        return [index for index in self._ready if not self._pace.is_ahead(index)]

    def _act(self, ready: Iterable[int], rng: np.random.Generator) -> None:
        ids = sorted(ready)
        if not ids:
            return
        actions = self._choose(ids, rng)
        self._ready.difference_update(ids)
        self._in_flight |= actions
        self._lengths[ids] += 1
        with self.in_envs:
            self._envs.send(ids, [self._envs.joint_action(actions[index]) for index in ids])

    def _receive(self) -> dict[int, Turn]:
        return self._envs.receive().turns()

    def _take_answers(self, most: int, episodes: list[Episode], rng: np.random.Generator) -> int:
        """Returns how many steps were answered, which is `most` at most. Episodes that ended are added to the list."""
        if not self._unread:
            with self.in_envs:
                self._unread.extend(self._receive().items())
            heartbeat.beat()
        stepped: dict[int, Turn] = {}
        while self._unread and len(stepped) < most:
            index, turn = self._unread.popleft()
            if turn.lost:
                self._lose(index)
                self._ask_to_begin([index], [int(rng.integers(2**31))])
            elif index in self._in_flight:
                stepped[index] = turn
            else:
                self._take_first_turn(index, turn)
                self._began(index)
                self._ready.add(index)
        if stepped:
            self._take_outcomes(stepped, episodes)
        return len(stepped)

    def _take_outcomes(self, turns: dict[int, Turn], episodes: list[Episode]) -> None:
        with self.in_envs:
            self._monitor.stepped(turns)
        actions = {index: self._in_flight.pop(index) for index in turns}
        ended = self._take_turns(turns, actions)
        for index, turn in turns.items():
            if self._pace:
                self._pace.stepped(index)
            if not turn.over:
                self._ready.add(index)
        for index in ended:
            episode = self._end(index)
            if self._envs.is_whole(index):
                episodes.append(episode)
        if ended:
            self._ask_to_begin(ended)

    def _ask_to_begin(self, ids: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        for index in ids:
            self._new_episode(index)
        with self.in_envs:
            self._envs.reset(ids, seeds)

    def _new_episode(self, index: int) -> OpenEpisode:
        episode = super()._new_episode(index)
        if self._pace:
            episode.copies = self._pace.copies(index)
        return episode

    def _lose(self, index: int) -> None:
        """The episode's steps are learned from, up to the last that was answered. Its return is not a whole one."""
        self._in_flight.pop(index, None)
        slots = self._episodes.pop(index).slots.values()
        playing = [(slot, Ending(terminated=False)) for slot in slots if slot.lane is not None]
        for group, own, endings in self._by_group(playing):
            group.cut_off(own, endings)
        for slot in slots:
            if slot.last_step:
                self._groups[slot.policy].settle(slot)
        self._monitor.lost(index)
        if self._pace:
            self._pace.forgive(index)


class SingleAgentOutOfStep(OutOfStepSampler):
    """The agent's id is None. Callbacks are given its values, and not dicts by agent."""

    def __init__(
        self,
        *,
        name: str,
        envs: SingleAgentEnvs,
        policy: BatchPolicy,
        explorer: Explorer,
        monitor: EpisodeMonitor,
        fragment_spec: FragmentSpec,
        info_metrics: Mapping[str, str] | None = None,
        width: int | None = None,
        first_env: int = 0,
    ) -> None:
        """A fragment has as many steps as `width` envs would take, if that is not the number that there are.

        `first_env` is the first env's place among all the runners' envs, which take turns at noiseless episodes.
        """
        super().__init__(
            name=name,
            envs=envs,
            policies={DEFAULT_POLICY: policy},
            explorers={DEFAULT_POLICY: explorer},
            opponents={},
            assign=lambda *_: DEFAULT_POLICY,
            monitor=monitor,
            fragment_spec=fragment_spec,
            info_metrics=info_metrics,
        )
        self._given_width = width
        self._noiseless: NoiselessEpisodes | None = None
        if every := fragment_spec.noiseless_every:
            self._noiseless = NoiselessEpisodes(every, envs.size, first_env)

    @property
    def _width(self) -> int:
        return self._given_width or self._envs.size

    def _receive(self) -> dict[int, Turn]:
        turns = super()._receive()
        for index, turn in turns.items():
            if turn.lost:
                continue
            turn.infos[None] = self._envs.env_and_info(index)[1]
            if index not in self._in_flight:  # a reset pays nothing
                turn.rewards = {}
        return turns

    def _new_episode(self, index: int) -> OpenEpisode:
        episode = super()._new_episode(index)
        if self._noiseless:
            self._noiseless.begin(index)
            episode.noiseless = bool(self._noiseless.lanes[index])
        return episode

    def _choose(self, ids: Collection[int], rng: np.random.Generator | None) -> dict[int, dict[Agent, Any]]:
        if self._noiseless:
            flags = self._noiseless.next_steps(self._lengths)
            for index in ids:
                self._slot(index, None).noiseless = bool(flags[index])
        return super()._choose(ids, rng)

    def _end(self, index: int, *, capped: bool = False) -> Episode:
        if self._noiseless:
            self._noiseless.end(index, int(self._lengths[index]))
        return super()._end(index, capped=capped)

    def _last_infos(self, index: int) -> Mapping[Agent, Any]:
        return {None: self._envs.env_and_info(index)[1]}

    def _first_sight(self, index: int) -> tuple[Any, Any]:
        return self._episodes[index].observations[None].obs, self._envs.env_and_info(index)[1]

    def _tell_of_creation(self, hooks: EpisodeHooks, index: int, episode: OpenEpisode) -> None:
        hooks.created(index)

    def _tell_hooks(self, hooks: EpisodeHooks, index: int, actions: dict[Agent, Any], turn: Turn) -> None:
        terminated = bool(turn.over and turn.over.terminated)
        hooks.stepped(
            index,
            action=actions[None],
            obs=turn.seen[None],
            reward=turn.rewards[None],
            info=turn.infos[None],
            terminated=terminated,
            truncated=bool(turn.over) and not terminated,
        )
