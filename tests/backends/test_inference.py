"""Acting as on a GPU, against acting in NumPy. Here the CPU device stands in; `test_gpu.py` runs the same checks."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

import ray_rl
from ray_rl.backends import NUMPY, get_backend
from ray_rl.backends.torch.inference import CompiledInference
from ray_rl.backends.torch.transfer import PackedTensors
from ray_rl.core import tree
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.modules import acting
from ray_rl.modules.acting import BatchPolicy, GpuUse
from ray_rl.resolver.reading import read_settings
from ray_rl.training.plan import make_plan
from tests.backends.test_loops import CASES, CHOICE, VECTOR, rig_for
from tests.helpers import Rig, assert_close, assert_learner_sees_what_runner_saw
from tests.scripted import Sampler

GIVEN = {"num_gpus_per_env_runner": 1}


@pytest.fixture
def lent(monkeypatch):
    """The backends that stood in for a GPU's."""
    backends = []

    def lend(framework):
        backends.append(get_backend(framework))
        return backends[-1]

    monkeypatch.setattr(acting, "_gpu_backend", lend)
    return backends


def policy_of(rig):
    return rig.runner._policies[DEFAULT_POLICY]


def assert_same_fragments(case, framework="torch"):
    """The weights change between fragments, so ones that a program took for constants would show."""
    rig, reference = rig_for(case, framework=framework, **GIVEN), rig_for(case)
    assert policy_of(reference).network.ops is NUMPY
    rng = np.random.default_rng(0)
    for _ in range(3):
        weights = {name: x + 0.1 * rng.standard_normal(x.shape) for name, x in reference.weights().items()}
        for each in (rig, reference):
            each.set_weights(weights)
        assert_close(vars(rig.fragment(9)), vars(reference.fragment(9)))
    assert policy_of(rig).network.ops.name == framework
    assert framework != "torch" or all(policy_of(rig)._step.programs.values())
    return rig


def assert_any_batch_size_works():
    rig = rig_for("ppo lstm", **GIVEN)
    policy, reference = policy_of(rig), BatchPolicy(rig.module_spec, None, training=True)
    rng, found, expected = np.random.default_rng(0), [], []
    for each in (policy, reference):
        each.load(rig.learner.weights(0))
    for count in (5, 8, 1, 7, 3, 6, 4):
        obs, memory = rig.module_spec.observations.arbitrary(count, rng), acting.LaneMemory(reference, count)
        state = tree.apply(lambda x: rng.standard_normal(x.shape, np.float32), memory.state)
        found.append(policy.forward(obs, memory.previous, state))
        expected.append(reference.forward(obs, memory.previous, state))
    assert_close(tuple(found), tuple(expected))  # at the end, so that a result that was overwritten would show
    assert sorted(policy._step.programs) == [1, 4, 8]


class Picking(ParallelEnv):
    """Three agents leave one by one. Each sees its one legal action, and the env refuses any other."""

    possible_agents = ("a", "b", "c")

    def observation_space(self, agent):
        return spaces.Dict(observation=VECTOR, action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return CHOICE

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        return self._observe(), {}

    def step(self, actions):
        assert actions == self.legal
        obs, leaving = self._observe(), self.agents.pop() if self.rng.random() < 0.3 else None
        self.legal.pop(leaving, None)
        ended = {agent: agent == leaving for agent in actions}
        return obs, dict.fromkeys(actions, 1.0), ended, dict.fromkeys(actions, False), {}

    def _observe(self):
        self.legal = {agent: self.rng.integers(3) for agent in self.agents}
        rows = {agent: np.eye(3, dtype=np.int8)[action] for agent, action in self.legal.items()}
        return {agent: {"observation": np.float32(row), "action_mask": row} for agent, row in rows.items()}


def assert_agents_with_masks_play_the_same(trainer):
    settings = {
        "model": {"core": "lstm", "lstm_cell_size": 8, "max_seq_len": 4},
        "evaluation_duration": 3,
        "num_env_runners": 1,
    }
    runs = [trainer(Picking, **settings, **given) for given in (GIVEN, {})]
    losses = [[run.train()["learners"][DEFAULT_POLICY]["total_loss"] for _ in range(2)] for run in runs]
    assert_close(*map(np.array, losses))
    restored = trainer(Picking, checkpoint=runs[0].save())
    assert restored.evaluate()["episode_reward_mean"] == runs[1].evaluate()["episode_reward_mean"]


def assert_native_parts_act(**changes):
    layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.2))
    model = {"tokenizer": layers, "core": torch.nn.GRU, "lstm_cell_size": 8, "max_seq_len": 4}
    rig = Rig("CartPole-v1", model=model, lr=0.01, **GIVEN, **changes)
    assert_learner_sees_what_runner_saw(rig)
    return rig


def assert_packed_tensors_keep_each_write(device):
    def arrays(n):
        return {"image": np.full((4, 1 << 19), n, np.uint8), "rest": (np.array(n / 2), np.arange(3) < n, np.ones(0))}

    packed, reads = PackedTensors(tree.apply(get_backend("torch").asarray, arrays(0)), torch.device(device)), []
    for n in range(6):
        packed.write(arrays(n))
        reads.append(packed.read_later())
    assert_close(tuple(read() for read in reads), tuple(map(arrays, range(6))), 0)


@pytest.mark.parametrize("case", CASES)
def test_a_runner_with_a_gpu_samples_what_numpy_does(case, lent):
    assert policy_of(assert_same_fragments(case)).network.ops in lent


@pytest.mark.slow
@pytest.mark.parametrize("case", ["ppo images", "sac discrete lstm"])
def test_a_tensorflow_runner_with_a_gpu_samples_what_numpy_does(case, lent, without_xla):
    assert policy_of(assert_same_fragments(case, "tf")).network.ops in lent


def test_batches_of_any_size_share_a_few_programs(lent):
    assert_any_batch_size_works()


def test_several_agents_with_masks_train_restore_and_evaluate_as_in_numpy(trainer, lent):
    assert_agents_with_masks_play_the_same(trainer)
    assert len(lent) == 3  # two runners that train, and one that evaluates


def test_native_parts_act_on_the_gpu_uncompiled(lent):
    policy = policy_of(assert_native_parts_act())
    assert policy.network.ops in lent
    assert not isinstance(policy._step, CompiledInference)


def test_packed_tensors_keep_each_write():
    assert_packed_tensors_keep_each_write("cpu")


def test_a_pass_that_cannot_be_compiled_runs_as_written_and_says_so(caplog):
    step = get_backend("torch").inference(lambda weights, x: x * weights["w"] if x.sum() > 0 else x, compilable=True)
    step.load({"w": np.array(2.0)})
    assert [step(np.array([x])).tolist() for x in (1.0, -1.0)] == [[2.0], [-1.0]]
    assert caplog.text.count("uncompiled") == 1


def test_a_runner_that_finds_no_gpu_acts_in_numpy_and_says_so(framework, monkeypatch, caplog):
    monkeypatch.setattr(type(get_backend(framework)), "has_gpu", lambda self: False)
    rig = Rig("CartPole-v1", framework=framework, **GIVEN)
    assert rig.fragment(3).steps["valid"].all()
    assert policy_of(rig).network.ops is NUMPY
    assert f"{framework} finds no GPU, so policies act on the CPU" in caplog.text


def test_a_model_that_fails_on_the_gpu_acts_on_the_cpu_and_says_so(lent, caplog):
    class ForTheCpu(ray_rl.Tokenizer):
        output_size = 3

        def forward(self, ops, weights, obs):
            if ops in lent:
                raise RuntimeError("two devices")
            return obs

    rig = Rig(lambda: Sampler(VECTOR, CHOICE), model={"tokenizer": ForTheCpu}, **GIVEN)
    assert rig.fragment(3).steps["valid"].all()
    assert policy_of(rig).network.ops is NUMPY
    assert "fails on the GPU" in caplog.text
    assert "two devices" in caplog.text


@pytest.mark.parametrize(
    ("observations", "hiddens", "envs", "large"),
    [
        (VECTOR, [64, 64], 64, False),
        (VECTOR, [256, 256], 1, False),
        (VECTOR, [256, 256], 64, True),
        (VECTOR, [1024, 1024], 1, True),
        (spaces.Box(0, 255, (64, 64, 1), np.uint8), [8], 1, True),
    ],
)
def test_only_a_large_network_borrows_the_learners_gpu(lent, observations, hiddens, envs, large):
    settings = {"model": {"fcnet_hiddens": hiddens}, "num_envs_per_env_runner": envs}
    rig = Rig(lambda: Sampler(observations, CHOICE), local_mode=True, num_gpus=1, **settings)
    assert (policy_of(rig).network.ops in lent) == large


@pytest.mark.parametrize(
    ("settings", "training", "evaluation"),
    [
        ({"local_mode": True}, "NEVER", "NEVER"),
        ({"num_gpus": 1, "num_env_runners": 2, "local_mode": True}, "IF_LARGE", "IF_LARGE"),
        ({"num_gpus": 1, "num_env_runners": 2, "evaluation_num_env_runners": 0}, "NEVER", "IF_LARGE"),
        ({"num_gpus": 1, "num_env_runners": 0, "evaluation_num_env_runners": 1}, "IF_LARGE", "NEVER"),
        ({"num_gpus": 1, "num_env_runners": 0, "num_learners": 1}, "NEVER", "NEVER"),
        (GIVEN, "ALWAYS", "ALWAYS"),
        (GIVEN | {"evaluation_config": {"num_gpus_per_env_runner": 0}}, "ALWAYS", "NEVER"),
    ],
)
def test_a_runner_uses_its_own_gpu_or_that_of_a_learner_in_its_process(settings, training, evaluation):
    plan = make_plan(read_settings({"env": "CartPole-v1", "evaluation_interval": 1} | settings), lambda name: None)
    assert (plan.training.gpu, plan.evaluation.gpu) == (GpuUse[training], GpuUse[evaluation])


CORES = ("lstm", "gru", "lmu", "mingru", "attention")


@pytest.mark.parametrize(
    ("case", "changes"),
    [(case, {}) for case in CASES if "images" not in case]
    + [("ppo lstm", {"model": {"core": core, "fcnet_activation": "elu"}}) for core in CORES]
    + [("dqn hard target", {"num_atoms": 5, "v_min": 0, "v_max": 4, "noisy": True})],
)
def test_a_program_in_numpy_gives_the_same_fragments_to_the_last_bit(case, changes):
    rig, reference, rng = rig_for(case, **changes), rig_for(case, **changes), np.random.default_rng(0)
    policy_of(reference)._step = NUMPY.inference(policy_of(reference)._step._fn, compilable=False)
    for _ in range(3):
        weights = {name: x + 0.1 * rng.standard_normal(x.shape) for name, x in reference.weights().items()}
        for each in (rig, reference):
            each.set_weights(weights)
        np.testing.assert_equal(vars(rig.fragment(12)), vars(reference.fragment(12)))
    assert 4 in policy_of(rig)._step.programs


def test_a_pass_that_numpy_cannot_compile_runs_as_written():
    step = NUMPY.inference(lambda weights, x: x * weights["w"] if x[0] > 0 else x, compilable=True)
    step.load({"w": np.full(1, 2.0)})
    assert [step(np.full(1, x, np.float32))[0] for x in [1, -1] * 10] == [2, -1] * 10
    assert not step.programs
