import numpy as np
import pytest
import torch

from ray_rl import RecurrentCore, Spec, SpecError
from ray_rl.core import tree
from ray_rl.modules.cores.gated import GRU, LSTM
from ray_rl.modules.layers.stacks import fold_time, unfold_time
from tests.helpers import assert_close
from tests.scripted import CountingCore


def setup(cls, steps=6, batch=4):
    """A core with random weights, biases included, and random inputs and state."""
    rng, core = np.random.default_rng(0), cls(3, 5)

    def normal(*shape):
        return rng.standard_normal(shape).astype(np.float32)

    weights = tree.apply(lambda w: 0.5 * normal(*w.shape), core.init_weights(rng))
    return core, weights, normal(steps, batch, 3), tree.apply(lambda s: normal(batch, *s.shape), core.initial_state())


def run(ops, method, *arrays):
    return tree.apply(ops.to_numpy, method(ops, *tree.apply(ops.asarray, arrays)))


def torch_reference(core, weights):
    module = (torch.nn.LSTM if isinstance(core, LSTM) else torch.nn.GRU)(3, 5)
    recurrent_bias = np.zeros_like(weights["bias"])
    recurrent_bias[-5:] = weights.get("recurrent_bias", 0)
    values = (weights["kernel"].T, weights["recurrent"].T, weights["bias"], recurrent_bias)
    module.load_state_dict(dict(zip(module.state_dict(), map(torch.tensor, values), strict=True)))
    return module.requires_grad_(False)


@pytest.mark.parametrize("cls", [LSTM, GRU])
def test_a_core_matches_torchs_own_module_run_episode_by_episode(ops, cls):
    core, weights, x, state = setup(cls)
    first = np.zeros((6, 4), bool)
    first[0, 1] = first[2, 2] = first[3, 2] = first[5, 2] = True
    first[:, 3] = True
    module, expected = torch_reference(core, weights), np.zeros((6, 4, 5))
    for lane in range(4):
        cuts = sorted({0, *np.flatnonzero(first[:, lane])})
        for start, end in zip(cuts, [*cuts[1:], 6], strict=True):
            carried = tuple(torch.tensor(value[lane][None] * ~first[start, lane]) for value in state.values())
            expected[start:end, lane] = module(
                torch.tensor(x[start:end, lane]), carried if cls is LSTM else carried[0]
            )[0]
    assert_close(run(ops, core.outputs, weights, x, state, first), expected, 1e-5)
    assert_close(run(ops, core.unroll, weights, x, state, first)[0], expected, 1e-5)


@pytest.mark.parametrize("cls", [LSTM, GRU, CountingCore])
def test_padded_sequences_give_the_outputs_and_final_states_of_a_plain_loop(ops, cls):
    core, weights, x, state = setup(cls, steps=5, batch=2)
    valid = np.arange(5)[:, None] < [2, 5]
    x[~valid] = 1000
    outputs, final = run(ops, core.unroll, weights, x, state, np.zeros((5, 2), bool), valid)
    for lane, length in enumerate([2, 5]):
        own = tree.select(state, [lane])
        for t in range(length):
            output, own = run(ops, core.advance, weights, x[t, [lane]], own)
            assert_close(outputs[t, [lane]], output, 1e-5)
        assert_close(tree.select(final, [lane]), own, 1e-5)


def test_a_reset_goes_back_to_the_cores_own_initial_state(ops):
    class FromSeven(CountingCore):
        def initial_state(self):
            return {"n": np.full(1, 7, np.float32)}

    core, weights, x, state = setup(FromSeven, steps=3, batch=1)
    assert run(ops, core.unroll, weights, x, state, np.array([[False], [True], [False]]))[1]["n"] == 9


def test_a_wrong_state_names_the_part_the_key_and_both_shapes(ops):
    core = LSTM(8, 64)
    weights, state = core.init_weights(np.random.default_rng(0)), np.zeros((32, 64), np.float32)
    x = np.zeros((32, 8), np.float32)
    run(ops, core.advance, weights, x, {"h": state, "c": state})
    with pytest.raises(SpecError) as raised:
        run(ops, core.advance, weights, x, {"h": np.zeros((32, 128), np.float32), "c": state})
    assert str(raised.value) == "LSTM state 'h' should be float32 [b=32, hidden=64] but is float32 [32, 128]."


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (lambda h: h, r"Bad.step should return \(output, state\)"),
        (lambda h: (h, h), r"Bad next state should be a dict with \['h'\]"),
        (lambda h: (h, {"g": h}), r"should have the keys \['h'\] but has \['g'\]"),
        (lambda h: (h[:, :2], {"h": h}), r"Bad output should be float32 \[b=4, hidden=5\] but is float32 \[4, 2\]"),
        (lambda h: (h, {"h": h > 0}), r"next state 'h' should be float32 .* but is bool"),
    ],
)
def test_what_a_step_returns_is_checked_alone_and_in_sequences(ops, returned, message):
    class Bad(RecurrentCore):
        def step(self, ops, weights, x, state):
            return returned(state["h"])

    core, weights, x, state = setup(Bad)
    with pytest.raises(SpecError, match=message):
        run(ops, core.advance, weights, x[0], state)
    with pytest.raises(SpecError, match=message):
        run(ops, core.unroll, weights, x, state, np.zeros((6, 4), bool))


def test_each_distinct_signature_is_checked_once(ops, monkeypatch):
    core, weights, x, state = setup(GRU)
    checked, check = [], Spec.check
    monkeypatch.setattr(Spec, "check", lambda *args: checked.append(check(*args)))
    counts = []
    for lanes in (4, 4, 2):
        run(ops, core.advance, weights, x[0, :lanes], tree.select(state, slice(lanes)))
        counts.append(len(checked))
    assert counts == [4, 4, 8]


def test_folding_needs_no_specs_and_keeps_time_major_order(ops):
    arrays = {"a": np.arange(24).reshape(2, 3, 4), "b": (np.arange(6).reshape(2, 3),)}
    folded = run(ops, fold_time, arrays)
    assert folded["b"][0].tolist() == [0, 1, 2, 3, 4, 5]
    assert_close(run(ops, lambda ops, x: unfold_time(ops, x, 2), folded), arrays, 0)
