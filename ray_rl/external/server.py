"""The HTTP server of a training run, which holds requests until the run is ready for them."""

import asyncio
import threading
from dataclasses import dataclass
from http import HTTPStatus

from ray_rl.config.external import ExternalEnvSettings
from ray_rl.external.access import Access
from ray_rl.external.listener import Listener, listen
from ray_rl.external.protocol import Incoming, Messages, Outcome, Refusal, Request, check_route

WAIT_S = 30.0  # for the run to take a request
_LINGER_S = 1.0  # for which the port stays open after the run, to tell callers that were in the middle of a step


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

        self._listener = Listener(
            listen(settings.host, settings.port, "external_env"),
            self._respond,
            most_callers=self._most_waiting,
            grace_s=_LINGER_S,
            farewell=self._tell_of_the_end,
        )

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
            self._listener.loop.call_soon_threadsafe(_settle, outcomes)

    def close(self) -> None:
        """Tell every caller that the run has ended, and free the port."""
        self._listener.close()

    async def _tell_of_the_end(self) -> None:
        self._has_ended = True
        _settle([(call, _ended()) for call in self._unanswered])
        if self._was_called:
            await asyncio.sleep(_LINGER_S)

    async def _respond(self, http: Incoming) -> Outcome:
        try:
            return await self._outcome(http)
        except Refusal as refusal:
            self.last_refusal = str(refusal)
            raise

    async def _outcome(self, http: Incoming) -> Outcome:
        self._access.check(http.method, http.headers)
        check_route(http.method, http.path)
        if http.method == "GET":
            return self._description
        request = self._messages.read(await self._messages.receive(http))
        if self._has_ended:
            return _ended()
        if len(self._unanswered) >= self._most_waiting:
            return Refusal.for_now(HTTPStatus.TOO_MANY_REQUESTS, f"{self._most_waiting:,} requests are waiting.")
        self._was_called = True
        return await self._wait_for_the_run(Call(request, asyncio.get_running_loop().create_future()))

    async def _wait_for_the_run(self, call: Call) -> Outcome:
        self._unanswered.add(call)
        with self._arrival:
            self._untaken[call] = None
            self._arrival.notify()
        timer = asyncio.get_running_loop().call_later(WAIT_S, self._give_up, call)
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
