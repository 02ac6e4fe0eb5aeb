"""Live windows on the driver's display. Nothing that happens to a window reaches training."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from ray_rl.core.mailbox import Mailbox
from ray_rl.core.processes import ChildProcess
from ray_rl.video import viewer

logger = logging.getLogger(__name__)

_POLL_S = 0.2
_EXIT_WITHIN_S = 5.0


class Screen:
    """Opens a run's windows, and warns once if they cannot be shown."""

    def __init__(self, *, present: bool) -> None:
        self._present = present
        self._warned = False

    def usable(self) -> bool:
        if not self._present:
            self._warn("there is no display here (DISPLAY is not set)")
        return self._present

    def open(self, title: str, source: Mailbox) -> "Window":
        return Window(title, source, self._warn)

    def _warn(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            logger.warning("render_env shows no window: %s. record_env needs none.", cause)


class Window:
    """A live window. A thread copies frames from `source` to a viewer process, which starts at the first frame.

    When the viewer is slow only that thread waits, and newer frames replace older ones in `source`.
    """

    def __init__(self, title: str, source: Mailbox, warn: Callable[[str], None]) -> None:
        self._title = title
        self._source = source
        self._warn = warn
        self._viewer: ChildProcess | None = None
        self._closing = False
        self._lock = threading.Lock()  # so that no viewer starts after `close`
        self._thread = threading.Thread(target=self._forward_frames, name="ray_rl window", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._lock:
            self._closing = True
            if self._viewer:
                self._viewer.kill()
        self._source.shut()
        self._thread.join(_EXIT_WITHIN_S)

    def _forward_frames(self) -> None:
        frame = None
        while frame is None and not self._closing:
            frame = self._source.take(_POLL_S)
        with self._lock:
            if self._closing:
                return
            self._viewer = ChildProcess([viewer.__file__, self._title], pipe_input=True)
        with self._viewer as process:
            with suppress(OSError), process.input as pipe:  # the pipe breaks when the viewer ends
                while process.exit_code is None:
                    if frame is not None:
                        pipe.write(viewer.HEADER.pack(*frame.shape[:2]) + frame.tobytes())
                        pipe.flush()
                    frame = None if self._closing else self._source.take(_POLL_S)
            process.finish(_EXIT_WITHIN_S)
            if process.exit_code and not self._closing:
                self._warn(f"the viewer failed ({_cause(process)})")
        self._source.shut()


def _cause(process: ChildProcess) -> str:
    lines = process.errors()
    if not lines:
        return f"exit code {process.exit_code}"
    relevant = (line for line in lines if "display" in line.lower() or "Error" in line)
    return next(relevant, lines[0]).rstrip(".")
