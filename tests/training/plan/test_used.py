"""The settings that a run shows, with what it chose for those left out, make the same run again."""

import pytest

import ray_rl
from ray_rl.algorithms import ALGORITHMS
from tests.datasets import recorded
from tests.modules.test_images import Dot
from tests.scripted import Counter, Target

NEED_DISCRETE_ACTIONS = ("DQN", "R2D2", "APEX", "PQN")


def defaults_of(algorithm):
    if issubclass(ALGORITHMS[algorithm].settings_type, ray_rl.DatasetSettings):
        return {"algorithm": algorithm, "input": recorded(Target())}
    discrete = algorithm.endswith(NEED_DISCRETE_ACTIONS)
    return {"algorithm": algorithm, "env": Counter if discrete else Target}


def assert_round_trip(settings):
    with ray_rl.Trainer(settings, local_mode=True, run_dir="first") as first:
        shown = first.config.to_dict()
        saved = first.save()
    with ray_rl.Trainer(shown, run_dir="again") as again:
        assert again.config.to_dict() == shown | {"run_dir": "again"}
    with ray_rl.Trainer.restore(saved, **shown | {"run_dir": "restored"}) as restored:
        assert restored.config.to_dict() == shown | {"run_dir": "restored"}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithms_defaults_can_be_given_back(algorithm):
    assert_round_trip(defaults_of(algorithm))


@pytest.mark.parametrize(
    "settings",
    [
        {"env": Counter, "train_batch_size": 64},
        {"env": Counter, "model": {"core": "gru"}},
        {"env": Dot},
        {"env": Target, "algorithm": "SAC", "lr": 0.01, "model": {"fusionnet_hiddens": [4]}},
    ],
)
def test_defaults_that_follow_from_the_env_or_other_settings_can_be_given_back(settings):
    assert_round_trip(settings)
