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
from tests.algorithms.quick import reaches, untraced
from tests.conftest import small
from tests.helpers import Rig, assert_close
from tests.scripted import Counter, CountingCore, KnownValue, Recall, Sampler, Target

EVERY_TERM = {"entropy_coeff": 0.1, "kl_coeff": 0.3, "lr": 1e-2}
ANNEALED = [[0, 1e-3], [50_000, 3e-4]]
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


def rate_of(result):
    return result["learners"]["default_policy"]["lr"]


def rate_used(run):
    return json.loads((run.run_dir / "run.json").read_text())["used"]["lr"]


def without_the_schedule(folder):
    """Make it one of a release that had no `annealed_lr`."""
    path = Path(folder) / "checkpoint.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    return path.parent


class Remembering(ray_rl.RLModule):
    def init_weights(self, rng):
        return {"pace": np.ones(6)}

    def initial_state(self):
        return {"h": np.zeros(6)}

    def forward_exploration(self, ops, weights, inputs, state):
        h = ops.tanh(state["h"] + weights["pace"])
        return {"action_dist_inputs": h, "vf_preds": h[..., 0]}, {"h": h}


def test_a_recurrent_policy_with_box_actions_has_its_default_rate_annealed(trainer, framework):
    run = trainer(Target, model={"use_lstm": True}, **untraced(framework))
    first, resumed = run.train(), trainer(Target, checkpoint=run.save("copy"))
    assert rate_of(first) == 1e-3
    assert rate_of(resumed.train()) == pytest.approx(1e-3 - 7e-4 * first["num_env_steps_sampled_lifetime"] / 50_000)
    assert rate_used(resumed) == ANNEALED


@pytest.mark.parametrize(
    ("observations", "actions", "settings", "rate"),
    [
        (VECTOR, VECTOR, {}, 3e-4),
        (VECTOR, VECTOR, {"model": {"core": "gru"}}, 3e-4),
        (VECTOR, spaces.Tuple([spaces.Discrete(2), VECTOR]), {}, 3e-4),
        (VECTOR, VECTOR, {"lr": 2e-3}, 2e-3),
        (VECTOR, VECTOR, {"model": {}}, 1e-3),
        (VECTOR, VECTOR, {"model": {}, "rl_module": Remembering}, 1e-3),
        (VECTOR, spaces.Discrete(2), {}, 1e-3),
        (spaces.Box(0, 255, (36, 36, 3), np.uint8), VECTOR, {}, 2.5e-4),
        *((VECTOR, VECTOR, {"algorithm": name}, 1e-3) for name in ("APPO", "A2C", "IMPALA")),
    ],
)
def test_the_rate_late_in_a_run(observations, actions, settings, rate):
    rig = Rig(lambda: Sampler(observations, actions), **{"model": {"use_lstm": True}} | settings)
    assert rig.learner.blank_metrics(200_000)["lr"] == rate


def test_each_policy_has_the_default_rate_of_its_own_model(trainer):
    policies = {"agent_0": {"model": {"use_lstm": True}}, "agent_1": {}, "agent_2": {}}
    teams = {"policies": policies, "policy_mapping_fn": {name: name for name in policies}}
    run = trainer("mpe2.simple_spread_v4:parallel_env", env_config={"continuous_actions": True}, multiagent=teams)
    assert rate_used(run) == {"agent_0": ANNEALED, "agent_1": 1e-3, "agent_2": 1e-3}


@pytest.mark.parametrize("first", [{"algorithm": "APPO"}, {"lr": 1e-4}])
def test_the_default_rate_does_not_depend_on_how_a_checkpoint_was_trained(trainer, first):
    path = trainer(Target, model={"use_lstm": True}, **first).save("copy")
    assert rate_used(trainer(Target, checkpoint=path, algorithm="PPO", lr=None)) == ANNEALED


def test_a_run_from_before_the_schedule_goes_on_without_it_but_a_new_run_from_its_weights_has_it(trainer, tmp_path):
    old = without_the_schedule(trainer(Target, model={"use_lstm": True}).save("copy"))
    resumed = trainer(Target, checkpoint=old)
    assert [rate_of(resumed.train()) for _ in range(2)] == [1e-3, 1e-3]
    assert rate_of(trainer(Target, checkpoint=resumed.save("again")).train()) == 1e-3
    with ray_rl.Trainer(small({"env": Target, "checkpoint": old, "run_dir": tmp_path / "new"})) as new:
        assert rate_used(new) == rate_used(trainer(Target, checkpoint=new.save())) == ANNEALED


def test_an_old_policy_that_a_new_run_freezes_has_the_schedule_once_it_is_trained(trainer):
    env, model = "mpe2.simple_spread_v4:parallel_env", {"use_lstm": True}
    settings = {"env_config": {"continuous_actions": True}, "model": model}
    old = without_the_schedule(trainer(env, **settings).save("old"))
    policies = {"new": {}, "old": {"checkpoint": str(old), "policy_id": "default_policy"}}
    mapping = {"agent_0": "new", "agent_1": "old", "agent_2": "old"}
    teams = {"policies": policies, "policy_mapping_fn": mapping, "policies_to_train": ["new"]}
    frozen = trainer(env, multiagent=teams, **settings).save("frozen")
    assert rate_used(trainer(env, checkpoint=frozen, multiagent={"policies_to_train": ["new", "old"]})) == ANNEALED


def test_a_memoryless_policy_cannot_recall(trainer):
    assert score_after(trainer(Recall, **LEARNING), 15) < 0.75


def test_a_box_action_is_learned_within_its_bounds(trainer, framework):
    assert score_after(trainer(Target, framework=framework, **LEARNING), 25) > -0.4
