"""A run's callers as its envs. An id is a slot, which one open episode holds at a time."""

import heapq
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import numpy as np

from ray_rl.config.external import ExternalEnvSettings
from ray_rl.config.spaces import in_words
from ray_rl.core.errors import EnvError, OutOfTime
from ray_rl.core.scenario import Scenario
from ray_rl.envs.returned import ABSENT
from ray_rl.envs.single_agent import Rows, SingleAgentEnvs
from ray_rl.external import protocol
from ray_rl.external.episodes import Episodes, Kind, OpenEpisode
from ray_rl.external.protocol import PATH, Messages, Outcome, Refusal, Request
from ray_rl.external.server import Call, Server
from ray_rl.external.values import brief
from ray_rl.modules.module_spec import ModuleSpec

logger = logging.getLogger(__name__)

_POLL_S = 0.2
_LONGEST_COUNTED_S = 1.0  # of a stretch in which the run did not listen. A simulator may have called in vain
_FIRST_NOTICE_S = 3.0  # of silence, with no episode open. Each later notice comes after twice as long
_PATIENCE_S = 1.0  # of waiting after the deadline, which lets quick simulators finish the iteration
_NAMES_PER_SLOT = 8  # of closed episodes, that are remembered


@dataclass
class _Round:
    """What one `receive` has found."""

    requests: dict[int, Request] = field(default_factory=dict)  # by slot
    lost: list[int] = field(default_factory=list)
    outcomes: list[tuple[Call, Outcome]] = field(default_factory=list)  # that need no action

    def rows(self) -> Rows:
        requests = self.requests.values()
        return Rows(
            ids=list(self.requests),
            obs=[request.observation for request in requests],
            masks=[request.mask for request in requests],
            reward=np.array([request.reward for request in requests], float),
            terminated=np.array([request.terminated for request in requests], bool),
            truncated=np.array([request.truncated for request in requests], bool),
            lost=self.lost,
        )


class ExternalEnvs(SingleAgentEnvs):
    """Making it opens the port. All that concerns episodes happens in the run's thread, inside these methods."""

    out_of_step = True

    def __init__(self, settings: ExternalEnvSettings, module_spec: ModuleSpec, logp: Callable[[], np.ndarray]) -> None:
        """`logp` gives the log-probabilities of the actions that are being sent."""
        self._logp = logp
        self.instances = [None] * settings.max_episodes  # what callbacks get in place of envs
        self.size = settings.max_episodes
        self.observation_space = module_spec.observation_space
        self.action_space = module_spec.action_space
        self.has_had_masks = False
        self._settings = settings
        self._episodes = Episodes(_NAMES_PER_SLOT * self.size)
        self._by_slot: dict[int, OpenEpisode] = {}  # until the slot is reset
        self._free = list(range(self.size))  # a heap
        self._put_off: list[Call] = []  # until the sampler has dealt with the round that they came in
        self._deadline = math.inf
        self._waited_past_deadline_s = 0.0
        self._listened_s = 0.0  # the clock by which simulators are silent
        self._polled_at = time.monotonic()
        self._called_at = 0.0
        self._swept_at = 0.0
        self._notice_after_s = _FIRST_NOTICE_S
        self._cut_off_count = 0
        self._has_warned_of_state = False
        messages = Messages(self.observation_space, self.action_space, module_spec.observations.masks)
        self._server = Server(settings, messages)
        logger.info("Simulators can call POST %s%s", settings.url, PATH)

    def wait_until(self, deadline: float) -> None:
        """After this `time.monotonic()`, `receive` raises `OutOfTime` rather than go on waiting."""
        self._deadline = deadline
        self._waited_past_deadline_s = 0.0

    def reset(self, ids: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        """If an episode is still open, the sampler has dropped it. Its simulator carries on, as after a resume."""
        for slot in ids:
            episode = self._by_slot.pop(slot, None)
            if episode is None:
                continue
            heapq.heappush(self._free, slot)
            if self._episodes.open.get(episode.request.episode) is episode:
                self._put_off += episode.waiting
                self._episodes.close(episode)

    def send(self, ids: Sequence[int], actions: Sequence[Any]) -> None:
        outcomes: list[tuple[Call, Outcome]] = []
        for slot, action, logp in zip(ids, actions, self._logp().tolist(), strict=True):
            episode = self._by_slot[slot]
            episode.answer = protocol.answer(in_words(self.action_space, action), logp, episode.state)
            episode.heard_at = self._listened_s
            outcomes += [(call, episode.answer) for call in episode.waiting]
            episode.waiting = []
        self._server.answer(outcomes)

    def receive(self) -> Rows:
        calls = self._calls()
        found = _Round()
        for call in calls:
            try:
                self._place(call, found)
            except Refusal as refusal:
                found.outcomes.append((call, refusal))
        self._cut_off_silent(found)
        self._server.answer(found.outcomes)
        self.has_had_masks |= any(request.mask is not None for request in found.requests.values())
        return found.rows()

    def is_whole(self, index: int) -> bool:
        return self._by_slot[index].whole

    def close(self) -> None:
        self._server.close()

    def reset_to(self, ids: Sequence[int], scenarios: Sequence[Scenario]) -> None:
        raise EnvError("external_env's simulators choose their own episodes.")

    def render(self, index: int) -> Any:
        raise EnvError("external_env's simulators send no pictures.")

    def call(self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        raise EnvError(f"{name!r} cannot be reached: external_env's simulators call the run, which cannot call them.")

    def info_entry(self, index: int, key: str) -> Any:
        return ABSENT

    def env_and_info(self, index: int) -> tuple[Any, Any]:
        return None, {}

    def _calls(self) -> list[Call]:
        """Those that have come, after a short wait for the first."""
        began = time.monotonic()
        calls = self._put_off + self._server.take(0 if self._put_off else _POLL_S)
        self._put_off = []
        now = time.monotonic()
        self._listened_s += min(now - self._polled_at, _LONGEST_COUNTED_S)
        self._polled_at = now
        if now > self._deadline:
            self._waited_past_deadline_s += now - began
            if self._waited_past_deadline_s > _PATIENCE_S:
                self._put_off = calls
                raise OutOfTime

        silent_s = self._listened_s - self._called_at
        if calls:
            self._called_at = self._listened_s
            self._notice_after_s = _FIRST_NOTICE_S
            self._server.last_refusal = None
        elif silent_s >= self._notice_after_s and not self._episodes.open:
            self._notice_after_s = 2 * silent_s
            self._say_that_it_waits(silent_s)
        return calls

    def _say_that_it_waits(self, silent_s: float) -> None:
        news = f"None has for {silent_s:.0f} s."
        if cause := self._server.last_refusal:
            news = f"The last request was refused: {cause}"
        logger.warning("Waiting for a simulator to call POST %s%s. %s", self._settings.url, PATH, news)

    def _place(self, call: Call, found: _Round) -> None:
        request = call.request
        kind = self._episodes.kind_of(request)
        if kind is Kind.STRAY_END:
            found.outcomes.append((call, protocol.answer()))
            return
        if kind in (Kind.FIRST, Kind.CARRIED_ON):
            self._begin(call, found, whole=kind is Kind.FIRST)
            return
        episode = self._episodes.open[request.episode]
        episode.heard_at = self._listened_s
        if kind is Kind.REPEAT and episode.answer is None:
            episode.waiting.append(call)
        elif episode.answer is None:
            self._put_off.append(call)
        elif kind is Kind.REPEAT:
            found.outcomes.append((call, episode.answer))
        elif kind is Kind.RESTART:
            self._cut_off(episode, found, "its simulator began it again")
            self._begin(call, found, whole=True)
        else:
            self._step(episode, call, found)

    def _begin(self, call: Call, found: _Round, *, whole: bool) -> None:
        if not self._free and len(self._episodes.open) < self.size:  # a slot is about to be reset
            self._put_off.append(call)
            return
        if not self._free:
            cause = f"{self.size:,} episodes are open, which is external_env.max_episodes."
            raise Refusal.for_now(HTTPStatus.TOO_MANY_REQUESTS, cause)
        slot = heapq.heappop(self._free)
        episode = OpenEpisode(slot, whole, call.request, self._listened_s, [call])
        self._episodes.open[call.request.episode] = episode
        self._by_slot[slot] = episode
        found.requests[slot] = call.request

    def _step(self, episode: OpenEpisode, call: Call, found: _Round) -> None:
        if episode.is_stateless and call.request.state is None and not self._has_warned_of_state:
            self._has_warned_of_state = True
            logger.warning(
                "The simulator of the episode %s does not send state back. So a request that it repeats is learned "
                "twice, and if it is restarted, it must use new names for its episodes.",
                brief(call.request.episode),
            )
        self._episodes.advance(episode, call)
        found.requests[episode.slot] = call.request
        if call.request.is_last:
            self._episodes.close(episode)
            found.outcomes.append((call, protocol.answer()))

    def _cut_off_silent(self, found: _Round) -> None:
        if self._listened_s - self._swept_at < _POLL_S:
            return
        self._swept_at = self._listened_s
        limit = self._settings.episode_timeout_s
        for episode in list(self._episodes.open.values()):
            if episode.answer and self._listened_s - episode.heard_at > limit:
                self._cut_off(episode, found, f"nothing came for {limit:g} s (external_env.episode_timeout_s)")

    def _cut_off(self, episode: OpenEpisode, found: _Round, why: str) -> None:
        self._episodes.close(episode)
        found.lost.append(episode.slot)
        self._cut_off_count += 1
        if self._cut_off_count.bit_count() == 1:  # the first, second, fourth and so on
            name = brief(episode.request.episode)
            logger.warning("The episode %s was cut off, since %s. That makes %d.", name, why, self._cut_off_count)
