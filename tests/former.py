"""What the tests share that hold today's training to the weights that version 0.2.0 reached."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np

import ray_rl
from ray_rl.algorithms import ALGORITHMS
from ray_rl.core import tree
from tests.helpers import assert_close

RELEASED = Path(__file__).parent / "released"


class OwnPPOSettings(ALGORITHMS["PPO"].settings_type):
    caution: float = 1.0


class OwnPPO(ALGORITHMS["PPO"]):
    settings_type = OwnPPOSettings


class OwnQSettings(ray_rl.ReplaySettings):
    bonus: float = 0.1


class OwnQ(ray_rl.Algorithm):
    settings_type = OwnQSettings
    reports = ("total_loss",)

    def loss(self, update):
        ops = update.ops
        action = update.batch["action"]
        q = ops.take(update.policy.now["action_dist_inputs"], action)
        next_q = ops.take(update.target_policy.next["action_dist_inputs"], action)
        error = q - update.target(next_q) - self.settings.bonus
        return {"total_loss": update.td_loss(error, huber=True), "td_error": error}


def use_released_datasets(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(shutil.copytree(RELEASED / "datasets", Path("datasets").resolve())))


def rllib_config(algorithm, stack, env):
    """A config object that has nothing but its env, or its dataset."""
    config = getattr(import_module(f"ray.rllib.algorithms.{algorithm.lower()}"), f"{algorithm}Config")()
    if stack == "old":
        config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    return config.environment(env) if env else config.offline_data(input_="pendulum-v0")


def weights_after(trainer, iterations):
    """Four entries of each array, which is enough to tell two ways of learning apart."""
    with trainer:
        for _ in range(iterations):
            trainer.train()
        arrays = tree.flatten(trainer.get_weights())
    places = {name: np.linspace(0, array.size - 1, min(array.size, 4), dtype=int) for name, array in arrays.items()}
    return {name: array.ravel()[places[name]].tolist() for name, array in arrays.items()}


def assert_same_weights(actual, expected):
    assert_close({name: np.array(entries) for name, entries in actual.items()}, expected, 5e-5)


def recorded(path):
    return json.loads(Path(path).read_text())
