"""Ray nodes on this machine, for scripts that run in a process of their own."""

import json
import os
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

from ray_rl.cluster import private


@contextmanager
def cluster(**head):
    """A head, on loopback, that `RAY_ADDRESS` names."""
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray
    from ray.cluster_utils import Cluster

    with private.for_one_machine():  # without the dashboard's server and the autoscaler, which take seconds to start
        nodes = Cluster(initialize_head=True, head_node_args={"include_dashboard": False, **head})
    try:
        os.environ["RAY_ADDRESS"] = nodes.address
        yield nodes
    finally:
        ray.shutdown()
        nodes.shutdown()


def autoscaling(resources):
    """A head with no CPUs, whose autoscaler starts fake nodes with these resources. For a script in `run_isolated`.

    Ray's `AutoscalingCluster` ends every Ray on the machine. It also needs a file that the wheel lacks, as does the
    provider type `fake_multinode`, so the provider is named by its class.
    """
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

    memory = 200_000_000
    config = {
        "cluster_name": "fake",
        "max_workers": 2,
        "provider": {
            "type": "external",
            "module": f"{FakeMultiNodeProvider.__module__}.{FakeMultiNodeProvider.__name__}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": FAKE_HEAD_NODE_ID,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": resources | {"object_store_memory": memory}, "node_config": {}, "max_workers": 2},
        },
        "idle_timeout_minutes": 5,
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    for kind in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
        config[f"{kind}_commands"] = []
    file = Path.home() / "ray_bootstrap_config.yaml"
    file.write_text(json.dumps(config))
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
    head = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    }
    options = ["--num-cpus=0", "--include-dashboard=false", f"--object-store-memory={memory}"]
    subprocess.run(
        ["ray", "start", "--head", f"--autoscaling-config={file}", *options], env=os.environ | head, check=True
    )


def kill_node(node_id):
    """In `run_isolated`, where a script sees no process but its own."""
    (raylet,) = (
        each for each in psutil.process_iter(["cmdline"]) if f"--node_id={node_id}" in (each.info["cmdline"] or ())
    )
    raylet.kill()
