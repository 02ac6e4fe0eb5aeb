"""Where workers run: starting or joining Ray, and fitting requests to a lone machine."""

import logging
import os
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ray_rl.cluster import private
from ray_rl.cluster.mailbox import Mailbox, RayMailbox
from ray_rl.cluster.pool import Factory, LocalPool, Pool, Role
from ray_rl.cluster.shipping import UserCode
from ray_rl.errors import ConfigError, WorkerError, summary

logger = logging.getLogger(__name__)


def connect() -> None:
    """Join the running Ray, or start one for this process, on loopback and with usage statistics off."""
    import ray

    if ray.is_initialized():
        return
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        if private.has_running_cluster():
            ray.init(logging_level=logging.WARNING)
            return
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        with private.loopback_only():
            ray.init(address="local", include_dashboard=False, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise WorkerError(
            f"cannot reach Ray. {summary(error)}\nCheck RAY_ADDRESS, or use local_mode (--local)."
        ) from None
    finally:
        if callable(on_terminate) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray installs its own, which aborts before a run has closed


def is_lone() -> bool:
    """Whether Ray is one machine that this process started, so that no other node will ever come."""
    import ray

    return private.started_here() and len(ray.nodes()) == 1


@dataclass(frozen=True)
class Reservation:
    """What Tune has set aside for a run."""

    shared: bool = False  # the CPUs are the run's as a whole, so its actors ask for none
    gpus: bool = True  # it has those that the run asked for
    bundles: dict[str, int] = field(default_factory=dict)  # where each role's begin, if each actor has its own


class Placement:
    """Makes a run's pools."""

    def __init__(
        self,
        *,
        local: bool,
        start_timeout_s: float | None = None,
        failures: int = 0,
        reservation: Reservation | None = None,
    ) -> None:
        self._local, self._patience = local, (start_timeout_s, failures)
        self._reservation = reservation or Reservation()
        self._shared, self._gpus = self._reservation.shared, self._reservation.gpus
        self._roles: list[Role] = []
        self._starting: list[Any] = []
        self._code: Any = None
        self._warned = False
        self.lone = True

    def admit(self, roles: Sequence[Role]) -> None:
        """Get ready for these roles. On a lone machine, actors that do not fit share its CPUs, and do without GPUs."""
        roles = [role for role in roles if role.count]
        if self._local or not roles:
            refuse_missing(roles, {})
            return
        import ray

        connect()
        self.lone = is_lone()
        self._roles += roles
        if not self.lone:
            return
        total = ray.cluster_resources()
        refuse_missing(self._roles, total)
        # Another run in this process may be holding CPUs too.
        self._shared |= total_of(roles, "CPU") > ray.available_resources().get("CPU", 0)
        self._gpus &= total_of(self._roles, "GPU") <= total.get("GPU", 0)
        notice = shrinking_notice({name: total_of(self._roles, name) for name in ("CPU", "GPU")}, total)
        if notice and not self._warned:
            self._warned = True
            logger.warning(notice)

    def granted(self, role: Role) -> Role:
        """What each of its actors will reserve."""
        return replace(role, cpus=role.cpus * (not self._shared), gpus=role.gpus * self._gpus)

    def pool(self, role: Role, factory: Factory) -> Pool:
        """Actors are only asked for, so that several pools start side by side. `wait` must follow."""
        if self._local or not role.count:
            return LocalPool(role, factory)
        import ray

        from ray_rl.cluster.ray_pool import Patience, RayPool

        role, self._code = self.granted(role), self._code or ray.put(UserCode.collect(ship=not self.lone))
        options = [self._options(role, index) for index in range(role.count)]
        self._starting.append(RayPool(role, factory, options, self._code, Patience(*self._patience)))
        return self._starting[-1]

    def wait(self) -> None:
        starting, self._starting = self._starting, []
        if starting:
            from ray_rl.cluster.waiting import wait_for

            wait_for(starting, everyone=True)

    def neighbours(self, pool: Pool, of: Pool) -> int:
        """How many of `pool`'s actors are on the node of the first of another's workers."""
        if isinstance(pool, LocalPool):
            return 0
        import ray

        return pool.node_ids.count(
            ray.get_runtime_context().get_node_id() if isinstance(of, LocalPool) else of.node_ids[0]
        )

    def mailbox(self, role: Role) -> Mailbox:
        """A slot through which one of this role's workers can send things to the driver while it is busy."""
        return Mailbox() if self._local or not role.count else RayMailbox()

    def _options(self, role: Role, index: int) -> dict[str, Any]:
        """In a trial each actor has its own bundle. Left to choose, a runner might take the only one with a GPU."""
        from ray.util import get_current_placement_group
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        options: dict[str, Any] = {"num_cpus": role.cpus, "num_gpus": role.gpus, "resources": role.resources}
        if role.name in self._reservation.bundles and (group := get_current_placement_group()):
            bundle = self._reservation.bundles[role.name] + index
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, bundle)
        return options


def total_of(roles: Sequence[Role], resource: str) -> float:
    return sum(role.count * role.needs.get(resource, 0) for role in roles)


def shrinking_notice(asked: dict[str, float], have: dict[str, float]) -> str:
    outcomes = {"CPU": "its actors will share them", "GPU": "it will reserve none"}
    return " ".join(
        f"The run asks for {asked[name]:g} {name}s and this machine has {have.get(name, 0):g}, so {outcome}."
        for name, outcome in outcomes.items()
        if asked.get(name, 0) > have.get(name, 0)
    )


def refuse_missing(roles: Sequence[Role], have: dict[str, float]) -> None:
    for role in roles:
        for name in role.resources:
            if (needed := total_of(roles, name)) > have.get(name, 0):
                setting = f"custom_resources_per_{role.name.replace('evaluation', 'env').replace(' ', '_')}"
                raise ConfigError(
                    f"{setting} asks for {needed:g} of {name!r} in all, but this is a lone machine with "
                    f"{have.get(name, 0):g}. Join a cluster that has it.",
                    setting,
                )
