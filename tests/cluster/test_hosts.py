"""Three hosts with their own addresses, which are cut off, and Ray's autoscaler. Each test is a script."""

import os
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from benchmarks import hosts
from tests.helpers import eventually, last_json

pytestmark = pytest.mark.slow

# Ray gives up a silent node after some 15 s, in place of its usual 65.
QUICK_HEALTH_CHECKS = {"RAY_health_check_timeout_ms": "3000", "RAY_health_check_failure_threshold": "4"}


@pytest.fixture
def isolated():
    """Runs a script in a network of its own, and gives what it printed last."""
    if not hosts.can_isolate():
        pytest.skip("network namespaces cannot be made here")

    def run(source):
        Path("script.py").write_text(textwrap.dedent(source))
        env = os.environ | QUICK_HEALTH_CHECKS
        done = hosts.run_isolated(sys.executable, "script.py", env=env, capture_output=True, text=True, timeout=580)
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-8000:]
        return last_json(done.stdout)

    return run


@pytest.mark.timeout(600)
def test_a_submitted_job_goes_on_without_a_host_and_takes_it_back(isolated):
    found = isolated("""
        import json, pathlib
        from benchmarks.outage import outage

        settings = ["train_batch_size=256", "num_epochs=2", "evaluation_duration=2", "confirm_best=false"]
        print(json.dumps(outage(pathlib.Path.cwd(), [*settings, "num_env_runners=2", "compile_updates=false"])))
    """)
    assert (found["exit_code"], found["each_iteration_once"], found["filmed_again"]) == (0, True, True)
    assert found["fewest_env_steps"] >= 256
    assert found["fewest_updates"] > 0
    assert (found["restarts"]["learner"], found["restarts"]["evaluation_runners"]) == (1, 1)
    for words in (
        "Training goes on with 1 of 2 learners.",
        "scores are stale until a node has 1 CPU and 1 renders free.",
        "Training goes on with 2 of 2 learners.",
        "Evaluation is back",
    ):
        assert found["said"].count(words) == 1
    assert "gives its place" not in found["said"]


@pytest.mark.timeout(600)
def test_learners_make_the_updates_of_one_while_the_first_ones_host_vanishes_and_returns(isolated):
    sizes, routes, restarts = isolated("""
        import json, subprocess, ray, ray_rl
        from benchmarks.hosts import RENDERER, TRAINER, Hosts
        from ray_rl.learners.worker import LearnerWorker
        from tests.helpers import arrays_of, assert_close, eventually

        config = {"env": "CartPole-v1", "seed": 0, "num_env_runners": 0, "train_batch_size": 128, "num_epochs": 2}
        config |= {"observation_filter": "MeanStdFilter", "confirm_best": False, "compile_updates": False}
        several = {"num_learners": 2, "custom_resources_per_learner": {"learns": 1}}

        def cut_off_before_learning(method, *arguments):  # so that the other is left waiting for its gradient
            if method is LearnerWorker.learn:
                hosts.cut_off(lost)
                del learners.call
            return learners.__class__.call(learners, method, *arguments)

        def train():
            one.train()
            return two.train()

        with (
            Hosts() as hosts,
            ray_rl.Trainer(config | {"local_mode": True, "run_dir": "one"}) as one,
            ray_rl.Trainer(config | several | {"run_dir": "two"}) as two,
        ):
            learners = two._workers.learner
            addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
            lost = TRAINER if addresses[learners.pool.node_ids[0]] == TRAINER.address else RENDERER
            results = [train()]
            learners.call = cut_off_before_learning
            results += [train(), train()]
            hosts.reconnect(lost)
            hosts.restart_ray(lost)
            eventually(lambda: len(learners.pool.available()) == 2, 200)
            results += [train(), train()]
            assert_close(arrays_of(two.save()), arrays_of(one.save()), 1e-4)
            assert_close(*(learners.pool.ask(index, "states", 0)["default_policy"].arrays for index in (0, 1)), 0)
            routes = subprocess.check_output(["ip", "-4", "route"], text=True).splitlines()
        print(json.dumps([[result["num_healthy_learners"] for result in results], routes, results[-1]["restarts"]]))
    """)
    assert (sizes, restarts["learner"]) == ([2, 1, 1, 2, 2], 1)
    assert [route.split()[:3] for route in routes] == [["192.168.50.0/24", "dev", "switch"]]


@pytest.mark.timeout(600)
def test_the_autoscaler_brings_the_node_that_a_run_needs_and_replaces_it_when_it_is_lost(isolated):
    restarts = isolated("""
        import json, ray_rl
        from tests.cluster.nodes import autoscaling, kill_node
        from tests.helpers import eventually
        from tests.scripted import Counter

        config = {"env": Counter, "train_batch_size": 64, "num_env_runners": 1, "evaluation_interval": 1}
        config["evaluation_config"] = {"record_env": True, "custom_resources_per_env_runner": {"camera": 1}}
        autoscaling({"CPU": 2, "camera": 1})
        results = []

        def nodes_that_filmed():
            results.append(trainer.train())
            return {video["node_id"] for result in results for video in result["evaluation"]["videos"]}

        with ray_rl.Trainer(config | {"confirm_best": False}) as trainer:
            (first,) = nodes_that_filmed()
            kill_node(first)
            eventually(lambda: nodes_that_filmed() - {first}, 200)
        print(json.dumps(results[-1]["restarts"]))
    """)
    assert min(restarts["env_runners"], restarts["evaluation_runners"]) >= 1


def test_hosts_are_refused_in_the_machines_own_network():
    with pytest.raises(RuntimeError, match="would change this machine's network"):
        hosts.Hosts()


def test_an_isolated_script_has_no_network_and_leaves_no_process_or_file(isolated):
    mark = f"left-behind-{os.getpid()}"
    home, links = isolated(f"""
        import json, pathlib, psutil, subprocess

        subprocess.Popen(["sh", "-c", "sleep 600; true", "{mark}"], start_new_session=True)
        (pathlib.Path.home() / "file").touch()
        links = [name for name, link in psutil.net_if_stats().items() if link.isup]
        print(json.dumps([str(pathlib.Path.home()), links]))
    """)
    assert links == ["lo"]
    assert not Path(home).exists()
    eventually(lambda: not any(mark in (each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])))
