from pathlib import Path

import gymnasium as gym
import pytest

import ray_rl
from ray_rl.runs import checkpoint
from tests.games import Turns
from tests.helpers import arrays_of, assert_close, events_closed, eventually, metrics_of, painted_steps, running
from tests.scripted import Counter, events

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


def test_a_policys_relative_checkpoint_is_the_launching_scripts(trainer, tmp_path, monkeypatch):
    past = arrays_of(trainer(Turns).save("past"))
    monkeypatch.setenv("TUNE_ORIG_WORKING_DIR", str(tmp_path))
    config = {"env": Turns, "local_mode": True, "run_dir": "runs", "policies_to_train": ["a"]}
    trial = ray_rl.trainable("PPO")(SMALL | config | {"policies": {"a": {}, "b": {"checkpoint": "past"}}})
    monkeypatch.chdir(trial.logdir)
    trial.train()
    trial.stop()
    assert_close(arrays_of(next((tmp_path / "runs").iterdir()), policy="b"), past, 0)
