"""BatchNorm, dropout and frozen encoders, in torch modules and Keras layers."""

import keras
import numpy as np
import pytest
import torch
from torch import nn

import ray_rl
from ray_rl.backends import get_backend
from ray_rl.core import tree
from ray_rl.core.errors import LearningError
from tests.helpers import Rig, arrays_of, assert_close


def tokenizer(framework):
    if framework == "torch":
        return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Tanh())
    layers = keras.layers
    return keras.Sequential([layers.Dense(8), layers.BatchNormalization(momentum=0.9), layers.Dropout(0.5)])


def pretrained(framework, how):
    encoder = tokenizer(framework)
    if framework == "tf":
        encoder.trainable = False
        return keras.Sequential([encoder, keras.layers.Dense(4)])
    encoder.requires_grad_(False).train(how != "eval")
    return nn.Sequential(encoder, nn.Linear(8, 4))


def means(arrays):
    return {name: array for name, array in arrays.items() if name.endswith("_mean")}


@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "max_seq_len": 4}], ids=["memoryless", "recurrent"])
def test_before_any_update_the_learners_probabilities_are_the_runners(trainer, framework, model):
    run = trainer("CartPole-v1", framework=framework, lr=0, model=model | {"tokenizer": tokenizer(framework)})
    before = means(arrays_of(run.save()))
    for _ in range(3):
        metrics = run.train()["learners"]["default_policy"]
        assert (metrics["clip_fraction"], abs(metrics["mean_kl_loss"]) < 2e-7) == (0, True)
    assert before
    assert all((array != before[name]).any() for name, array in means(arrays_of(run.save())).items())


def test_dropout_between_an_lstms_layers_is_off_on_policy():
    rig = Rig("CartPole-v1", model={"core": nn.LSTM(64, 8, num_layers=2, dropout=0.9)})
    assert abs(rig.learner.take_gradient_steps([rig.batch(30)], 0)[0]["mean_kl_loss"]) < 2e-7


@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "max_seq_len": 4}], ids=["memoryless", "recurrent"])
def test_with_replay_only_the_differentiated_pass_is_in_training_mode(model):
    calls = []

    class Spy(nn.Linear):
        def forward(self, obs):
            calls.append((self.training, self.weight.requires_grad and torch.is_grad_enabled()))
            return super().forward(obs)

    rig = Rig("CartPole-v1", algorithm="DQN", burn_in_len=2 * bool(model), model=model | {"tokenizer": Spy(4, 8)})
    batch = rig.batch(30)
    calls.clear()
    rig.learner.take_gradient_steps([batch], 0)
    assert (len(calls) > 2, calls.count((True, True)), set(calls)) == (True, 1, {(True, True), (False, False)})


def test_the_target_network_has_its_own_statistics_which_move_only_with_it(framework):
    config = {"algorithm": "DQN", "framework": framework, "target_network_update_freq": 12}  # 3 gradient steps
    rig, restored = (Rig("CartPole-v1", **config, model={"tokenizer": tokenizer(framework)}) for _ in range(2))
    batch = rig.batch(30)

    def target_q(rig):
        target, arrays = tree.apply(rig.ops.asarray, (tree.unflatten(rig.weights("target")), batch))
        with rig.learner.network.mode("target"):
            outputs = rig.learner.network.sequences(target, arrays["inputs"], arrays["state"], arrays["first"])
        return rig.ops.to_numpy(outputs["action_dist_inputs"])

    before = target_q(rig)
    rig.learner.take_gradient_steps([batch] * 2, 0)
    restored.learner.set_state(rig.learner.get_state())
    assert_close([target_q(rig), target_q(restored)], [before] * 2, 0)
    assert any(mean.any() for mean in means(rig.weights("buffers")).values())
    rig.learner.take_gradient_steps([batch], 0)
    assert_close(means(rig.learner.network.buffers(target=True)), means(rig.weights("buffers")), 1e-7)


def test_a_dropped_update_leaves_the_statistics_as_they_were():
    rig = Rig("CartPole-v1", algorithm="DQN", model={"tokenizer": tokenizer("torch")})
    batch, before = rig.batch(30), rig.weights("buffers")
    batch["inputs"]["obs"]["obs"][:] = np.nan
    with pytest.raises(LearningError):
        rig.learner.learn([batch], 0, np.random.default_rng(0))
    assert_close(rig.weights("buffers"), before, 0)


@pytest.mark.parametrize(("framework", "how"), [("torch", "eval"), ("torch", "frozen"), ("tf", "frozen")])
@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_a_frozen_encoder_never_changes(trainer, framework, how, algorithm):
    model = {"tokenizer": pretrained(framework, how), "head_fcnet_hiddens": [4]}
    run = trainer("CartPole-v1", framework=framework, algorithm=algorithm, model=model)
    before = arrays_of(run.save())
    run.train(), run.train()
    after = arrays_of(run.save())
    frozen = [name for name in before if name.startswith("buffers/") and "seed" not in name]
    assert len(frozen) >= 12
    assert_close(*({name: side[name] for name in frozen} for side in (after, before)), 0)
    assert any((after[name] != before[name]).any() for name in before if name.startswith("weights/") and "tok" in name)


class AlwaysDropping(nn.Linear):
    def forward(self, obs):
        return nn.functional.dropout(super().forward(obs))


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (AlwaysDropping(4, 32), "for the same inputs differ from call to call"),
        (nn.BatchNorm1d(4, track_running_stats=False), "depend on the other envs in the batch"),
    ],
)
def test_a_part_that_the_learner_could_not_repeat_is_refused(trainer, part, message):
    with pytest.raises(ray_rl.ConfigError, match=message):
        trainer("CartPole-v1", model={"tokenizer": part})


def test_a_part_that_is_always_noisy_is_fine_with_replay(trainer):
    assert trainer("CartPole-v1", algorithm="DQN", model={"tokenizer": AlwaysDropping(4, 32)}).train()


def test_a_stored_policy_that_the_learner_cannot_repeat_goes_on_with_a_warning(trainer, caplog):
    path = trainer("CartPole-v1", model={"tokenizer": nn.Linear(4, 32)}).save()
    assert trainer(checkpoint=path, model={"tokenizer": AlwaysDropping(4, 32)}).train()["training_iteration"] == 1
    assert "differ from call to call" in caplog.text


def test_running_statistics_take_as_many_steps_as_the_weights(trainer):
    run = trainer("CartPole-v1", model={"tokenizer": tokenizer("torch")}, minibatch_size=16, num_epochs=3)
    run.train()
    assert {int(array) for name, array in arrays_of(run.save()).items() if name.endswith("tracked")} == {12}


class Unaware(keras.layers.Layer):
    """Its `call` takes no `training`."""

    def __init__(self):
        super().__init__()
        self.frozen, self.norm = tokenizer("tf"), keras.layers.BatchNormalization(momentum=0.0)
        self.frozen.trainable = False

    def call(self, obs):
        return self.norm(self.frozen(obs))


def test_keras_hands_the_mode_to_inner_layers_but_not_to_frozen_ones():
    obs = np.ones((64, 4), np.float32)
    part = get_backend("tf").native_tokenizer(Unaware(), obs)
    part.mode = "train"
    part(part.weights(), obs)
    *_, variance = part.buffers().values()
    assert_close(variance, np.zeros(8), 1e-6)  # it began at 1, and dropout would give the equal rows a spread
