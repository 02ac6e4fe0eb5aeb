"""A loaded policy asks for what it needs, and its copies are agents of their own."""

import copy

import gymnasium as gym
import numpy as np
import pytest

import ray_rl
from tests.helpers import assert_close
from tests.scripted import Target

READS_REWARDS = {"use_lstm": True, "lstm_use_prev_reward": True}


@pytest.mark.parametrize("method", ["act", "inspect"])
def test_taxis_policy_asks_for_its_mask_every_time(trainer, method):
    policy, env = ray_rl.load_policy(trainer("Taxi-v3").save()), gym.make("Taxi-v3")
    obs, info = env.reset(seed=0)
    for _ in range(2):
        with pytest.raises(ray_rl.SpecError, match="mask="):
            getattr(policy, method)(obs)
    assert info["action_mask"][policy.act(obs, mask=info["action_mask"])]


@pytest.mark.parametrize("method", ["act", "inspect"])
def test_a_policy_that_reads_rewards_asks_for_one_after_an_episodes_first_step(trainer, method):
    policy = ray_rl.load_policy(trainer(Target, model=READS_REWARDS).save())
    expected = [policy.act([1], reward=reward) for reward in (0, 5)]
    policy.reset()
    assert_close(policy.inspect([1])["action"], expected[0], 1e-6)
    assert_close(policy.act([1]), expected[0], 0)
    with pytest.raises(ray_rl.SpecError, match="reward="):
        getattr(policy, method)([1])
    with pytest.raises(ray_rl.SpecError, match="reward is NaN"):
        getattr(policy, method)([1], reward=np.nan)
    assert_close(policy.act([1], reward=5), expected[1], 0)  # the refused calls left no trace


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_goes_on_from_the_same_memory_and_keeps_its_own(trainer, duplicate):
    path = trainer(Target, model=READS_REWARDS | {"lstm_use_prev_action": True}).save()
    alone, policy = ray_rl.load_policy(path), ray_rl.load_policy(path)
    expected = [alone.act([1], reward=1).item() for _ in range(3)]
    assert len(set(expected)) == 3
    policy.act([1], reward=1)
    twin = duplicate(policy)
    in_turn = [each.act([1], reward=1).item() for each in (twin, policy, twin, policy)]
    assert in_turn == [expected[1], expected[1], expected[2], expected[2]]


def test_copies_explore_apart_and_repeat_with_a_seed(trainer):
    path = trainer(Target, model={"log_std_init": -3}).save()  # so that no action is clipped

    def explored(copies):
        policy = ray_rl.load_policy(path, seed=0)
        twins = [copy.copy(policy) for _ in range(copies)]
        return [each.act([1], explore=True).item() for each in (*twins, policy)]

    assert (len(set(explored(2))), explored(2), explored(2)[-1:]) == (3, explored(2), explored(0))
