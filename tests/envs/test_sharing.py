"""One env object is never stepped as two envs."""

import gymnasium as gym
import pytest

import ray_rl
from tests.multi_agent_envs import Comings
from tests.scripted import Counter, events

IN_USE = "already in use as another env"
ALONE = {"num_env_runners": 0, "num_envs_per_env_runner": 1}


@pytest.mark.parametrize(
    "settings",
    [
        {"num_env_runners": 2, "num_envs_per_env_runner": 1},
        {"num_env_runners": 0, "num_envs_per_env_runner": 2},
        {"num_env_runners": 0, "num_envs_per_env_runner": 2, "horizon": 50},
        ALONE | {"evaluation_interval": 1},
    ],
)
@pytest.mark.parametrize("kind", [Counter, Comings])
def test_one_object_as_several_envs_is_refused(trainer, settings, kind):
    sim = kind()
    with pytest.raises(ray_rl.ConfigError, match=f"{kind.__name__} that is {IN_USE}"):
        trainer(lambda: sim, **settings)
    assert trainer(lambda: sim, **ALONE).train()["episode_len_mean"] == (5 if kind is Counter else 10)


def test_one_object_inside_new_wrappers_or_twice_in_a_vector_env_is_refused(trainer):
    sim = Counter()
    with pytest.raises(ray_rl.ConfigError, match=IN_USE):
        trainer(lambda: gym.wrappers.TimeLimit(sim, 9))
    with pytest.raises(ray_rl.ConfigError, match=IN_USE):
        trainer(lambda: gym.vector.SyncVectorEnv([lambda: sim] * 2), num_env_runners=0)


def test_a_refused_evaluation_leaves_the_only_env_to_training_until_that_is_closed(trainer):
    sim = Counter({"lengths": [20], "log": "log"})
    run = trainer(lambda: sim, **ALONE)
    run.train()
    closed = len(events("log", "closed"))
    with pytest.raises(ray_rl.ConfigError, match=IN_USE):
        run.evaluate()
    assert (len(events("log", "closed")), run.train()["episode_len_mean"]) == (closed, 20)
    run.close()
    assert trainer(lambda: sim, **ALONE).train()["episode_len_mean"] == 20


@pytest.mark.slow
def test_each_actor_has_a_copy_of_its_own_but_its_envs_do_not(trainer):
    sim = Counter({"lengths": [20]})
    with pytest.raises(ray_rl.ConfigError, match=IN_USE):
        trainer(lambda: sim, local_mode=False, num_env_runners=1)
    assert trainer(lambda: sim, local_mode=False, num_envs_per_env_runner=1).train()["episode_len_mean"] == 20
