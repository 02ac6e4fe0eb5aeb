import json
import math
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from memory_envs import CueRecall

import ray_rl
from ray_rl.core import tree
from ray_rl.storage import checkpoint
from tests.algorithms.quick import reaches
from tests.helpers import Rig, assert_close
from tests.scripted import Counter, CountingCore, KnownValue, Recall, Sampler, Target

EVERY_TERM = {"entropy_coeff": 0.1, "kl_coeff": 0.3, "lr": 1e-2}
VECTOR = spaces.Box(-1, 1, (3,))
MODELS = {
    "mlp": (spaces.Box(-1, 1, (3,)), spaces.Box(-2, 3, (2,)), {}),
    "cnn": (spaces.Box(0, 255, (3, 13, 10), np.uint8), spaces.Discrete(3), {"fcnet_hiddens": [8]}),
    "lstm": (spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), {"use_lstm": True, "lstm_use_prev_action": True}),
    "gru": (spaces.Box(-1, 1, (3,)), spaces.MultiBinary(2), {"core": "gru", "lstm_use_prev_reward": True}),
    "own core": (spaces.Box(-1, 1, (3,)), spaces.Discrete(2), {"core": CountingCore, "fcnet_activation": "elu"}),
}


def rig_for(name, framework):
    observations, actions, model = MODELS[name]
    if name not in ("mlp", "cnn"):
        model = model | {"max_seq_len": 4, "lstm_cell_size": 8}
    return Rig(lambda: Sampler(observations, actions), framework=framework, model=model, **EVERY_TERM)


def disturbed(weights):
    """Weights other than those that sampled, so that ratios are clipped and the KL is not 0."""
    rng = np.random.default_rng(0)
    return {name: (w + 0.1 * rng.standard_normal(w.shape)).astype(np.float32) for name, w in weights.items()}


@pytest.mark.parametrize(("cap", "vf_loss"), [(None, 2.5), (2.0, 1.5)])
def test_the_loss_worked_out_on_paper(framework, cap, vf_loss):
    # The policy is (0.5, 0.5) and V is 10. The sampling policy was (0.25, 0.75), so the ratios are 2 and 2/3.
    rig = Rig(Counter, rl_module=KnownValue, framework=framework, vf_clip_param=cap, **EVERY_TERM)
    old = np.log(np.array([0.25, 0.75], np.float32))
    batch = {
        "inputs": {"obs": {"obs": np.ones((1, 3, 1), np.float32)}},
        "action": np.array([[0, 1, 0]]),
        "logp": old[[[0, 1, 0]]],
        "action_dist_inputs": np.tile(old, (1, 3, 1)),
        "advantage": np.array([[1, 3, 1000]], np.float32),
        "value_target": np.array([[11, 8, 1000]], np.float32),
        "valid": np.array([[True, True, False]]),
        "first": np.zeros((1, 3), bool),
        "state": {},
    }
    policy_loss = -(1.2 * 1 + 2 / 3 * 3) / 2  # the first ratio is clipped; the second is the smaller unclipped
    kl = 0.25 * math.log(0.25 / 0.5) + 0.75 * math.log(0.75 / 0.5)
    expected = {
        "total_loss": policy_loss + 0.5 * vf_loss - 0.1 * math.log(2) + 0.3 * kl + 5 * (kl - 0.2**2),
        "policy_loss": policy_loss,
        "vf_loss": vf_loss,
        "entropy": math.log(2),
        "mean_kl_loss": kl,
        "clip_fraction": 1.0,
    }
    assert_close(rig.loss_and_gradient(batch)[0], expected, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_torch_and_tensorflow_agree_on_losses_gradients_and_three_steps(name):
    torch, tf = rig_for(name, "torch"), rig_for(name, "tf")
    assert_close(tf.weights(), torch.weights(), 0)
    batch, weights = torch.batch(10), disturbed(torch.weights())
    assert_close(tf.loss_and_gradient(batch, weights), torch.loss_and_gradient(batch, weights))
    reports = [rig.learner.take_gradient_steps([batch] * 3, 0)[0] for rig in (torch, tf)]
    assert_close(reports[1], reports[0])
    assert_close(tf.weights(), torch.weights())


@pytest.mark.parametrize("name", MODELS)
def test_gradients_match_finite_differences(name):
    rig = rig_for(name, "torch")
    batch, weights = rig.batch(10), disturbed(rig.weights())
    _, gradient = rig.loss_and_gradient(batch, weights)
    for key, slope in gradient.items():
        norm = np.linalg.norm(slope)
        step = 2e-3 * slope / norm
        up, down = (rig.loss_and_gradient(batch, weights | {key: weights[key] + s})[0] for s in (step, -step))
        assert (up["total_loss"] - down["total_loss"]) / 4e-3 == pytest.approx(norm, rel=0.05, abs=1e-3), key


@pytest.mark.parametrize("name", ["lstm", "gru", "own core"])
def test_padding_changes_no_loss_and_no_gradient(name, framework):
    rig = rig_for(name, framework)
    whole, weights = rig.batch(4), disturbed(rig.weights())

    def part(steps, lanes):
        return tree.select(whole | {"state": {}}, np.s_[:steps, lanes]) | {"state": tree.select(whole["state"], lanes)}

    padded = tree.apply(np.copy, part(4, [0, 1]))
    for array in tree.leaves(padded | {"state": {}}):
        if array.dtype == np.float32:
            array[2:, 0] = 1000
    padded["valid"][2:, 0] = False
    short, long = rig.loss_and_gradient(part(2, [0]), weights), rig.loss_and_gradient(part(4, [1]), weights)
    assert_close(rig.loss_and_gradient(padded, weights), tree.apply(lambda a, b: (2 * a + 4 * b) / 6, short, long))


@pytest.mark.parametrize(("kl_target", "factor"), [(1e-9, 2.0), (10.0, 0.5)])
def test_the_kl_penalty_follows_its_target(trainer, kl_target, factor):
    run = trainer("CartPole-v1", kl_coeff=0.2, kl_target=kl_target, lr=1e-2)
    coefficients = [run.train()["learners"]["default_policy"]["kl_coeff"] for _ in range(3)]
    assert coefficients == pytest.approx([0.2, 0.2 * factor, 0.2 * factor**2])


def score_after(run, iterations):
    for _ in range(iterations):
        run.train()
    return run.evaluate()["env_runners"]["episode_return_mean"]


LEARNING = {
    "num_envs_per_env_runner": 8,
    "train_batch_size": 256,
    "num_epochs": 5,
    "lr": 5e-3,
    "evaluation_duration": 40,
}


@pytest.mark.parametrize("core", ["lstm", "gru"])
def test_a_recurrent_policy_learns_to_recall(trainer, framework, core):
    run = trainer(Recall, framework=framework, model={"core": core, "max_seq_len": 8, "lstm_cell_size": 16}, **LEARNING)
    assert reaches(run, 1, iterations=15)


@pytest.mark.slow
def test_recurrent_ppo_on_its_defaults_keeps_a_solved_task_solved():
    config = {"env": CueRecall, "env_config": {"cues": 3, "delay": 6}, "model": {"use_lstm": True}, "seed": 2}
    with ray_rl.Trainer(config | {"local_mode": True, "num_env_runners": 0, "evaluation_duration": 30}) as run:
        rounds = [(run.train(), run.evaluate()) for _ in range(20)]
    assert min(evaluation["env_runners"]["episode_return_mean"] for _, evaluation in rounds[5:]) == 1.0
    assert max(result["learners"]["default_policy"]["mean_kl_loss"] for result, _ in rounds) < 0.02


@pytest.mark.parametrize(("changes", "expected"), [({}, 0.0), ({"kl_cutoff_coeff": 2}, 2.0)])
def test_a_run_from_before_the_kl_cutoff_goes_on_without_it(trainer, changes, expected):
    path = Path(trainer(Counter).save("copy")) / "checkpoint.json"
    manifest = json.loads(path.read_text())
    assert manifest["settings"].pop("kl_cutoff_coeff") == 5
    path.write_text(json.dumps(manifest | {"format": 3}))
    again = trainer(Counter, checkpoint=path.parent, **changes).save("again")
    assert checkpoint.read(again).settings["kl_cutoff_coeff"] == expected


def test_a_memoryless_policy_cannot_recall(trainer):
    assert score_after(trainer(Recall, **LEARNING), 15) < 0.75


def test_a_box_action_is_learned_within_its_bounds(trainer, framework):
    assert score_after(trainer(Target, framework=framework, log_std_lr_scale=1, **LEARNING), 25) > -0.4
