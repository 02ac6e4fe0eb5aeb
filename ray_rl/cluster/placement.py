"""Where workers run: starting or joining Ray, and fitting requests to a lone machine."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ray_rl.cluster import private
from ray_rl.cluster.mailbox import Mailbox, RayMailbox
from ray_rl.cluster.pool import LocalPool, Pool, Role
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


class Placement:
    """Makes a run's pools. `shared` says that the CPUs have been reserved for the run as a whole, by Tune."""

    def __init__(self, *, local: bool, start_timeout_s: float = 0, shared: bool = False) -> None:
        self._local, self._start_timeout_s, self._shared = local, start_timeout_s, shared
        self._roles: list[Role] = []
        self._warned = False
        self.lone = True

    def admit(self, roles: Sequence[Role]) -> None:
        """Get ready for these roles. On a lone machine, actors that do not fit share its CPUs."""
        roles = [role for role in roles if role.count]
        if self._local or not roles:
            self._refuse_missing(roles, {})
            return
        import ray

        connect()
        self.lone = is_lone()
        self._roles += roles
        if not self.lone:
            return
        total = ray.cluster_resources()
        self._refuse_missing(roles, total)
        # Another run in this process may be holding CPUs too.
        self._shared |= _cpus(roles) > ray.available_resources().get("CPU", 0)
        if _cpus(self._roles) > total.get("CPU", 0) and not self._warned:
            self._warned = True
            logger.warning(sharing_notice(_cpus(self._roles), total.get("CPU", 0)))

    def pool(self, role: Role, factories: Sequence[Callable[[], Any]]) -> Pool:
        if self._local or not role.count:
            return LocalPool(factories)
        from ray_rl.cluster.ray_pool import RayPool

        return RayPool(replace(role, cpus=0) if self._shared else role, factories, self._start_timeout_s)

    def mailbox(self, role: Role) -> Mailbox:
        """A slot through which one of this role's workers can send things to the driver while it is busy."""
        return Mailbox() if self._local or not role.count else RayMailbox()

    def _refuse_missing(self, roles: Sequence[Role], have: dict[str, float]) -> None:
        for name in {name for role in roles for name in role.resources}:
            needed = sum(role.count * role.resources.get(name, 0) for role in roles)
            if needed > have.get(name, 0):
                raise ConfigError(
                    f"custom_resources_per_env_runner asks for {needed:g} of {name!r} in all, but this is a lone "
                    f"machine with {have.get(name, 0):g}. Join a cluster that has it.",
                    "custom_resources_per_env_runner",
                )


def sharing_notice(asked: float, present: float) -> str:
    return f"The run asks for {asked:g} CPUs and this machine has {present:g}, so its actors will share them."


def _cpus(roles: Sequence[Role]) -> float:
    return sum(role.count * role.cpus for role in roles)
