"""Waiting for a cluster to have room for actors, and saying what for."""

import logging
import math
import time
from collections.abc import Sequence

import ray

from ray_rl.cluster.pool import Pool
from ray_rl.core.errors import WorkerError

logger = logging.getLogger(__name__)

ROOM_WITHIN_S = 10.0  # a cluster that has room has placed an actor by then
_EXPLAIN_EVERY_S = 60.0


def wait_for(pools: Sequence[Pool], limit: float | None, *, everyone: bool, wait_for_room: bool = True) -> None:
    """Wait until every worker is up, or any. A wait for room on the cluster is explained, and ends after `limit`."""
    began = time.monotonic()
    explain_at = began + ROOM_WITHIN_S
    evict_at = began + ROOM_WITHIN_S
    while True:
        counts = [len(pool.available()) for pool in pools]
        if counts == [pool.size for pool in pools] or (any(counts) and not everyone):
            return
        starting = [actor for pool in pools for actor in pool.actors if not actor.up]
        now = time.monotonic()
        unplaced = [actor for actor in starting if not actor.location]
        if unplaced and (everyone or len(unplaced) == len(starting)):
            since = max(actor.asked_at for actor in unplaced)
            if not wait_for_room and pools[0].lacks_room():
                return
            if now > max(began, since) + (limit or math.inf):
                raise WorkerError(
                    f"the cluster had no room within {limit:g} s for:\n{_wanted(pools)}\n"
                    "If it autoscales, raise actor_start_timeout_s, or set it to null to wait for as long as it takes."
                )
            if wait_for_room and pools[0].preempts and now > max(evict_at, since + ROOM_WITHIN_S):
                pools[0].preempts.evict_one(pools[0].spec)
                evict_at = time.monotonic() + ROOM_WITHIN_S
            if wait_for_room and now > max(explain_at, since + ROOM_WITHIN_S):
                explain_at = now + _EXPLAIN_EVERY_S
                how_long = f"up to {limit:g} s (actor_start_timeout_s)" if limit else "with no deadline"
                logger.warning("Waiting %s for the cluster to have room for:\n%s", how_long, _wanted(pools))
        ray.wait([actor.started if actor.location else actor.located for actor in starting], timeout=0.5)


def _wanted(pools: Sequence[Pool]) -> str:
    lines = []
    for pool in pools:
        if waiting := sum(not actor.location for actor in pool.actors):
            workers = f"{pool.spec.name}s" if pool.size > 1 else pool.spec.name
            each = " each" if waiting > 1 else ""
            lines.append(f"  {waiting} of {pool.size} {workers}, with {pool.spec.needs_in_words}{each}")
    names = dict.fromkeys(name for pool in pools for name in pool.spec.needs)
    free = ray.available_resources()
    total = ray.cluster_resources()
    have = ", ".join(f"{free.get(name, 0):g} of {total.get(name, 0):g} {name}" for name in names)
    closing = f"Free, over all its nodes: {have}." if have else "They reserve nothing, so Ray is still starting them."
    return "\n".join([*lines, closing])
