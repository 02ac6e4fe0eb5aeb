"""RLlib's settings in an experiment file mean what they do in RLlib. These tests do not import it."""

import gymnasium as gym
import pytest

import ray_rl
from ray_rl.training.check import checked
from tests.scripted import Counter


def translated(algorithm, env="CartPole-v1", keywords=None, top=None, **config):
    return checked({"mine": {"run": algorithm, "env": env, "config": config, **(top or {})}}, keywords or {})


def meaning(algorithm, **config):
    return translated(algorithm, **config).accepted()


def exploration_levels(**config):
    config |= {"num_workers": 8, "learning_starts": 10_000, "timesteps_per_iteration": 600}
    experiment = {"run": "APEX", "env": Counter, "config": config}
    with ray_rl.Trainer(experiment, local_mode=True, num_envs_per_env_runner=1) as trainer:
        return list(trainer.train()["env_runners"]["exploration_levels"]["default_policy"].values())


@pytest.mark.parametrize("named", [{}, {"type": "PerWorkerEpsilonGreedy"}])
def test_ape_x_gives_each_runner_a_constant_rate_whatever_the_schedule(named, caplog):
    levels = exploration_levels(exploration_config=named | {"final_epsilon": 0.01, "epsilon_timesteps": 10})
    assert levels == pytest.approx([0.4**power for power in range(1, 9)])
    assert "exploration_config.final_epsilon is passed over" in caplog.text


def test_ape_x_with_plain_epsilon_greedy_explores_alike_on_every_runner():
    schedule = {"type": "EpsilonGreedy", "initial_epsilon": 0.25, "final_epsilon": 0.25}
    assert exploration_levels(exploration_config=schedule) == [0.25] * 8


def test_a_keyword_that_leaves_one_runner_leaves_nothing_to_spread():
    config = {"num_workers": 8, "exploration_config": {"type": "EpsilonGreedy"}}
    assert "exploration_spread" not in meaning("APEX", keywords={"num_workers": 0}, **config)


def test_a_rate_for_each_runner_is_refused_outside_ape_x():
    with pytest.raises(ray_rl.ConfigError, match="only Ape-X gives each env runner a rate of its own"):
        meaning("DQN", num_workers=3, exploration_config={"type": "PerWorkerEpsilonGreedy"})


@pytest.mark.parametrize(
    ("algorithm", "config", "expected"),
    [
        (
            "DDPG",
            {"exploration_config": {"type": "GaussianNoise"}},
            {"exploration_stddev": [[0, 0.1], [1000, 0.1], [11_000, 0.002]], "random_timesteps": 1000},
        ),
        (
            "PPO",
            {"num_learners": 2, "train_batch_size_per_learner": 200, "minibatch_size": 50},
            {"train_batch_size": 400, "minibatch_size": 100},
        ),
        ("PPO", {"kl_coeff": 0.5}, {"kl_tolerance": 2, "kl_increase": 1.5}),
        ("PPO", {"vf_clip_param": 100}, {"normalize_rewards": False}),
        ("APPO", {"lambda": 0.9, "vf_loss_coeff": 1}, {"lambda": 1, "halve_vf_loss": True}),
        ("APPO", {"lambda": 0.9, "vtrace": False}, {"lambda": 0.9}),
        (
            "APPO",
            {"circular_buffer_iterations_per_batch": 3, "target_network_update_freq": 2},
            {"num_epochs": 3, "target_network_update_freq": 16},
        ),
        ("DQN", {"model": {"use_lstm": True}}, {"use_h_function": False}),
        ("R2D2", {"model": {"use_lstm": True}}, {"use_h_function": None}),
        ("DQN", {"exploration_config": {"epsilon_timesteps": 5}}, {"random_timesteps": 0}),
        ("DQN", {"exploration_fraction": 0.5}, {"epsilon": [[0, 1], [50_000, 0.02]]}),
        ("SAC", {"n_step": [1, 5]}, {"n_step": [1, 4]}),
        ("MARWIL", {"input": "data", "moving_average_sqd_adv_norm_start": 9}, {"advantage_scale": 3}),
    ],
)
def test_a_setting_that_ray_rl_has_too_is_read_as_rllib_reads_it(algorithm, config, expected):
    settings = meaning(algorithm, **config)
    assert {name: settings.get(name) for name in expected} == expected


def test_keywords_keep_their_meaning_in_ray_rl():
    keywords = {"minibatch_size": 50, "lambda": 0.9}
    settings = meaning("APPO", keywords=keywords, num_learners=2)
    assert {name: settings[name] for name in keywords} == keywords


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ({"checkpoint_score_attr": "min-episode_len_mean"}, ("episode_len_mean", "min")),
        ({"checkpoint_score_attr": "sampler_results/episode_reward_mean"}, ("episode_reward_mean", None)),
        (
            {"checkpoint_config": {"checkpoint_score_attribute": "episode_len_mean", "checkpoint_score_order": "min"}},
            ("episode_len_mean", "min"),
        ),
    ],
)
def test_the_checkpoints_score_is_translated(top, expected, caplog):
    settings = meaning("PPO", top=top)
    assert (settings["checkpoint_score_attribute"], settings.get("checkpoint_score_order")) == expected
    assert not caplog.messages


def test_two_orders_for_the_checkpoints_score_are_refused():
    with pytest.raises(ray_rl.ConfigError, match="they are the same setting"):
        meaning("PPO", top={"checkpoint_score_attr": "min-episode_len_mean", "checkpoint_score_order": "max"})


def pong(config):
    return gym.make("ale_py:ALE/Pong-v5", **config)


def small_pong(config):
    return gym.wrappers.ResizeObservation(pong(config), (42, 42))


@pytest.mark.parametrize(
    ("env", "config", "expected"),
    [
        (pong, {}, ["atari"]),
        (pong, {"env_config": {"obs_type": "ram"}}, None),
        (pong, {"preprocessor_pref": None}, None),
        (small_pong, {}, None),
        (lambda config: Counter(), {}, None),
    ],
)
def test_a_function_that_makes_atari_in_raw_frames_gets_its_preprocessing(env, config, expected):
    assert meaning("PPO", env=env, **config).get("env_wrappers") == expected


def test_what_a_file_only_implies_leaves_a_stored_run_as_it_is():
    translation = translated("DQN", model={"use_lstm": True}, train_batch_size=32)
    assert translation.settings.keys() >= {"use_h_function", "training_intensity"}
    written = {"algorithm": "DQN", "env": "CartPole-v1", "model": {"use_lstm": True}, "train_batch_size": 32}
    assert translation.over_stored({}) == written


def test_a_lambda_that_v_trace_passes_over_leaves_a_stored_runs_as_it_is():
    assert "lambda" not in translated("APPO", **{"lambda": 0.9}).over_stored({"lambda": 0.9})
    assert translated("APPO", vtrace=False, **{"lambda": 0.8}).over_stored({"lambda": 0.9})["lambda"] == 0.8


@pytest.mark.parametrize(
    "arguments",
    [
        {"top": {"env_config": {"api_key": "hunter2"}}, "env_config": {"level": 1}},
        {"extra_python_environs_for_worker": {"WANDB_API_KEY": "hunter2"}},
    ],
)
def test_a_refusal_shows_no_secret(arguments):
    with pytest.raises(ray_rl.ConfigError, match=r"(api_key|API_KEY)") as refusal:
        meaning("PPO", **arguments)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("algorithm", "config"),
    [
        ("PPO", {"vf_clip_param": 10}),
        ("DQN", {"num_atoms": 11, "v_min": 0, "v_max": 100}),
        ("DQN", {"exploration_config": {"type": "SoftQ", "temperature": 0.5}}),
        ("SAC", {"initial_alpha": 1.0}),
        ("DDPG", {"use_huber": True}),
    ],
)
def test_a_files_setting_in_the_rewards_units_leaves_them_unscaled(algorithm, config):
    env = "CartPole-v1" if algorithm == "DQN" else "Pendulum-v1"
    with ray_rl.Trainer({"run": algorithm, "env": env, "config": config}, local_mode=True) as trainer:
        assert trainer.config.normalize_rewards is False
