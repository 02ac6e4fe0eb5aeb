import os
import threading

import gymnasium as gym
import numpy as np
import pytest

from ray_rl import ConfigError
from ray_rl.cluster.host import pack, unpack
from tests.helpers import events_closed, last_json, painted_steps, python
from tests.scripted import Counter, events

pytestmark = pytest.mark.slow


def test_large_arrays_travel_beside_the_pickle_and_small_ones_inside():
    sent = {"large": np.arange(10**6).reshape(1000, 1000), "small": np.arange(3)}
    data, beside = pack(sent)
    assert (len(data) < 1000, len(beside)) == (True, 1)
    np.testing.assert_equal(unpack((data, beside)), sent)


def test_ray_starts_by_itself_on_loopback_with_no_usage_statistics_and_no_autoscaler():
    script = """
        import json, os, psutil, ray_rl
        with ray_rl.Trainer({"env": "CartPole-v1", "num_env_runners": 1, "train_batch_size": 64}) as trainer:
            trainer.train()
            import ray
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            listening = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
            commands = str([process.cmdline() for process in family])
            started = [text in commands for text in ("raylet", "autoscaler/_private/monitor")]
            usage = ray.get(ray.remote(num_cpus=0)(lambda: os.environ["RAY_USAGE_STATS_ENABLED"]).remote())
            print(json.dumps([sorted(listening), ray.nodes()[0]["NodeManagerAddress"], usage, started]))
    """
    env = {key: value for key, value in os.environ.items() if key != "RAY_USAGE_STATS_ENABLED"}
    listening, address, usage, started = last_json(python(script, env=env))
    assert listening
    assert {ip.removeprefix("::ffff:") for ip in listening} <= {"127.0.0.1", "::1"}
    assert (address, usage) == ("127.0.0.1", "0")
    assert started == [True, False]


def test_more_actors_than_cpus_share_them_and_say_so_once(trainer, ray_started, caplog):
    import ray

    cpus = ray.cluster_resources()["CPU"]
    first = trainer(Counter, local_mode=False, num_env_runners=1, num_cpus_per_env_runner=cpus)
    assert "share" not in caplog.text
    second = trainer(Counter, local_mode=False, num_env_runners=2, num_cpus_per_env_runner=cpus)
    assert first.train()["training_iteration"] == second.train()["training_iteration"] == 1
    assert second.evaluate()["env_runners"]["num_episodes"] == 10
    assert caplog.text.count("will share them") == 1


def test_names_registered_only_in_the_driver_reach_runners_and_evaluators(trainer, monkeypatch):
    from ray.tune import register_env

    spec = gym.envs.registration.EnvSpec("OnlyHere-v0", lambda: Counter({"lengths": [3]}))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    register_env("only_here", lambda config: Counter({"lengths": [config["n"]]}))
    evaluation = {"env": "only_here", "env_config": {"n": 7}}
    result = trainer(
        spec.id, local_mode=False, num_env_runners=1, evaluation_interval=1, evaluation_config=evaluation
    ).train()
    assert (result["episode_reward_mean"], result["evaluation"]["env_runners"]["episode_return_mean"]) == (3, 7)


def test_an_env_that_cannot_be_pickled_is_explained(trainer):
    with pytest.raises(ConfigError, match=r"cannot be sent to an actor.*local_mode"):
        trainer(Counter, env_config={"lock": threading.Lock()}, local_mode=False)


def test_a_running_cluster_is_joined_and_evaluation_records_on_its_second_node():
    script = """
        import contextlib, json, os
        import ray_rl
        from tests.cluster.nodes import cluster
        from tests.scripted import Counter, Stalls

        with cluster(num_cpus=1) as nodes:
            second = nodes.add_node(num_cpus=2, resources={"camera": 1})
            config = {"env": Counter, "num_env_runners": 1, "train_batch_size": 64, "evaluation_interval": 1}
            config["evaluation_config"] = {"record_env": True, "custom_resources_per_env_runner": {"camera": 1}}
            with ray_rl.Trainer(config) as trainer:
                (video,) = trainer.train()["evaluation"]["videos"]
            slow = {"evaluation_config": config["evaluation_config"] | {"env": Stalls, "sample_timeout_s": 3}}
            slow["evaluation_config"]["env_config"] = {"log": os.path.abspath("log")}
            slow["num_consecutive_failures_tolerance"] = 0
            with contextlib.suppress(ray_rl.RayRLError), ray_rl.Trainer(config | slow) as trainer:
                trainer.train()
            try:
                config |= {"num_env_runners": 2, "num_learners": 1, "num_gpus": 1, "actor_start_timeout_s": 5}
                ray_rl.Trainer(config | {"custom_resources_per_env_runner": {"absent": 1}})
            except ray_rl.RayRLError as error:
                print(json.dumps([video, second.node_id, nodes.head_node.node_id, str(error)]))
    """
    video, second, head, refusal = last_json(python(script))
    assert video["node_id"] == second != head
    assert (len(events("log", "stalled")), events_closed("log")) == (1, 9)  # interrupted across nodes, and closed
    assert painted_steps(video["path"]) == [0, 1, 2, 3, 4, 5]
    assert refusal.splitlines()[:4] == [
        "the cluster had no room within 5 s for:",
        "  2 of 2 env runners, with 1 CPU and 1 absent each",
        "  1 of 1 learner, with 1 CPU and 1 GPU",
        "Free, over all its nodes: 2 of 3 CPU, 0 of 0 absent, 0 of 1 camera, 0 of 0 GPU.",
    ]
