"""What a user's algorithm declares is applied or refused."""

import numpy as np
import pytest

import ray_rl
from ray_rl.algorithms.apex import ApexDQNSettings
from ray_rl.algorithms.appo import APPO
from ray_rl.algorithms.ddpg import TD3, TD3Settings
from ray_rl.algorithms.dqn import DQN
from ray_rl.config.offline import OfflineSettings
from tests.helpers import arrays_of


class WithOffset(TD3):
    def init_weights(self):
        return {"offset": np.zeros(1, np.float32)}

    def loss(self, update):
        terms, error = super().loss(update), update.own_weights["offset"][0] - 5.0
        return terms | {"total_loss": terms["total_loss"] + error * error}


def test_weights_of_a_subclasss_own_learn_and_are_saved(trainer):
    run = trainer("Pendulum-v1", algorithm=WithOffset, lr=0.01, training_intensity=32, model={"fcnet_hiddens": [4]})
    steps = run.train()["learners"]["default_policy"]["num_optimizer_steps_lifetime"]
    (offset,) = (array for name, array in arrays_of(run.save(), "weights/").items() if name.endswith("offset"))
    # Adam moves a weight by its rate while the gradient keeps its sign, and these learn whenever the actor does.
    assert steps >= 2 and offset == pytest.approx([0.01 * (steps // 2)], rel=0.01)


@pytest.mark.parametrize("bases", [(TD3Settings, OfflineSettings), (OfflineSettings, TD3Settings)])
def test_settings_for_two_sources_of_batches_are_refused(bases):
    class Mixed(*bases):
        pass

    class Mine(TD3):
        settings_type = Mixed

    with pytest.raises(ray_rl.ConfigError, match="extends both ReplaySettings and OfflineSettings"):
        ray_rl.Trainer({"algorithm": Mine, "env": "Pendulum-v1", "input": "data"}, local_mode=True)


@pytest.mark.parametrize(
    ("parent", "declared", "settings", "message"),
    [
        (TD3, {"settings_type": OfflineSettings}, {}, "its settings must extend TD3Settings"),
        (TD3, {"learning_rates": {"actor": "lr"}}, {}, r"its weights are in \['actor', 'critic'\]"),
        (TD3, {"initial_settings": ("alpha",)}, {}, "initial_settings has 'alpha'"),
        (APPO, {"loop": "synchronous"}, {"max_weight_lag": 3}, "max_weight_lag would have no effect"),
        (DQN, {"settings_type": ApexDQNSettings}, {"num_replay_buffer_shards": 2}, "distributed_replay is False"),
        (DQN, {"settings_type": ApexDQNSettings, "distributed_replay": True}, {}, "needs the loop 'asynchronous'"),
    ],
)
def test_a_declaration_that_would_go_unused_is_refused(parent, declared, settings, message):
    config = {"algorithm": type("Mine", (parent,), declared), "env": "Pendulum-v1" if parent is TD3 else "CartPole-v1"}
    with pytest.raises(ray_rl.ConfigError, match=message):
        ray_rl.Trainer(config | settings, local_mode=True)
