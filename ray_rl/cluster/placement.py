"""Where workers run, and fitting their requests to a single machine."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from ray_rl.cluster import private
from ray_rl.cluster.connection import connect, is_single_machine
from ray_rl.cluster.pool import Factory, LocalPool, Pool, PoolSpec, RetryLimits
from ray_rl.cluster.shipping import UserCode
from ray_rl.core.errors import ConfigError, WorkerError
from ray_rl.core.machine import available_bytes, in_words
from ray_rl.core.mailbox import Mailbox

logger = logging.getLogger(__name__)

_ACTOR_BYTES = 80e6
_COUNTED_BY = {
    "env runner": "num_env_runners",
    "evaluation runner": "evaluation_num_env_runners",
    "replay shard": "num_replay_buffer_shards",
    "learner": "num_learners",
}


@dataclass(frozen=True)
class Reservation:
    """What Tune has set aside for a run."""

    shared: bool = False  # the CPUs are the run's as a whole, so its actors ask for none
    gpus: bool = True  # it has the GPUs that the run asked for
    bundles: dict[str, int] = field(default_factory=dict)  # each pool's first bundle, if each actor has its own


class Placement:
    """Starts a run's pools, in this process or on Ray, within what the machine or the Tune trial has."""

    def __init__(self, retry_limits: RetryLimits, reservation: Reservation, *, local: bool) -> None:
        self._retry_limits = retry_limits
        self._reservation = reservation
        self._local = local
        self._shared = reservation.shared
        self._gpus = reservation.gpus
        self._specs: list[PoolSpec] = []
        self._code: Any = None
        self._warned = False
        self.single_machine = True

    def start(
        self, requests: Sequence[tuple[PoolSpec, Factory]], meanwhile: Callable[[], object] = lambda: None
    ) -> dict[str, Pool]:
        """Running pools, by name. They start side by side, and one message names all those that wait for room.

        If Ray has to be started first, `meanwhile` is called during that wait.
        """
        self._admit([spec for spec, _ in requests if spec.count], meanwhile)
        pools: dict[str, Pool] = {}
        with ExitStack() as closing:
            for spec, factory in sorted(requests, key=lambda each: self._turn(each[0])):
                pools[spec.name] = self._ray_pool(spec, factory) if self.on_ray(spec) else LocalPool(spec, factory)
                closing.callback(pools[spec.name].close)
            if on_ray := [pool for pool in pools.values() if pool.actors]:
                from ray_rl.cluster.waiting import wait_for

                wait_for(on_ray, self._retry_limits.start_timeout_s, everyone=True)
            closing.pop_all()
        return pools

    def on_ray(self, spec: PoolSpec) -> bool:
        return bool(spec.count) and not self._local

    def neighbours(self, pool: Pool, of: Pool) -> int:
        """How many of `pool`'s actors share a node with the first worker of the other pool."""
        if not pool.actors:
            return 0
        import ray

        return pool.node_ids.count(of.node_ids[0] if of.actors else ray.get_runtime_context().get_node_id())

    def mailbox(self, spec: PoolSpec) -> Mailbox:
        """A slot through which one of this pool's workers can send things to the driver while it is busy."""
        if not self.on_ray(spec):
            return Mailbox()
        from ray_rl.cluster.mailbox import RayMailbox

        connect()
        return RayMailbox()

    def _turn(self, spec: PoolSpec) -> tuple[bool, bool]:
        """Actors are asked for before workers are made here, and first of all those that few nodes suit."""
        return not self.on_ray(spec), self.on_ray(spec) and not (spec.gpus or spec.resources)

    def _admit(self, specs: Sequence[PoolSpec], meanwhile: Callable[[], object]) -> None:
        """On a single machine, actors that do not fit share its CPUs, and do without GPUs."""
        if self._local or not specs:
            refuse_missing(specs, {})
            return
        import ray

        with private.while_ray_starts(meanwhile):
            connect()
        self.single_machine = is_single_machine()
        self._specs += specs
        if not self.single_machine:
            return
        total = ray.cluster_resources()
        refuse_missing(self._specs, total)
        refuse_too_many(specs, available_bytes())
        # Another run in this process may be holding CPUs too.
        if total_of(specs, "CPU") > ray.available_resources().get("CPU", 0):
            self._shared = True
        if total_of(self._specs, "GPU") > total.get("GPU", 0):
            self._gpus = False
        notice = shrinking_notice({name: total_of(self._specs, name) for name in ("CPU", "GPU")}, total)
        if notice and not self._warned:
            self._warned = True
            logger.warning(notice)

    def _ray_pool(self, spec: PoolSpec, factory: Factory) -> Pool:
        import ray

        from ray_rl.cluster.ray_pool import RayPool

        if self._shared:
            spec = replace(spec, cpus=0)
        if not self._gpus:
            spec = replace(spec, gpus=0)
        self._code = self._code or ray.put(UserCode.collect(ship=not self.single_machine))
        options = [self._options(spec, index) for index in range(spec.count)]
        return RayPool(spec, factory, options, self._code, self._retry_limits)

    def _options(self, spec: PoolSpec, index: int) -> dict[str, Any]:
        """Ray's options for one actor. In a trial it gets its own bundle, or a runner might take the one with a GPU."""
        from ray.util import get_current_placement_group
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        options: dict[str, Any] = {"num_cpus": spec.cpus, "num_gpus": spec.gpus, "resources": spec.resources}
        if spec.name in self._reservation.bundles and (group := get_current_placement_group()):
            bundle = self._reservation.bundles[spec.name] + index
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, bundle)
        return options


def total_of(specs: Sequence[PoolSpec], resource: str) -> float:
    return sum(spec.count * spec.needs.get(resource, 0) for spec in specs)


def shrinking_notice(asked: dict[str, float], have: dict[str, float]) -> str:
    outcomes = {"CPU": "its actors will share them", "GPU": "it will reserve none"}
    sentences = []
    for name, outcome in outcomes.items():
        wanted = asked.get(name, 0)
        there = have.get(name, 0)
        if wanted > there:
            sentences.append(f"The run asks for {wanted:g} {name}s and this machine has {there:g}, so {outcome}.")
    return " ".join(sentences)


def refuse_too_many(specs: Sequence[PoolSpec], free: float) -> None:
    """On a single machine. The error names the setting of the largest pool."""
    actors = sum(spec.count for spec in specs)
    if actors * _ACTOR_BYTES > free:
        largest = max(specs, key=lambda spec: spec.count)
        setting = _COUNTED_BY.get(largest.name)
        if setting is None:
            raise WorkerError(f"this machine has {in_words(free)} free, which is too little for a {largest.name}.")
        raise ConfigError(
            f"{setting} is {largest.count:,}. The run's {actors:,} actors need at least "
            f"{in_words(actors * _ACTOR_BYTES)}, but this is a single machine with {in_words(free)} free. "
            f"Lower {setting}, or join a cluster.",
            setting,
        )


def refuse_missing(specs: Sequence[PoolSpec], have: dict[str, float]) -> None:
    for spec in specs:
        for name in spec.resources:
            if (needed := total_of(specs, name)) > have.get(name, 0):
                setting = f"custom_resources_per_{spec.name.replace('evaluation', 'env').replace(' ', '_')}"
                raise ConfigError(
                    f"{setting} asks for {needed:g} of {name!r} in all, but this is a single machine with "
                    f"{have.get(name, 0):g}. Join a cluster that has it.",
                    setting,
                )
