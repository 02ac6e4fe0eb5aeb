"""Starting, waiting for and ending the Python processes that ray_rl runs beside itself. Ray looks after its own."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

import psutil


class ChildProcess:
    """Python with these arguments, in a session of its own, so that Ctrl-C and a hang-up reach only the parent.

    The parent ends it with `close`. A parent that is killed cannot, so a child that may run for long must read its
    input, and end when that closes.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        *,
        pipe_input: bool = False,
        pipe_output: bool = False,
        log: Path | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        """Its standard error is added to the `log`. Without one, it is kept for `errors`."""
        self._errors: IO[bytes] = log.open("ab") if log else tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", *arguments],  # -P: no file in the working folder can replace a module
                stdin=subprocess.PIPE if pipe_input else subprocess.DEVNULL,
                stdout=subprocess.PIPE if pipe_output else subprocess.DEVNULL,
                stderr=self._errors,
                cwd=cwd,
                env=env,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except BaseException:
            self._errors.close()
            raise
        self.pid = self._process.pid
        self.started_at = time.monotonic()

    @property
    def input(self) -> IO[bytes]:
        assert self._process.stdin
        return self._process.stdin

    @property
    def output(self) -> IO[bytes]:
        assert self._process.stdout
        return self._process.stdout

    @property
    def exit_code(self) -> int | None:
        """None while it runs."""
        return self._process.poll()

    def finish(self, timeout_s: float, message: bytes | None = None) -> bool:
        """Wait for it to end, and kill it if it does not. Returns whether it ended in time.

        A `message` is all of its input. Sending that counts towards the time.
        """
        try:
            if message is None:
                self._process.wait(max(timeout_s, 0))
            else:
                self._process.communicate(message, max(timeout_s, 0))
        except subprocess.TimeoutExpired:
            return False
        finally:
            self.kill()
        return True

    def kill(self) -> None:
        """End it and every process that it has started, unless it has ended. Any thread may call this."""
        if self.exit_code is None:
            kill_with_children(self.pid)
        self._process.wait()

    def errors(self) -> list[str]:
        """The lines of its standard error that are not blank, once it has ended."""
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").splitlines()
        return [line.strip() for line in lines if line.strip()]

    def close(self) -> None:
        """Kill it, and close its pipes. No other thread may be using those."""
        self.kill()
        for file in (self._process.stdin, self._process.stdout, self._errors):
            if file:
                with suppress(OSError):  # input that was never read cannot be flushed
                    file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def kill_with_children(pid: int) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        process.kill()
