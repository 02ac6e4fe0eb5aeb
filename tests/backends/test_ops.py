import gc

import numpy as np
import pytest
import torch

from ray_rl import ConfigError
from ray_rl.backends import get_backend
from ray_rl.core import tree
from tests.helpers import assert_close, python

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("tanh", np.tanh),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("softplus", lambda x: np.log1p(np.exp(x))),
        ("relu", lambda x: x * (x > 0)),
        ("log_softmax", lambda x: x - np.log(np.exp(x).sum(-1, keepdims=True))),
    ],
)
def test_elementwise_operations_hold_for_small_and_huge_values(ops, name, reference):
    x = normal(128, 128) * np.float32(10) ** RNG.integers(-3, 3, (128, 1)).astype(np.float32)
    np.testing.assert_allclose(ops.to_numpy(getattr(ops, name)(ops.asarray(x))), reference(x.astype(float)), 1e-5, 1e-6)


@pytest.mark.parametrize(("same", "padding"), [(False, (0, 0, 0, 0)), (True, (1, 1, 1, 2))])
def test_convolution_matches_torchs_own_layer(ops, same, padding):
    x, kernel, bias = normal(2, 9, 7, 3), normal(4, 3, 3, 5), normal(5)
    padded = torch.nn.functional.pad(torch.tensor(x).permute(0, 3, 1, 2), padding)
    expected = torch.conv2d(padded, torch.tensor(kernel).permute(3, 2, 0, 1), torch.tensor(bias), (2, 1))
    actual = ops.conv2d(*map(ops.asarray, (x, kernel, bias)), (2, 1), same)
    assert_close(ops.to_numpy(actual), expected.permute(0, 2, 3, 1).numpy())


@pytest.mark.parametrize("length", [1, 5])
def test_a_compiled_scan_is_a_loop(ops, length):
    def running_sum(xs):
        return ops.scan(lambda total, x: (total + x["a"], {"before": total}), ops.zeros_like(xs[0]), {"a": xs})

    xs = normal(length, 3)
    total, ys = tree.apply(ops.to_numpy, ops.compile(running_sum, small=True)(ops.asarray(xs)))
    assert_close((total, ys), (xs.sum(0), {"before": xs.cumsum(0) - xs}))


def test_a_read_only_array_is_accepted(ops):
    x = normal(3)
    x.flags.writeable = False
    np.testing.assert_array_equal(ops.to_numpy(ops.asarray(x)), x)


def test_a_missing_framework_is_named_with_its_remedy(monkeypatch, trainer):
    monkeypatch.setattr("ray_rl.backends.find_spec", lambda name: None)
    with pytest.raises(ConfigError, match="needs tensorflow, which is not installed: pip install tensorflow"):
        trainer("CartPole-v1", framework="tf")


@pytest.mark.slow
def test_tensorflow_trains_after_rllib_has_switched_it_to_version_1():
    script = """
        import ray.rllib, tensorflow, ray_rl
        assert not tensorflow.executing_eagerly()
        config = {"env": "CartPole-v1", "framework": "tf", "local_mode": True, "model": {"use_lstm": True}}
        with ray_rl.Trainer(config | {"train_batch_size": 64}) as trainer:
            print(trainer.train()["training_iteration"])
    """
    assert python(script).split()[-1] == "1"


@pytest.mark.parametrize("channels", [(1, 1), (2, 1), (1, 2)])
def test_a_convolution_of_one_image_and_one_channel_has_a_gradient(framework, channels):
    ops, (inputs, outputs) = get_backend(framework), channels
    x, bias = ops.asarray(np.ones((1, 5, 4, inputs))), ops.asarray(normal(outputs))
    kernel = ops.asarray(normal(2, 2, inputs, outputs))
    gradient, _ = ops.gradient(lambda kernel: (ops.sum(ops.conv2d(x, kernel, bias, (1, 1))), {}), kernel)
    assert (ops.to_numpy(gradient) == 4 * 3).all()


@pytest.mark.parametrize("collecting", [True, False])
def test_loading_a_framework_leaves_the_garbage_collector_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        get_backend("torch")
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
