"""Listening for HTTP, in a thread of its own, so that bad requests are refused however busy the program is."""

import asyncio
import logging
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ray_rl.core.errors import ConfigError
from ray_rl.external.connections import BoundedServer
from ray_rl.external.protocol import JSON, Incoming, Outcome, Refusal

_STARTING_S = 30.0
_CLOSING_S = 4.0
_SPARE_CONNECTIONS = 64


def _is_the_servers_fault(record: logging.LogRecord) -> bool:
    """aiohttp answers broken HTTP with a 400, and would log a traceback too, which may quote a header."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | ConnectionError))


logger = logging.getLogger(__name__)
logger.addFilter(_is_the_servers_fault)


def listen(host: str, port: int, who: str) -> socket.socket:
    """`who` is the setting or the command that asks for the port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise ConfigError(
            f"{who} cannot listen on {host}, port {port}: {reason}. "
            "Give another port, or end the program that has it. The host must be one of this machine's addresses.",
            who,
        ) from None


class Listener:
    """Answers each request with what `respond` gives, or with the `Refusal` that it raises.

    When it is closed, it awaits `farewell`, and then gives the requests in progress `grace_s` to finish.
    """

    def __init__(
        self,
        listening: socket.socket,
        respond: Callable[[Incoming], Awaitable[Outcome]],
        *,
        most_callers: int,
        grace_s: float,
        farewell: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._outcome = respond
        self._most_connections = most_callers + _SPARE_CONNECTIONS
        self._grace_s = grace_s
        self._farewell = farewell
        started: Future[None] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=(self._serve(listening, started),), name="ray_rl HTTP", daemon=True
        )
        self._thread.start()
        started.result(_STARTING_S)

    def close(self) -> None:
        if self._thread.is_alive():
            self.loop.call_soon_threadsafe(self._closing.set)
            self._thread.join(self._grace_s + _CLOSING_S)

    async def _serve(self, listening: socket.socket, started: Future[None]) -> None:
        self.loop = asyncio.get_running_loop()
        self._closing = asyncio.Event()
        self._connections = BoundedServer(
            self._respond,
            self._most_connections,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=logger,
        )
        runner = web.ServerRunner(self._connections, shutdown_timeout=self._grace_s)
        await runner.setup()
        await web.SockSite(runner, listening, backlog=socket.SOMAXCONN).start()
        started.set_result(None)

        await self._closing.wait()
        if self._farewell:
            await self._farewell()
        await runner.cleanup()

    async def _respond(self, http: web.BaseRequest) -> web.Response:
        self._connections.used(http.protocol)
        try:
            outcome = await self._outcome(Incoming(http.method, http.path, http.headers, _chunks(http)))
        except Refusal as refusal:
            outcome = refusal
        if isinstance(outcome, Refusal):
            return web.Response(body=outcome.body, status=outcome.status, headers=outcome.headers, content_type=JSON)
        return web.Response(body=outcome, content_type=JSON)


async def _chunks(http: web.BaseRequest) -> AsyncIterator[bytes]:
    if http.headers.get("Expect", "").lower() == "100-continue":  # curl and .NET wait for this before they send
        await http.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    async for chunk in http.content.iter_any():
        yield chunk
