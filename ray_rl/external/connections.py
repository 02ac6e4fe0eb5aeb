"""A bound on open connections. Each is an open file, and a run that has none to spare cannot save."""

import asyncio
import socket
import sys
from contextlib import suppress
from typing import Any

from aiohttp import web

_OWN_FILES = 1024


class BoundedServer(web.Server):
    """Past `most` connections, it closes the one that has gone longest without a request."""

    def __init__(self, handler: Any, most: int, **options: Any) -> None:
        super().__init__(handler, **options)
        self._most = _make_room(most)
        self._by_last_use: dict[web.RequestHandler, None] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self.used(handler)
        if len(self._by_last_use) > self._most:
            idlest = next(iter(self._by_last_use))
            del self._by_last_use[idlest]
            idlest.force_close()

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._by_last_use.pop(handler, None)

    def used(self, handler: web.RequestHandler) -> None:
        self._by_last_use.pop(handler, None)
        if handler.transport:
            self._by_last_use[handler] = None


def _make_room(connections: int) -> int:
    """Raise the limit on open files, which often starts at 256 or 1,024. Returns how many connections fit."""
    if sys.platform == "win32":
        return connections
    import resource

    wanted = connections + socket.SOMAXCONN + _OWN_FILES  # a whole backlog is accepted before any is closed
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return connections
    with suppress(ValueError):  # macOS has a ceiling below its hard limit
        raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    return min(connections, max(soft // 2, soft - _OWN_FILES))
