"""Clusters of several real nodes. Each test is a script, so that it has a Ray of its own."""

import os
import re
import shutil
import textwrap
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.helpers import decode, in_a_network_of_its_own, last_json, metrics_of, painted_steps, python

pytestmark = pytest.mark.slow


def test_training_goes_on_without_a_node_and_takes_its_actors_back():
    script = """
        import json, logging, ray_rl
        from tests.cluster.nodes import cluster
        from tests.helpers import eventually
        from tests.scripted import Counter

        logging.getLogger("ray_rl").addHandler(logging.FileHandler("log"))

        def until(condition):
            eventually(lambda: results.append(trainer.train()) or condition(results[-1]), 100)
            return results[-1]

        with cluster(num_cpus=1) as nodes:
            spot, results = nodes.add_node(num_cpus=2, resources={"camera": 1}), []
            config = {"env": Counter, "train_batch_size": 64, "num_epochs": 1, "evaluation_interval": 1}
            config["evaluation_config"] = {"record_env": True, "custom_resources_per_env_runner": {"camera": 1}}
            config["evaluation_config"]["num_cpus_per_env_runner"] = 0
            with ray_rl.Trainer(config | {"num_env_runners": 3}) as trainer:
                trainer.train()
                nodes.remove_node(spot, allow_graceful=False)
                until(lambda result: result["env_runners"]["num_healthy"] == 1)
                without = [trainer.train() for _ in range(2)][-1]
                until(lambda _: "evaluation runner 1 will be back when a node has 1 camera free" in open("log").read())
                new = nodes.add_node(num_cpus=2, resources={"camera": 1})
                back = until(lambda last: last["env_runners"]["num_healthy"] == 3 and last["evaluation"]["videos"])
            print(json.dumps([without, back, new.node_id]))
    """
    without, back, new_node = last_json(python(script))
    assert without["env_runners"]["num_healthy"] == 1
    assert (without["evaluation"]["stale"], "stale" in back["evaluation"]) == (True, False)
    assert (
        without["evaluation"]["weights_iteration"] < without["training_iteration"] - 1
    )  # training did not wait for the evaluator
    assert (
        without["timesteps_total"] >= without["training_iteration"] * 64
    )  # the runner that is left makes whole batches
    assert (back["restarts"]["env_runners"], back["restarts"]["evaluation_runners"]) == (2, 1)
    video = back["evaluation"]["videos"][0]
    assert (video["node_id"], painted_steps(video["path"])) == (new_node, list(range(6)))


def test_a_learner_that_finds_no_room_takes_a_runners_place_if_that_makes_room():
    script = """
        import json, ray, ray_rl
        from ray_rl.cluster.pool import PoolSpec
        from tests.cluster.nodes import cluster
        from tests.helpers import eventually

        with cluster(num_cpus=2, resources={"taken": 1}) as nodes:
            spot = nodes.add_node(num_cpus=1, resources={"fast": 1})
            config = {"env": "CartPole-v1", "algorithm": "APPO", "train_batch_size": 64, "num_learners": 1}
            with ray_rl.Trainer(config | {"custom_resources_per_learner": {"fast": 1}}) as trainer:
                trainer.train()
                ray.get(ray.util.placement_group([{"taken": 1}]).ready())
                eventually(lambda: "taken" not in ray.available_resources())
                for in_vain in (PoolSpec("learner", 1, 1, resources={"taken": 1}), PoolSpec("learner", 1, cpus=2)):
                    trainer._workers.env_runners.evict_one(in_vain)
                    assert len(trainer._workers.env_runners.available()) == 2
                learners = trainer._workers.learner.pool  # from now on it may go anywhere, but the head is full
                learners.spec.resources.clear()
                nodes.remove_node(spot, allow_graceful=False)
                while not (result := trainer.train())["restarts"]["learner"]:
                    pass
                print(json.dumps(trainer.train()))
    """
    result = last_json(python(script))
    assert (result["env_runners"]["num_healthy"], result["restarts"]["learner"]) == (1, 1)


def test_a_trial_goes_on_without_a_node_and_each_actor_keeps_to_its_bundle():
    script = """
        import json, os, ray, ray_rl
        from ray import tune
        from tests.cluster.nodes import cluster
        from tests.scripted import Counter

        class Where(ray_rl.Callbacks):
            def on_episode_end(self, episode):
                return {"in_group": ray.util.get_current_placement_group() is not None}

        class Outage(tune.Callback):
            stage = "whole"

            def __reduce__(self):  # Tune pickles its settings, and this one holds the cluster
                return tune.Callback, ()

            def on_trial_result(self, iteration, trials, trial, result, **info):
                healthy = result["env_runners"]["num_healthy"]
                if self.stage == "whole":
                    nodes.remove_node(spot, allow_graceful=False)
                    self.stage = "gone"
                elif self.stage == "gone" and healthy == 1:
                    self.stage, self.node = "coming", nodes.add_node(num_cpus=2, resources={"camera": 1}).node_id
                elif self.stage == "coming" and healthy == 2 and result["evaluation"]["videos"]:
                    self.stage, self.last = "back", result
                    open(flag, "w").close()

        with cluster(num_cpus=2, resources={"head": 1}) as nodes:
            flag = os.path.abspath("back")
            spot, outage = nodes.add_node(num_cpus=2, resources={"camera": 1}), Outage()
            config = {"env": Counter, "train_batch_size": 64, "evaluation_interval": 1, "callbacks": Where}
            config["evaluation_config"] = {"record_env": True, "custom_resources_per_env_runner": {"camera": 1}}
            trainable = ray_rl.trainable("PPO")
            driver, *actors = trainable.default_resource_request(config).bundles
            pinned = tune.with_resources(trainable, tune.PlacementGroupFactory([driver | {"head": 1}, *actors]))
            stop = lambda _, result: os.path.exists(flag) or result["time_total_s"] > 120
            run = tune.RunConfig(storage_path=os.path.abspath("storage"), callbacks=[outage], stop=stop, verbose=0)
            (result,) = tune.Tuner(pinned, param_space=config, run_config=run).fit()
            assert result.error is None, result.error
            sections = [outage.last[key] for key in ("restarts", "env_runners", "evaluation")]
            print(json.dumps([*sections, outage.node, result.path]))
    """
    restarts, runners, evaluation, node, trial = last_json(python(script))
    assert (restarts["env_runners"], restarts["evaluation_runners"]) == (1, 1)
    assert runners["custom_metrics"]["in_group_min"] == evaluation["env_runners"]["custom_metrics"]["in_group_min"] == 1
    video = evaluation["videos"][0]
    assert (video["node_id"], Path(video["path"]).parent) == (node, Path(trial, "videos"))
    assert painted_steps(video["path"]) == list(range(6))


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="it needs a node whose GPU is only a number")
def test_a_lifted_deadline_waits_for_the_node_that_a_gpu_learner_needs():
    script = """
        import json, logging, threading, ray_rl
        from tests.cluster.nodes import cluster

        class Autoscaler(logging.Handler):
            def emit(self, record):
                said.append(record.getMessage())
                nodes.add_node(num_cpus=1, num_gpus=1)  # Ray counts a GPU there, though there is no device

        with cluster(num_cpus=1) as nodes:
            said = []
            logging.getLogger("ray_rl").addHandler(Autoscaler())
            config = {"env": "CartPole-v1", "num_env_runners": 1, "num_learners": 1, "num_gpus": 1}
            try:
                ray_rl.Trainer(config | {"actor_start_timeout_s": None})
            except ray_rl.ConfigError as error:
                print(json.dumps([said, str(error)]))
    """
    (said,), error = last_json(python(script))
    assert "with no deadline for the cluster to have room for:\n  1 of 1 learner, with 1 CPU and 1 GPU\nFree" in said
    assert error == "num_gpus is 1, but torch finds no GPU on the learner's node."


def test_a_job_and_a_client_get_video_from_a_node_whose_disk_is_private(tmp_path):
    # The second node can see neither the user's code nor the runs, and the driver cannot see its temporary folder.
    for folder in ("project/mine", "private"):
        Path(folder).mkdir(parents=True)
    shutil.copy(ROOT / "tests/scripted.py", "project/mine/envs.py")
    Path("project/mine/__init__.py").touch()
    Path("project/run.yaml").write_text(
        "env: mine.envs:Counter\nnum_env_runners: 1\ntrain_batch_size: 64\nevaluation_interval: 1\n"
        "evaluation_config: {record_env: true, custom_resources_per_env_runner: {camera: 1}}\n"
        "stop: {training_iteration: 2}\n"
    )
    script = """
        set -eu
        ray get-auth-token --generate >/dev/null
        trap 'kill $(jobs -p); wait' EXIT
        ray start --block --head --num-cpus=1 --temp-dir="$RAY_TMPDIR/j" >head.log 2>&1 &
        export RAY_ADDRESS=127.0.0.1:6379
        until (: </dev/tcp/127.0.0.1/8265) 2>/dev/null; do sleep 0.2; done
        until ray job list --address=http://127.0.0.1:8265 >/dev/null 2>&1; do sleep 1; done
        unshare --mount bash -c 'mount -t tmpfs none private && mount -t tmpfs none project &&
            TMPDIR=$PWD/private exec ray start --block --address=$RAY_ADDRESS "$@"' \\
            - --num-cpus=1 --temp-dir=$RAY_TMPDIR/k --resources='{"camera": 1}' &
        second=$!
        ray job submit --address=http://127.0.0.1:8265 --working-dir project -- ray-rl train run.yaml run_dir=job
        (cd project && ray-rl train run.yaml run_dir=client)
        echo LEFT $(ls -d /proc/$second/root/$PWD/private/ray_rl* 2>/dev/null | wc -l) OF $(ls private | wc -l)
        python -c 'import ray; ray.init(); print([n["NodeID"] for n in ray.nodes() if "camera" in n["Resources"]])'
    """
    output = in_a_network_of_its_own("bash", "-c", textwrap.dedent(script))
    (node,) = re.findall(r"^\['(\w+)'\]$", output, re.MULTILINE)
    assert "LEFT 0 OF 0" in output
    assert "working folder is temporary, so relative paths are under" in output
    for run in (Path(os.environ["HOME"], "ray_results/job"), Path("project/client")):
        videos = [video for result in metrics_of(run) for video in result["evaluation"]["videos"]]
        assert [(video["node_id"], painted_steps(video["path"])) for video in videos] == [(node, list(range(6)))] * 2


def test_the_cluster_example_runs():
    output = in_a_network_of_its_own("bash", ROOT / "examples/cluster/two_nodes.sh", "stop.training_iteration=1")
    (video,) = re.findall(r"Video \(return .*\): (\S+\.mp4)", output)
    assert len(decode(video)) > 1
