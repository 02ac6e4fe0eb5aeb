"""Summing an array over several processes, with torch's Gloo. It takes NumPy's arrays, so it serves any framework."""

import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import distributed

from ray_rl.core import heartbeat
from ray_rl.core.errors import PeerLost

_POLL_S = 0.5


class Collective:
    """One process's place in a group. That of rank 0 is the meeting point: the others `join` at its `address`.

    A host that vanishes closes no socket, so Gloo would wait for it until `timeout_s`. While a wait lasts,
    `has_lost_a_host` is asked whether it is in vain.
    """

    def __init__(self, rank: int, size: int, host: str, timeout_s: float, has_lost_a_host: Callable[[], bool]) -> None:
        self.rank = rank
        self.size = size
        self._timeout = timedelta(seconds=timeout_s)
        self._has_lost_a_host = has_lost_a_host
        self._group: Any = None
        self._work: Any = None  # the sum that is under way
        self.address = host, 0
        if rank == 0:  # left to itself, the store would listen on every interface
            family, *_ = socket.getaddrinfo(host, 0)[0]
            listening = socket.create_server(self.address, family=family)
            self.address = host, listening.getsockname()[1]
            self._store = distributed.TCPStore(
                *self.address,
                world_size=size,
                is_master=True,
                timeout=self._timeout,
                wait_for_workers=False,
                master_listen_fd=listening.detach(),
            )

    def join(self, address: tuple[str, int], within_s: float) -> None:
        thread = ThreadPoolExecutor(1)
        connecting = thread.submit(self._connect, address, timedelta(seconds=within_s))
        thread.shutdown(wait=False)
        try:
            while wait([connecting], _POLL_S).not_done:
                self._require_all_hosts()
            self._group = connecting.result()
        except RuntimeError as error:
            raise PeerLost(f"the learners could not connect: {error}") from None

    def sum(self, array: np.ndarray) -> None:
        """In place. Waiting counts as progress, so that only the process that really hangs is taken for hung."""
        if self._group is None:
            raise PeerLost("the learners are not connected.")
        options = distributed.AllreduceOptions()
        options.timeout = self._timeout
        try:
            self._work = self._group.allreduce([torch.from_numpy(array)], options)
            while not _has_ended(self._work, _POLL_S):
                heartbeat.beat()
                self._require_all_hosts()
            self._work.wait()
        except RuntimeError as error:
            raise PeerLost(f"another learner was lost: {error}") from None

    def leave(self) -> None:
        """Close the connections, so that no other process goes on waiting for this one."""
        if self._work and not self._work.is_completed():
            threading.Thread(target=_outlast, args=(self._work, self._group), daemon=True).start()
        self._work = None
        self._group = None

    def _connect(self, address: tuple[str, int], within: timedelta) -> Any:
        options = distributed.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
        options._devices = [distributed.ProcessGroupGloo.create_device(hostname=self.address[0])]
        options._timeout = within
        if self.rank:
            self._store = distributed.TCPStore(*address, world_size=self.size, is_master=False, timeout=within)
        self._store.set_timeout(within)
        return distributed.ProcessGroupGloo(self._store, self.rank, self.size, options)

    def _require_all_hosts(self) -> None:
        if self._has_lost_a_host():
            raise PeerLost("another learner's host has gone.")


def _has_ended(work: Any, within_s: float) -> bool:
    with suppress(RuntimeError):  # whether it has failed or is still under way
        work.wait(timedelta(seconds=within_s))
    return work.is_completed()


def _outlast(work: Any, _group: Any) -> None:
    """Keep a group until its last sum has timed out. Gloo cannot cancel one, and freeing the group waits for it."""
    with suppress(RuntimeError):
        work.wait()
