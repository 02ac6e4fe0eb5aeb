"""Ape-X (Horgan et al. 2018): DQN's or DDPG's loss, in the asynchronous loop, with prioritised replay in actors."""

from ray_rl.algorithms.ddpg import DDPG, DDPGSettings
from ray_rl.algorithms.dqn import DQN, DQNSettings
from ray_rl.config.algorithm import ApexSettings, Chance
from ray_rl.config.values import Count, Decay, NonNegative, Positive


class ApexDQNSettings(ApexSettings, DQNSettings):
    training_intensity: Positive | None = 16

    target_network_update_freq: Count = 16_000

    advantage_learning: Decay | None = 0

    epsilon: Chance = 0.4
    """The first runner's chance of a random legal action. `exploration_spread` sets the other runners'."""


class ApexDDPGSettings(ApexSettings, DDPGSettings):
    exploration_stddev: Chance = 0.4
    """The standard deviation of the first runner's action noise, up to 1. It is `epsilon` in `exploration_spread`."""

    exploration_spread: NonNegative = 2


class APEX_DQN(DQN):
    settings_type = ApexDQNSettings


class APEX_DDPG(DDPG):
    settings_type = ApexDDPGSettings
