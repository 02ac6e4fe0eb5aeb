"""Summing an array over several processes, with torch's Gloo. It takes NumPy's arrays, so it serves any framework."""

import socket
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import distributed

from ray_rl.core import heartbeat
from ray_rl.core.errors import PeerLost

_POLL = timedelta(seconds=0.5)


class Collective:
    """One process's place in a group. That of rank 0 is the meeting point: the others `join` at its `address`."""

    def __init__(self, rank: int, size: int, host: str, timeout_s: float) -> None:
        self.rank = rank
        self.size = size
        self._timeout = timedelta(seconds=timeout_s)
        self._group: Any = None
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
        options = distributed.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
        options._devices = [distributed.ProcessGroupGloo.create_device(hostname=self.address[0])]
        within = timedelta(seconds=within_s)
        options._timeout = within
        try:
            if self.rank:
                self._store = distributed.TCPStore(*address, world_size=self.size, is_master=False, timeout=within)
            self._store.set_timeout(within)
            self._group = distributed.ProcessGroupGloo(self._store, self.rank, self.size, options)
        except RuntimeError as error:
            raise PeerLost(f"the learners could not connect: {error}") from None

    def sum(self, array: np.ndarray) -> None:
        """In place. Waiting counts as progress, so that only the process that really hangs is taken for hung."""
        if self._group is None:
            raise PeerLost("the learners are not connected.")
        options = distributed.AllreduceOptions()
        options.timeout = self._timeout
        try:
            work = self._group.allreduce([torch.from_numpy(array)], options)
            while not work.is_completed():
                heartbeat.beat()
                with suppress(RuntimeError):
                    work.wait(_POLL)
            work.wait()
        except RuntimeError as error:
            self.leave()
            raise PeerLost(f"another learner was lost: {error}") from None

    def leave(self) -> None:
        """Close the connections, so that no other process goes on waiting for this one."""
        self._group = None
