"""Ray nodes on this machine, for scripts that run in a process of their own."""

import os
from contextlib import contextmanager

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
