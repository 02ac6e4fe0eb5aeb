"""Sizes that are each allowed, but that multiply to more memory than there is."""

import numpy as np
import psutil
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl import ConfigError
from ray_rl.resolver.reading import read_settings
from ray_rl.training.plan import make_plan
from tests.datasets import recorded
from tests.multi_agent_envs import Comings, TurnValue
from tests.scripted import Counter, Sampler

HUGE_STATE = {"core": "attention", "core_config": {"window": 4096, "layers": 64}}  # 67 MB, for policy and value each
LARGE_STATE = {"core": "attention", "core_config": {"window": 4096, "layers": 4}}
MANY_ENVS = {"num_envs_per_env_runner": 100, "train_batch_size": 2048}  # the default batch would grow with them
ONE_ENV = {"num_env_runners": 0, "num_envs_per_env_runner": 1}


class Flat(ray_rl.Tokenizer):
    output_size = 4

    def forward(self, ops, weights, obs):
        return obs


class Crowd(Comings):
    """A thousand agents, who all act at once and see 10,000 numbers each."""

    def __init__(self):
        super().__init__(range(1000))
        self.space = spaces.Box(0, 1, (10_000,))

    def observation_space(self, agent):
        return self.space

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents
        return dict.fromkeys(self.agents, np.zeros(10_000, np.float32)), {}


def many_actions():
    return Sampler(spaces.Box(0, 1, (1,)), spaces.Discrete(100_000))


@pytest.fixture(autouse=True)
def eight_gigabytes(monkeypatch):
    memory = psutil.virtual_memory()._replace(available=8 * 10**9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)


def plan(settings):
    return make_plan(read_settings({"env": "CartPole-v1"} | settings), lambda name: None)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": HUGE_STATE, **MANY_ENVS}, "200 envs, and .* state takes 134.2 MB in each"),
        ({"model": HUGE_STATE | {"tokenizer": Flat}, **MANY_ENVS}, "200 envs, and .* state"),
        ({"model": HUGE_STATE, "num_envs_per_env_runner": 200, "algorithm": "DQN"}, "200 envs, and .* state"),
        ({"model": LARGE_STATE | {"max_seq_len": 1}, **ONE_ENV}, "train_batch_size is"),
        ({"model": LARGE_STATE, "env": Comings, **ONE_ENV}, "rollout_fragment_length is .* state takes 16.8 MB a step"),
        (
            {"model": LARGE_STATE, "evaluation_duration": 1000, "evaluation_config": {"num_envs_per_env_runner": 1000}},
            "1,000 envs, and .* state",
        ),
        (
            {"env": "tictactoe_v3", "self_play": {"pool_size": 1000}, "model": {"fcnet_hiddens": [2048, 2048]}},
            "self_play.pool_size is 1,000, and each snapshot takes 34.0 MB",
        ),
        ({"env": Crowd, "train_batch_size": 1000}, "train_batch_size is 1,000"),
        ({"env": many_actions, "train_batch_size": 100_000}, "train_batch_size is 100,000"),
        ({"model": {"fcnet_hiddens": [16_000, 16_000]}}, "the model has 512,[0-9,]+ weights"),
        (
            {"model": {"fcnet_hiddens": [100_000]}, "train_batch_size": 50_000, "minibatch_size": 50_000},
            "minibatch_size is 50,000, and the model's layers take 0.8 MB for each step",
        ),
        (
            {"algorithm": "APPO", "rollout_fragment_length": 10_000, "max_requests_in_flight_per_env_runner": 1000},
            "max_requests_in_flight_per_env_runner is 1,000",
        ),
    ],
)
def test_it_is_refused_by_its_largest_cause_before_that_is_allocated(settings, cause):
    before = psutil.Process().memory_info().rss
    with pytest.raises(ConfigError, match=f"{cause}.*, which needs .* GB.*, but the driver has"):
        plan(settings)
    assert psutil.Process().memory_info().rss - before < 5e8


def test_a_large_state_in_few_envs_fits():
    assert plan({"model": LARGE_STATE, "train_batch_size": 256, **ONE_ENV}).training.num_envs == 1


def test_the_default_shuffle_buffer_allows_for_recurrent_states():
    settings = {"algorithm": "BC", "env": None, "input": recorded(Counter()), "model": LARGE_STATE}
    assert plan(settings).dataset.buffer_steps == 256  # each episode of 5 steps has a state of 4 MB
    with pytest.raises(ConfigError, match="shuffle_buffer_size is 16,384, which needs"):
        plan(settings | {"shuffle_buffer_size": 16_384})


def test_a_pool_of_the_users_own_module_is_refused_before_training(trainer):
    class Heavy(TurnValue):
        def init_weights(self, rng):
            return super().init_weights(rng) | {"ballast": np.zeros(2_000_000)}

    with pytest.raises(ConfigError, match=r"pool_size is 1,000, and each snapshot takes 8\.0 MB"):
        trainer(Comings, rl_module=Heavy, self_play={"pool_size": 1000})
