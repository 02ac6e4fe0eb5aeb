from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import ray_rl
from ray_rl.core.errors import EnvError
from tests.algorithms.quick import untraced
from tests.modules.test_observations import NESTED
from tests.multi_agent_envs import Turns


class Strict(gym.Env):
    """Two of each choice's values are legal at a time, and it raises on any other. Its final mask allows nothing."""

    def __init__(self, where="observation", choices=None, inner=None):
        self.where, self.choices, self.inner = where, choices or [5], deepcopy(inner) or spaces.Box(0, 1, (2,))
        self.action_space = spaces.MultiDiscrete(choices) if choices else spaces.Discrete(5, start=1)
        masked = spaces.Dict(observations=self.inner, action_mask=spaces.Box(0, 1, (sum(self.choices),)))
        self.observation_space = masked if where == "observation" else self.inner

    def show(self, allowed):
        self.legal = tuple((self.np_random.permutation(n) < allowed).astype(np.int8) for n in self.choices)
        if self.where == "observation":
            return {
                "observations": self.inner.sample(),
                "action_mask": np.concatenate(self.legal, dtype=np.float32),
            }, {}
        return self.inner.sample(), {"action_mask": self.legal if len(self.legal) > 1 else self.legal[0]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inner.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self.show(2)

    def step(self, action):
        chosen = np.atleast_1d(action - self.action_space.start)
        if not all(legal[choice] for legal, choice in zip(self.legal, chosen, strict=True)):
            raise ValueError(f"illegal action {action}")
        self.t += 1
        obs, info = self.show(0 if self.t == 3 else 2)
        return obs, float(chosen[0]), False, self.t == 3, info


def play(policy, env):
    for seed in range(10):
        (obs, info), over = env.reset(seed=seed), False
        policy.reset()
        while not over:
            obs, _, _, over, info = env.step(policy.act(obs, explore=seed % 2 == 0, mask=info.get("action_mask")))


@pytest.mark.parametrize(
    ("env_config", "model"),
    [
        ({"where": "observation", "inner": NESTED}, {"fcnet_hiddens": [8]}),
        ({"where": "observation", "inner": NESTED, "choices": [3, 4]}, {"fcnet_hiddens": [8], "use_lstm": True}),
        ({"where": "info"}, {"use_lstm": True}),
        ({"where": "info", "choices": [3, 4]}, {}),
    ],
)
def test_training_evaluation_and_a_loaded_policy_never_take_an_illegal_action(trainer, framework, env_config, model):
    # Wherever a mask comes from, the update gets it as a column, so each kind of action is traced once.
    backend = {"framework": framework} if env_config["where"] == "info" else untraced(framework)
    settings = {"evaluation_interval": 1, "entropy_coeff": 0.01, "kl_coeff": 0.1}
    run = trainer(Strict, env_config=env_config, model=model, **backend, **settings)
    learners = [run.train()["learners"]["default_policy"] for _ in range(2)]
    assert learners[0]["entropy"] == pytest.approx(len(env_config.get("choices", [5])) * np.log(2), abs=0.05)
    assert np.isfinite(list(learners[1].values())).all()
    play(ray_rl.load_policy(run.save()), Strict(**env_config))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("where", ["observation", "info"])
def test_a_vector_envs_masks_are_obeyed(trainer, mode, where):
    class Patient(Strict):
        def step(self, action):
            obs, reward, _, over, info = super().step(action)
            return obs, reward, self.np_random.random() < 0.3, over, info

    run = trainer(
        lambda: gym.vector.SyncVectorEnv([lambda: Patient(where)] * 2, autoreset_mode=mode), evaluation_interval=1
    )
    assert run.train()["evaluation"]["env_runners"]["num_episodes"] == 10


@pytest.mark.parametrize("algorithm", ["DQN", "SAC", "APPO", "APEX_DQN", "PQN"])
@pytest.mark.parametrize("where", ["observation", "info"])
def test_every_algorithm_for_choices_stays_legal_and_finite(trainer, algorithm, where):
    settings = {"evaluation_config": {"explore": True}, "min_sample_timesteps_per_iteration": 64}
    run = trainer(Strict, env_config={"where": where}, algorithm=algorithm, **settings)
    reports = [run.train()["learners"]["default_policy"] for _ in range(3)]
    assert all(abs(value) < 1e7 for value in reports[-1].values())
    assert abs(reports[-1]["total_loss"]) < 100
    assert run.evaluate()["env_runners"]["num_episodes"] == 10


def test_a_loaded_policy_refuses_a_bad_mask(trainer):
    policy = ray_rl.load_policy(trainer(Strict, env_config={"where": "info"}).save())
    with pytest.raises(ray_rl.SpecError, match="allows no action"):
        policy.act([0, 0], mask=[0] * 5)
    with pytest.raises(ray_rl.SpecError, match="has 2 entries, but there are 5 choices"):
        policy.act([0, 0], mask=[1, 1])


def test_a_policy_that_learned_without_masks_can_be_given_one(trainer):
    policy = ray_rl.load_policy(trainer("CartPole-v1").save())
    assert [policy.act([0, 0, 0, 0], mask=mask) for mask in ([1, 0], [0, 1])] == [0, 1]


class MaskedTurns(Turns):
    """Only the agent that is to move has a mask. At move `stuck` it allows nothing."""

    def __init__(self, stuck=None, since=0):
        super().__init__()
        self.stuck, self.since = stuck, since

    def last(self, observe=True):
        *seen, _ = super().last()
        return *seen, {
            "action_mask": np.arange(2) == (-1 if self.t == self.stuck else self.t % 2)
        } if self.t >= self.since else {}

    def step(self, action):
        assert action in (None, self.t % 2) or self.t < self.since
        super().step(action)


def test_masks_in_a_multi_agent_envs_info_are_obeyed(trainer):
    result = trainer(MaskedTurns, model={"core": "gru"}, evaluation_interval=1).train()
    assert result["learners"]["default_policy"]["entropy"] == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [({"stuck": 3}, "step 3 .*for agent 'b', action mask allows no action"), ({"since": 2}, "had none at reset")],
)
def test_a_mask_that_cannot_be_obeyed_is_an_error_that_names_the_agent(trainer, config, message):
    with pytest.raises(EnvError, match=message):
        trainer(MaskedTurns, env_config=config).train()


def test_only_a_later_agent_need_have_a_mask(trainer):
    class SecondOnly(Turns):
        def reset(self, seed=None, options=None):
            super().reset()
            self.infos["b"] = {"action_mask": [0, 1]}

        def step(self, action):
            assert action != 0 or self.agent_selection == "a"
            super().step(action)

    assert trainer(SecondOnly).train()["episode_reward_mean"] == 10
