"""Starting Ray for one machine, or joining a cluster."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Collection
from urllib.parse import urlsplit

from ray_rl.cluster import private
from ray_rl.core.errors import ConfigError, WorkerError, summary

_REACH_WITHIN_S = 10.0


def connect() -> None:
    """Join the running Ray, or start one for this process, on loopback and with usage statistics off."""
    import ray

    address = os.environ.get("RAY_ADDRESS", "")
    through_client = private.is_client() if ray.is_initialized() else address.startswith("ray://")
    if through_client:
        raise ConfigError(
            "ray_rl cannot run through Ray Client (a ray:// address), since its driver must be on a node of the "
            "cluster. Use `ray job submit`, or run it on a node with RAY_ADDRESS=HOST:6379."
        )
    if ray.is_initialized():
        return
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        if private.has_running_cluster():
            _check_reachable(address)
            ray.init(logging_level=logging.WARNING)
            return
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        with private.for_one_machine():
            ray.init(address="local", include_dashboard=False, logging_level=logging.WARNING)
    except (ConnectionError, ValueError, RuntimeError) as error:
        advice = "Check RAY_ADDRESS, or use" if address else "To do without Ray, use"
        raise WorkerError(f"cannot reach Ray. {summary(error)}\n{advice} local_mode (--local).") from None
    except Exception as error:
        if "timed out during startup" not in str(error):  # for which Ray has no class
            raise
        raise WorkerError(
            "Ray's processes did not start in time. The machine may be too busy, or short of memory or of room in its "
            "temporary folder. Try again, or use local_mode (--local)."
        ) from None
    finally:
        if callable(on_terminate) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray installs its own, which aborts before a run has closed


def free_cpus() -> int:
    """Those of the Ray that this process is connected to, or 0 if there is none. It does not import Ray."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized() or private.is_client():
        return 0
    return int(ray.available_resources().get("CPU", 0))


def is_single_machine() -> bool:
    """Whether Ray is one machine that this process started, so that no other node will ever come."""
    import ray

    return private.started_here() and len(ray.nodes()) == 1


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    source = "RAY_ADDRESS names it. Correct that"
    if address in ("", "auto"):
        file = private.address_file()
        source = f"{file} names it, and `ray start` leaves that file behind if it crashes. Remove the file"
        address = file.read_text().strip() if file.exists() else ""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.hostname and parts.port:
        try:
            socket.create_connection((parts.hostname, parts.port), _REACH_WITHIN_S).close()
        except OSError as error:
            raise WorkerError(
                f"cannot reach Ray at {address}: {error.strerror or error}. {source}, or use local_mode (--local)."
            ) from None


def node_address() -> str:
    """The address at which the cluster's other nodes reach this one."""
    import ray

    node = ray.get_runtime_context().get_node_id()
    return next(each["NodeManagerAddress"] for each in ray.nodes() if each["NodeID"] == node)


def any_has_gone(nodes: Collection[str]) -> bool:
    """Whether Ray has given up any of these nodes. It is False while Ray cannot be asked."""
    import ray

    try:
        return any(not each["Alive"] for each in ray.nodes() if each["NodeID"] in nodes)
    except ray.exceptions.RayError:
        return False
