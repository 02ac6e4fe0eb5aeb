"""Each framework's fast loop against the plain one, which runs every step as it is written."""

from contextlib import ExitStack
from dataclasses import replace
from types import ModuleType

import numpy as np
import pytest
import torch
from gymnasium import spaces

import ray_rl
from ray_rl.algorithms.ppo import PPO
from ray_rl.backends import get_backend
from ray_rl.backends.base import UpdateLoop
from ray_rl.backends.numpy.threads import _blas
from ray_rl.backends.torch import kernels
from ray_rl.backends.torch.loop import CompiledLoop
from ray_rl.core import tree
from ray_rl.core.errors import warn_once
from ray_rl.learners import learner
from tests.backends import holders
from tests.helpers import Rig, assert_close
from tests.scripted import Sampler

VECTOR, BOX, CHOICE = spaces.Box(-1, 1, (3,)), spaces.Box(0, 4, (2,)), spaces.Discrete(3)
MIXED = spaces.Dict(image=spaces.Box(0, 255, (12, 12, 2), np.uint8), choice=CHOICE, flags=spaces.MultiBinary(2))
MEMORY = {"lstm_cell_size": 8, "max_seq_len": 4, "lstm_use_prev_action": True}
REPLAY = {"train_batch_size": 16, "n_step": 2}
CASES = {
    "ppo": (VECTOR, CHOICE, {"kl_coeff": 0.2, "entropy_coeff": 0.1, "vf_clip_param": 1.0}),
    "ppo lstm": (VECTOR, BOX, {"model": MEMORY | {"core": "lstm"}}),
    "appo gru": (VECTOR, spaces.MultiBinary(2), {"algorithm": "APPO", "model": MEMORY | {"core": "gru"}}),
    "ppo images": (MIXED, spaces.MultiDiscrete([2, 3]), {"model": {"fcnet_activation": "elu"}}),
    "dqn burn-in": (
        VECTOR,
        CHOICE,
        REPLAY | {"algorithm": "DQN", "burn_in_len": 2, "model": MEMORY | {"core": "lstm"}},
    ),
    "dqn hard target": (
        VECTOR,
        CHOICE,
        REPLAY | {"algorithm": "DQN", "tau": 1, "target_network_update_freq": 2, "training_intensity": 16},
    ),
    "td3": (VECTOR, BOX, REPLAY | {"algorithm": "TD3", "grad_clip": 0.1}),
    "sac": (VECTOR, BOX, REPLAY | {"algorithm": "SAC"}),
    "sac discrete lstm": (VECTOR, CHOICE, REPLAY | {"algorithm": "SAC", "model": MEMORY | {"core": "lstm"}}),
}


def rig_for(case, **changes):
    observations, actions, settings = CASES[case]
    settings = tree.merge({"model": {"fcnet_hiddens": [8]}, "num_envs_per_env_runner": 4}, settings | changes)
    return Rig(lambda: Sampler(observations, actions), **settings)


def make_plain(rig):
    rig.learner._run_steps = UpdateLoop(rig.ops, rig.learner._gradient_step)
    return rig


def assert_same_updates(rig, reference):
    """The batches all differ, so a value that a program took for a constant would show."""
    batches = [reference.batch(8) for _ in range(6)]
    for some in (batches[:4], batches[4:]):
        (report, errors), expected = (
            rig.learner.take_gradient_steps(some, 0),
            reference.learner.take_gradient_steps(some, 0),
        )
        assert_close((report, tuple(errors)), (expected[0], tuple(expected[1])), 2e-5)
    assert_close(rig.learner.get_state().arrays, reference.learner.get_state().arrays, 2e-5)


@pytest.mark.parametrize("case", CASES)
def test_the_fast_loop_gives_the_plain_loops_numbers(case, framework):
    rig = rig_for(case, framework=framework)
    assert_same_updates(rig, make_plain(rig_for(case, framework=framework)))
    assert type(loop := rig.learner._run_steps) is not UpdateLoop
    assert framework != "torch" or all(loop.programs.values())


def test_products_by_onednn_give_the_plain_loops_numbers(monkeypatch):
    monkeypatch.setattr(kernels, "_is_amd", lambda: True)
    monkeypatch.setattr(kernels, "_onednn_is_wide", torch.backends.mkldnn.is_available)
    monkeypatch.setattr(kernels, "_LARGE_PRODUCT", 1)
    monkeypatch.setattr(kernels, "_NARROWEST", 2)
    rig = rig_for("sac discrete lstm")
    assert_same_updates(rig, make_plain(rig_for("sac discrete lstm")))
    programs = rig.learner._run_steps.programs.values()  # with the actor's update, and without it
    used = [any(call.func is kernels._onednn_product for call in program.calls) for program in programs]
    assert used == [torch.backends.mkldnn.is_available()] * 2


LAYOUTS = {
    "strided": lambda x: torch.stack([x, -x], -1)[..., 0],
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "expanded": lambda x: x[:1].expand(x.shape),
}


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("operand", ["left", "weight", "bias"])
def test_a_product_by_onednn_is_right_for_any_layout_in_memory(operand, layout):
    shapes, random = {"left": (5, 4), "weight": (3, 4), "bias": (3,)}, torch.Generator().manual_seed(0)
    given = {name: torch.randn(shape, generator=random) for name, shape in shapes.items()}
    given[operand], target = LAYOUTS[layout](given[operand]), torch.empty(5, 3)
    kernels._onednn_product(target, **given)
    torch.testing.assert_close(target, given["left"] @ given["weight"].T + given["bias"])


def test_numpy_gets_its_threads_back_after_limits_that_overlap_as_in_two_python_threads():
    blas, first, second = _blas(), ExitStack(), ExitStack()

    def counts():
        return {each["num_threads"] for each in blas.info()}

    with blas.limit(limits=2):
        for holder in (first, second):
            holder.enter_context(get_backend("numpy").threads(1))
        first.close()
        meanwhile = counts()
        second.close()
        assert (meanwhile, counts()) == ({1}, {2})


def kernels_used(rig):
    return {call.func for program in rig.learner._run_steps.programs.values() for call in program.calls}


@pytest.mark.parametrize("amd", [True, False])
@pytest.mark.parametrize("case", ["ppo lstm", "sac discrete lstm"])
def test_products_give_the_plain_loops_numbers_whoever_made_the_processor(monkeypatch, case, amd):
    monkeypatch.setattr(kernels, "_is_amd", lambda: amd)
    rig = rig_for(case)
    assert_same_updates(rig, make_plain(rig_for(case)))
    assert (kernels._add_numpy_product in kernels_used(rig)) == amd


def test_an_update_that_may_use_several_threads_leaves_its_products_to_torch_even_while_it_has_one(monkeypatch):
    monkeypatch.setattr(kernels, "_is_amd", lambda: True)
    monkeypatch.setattr(learner, "_WORK_FOR_A_THREAD", 1)
    rig = rig_for("ppo lstm")
    rig.learner.max_threads = 1
    rig.learner.take_gradient_steps([rig.batch(8)], 0)
    assert kernels._add_numpy_product not in kernels_used(rig)


def test_numpy_has_one_thread_for_the_products_of_a_small_update(monkeypatch):
    blas, counts, product = _blas(), set(), kernels._numpy_product

    def counted(*arrays):
        counts.update(each["num_threads"] for each in blas.info())
        product(*arrays)

    monkeypatch.setattr(kernels, "_is_amd", lambda: True)
    monkeypatch.setattr(kernels, "_numpy_product", counted)
    rig = rig_for("ppo")
    with blas.limit(limits=2):
        rig.learner.take_gradient_steps([rig.batch(8)] * 2, 0)
        assert (counts, {each["num_threads"] for each in blas.info()}) == ({1}, {2})


def test_the_cheaper_kernels_for_wide_layers_give_the_plain_loops_numbers(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(kernels, "_is_amd", lambda: False)
    wide = {"model": {"fcnet_hiddens": [160, 32]}}
    rig = rig_for("ppo", **wide)
    assert_same_updates(rig, make_plain(rig_for("ppo", **wide)))
    assert {kernels._tanh_by_sigmoid, kernels._numpy_product, np.multiply} <= kernels_used(rig)


def running_total(ops):
    def step(carry, arrays, scale):
        total = carry["total"] + scale * ops.sum(ops.where(arrays["use"], arrays["x"], 0.0))
        return carry | {"total": total}, (carry["total"], ops.sum(arrays["n"]))

    return step


def calls(widths, scales):
    rng = np.random.default_rng(0)
    return [
        ({"x": rng.standard_normal(n), "use": rng.random(n) < 0.5, "n": np.full(n, 2**40 + 1)}, scale)
        for n, scale in zip(widths, scales, strict=True)
    ]


@pytest.mark.parametrize("small", [True, False])
def test_a_loop_keeps_its_calls_in_order_whatever_their_shapes_and_options(framework, small):
    ops, given = get_backend(framework), calls([3] * 70 + [5, 3, 3], [1.0] * 72 + [2.0])
    start = tree.apply(ops.asarray, {"total": np.ones(()), "idle": np.ones(2)})
    carry, outputs = ops.loop(running_total(ops), small=small, compilable=True)(start, iter(given))
    totals = np.cumsum([1, *(scale * arrays["x"][arrays["use"]].sum() for arrays, scale in given)])
    assert_close(np.array([output[0] for output in outputs]), totals[:-1])
    assert [output[1] for output in outputs] == [arrays["n"].sum() for arrays, _ in given]
    assert_close(tree.apply(ops.to_numpy, carry), {"total": totals[-1], "idle": np.ones(2)})


def test_an_interrupted_loop_changes_no_carry_and_can_go_on_from_any(framework):
    ops, given = get_backend(framework), calls([3] * 4, [1.0] * 4)
    loop, start = ops.loop(running_total(ops), small=True, compilable=True), {"total": ops.asarray(np.zeros(()))}

    def interrupted():
        yield from given
        raise KeyboardInterrupt

    middle = loop(start, given)[0]
    once = float(middle["total"])
    with pytest.raises(KeyboardInterrupt):
        loop(middle, interrupted())
    totals = [loop(carry, given)[0]["total"] for carry in (middle, start)]
    assert list(map(float, [start["total"], middle["total"], *totals])) == pytest.approx([0, once, 2 * once, once])


def changes_constants_in_place(x):
    total = torch.tensor([1.0, 2.0]).add_(x)
    return total + torch.ones(2).mul_(x)


def reads_a_value_through_two_views(x):
    y = x.repeat(2).view(2, 2) * 1
    return (y + y.T)[0] + (y[0] * 3).cumsum(0)


def reads_a_value_after_its_copy_has_changed(x):
    y = x * 2
    return y.clone().add_(1) * y


@pytest.mark.parametrize(
    "fn", [changes_constants_in_place, reads_a_value_through_two_views, reads_a_value_after_its_copy_has_changed]
)
def test_a_program_that_reuses_memory_spoils_nothing(fn):
    ops, xs = get_backend("torch"), np.random.default_rng(0).standard_normal((3, 2))
    loop = CompiledLoop(ops, lambda carry, x, _: (carry, fn(x)))
    outputs = loop(torch.zeros(1), [(x, None) for x in xs])[1]
    assert_close(np.array(outputs), np.array([fn(ops.asarray(x)).numpy() for x in xs]))
    assert all(loop.programs.values())


def test_a_step_that_cannot_be_compiled_runs_as_written_and_says_so(caplog):
    loop = CompiledLoop(get_backend("torch"), lambda carry, x, _: (carry + x if x > 0 else carry, x))
    assert loop(torch.zeros(()), [(np.array(x), None) for x in (1.0, -5.0, 2.0)])[0] == 3
    assert caplog.text.count("uncompiled") == 1


def test_under_torch_a_users_code_runs_in_every_update():
    class Watched(ray_rl.Tokenizer):
        output_size, passes = 3, 0

        def forward(self, ops, weights, obs):
            Watched.passes += 1
            return obs

    rig = Rig(lambda: Sampler(VECTOR, CHOICE), model={"tokenizer": Watched, "vf_share_layers": True})
    batch, Watched.passes = rig.batch(4), 0
    rig.learner.take_gradient_steps([batch] * 5, 0)
    assert Watched.passes == 5


def test_a_batch_may_hold_a_plain_number(framework):
    ops = get_backend(framework)
    loop = ops.loop(lambda carry, arrays, _: (carry + arrays["x"], carry), small=True, compilable=False)
    assert float(loop(ops.asarray(np.zeros(())), [({"x": 0.5}, None)] * 3)[0]) == 1.5


def test_programs_share_their_working_memory():
    rig = rig_for("dqn hard target")
    batch, loop, sizes = rig.batch(8), rig.learner._run_steps, []
    for _ in range(2):  # the target moves in the second
        rig.learner.take_gradient_steps([batch], 0)
        sizes.append(sum(place.nbytes() for places in loop._spare.values() for place in places))
    assert len(loop.programs) == 2
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("factor", [0.0, 0.8])
def test_a_program_whose_step_is_wrong_by_less_than_the_learning_rate_is_caught(monkeypatch, caplog, factor):
    from ray_rl.backends.torch import program

    def wrong(kernel, one_thread):
        if kernel.name == "_fused_adam_":
            kernel = replace(kernel, kwargs=kernel.kwargs | {"lr": kernel.kwargs["lr"] * factor})
        return bind(kernel, one_thread)

    bind, rig = program.bind, Rig("CartPole-v1", lr=1e-4)
    monkeypatch.setattr(program, "bind", wrong)
    rig.learner.take_gradient_steps([rig.batch(30)], 0)
    assert "its compiled form gave other numbers" in caplog.text


def test_compile_updates_false_runs_the_same_steps_uncompiled(framework):
    compiled, plain = (Rig("CartPole-v1", framework=framework, compile_updates=on) for on in (True, False))
    for rig in (compiled, plain):
        rig.learner.take_gradient_steps([rig.batch(30)] * 2, 0)
    assert type(plain.learner._run_steps) is UpdateLoop is not type(compiled.learner._run_steps)
    assert_close(plain.weights(), compiled.weights())


SCHEDULE = {"gain": 1.0}


class Own(ray_rl.RecurrentCore):
    def __init__(self, input_size, size, habit=None):
        super().__init__(input_size, size)
        self.habit, self.calls = habit, 0

    def init_weights(self, rng):
        return {"kernel": rng.normal(scale=0.2, size=(self.input_size + self.size, self.size))}

    def step(self, ops, weights, x, state):
        h = ops.tanh(ops.concat([x, state["h"]]) @ weights["kernel"]) * SCHEDULE["gain"]
        if self.habit == "counts":
            self.calls += 1
        elif self.habit == "branches" and float(ops.sum(ops.stop_gradient(h))) > 1e9:
            h = -h
        elif self.habit == "converts" and ops.training:
            h = h + 0 * float(ops.to_numpy(h).sum())
        elif self.habit == "peeks" and ops.training:  # behind the compiler's back
            h = h * (0.8 + 0.2 * np.tanh(x.detach().flatten().tolist()[0]))
        return h, {"h": h}


@pytest.mark.parametrize("habit", [None, "counts", "branches", "converts", "peeks"])
def test_a_users_core_is_compiled_only_if_that_is_safe(habit, caplog):
    warn_once.cache_clear()
    model = {"core": Own, "core_config": {"habit": habit, "layers": 2}}
    rig = rig_for("ppo lstm", model=model)
    assert_same_updates(rig, make_plain(rig_for("ppo lstm", model=model)))
    assert (rig.learner._run_steps.safe, caplog.text.count("cannot be compiled")) == (not habit, bool(habit))


def test_a_value_that_a_users_core_reads_may_change_later(monkeypatch, caplog):
    warn_once.cache_clear()
    rig, reference = (rig_for("ppo lstm", model={"core": Own}) for _ in range(2))
    assert_same_updates(rig, make_plain(reference))
    monkeypatch.setitem(SCHEDULE, "gain", 0.5)
    assert_same_updates(rig, reference)
    assert "'SCHEDULE' has changed" in caplog.text


constants = ModuleType("constants")
constants.weight = 1.0


class Shifted(PPO):
    def loss(self, update):
        terms = super().loss(update)
        return terms | {"total_loss": terms["total_loss"] + constants.weight * terms["entropy"]}


class Discounted(PPO):
    def loss(self, update):
        terms = super().loss(update)
        return terms | {"total_loss": terms["total_loss"] + 50 * (1 - self.gamma) * terms["entropy"]}


class Noisy(PPO):
    rng = None

    def loss(self, update):
        self.rng = self.rng or np.random.default_rng(0)
        return super().loss(update) | {"clip_fraction": update.ops.asarray(np.array(self.rng.random()))}


def own_and_plain(algorithm):
    warn_once.cache_clear()
    rig, reference = (Rig(lambda: Sampler(VECTOR, CHOICE), algorithm=algorithm) for _ in range(2))
    return rig, make_plain(reference)


def test_a_users_algorithm_is_compiled_until_a_modules_value_that_it_reads_changes(monkeypatch, caplog):
    rig, reference = own_and_plain(Shifted)
    assert_same_updates(rig, reference)
    assert any(rig.learner._run_steps.programs.values())
    assert "cannot be compiled" not in caplog.text
    monkeypatch.setattr(constants, "weight", -3.0)
    assert_same_updates(rig, reference)
    assert "'constants.weight' has changed" in caplog.text


def assert_a_change_reaches_the_loss(read, put, caplog):
    class Reading(PPO):
        def loss(self, update):
            terms = super().loss(update)
            return terms | {"clip_fraction": 0 * terms["entropy"] + read()}

    put(0.0)
    rig, _ = own_and_plain(Reading)
    batches = [rig.batch(4)] * 3
    rig.learner.take_gradient_steps(batches, 0)
    assert "cannot be compiled" not in caplog.text
    put(1.0)
    assert rig.learner.take_gradient_steps(batches, 0)[0]["clip_fraction"] == 1
    assert "has changed" in caplog.text


@pytest.mark.parametrize("kind", ["Private", "InSlot", "InClass", "InGlobal", "InDeque", "InTensor"])
def test_a_change_within_a_users_object_reaches_the_loss(kind, caplog):
    holder = getattr(holders, kind)()
    assert_a_change_reaches_the_loss(lambda: holder.get(), holder.put, caplog)


def test_a_change_behind_a_bound_method_reaches_the_loss(caplog):
    holder = holders.Private()
    assert_a_change_reaches_the_loss(holder.get, holder.put, caplog)


def test_a_change_in_another_of_the_users_modules_reaches_the_loss(caplog):
    assert_a_change_reaches_the_loss(holders.kept, holders.InGlobal().put, caplog)


def test_an_env_that_counts_its_steps_leaves_a_users_algorithm_compiled(trainer, caplog):
    class Counting(Sampler):
        steps = 0

        def __init__(self):
            super().__init__(VECTOR, CHOICE)

        def step(self, action):
            Counting.steps += 1
            return super().step(action)

    warn_once.cache_clear()
    run = trainer(Counting, algorithm=Shifted)
    run.train()
    run.train()
    assert "cannot be compiled" not in caplog.text


@pytest.mark.parametrize("algorithm", [Shifted, Discounted])
def test_a_new_discount_reaches_a_users_loss_that_reads_it(algorithm, caplog):
    rigs = own_and_plain(algorithm)
    assert_same_updates(*rigs)
    for rig in rigs:
        rig.learner.assembly.set_gamma(0.5)
    assert_same_updates(*rigs)
    assert ("'gamma' has changed" in caplog.text) == (algorithm is Discounted)


def test_a_users_loss_that_draws_numbers_draws_them_in_every_update(caplog):
    rig, _ = own_and_plain(Noisy)
    batch = rig.batch(4)
    drawn = [rig.learner.take_gradient_steps([batch], 0)[0]["clip_fraction"] for _ in range(4)]
    assert len(set(drawn)) == 4
    assert "cannot be compiled" in caplog.text
