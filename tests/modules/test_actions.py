import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions as reference

from ray_rl.backends import NUMPY
from ray_rl.modules.spaces.action_spaces import actions_for
from tests.helpers import assert_close

REFERENCES = [
    (spaces.Discrete(4), lambda x: reference.Categorical(logits=x)),
    (spaces.MultiDiscrete([3, 3]), lambda x: reference.Independent(reference.Categorical(logits=x.view(-1, 2, 3)), 1)),
    (spaces.MultiBinary(3), lambda x: reference.Independent(reference.Bernoulli(logits=x), 1)),
    (spaces.Box(-1, 1, (2,)), lambda x: reference.Independent(reference.Normal(x[:, :2], x[:, 2:].exp()), 1)),
]


@pytest.mark.parametrize(("space", "make_reference"), REFERENCES)
def test_distributions_match_torchs_own(ops, space, make_reference):
    rng, actions = np.random.default_rng(0), actions_for(space)
    p, q = rng.standard_normal((2, 5, actions.dist_size), np.float32)
    action = actions.choose(p, actions.noise(rng, 5))
    ours, other = (actions.distribution(ops, ops.asarray(x)) for x in (p, q))
    theirs, their_other = (make_reference(torch.tensor(x)) for x in (p, q))
    actual = (ours.logp(ops.asarray(action)), ours.entropy(), ours.kl(other))
    expected = (theirs.log_prob(torch.tensor(action)), theirs.entropy(), reference.kl_divergence(theirs, their_other))
    assert_close(tuple(map(ops.to_numpy, actual)), tuple(x.numpy() for x in expected))


@pytest.mark.parametrize("space", [space for space, _ in REFERENCES])
def test_samples_follow_the_distribution_and_the_mode_is_likeliest(space):
    rng, actions = np.random.default_rng(0), actions_for(space)
    inputs = np.tile(rng.standard_normal(actions.dist_size, np.float32), (50_000, 1))
    distribution = actions.distribution(NUMPY, inputs)
    logp = distribution.logp(actions.choose(inputs, actions.noise(rng, 50_000)))
    assert -logp.mean() == pytest.approx(distribution.entropy()[0], abs=0.02)
    assert distribution.logp(actions.choose(inputs, None))[0] >= logp.max()


def test_box_actions_are_scaled_to_any_bounds():
    low, high = np.array([2, 5, -np.inf, -np.inf, 3], np.float32), np.array([10, np.inf, -1, np.inf, 3], np.float32)
    stored = np.array([[0.5] * 5, [-30] * 5, [30] * 5], np.float32)
    expected = [[8, 5.5, -1, 0.5, 3], [2, 5, -31, -30, 3], [10, 35, -1, 30, 3]]
    np.testing.assert_array_equal(actions_for(spaces.Box(low, high)).to_env(stored), expected)


def test_each_value_of_an_integer_box_gets_an_equal_share():
    stored = np.linspace(-0.999, 0.999, 400, dtype=np.float32)[:, None]
    chosen = np.concatenate(actions_for(spaces.Box(0, 3, (1,), np.int32)).to_env(stored))
    assert np.bincount(chosen).tolist() == [100] * 4
