"""`logp` is checked against how often each action is in fact drawn."""

import numpy as np
import pytest
from gymnasium import spaces

from ray_rl.modules.likelihood import drawn_logp
from ray_rl.modules.spaces.action_spaces import actions_for
from ray_rl.modules.spaces.actions import UNIFORM_EXPLORATION
from ray_rl.modules.spaces.masks import ILLEGAL

DRAWS = 40_000
WIDE = spaces.Box(10, 30, (1,))


def draws(actions, inputs, level=0.0, temperature=None):
    inputs = np.tile(np.float32(inputs), (DRAWS, 1))
    noise = actions.noise(np.random.default_rng(0), DRAWS)
    scores = actions.softened(inputs, noise, temperature) if temperature else inputs
    stored = actions.choose(scores, noise, level)
    return stored, np.exp(drawn_logp(actions, inputs, noise, stored, level, temperature))


@pytest.mark.parametrize(
    ("policy", "level", "temperature"),
    [("sampled", 0, None), ("greedy", 0.3, None), ("greedy", 0.3, 0.5), ("greedy", UNIFORM_EXPLORATION, None)],
)
@pytest.mark.parametrize(
    "space", [spaces.MultiDiscrete([3, 2]), spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)])]
)
def test_a_choices_probability_is_how_often_it_is_drawn(space, policy, level, temperature):
    stored, chances = draws(actions_for(space, policy), [0.5, ILLEGAL, 1.0, 0.3, 0.0], level, temperature)
    _, first, counts = np.unique(stored, axis=0, return_index=True, return_counts=True)
    assert len(counts) == 4
    np.testing.assert_allclose(chances[first], counts / DRAWS, atol=0.01)


@pytest.mark.parametrize(
    ("policy", "inputs", "level"),
    [
        ("sampled", [0.1, -1.0], 0),
        ("squashed", [0.1, -1.0], 0),
        ("deterministic", [0.1], 0.3),
        ("deterministic", [0.1], UNIFORM_EXPLORATION),
    ],
)
def test_a_boxs_density_is_in_the_envs_units(policy, inputs, level):
    actions = actions_for(WIDE, policy, overshoot=0.2)
    stored, densities = draws(actions, inputs, level)
    near = np.abs(np.ravel(actions.to_env(stored)) - 21) < 1
    assert densities[near].mean() == pytest.approx(near.mean() / 2, rel=0.05)
