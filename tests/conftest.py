import os
import sys
import tempfile
from itertools import count
from pathlib import Path

import pytest

import ray_rl
from ray_rl.algorithms import find_algorithm
from ray_rl.backends import get_backend
from ray_rl.config.rllib.aliases import ALIASES

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "examples"))

SMALL = {"local_mode": True, "seed": 0, "num_envs_per_env_runner": 2, "train_batch_size": 64}
SMALL_REPLAY = {
    "num_steps_sampled_before_learning_starts": 32,
    "min_sample_timesteps_per_iteration": 64,
    "training_intensity": 8,
    "buffer_size": 5000,
}


def small(settings):
    """`settings`, with whatever they leave out made small."""
    replay = issubclass(find_algorithm(settings.get("algorithm", "PPO")).settings_type, ray_rl.ReplaySettings)
    defaults = SMALL | (SMALL_REPLAY if replay else {"num_epochs": 2})
    return {name: value for name, value in defaults.items() if name not in map(ALIASES.get, settings)} | settings


def pytest_collection_modifyitems(items):
    """Each TensorFlow learner spends seconds compiling, so the fast subset keeps only its eager tests."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("framework") == "tf":
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def quiet_ray(tmp_path_factory):
    """A Ray head asks the cloud metadata addresses who its provider is, unless this file is in the home folder."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # Ray's own folder needs a short path. With a private one, no other program finds a test's cluster.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", scratch)
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ADDRESS", "local")  # never join a cluster that happens to be running
        patch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "examples")]))
        for display in ("DISPLAY", "WAYLAND_DISPLAY"):
            patch.delenv(display, raising=False)
        yield
        if "ray" in sys.modules:
            sys.modules["ray"].shutdown()


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["torch", "tf"])
def framework(request):
    return request.param


@pytest.fixture(params=["numpy", "torch", "tf"])
def ops(request):
    return get_backend(request.param)


@pytest.fixture(params=[pytest.param(True, id="local"), pytest.param(False, id="ray", marks=pytest.mark.slow)])
def local_mode(request):
    return request.param


@pytest.fixture
def ray_started():
    from ray_rl.cluster.placement import connect

    connect()


@pytest.fixture
def trainer(tmp_path):
    """Makes small local trainers, or restores them from `checkpoint`, and closes them afterwards."""
    made, numbers = [], count()

    def make(env=None, *, checkpoint=None, **settings):
        settings = {"run_dir": tmp_path / f"run{next(numbers)}"} | ({} if env is None else {"env": env}) | settings
        made.append(ray_rl.Trainer.restore(checkpoint, **settings) if checkpoint else ray_rl.Trainer(small(settings)))
        return made[-1]

    yield make
    for each in made:
        each.close()
