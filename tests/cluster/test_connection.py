"""Starting and joining Ray. A failure names its true cause, soon."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from ray_rl.cluster.connection import connect
from ray_rl.core.errors import WorkerError
from tests.helpers import in_a_network_of_its_own, python

pytestmark = pytest.mark.slow

TRAIN = ["-m", "ray_rl", "train", "env=CartPole-v1", "num_env_runners=1", "stop.training_iteration=1"]
WATCHER = """
import sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = arguments[1] if event == "socket.connect" else arguments
        if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1", "localhost", None):
            with open({log!r}, "a") as log:
                print(address[0], file=log)
            raise OSError("refused by the test")

sys.addaudithook(watch)
"""


def refusal(**env):
    began = time.monotonic()
    done = subprocess.run([sys.executable, *TRAIN], capture_output=True, text=True, timeout=100, env=os.environ | env)
    assert (done.returncode > 0, "Traceback" in done.stderr, time.monotonic() - began < 30) == (True, False, True)
    return done.stderr


def test_a_stale_address_file_is_named(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        Path("ray").mkdir()
        Path("ray/ray_current_cluster").write_text(address)
        assert f"{tmp_path}/ray/ray_current_cluster names it" in refusal(RAY_ADDRESS="", RAY_TMPDIR=str(tmp_path))
        assert f"at {address}: Connection refused. RAY_ADDRESS names it" in refusal(RAY_ADDRESS=address)


def test_ray_client_is_refused():
    assert "cannot run through Ray Client" in refusal(RAY_ADDRESS="ray://127.0.0.1:1")


def test_a_runtime_env_that_cannot_be_set_up_gives_rays_own_cause_after_a_few_tries():
    script = """
        import ray, ray_rl
        from ray_rl.cluster import private
        with private.for_one_machine():
            ray.init(runtime_env={"working_dir": "file:///absent/code.zip"})
        try:
            ray_rl.Trainer({"env": "CartPole-v1", "num_env_runners": 1})
        except ray_rl.RayRLError as error:
            print(error, len(ray._private.state.actors()), sep="\\n")
    """
    *message, actors = python(script).splitlines()
    assert [text in "".join(message) for text in ("RuntimeEnvSetupError", "/absent/code.zip", "no room")] == [1, 1, 0]
    assert int(actors) == 4


def test_under_uv_run_the_working_folder_is_not_uploaded():
    with open("data.bin", "wb") as sparse:
        sparse.truncate(600 << 20)
    Path("uv").symlink_to("/bin/sh")
    Path("run").write_text('"$@"; exit $?')  # so that Ray finds `uv run` among the driver's parents
    done = subprocess.run(["./uv", "run", sys.executable, *TRAIN], capture_output=True, text=True, timeout=200)
    assert "Stopped: training_iteration reached 1" in done.stdout, done.stderr


def test_the_ray_that_ray_rl_starts_tries_to_reach_nothing_but_this_machine(tmp_path, monkeypatch):
    """Every Python process is watched, and the kernel counts what any other process tries."""
    for folder in ("home", "watch"):
        Path(folder).mkdir()
    Path("watch/sitecustomize.py").write_text(WATCHER.format(log=str(tmp_path / "tried")))
    Path("tried").touch()
    monkeypatch.setenv("RAY_TMPDIR", tempfile.mkdtemp(dir=os.environ["RAY_TMPDIR"]))  # where no cluster has been
    script = 'HOME=$PWD/home PYTHONPATH=$PWD/watch:$0 "$@" && cat /proc/net/snmp'
    output = in_a_network_of_its_own("bash", "-c", script, os.environ["PYTHONPATH"], sys.executable, *TRAIN)
    names, counts = (line.split() for line in output.splitlines() if line.startswith("Ip:"))
    assert (Path("tried").read_text(), counts[names.index("OutNoRoutes")]) == ("", "0")
    assert not Path("home/ray_bootstrap_config.yaml").exists()


def test_a_ray_that_does_not_start_in_time_is_explained(monkeypatch):
    def time_out(**options):
        raise Exception("The current node timed out during startup. This could happen because ...")

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", time_out)
    with pytest.raises(WorkerError, match=r"Ray's processes did not start in time.* local_mode"):
        connect()


def test_a_ray_that_has_been_shut_down_is_not_started_again_to_share_large_weights():
    script = """
        import ray, ray_rl
        model = {"fcnet_hiddens": [256, 256]}
        trainer = ray_rl.Trainer({"env": "CartPole-v1", "num_env_runners": 1, "model": model})
        ray.shutdown()
        ray.init = lambda *_, **__: print("started again")
        try:
            trainer.train()
        except ray_rl.RayRLError as error:
            print(error)
    """
    assert python(script).splitlines() == ["env runner 1 is gone, since Ray has been shut down."]
