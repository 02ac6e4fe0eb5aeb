"""A reward that comes after its agent has ended is credited to that agent's last action."""

import numpy as np
import pytest
from pettingzoo.utils import parallel_to_aec

import ray_rl
from ray_rl.core.fragment import join
from tests.env_runners.test_multi_agent import ONE, collect, steps_of
from tests.helpers import Rig
from tests.multi_agent_envs import Comings, Turns, TurnValue


class Legacy(Comings):
    """A acts twice and ends. B plays on to step 6, and at steps 5 and 6 A is paid 1 and 2 times `pay`."""

    def __init__(self, truncates=False, paying_from=0):
        super().__init__(("A", "B"))
        self.truncates, self.paying_from, self.episode = truncates, paying_from, -1

    def reset(self, seed=None, options=None):
        self.episode += 1
        return super().reset()

    def pay(self):
        return float(self.episode >= self.paying_from)

    def step(self, actions):
        self.t += 1
        self.turns.update(self.agents)
        self.last_action = actions.get("A", getattr(self, "last_action", None))
        acted, ended = self.agents, {"A": self.t == 2, "B": self.t == 6}
        self.agents = [agent for agent in acted if not ended[agent]]
        rewards = dict.fromkeys(acted, 0.0) | ({"A": (self.t - 4) * self.pay()} if self.t > 4 else {})
        flags = {agent: ended[agent] for agent in acted}, dict.fromkeys(acted, False)
        terminated, truncated = flags[::-1] if self.truncates else flags
        return {agent: self.observe(agent) for agent in acted}, rewards, terminated, truncated, {a: {} for a in acted}


class Chosen(Legacy):
    """A is paid only if its last action was 1."""

    def pay(self):
        return float(self.last_action)


def legacy_for_rllib():
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    class Env(MultiAgentEnv):
        def __init__(self):
            super().__init__()
            self.game, self.possible_agents = Legacy(), ["A", "B"]
            self.observation_space, self.action_space = self.game.observation_space("A"), self.game.action_space("A")
            self.step = self.game.step

        def reset(self, *, seed=None, options=None):
            return self.game.reset()

    return Env()


def legacy_in_turns():
    return parallel_to_aec(Legacy())


@pytest.mark.parametrize("length", [1, 3, 4, 24])
@pytest.mark.parametrize(
    ("env", "episode_length"),
    [(Legacy, 6), (legacy_in_turns, 8), pytest.param(legacy_for_rllib, 6, marks=pytest.mark.slow)],
)
def test_it_goes_to_the_last_action_wherever_fragments_are_cut(env, episode_length, length):
    fragments, episodes = collect(Rig(env, rl_module=TurnValue, **ONE), 2 * episode_length, length)
    steps = steps_of(join(fragments), 0)
    assert steps["reward"].tolist() == [0, 3, 0, 3]
    assert steps["terminated"].tolist() == [False, True, False, True]
    assert steps["next_value"].tolist() == [101, 0, 101, 0]
    assert [episode.total_return for episode in episodes] == [3, 3]


@pytest.mark.parametrize("length", [1, 4])
def test_a_truncated_agent_is_paid_and_still_bootstraps_from_its_final_observation(length):
    rig = Rig(Legacy, env_config={"truncates": True}, rl_module=TurnValue, **ONE)
    steps = steps_of(join(collect(rig, 6, length)[0]), 0)
    assert (steps["reward"].tolist(), steps["next_value"].tolist()) == ([0, 3], [101, 202])


def test_replay_has_it():
    batches = Rig(Legacy, algorithm="DQN", n_step=1, train_batch_size=256, **ONE).buffer(*[1] * 12)
    (batch,) = batches.draw(1, 1.0, np.random.default_rng(0))[1]
    assert set(np.ravel(batch["reward"])) == {0, 3}


@pytest.mark.parametrize(
    ("settings", "iterations"),
    [
        ({"rollout_fragment_length": 1, "train_batch_size": 192}, 8),
        ({"self_play": True, "train_batch_size": 192}, 12),
        ({"model": {"critic_input": "all", "use_lstm": True, "max_seq_len": 4}, "train_batch_size": 192}, 8),
    ],
)
def test_it_is_learned_from(trainer, settings, iterations):
    run = trainer(Chosen, lr=0.01, num_env_runners=0, **settings)
    for _ in range(iterations):
        run.train()
    policy = ray_rl.load_policy(run.save())
    policy.act(np.float32([0, 0]))
    assert policy.inspect(np.float32([0, 1]))["probabilities"][1] > 0.8


@pytest.mark.parametrize("sign", [1, -1])
def test_it_is_learned_from_through_replay(trainer, sign):
    class Signed(Chosen):
        def pay(self):
            return sign * super().pay()

    run = trainer(Signed, algorithm="DQN", lr=0.01, training_intensity=64)
    for _ in range(8):
        run.train()
    assert ray_rl.load_policy(run.save()).act(np.float32([0, 1])) == (sign > 0)


def test_an_agent_that_joins_does_not_take_the_lane_of_one_that_will_be_paid():
    class Posthumous(Comings):
        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            return obs, rewards | ({"A": 1000} if self.t == 10 else {}), *rest

    rig = Rig(Posthumous, **ONE)
    assert steps_of(rig.fragment(10), 0)["reward"].tolist() == [1, 1, 1, 1001]
    assert steps_of(join(collect(rig, 10, 1)[0]), 0)["reward"].tolist() == [1, 1, 1, 1001]


def test_steps_wait_only_while_an_env_may_pay_late():
    rig = Rig(Legacy, env_config={"paying_from": 101}, **ONE)
    rig.fragment(6 * 100)
    assert steps_of(rig.fragment(3), 0)["terminated"].tolist() == [False, True]
    rig.fragment(3 + 6)
    assert steps_of(rig.fragment(3), 0)["terminated"].tolist() == [False]


def test_what_an_aec_env_leaves_behind_in_its_rewards_is_not_paid_again():
    class Forgetful(Turns):
        def step(self, action):
            super().step(action)
            if 2 <= self.t < 5:
                self.agents, self.rewards = ["a"], {"a": 1, "b": 1}

    (episode,) = Rig(Forgetful, env_config={"order": "abaaa"}, **ONE).report(5).episodes
    assert episode.policy_returns == {"default_policy": [5, 2]}
