"""Live windows on the driver's display. Nothing that happens to a window reaches training."""

import logging
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress

from ray_rl.core.mailbox import Mailbox
from ray_rl.video import viewer

logger = logging.getLogger(__name__)

_POLL_S = 0.2


class Screen:
    """Opens a run's windows, and warns once if they cannot be shown."""

    def __init__(self, *, present: bool) -> None:
        self._present, self._warned = present, False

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
        self._title, self._source, self._warn = title, source, warn
        self._viewer: subprocess.Popen[bytes] | None = None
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
        self._thread.join(timeout=5)

    def _forward_frames(self) -> None:
        frame = None
        while frame is None and not self._closing:
            frame = self._source.take(_POLL_S)
        with tempfile.TemporaryFile() as errors:
            with self._lock:
                if self._closing:
                    return
                command = [sys.executable, "-P", viewer.__file__, self._title]
                # In a session of its own, so that Ctrl-C reaches only the driver.
                self._viewer = process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stderr=errors, start_new_session=True
                )
            assert process.stdin
            with suppress(OSError), process.stdin as pipe:  # the pipe breaks when the viewer ends
                while process.poll() is None:
                    if frame is not None:
                        pipe.write(viewer.HEADER.pack(*frame.shape[:2]) + frame.tobytes())
                        pipe.flush()
                    frame = None if self._closing else self._source.take(_POLL_S)
            if process.wait() and not self._closing:
                errors.seek(0)
                self._warn(_cause(errors.read().decode(errors="replace"), process.returncode))
        self._source.shut()


def _cause(stderr: str, code: int) -> str:
    lines = [line.strip() for line in stderr.splitlines() if line.strip()]
    relevant = [line for line in lines if "display" in line.lower() or "Error" in line] or lines
    return f"the viewer failed ({relevant[0].rstrip('.') if relevant else f'exit code {code}'})"
