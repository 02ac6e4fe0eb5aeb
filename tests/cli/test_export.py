import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from custom_parts import Embedding, MinimalGate
from gymnasium import spaces

import ray_rl
from ray_rl.cli.export.onnx_file import export
from ray_rl.core import tree
from ray_rl.core.errors import RayRLError
from tests.algorithms.quick import untraced
from tests.cli.test_commands import invoke
from tests.helpers import assert_close, last_json, python
from tests.modules.test_long_memory import model as long_memory
from tests.modules.test_nested_actions import masked
from tests.scripted import Sampler
from tests.test_released import RUNS

pytestmark = pytest.mark.slow

VECTOR, BOX = spaces.Box(5, 9, (3,), np.float64), spaces.Box(np.float32([0, -3]), np.float32([4, -1]))
NESTED = spaces.Dict(
    image=spaces.Box(0, 255, (2, 19, 17), np.uint8),
    pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[1, 1])]),
    flags=spaces.MultiBinary(2),
)
MEMORY = {"lstm_cell_size": 8, "max_seq_len": 4, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}


class Masked(spaces.Dict):
    def sample(self):
        sample = super().sample()
        sample["action_mask"][self.np_random.integers(4)] = 1
        return sample


class Warm(MinimalGate):
    def initial_state(self):
        return {"h": np.full(self.size, 0.5, np.float32)}


CASES = {
    "lstm, statistics": (VECTOR, BOX, {"observation_filter": "MeanStdFilter", "model": MEMORY | {"core": "lstm"}}),
    "far from 0": (spaces.Box(9999, 10_001, (3,)), BOX, {"model": MEMORY | {"core": "gru"}}),
    "tf, gru, mask": (
        Masked(observation=VECTOR, action_mask=spaces.MultiBinary(4)),
        spaces.Discrete(4, start=2),
        {**untraced("tf"), "model": MEMORY | {"core": "gru"}},
    ),
    "shrunk image": (NESTED, spaces.MultiDiscrete([[2, 3], [4, 2]]), {"model": {"max_image_size": 9}}),
    "own parts": (
        spaces.Discrete(5),
        spaces.MultiBinary(3),
        {"model": MEMORY | {"tokenizer": Embedding, "core": Warm}},
    ),
    "torch parts": (
        spaces.Box(0, 1, (3,)),
        spaces.Box(0, 9999, (2,), np.int32),
        {"model": {"tokenizer": torch.nn.BatchNorm1d(3), "core": torch.nn.GRUCell}},
    ),
    "sac": (VECTOR, BOX, {"algorithm": "SAC", "model": MEMORY | {"core": "lstm"}}),
    **{core: (VECTOR, BOX, {"model": long_memory(core, layers=2)}) for core in ("lmu", "mingru", "attention")},
    "rainbow": (VECTOR, spaces.Discrete(3), {"algorithm": "DQN", "num_atoms": 5, "noisy": True}),
    "crossq": (VECTOR, BOX, {"algorithm": "CrossQ", **untraced("tf")}),
    "td3": (VECTOR, spaces.Box(-2, 2, ()), {"algorithm": "TD3"}),
    "pqn, lstm, mask": (
        Masked(observation=VECTOR, action_mask=spaces.MultiBinary(4)),
        spaces.Discrete(4),
        {"algorithm": "PQN", "model": MEMORY | {"core": "lstm"}, "min_sample_timesteps_per_iteration": 64},
    ),
    "dqn": (VECTOR, spaces.Discrete(5), {"algorithm": "DQN"}),
}


def entry(observation, name):
    for key in [name] if name == "action_mask" else name.split("/")[1:]:
        observation = observation[int(key) if isinstance(observation, tuple) else key]
    return observation


def assert_acts_alike(file, load, space, batch):
    """For 20 steps, each lane with episodes of its own length. Gives the actions."""
    session, policies, rng = (
        onnxruntime.InferenceSession(file),
        [load() for _ in range(batch)],
        np.random.default_rng(0),
    )
    inputs = {each.name: each for each in session.get_inputs()}
    state, actions = np.full((batch, inputs["state"].shape[1]), 7.0) if "state" in inputs else None, []
    space.seed(0)
    for t in range(20):
        seen, reward, first = (
            [space.sample() for _ in policies],
            rng.normal(size=batch),
            t % (np.arange(batch) + 7) == 0,
        )
        given = {"state": state, "first": first, "reward": reward}
        feed = {
            name: np.array(given[name] if name in given else [entry(obs, name) for obs in seen]).astype(
                each.type.removeprefix("tensor(").rstrip(")").replace("float", "float32")
            )
            for name, each in inputs.items()
        }
        outputs = dict(zip([each.name for each in session.get_outputs()], session.run(None, feed), strict=True))
        action, state = outputs.pop("action"), outputs.pop("next_state", None)
        assert outputs.keys() in ({"probabilities"}, {"mean"}, {"mean", "stddev"})
        for lane, policy in enumerate(policies):
            if first[lane]:
                policy.reset()
            inspected = policy.inspect(seen[lane], reward=reward[lane])
            for name in outputs.keys() & inspected.keys():
                expected = np.concatenate(
                    inspected[name] if isinstance(inspected[name], list) else [inspected[name]], None
                )
                np.testing.assert_allclose(outputs[name][lane].ravel(), expected, rtol=1e-4, atol=1e-5)
            np.testing.assert_allclose(action[lane], policy.act(seen[lane], reward=reward[lane]), rtol=0, atol=1e-5)
        assert action.dtype == policy.action_space.dtype
        assert action.shape == (batch, *policy.action_space.shape)
        actions.append(action)
    return np.array(actions)


def has_float64(file):
    graph = onnx.shape_inference.infer_shapes(onnx.load(file)).graph
    types = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)]
    return onnx.TensorProto.DOUBLE in types + [each.data_type for each in graph.initializer]


@pytest.mark.parametrize("case", CASES)
def test_it_acts_like_load_policy_at_any_batch_size(trainer, case):
    observations, actions, settings = CASES[case]
    run = trainer(lambda: Sampler(observations, actions), lr=0.003, **settings)
    run.train()
    path, parts = run.save(), {"model": settings.get("model", {})}
    export(path, Path("policy.onnx"), parts, policy_id=None, trust_code=False, distribution=True)
    assert not has_float64("policy.onnx")
    taken = [
        assert_acts_alike("policy.onnx", lambda: ray_rl.load_policy(path, **parts), observations, batch)
        for batch in (1, 5)
    ]
    assert case in ("dqn", "rainbow") or len(np.unique(taken[1])) > 1
    assert str(Path(ray_rl.__file__).parent).encode() not in Path("policy.onnx").read_bytes()


def test_the_command_describes_a_file_that_runs_without_ray_rl():
    run = next(run for run in RUNS if "tictactoe" in run.name)
    assert "policy_id should be" in invoke("export", str(run), "a.onnx", "--policy-id", "nobody").stderr
    assert "ends in .onnx" in invoke("export", str(run), "checkpoint.json").stderr
    name = next(iter(ray_rl.storage.checkpoint.read(run).policies))
    said = invoke("export", str(run), "new/a.onnx", "--policy-id", name).stdout
    assert all(line in said for line in ("action_mask: bool [batch, 9]", "action: int64 [batch]"))
    script = """
        import sys, numpy as np, onnxruntime
        session = onnxruntime.InferenceSession("new/a.onnx")
        types = {"tensor(int8)": "int8", "tensor(bool)": bool, "tensor(float)": "float32"}
        feed = {each.name: np.zeros([9, *each.shape[1:]], types[each.type]) for each in session.get_inputs()}
        print(session.run(["action"], feed | {"action_mask": np.eye(9, dtype=bool)})[0].tolist())
        assert not {"ray_rl", "torch"} & sys.modules.keys()
    """
    assert last_json(python(script)) == [*range(9)]


def test_a_q_policys_distribution_is_epsilon_greedy_and_the_file_names_its_run_and_spaces(trainer):
    observations = Masked(observation=VECTOR, action_mask=spaces.MultiBinary(4))
    run = trainer(lambda: Sampler(observations, spaces.Discrete(4)), algorithm="DQN", epsilon=0.3, run_dir="runs/q")
    run.train()
    export(run.save(), Path("q.onnx"), {}, policy_id=None, trust_code=False, distribution=True)
    session = onnxruntime.InferenceSession("q.onnx")
    mask = np.array([[1, 1, 0, 1]], bool)
    action, probabilities = session.run(None, {"obs/observation": np.full((1, 3), 6, np.float32), "action_mask": mask})
    assert_close(probabilities, 0.1 * mask + 0.7 * np.eye(4)[action])
    facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert (facts["run"], facts["iteration"], facts["policy_id"]) == ("q", 1, "default_policy")
    assert facts["spaces"]["action_space"] == {"type": "Discrete", "n": 4, "start": 0}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_action_reaches_its_bounds_exactly_in_the_spaces_own_precision(trainer, dtype):
    space = spaces.Box(np.array([0.1, 1000.3, -0.7], dtype), np.array([0.7, 1000.9, 0.3], dtype), dtype=dtype)
    run = trainer(lambda: Sampler(VECTOR, space), algorithm="TD3", model={"fcnet_hiddens": [4], "layer_norm": False})
    arrays = run.get_weights()["default_policy"]
    (bias,) = [name for name, array in arrays.items() if name.endswith("bias") and array.shape == (3,)]
    run.set_weights({"default_policy": {bias: np.array([-100, 100, 100])}})
    export(run.save(), Path("a.onnx"), {}, policy_id=None, trust_code=False)
    (action,) = onnxruntime.InferenceSession("a.onnx").run(None, {"obs": np.full((1, 3), 6, np.float32)})
    assert action[0].tolist() == [space.low[0], *space.high[1:]]
    assert has_float64("a.onnx") == (dtype is np.float64)


class Branches(ray_rl.Tokenizer):
    output_size = 3

    def forward(self, ops, weights, obs):
        return obs if ops.sum(obs) > 0 else -obs


class FixesTheBatch(Branches):
    def forward(self, ops, weights, obs):
        return obs + ops.asarray(np.ones((int(obs.shape[0]), 3)))


@pytest.mark.parametrize("tokenizer", [Branches, FixesTheBatch, "keras"])
def test_what_cannot_be_exported_is_refused_and_leaves_no_file(trainer, tokenizer):
    import keras

    framework, model = (
        ("tf", {"tokenizer": keras.layers.Dense(3)}) if tokenizer == "keras" else ("torch", {"tokenizer": tokenizer})
    )
    path = trainer(lambda: Sampler(VECTOR, BOX), framework=framework, model=model).save()
    with pytest.raises(RayRLError, match="Keras layer" if framework == "tf" else "batch's size"):
        export(path, Path("policy.onnx"), {"model": model}, policy_id=None, trust_code=False)
    assert not Path("policy.onnx").exists()


def test_nested_actions_have_an_output_for_each_part(trainer):
    mask = np.array([1, 1, 1, 0, 0, 0, 0, 1], bool)
    run = trainer(masked(mask), model=MEMORY | {"core": "gru", "lstm_use_prev_reward": False}, lr=0.03)
    run.train()
    export(run.save(), Path("a.onnx"), {}, policy_id=None, trust_code=False)
    session, policy = onnxruntime.InferenceSession("a.onnx"), ray_rl.load_policy(run.run_dir)
    names = [output.name for output in session.get_outputs()]
    assert names[:-1] == ["action/aim", "action/keys", "action/move/0", "action/move/1/gear", "action/pace"]
    state = np.zeros((1, session.get_outputs()[-1].shape[1]), np.float32)
    for step, obs in enumerate(np.random.default_rng(0).random((5, 2), np.float32)):
        given = {"obs": obs[None], "action_mask": mask[None], "state": state, "first": np.array([step == 0])}
        *parts, state = session.run(None, given)
        assert_close(tuple(part[0] for part in parts), tuple(tree.leaves(policy.act(obs, mask=mask))))
