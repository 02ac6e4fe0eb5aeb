"""A name that ray_rl does not have gets our name for the same thing, or no suggestion."""

from pathlib import Path

import pytest

from ray_rl import ConfigError
from ray_rl.algorithms import ALGORITHMS
from ray_rl.config import other_libraries
from ray_rl.config.model import ModelSettings
from ray_rl.core.errors import suggestion
from ray_rl.resolver.reading import read_settings
from tests.cli.test_commands import invoke
from tests.scripted import Counter


def refusal(**settings):
    with pytest.raises(ConfigError) as caught:
        read_settings({"env": "CartPole-v1"} | settings)
    return str(caught.value)


@pytest.mark.parametrize(
    ("algorithm", "name", "ours"),
    [
        ("PPO", "total_timesteps", "'stop.timesteps_total'"),
        ("DQN", "learning_rate", "'lr'"),
        ("SAC", "gradient_steps", "'training_intensity': training_intensity = train_batch_size x gradient_steps /"),
        ("DQN", "train_freq", "'training_intensity'"),
        ("PPO", "ent_coef", "'entropy_coeff'"),
        ("SAC", "ent_coef", "'initial_alpha': set alpha_lr to 0"),
        ("PPO", "n_steps", "'train_batch_size': multiply by the number of envs"),
        ("DQN", "n_steps", "'n_step'"),
        ("PPO", "batch_size", "'minibatch_size'"),
        ("SAC", "batch_size", "'train_batch_size'"),
        ("PPO", "net_arch", "'model.fcnet_hiddens'"),
    ],
)
def test_their_name_is_refused_with_ours_for_that_algorithm(algorithm, name, ours):
    assert f"Here it is {ours}" in refusal(algorithm=algorithm, **{name: 1})


def test_a_name_with_no_counterpart_says_so():
    assert "has nothing like it" in refusal(algorithm="PPO", train_freq=4)
    assert "no epoch is cut short" in refusal(target_kl=0.01)


def test_their_names_are_known_under_model_too():
    assert "Here it is 'model.lstm_cell_size'" in refusal(model={"lstm_hidden_size": 8})


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "TD3", "SAC"])
def test_none_of_their_names_is_accepted_or_gets_a_guess(algorithm):
    for name in (*other_libraries.SETTINGS, *other_libraries.LACKING):
        assert "CleanRL's name" in refusal(algorithm=algorithm, **{name: 1})


def test_every_setting_that_is_offered_exists():
    names = {name for cls in ALGORITHMS.values() for name in cls.settings_type.names()}
    for meanings in other_libraries.SETTINGS.values():
        for same in meanings:
            outer, *inner = same.setting.split(".")
            assert outer in names
            assert outer != "model" or set(inner[:1]) <= set(ModelSettings.names())


def test_a_file_of_the_rl_zoo_is_recognised():
    Path("ppo.yml").write_text("CartPole-v1:\n  n_timesteps: !!float 1e5\n  policy: MlpPolicy")
    (line,) = invoke("train", "ppo.yml").stderr.splitlines()
    assert "RL Zoo's files. Write env: CartPole-v1" in line


def test_the_env_is_not_also_missed_when_it_has_their_name():
    (line,) = invoke("train", "env_id=CartPole-v1").stderr.splitlines()
    assert line.endswith("Here it is 'env'.")


def test_a_setting_that_is_typed_as_an_option_is_not_taken_for_another_option():
    assert "It is a setting, so write seed=VALUE" in invoke("train", "--seed", "3").stderr
    assert "Here it is 'stop.timesteps_total'" in invoke("train", "--total-timesteps=3").stderr
    assert "--local" in invoke("train", "--locl").stderr


@pytest.mark.parametrize(
    "settings",
    [
        *({name: 1} for name in ("adam_beta2", "l1_reg", "num_cpus", "max_timesteps", "learning_decay", "mode")),
        *({name: 1} for name in ("env_name", "min_lr", "train_steps", "warmup_timesteps", "speed_up", "score")),
        *({"model": {name: 1}} for name in ("hidden_size", "num_layers", "use_gru", "min_seq_len", "log_std_min")),
    ],
    ids=str,
)
def test_a_name_that_only_looks_like_ours_gets_no_suggestion(settings):
    assert "Did you mean" not in refusal(**settings)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("gama", "gamma"),
        ("Gamma", "gamma"),
        ("trian_batch_szie", "train_batch_size"),
        ("mini_batch_size", "minibatch_size"),
        ("eval_interval", "evaluation_interval"),
        ("entropy_coef", "entropy_coeff"),
        ("epochs", "num_epochs"),
        ("fcnet_hidden", "model.fcnet_hiddens"),
    ],
)
def test_a_misspelling_gets_its_suggestion(typed, meant):
    assert f"Did you mean {meant!r}?" in refusal(**{typed: 1})


def test_an_env_is_suggested_in_its_namespace_and_version_but_never_another_game():
    known = ["ALE/Pong-v5", "Hopper-v5", "Ant-v5"]
    found = [suggestion(name, known) for name in ("Pong-v5", "Hopper-v9", "Pooyan-v5")]
    assert found == [" Did you mean 'ALE/Pong-v5'?", " Did you mean 'Hopper-v5'?", ""]


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("total_timesteps", "Here it is 'timesteps_total'"),
        ("rollout/ep_rew_mean", "Here it is 'env_runners/episode_return_mean'"),
        ("evaluation/episode_return_mean", "Did you mean 'evaluation/env_runners/episode_return_mean'"),
        ("episode_reward_median", "The usual keys are timesteps_total"),
        ("time_total", "The usual keys are timesteps_total, training_iteration, time_total_s"),
    ],
)
def test_a_stop_key_gets_the_same_care(trainer, key, hint):
    with pytest.raises(ConfigError, match=hint):
        trainer(Counter, stop={key: 1}, evaluation_interval=1)
