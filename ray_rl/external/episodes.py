"""Telling what a request is to the open episodes: the first of one, the next, or one that was sent again.

An answer's `state` names the episode and the step. So two steps in a row differ in it, however alike they are, and a
request that is sent again does not.
"""

import secrets
import zlib
from dataclasses import astuple, dataclass, field
from enum import Enum, auto
from http import HTTPStatus

from gymnasium.utils.env_checker import data_equivalence

from ray_rl.external.protocol import Refusal, Request
from ray_rl.external.server import Call
from ray_rl.external.values import brief


class Kind(Enum):
    FIRST = auto()
    CARRIED_ON = auto()  # of an episode whose earlier steps the run has cut off, or never saw
    NEXT = auto()
    REPEAT = auto()
    RESTART = auto()  # the first of a new episode, under the name of an open one
    STRAY_END = auto()  # the last of an episode that is not open


@dataclass(eq=False)
class OpenEpisode:
    slot: int
    whole: bool  # the run has seen it from its first observation
    request: Request  # the latest
    heard_at: float
    waiting: list[Call]  # for the answer to `request`
    answer: bytes | None = None
    steps: int = 0
    serial: str = field(default_factory=lambda: secrets.token_hex(4))  # tells it from others of its name

    @property
    def state(self) -> str:
        return f"{_tag(self.request.episode)}{self.serial}.{self.steps}"

    @property
    def is_stateless(self) -> bool:
        """Whether its simulator has shown that it does not send `state` back."""
        return self.steps > 0 and self.request.state is None


class Episodes:
    """The open episodes by name, and how the latest `remembered` others were closed."""

    def __init__(self, remembered: int) -> None:
        self.open: dict[str, OpenEpisode] = {}
        self._remembered = remembered
        self._ended: dict[str, bool] = {}  # oldest first. False for one that was cut off and had no `state`
        self._state_comes_back = True  # in the latest second request of any episode

    def kind_of(self, request: Request) -> Kind:
        episode = self.open.get(request.episode)
        if episode is None:
            if request.is_last:
                return Kind.STRAY_END
            return Kind.CARRIED_ON if self._carries_on(request) else Kind.FIRST
        if self._repeats(request, episode):
            return Kind.REPEAT
        if request.state == episode.state:
            return Kind.NEXT
        if request.state is None:
            has_forgotten = episode.request.state is not None and not request.is_last
            return Kind.RESTART if has_forgotten else Kind.NEXT
        raise Refusal(
            HTTPStatus.CONFLICT,
            f"state is not that of the last answer in the episode {brief(request.episode)}. Send that one back, repeat "
            "a request unchanged, and give each simulator names of its own. With no state, the episode begins again.",
        )

    def advance(self, episode: OpenEpisode, call: Call) -> None:
        if not episode.steps:
            self._state_comes_back = call.request.state is not None
        episode.steps += 1
        episode.request = call.request
        episode.waiting = [call]
        episode.answer = None

    def close(self, episode: OpenEpisode) -> None:
        name = episode.request.episode
        del self.open[name]
        self._ended.pop(name, None)
        if episode.request.is_last or episode.is_stateless:
            self._ended[name] = episode.request.is_last
        if len(self._ended) > self._remembered:
            del self._ended[next(iter(self._ended))]

    def _carries_on(self, request: Request) -> bool:
        """A `state` may also be left over from an episode that has ended."""
        if request.episode in self._ended:
            return not self._ended[request.episode]
        return request.state is not None and request.state.startswith(_tag(request.episode))

    def _repeats(self, request: Request, episode: OpenEpisode) -> bool:
        """Without a `state`, an equal request may be a new step. It is not if the last has had no answer.

        A first request has no `state` in any case, so there it depends on what this run's simulators do.
        """
        if request.state != episode.request.state:
            return False
        may_repeat = request.state or episode.answer is None or (not episode.steps and self._state_comes_back)
        return bool(may_repeat) and data_equivalence(astuple(request), astuple(episode.request), exact=True)


def _tag(name: str) -> str:
    return f"{zlib.crc32(ascii(name).encode()):08x}"
