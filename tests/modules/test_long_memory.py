"""The cores that work on whole sequences, stacks of cores, `core_config` and `use_memory`."""

import math

import numpy as np
import pytest
from memory_envs import CueRecall

import ray_rl
from ray_rl import ConfigError
from ray_rl.backends import NUMPY
from ray_rl.core import tree
from ray_rl.core.errors import SpecError
from ray_rl.modules.cores import CORES
from ray_rl.modules.cores.options import build_core
from ray_rl.storage import checkpoint
from ray_rl.training.check import checked
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.algorithms.quick import reaches, untraced
from tests.algorithms.test_matrix import env_for
from tests.algorithms.test_ppo import LEARNING
from tests.conftest import kind_of
from tests.helpers import Rig, assert_close, assert_learner_sees_what_runner_saw
from tests.multi_agent_envs import Comings
from tests.scripted import Counter, Recall

SMALL = {"lmu": {"window": 6, "order": 5, "channels": 2}, "mingru": {}, "attention": {"window": 5, "heads": 2}}


def model(core, **options):
    return {"core": core, "core_config": SMALL.get(core, {}) | options, "lstm_cell_size": 8, "max_seq_len": 8}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", SMALL)
def test_a_whole_sequence_has_the_outputs_state_and_gradients_of_stepping(ops, name, seed):
    rng, steps = np.random.default_rng(seed), [1, 7, 32, 70][seed]
    longer = {"window": 40} if seed == 3 else {}  # than a chunk
    core = build_core(CORES[name], 3, 4, SMALL[name] | longer | {"layers": 1 + seed % 2})
    weights = tree.apply(lambda x: x + 0.03 * rng.standard_normal(x.shape), core.init_weights(rng))
    state = tree.apply(lambda x: rng.standard_normal((5, *x.shape)), core.initial_state())
    given = tree.apply(ops.asarray, (weights, rng.standard_normal((steps, 5, 3)), state))
    first = ops.asarray(rng.random((steps, 5)) < [0, 0.03, 0.2, 0.5, 1])
    mix = ops.asarray(rng.standard_normal((steps, 5, 4)))

    def results(way):
        def loss(given):
            outputs, last = way(ops, *given, first)
            return ops.sum(outputs * mix) / steps + sum(map(ops.sum, tree.leaves(last))), (outputs, last)

        return tree.apply(ops.to_numpy, loss(given) if ops is NUMPY else ops.gradient(loss, given))

    assert_close(results(core.unroll), results(core._stepped), 1e-3)


def test_the_lmu_holds_the_polynomials_that_fit_its_window():
    core, signal = CORES["lmu"](1, 1, window=100, order=12, channels=1), np.sin(np.arange(300) / 25)
    weights = core.init_weights(np.random.default_rng(0)) | {"signals": {"kernel": np.ones((1, 1)), "bias": 0}}
    start = {"memory": np.zeros((1, 1, 12), np.float32)}
    _, state = core.unroll(NUMPY, weights, np.float32(signal)[:, None, None], start, np.zeros((300, 1), bool))
    coefficients = state["memory"].ravel() * np.sqrt((2 * np.arange(12) + 1) / 100)
    recalled = np.polynomial.legendre.legval(1 - (2 * np.arange(100) + 1) / 100, coefficients)
    assert_close(recalled, signal[:-101:-1], 0.03)


@pytest.mark.parametrize(("age", "is_seen"), [(5, True), (6, False)])
def test_attention_sees_exactly_its_window(age, is_seen):
    core, rng = CORES["attention"](2, 4, window=5), np.random.default_rng(0)
    weights, x = tree.apply(np.float32, core.init_weights(rng)), rng.standard_normal((9, 1, 2), np.float32).repeat(2, 1)
    x[-1 - age, 1] *= -1
    outputs, _ = core.unroll(NUMPY, weights, x, {"past": np.zeros((2, 5, 4), np.float32)}, np.zeros((9, 2), bool))
    assert np.allclose(*outputs[-1], atol=1e-6) != is_seen


@pytest.mark.parametrize("core", SMALL)
def test_the_learner_finds_what_the_runner_saw(framework, core):
    settings = {"env_config": {"lengths": [3, 11]}, "model": model(core, layers=2), "num_epochs": 1, "lr": 0.01}
    # The next test traces each core, so here one is enough to trace a stack.
    backend = {"framework": framework} if core == "mingru" else untraced(framework)
    assert_learner_sees_what_runner_saw(Rig(Counter, **backend, **settings))


@pytest.mark.parametrize("core", SMALL)
def test_each_core_learns_to_recall_and_fails_without_its_memory(trainer, framework, core):
    run = trainer(Recall, framework=framework, model=model(core) | {"lstm_cell_size": 16}, **LEARNING)
    assert reaches(run, 1, iterations=15)
    same = {"evaluation_scenarios": range(50)}
    forgetful = evaluate_checkpoint(run.save(), {"use_memory": False, **same}, trust_code=True)
    assert forgetful["episode_reward_mean"] < 0.8
    other = trainer(Recall, checkpoint=run.save(), framework="torch", evaluation_config={"use_memory": False}, **same)
    assert other.evaluate()["episode_reward_mean"] == forgetful["episode_reward_mean"]


@pytest.mark.parametrize("algorithm", ["APPO", "PQN", "DQN", "SAC", "TD3"])
@pytest.mark.parametrize("core", SMALL)
def test_each_core_trains_several_agents_under_each_kind_of_algorithm(trainer, core, algorithm):
    env = env_for(algorithm, agents=True)
    burn_in = {"burn_in_len": 2} if kind_of(algorithm) == "replay" else {}
    run = trainer(env, algorithm=algorithm, model=model(core), min_sample_timesteps_per_iteration=64, **burn_in)
    report = [run.train() for _ in range(2)][-1]["learners"]["default_policy"]
    assert report["num_optimizer_steps_lifetime"] and all(map(math.isfinite, report.values()))
    assert trainer(env, checkpoint=run.save()).evaluate() == run.evaluate()


def test_a_stored_policy_has_every_keyword_of_its_core_and_keeps_its_window(trainer):
    run = trainer(CueRecall, model={"core": "lmu"}, train_batch_size=128)
    assert run._plan.policies["default_policy"].module_spec.sequence_length == 64
    stored = checkpoint.read(run.save()).policies["default_policy"].module_spec["settings"]["model"]
    assert stored["core_config"].keys() == {"layers", "window", "order", "channels"}
    with pytest.raises(ConfigError, match="window is 9, but the checkpoint was trained with"):
        trainer(CueRecall, checkpoint=run.save(), model={"core_config": {"window": 9}})
    with pytest.raises(ConfigError, match="window is 9"):
        ray_rl.load_policy(run.save(), model={"core_config": {"window": 9}})


class Sum(ray_rl.RecurrentCore):
    sequence_length = 5

    def __init__(self, input_size, size, resets=True):
        super().__init__(input_size, size)
        self.resets = resets

    def init_weights(self, rng):
        return {"kernel": rng.normal(size=(self.input_size, self.size))}

    def step(self, ops, weights, x, state):
        h = state["h"] + x @ weights["kernel"]
        return h, {"h": h}

    def sequence(self, ops, weights, x, state, first):
        h, outputs = state["h"], []
        for t in range(x.shape[0]):
            h = h * (1 - self.resets * ops.to_float(first[t]))[:, None] + x[t] @ weights["kernel"]
            outputs.append(h)
        return ops.stack(outputs), {"h": h}


def test_a_users_core_takes_keywords_stacks_and_has_its_sequence_checked(trainer):
    rig = Rig(Counter, model={"core": Sum, "core_config": {"layers": 2}}, num_epochs=1)
    assert rig.batch(10)["first"].shape[0] == 5
    assert_learner_sees_what_runner_saw(rig)
    with pytest.raises(SpecError, match=r"Sum\.sequence gives other outputs than its step"):
        trainer(Counter, model={"core": Sum, "core_config": {"resets": False}})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": model("lmu", windwo=3)}, "unknown setting 'model.core_config.windwo'. Did you mean 'window'"),
        ({"model": model("lmu", order=10**6)}, "model.core_config.order should be less than or equal to 512"),
        ({"model": model("gru", layers=0)}, "model.core_config.layers should be greater"),
        ({"model": {"core": Sum, "core_config": {"window": 3}}}, "has 'window', which .*Sum does not take"),
        ({"model": {"core_config": {"layers": 2}}}, "core_config"),
        ({"use_memory": False, "model": model("gru")}, "Put it in evaluation_config"),
        ({"evaluation_config": {"use_memory": False}}, "no policy is recurrent"),
        ({"model": {"use_attention": True, "use_lstm": True}}, "cannot go with use_lstm"),
    ],
)
def test_what_a_core_cannot_take_is_named(trainer, settings, message):
    with pytest.raises(ConfigError, match=message):
        trainer(Counter, **settings)


def test_rllibs_attention_is_the_attention_core():
    theirs = {"num_transformer_units": 2, "dim": 32, "memory_inference": 9, "num_heads": 1, "use_n_prev_actions": 3}
    given = {"use_attention": True} | {f"attention_{key}": value for key, value in theirs.items()}
    assert checked({"env": "CartPole-v1", "model": given}, {}).accepted()["model"] == {
        "core": "attention",
        "core_config": {"layers": 2, "heads": 1, "window": 9},
        "lstm_cell_size": 32,
        "lstm_use_prev_action": True,
    }


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"use_attention": False}, None),
        ({"use_attention": False, "use_lstm": True}, {}),
        ({"core": "lmu"}, {"window": 72}),
    ],
)
def test_a_policy_with_another_core_inherits_nothing_of_the_runs(trainer, own, expected):
    policies = {"policies": {"default_policy": {}, "other": {"model": own}}, "policy_mapping_fn": lambda *_: "other"}
    run = trainer(Comings, model={"use_attention": True, "attention_memory_training": 8}, multiagent=policies)
    module_spec = run._plan.policies["other"].module_spec
    assert (module_spec.model.recurrent, module_spec.model.core) == (expected is not None, own.get("core"))
    assert module_spec.core_config.get("window") == (expected or {}).get("window")


def test_a_wrong_sequence_is_found_behind_zero_weights_and_other_uses_of_the_names_are_left_alone(trainer):
    class Hidden(Sum):
        def init_weights(self, rng):
            return {"kernel": np.zeros((self.input_size, self.size))}

    class Older(Sum):
        sequence_length = 0

        def sequence(self, count):
            raise AssertionError

    with pytest.raises(SpecError, match="gives other outputs"):
        trainer(Counter, model={"core": Hidden, "core_config": {"resets": False}})
    assert Rig(Counter, model={"core": Older}).batch(20)["first"].shape[0] == 16
    assert trainer(Counter, model={"core": Older}).train()["training_iteration"] == 1
