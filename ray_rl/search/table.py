"""Each algorithm's search space: the values that a setting may take in place of its default, in rising order."""

from typing import Any

from ray_rl.algorithms.a2c import A2CSettings
from ray_rl.algorithms.apex import ApexDDPGSettings, ApexDQNSettings
from ray_rl.algorithms.appo import APPOSettings
from ray_rl.algorithms.critic_settings import CriticSettings
from ray_rl.algorithms.ddpg import DDPGSettings
from ray_rl.algorithms.dqn import DQNSettings
from ray_rl.algorithms.iql import IQLSettings
from ray_rl.algorithms.marwil import MARWILSettings
from ray_rl.algorithms.ppo import PPOSettings
from ray_rl.algorithms.pqn import PQNSettings
from ray_rl.algorithms.sac import SACSettings
from ray_rl.config.algorithm import OnPolicySettings, ReplaySettings
from ray_rl.config.offline import OfflineSettings
from ray_rl.config.settings import Settings

_WIDTHS = [[64, 64], [128, 128], [256, 256]]
_LAMBDAS = [0.8, 0.9, 0.95, 0.98, 1.0]
_POLICY_GRADIENT: dict[str, list[Any]] = {
    "lambda": _LAMBDAS,
    "entropy_coeff": [0.0, 0.001, 0.01, 0.03],
    "model.log_std_init": [-2.0, -1.5, -1.0, -0.5, 0.5],
    "model.fcnet_hiddens": _WIDTHS,
}

# A class has what its bases have, unless it lists other values, or none.
_SPACES: dict[type, dict[str, list[Any]]] = {
    Settings: {
        "lr": [0.00003, 0.0001, 0.0003, 0.001, 0.003],
        "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 0.9999],
    },
    OnPolicySettings: {"train_batch_size": [512, 1024, 2048, 4096, 8192], "num_epochs": [2, 4, 10, 20]},
    PPOSettings: _POLICY_GRADIENT | {"minibatch_size": [64, 128, 256, 512], "clip_param": [0.1, 0.2, 0.3]},
    APPOSettings: {"train_batch_size": [512, 1024, 2048, 4096], "num_epochs": [1, 2, 4]},
    A2CSettings: _POLICY_GRADIENT | {"train_batch_size": [64, 128, 256, 512, 1024], "num_epochs": []},
    PQNSettings: {
        "train_batch_size": [256, 512, 1024, 2048],
        "num_epochs": [1, 2, 4, 8],
        "lambda": [0.5, 0.65, 0.85, 0.95],
        "epsilon": [[[0, 1.0], [steps, 0.02]] for steps in (20_000, 100_000, 500_000)],
    },
    ReplaySettings: {
        "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
        "train_batch_size": [64, 128, 256, 512],
        "training_intensity": [8, 16, 32, 64, 128, 256],
        "n_step": [1, 3, 5, 10],
    },
    DQNSettings: {
        "target_network_update_freq": [100, 200, 500, 2000, 8000],
        "epsilon": [[[0, 1.0], [steps, 0.05]] for steps in (3000, 10_000, 30_000, 100_000)],
    },
    ApexDQNSettings: {"target_network_update_freq": [4000, 16_000, 64_000], "epsilon": [0.2, 0.4, 0.7]},
    CriticSettings: {"tau": [0.002, 0.005, 0.02, 0.05]},
    DDPGSettings: {"exploration_stddev": [0.05, 0.1, 0.2, 0.4]},
    ApexDDPGSettings: {"exploration_stddev": [0.2, 0.4, 0.7]},
    SACSettings: {"initial_alpha": [0.001, 0.01, 0.1, 1.0]},
    OfflineSettings: {
        "train_batch_size": [64, 128, 256, 512],
        "l2_reg": [0.00001, 0.0001, 0.001],
        "model.fcnet_hiddens": _WIDTHS,
    },
    MARWILSettings: {"beta": [0.25, 0.5, 1.0, 2.0], "lambda": _LAMBDAS},
    IQLSettings: {"expectile": [0.7, 0.8, 0.9, 0.95], "beta": [0.5, 1.0, 3.0, 10.0], "training_intensity": []},
}


def table_of(settings_type: type[Settings]) -> dict[str, list[Any]]:
    """By dotted name. A user's own algorithm has the space of the settings that its own extend."""
    table: dict[str, list[Any]] = {}
    for base in reversed(settings_type.__mro__):
        table |= _SPACES.get(base, {})
    return {name: values for name, values in table.items() if values}
