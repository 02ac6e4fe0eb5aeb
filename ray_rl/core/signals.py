"""Signals that end the process: they wait until every open trainer has saved, and then take their course.

A handler of the user's own, and a signal that is ignored, as under `nohup`, are left as they are.
"""

import logging
import os
import select
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial, wraps
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

logger = logging.getLogger(__name__)

ENDINGS = [signal.SIGTERM, signal.SIGHUP] if hasattr(signal, "SIGHUP") else [signal.SIGTERM]
_PATIENCE_S = 30.0  # for so long, a further signal does not cut a save short

Method = TypeVar("Method", bound=Callable[..., Any])


class _Call(NamedTuple):
    thread: threading.Thread
    interruptible: bool


class _OpenTrainers:
    """A signal interrupts the method that a trainer is in, and the trainers are closed once that has unwound."""

    def __init__(self) -> None:
        self._replaced: dict[int, Any] = {}  # the handlers that were there before
        self.forget_all()

    def forget_all(self) -> None:
        self._trainers: weakref.WeakSet[AbstractContextManager[Any]] = weakref.WeakSet()
        self._calls: list[_Call] = []
        self._received: int | None = None
        self._received_at = 0.0
        self._closing_all = False

    def add(self, trainer: AbstractContextManager[Any]) -> None:
        self._trainers.add(trainer)
        self._install()

    def remove(self, trainer: AbstractContextManager[Any]) -> None:
        self._trainers.discard(trainer)
        if not self._trainers and _in_main_thread():
            for number, handler in self._replaced.items():
                if signal.getsignal(number) == self._on_signal:
                    signal.signal(number, handler)

    @contextmanager
    def call(self, *, interruptible: bool) -> Iterator[None]:
        self._install()  # again, since `ray.init` replaces any handler
        call = _Call(threading.current_thread(), interruptible)
        try:
            self._calls.append(call)
            yield
        finally:
            self._calls.remove(call)
            if self._received and not self._closing_all:
                if self._calls:
                    raise KeyboardInterrupt  # in case the user's code has swallowed the first
                self._close_all_and_end(self._received)

    def _install(self) -> None:
        if not (self._trainers and _in_main_thread()):
            return
        for number in ENDINGS:
            handler = signal.getsignal(number)
            is_rays = getattr(handler, "__module__", "").startswith("ray.")  # it exits at once
            if handler is signal.SIG_DFL or is_rays:
                self._replaced[number] = handler
                signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: object) -> None:
        if self._received:
            if time.monotonic() - self._received_at > _PATIENCE_S:
                _end_by(number)
            return
        self._received = number
        self._received_at = time.monotonic()
        _silence_closed_terminal()
        if not self._calls:
            self._close_all_and_end(number)
        interruptible = [call.interruptible for call in self._calls if call.thread is threading.main_thread()]
        if interruptible and all(interruptible):
            raise KeyboardInterrupt  # which also ends a wait inside Ray

    def _close_all_and_end(self, number: int) -> NoReturn:
        self._closing_all = True
        try:
            for trainer in list(self._trainers):
                try:
                    trainer.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
                except Exception as error:
                    logger.error("%s", error)
        finally:
            _end_by(number)


_open = _OpenTrainers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.forget_all)  # a process that an env forks owns no run


def close_before_ending(trainer: AbstractContextManager[Any]) -> None:
    """From here on, SIGTERM and SIGHUP close this trainer before they end the process."""
    _open.add(trainer)


def interruptible(method: Method) -> Method:
    """Marks a method in the middle of which a trainer cannot be closed. A signal interrupts it first."""

    @wraps(method)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        with _open.call(interruptible=True):
            return method(*arguments, **keywords)

    return cast(Method, guarded)


def closes(method: Method) -> Method:
    """Marks the method that closes a trainer. A signal lets it finish."""

    @wraps(method)
    def guarded(trainer: Any, *arguments: Any) -> Any:
        with _open.call(interruptible=False):
            try:
                return method(trainer, *arguments)
            finally:
                _open.remove(trainer)

    return cast(Method, guarded)


@contextmanager
def held() -> Iterator[None]:
    """Ctrl-C and the other signals that Python handles wait until this block is over, unless it takes very long."""
    numbers = [signal.SIGINT, *ENDINGS] if _in_main_thread() else []
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in numbers}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    waiting: list[int] = []
    began = time.monotonic()

    def hold(number: int, frame: object) -> None:
        if time.monotonic() - began > _PATIENCE_S:
            handlers[number](number, frame)
        else:
            waiting.append(number)

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in dict.fromkeys(waiting):
            signal.raise_signal(number)


def interrupt_on_endings() -> None:
    """For a command: SIGTERM and SIGHUP act as Ctrl-C does."""

    def interrupt() -> None:
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    _on_endings(interrupt)


@contextmanager
def endings_as_sigint() -> Iterator[None]:
    """Around a library that stops in good order on SIGINT alone. Its handler then gets SIGTERM and SIGHUP too."""
    replaced = _on_endings(partial(signal.raise_signal, signal.SIGINT)) if _in_main_thread() else {}
    try:
        yield
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)


def _on_endings(action: Callable[[], None]) -> dict[int, Any]:
    """Returns the handlers that it replaces. A closing terminal sends several signals, which count as one."""
    quiet_until = 0.0

    def handle(*_: object) -> None:
        nonlocal quiet_until
        _silence_closed_terminal()
        if time.monotonic() >= quiet_until:
            quiet_until = time.monotonic() + _PATIENCE_S
            action()

    replaced: dict[int, Any] = {}
    for number in ENDINGS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            replaced[number] = signal.signal(number, handle)
    return replaced


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _silence_closed_terminal() -> None:
    """Discard the output that has no reader any more, so that a message cannot fail a save."""
    if not hasattr(select, "poll"):
        return
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, select.POLLHUP | select.POLLERR)
    for descriptor, _ in outputs.poll(0):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _end_by(number: int) -> NoReturn:
    with suppress(Exception):
        sys.stdout.flush()
    if _in_main_thread():
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(128 + number)  # another thread cannot reset a handler, and a container's first process survives that
