"""Starting and ending the envs' processes, from the runner's side. `keeper.py` is the other side."""

import signal
import socket
import struct
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from ray_rl.core.processes import ChildProcess
from ray_rl.envs.concurrent import keeper

_MAIN = f"import sys; sys.path[:] = sys.argv[2:]; import {keeper.__name__} as k; k.main(int(sys.argv[1]))"
_KILLING_S = 5.0  # that a keeper has, to end everything below it


class EnvProcess:
    """One env's process, and all that it starts."""

    def __init__(self, channel: socket.socket, lifeline: socket.socket, timeout_s: float) -> None:
        limit = struct.pack("ll", int(min(timeout_s, 1e6)) + 1, 0)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # it may freeze in the middle of a message
            channel.setsockopt(socket.SOL_SOCKET, option, limit)
        channel.setblocking(True)
        self.connection = Connection(channel.detach())
        self._lifeline = lifeline

    def ask_to_end(self, *, at_once: bool) -> None:
        """Unless it is `at_once`, the env has a few seconds to close."""
        with suppress(OSError):
            if at_once:
                self._lifeline.sendall(keeper.KILL)
            self._lifeline.shutdown(socket.SHUT_WR)
        self.connection.close()

    def wait(self) -> str:
        """Once it has been asked to end. Returns how it did."""
        with self._lifeline, suppress(OSError, ValueError):
            self._lifeline.settimeout(keeper.CLOSING_S + _KILLING_S)
            code = int(self._lifeline.recv(16))
            return f"exited with code {code}" if code >= 0 else f"was ended by {signal.Signals(-code).name}"
        return "ended"


class Launcher:
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        theirs.setblocking(True)
        with theirs:
            arguments = ["-u", "-c", _MAIN, str(theirs.fileno()), *map(str, sys.path)]
            self._process = ChildProcess(arguments, pass_fds=[theirs.fileno()])

    def launch(self, timeout_s: float) -> EnvProcess:
        """It does not wait. The process prints where this one does."""
        if self._process.exit_code is not None:
            self.close()
            self._start()
        channel, their_channel = socket.socketpair()
        lifeline, their_lifeline = socket.socketpair()
        with their_channel, their_lifeline, suppress(BrokenPipeError):  # which shows as an env that has ended
            their_channel.setblocking(True)  # whatever default timeout this process has set
            their_lifeline.setblocking(True)
            socket.send_fds(self._control, [b"+"], [their_channel.fileno(), their_lifeline.fileno(), 1, 2])
        return EnvProcess(channel, lifeline, timeout_s)

    def close(self) -> None:
        """Its envs must have ended."""
        self._control.close()
        self._process.close()
