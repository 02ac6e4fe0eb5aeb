"""`observation_space` and `action_space`, for an env that is costly to make."""

import os

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import ray_rl
from ray_rl.core.errors import ConfigError
from tests.helpers import painted_steps
from tests.multi_agent_envs import SPACE, Comings
from tests.scripted import Counter, events

SPACES = {"observation_space": {"type": "Box", "shape": [1]}, "action_space": {"type": "Discrete", "n": 2}}


class OnlyRight(Counter):
    def reset(self, **keywords):
        return super().reset(**keywords)[0], {"action_mask": np.array([0, 1])}

    def step(self, action):
        assert action == 1
        return *super().step(action)[:4], {"action_mask": np.array([0, 1])}


def three(config):
    return SyncVectorEnv([lambda: Counter(config)] * 3)


@pytest.mark.parametrize("runners", [0, 2])
def test_every_env_that_is_made_is_used(trainer, tmp_path, runners):
    log = tmp_path / "log"
    run = trainer(Counter, env_config={"log": log}, num_env_runners=runners, record_env=True, **SPACES)
    (video,) = run.train()["env_runners"]["videos"]
    assert painted_steps(video["path"]) == list(range(6))
    assert len(events(log, "made")) == 2 * max(runners, 1)
    assert not events(log, "closed")
    run.close()
    assert len(events(log, "closed")) == len(events(log, "made"))


def test_a_vector_env_in_the_driver_is_made_once(trainer, tmp_path):
    log = tmp_path / "log"
    trainer(three, env_config={"log": log}, num_env_runners=0, num_envs_per_env_runner=None, **SPACES).train()
    assert len(events(log, "made")) == 3


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_the_driver_makes_no_env_for_actors(trainer, tmp_path, mode):
    log = tmp_path / "log"
    actors = {"local_mode": False, "num_env_runners": 1, "gym_env_vectorize_mode": mode}
    run = trainer(Counter, env_config={"log": log}, record_env=True, **actors, **SPACES)
    result = run.train()
    assert result["env_runners"]["episode_return_mean"] == 5
    assert painted_steps(result["env_runners"]["videos"][0]["path"]) == list(range(6))
    assert len(events(log, "made")) == 2
    assert f" {os.getpid()}\n" not in log.read_text()


@pytest.mark.parametrize("wrong", [{"observation_space": spaces.Box(0, 1, (3,))}, {"action_space": spaces.Discrete(3)}])
def test_spaces_that_disagree_with_the_env_are_refused(trainer, local_mode, wrong):
    with pytest.raises(ConfigError, match=f"{min(wrong)} disagrees with the env: the config has .* but Counter has"):
        trainer(Counter, local_mode=local_mode, num_env_runners=1, **SPACES | wrong)


@pytest.mark.parametrize("env", [OnlyRight, three, Comings])
def test_an_env_that_its_spaces_do_not_describe_still_runs(trainer, local_mode, env):
    given = SPACES | ({"observation_space": SPACE} if env is Comings else {})
    run = trainer(env, local_mode=local_mode, num_env_runners=1, num_envs_per_env_runner=3, **given)
    assert run.train()["env_runners"]["episode_return_mean"] == (504 if env is Comings else 5)


def test_one_space_alone_is_checked(trainer):
    trainer(Counter, action_space=spaces.Discrete(2)).train()
    with pytest.raises(ConfigError, match="action_space disagrees"):
        trainer(Counter, action_space=spaces.Discrete(3))


def test_rllibs_spaces_by_agent_are_accepted(trainer):
    by_agent = {"observation_space": SPACE, "action_space": spaces.Discrete(2)}
    given = {name: spaces.Dict(dict.fromkeys("ABC", space)) for name, space in by_agent.items()}
    assert trainer(Comings, **given).train()["env_runners"]["episode_return_mean"] == 504


def test_the_run_resumes_and_is_compared(trainer):
    run = trainer(Counter, **SPACES)
    run.train()
    run.close()
    with ray_rl.Trainer({"run_dir": run.run_dir, "env": Counter}, resume=True) as again:
        assert again.train()["training_iteration"] == 2
    assert set(ray_rl.compare({"run": run.run_dir}, 2, env=Counter).episodes["return"]) == {5}


def test_a_mistyped_type_of_space_is_told_the_types(trainer):
    with pytest.raises(ConfigError, match="observation_space should have one of the types Box, Discrete"):
        trainer("CartPole-v1", observation_space={"type": "box", "shape": [4]})
