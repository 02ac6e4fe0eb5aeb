"""An env that normalises by statistics of its own would give each copy of itself, and each score, another scale."""

import json
from pathlib import Path

import gymnasium as gym
import pytest
import supersuit
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector
from typer.testing import CliRunner

import ray_rl
from ray_rl.cli import app
from ray_rl.core.errors import warn_once
from tests.scripted import Counter, Target

OBSERVATIONS = "NormalizeObservation, whose statistics stay inside each env.* observation_filter"
REWARDS = "NormalizeReward, whose statistics stay inside each env.* normalize_rewards"


def normalising():
    return gym.wrappers.TimeLimit(NormalizeObservation(Counter()), 50)


def two(env=Counter):
    return gym.vector.SyncVectorEnv([env] * 2)


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"env": normalising}, OBSERVATIONS),
        ({"env": Counter, "env_wrappers": ["gymnasium.wrappers:NormalizeObservation", "flatten"]}, OBSERVATIONS),
        ({"env": Counter, "evaluation_config": {"env": normalising}}, OBSERVATIONS),
        ({"env": lambda: two(normalising)}, OBSERVATIONS),
        ({"env": lambda: vector.NormalizeObservation(two())}, OBSERVATIONS),
        ({"env": lambda: supersuit.dtype_v0(normalising(), "float64")}, OBSERVATIONS),
        ({"env": lambda: supersuit.gym_vec_env_v0(normalising(), 2, multiprocessing=True)}, OBSERVATIONS),
        ({"env": lambda: NormalizeReward(Counter())}, REWARDS),
        ({"env": lambda: vector.NormalizeReward(two())}, REWARDS),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused(trainer, settings, refusal):
    with pytest.raises(ray_rl.ConfigError, match=refusal):
        trainer(**settings)


def test_check_env_finds_it_a_problem():
    checked = CliRunner().invoke(app, ["check-env", f"{__name__}:normalising"])
    assert (checked.exit_code, "observation_filter" in checked.stdout) == (1, True)


def test_normalising_by_fixed_numbers_is_allowed(trainer):
    def frozen():
        env = NormalizeObservation(Counter())
        env.update_running_mean = False
        return env

    assert trainer(frozen).train()["episode_len_mean"] == 5
    assert trainer(lambda: supersuit.normalize_obs_v0(Target())).train()["episode_len_mean"] == 1


def test_only_a_policy_that_may_have_learned_that_way_goes_on_with_it(trainer, caplog):
    path = trainer(Counter).save()
    with pytest.raises(ray_rl.ConfigError, match=OBSERVATIONS):
        trainer(normalising, checkpoint=path)
    file = Path(path, "checkpoint.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 3}))
    warn_once.cache_clear()
    run = trainer(normalising, checkpoint=trainer(normalising, checkpoint=path).save())
    assert (run.train()["episode_len_mean"], run.evaluate()["episode_len_mean"]) == (5, 5)
    assert caplog.text.count("A stored policy may go on with it") == 1
