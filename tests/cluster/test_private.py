"""Each private Ray name that ray_rl uses. One of these fails when a release of Ray moves it."""

import ast
from pathlib import Path

import pytest

from ray_rl.cluster import private
from tests.conftest import ROOT
from tests.helpers import python

pytestmark = pytest.mark.slow


def test_private_names_are_imported_in_one_file():
    def imports_one(path):
        nodes = [
            node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        names = [f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for node in nodes for alias in node.names]
        return any(name.startswith("ray.") and "._" in name for name in names) or "ray._" in path.read_text()

    assert [path.name for path in (ROOT / "ray_rl").rglob("*.py") if imports_one(path)] == ["private.py"]


def test_a_running_cluster_is_found(monkeypatch):
    assert not private.has_running_cluster()
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert private.has_running_cluster()


@pytest.mark.usefixtures("ray_started")
def test_a_ray_that_this_process_started_is_known_as_such():
    import ray

    assert private.started_here()
    assert not ray.get(ray.remote(num_cpus=0)(private.started_here).remote())


def test_loopback_is_chosen_by_the_flag_that_ray_reads():
    from ray._private import services

    with private.for_one_machine():
        assert services.get_node_ip_address() == "127.0.0.1"


def test_tunes_registry_is_read():
    from ray.tune import register_env

    register_env("a_private_name", dict)
    assert (private.registered_env("a_private_name"), private.registered_env("another")) == (dict, None)


def test_a_trials_storage_is_found(tmp_path):
    from ray import tune
    from ray.train._internal.storage import StorageContext

    storage = StorageContext(str(tmp_path), "sweep", trial_dir_name="trial")
    fs, path = private.trial_storage(tune.Trainable(storage=storage))
    assert (fs.type_name, path) == ("local", str(tmp_path / "sweep/trial"))


@pytest.mark.usefixtures("ray_started")
def test_a_plain_connection_is_not_a_client_and_the_address_file_is_named():
    assert (private.is_client(), private.address_file().name) == (False, "ray_current_cluster")


@pytest.mark.usefixtures("ray_started")
def test_each_nodes_free_resources_are_read():
    import ray

    (node,) = ray.nodes()
    assert private.free_resources_by_node()[node["NodeID"]]["memory"] == node["Resources"]["memory"]


@pytest.mark.usefixtures("ray_started")
def test_a_serve_replicas_port_is_moved_to_loopback(monkeypatch):
    from ray.serve._private import replica

    assert 'add_port_to_grpc_server(self._server, "[::]:0")' in Path(replica.__file__).read_text()
    monkeypatch.setattr(replica, "add_port_to_grpc_server", lambda _, address: address)
    private.keep_replica_to_its_node()
    assert replica.add_port_to_grpc_server(None, "[::]:0") == "127.0.0.1:0"


def test_work_is_done_while_ray_starts_and_its_error_leaves_a_whole_ray():
    script = """
        import psutil, ray
        from ray_rl.cluster import private
        from ray_rl.cluster.connection import connect

        def work():
            print(ray.is_initialized(), "raylet" in [each.name() for each in psutil.Process().children()])
            raise ValueError("of the work")

        try:
            with private.while_ray_starts(work):
                connect()
        except ValueError as error:
            print(error, ray.get(ray.remote(lambda: 7).remote()))
    """
    assert python(script).splitlines() == ["False True", "of the work 7"]


@pytest.mark.usefixtures("ray_started")
def test_the_dashboard_agent_has_no_web_server():
    import ray

    (node,) = ray.nodes()
    assert node["MetricsExportPort"] <= 0
