"""PQN's returns and loss, worked out on paper."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import ray_rl
from ray_rl.backends import NUMPY
from ray_rl.core import tree
from ray_rl.modules.layers.layer_norm import layer_norm
from tests.helpers import Rig, arrays_of, assert_close
from tests.scripted import Counter, KnownValue, Sampler

LINEAR = {"fcnet_hiddens": []}


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("end", "returns"),
    [
        # With max Q(t) = 2t, a reward of 1, and γ = λ = 0.5: G(t) = 1 + (G(t + 1) + 2 (t + 1)) / 4.
        ("terminated", [2.0625, 2.25, 1.0]),
        ("truncated", [2.25, 3.0, 4.0]),  # the last is 1 + γ max Q(3)
    ],
)
def test_the_target_is_the_lambda_return_of_the_highest_q(end, returns):
    settings = {"gamma": 0.5, "lambda": 0.5, "num_envs_per_env_runner": 1}
    rig = Rig(Counter, env_config={"lengths": [3], "end": end}, algorithm="PQN", model=LINEAR, **settings)
    rig.set_weights({"policy_head/kernel": floats([-1, 2]), "policy_head/bias": floats(0, 0)})
    assert_close(rig.batch(3)["value_target"], [returns])


def test_a_state_is_worth_its_best_legal_action():
    observations = spaces.Dict({"observation": spaces.Box(0, 1, (1,)), "action_mask": spaces.MultiBinary(3)})

    class Masked(Sampler):
        def reset(self, **options):
            return {"observation": floats(0), "action_mask": np.array([1, 0, 1], np.int8)}, {}

        def step(self, action):
            return self.reset()[0], 0.0, False, False, {}

    rig = Rig(lambda: Masked(observations, spaces.Discrete(3)), algorithm="PQN", model=LINEAR)
    rig.set_weights({"policy_head/kernel": np.zeros((1, 3)), "policy_head/bias": floats(-5, 100, -3)})
    assert (rig.fragment(2).steps["next_value"] == -3).all()


def test_the_loss_is_half_the_squared_error_of_the_action_taken(framework):
    rig = Rig(Counter, algorithm="PQN", framework=framework, model=LINEAR)
    rig.set_weights({"policy_head/kernel": floats([1, 3]), "policy_head/bias": floats(0, 0)})
    batch = {
        "inputs": {"obs": {"obs": floats([1], [2], [9])}},
        "action": np.array([1, 0, 0]),
        "value_target": floats(1, 6, 0),
        "valid": np.array([True, True, False]),
        "first": np.zeros(3, bool),
    }
    terms, gradient = rig.loss_and_gradient(tree.select(batch, None) | {"state": {}})
    # Q is 3 and 2, so the errors are 2 and -4.
    assert_close(terms, {"total_loss": 5.0, "mean_q": 2.5, "mean_td_error": 3.0})
    assert_close(gradient, {"policy_head/kernel": [[-4, 1]], "policy_head/bias": [-2, 1]})


def test_layer_norm_is_torchs():
    rng = np.random.default_rng(0)
    x, scale, shift = (rng.standard_normal(shape, np.float32) for shape in [(2, 3, 5), 5, 5])
    expected = torch.nn.functional.layer_norm(torch.tensor(x), [5], torch.tensor(scale), torch.tensor(shift))
    assert_close(layer_norm(NUMPY, {"scale": scale, "shift": shift}, x), expected.numpy())


def test_every_hidden_layer_is_normalised_and_there_is_no_target_or_value_head(trainer):
    images = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    run = trainer(lambda: Sampler(images, spaces.Discrete(2)), algorithm="PQN")
    run.train()
    names = arrays_of(run.save())
    kernels = {name.removesuffix("kernel") for name in names if name.startswith("weights/") and "kernel" in name}
    assert len(kernels) == 5
    assert {layer for layer in kernels if f"{layer}layer_norm/scale" not in names} == {"weights/policy_head/"}
    assert not any(name.startswith("target/") or "value" in name for name in names)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulum-v1", {}, "PQN needs discrete actions"),
        (Counter, {"rl_module": KnownValue}, "needs LayerNorm in the built-in layers"),
        (Counter, {"value_warmup_timesteps": 100}, "would have no effect without a value head"),
    ],
)
def test_what_it_cannot_do_is_refused(trainer, env, settings, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        trainer(env, algorithm="PQN", **settings)
