import gc
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from gymnasium.vector.utils import batch_space

from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, EnvError, EnvFault
from ray_rl.envs.factory import make_envs
from tests.envs.batched.simulators import JAX, LIMIT, Approach, Brax, IsaacLab, Puffer

LEFT_OUT = {"num_envs_per_env_runner": None, "num_env_runners": 0}


@pytest.fixture(autouse=True)
def without_jax(monkeypatch):
    monkeypatch.setattr("ray_rl.envs.batched.functional.import_module", {"jax": JAX}.get)


def through_gymnasium():
    return gym.make(EnvSpec("Isaac-v0", IsaacLab, disable_env_checker=True))


def first_ending(simulator):
    """The envs, and their answers to the first step that ends an episode."""
    envs = make_envs(lambda _: simulator, 1, "simulator")
    ids = range(envs.size)
    envs.reset(ids, [0])
    rows = envs.receive()
    while not (rows.terminated | rows.truncated).any():
        envs.send(ids, [envs.action_space.sample()] * envs.size)
        rows = envs.receive()
    return envs, rows


@pytest.mark.parametrize("make", [IsaacLab, through_gymnasium, Puffer, Brax])
def test_the_last_observation_stands_in_for_a_lost_final_one_and_the_next_episode_starts_afresh(make):
    envs, rows = first_ending(make())
    assert rows.truncated.all()
    assert not rows.terminated.any()
    assert all((leaf == 2).all() for leaf in tree.leaves(rows.obs[1]))
    envs.reset([1])
    assert all((leaf == 0).all() for leaf in tree.leaves(envs.receive().obs[0]))


def test_another_vector_envs_mode_is_not_taken_for_a_simulators_own(monkeypatch):
    monkeypatch.setitem(gym.Env.metadata, "autoreset_mode", gym.vector.AutoresetMode.NEXT_STEP)
    _, rows = first_ending(IsaacLab())
    assert rows.obs[1]["policy"] == 2


def test_a_final_observation_is_used_where_there_is_one():
    _, rows = first_ending(IsaacLab(compute_final_obs=True))
    assert rows.obs[1]["policy"] == 3


def test_a_final_observation_for_only_the_ended_envs_is_named():
    class Some(Approach):
        def info(self):
            return {"final_obs": self.x[:1]}

    with pytest.raises(EnvFault, match=r"info\['final_obs'\] should have an entry for each of 4 envs"):
        first_ending(Some())


def test_one_done_with_an_info_for_each_env_keeps_its_time_limits_and_final_observations():
    class OneDone(Approach):
        def step(self, actions):
            obs, reward, _, done, _ = super().step(actions)
            infos = [{"TimeLimit.truncated": index < 2, "final_observation": torch.ones(1)} for index in range(4)]
            return obs, reward, done, infos

    _, rows = first_ending(OneDone())
    assert rows.truncated.tolist() == [True, True, False, False]
    assert rows.terminated.tolist() == [False, False, True, True]
    assert rows.obs[0] == 1


def test_a_truncation_within_a_step_has_the_final_mask_and_the_next_episode_its_own():
    class Alternating(gym.Env):
        observation_space = Box(0, 1, (1,))
        action_space = Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {"action_mask": np.array([1, 0])}

        def step(self, action):
            return np.ones(1, np.float32), 0.0, False, True, {"action_mask": np.array([0, 1])}

    envs, rows = first_ending(gym.vector.SyncVectorEnv([Alternating] * 2, autoreset_mode="SameStep"))
    assert rows.masks[1].tolist() == [0, 1]
    envs.reset([0, 1])
    assert envs.receive().masks[1].tolist() == [1, 0]


def test_nested_actions_arrive_as_whole_arrays_and_can_be_filmed(trainer):
    class Nested(Approach):
        single_action_space = Dict(gear=Discrete(3, start=5), pedals=Tuple([Box(2, 3, (2,)), MultiBinary(3)]))

        def step(self, actions):
            assert batch_space(self.single_action_space, 4).contains(tree.apply(torch.Tensor.numpy, actions))
            return super().step(actions["gear"])

        def render(self, env_index):
            return np.full((16, 16, 3), 99, np.uint8)

    run = trainer(Nested, **LEFT_OUT, evaluation_config={"record_env": True})
    assert run.train()["env_runners"]["episode_len_mean"] == LIMIT
    assert run.evaluate(episodes=2)["env_runners"]["episode_len_mean"] == LIMIT
    assert list(Path(run.run_dir).glob("videos/*.mp4"))


def test_a_finite_horizon_is_a_termination():
    _, rows = first_ending(IsaacLab(finite_horizon=True))
    assert rows.terminated.all()


@pytest.mark.parametrize("make", [IsaacLab, Puffer, Brax])
def test_each_kind_trains_and_evaluates(trainer, make):
    run = trainer(make, **LEFT_OUT)
    assert run.train()["env_runners"]["episode_return_mean"] == 3
    assert run.evaluate(episodes=6)["env_runners"]["episode_return_mean"] == 3


def test_infos_are_read_as_arrays(trainer, local_mode):
    metrics = {"log/steps": "last", "log/level": "mean"}
    run = trainer(Approach, **LEFT_OUT, local_mode=local_mode, info_metrics=metrics, constraints={"cost": 100})
    for result in (run.train(), run.evaluate(episodes=4)):
        seen = tree.flatten(result["env_runners"])
        assert seen["success_rate"] == 0.5
        assert seen["cost_mean"] == LIMIT
        assert seen["log/steps_mean"] == LIMIT
        assert seen["log/level_mean"] == 3


def test_a_cost_that_is_not_finite_names_its_env(trainer):
    class Broken(Approach):
        def info(self):
            return {"cost": np.array([0, 0, np.nan, 0])}

    with pytest.raises(EnvError, match=r"env 2.*not a finite number"):
        trainer(Broken, **LEFT_OUT, constraints={"cost": 1}).train()


def test_a_simulator_must_say_when_it_resets(trainer):
    class Silent(Approach):
        metadata = {}  # noqa: RUF012

    with pytest.raises(ConfigError, match="does not say when it resets"):
        trainer(Silent, **LEFT_OUT)


def test_a_mistyped_mode_is_named(trainer):
    class Mistyped(Approach):
        metadata = {"autoreset_mode": "same_step"}  # noqa: RUF012

    with pytest.raises(ConfigError, match=r"unknown autoreset_mode 'same_step'.*'SameStep'"):
        trainer(Mistyped, **LEFT_OUT)


@pytest.mark.parametrize("shape", [(1,), (4, 1)])
def test_one_envs_spaces_under_the_batchs_names_are_refused(trainer, shape):
    simulator = Approach()
    members = {name: getattr(simulator, name) for name in ("num_envs", "metadata", "reset", "step")}
    misnamed = SimpleNamespace(**members, observation_space=Box(0, 1, shape), action_space=Discrete(2))
    with pytest.raises(ConfigError, match="batch of 4 envs, so give it one env's spaces"):
        trainer(lambda: misnamed, **LEFT_OUT)


def test_an_unbatched_jax_env_is_refused(trainer):
    with pytest.raises(ConfigError, match="does not say how many envs"):
        trainer(lambda: Brax(batch_size=None), **LEFT_OUT)


def test_gymnasiums_vector_wrappers_apply_and_a_horizon_is_refused(trainer):
    doubled = {"gymnasium.wrappers.vector:TransformReward": {"func": lambda reward: 2 * reward}}
    assert trainer(Puffer, **LEFT_OUT, env_wrappers=[doubled]).train()["env_runners"]["episode_return_mean"] == 6
    with pytest.raises(ConfigError, match="horizon is for single envs"):
        trainer(Puffer, **LEFT_OUT, horizon=2)


def test_callbacks_get_the_simulator_itself_and_only_close_closes_it():
    simulator = Approach()
    envs, _ = first_ending(simulator)
    assert envs.env_and_info(0)[0] is simulator
    assert envs.single_envs() == [simulator]
    del envs
    gc.collect()
    assert not simulator.closed
    make_envs(lambda _: simulator, 1, "simulator").close()
    assert simulator.closed


def test_the_actor_does_not_see_the_critics_group(trainer):
    run = trainer(IsaacLab, **LEFT_OUT)
    run.train()
    restored = trainer(IsaacLab, checkpoint=run.save())
    assert restored.policy().act({"policy": np.zeros(1, np.float32)}).shape == (3,)
    assert trainer(IsaacLab, **LEFT_OUT, model={"critic_only_keys": []}).config["model"]["critic_only_keys"] == []


def test_hindsight_is_refused_without_final_observations(trainer):
    class Goals(Approach):
        single_observation_space = Dict(achieved_goal=Box(0, 1, (1,)), desired_goal=Box(0, 1, (1,)))

        def reset(self, *, seed=None, options=None):
            return {"achieved_goal": self.x, "desired_goal": self.x}, {}

        def step(self, actions):
            ended = np.ones(self.num_envs, bool)
            return self.reset()[0], np.zeros(self.num_envs), ended, ~ended, {}

        def compute_reward(self, achieved, desired, info):
            return -np.abs(achieved - desired).sum(-1)

    with pytest.raises(ConfigError, match="gives no final observation"):
        trainer(Goals, **LEFT_OUT, algorithm="DQN", hindsight=True)


def test_envpool(trainer):
    envpool = pytest.importorskip("envpool")

    def make():
        return envpool.make("CartPole-v1", env_type="gymnasium", num_envs=4, num_threads=1, max_episode_steps=5)

    run = trainer(make, **LEFT_OUT)
    for result in (run.train(), run.evaluate(episodes=4)):
        assert result["env_runners"]["episode_return_mean"] == 5
        assert result["env_runners"]["episode_len_mean"] == 5


def test_vmas_gives_each_agent_its_own_rows_and_final_observation(trainer):
    vmas = pytest.importorskip("vmas")

    def make():
        return vmas.make_env("navigation", num_envs=3, n_agents=2, max_steps=1, continuous_actions=False)

    envs = make_envs(lambda _: make(), 1, "vmas")
    envs.reset(range(6), [0])
    envs.receive()
    envs.send(range(6), [1] * 6)
    rows = envs.receive()
    plain = make()
    plain.reset(seed=0)
    finals = np.concatenate(plain.step([np.ones(3, np.int64)] * 2)[0])
    assert rows.truncated.all()
    assert sorted(each.tolist() for each in rows.obs) == sorted(finals.tolist())
    assert trainer(make, **LEFT_OUT, train_batch_size=12).train()["env_runners"]["episode_len_mean"] == 1
