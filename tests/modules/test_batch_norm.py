"""Batch renormalisation, and its statistics as weights."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import ray_rl
from ray_rl.backends import NUMPY
from ray_rl.core import tree
from ray_rl.modules.layers.batch_norm import BatchRenorm
from tests.helpers import Rig, arrays_of, assert_close
from tests.scripted import Sampler

X = np.random.default_rng(0).normal([1, 40], [2, 10], (16, 2)).astype(np.float32)


def normalised(ops, mode, renorm):
    norm = BatchRenorm()
    norm.mode = mode
    norm.begin(ops.asarray(np.float32(renorm)))
    return ops.to_numpy(norm.forward(ops, *tree.apply(ops.asarray, (norm.init_weights(2), X))))


def test_without_the_correction_it_is_torchs_batch_normalisation(ops):
    assert_close(normalised(ops, "train", 0), torch.nn.BatchNorm1d(2, eps=1e-3)(torch.tensor(X)).detach().numpy())


def test_with_it_training_gives_what_acting_does_up_to_a_factor_of_3_and_a_shift_of_5(ops):
    trained = normalised(ops, "train", 1)
    assert_close(trained[:, 0], normalised(NUMPY, "eval", 1)[:, 0])
    assert (trained[:, 1].mean(), trained[:, 1].std()) == pytest.approx((5, 3), 1e-3)


def far_off():
    return Sampler(spaces.Box(99, 101, (1,)), spaces.Box(-1, 1, (1,)))


def test_running_statistics_move_a_hundredth_of_the_way_in_each_update_of_their_network(framework):
    settings = {"model": {"fcnet_hiddens": []}, "grad_clip": 1e-3, "l2_reg": 0.1}  # which are not for statistics
    rig = Rig(far_off, algorithm="CrossQ", framework=framework, **settings)
    batch = rig.batch(20)
    rig.learner.take_gradient_steps([batch] * 6, 0)
    now, later = (batch[key]["obs"]["obs"] for key in ("inputs", "next_inputs"))
    for name, seen, updates in (("critic/q1", np.stack([now, later]), 6), ("actor/policy_head", now, 2)):
        share, running = 1 - 0.99**updates, tree.unflatten(rig.weights(f"weights/{name}/norm/@running"))
        assert running["mean"][0] == pytest.approx(share * seen.mean(), 1e-4)
        assert running["var"][0] == pytest.approx(1 + share * (seen.var() - 1), 1e-4)


def test_crossq_has_no_target_network_and_its_statistics_can_be_set_like_any_weight(trainer):
    run = trainer(far_off, algorithm="CrossQ")
    assert "num_target_updates_lifetime" not in run.train()["learners"]["default_policy"]
    assert not arrays_of(run.save(), "target")
    before = ray_rl.load_policy(run.save()).act([100.0])
    run.set_weights({"default_policy": {"weights/actor/policy_head/0/norm/@running/mean": np.float32([900])}})
    assert ray_rl.load_policy(run.save()).act([100.0]) != before
    with pytest.raises(ray_rl.ConfigError, match="would have no effect without a target network"):
        trainer(far_off, algorithm="CrossQ", tau=0.1)
