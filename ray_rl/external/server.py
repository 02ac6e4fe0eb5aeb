"""The HTTP server of a training run. It has a thread of its own, so it refuses bad requests while the run is busy."""

import asyncio
import logging
import socket
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ray_rl.config.external import ExternalEnvSettings
from ray_rl.core.errors import ConfigError
from ray_rl.external.access import Access
from ray_rl.external.connections import BoundedServer
from ray_rl.external.protocol import JSON, Messages, Refusal, Request, check_route

WAIT_S = 30.0  # for the run to take a request
_LINGER_S = 1.0  # for which the port stays open after the run, to tell callers that were in the middle of a step
_CLOSING_S = 5.0
_SPARE_CONNECTIONS = 64

Outcome = bytes | Refusal


def _is_the_servers_fault(record: logging.LogRecord) -> bool:
    """aiohttp answers broken HTTP with a 400, and would log a traceback too, which may quote a header."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | ConnectionError))


logger = logging.getLogger(__name__)
logger.addFilter(_is_the_servers_fault)


@dataclass(eq=False, slots=True)
class Call:
    """A request whose caller is waiting."""

    request: Request
    outcome: asyncio.Future[Outcome]


class Server:
    """Holds well-formed requests until the run `take`s them, and then until it gives their `answer`.

    One that is not taken in time, or whose caller hangs up first, is withdrawn. So the run never learns of it.
    """

    def __init__(self, settings: ExternalEnvSettings, messages: Messages) -> None:
        self._access = Access(settings.host, "external_env.host")
        self._messages = messages
        self._description = messages.description(
            max_episodes=settings.max_episodes, episode_timeout_s=settings.episode_timeout_s
        )
        self._most_waiting = 2 * settings.max_episodes  # each may have been sent again
        self._arrival = threading.Condition()
        self._untaken: dict[Call, None] = {}  # in order
        self._unanswered: set[Call] = set()  # only the server's thread uses this and the next two
        self._has_ended = False
        self._was_called = False
        self.last_refusal: str | None = None  # why a request was turned away before the run saw it

        listening = _listen(settings)
        started: Future[None] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=(self._serve(listening, started),), name="ray_rl external_env", daemon=True
        )
        self._thread.start()
        started.result(WAIT_S)

    def take(self, timeout_s: float) -> list[Call]:
        """The calls that are waiting, oldest first, as soon as there is any."""
        with self._arrival:
            if not self._untaken:
                self._arrival.wait(timeout_s)
            calls = list(self._untaken)
            self._untaken.clear()
        return calls

    def answer(self, outcomes: list[tuple[Call, Outcome]]) -> None:
        if outcomes:
            self._loop.call_soon_threadsafe(_settle, outcomes)

    def close(self) -> None:
        """Tell every caller that the run has ended, and free the port."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join(_CLOSING_S)

    async def _serve(self, listening: socket.socket, started: Future[None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._closing = asyncio.Event()
        self._connections = BoundedServer(
            self._respond,
            self._most_waiting + _SPARE_CONNECTIONS,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=logger,
        )
        runner = web.ServerRunner(self._connections, shutdown_timeout=_LINGER_S)
        await runner.setup()
        await web.SockSite(runner, listening, backlog=socket.SOMAXCONN).start()
        started.set_result(None)

        await self._closing.wait()
        self._has_ended = True
        _settle([(call, _ended()) for call in self._unanswered])
        if self._was_called:
            await asyncio.sleep(_LINGER_S)
        await runner.cleanup()

    async def _respond(self, http: web.BaseRequest) -> web.Response:
        self._connections.used(http.protocol)
        try:
            outcome = await self._outcome(http)
        except Refusal as refusal:
            self.last_refusal = str(refusal)
            outcome = refusal
        if isinstance(outcome, Refusal):
            return web.Response(body=outcome.body, status=outcome.status, headers=outcome.headers, content_type=JSON)
        return web.Response(body=outcome, content_type=JSON)

    async def _outcome(self, http: web.BaseRequest) -> Outcome:
        self._access.check(http.method, http.headers)
        check_route(http.method, http.path)
        if http.method == "GET":
            return self._description
        request = await self._request(http)
        if self._has_ended:
            return _ended()
        if len(self._unanswered) >= self._most_waiting:
            return Refusal.for_now(HTTPStatus.TOO_MANY_REQUESTS, f"{self._most_waiting:,} requests are waiting.")
        self._was_called = True
        return await self._wait_for_the_run(Call(request, self._loop.create_future()))

    async def _request(self, http: web.BaseRequest) -> Request:
        self._messages.check_size(http.content_length or 0)
        if http.headers.get("Expect", "").lower() == "100-continue":  # curl and .NET wait for this before they send
            await http.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return await self._messages.receive(http.content.iter_any())

    async def _wait_for_the_run(self, call: Call) -> Outcome:
        self._unanswered.add(call)
        with self._arrival:
            self._untaken[call] = None
            self._arrival.notify()
        timer = self._loop.call_later(WAIT_S, self._give_up, call)
        try:
            return await call.outcome
        finally:
            timer.cancel()
            self._unanswered.discard(call)
            self._withdraw(call)

    def _give_up(self, call: Call) -> None:
        self._withdraw(call)
        cause = f"the run has taken no step for {WAIT_S:g} s: it is learning, evaluating or paused."
        _settle([(call, Refusal.for_now(HTTPStatus.SERVICE_UNAVAILABLE, cause))])

    def _withdraw(self, call: Call) -> None:
        with self._arrival:
            self._untaken.pop(call, None)


def _settle(outcomes: list[tuple[Call, Outcome]]) -> None:
    for call, outcome in outcomes:
        if not call.outcome.done():
            call.outcome.set_result(outcome)


def _ended() -> Refusal:
    return Refusal(HTTPStatus.GONE, "the run has ended.")


def _listen(settings: ExternalEnvSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise ConfigError(
            f"external_env cannot listen on {settings.host}, port {settings.port}: {reason}. "
            "Give another port, or end the program that has it. The host must be one of this machine's addresses.",
            "external_env",
        ) from None
