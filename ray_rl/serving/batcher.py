"""Gathering requests into batches. No request waits for a batch to fill: a batch is whatever has come meanwhile."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from ray_rl.external.protocol import Outcome, Refusal

MOST_WAITING = 4096
WAIT_S = 30.0

_MOST_WAITING_BYTES = 512 << 20
_BATCH = 256
_BATCH_BYTES = 4 << 20

Send = Callable[[list[bytes]], Awaitable[list[Outcome]]]


class Batcher:
    """At most `lanes` batches are under way at once. It belongs to one event loop, and `send` must not raise."""

    def __init__(self, send: Send, lanes: int) -> None:
        self._send = send
        self._free_lanes = lanes
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting: dict[asyncio.Future[Outcome], bytes] = {}  # in order
        self._waiting_bytes = 0

    async def outcome(self, body: bytes, wait_s: float = WAIT_S) -> Outcome:
        if len(self._waiting) >= MOST_WAITING or self._waiting_bytes >= _MOST_WAITING_BYTES:
            return Refusal.for_now(HTTPStatus.TOO_MANY_REQUESTS, f"{len(self._waiting):,} requests are waiting.")
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting[outcome] = body
        self._waiting_bytes += len(body)
        if self._free_lanes:
            self._free_lanes -= 1
            task = asyncio.create_task(self._run_lane())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        try:
            async with asyncio.timeout(wait_s):
                return await outcome
        except TimeoutError:
            return Refusal.for_now(HTTPStatus.SERVICE_UNAVAILABLE, f"no replica has answered for {wait_s:g} s.")
        finally:
            self._take(outcome)

    async def _run_lane(self) -> None:
        try:
            while batch := self._next_batch():
                outcomes = await self._send(list(batch.values()))
                for waiting, outcome in zip(batch, outcomes, strict=True):
                    if not waiting.done():  # its caller may have gone
                        waiting.set_result(outcome)
                await asyncio.sleep(0)  # a `send` that never waits would hold these answers back
        finally:
            self._free_lanes += 1

    def _next_batch(self) -> dict[asyncio.Future[Outcome], bytes]:
        batch: dict[asyncio.Future[Outcome], bytes] = {}
        size = 0
        while self._waiting and len(batch) < _BATCH and size < _BATCH_BYTES:
            oldest = next(iter(self._waiting))
            batch[oldest] = self._take(oldest)
            size += len(batch[oldest])
        return batch

    def _take(self, outcome: asyncio.Future[Outcome]) -> bytes:
        body = self._waiting.pop(outcome, b"")
        self._waiting_bytes -= len(body)
        return body
