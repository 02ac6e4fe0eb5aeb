"""Run folders as each released format wrote them. They must open for ever, so never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import ray_rl
from ray_rl.core import tree
from ray_rl.storage import checkpoint
from tests.helpers import assert_close, metrics_of
from tests.scripted import Sampler

RUNS = sorted((Path(__file__).parent / "released").glob("format*"))


def nested_env():
    parts = {"image": spaces.Box(0, 255, (3, 9, 8), np.uint8), "vector": spaces.Box(-5, 5, (2,))}
    return Sampler(spaces.Dict(parts | {"choice": spaces.Discrete(3)}), spaces.Box(0, 4, (2,)))


def observation(space, t):
    """A fixed pattern, since `space.sample` may change with Gymnasium."""
    if isinstance(space, spaces.Dict):
        return {key: observation(inner, t) for key, inner in space.items()}
    if isinstance(space, spaces.Discrete):
        return t % space.n
    pattern = (np.arange(space.low.size).reshape(space.shape) * 3 + t) % 4 / 3
    low, high = np.maximum(space.low, -1e3), np.minimum(space.high, 1e3)
    return np.rint(low + pattern * (high - low)).astype(space.dtype)


def actions(run):
    policies = {name: ray_rl.load_policy(run, policy_id=name) for name in checkpoint.read(run).policies}
    return {
        name: [np.asarray(policy.act(observation(policy.observation_space, t), reward=t)).tolist() for t in range(8)]
        for name, policy in policies.items()
    }


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_released_checkpoint_takes_the_same_actions(run):
    assert_close(actions(run), json.loads((run / "actions.json").read_text()), 1e-5)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_released_run_resumes(run, framework, caplog):
    shutil.copytree(run, "run")
    config = {"run_dir": "run", "framework": framework, "stop": {"training_iteration": 3}}
    with ray_rl.Trainer(config, resume=True, trust_code=True) as trainer:
        trainer.fit(verbose=False)
    old, _, new = metrics_of("run")
    assert tree.flatten(old).keys() <= tree.flatten(new).keys()
    assert "no replay" not in caplog.text
