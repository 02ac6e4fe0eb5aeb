"""A runner's env processes: sending requests, hearing replies, and replacing a process that has crashed or hung."""

import math
import pickle
import selectors
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import cloudpickle

from ray_rl.core import heartbeat
from ray_rl.core.errors import ConfigError, EnvError, summary
from ray_rl.envs.concurrent.host import Failure, Made, Work
from ray_rl.envs.concurrent.launcher import EnvProcess, Launcher

LOST: Any = object()  # in place of what a process owed when it failed
_LOOK_EVERY_S = 0.2  # for envs that have hung
_RECOVERED_AFTER_S = 60.0


@dataclass(frozen=True)
class Patience:
    """How long an env may take, and how often it may fail."""

    step_s: float
    start_s: float
    failures: int  # in a row


class Owed(Enum):
    MADE = auto()
    ANSWER = auto()  # to a reset or a step
    RESULT = auto()  # of work


@dataclass
class _Place:
    """One env's, which its replacements take."""

    process: EnvProcess
    started_at: float
    owed: deque[Owed] = field(default_factory=deque)
    deadline: float = math.inf
    failures: int = 0
    made: Made | None = None


def _no_warnings(*_: Any) -> list[str]:
    return []


class Crew:
    """`answers` has what the envs have said to resets and steps, by id, until it is taken out."""

    def __init__(self, makers: Sequence[Callable[[], Any]], name: str, runner: str, patience: Patience) -> None:
        """It waits until all the envs have been made, which they are at the same time."""
        self.answers: dict[int, Any] = {}
        self.fresh: set[int] = set()  # the replacements that have had no seed
        self.replaced = 0
        self.warnings: list[str] = []
        self.prepare: Work = _no_warnings  # brings a replacement to where the others are
        self.is_setting_up = True  # so replacements must be given the work too
        self._makers = makers
        self._name = name
        self._runner = runner
        self._patience = patience
        self._results: dict[int, Any] = {}
        self._set_up: list[list[bytes]] = [[] for _ in makers]
        self._looked_at = 0.0
        self._is_starting = True
        self._places: list[_Place] = []
        self._selector = selectors.DefaultSelector()
        self._launcher = Launcher()
        try:
            for index in range(len(makers)):
                self._places.append(self._launch(index))
                self._make(index)
            self.settle(range(len(makers)))
        except BaseException:
            self.close()
            raise
        self._is_starting = False
        assert self._places[0].made
        self.made = self._places[0].made

    def ask(self, index: int, method: str, *arguments: Any) -> None:
        """For an answer. The env must owe none."""
        self._send(index, Owed.ANSWER, cloudpickle.dumps((method, arguments)))

    def owes_answer(self, index: int) -> bool:
        return Owed.ANSWER in self._places[index].owed

    def run(self, ids: Sequence[int], work: Work, *, again: bool = True) -> list[Any]:
        """What the work gives beside each env, once its step is over. A process that fails at it is replaced, and the
        replacement is asked `again`.
        """
        request = _pickled(("run", [work]), "a call's arguments")
        results: dict[int, Any] = {}
        while missing := [index for index in ids if index not in results]:
            self.settle(missing)  # two large messages that crossed would block both sides
            for index in missing:
                self._send(index, Owed.RESULT, request)
            self.settle(missing)
            for index in missing:
                result = self._results.pop(index)
                if result is not LOST:
                    results[index] = result
                elif not again:
                    raise EnvError("its process failed.")
        for index, result in results.items():
            if isinstance(result, Failure):
                result.raise_for(index)
            if self.is_setting_up:
                self._set_up[index].append(request)
        return [results[index] for index in ids]

    def settle(self, ids: Iterable[int]) -> None:
        """Wait until these envs owe nothing."""
        for index in ids:
            while self._places[index].owed:
                self.listen()

    def listen(self) -> None:
        """Hear the envs that have something to say, after a short wait if none has."""
        for key, _ in self._selector.select(_LOOK_EVERY_S):
            self._hear(key.data)
        now = time.monotonic()
        if now - self._looked_at < _LOOK_EVERY_S:
            return
        self._looked_at = now
        heartbeat.beat()  # each env has a deadline of its own, so the runner has not hung
        for index, place in enumerate(self._places):
            if place.owed and now > place.deadline and not place.process.connection.poll():
                self._replace(index, self._overdue(place.owed[0]))

    def has_recovered(self, index: int) -> None:
        self._places[index].failures = 0

    def forgive_old_failures(self, index: int) -> None:
        """For an env that has just answered, and whose episodes may never end."""
        place = self._places[index]
        if place.failures and time.monotonic() - place.started_at > _RECOVERED_AFTER_S:
            place.failures = 0

    def close(self) -> None:
        places = self._places
        self._places = []
        self._selector.close()
        for place in places:
            place.process.ask_to_end(at_once=False)
        for place in places:
            place.process.wait()
        self._launcher.close()

    def _launch(self, index: int) -> _Place:
        process = self._launcher.launch(max(self._patience.step_s, self._patience.start_s))
        self._selector.register(process.connection, selectors.EVENT_READ, index)
        return _Place(process, time.monotonic())

    def _make(self, index: int) -> None:
        arguments = self._makers[index], self._name, index, self._set_up[index], self.prepare
        self._send(index, Owed.MADE, _pickled(("make", arguments), f"{self._name}, its env_config or a wrapper"))

    def _send(self, index: int, owed: Owed, request: bytes) -> None:
        place = self._places[index]
        place.owed.append(owed)
        if len(place.owed) == 1:
            self._set_deadline(place)
        with suppress(OSError):  # listening will show why
            place.process.connection.send_bytes(request)

    def _set_deadline(self, place: _Place) -> None:
        limit = self._patience.start_s if place.owed[0] is Owed.MADE else self._patience.step_s
        place.deadline = time.monotonic() + limit

    def _hear(self, index: int) -> None:
        place = self._places[index]
        try:
            message = place.process.connection.recv_bytes()
        except (EOFError, OSError):
            self._replace(index, None)
            return
        owed = place.owed.popleft()
        if place.owed:
            self._set_deadline(place)
        try:
            reply = pickle.loads(message)
        except Exception as error:
            reply = Failure(None, f"what it returned cannot be read outside its process. {summary(error)}")
        if owed is Owed.ANSWER:
            self.answers[index] = reply
        elif owed is Owed.RESULT:
            self._results[index] = reply
        elif not isinstance(reply, Failure):
            place.made = reply
            self.warnings += reply.warnings
        elif self._is_starting:
            raise reply.error or EnvError(f"{self._name}: {reply.fault}")
        else:
            self._replace(index, f"could not be made again: {reply.fault or reply.error}")

    def _overdue(self, owed: Owed) -> str:
        if owed is Owed.MADE:
            return f"was not made within {self._patience.start_s:g} s (actor_start_timeout_s)"
        return f"did not answer within {self._patience.step_s:g} s (sample_timeout_s)"

    def _replace(self, index: int, problem: str | None) -> None:
        """Without a `problem`, its process has ended."""
        old = self._places[index]
        self._selector.unregister(old.process.connection)
        old.process.ask_to_end(at_once=problem is not None)
        ending = old.process.wait()
        problem = f"{self._runner}, env {index} {problem or f'crashed: its process {ending}'}"
        if self._is_starting:
            raise EnvError(f"{self._name} could not be made in a process of its own. In {problem}.")
        place = self._places[index] = self._launch(index)
        self.fresh.add(index)
        if Owed.ANSWER in old.owed:
            self.answers[index] = LOST
        if Owed.RESULT in old.owed:
            self._results[index] = LOST
        self._make(index)
        if old.failures >= self._patience.failures:
            raise EnvError(
                f"{problem}. That is {old.failures + 1} failures in a row, and num_consecutive_failures_tolerance is "
                f"{self._patience.failures}."
            )
        place.failures = old.failures + 1
        self.replaced += 1
        self.warnings.append(f"{problem}. It is replaced, and its episode is cut off.")


def _pickled(request: Any, what: str) -> bytes:
    try:
        return cloudpickle.dumps(request)
    except Exception as error:
        raise ConfigError(
            f"with gym_env_vectorize_mode: async, each env is in a process of its own, but {what} cannot be sent "
            f"there. {summary(error)}",
            "gym_env_vectorize_mode",
        ) from error
