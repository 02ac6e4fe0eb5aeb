"""`act_batch` gives each row what `act` would, and keeps nothing."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

import ray_rl
from ray_rl.core import tree
from tests.helpers import assert_close
from tests.modules.test_long_memory import model as long_memory
from tests.scripted import Sampler

VECTOR = spaces.Box(5, 9, (3,))
BOX = spaces.Box(np.float32([0, -3]), np.float32([4, -1]))
PAIR = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Discrete(4)])
MEMORY = {"use_lstm": True, "lstm_cell_size": 8, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
CASES = {
    "plain": (VECTOR, BOX, {}),
    "lstm": (VECTOR, BOX, {"model": MEMORY}),
    "sac, lstm": (VECTOR, BOX, {"algorithm": "SAC", "model": MEMORY}),
    "attention": (VECTOR, BOX, {"model": long_memory("attention", layers=2)}),
    "dqn": (spaces.Discrete(5), spaces.MultiBinary(3), {"algorithm": "DQN"}),
    "nested": (spaces.Dict(pair=PAIR, x=VECTOR), spaces.Dict(aim=BOX, pair=PAIR), {"model": MEMORY}),
    "tuple": (PAIR, spaces.MultiDiscrete([2, 3]), {}),
}


def untrained(trainer, observations, actions, **settings):
    """With weights large enough for the action to depend on every input."""
    run = trainer(lambda: Sampler(observations, actions), **settings)
    rng = np.random.default_rng(0)
    kernels = {name: array for name, array in run.get_weights()["default_policy"].items() if array.ndim == 2}
    drawn = {name: rng.normal(0, len(array) ** -0.5, array.shape) for name, array in kernels.items()}
    run.set_weights({"default_policy": drawn})
    return run.policy()


def as_arrays(space, rows):
    return concatenate(space, rows, create_empty_array(space, len(rows)))


@pytest.mark.parametrize("form", [lambda _, rows: rows, as_arrays, lambda _, rows: tuple(rows)])
@pytest.mark.parametrize("case", CASES)
def test_each_row_gets_the_very_action_of_act_in_any_order_and_batch(trainer, case, form):
    observations, actions, settings = CASES[case]
    policy = untrained(trainer, observations, actions, **settings)
    agents = [pickle.loads(pickle.dumps(policy)) for _ in range(6)]
    rng = np.random.default_rng(0)
    observations.seed(0)
    states = policy.act_batch([observations.sample() for _ in agents]).state
    seen_actions = set()
    for t in range(15):
        ids = rng.permutation(6)[: rng.integers(2, 7) if t else 6]
        seen = [observations.sample() for _ in ids]
        first = (rng.random(len(ids)) < 0.2) | (t == 0)
        rewards = rng.normal(size=len(ids))
        step = policy.act_batch(form(observations, seen), states[ids], first, rewards=rewards)
        states[ids] = step.state
        together = batch_space(actions, len(ids))
        assert together.contains(step.actions)
        for row, action in enumerate(iterate(together, step.actions)):
            agent = agents[ids[row]]
            if first[row]:
                agent.reset()
            assert_close(action, agent.act(seen[row], reward=0 if first[row] else rewards[row]), 0)
            seen_actions.add(str(action))
    assert len(seen_actions) > 1


@pytest.mark.parametrize("settings", [{}, {"algorithm": "SAC"}, {"algorithm": "DQN", "epsilon": 0.4}])
def test_choices_are_drawn_as_often_as_their_logp_says(trainer, settings):
    policy = untrained(trainer, VECTOR, spaces.Discrete(4, start=2), **settings)
    masks = np.tile([1, 1, 0, 1], (20_000, 1))
    step = policy.act_batch(np.full((20_000, 3), 6.0), masks=masks, explore=True)
    chosen, where, counts = np.unique(step.actions, return_index=True, return_counts=True)
    assert chosen.tolist() == [2, 3, 5]
    assert counts / 20_000 == pytest.approx(np.exp(step.logp[where]), abs=0.015)
    likeliest = policy.act_batch([[6.0] * 3], masks=masks[:1])
    assert likeliest.logp == pytest.approx([step.logp.max()])


def test_a_box_actions_logp_is_its_density_in_the_envs_units(trainer):
    policy = untrained(trainer, VECTOR, spaces.Box(0, 1000, (1,)), model={"log_std_init": -6})
    seen = policy.inspect([7.0] * 3)
    step = policy.act_batch([[7.0] * 3] * 5, explore=True)
    z = (step.actions[:, 0] - seen["mean"]) / seen["stddev"]
    assert step.logp == pytest.approx(-z * z / 2 - np.log(seen["stddev"] * math.sqrt(2 * math.pi)), abs=1e-3)


@pytest.mark.parametrize("model", [MEMORY, {"tokenizer": torch.nn.Linear(3, 4), "core": torch.nn.GRUCell}])
def test_threads_that_share_a_policy_get_what_they_would_alone(trainer, model):
    policy = untrained(trainer, VECTOR, BOX, model=model)

    def play(seed):
        state = None
        for obs in np.random.default_rng(seed).uniform(5, 9, (50, 1 + seed, 3)):
            step = policy.act_batch(obs, state, rewards=obs[:, 0])
            state = step.state
        return step.actions, state

    with ThreadPoolExecutor(8) as pool:
        together = tuple(pool.map(play, range(8)))
    assert_close(together, tuple(map(play, range(8))), 0)


def test_a_pickled_policy_goes_on_with_its_memory_and_noise(trainer):
    policy = untrained(trainer, VECTOR, BOX, model=MEMORY)
    policy.act([6, 7, 8])
    policy.act_batch([[6, 7, 8]])
    twin = pickle.loads(pickle.dumps(policy))
    assert_close(*(each.act([5, 5, 5], reward=1, explore=True) for each in (policy, twin)), 0)
    assert repr(twin) == repr(policy)


def test_a_vector_envs_masks_are_needed_and_obeyed(trainer):
    policy = ray_rl.load_policy(trainer("Taxi-v3").save())
    obs, info = gym.make_vec("Taxi-v3", 16).reset(seed=0)
    with pytest.raises(ray_rl.SpecError, match="masks="):
        policy.act_batch(obs)
    step = policy.act_batch(obs, masks=info["action_mask"], explore=True)
    assert info["action_mask"][np.arange(16), step.actions].all()
    info["action_mask"][3] = 0
    with pytest.raises(ray_rl.SpecError, match="in row 3, the action mask allows no action"):
        policy.act_batch(obs, masks=info["action_mask"])


GOOD = [[6.0] * 3] * 2


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"observations": [6.0] * 3}, r"in row 0, the observation has shape \(\)"),
        ({"observations": 6.0}, "For one observation, use act"),
        ({"observations": []}, "empty"),
        ({"observations": [GOOD[0], [6.0, math.nan, 6.0]]}, "in row 1, the observation contains NaN"),
        ({"observations": [GOOD[0], [6.0]]}, r"in row 1, the observation has shape \(1,\)"),
        ({"observations": GOOD * 2, "rewards": [0] * 4}, r"state should have the shape \(4, "),
        ({"state": "abc"}, "state should have the shape"),
        ({"first": [True]}, "first should have an entry for each of the 2"),
        ({"rewards": None}, "pass rewards="),
        ({"rewards": [0, math.inf]}, "in row 1, the reward is inf"),
        ({"masks": [[1], [1]]}, "a mask is for Discrete"),
    ],
)
def test_a_bad_argument_is_named(trainer, changes, said):
    policy = untrained(trainer, VECTOR, BOX, model=MEMORY)
    given = {"observations": GOOD, "state": policy.act_batch(GOOD).state, "rewards": [0, 0]}
    with pytest.raises(ray_rl.SpecError, match=said):
        policy.act_batch(**given | changes)


def test_a_starting_rows_state_may_hold_anything_and_the_callers_arrays_stay_as_they_are(trainer):
    policy = untrained(trainer, VECTOR, BOX, model=MEMORY)
    fresh = policy.act_batch(GOOD)
    state = np.full_like(fresh.state, np.nan)
    again = policy.act_batch(GOOD, state, first=[True, True])
    assert_close(tree.flatten(vars(again)), tree.flatten(vars(fresh)), 0)
    assert np.isnan(state).all()
    with pytest.raises(ray_rl.SpecError, match="in row 1, the state contains NaN"):
        policy.act_batch(GOOD, state, first=[True, False], rewards=[0, 0])
