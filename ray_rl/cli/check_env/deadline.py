"""A time limit on the user's code while it runs in this process."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray_rl.core.errors import EnvError, user_traceback


class DeadlineExceeded(EnvError):
    """The env passed its deadline. The message shows which line it was running."""


class _Alarm(BaseException):
    """The timer's interruption. It is not an Exception, so that an env's own handlers let it through."""


def _raise_alarm(*_: Any) -> None:
    raise _Alarm


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Raise `DeadlineExceeded` if the block outlasts `seconds`. It has no effect on Windows or in a thread."""
    if not hasattr(signal, "SIGALRM") or threading.current_thread() is not threading.main_thread():
        yield
        return
    began = time.monotonic()
    handler = signal.signal(signal.SIGALRM, _raise_alarm)
    outer, _ = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except _Alarm as alarm:
        where = user_traceback(alarm).rpartition("\n")[0]
        raise DeadlineExceeded(f"The env had not answered after {seconds:g} s. It was in:\n{where}") from None
    finally:
        left = 0.0  # of a timer that was running before
        if outer:
            left = max(outer - (time.monotonic() - began), 1e-3)
        signal.setitimer(signal.ITIMER_REAL, left)
        signal.signal(signal.SIGALRM, handler)
