"""Every use of Ray's private API. Each has a test that fails if a Ray release changes it."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray_rl.config.external import is_loopback


def has_running_cluster() -> bool:
    """Whether `ray.init()` would join a cluster rather than start one."""
    from ray._private.services import find_bootstrap_address

    address = os.environ.get("RAY_ADDRESS") or find_bootstrap_address(None)
    return address not in (None, "local")


def started_here() -> bool:
    """Whether this process started the Ray that it is connected to."""
    from ray._private import worker

    return bool(worker._global_node is not None and worker._global_node.head)


def address_file() -> Path:
    """Where `ray start` leaves its cluster's address."""
    from ray._private import utils

    return Path(utils.get_ray_address_file(None))


def free_resources_by_node() -> dict[str, dict[str, float]]:
    """By the id of each living node. Ray's public API has only their sum."""
    from ray._private import state

    return state.available_resources_per_node()


def is_client() -> bool:
    """Whether this process is connected through Ray Client."""
    from ray._private.client_mode_hook import client_mode_should_convert

    return client_mode_should_convert()


@contextmanager
def for_one_machine() -> Iterator[None]:
    """A Ray that is started in this context keeps to this machine."""
    from ray._private import node, ray_constants, services, utils

    popen = partial(services.ConsolePopen, process_group=0 if sys.platform == "linux" else None)
    name = ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR
    before = os.environ.get(name)
    os.environ[name] = "0"
    try:
        with (
            # It listens on loopback, and not on the machine's network address.
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            # Without a dashboard, this server only gathers usage statistics. Even with those off, it asks the cloud
            # metadata addresses which provider it runs on.
            patch.object(node.Node, "start_api_server", lambda *_, **__: None),
            # The node waits for its dashboard agent, which is quick to start if it seems to lack a web server.
            patch.object(utils, "get_dashboard_dependency_error", ImportError),
            # There are no nodes for an autoscaler to add.
            patch.object(node.Node, "start_monitor", lambda _: None),
            # Under `uv run`, Ray would upload the working folder, which its actors here can already read.
            patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            # A SIGTERM to the driver's group leaves the driver time to save. On Linux, Ray ends with it in any case.
            patch.object(services, "ConsolePopen", popen),
        ):
            yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


@contextmanager
def while_ray_starts(work: Callable[[], object]) -> Iterator[None]:
    """`ray.init` does this work once it has launched its processes, in the seconds that it would wait for them.

    An error of the work is raised afterwards, so that Ray is not left half started.
    """
    from ray._private.node import Node

    launch = Node.start_ray_processes
    errors = []

    def launch_and_work(node: Node) -> None:
        launch(node)
        try:
            work()
        except Exception as error:
            errors.append(error)

    with patch.object(Node, "start_ray_processes", launch_and_work):
        yield
    if errors:
        raise errors[0]


def keep_replica_to_its_node() -> None:
    """For a Serve replica's constructor. Serve then opens a gRPC port on every interface, even in a Ray on loopback."""
    from ray.serve._private import replica
    from ray.util import get_node_ip_address

    address = get_node_ip_address()
    if is_loopback(address):
        add_port = replica.add_port_to_grpc_server
        own = f"[{address}]:0" if ":" in address else f"{address}:0"
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, own)


def registered_env(name: str) -> Any:
    """The creator given to Tune's `register_env` under this name, or None. It does not import Ray."""
    if "ray.tune" not in sys.modules:
        return None
    from ray.tune.registry import ENV_CREATOR, _global_registry

    return _global_registry.get(ENV_CREATOR, name) if _global_registry.contains(ENV_CREATOR, name) else None


def trial_storage(trainable: Any) -> tuple[Any, str] | None:
    """The pyarrow filesystem and the path of a trial's folder in storage. `Trainable.logdir` is only temporary."""
    storage = trainable._storage
    return None if storage is None else (storage.storage_filesystem, storage.trial_fs_path)
