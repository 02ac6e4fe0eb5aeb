"""Which networks have normalised layers."""

import numpy as np
import pytest
from gymnasium import spaces

from tests.helpers import Rig, assert_close
from tests.scripted import Sampler

VECTOR, IMAGE = spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (12, 12, 3), np.uint8)


def weights_of(algorithm, observations=VECTOR, **model):
    actions = spaces.Discrete(2) if algorithm == "DQN" else spaces.Box(-1, 1, (1,))
    return Rig(lambda: Sampler(observations, actions), algorithm=algorithm, model=model).weights()


def normalised_widths(weights):
    return sorted(array.size for name, array in weights.items() if name.endswith("layer_norm/scale"))


def test_a_layer_is_normalised_over_its_own_units(ops):
    x, scale, shift = (ops.asarray(np.float32(each)) for each in ([[1, 3], [50, 10]], [1, 2], [0, 10]))
    assert_close(ops.to_numpy(ops.layer_norm(x, scale, shift, 0.0)), [[-1, 12], [1, 8]])


@pytest.mark.parametrize(
    ("algorithm", "widths"),
    [("SAC", [128] * 2 + [256] * 4), ("DDPG", [128] * 2 + [256] * 2), ("DQN", [128] * 3), ("CrossQ", []), ("PPO", [])],
)
def test_by_default_those_that_bootstrap_from_a_target_network_have_them(algorithm, widths):
    assert normalised_widths(weights_of(algorithm)) == widths


@pytest.mark.parametrize(
    "model",
    [{"fcnet_hiddens": [8]}, {"critic_hiddens": [8]}, {"use_lstm": True}, {"observations": IMAGE}],
    ids=lambda model: next(iter(model)),
)
def test_given_widths_memory_and_images_get_plain_layers(model):
    assert normalised_widths(weights_of("SAC", **model)) == []


def test_a_duelling_dqn_with_them_takes_a_tenth_of_its_heads_outputs_as_the_advantages(trainer):
    run = trainer(lambda: Sampler(VECTOR, spaces.Discrete(2)), algorithm="DQN")
    head = {"weights/policy_head/kernel": np.zeros((128, 2)), "weights/policy_head/bias": np.float32([0, 30])}
    run.set_weights({"default_policy": head})
    worse, better = run.policy().inspect(np.zeros(3))["q_values"]
    assert better - worse == pytest.approx(3)


def test_in_a_normalised_critic_an_action_counts_as_much_as_all_the_observations_entries(trainer):
    model = {"layer_norm": True, "fcnet_hiddens": [], "critic_hiddens": []}
    settings = {"algorithm": "DDPG", "model": model, "normalize_rewards": False}
    run = trainer(lambda: Sampler(spaces.Box(-1, 1, (9,)), spaces.Box(-1, 1, (1,))), **settings)
    weights = {"weights/critic/q0/kernel": np.eye(10)[:, 9:], "weights/actor/policy_head/bias": np.float32([9])}
    run.set_weights({"default_policy": weights})
    assert run.policy().inspect(np.zeros(9))["value"] == pytest.approx(3)


def test_without_them_the_actor_is_as_wide_as_the_critics():
    weights = weights_of("SAC", layer_norm=False)
    assert normalised_widths(weights) == []
    assert weights["actor/policy_head/0/kernel"].shape == weights["critic/q0/1/kernel"].shape == (256, 256)


@pytest.mark.parametrize(
    ("algorithm", "model", "count"), [("SAC", {}, 3), ("SAC", {"fusionnet_hiddens": [8]}, 9), ("PPO", {}, 2)]
)
def test_any_built_in_model_can_ask_for_them(algorithm, model, count):
    assert normalised_widths(weights_of(algorithm, fcnet_hiddens=[8], layer_norm=True, **model)) == [8] * count
