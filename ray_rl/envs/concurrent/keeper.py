"""The launcher's own process, and the keepers that it forks.

    runner ── launcher ─┬─ keeper ── env ── whatever the env starts
                        └─ keeper ── env

The launcher is a new Python that has imported NumPy and Gymnasium and nothing of the user's. So it is safe to fork,
and the envs share those libraries' memory. A keeper runs none of the user's code, so it cannot hang. It ends all below
it once the env's process has ended, or once its *lifeline* to the runner has closed, as when the runner is killed.
"""

import ctypes
import gc
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

import numpy as np
import psutil

from ray_rl.envs.concurrent import host

KILL = b"k"  # on a lifeline: do not wait for the env to close
CLOSING_S = 5.0  # that an env has to close in
_PR_SET_CHILD_SUBREAPER = 36


def main(control_fd: int) -> None:
    """For each request, fork a keeper and an env's process. A request is four file descriptors."""
    control = socket.socket(fileno=control_fd)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that keepers leave no zombies
    gc.freeze()  # or a collection in each env's process would copy the pages that they share
    while True:
        _, descriptors, _, _ = socket.recv_fds(control, 1, 4)
        if not descriptors:
            return
        if os.fork() == 0:
            control.close()
            _start_env(*descriptors)
            return
        for descriptor in descriptors:
            os.close(descriptor)


def _start_env(channel: int, lifeline: int, stdout: int, stderr: int) -> None:
    """It returns only in the env's process, once the env has closed."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for descriptor, standard in ((stdout, 1), (stderr, 2)):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    if sys.platform == "linux":  # orphans become its children, even those that have left its process group
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if env_pid := os.fork():
        os.close(channel)
        _keep(env_pid, socket.socket(fileno=lifeline))
    os.close(lifeline)
    os.set_inheritable(channel, False)
    np.random.seed()  # or every env would draw the launcher's numbers
    host.serve(Connection(channel))


def _keep(env_pid: int, lifeline: socket.socket) -> NoReturn:
    """Wait for the env's process, end all that is left, and then tell the runner its exit code."""
    try:
        threading.Thread(target=_kill_when_told, args=(env_pid, lifeline), daemon=True).start()
        pid, status = os.wait()
        while pid != env_pid:
            pid, status = os.wait()
        while descendants := psutil.Process().children(recursive=True):
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            os.wait()
        lifeline.sendall(str(os.waitstatus_to_exitcode(status)).encode())
    finally:
        os.killpg(0, signal.SIGKILL)
        os._exit(1)


def _kill_when_told(env_pid: int, lifeline: socket.socket) -> None:
    message = b""
    with suppress(OSError):
        message = lifeline.recv(1)
    if message != KILL:
        time.sleep(CLOSING_S)
    with suppress(ProcessLookupError):
        os.kill(env_pid, signal.SIGKILL)
