"""The advice on how to step more of a slow env at once."""

import time

import pytest

from ray_rl.envs.step_time import advice_for_computing, advice_for_waiting
from tests.scripted import Counter


def test_the_advice_follows_how_much_of_a_step_is_computing():
    assert "takes 20 ms and mostly waits" in advice_for_waiting(0.02, 0.001)
    assert "up to 10 as num_envs_per_env_runner" in advice_for_waiting(0.02, 0.001)
    assert "up to 64 as" in advice_for_waiting(1.0, 0.0)
    assert advice_for_computing(0.02, 0.001) is None
    assert advice_for_waiting(0.02, 0.015) is None
    assert "one env runner for each core" in advice_for_computing(0.02, 0.015)
    assert advice_for_waiting(1e-4, 0.0) is advice_for_computing(1e-4, 1e-4) is None


class Waits(Counter):
    def step(self, action):
        time.sleep(0.02)
        return super().step(action)


@pytest.mark.parametrize(("envs", "warnings"), [(2, 1), (1, 0)])
def test_a_run_says_once_that_its_envs_wait_for_each_other(trainer, caplog, monkeypatch, envs, warnings):
    monkeypatch.setattr("ray_rl.training.diagnosis.waiting._WATCHED_S", 0.5)
    run = trainer(Waits, num_env_runners=0, num_envs_per_env_runner=envs, train_batch_size=16, confirm_best=False)
    for _ in range(3):
        run.train()
    assert caplog.text.count("set gym_env_vectorize_mode: async") == warnings
