"""Whole-episode fragments, clipped rewards, and the ways to explore."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from ray_rl import ConfigError
from ray_rl.config import limits
from ray_rl.core import tree
from tests.envs.test_wrappers import Scaled
from tests.helpers import Rig, assert_close, assert_learner_sees_what_runner_saw
from tests.multi_agent_envs import Comings
from tests.scripted import Counter, Sampler, Target

WHOLE = {"batch_mode": "complete_episodes", "num_envs_per_env_runner": 2}


class Endless(Target):
    def step(self, action):
        return np.ones(1, np.float32), 0.0, False, False, {}


@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_each_env_plays_on_to_the_end_of_its_episode_and_no_further(end):
    rig = Rig(Counter, env_config={"lengths": [3, 100], "end": end}, **WHOLE)
    for _ in range(2):
        rollout = rig.report(4)
        steps = rollout.fragments["default_policy"].steps
        seen = [steps["inputs"]["obs"]["obs"][steps["valid"][:, lane], lane, 0].tolist() for lane in (0, 1)]
        assert seen == [[0, 1, 2] * 2, list(range(100))]
        assert (rollout.env_steps, [episode.total_return for episode in rollout.episodes]) == (106, [3, 3, 100])
        assert np.argwhere(steps[end]).tolist() == [[2, 0], [5, 0], [99, 1]]


def test_whole_episodes_keep_a_recurrent_learner_in_step_with_its_runner():
    model = {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4, "lstm_use_prev_reward": True}
    assert_learner_sees_what_runner_saw(Rig("CartPole-v1", model=model, num_epochs=1, **WHOLE))


def test_several_agents_and_replay_take_whole_episodes_too(trainer):
    rollout = Rig(Comings, **WHOLE).report(11)
    assert (rollout.env_steps, len(rollout.episodes)) == (40, 4)
    assert rollout.fragments["default_policy"].steps["valid"].sum() == 4 * (4 + 10 + 4)
    result = trainer(Counter, algorithm="R2D2", env_config={"lengths": [7]}, **WHOLE).train()
    assert (
        result["timesteps_total"] == 7 * result["episodes_total"] == result["learners"]["default_policy"]["replay_size"]
    )


def test_whole_episodes_are_not_waited_for_without_end(trainer, monkeypatch):
    monkeypatch.setattr(limits, "EPISODE_STEPS", 200)
    with pytest.raises(ConfigError, match=r"an episode has gone on for 256 steps. Set horizon"):
        trainer(Endless, **WHOLE).train()
    with pytest.raises(ConfigError, match=r"batch_mode cannot be complete_episodes: .* is a vector env"):
        trainer(lambda: gym.vector.SyncVectorEnv([Counter] * 2), **WHOLE)


@pytest.mark.parametrize(("clip", "learned"), [(True, -1), (2.5, -2.5), (1, -1), (False, -7), (None, -7)])
def test_rewards_are_clipped_for_learning_only(clip, learned):
    rollout = Rig(Counter, env_wrappers=[{Scaled: {"factor": -7}}], clip_rewards=clip).report(5)
    assert (set(rollout.fragments["default_policy"].steps["reward"].ravel()), rollout.episodes[0].total_return) == (
        {learned},
        -35,
    )


def test_an_iteration_lasts_its_least_time_and_means_cover_their_window(trainer):
    run = trainer(Counter, min_time_s_per_iteration=0.3, metrics_num_episodes_for_smoothing=3)
    run.train()
    before = run.train()["time_total_s"]
    assert run.train()["time_total_s"] - before >= 0.3
    run = trainer(
        Counter,
        train_batch_size=5,
        num_env_runners=1,
        num_envs_per_env_runner=1,
        env_wrappers=[Scaled],
        metrics_num_episodes_for_smoothing=2,
    )
    means = [
        run.call_envs("__setattr__", "factor", factor) and run.train()["episode_reward_mean"] for factor in (1, 3, 7)
    ]
    assert means == [5, 10, 25]


def test_evaluation_by_steps_plays_whole_episodes_until_it_has_them(trainer):
    run = trainer(Counter, evaluation_duration=103, evaluation_duration_unit="timesteps", evaluation_num_env_runners=2)
    assert run.evaluate()["env_runners"]["num_episodes"] == 21


def without_a_policy(rig):
    rig.set_weights(tree.apply(np.zeros_like, rig.weights()))
    return rig


@pytest.mark.parametrize(("theta", "correlation"), [(None, 0.0), (0.25, 0.75)])
def test_ornstein_uhlenbeck_noise_keeps_a_share_of_itself(theta, correlation):
    rig = without_a_policy(Rig(Endless, algorithm="DDPG", ou_theta=theta, exploration_stddev=0.1))
    noise = rig.fragment(500).steps["action"][..., 0]
    assert np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1] == pytest.approx(correlation, abs=0.05)
    assert (noise[1:] - correlation * noise[:-1]).std() == pytest.approx(0.1, rel=0.05)


def test_ornstein_uhlenbeck_noise_starts_afresh_in_each_episode():
    noise = without_a_policy(Rig(Target, algorithm="DDPG", ou_theta=0.01)).fragment(300).steps["action"]
    assert noise.std() == pytest.approx(0.1, rel=0.1)


def test_a_temperature_draws_actions_from_the_softmax_of_q():
    settings = {"algorithm": "DQN", "temperature": 0.5, "epsilon": 0, "model": {"fcnet_hiddens": []}}
    rig = without_a_policy(Rig(Counter, **settings))
    rig.set_weights({"policy_head/bias": np.array([0, 0.5 * np.log(3)])})
    assert rig.fragment(500).steps["action"].mean() == pytest.approx(0.75, abs=0.03)


def test_noisy_heads_act_alike_within_a_fragment_and_differently_between_them():
    rig = Rig(Endless, env_wrappers=[two_choices], algorithm="DQN", noisy=True, epsilon=0)
    fragments = [set(rig.fragment(3).steps["action"].ravel()) for _ in range(20)]
    assert {len(actions) for actions in fragments} == {1} and set.union(*fragments) == {0, 1}


def two_choices(env):
    env.action_space = spaces.Discrete(2)
    return env


@pytest.mark.parametrize(("first", "factor"), [(5.0, 1 / 1.01), (1e-5, 1.01)])
@pytest.mark.parametrize("algorithm", ["R2D2", "DDPG"])
def test_parameter_noise_is_adapted_towards_the_effect_of_the_action_noise(algorithm, first, factor):
    actions = spaces.Box(-1, 1, (2,)) if algorithm == "DDPG" else spaces.Discrete(3)
    rig = Rig(
        lambda: Sampler(spaces.Box(0, 1, (2,)), actions),
        algorithm=algorithm,
        parameter_noise=first,
        **({"epsilon": 0.1} if algorithm == "R2D2" else {}),
    )
    before = rig.weights()
    for _ in range(3):
        rig.fragment(8)
    assert rig.runner._explorers["default_policy"].stddev == pytest.approx(first * factor**3)
    assert_close(rig.weights(), before, 0)


def test_random_timesteps_outlast_the_start_of_learning(trainer):
    def actions_after_learning_starts(**settings):
        run = trainer(Target, algorithm="DDPG", exploration_stddev=0, observation_filter="NoFilter", **settings)
        run.train()
        return run.train()["env_runners"]

    random, greedy = (
        actions_after_learning_starts(random_timesteps=1000, lr=0),
        actions_after_learning_starts(lr=0, random_timesteps=0),
    )
    assert random["episode_return_max"] - random["episode_return_min"] > 3
    assert greedy["episode_return_max"] == pytest.approx(greedy["episode_return_min"])


def test_zero_init_states_replays_sequences_from_the_initial_state():
    rig, states = Rig(Counter, algorithm="R2D2", zero_init_states=True), []
    (batch,) = rig.buffer(40).draw(1, 1.0, np.random.default_rng(0))[1]
    rig.learner.take_gradient_steps = lambda batches, _: (
        states.extend(each["state"] for each in batches) or ({}, [batch["reward"]])
    )
    rig.learner.learn([batch], 0, np.random.default_rng(0))
    assert [any(leaf.any() for leaf in tree.leaves(state)) for state in (batch["state"], *states)] == [True, False]


def test_the_actor_and_the_critics_have_their_own_sizes():
    rig = Rig(Target, algorithm="TD3", actor_hiddens=[3], critic_hiddens=[5, 7])
    shapes = {
        name: array.shape for name, array in rig.weights().items() if name.endswith("kernel") and "q1" not in name
    }
    assert list(shapes.values()) == [(1, 3), (3, 1), (2, 5), (5, 7), (7, 1)]


@pytest.mark.parametrize(("initialiser", "variance"), [("xavier_uniform", 2 / 400), ("kaiming_normal", 2 / 100)])
def test_an_initialiser_gives_its_variance(initialiser, variance):
    weights = Rig(Counter, model={"fcnet_hiddens": [100, 300], "fcnet_kernel_initializer": initialiser}).weights()
    assert weights["policy/tokenizer/1/kernel"].var() == pytest.approx(variance, rel=0.05)
