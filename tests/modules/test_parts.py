"""Tokenizers, cores and modules of the user's own: portable, torch and Keras."""

import keras
import numpy as np
import pytest
import torch
from custom_parts import Embedding, MinimalGate

import ray_rl
from ray_rl import ConfigError, SpecError
from tests.algorithms.quick import untraced
from tests.helpers import Rig, arrays_of, assert_close
from tests.scripted import Counter, KnownValue, Recall


class TorchNorm(torch.nn.Module):
    def __init__(self, observation_space, width=8):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(observation_space.shape[0])
        self.frozen = torch.nn.Linear(observation_space.shape[0], width).requires_grad_(False)
        self.last = torch.nn.LazyLinear(width)

    def forward(self, obs):
        return torch.nn.functional.dropout(self.last(self.frozen(self.norm(obs))), 0.1, self.training)


class KerasNorm(keras.layers.Layer):
    def __init__(self, width=8):
        super().__init__()
        self.parts = [keras.layers.BatchNormalization(), keras.layers.Dense(width), keras.layers.Dropout(0.1)]

    def call(self, obs, training=False):
        return self.parts[2](self.parts[1](self.parts[0](obs, training=training)), training=training)


class TorchCell(torch.nn.Module):
    def __init__(self, input_size, size):
        super().__init__()
        self.state_size = [size, 3]
        self.linear = torch.nn.Linear(input_size + size + 3, size + 3)

    def forward(self, x, state):
        h, extra = self.linear(torch.cat([x, *state], -1)).tanh().split(self.state_size, -1)
        return h, (h, extra)


def test_portable_parts_train_in_one_framework_go_on_in_the_other_and_act_in_numpy(trainer, framework):
    model = {"tokenizer": Embedding, "tokenizer_config": {"size": 4}, "core": MinimalGate}
    run = trainer(Recall, framework=framework, model=model)
    run.train()
    other = trainer(checkpoint=run.save(), trust_code=True, **untraced("tf" if framework == "torch" else "torch"))
    assert other.train()["training_iteration"] == 2
    assert arrays_of(other.save())["weights/policy/tokenizer/table"].shape == (3, 4)
    assert ray_rl.load_policy(other.save(), model={"tokenizer": Embedding, "core": MinimalGate}).act(0) in (0, 1)


NATIVE = [
    ("torch", {"core": torch.nn.LSTMCell}),
    ("torch", {"core": torch.nn.GRU}),
    ("torch", {"core": torch.nn.LSTM(64, 32, num_layers=2, batch_first=True)}),
    ("torch", {"core": TorchCell}),
    ("torch", {"tokenizer": torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh()), "use_lstm": True}),
    ("tf", {"core": keras.layers.LSTMCell}),
    ("tf", {"core": keras.layers.GRU}),
    ("tf", {"tokenizer": keras.Sequential([keras.layers.Dense(8, "tanh")]), "use_lstm": True}),
]


@pytest.mark.parametrize(("framework", "model"), NATIVE)
def test_a_native_part_learns_and_its_learner_sees_what_its_runner_saw(framework, model):
    rig = Rig("CartPole-v1", framework=framework, model=model | {"max_seq_len": 4}, num_envs_per_env_runner=2)
    before = rig.weights()
    rig.learner.take_gradient_steps([rig.batch(30)], 0)
    assert all((before[name] != after).any() for name, after in rig.weights().items())
    statistics, _ = rig.learner.take_gradient_steps([rig.batch(30)], 0)
    assert statistics["mean_kl_loss"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("framework", "tokenizer", "mean"), [("torch", TorchNorm, "running_mean"), ("tf", KerasNorm, "moving_mean")]
)
def test_a_native_parts_buffers_travel_with_its_weights(trainer, framework, tokenizer, mean):
    settings = {"framework": framework, "model": {"tokenizer": tokenizer}, "env_config": {"offset": 50}}
    run, twin = trainer(Counter, **settings), trainer(Counter, **settings)
    run.train(), twin.train()
    saved = arrays_of(path := run.save())
    assert_close(arrays_of(twin.save()), saved, 0)  # the seed covers its initial weights and its dropout
    (name,) = [name for name in saved if name.startswith("buffers/policy") and name.endswith(mean)]
    assert saved[name][0] > 0.5
    assert_close(arrays_of(trainer(checkpoint=path, trust_code=True).save()), saved, 0)
    acting = ray_rl.load_policy(path, trust_code=True)
    acting.act(np.array([50.0]))
    assert acting._policy.network.buffers()[name.removeprefix("buffers/")] == saved[name]


def test_a_native_part_refuses_the_other_framework(trainer):
    path = trainer(Counter, model={"tokenizer": TorchNorm}).save()
    with pytest.raises(ConfigError, match=r"model.tokenizer is a torch module, so it runs only with framework 'torch'"):
        trainer(checkpoint=path, framework="tf", trust_code=True)


@pytest.mark.slow
def test_a_native_part_acts_in_ray_actors_as_it_does_locally(trainer):
    runs = [trainer(Counter, model={"tokenizer": TorchNorm}, num_env_runners=1, local_mode=m) for m in (True, False)]
    for run in runs * 2:
        run.train()
    assert_close(arrays_of(runs[1].save()), arrays_of(runs[0].save()), 0)


def test_a_whole_module_with_memory_trains_and_acts(trainer, framework):
    run = trainer(Counter, framework=framework, rl_module=KnownValue, rl_module_config={"memory": True})
    assert run.train()["learners"]["default_policy"]["grad_norm"] > 0
    assert ray_rl.load_policy(run.save(), rl_module=KnownValue).act([0.0]) in (0, 1)


class Loose(MinimalGate):
    def step(self, ops, weights, x, state):
        h = ops.maximum(0.0, super().step(ops, weights, x, state)[0]) / np.sqrt(self.size)
        h = h + ops.asarray(np.linspace(0, 1, self.size))
        return h, {"h": h}


def test_numpy_constants_and_plain_numbers_work_on_every_backend(trainer, framework):
    assert trainer(Recall, framework=framework, model={"core": Loose}).train()["training_iteration"] == 1


def test_a_keras_cell_with_dropout_trains(trainer):
    run = trainer(Recall, framework="tf", model={"core": keras.layers.LSTMCell(8, dropout=0.1)})
    assert run.train()["learners"]["default_policy"]["grad_norm"] > 0


class TooWide(Embedding):
    def forward(self, ops, weights, obs):
        return ops.concat([obs, obs])


class Crashes(Embedding):
    def forward(self, ops, weights, obs):
        return obs @ weights["tabel"]


class TorchOnly(Embedding):
    def forward(self, ops, weights, obs):
        return torch.tanh(obs @ weights["table"])


class ColumnValue(KnownValue):
    def forward_exploration(self, ops, weights, inputs, state):
        outputs, state = super().forward_exploration(ops, weights, {"obs": inputs["obs"][:, :1]}, state)
        return outputs | {"vf_preds": outputs["vf_preds"][:, None]}, state


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"model": {"tokenizer": TooWide}}, SpecError, r"TooWide output should be float32 \[n=3, features=16\] but is"),
        ({"model": {"tokenizer": Crashes}}, ConfigError, r"(?s)Crashes failed.*test_parts.py.*KeyError: 'tabel'"),
        ({"model": {"tokenizer": torch.nn.Linear(5, 8)}}, ConfigError, r"(?s)Linear failed.*cannot be multiplied"),
        (
            {"model": {"tokenizer": torch.nn.Flatten(0)}},
            SpecError,
            r"Flatten output should be float32 \[n=2, features\]",
        ),
        ({"model": {"tokenizer": dict}}, ConfigError, r"should be a subclass of ray_rl.Tokenizer"),
        ({"model": {"tokenizer": TorchOnly}}, ConfigError, r"(?s)TorchOnly failed.*must be Tensor"),
        ({"rl_module": ColumnValue}, SpecError, r"ColumnValue output 'vf_preds' should be float32 \[b=3\] but is"),
    ],
)
def test_a_faulty_part_is_found_before_training(trainer, tmp_path, settings, error, message):
    with pytest.raises(error, match=message):
        trainer(Recall, **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("part", ["tokenizer", "core", "rl_module"])
def test_what_a_users_part_returns_is_checked_in_every_call(part):
    broken = []

    def width(size):
        return size + len(broken)

    class Tokens(ray_rl.Tokenizer):
        output_size = 2

        def forward(self, ops, weights, obs):
            return ops.concat([obs] * width(2))

    class Core(ray_rl.RecurrentCore):
        def step(self, ops, weights, x, state):
            return state["h"], {"h": ops.concat([x[:, :1]] * width(self.size))}

    class Whole(ray_rl.RLModule):
        def init_weights(self, rng):
            return {"unused": np.zeros(1)}

        def forward_exploration(self, ops, weights, inputs, state):
            return {
                "action_dist_inputs": ops.concat([inputs["obs"]] * width(2)),
                "vf_preds": inputs["obs"][:, 0],
            }, state

    settings = {"tokenizer": {"model": {"tokenizer": Tokens}}, "core": {"model": {"core": Core}}}
    rig = Rig(Counter, **settings.get(part, {"rl_module": Whole}))
    rig.fragment(3)
    broken.append(True)
    with pytest.raises(ray_rl.SpecError, match="should be float32"):
        rig.fragment(1)
