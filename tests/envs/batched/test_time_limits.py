"""Values at a time limit whose final observation is never seen."""

import numpy as np
import pytest

from tests.envs.batched.simulators import LIMIT, Approach

GAMMA = 0.8
X = 1 - 0.75 ** np.arange(LIMIT)
# From 2.5 to 4.9. At the limit, a termination would give 0.96, and the next episode's first observation 2.9.
VALUES = 1 / (1 - GAMMA) - (1 - X) / (1 - 0.75 * GAMMA)
ERROR = 0.05  # of which the stand-in accounts for 0.022

MEMORY = {"model": {"use_lstm": True, "max_seq_len": 4, "lstm_cell_size": 16}}
ON_POLICY = {"train_batch_size": 192, "minibatch_size": 64, "num_epochs": 4, "lr": [[0, 0.005], [6000, 0.0005]]}
REPLAY = {
    "algorithm": "DQN",
    "train_batch_size": 64,
    "training_intensity": 8,
    "target_network_update_freq": 80,
    "advantage_learning": 0,
    "lr": [[0, 0.005], [6000, 0.0005]],
}


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(ON_POLICY, id="PPO"),
        pytest.param(ON_POLICY | MEMORY, id="PPO with memory"),
        pytest.param(REPLAY | {"n_step": 1}, id="DQN"),
        pytest.param(REPLAY | MEMORY | {"n_step": 3}, id="DQN with memory and 3 steps"),
    ],
)
def test_values_are_those_of_the_task_without_its_limit(trainer, settings):
    run = trainer(Approach, num_envs_per_env_runner=4, num_env_runners=0, gamma=GAMMA, **settings)
    run.fit(steps=6000)
    policy = run.policy()
    values = []
    for x in X:
        observation = np.array([x], np.float32)
        values.append(policy.inspect(observation)["value"])
        policy.act(observation)
    assert values == pytest.approx(VALUES, rel=ERROR)
