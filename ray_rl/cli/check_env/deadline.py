"""A limit on code of the user's that runs in this process."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray_rl.core.errors import EnvError, user_traceback


class Overdue(EnvError):
    """It says where the code was."""


class _Alarm(BaseException):
    """Not an Exception, so that an env's own handlers let it through."""


def _ring(*_: Any) -> None:
    raise _Alarm


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """It needs the main thread, and Windows has no alarms. There, only Ctrl-C ends a wait."""
    if not hasattr(signal, "SIGALRM") or threading.current_thread() is not threading.main_thread():
        yield
        return
    began, handler = time.monotonic(), signal.signal(signal.SIGALRM, _ring)
    outer, _ = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except _Alarm as alarm:
        where = user_traceback(alarm).rpartition("\n")[0]
        raise Overdue(f"The env had not answered after {seconds:g} s. It was in:\n{where}") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, outer and max(outer - (time.monotonic() - began), 1e-3))
        signal.signal(signal.SIGALRM, handler)
