"""New settings over stored ones."""

from pathlib import Path

import gymnasium as gym
import pytest
from typer.testing import CliRunner

import ray_rl
from ray_rl.cli import app
from ray_rl.storage import runs
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.scripted import Counter


def by_id(**config):
    return Counter(config)


@pytest.fixture
def trained_on_an_id(trainer, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Counted-v0", by_id)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    return trainer(spec.id, env_config={"lengths": [50]}).save()


def test_another_name_for_the_env_does_not_drop_its_env_config(trained_on_an_id):
    def length(**changes):
        return evaluate_checkpoint(trained_on_an_id, changes, episodes=1)["episode_len_mean"]

    with pytest.raises(ray_rl.ConfigError, match=r"env_config, .*50.* was for another env.*env_config=\{\}"):
        length(env="tests.scripted:Counter")
    assert length(env="tests.scripted:Counter", env_config={"lengths": [50]}) == 50
    assert length(env="tests.scripted:Counter", env_config={}) == 5
    assert length(env="Counted-v0") == length() == 50


def test_a_restore_keeps_the_env_config_for_the_same_env_and_asks_for_that_of_another(trainer):
    def other(config):
        return Counter(config)

    def lengths(env, **changes):
        run = trainer(env, checkpoint=path, **changes)
        return run.train()["episode_len_mean"], run.evaluate()["episode_len_mean"]

    path = trainer(Counter, env_config={"lengths": [3]}, evaluation_config={"env_config": {"lengths": [2]}}).save()
    assert lengths(Counter) == lengths("tests.scripted:Counter") == (3, 2)
    with pytest.raises(ray_rl.ConfigError, match="the stored env_config"):
        lengths(other)
    with pytest.raises(ray_rl.ConfigError, match=r"the stored evaluation_config\.env_config"):
        lengths(other, env_config={})
    assert lengths(other, env_config={}, evaluation_config={"env_config": {}}) == (5, 5)


def test_another_env_for_evaluation_is_not_silently_left_without_the_env_config(trainer):
    settings = {"env_config": {"lengths": [3]}, "evaluation_config": {"env": by_id}}
    with pytest.raises(ray_rl.ConfigError, match="Give evaluation_config an env_config too"):
        trainer(Counter, **settings)
    settings["evaluation_config"]["env_config"] = {"lengths": [2]}
    path = trainer(Counter, **settings).save()
    assert evaluate_checkpoint(path, {"env": by_id})["episode_len_mean"] == 2


@pytest.mark.slow
def test_rllibs_defaults_do_not_override_a_stored_run():
    from ray.rllib.algorithms.ppo import PPOConfig

    config = PPOConfig().environment("CartPole-v1").training(train_batch_size_per_learner=128, num_epochs=1)
    with ray_rl.Trainer(config, local_mode=True, lr=0.01, model={"fcnet_hiddens": [4]}) as first:
        first.train()
    with ray_rl.Trainer(config, resume=True) as resumed:
        assert resumed.train()["learners"]["default_policy"]["lr"] == 0.01
    with ray_rl.Trainer(config.training(lr=0.002), resume=True) as resumed:
        assert resumed.train()["learners"]["default_policy"]["lr"] == 0.002


def test_what_an_experiment_file_only_implies_does_not_override_a_stored_run():
    Path("dqn.yaml").write_text(
        "dqn: {env: CartPole-v1, run: DQN, stop: {training_iteration: 1}, config: {timesteps_per_iteration: 32}}"
    )
    for more in ("training_intensity=3", "--resume"):
        result = CliRunner().invoke(app, ["train", "dqn.yaml", "run_dir=run", "--local", more])
        assert result.exit_code == 0, result.output
        assert runs.run_file(Path("run"))["settings"]["training_intensity"] == 3
