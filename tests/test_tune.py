import os
from pathlib import Path
from urllib.parse import unquote

import gymnasium as gym
import pytest
import ray

import ray_rl
from ray_rl.algorithms import ALGORITHMS
from ray_rl.report.page import report
from ray_rl.storage import checkpoint
from tests.conftest import small
from tests.datasets import recorded
from tests.helpers import (
    arrays_of,
    assert_close,
    events_closed,
    eventually,
    last_json,
    metrics_of,
    painted_steps,
    python,
    running,
)
from tests.multi_agent_envs import Turns
from tests.report.test_page import data_of
from tests.scripted import Counter, Target, events

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_started")]

SMALL = {"train_batch_size": 64, "num_epochs": 1, "num_envs_per_env_runner": 2}


def test_trials_train_on_an_id_from_the_launching_script_and_leave_videos_and_no_actor(tmp_path, monkeypatch):
    from ray import tune

    trainable = ray_rl.trainable("ppo")
    spec = gym.envs.registration.EnvSpec("OnlyHere-v1", lambda **config: Counter(config))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    space = SMALL | {
        "env": spec.id,
        "env_config": {"lengths": tune.grid_search([[3], [6]]), "log": str(tmp_path / "log")},
        "evaluation_interval": 2,
        "evaluation_config": {"record_env": True},
    }
    run_config = tune.RunConfig(storage_path=str(tmp_path / "storage"), stop={"training_iteration": 2}, verbose=0)
    grid = tune.Tuner(trainable, param_space=space, run_config=run_config).fit()

    assert not grid.errors
    best = grid.get_best_result("evaluation/env_runners/episode_return_mean", "max")
    (video,) = best.metrics["evaluation"]["videos"]
    assert Path(video["path"]).parent == Path(best.path) / "videos"
    assert painted_steps(video["path"]) == list(range(7))
    assert checkpoint.read(best.checkpoint.path).iteration == 2
    compared = data_of(page := report([grid.experiment_path]))
    assert sorted(trial["settings"]["env_config.lengths"] for trial in compared) == ["[3]", "[6]"]
    assert all((page.parent / unquote(trial["videos"][-1]["clips"][0]["url"])).is_file() for trial in compared)
    assert events_closed(tmp_path / "log") == 2 * 7  # Tune stopped them, and every env was closed
    eventually(lambda: not any(running(pid) for _, pid in events(tmp_path / "log", "made")))


def test_a_trainers_settings_work_as_they_are_and_a_restore_keeps_the_live_ones(trainer, tmp_path):
    from ray import tune

    donor = trainer("CartPole-v1", lr=0.01)
    donor.train()
    config = SMALL | {"env": "CartPole-v1", "algorithm": "PPO", "num_env_runners": 1, "lr": 0, "num_gpus": 1}
    config |= {"stop": {"timesteps_total": 192}, "run_dir": str(tmp_path / "runs")}
    trial = ray_rl.trainable("PPO")(config | {"num_env_runners": 0, "run_dir": str(tmp_path / "direct")})
    trial.load_checkpoint(donor.save())
    assert trial.train()["timesteps_total"] == 128
    trial.save_checkpoint(str(tmp_path / "after"))
    trial.stop()
    assert_close(arrays_of(tmp_path / "after", "weights"), arrays_of(donor.save(), "weights"), 0)

    (finished,) = tune.run(
        ray_rl.trainable("PPO"), config=config, storage_path=str(tmp_path / "storage"), verbose=0
    ).trials
    assert finished.last_result["training_iteration"] == 3
    (folder,) = (tmp_path / "runs").iterdir()
    assert len(metrics_of(folder)) == 3


def test_a_request_has_a_bundle_for_each_actor_where_the_machine_has_room(monkeypatch):
    monkeypatch.setattr("ray.cluster_resources", lambda: {"CPU": 8.0})
    config = {"env": "CartPole-v1", "evaluation_interval": 1, "evaluation_config": {"num_cpus_per_env_runner": 2}}
    request = ray_rl.trainable("PPO").default_resource_request
    assert request(config).bundles == [{"CPU": 1}, {"CPU": 1}, {"CPU": 1}, {"CPU": 2}]
    assert request(config | {"num_env_runners": 9, "num_gpus": 1}).bundles == [{"CPU": 8}]
    assert request(config | {"local_mode": True}).bundles == [{"CPU": 1}]
    with pytest.raises(ray_rl.ConfigError, match="unknown setting 'lrr'"):
        request(config | {"lrr": 1})
    with pytest.raises(ray_rl.ConfigError, match="single machine with 0"):
        request(config | {"custom_resources_per_env_runner": {"absent": 1}})


def test_a_policys_relative_checkpoint_is_the_launching_scripts(trainer, tmp_path, monkeypatch):
    past = arrays_of(trainer(Turns).save("past"))
    monkeypatch.setenv("TUNE_ORIG_WORKING_DIR", str(tmp_path))
    config = {"env": Turns, "local_mode": True, "run_dir": "runs", "policies_to_train": ["a"]}
    trial = ray_rl.trainable("PPO")(SMALL | config | {"policies": {"a": {}, "b": {"checkpoint": "past"}}})
    monkeypatch.chdir(trial.logdir)
    trial.train()
    trial.stop()
    assert_close(arrays_of(next((tmp_path / "runs").iterdir()), policy="b"), past, 0)


def fit(trainable, space, tmp_path, stop, **tune_config):
    from ray import tune

    run_config = tune.RunConfig(storage_path=str(tmp_path / "storage"), name="sweep", stop=stop, verbose=0)
    grid = tune.Tuner(
        trainable, param_space=space, run_config=run_config, tune_config=tune.TuneConfig(**tune_config)
    ).fit()
    assert not grid.errors
    return grid


@pytest.mark.parametrize("reuse_actors", [False, True])
def test_a_paused_trial_that_comes_back_with_lr_0_keeps_its_weights(tmp_path, reuse_actors):
    from ray import tune
    from ray.tune.schedulers import FIFOScheduler

    class PausesOnce(FIFOScheduler):
        def on_trial_result(self, controller, trial, result):
            if result["training_iteration"] != 2:
                return self.CONTINUE
            trial.set_config(trial.config | {"lr": 0})
            return self.PAUSE

    space = SMALL | {"env": "CartPole-v1", "num_env_runners": 1, "seed": tune.grid_search([1, 2]), "lr": 0.01}
    options = {"scheduler": PausesOnce(), "reuse_actors": reuse_actors, "max_concurrent_trials": 1}
    grid = fit(ray_rl.trainable("PPO"), space, tmp_path, {"training_iteration": 4}, **options)
    for result in grid:
        paused, last = sorted(Path(result.path).glob("checkpoint_*"))
        assert [checkpoint.read(path).iteration for path in (paused, last)] == [2, 4]
        assert_close(arrays_of(last, "weights"), arrays_of(paused, "weights"), 0)
        assert checkpoint.read(last).settings["seed"] == result.config["seed"]
        assert [each["learners"]["default_policy"]["lr"] for each in metrics_of(result.path)] == [0.01, 0.01, 0, 0]
    assert (len({result.metrics["pid"] for result in grid}) == 1) == reuse_actors


def test_under_asha_every_iteration_has_a_score_and_the_best_trial_wins(tmp_path):
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler

    space = SMALL | {"env": Counter, "env_config": {"lengths": tune.grid_search([[6], [9], [2], [3]])}}
    space |= {"num_env_runners": 0, "evaluation_interval": 3, "evaluation_config": {"record_env": True}}
    options = {"metric": "evaluation/env_runners/episode_return_mean", "mode": "max", "reuse_actors": True}
    scheduler = ASHAScheduler(max_t=6, grace_period=1, reduction_factor=2)
    grid = fit(ray_rl.trainable("PPO"), space, tmp_path, None, scheduler=scheduler, max_concurrent_trials=1, **options)
    assert grid.get_best_result().config["env_config"]["lengths"] == [9]
    assert [result.metrics["training_iteration"] for result in grid] == [6, 6, 1, 1]
    for result in grid:  # a reused actor writes each trial's videos to that trial's folder
        frames = {len(painted_steps(path)) for path in Path(result.path).glob("videos/*.mp4")}
        assert frames == {result.config["env_config"]["lengths"][0] + 1}


def test_tuner_restore_goes_on_from_the_last_checkpoint_with_its_replay(tmp_path):
    from ray import tune

    class Once(ray_rl.Callbacks):
        def on_train_result(self, result):
            if result["training_iteration"] == 4 and not (tmp_path / "failed").exists():
                (tmp_path / "failed").touch()
                os._exit(1)

    space = small({"algorithm": "DQN", "env": Counter, "store_buffer_in_checkpoints": True, "callbacks": Once})
    every = tune.CheckpointConfig(checkpoint_frequency=2)
    run_config = tune.RunConfig(
        storage_path=str(tmp_path), name="sweep", stop={"training_iteration": 5}, checkpoint_config=every, verbose=0
    )
    assert tune.Tuner(ray_rl.trainable("DQN"), param_space=space, run_config=run_config).fit().errors
    (result,) = tune.Tuner.restore(str(tmp_path / "sweep"), ray_rl.trainable("DQN"), resume_errored=True).fit()
    assert result.error is None
    sizes = [
        (each["training_iteration"], each["learners"]["default_policy"]["replay_size"])
        for each in metrics_of(result.path)
    ]
    assert sizes == [(number, 64 * number) for number in range(1, 6)]


@pytest.mark.parametrize("tune_saves_every", [0, 3])
def test_tuner_restore_goes_on_from_the_trials_own_latest_checkpoint(tmp_path, tune_saves_every):
    from ray import tune

    class Once(ray_rl.Callbacks):
        def on_train_result(self, result):
            with (tmp_path / "iterations").open("a") as file:
                print(result["training_iteration"], file=file)
            if result["training_iteration"] == 5 and not (tmp_path / "failed").exists():
                (tmp_path / "failed").touch()
                os._exit(1)

    space = small({"env": Counter, "checkpoint_freq": 2, "callbacks": Once, "seed": None})
    every = tune.CheckpointConfig(checkpoint_frequency=tune_saves_every)
    run_config = tune.RunConfig(
        storage_path=str(tmp_path), name="sweep", stop={"training_iteration": 6}, checkpoint_config=every, verbose=0
    )
    (failed,) = tune.Tuner(ray_rl.trainable("PPO"), param_space=space, run_config=run_config).fit()
    seed = checkpoint.read(failed.path).settings["seed"]
    (result,) = tune.Tuner.restore(str(tmp_path / "sweep"), ray_rl.trainable("PPO"), resume_errored=True).fit()
    assert (tmp_path / "iterations").read_text().split() == [*"12345", *"56"]
    assert [each["training_iteration"] for each in metrics_of(result.path)] == [1, 2, 3, 4, 5, 6]
    assert (result.metrics["training_iteration"], checkpoint.read(result.path).settings["seed"]) == (6, seed)


def test_a_trial_does_not_take_over_the_folder_of_another(tmp_path):
    from ray import tune

    def sweep(name):
        return tune.Tuner(
            ray_rl.trainable("PPO"),
            param_space=small({"env": Counter, "run_dir": str(tmp_path / "runs")}),
            tune_config=tune.TuneConfig(trial_dirname_creator=lambda trial: "only"),
            run_config=tune.RunConfig(name, str(tmp_path), stop={"training_iteration": 2}, verbose=0),
        ).fit()

    assert not sweep("first").errors
    before = metrics_of(tmp_path / "runs/only")
    assert "holds the run of another trial" in str(sweep("second").errors[0])
    assert metrics_of(tmp_path / "runs/only") == before


# An algorithm for each way in which a trial's actors work together.
SHAPES = ("PPO", "IMPALA", "SAC", "APEX_DQN", "MARWIL")
BUNDLES = {"SAC": 4, "APEX_DDPG": 4, "APEX_DQN": 5, "BC": 2, "IQL": 2}  # the others have 3


def trial_settings(algorithm):
    """One env runner or a dataset, one evaluation runner, and for some a learner actor."""
    env = Target if algorithm in ("SAC", "CrossQ", "DDPG", "TD3", "APEX_DDPG") else Counter
    config = small({"algorithm": algorithm, "env": env})
    config |= {"local_mode": False, "num_env_runners": 1, "evaluation_interval": 1}
    config["num_learners"] = int(algorithm in ("SAC", "APEX_DQN", "MARWIL"))
    if algorithm in ("A2C", "IMPALA"):
        config["min_sample_timesteps_per_iteration"] = 64
    if algorithm in ("BC", "MARWIL", "IQL"):
        config |= {"input": os.path.relpath(recorded(Counter())), "num_env_runners": 0}
    return config


def test_a_trial_runs_in_exactly_its_declared_resources_with_every_actor_in_its_group():
    script = """
        import json, os, ray, ray_rl
        from ray import tune
        from tests.cluster.nodes import cluster
        from tests.test_tune import SHAPES, trial_settings

        class Census(ray_rl.Callbacks):
            def on_train_result(self, result):
                group = ray.util.get_current_placement_group()
                alive = [a for a in ray._private.state.actors().values() if a["State"] == "ALIVE"]
                result["census"] = [len(alive), group.bundle_count]

        experiments = []
        for name in SHAPES:
            config = trial_settings(name) | {"callbacks": Census}
            config["evaluation_config"] = {"custom_resources_per_env_runner": {"camera": 1}}
            trainable = ray_rl.trainable(name)
            options = {"config": config, "stop": {"training_iteration": 1}, "storage_path": os.getcwd()}
            experiments.append(tune.Experiment(name, trainable, **options))
        # The largest trial fills the cluster, and the one camera makes the trials take turns.
        with cluster(num_cpus=5, resources={"camera": 1}):
            trials = tune.run_experiments(experiments, verbose=0)
        print(json.dumps({trial.config["algorithm"]: trial.last_result["census"] for trial in trials}))
    """
    assert last_json(python(script)) == {name: [BUNDLES.get(name, 3)] * 2 for name in SHAPES}


@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if name not in SHAPES])
def test_every_other_algorithms_trial_starts_one_actor_for_each_bundle_after_its_own(algorithm, tmp_path, monkeypatch):
    def actors():
        return {name for name, actor in ray._private.state.actors().items() if actor["State"] == "ALIVE"}

    trainable, config = ray_rl.trainable(algorithm), trial_settings(algorithm)
    with monkeypatch.context() as large:
        large.setattr("ray.cluster_resources", lambda: {"CPU": 8.0})
        bundles = trainable.default_resource_request(config).bundles
    monkeypatch.setenv("TUNE_ORIG_WORKING_DIR", str(tmp_path))
    before = actors()
    trial = trainable(config | {"run_dir": "runs"})
    try:
        assert trial.train()["evaluation"]["weights_iteration"] == 1
        assert 1 + len(actors() - before) == len(bundles) == BUNDLES.get(algorithm, 3)
    finally:
        trial.stop()


def test_a_learner_actor_has_the_gpu_in_its_own_bundle(monkeypatch):
    monkeypatch.setattr("ray.cluster_resources", lambda: {"CPU": 16.0, "GPU": 2.0})
    config = {"env": "CartPole-v1", "num_env_runners": 1, "num_gpus": 1, "num_gpus_per_env_runner": 0.5}
    request = ray_rl.trainable("APEX_DQN").default_resource_request
    assert request(config).bundles == [{"CPU": 1, "GPU": 1}, {"CPU": 1, "GPU": 0.5}, {"CPU": 1}]
    assert request(config | {"num_learners": 1, "num_cpus_per_learner": 4}).bundles[::3] == [
        {"CPU": 1},
        {"CPU": 4, "GPU": 1},
    ]


def test_an_algorithm_with_its_own_settings_in_the_launching_script_runs_as_a_trial(tmp_path):
    script = """
        import sys, ray_rl
        from ray import tune
        from ray_rl.cluster.connection import connect

        class Settings(ray_rl.ReplaySettings):
            scale: float = 0.5

        class Shrinking(ray_rl.Algorithm):
            settings_type, reports = Settings, ("total_loss",)

            def loss(self, update):
                q = update.ops.take(update.policy.now["action_dist_inputs"], update.batch["action"])
                return {"total_loss": self.settings.scale * update.mean(q * q), "td_error": q}

        connect()
        run = tune.RunConfig(storage_path=sys.argv[1], stop={"training_iteration": 1}, verbose=0)
        space = {"env": "CartPole-v1", "num_env_runners": 0, "scale": 0.25}
        (trial,) = tune.Tuner(ray_rl.trainable(Shrinking), param_space=space, run_config=run).fit()
        print([trial.metrics["training_iteration"]])
    """
    assert last_json(python(script, tmp_path)) == [1]
