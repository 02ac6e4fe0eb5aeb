"""Run folders as each released format wrote them. They must open for ever, so never write them again."""

import json
import pickle
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.core import tree
from ray_rl.core.errors import EnvError
from ray_rl.storage import checkpoint
from ray_rl.training.report.page import report
from ray_rl.training.report.shown_run import StoredRun
from tests.helpers import assert_close, metrics_of
from tests.scripted import Sampler

RELEASED = Path(__file__).parent / "released"
RUNS = sorted(RELEASED.glob("format*"))


def nested_env():
    parts = {"image": spaces.Box(0, 255, (3, 9, 8), np.uint8), "vector": spaces.Box(-5, 5, (2,))}
    return Sampler(spaces.Dict(parts | {"choice": spaces.Discrete(3)}), spaces.Box(0, 4, (2,)))


def board_env(sticky="yes"):
    assert not sticky  # the run was given YAML's `no`
    parts = [((0, 1), spaces.Box(0, 3, (8, 8, 2), np.uint8)), (7, spaces.Box(10, 20, (8, 8, 1)))]
    return Sampler(spaces.Dict(parts), spaces.Box(0, 4, (2,)))


def observation(space, t):
    """A fixed pattern, since `space.sample` may change with Gymnasium."""
    if isinstance(space, spaces.Dict):
        return {key: observation(inner, t) for key, inner in space.items()}
    if isinstance(space, spaces.Discrete):
        return t % space.n
    pattern = (np.arange(space.low.size).reshape(space.shape) * 3 + t) % 4 / 3
    low, high = np.maximum(space.low, -1e3), np.minimum(space.high, 1e3)
    return np.rint(low + pattern * (high - low)).astype(space.dtype)


def actions(run, **options):
    policies = {name: ray_rl.load_policy(run, policy_id=name, **options) for name in checkpoint.read(run).policies}
    return {
        name: [np.asarray(policy.act(observation(policy.observation_space, t), reward=t)).tolist() for t in range(8)]
        for name, policy in policies.items()
    }


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_released_checkpoint_takes_the_same_actions(run):
    assert_close(actions(run), json.loads((run / "actions.json").read_text()), 1e-5)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_released_run_resumes(run, framework, caplog, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(shutil.copytree(RELEASED / "datasets", Path("datasets").resolve())))
    shutil.copytree(run, "run")
    config = {"run_dir": "run", "framework": framework, "stop": {"training_iteration": 3}}
    with ray_rl.Trainer(config, resume=True, trust_code=True) as trainer:
        trainer.fit(verbose=False)
    old, _, new = metrics_of("run")
    assert tree.flatten(old).keys() <= tree.flatten(new).keys()
    assert "no replay" not in caplog.text


RELEASED_HOMES = {
    "algorithms.base": "Algorithm",
    "callbacks": "Callbacks",
    "config.flows": "OnPolicySettings ReplaySettings",
    "errors": "ConfigError RayRLError SpecError",
    "modules.recurrent": "RecurrentCore",
    "modules.rl_module": "RLModule",
    "modules.spec": "Spec",
    "modules.tokenizers": "Tokenizer",
    "policy": "load_policy",
    "trainer": "Trainer",
    "tune": "trainable",
}


@pytest.mark.parametrize(("home", "names"), RELEASED_HOMES.items())
def test_a_public_name_imports_from_the_module_that_it_was_released_in(home, names):
    module = import_module(f"ray_rl.{home}")
    assert [getattr(module, name) for name in names.split()] == [getattr(ray_rl, name) for name in names.split()]


def test_released_pickles_of_errors_and_tune_trainables_find_their_classes():
    assert pickle.loads(b"cray_rl.errors\nEnvError\n.") is ray_rl.errors.EnvError is EnvError
    trial, ids = (pickle.loads(b"cray_rl.tune\n%s\n." % name) for name in (b"_Trial", b"_GymnasiumIds"))
    assert issubclass(ray_rl.trainable("PPO"), trial)
    assert ids({}).find("CartPole-v1") is None


@pytest.mark.parametrize("reference", ["ray_rl.modules.recurrent:GRU", {"$import": "ray_rl.modules.recurrent:GRU"}])
def test_stored_settings_that_name_a_moved_class_still_open(trainer, reference):
    run = trainer("CartPole-v1", model={"core": "gru"}, run_dir="run")
    run.train()
    run.close()
    expected = actions("run")
    for file in Path("run").glob("**/*.json"):
        file.write_text(file.read_text().replace('"gru"', json.dumps(reference)))
    with pytest.raises(ray_rl.ConfigError, match=r"ray_rl\.modules\.recurrent:GRU"):
        ray_rl.load_policy("run")
    assert actions("run", trust_code=True) == expected
    with ray_rl.Trainer({"run_dir": "run"}, resume=True, trust_code=True) as resumed:
        assert resumed.train()["training_iteration"] == 2


def test_restore_makes_the_subclass_whatever_its_constructor_takes(trainer):
    class Preset(ray_rl.Trainer):
        def __init__(self, env, lr):
            super().__init__({"env": env, "lr": lr})

    with Preset.restore(trainer("CartPole-v1").save()) as restored:
        assert (type(restored), restored.train()["training_iteration"]) == (Preset, 1)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_released_run_is_reported(run):
    shutil.copytree(run, "run")
    report(["run"])
    history = StoredRun.read(Path("run")).history
    assert [point["steps"] for point in history["training"]] == [old["timesteps_total"] for old in metrics_of("run")]
    assert '"iteration":1' in Path("run/index.html").read_text()
