"""Spaces with many parts or many choices, which take a few wide calls in place of one for each."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.backends import NUMPY, get_backend
from ray_rl.core import tree
from ray_rl.modules.spaces import observations
from ray_rl.modules.spaces.action_spaces import actions_for, stacked_for_env
from ray_rl.modules.spaces.masks import ILLEGAL
from tests.helpers import Rig, assert_close
from tests.scripted import Sampler

PARTS = [
    spaces.Discrete(3, start=-1),
    spaces.Box(2, 10, (2,)),
    spaces.MultiBinary(2),
    spaces.MultiDiscrete([[2, 3], [4, 2]], np.int8),
    spaces.Box(0, np.inf, (), np.int32),
    spaces.Discrete(2),
    spaces.Box(-np.inf, 5, (1, 2)),
    spaces.MultiBinary((2, 1)),
]


def terms(actions, ops, inputs, other, action):
    inputs, other, action = map(ops.asarray, (inputs, other, action))
    policy = actions.distribution(ops, inputs)
    found = policy.logp(action), policy.entropy(), policy.kl(actions.distribution(ops, other))
    return np.stack([ops.to_numpy(each) for each in found])


@pytest.mark.parametrize("policy", ["sampled", "squashed"])
def test_interleaved_parts_act_as_each_would_alone(policy):
    rng = np.random.default_rng(0)
    whole = actions_for(spaces.Tuple(PARTS), policy, 0.3)
    parts = [actions_for(space, policy, 0.3) for space in PARTS]
    inputs = [rng.normal(size=(5, part.dist_size)).astype(np.float32) for part in parts]
    noises = [part.noise(rng, 5) for part in parts]
    alone = [part.choose(own, noise) for part, own, noise in zip(parts, inputs, noises, strict=True)]

    action = whole.choose(np.hstack(inputs), np.hstack(noises))
    expected = tuple(np.asarray(part.to_env(own)) for part, own in zip(parts, alone, strict=True))
    assert_close(stacked_for_env(whole, action), expected)
    for row, member in enumerate(whole.to_env(action)):
        assert whole.space.contains(member)
        assert_close(member, tree.select(expected, row))
    assert_close(
        whole.features(action), np.hstack([part.features(own) for part, own in zip(parts, alone, strict=True)])
    )


def test_the_distribution_of_interleaved_parts_is_their_product(ops):
    rng = np.random.default_rng(0)
    whole = actions_for(spaces.Tuple(PARTS))
    parts = list(map(actions_for, PARTS))
    inputs, others = ([rng.normal(size=(5, part.dist_size)) for part in parts] for _ in range(2))
    alone = [part.choose(own, None) for part, own in zip(parts, others, strict=True)]
    expected = sum(map(terms, parts, [NUMPY] * len(parts), inputs, others, alone))
    action = whole.choose(np.hstack(others), None)
    assert_close(terms(whole, ops, np.hstack(inputs), np.hstack(others), action), expected, 1e-3)


def test_masks_and_deviations_reach_their_own_parts(ops):
    parts = [
        spaces.Box(0, 1, (2,)),
        spaces.Discrete(2),
        spaces.MultiBinary(1),
        spaces.Box(0, 1, ()),
        spaces.Discrete(2),
    ]
    actions = actions_for(spaces.Tuple(parts))
    inputs = actions.with_log_std(ops, ops.asarray(np.arange(8.0)[None]), ops.asarray(np.array([-1.0, -2, -3])))
    masked = actions.masked(ops, inputs, ops.asarray(np.array([[False, True, True, False]])))
    assert ops.to_numpy(masked).tolist() == [[0, 1, -1, -2, ILLEGAL, 3, 4, 5, -3, 6, ILLEGAL]]


def test_entries_of_many_sizes_are_independent_categoricals(framework):
    sizes = [2 + entry % 3 for entry in range(40)]
    actions = actions_for(spaces.MultiDiscrete(sizes))
    inputs, other = np.random.default_rng(0).normal(size=(2, 64, sum(sizes)))
    action = actions.choose(other, None)
    pieces = zip(sizes, NUMPY.split(inputs, sizes), NUMPY.split(other, sizes), strict=True)
    expected = sum(terms(actions_for(spaces.Discrete(n)), NUMPY, own, its, its.argmax(1)) for n, own, its in pieces)
    assert_close(terms(actions, get_backend(framework, training=True), inputs, other, action), expected, 1e-3)


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_looking_up_many_choices_learns_what_one_hots_do(monkeypatch, framework, algorithm):
    space = spaces.Tuple([spaces.Discrete(300, start=5), spaces.Box(0, 1, (2,)), spaces.MultiDiscrete([200, 100])])
    weights = []
    for many in (128, 1000):
        monkeypatch.setattr(observations, "_MANY_CHOICES", many)
        rig = Rig(partial(Sampler, space, spaces.Box(-1, 1, (1,))), algorithm=algorithm, framework=framework)
        batch = rig.batch(8)
        rig.learner.take_gradient_steps([batch] * 2, 0)
        weights.append(rig.weights())
    assert_close(*weights)


def test_a_users_tokenizer_still_gets_one_hots(trainer):
    class Plain(ray_rl.Tokenizer):
        output_size = 300

        def forward(self, ops, weights, obs):
            assert obs.shape[1:] == (300,)
            return obs

    run = trainer(partial(Sampler, spaces.Discrete(300), spaces.Discrete(2)), model={"tokenizer": Plain})
    assert run.train()["training_iteration"] == 1
