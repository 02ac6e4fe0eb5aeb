from functools import partial

import pytest

import ray_rl
from tests.envs.batched.simulators import Approach

BATCH = ("train_batch_size", "minibatch_size")
REPLAY = ("training_intensity", "buffer_size", "num_steps_sampled_before_learning_starts")


def used(envs, names, **settings):
    config = {"env": partial(Approach, envs), "local_mode": True, "num_env_runners": 0} | settings
    with ray_rl.Trainer(config) as trainer:
        return tuple(trainer.config[name] for name in names)


@pytest.mark.parametrize(
    ("envs", "settings", "sizes"),
    [
        (128, {}, (2048, 256)),
        (1024, {}, (16_384, 512)),
        (256, {"num_env_runners": 2}, (8192, 256)),
        (256, {"model": {"core": "mingru"}}, (16_384, 512)),
        (1024, {"minibatch_size": 64}, (16_384, 64)),
        (1024, {"train_batch_size": 2048}, (2048, 256)),
        (1024, {"algorithm": "A2C"}, (8192, 8192)),
        (1024, {"algorithm": "APPO", "num_env_runners": 2}, (32_768, 1024)),
        (1024, {"algorithm": "IMPALA"}, (32_768, 1024)),
        (1024, {"algorithm": "PQN"}, (16_384, 512)),
    ],
)
def test_a_batch_that_is_left_out_gives_each_env_several_steps(envs, settings, sizes):
    assert used(envs, BATCH, **settings) == sizes


def test_a_fragment_length_sets_each_envs_steps():
    assert used(1024, BATCH, rollout_fragment_length=24) == (24_576, 768)


def test_a_replay_learns_as_often_for_each_step_of_all_its_envs():
    assert used(64, REPLAY, algorithm="DQN") == (32, 100_000, 1000)
    assert used(256, REPLAY, algorithm="DQN") == (8, 400_000, 4000)
    clocks = ("epsilon", "target_network_update_freq")
    epsilon, target_period = used(256, clocks, algorithm="DQN")
    assert (epsilon[-1][0], target_period) == (40_000, 800)
    assert used(256, REPLAY, algorithm="DQN", buffer_size=5000) == (8, 5000, 4000)
    assert used(256, REPLAY, algorithm="DQN", training_intensity=32) == (32, 100_000, 1000)


@pytest.mark.parametrize(("algorithm", "names"), [("PPO", BATCH), ("DQN", REPLAY)])
def test_a_stored_run_keeps_its_values(algorithm, names):
    config = {"algorithm": algorithm, "local_mode": True, "num_env_runners": 0}
    with ray_rl.Trainer(config, env=partial(Approach, 8)) as trainer:
        before = [trainer.config[name] for name in names]
        checkpoint = trainer.save()
    with ray_rl.Trainer.restore(checkpoint, env=partial(Approach, 1024)) as trainer:
        assert [trainer.config[name] for name in names] == before
