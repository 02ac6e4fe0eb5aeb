import gc
import os
import sys
import tempfile
from importlib import import_module
from itertools import count
from pathlib import Path

import pytest

import ray_rl
from ray_rl.algorithms import find_algorithm
from ray_rl.backends import get_backend
from ray_rl.rllib.settings.aliases import ALIASES
from tests.startup import sitecustomize

ROOT, STARTUP = Path(__file__).parent.parent, Path(sitecustomize.__file__).parent
sys.path.append(str(ROOT / "examples"))

SMALL = {"local_mode": True, "seed": 0, "num_envs_per_env_runner": 2, "train_batch_size": 64}
SMALL_REPLAY = {
    "num_steps_sampled_before_learning_starts": 32,
    "min_sample_timesteps_per_iteration": 64,
    "training_intensity": 8,
    "buffer_size": 5000,
}
SMALL_BY_KIND = {
    "on_policy": {"num_epochs": 2},
    "replay": SMALL_REPLAY,
    "offline": {"min_sample_timesteps_per_iteration": 128},
}
LONGEST = {
    "test_nodes.py",
    "test_faults.py",
    "test_examples.py",
    "test_tune.py",
    "test_docs.py",
    "test_matrix.py",
    "test_page.py",
    "test_watch.py",
    "test_delivery.py",
    "test_signals.py",
    "test_window.py",
}

# For this process and every one that it starts.
ENVIRONMENT = {
    # The tests run side by side and their networks are tiny, so more threads would only spin.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    # A compiled step runs a few times, so XLA should compile quickly rather than well.
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    " --xla_cpu_parallel_codegen_split_count=1 --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
    # At Ray's own low priority, an actor would starve behind the other tests.
    "RAY_worker_niceness": "0",
    # Ray looks for dead nodes more often, and gathers less that no test reads.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    # Ray starts a worker process only when it has an actor for it.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


def kind_of(algorithm):
    schema = find_algorithm(algorithm).settings_type
    if issubclass(schema, ray_rl.DatasetSettings):
        return "offline"
    return "replay" if issubclass(schema, ray_rl.ReplaySettings) else "on_policy"


def small(settings):
    """`settings`, with whatever they leave out made small."""
    algorithm = settings.get("algorithm", "PPO")
    has_replay = issubclass(find_algorithm(algorithm).settings_type, ray_rl.ReplaySettings)
    defaults = SMALL | SMALL_BY_KIND["replay" if has_replay else kind_of(algorithm)]
    if kind_of(algorithm) == "offline":
        defaults.pop("num_steps_sampled_before_learning_starts", None)
        defaults.pop("buffer_size", None)
    if "input" in settings and "env" not in {**settings, **settings.get("evaluation_config", {})}:
        del defaults["num_envs_per_env_runner"]
    return {name: value for name, value in defaults.items() if name not in map(ALIASES.get, settings)} | settings


def pytest_configure():
    os.environ.update(ENVIRONMENT)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of processes compiles ray_rl again


def pytest_collection_finish():
    gc.freeze()  # so that no collection looks through torch and TensorFlow again


def pytest_collection_modifyitems(items):
    """Each TensorFlow learner spends seconds compiling, so the fast subset keeps only its eager tests."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("framework") == "tf":
            item.add_marker(pytest.mark.slow)
    # Files are handed to pytest's workers in this order, so that none is left with a long one at the end.
    items.sort(key=lambda item: item.path.name not in LONGEST)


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
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, [ROOT, ROOT / "examples", STARTUP])))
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


@pytest.fixture
def without_xla(request, monkeypatch):
    """TensorFlow runs its graphs as traced. For a test that is not about compilation, which takes seconds a learner."""
    if "framework" in request.fixturenames and request.getfixturevalue("framework") != "tf":
        return
    tf = import_module("ray_rl.backends.tf.ops").tf
    function = tf.function
    monkeypatch.setattr(tf, "function", lambda fn, **options: function(fn, **options | {"jit_compile": False}))


@pytest.fixture(params=["numpy", "torch", "tf"])
def ops(request):
    return get_backend(request.param)


@pytest.fixture(params=[pytest.param(True, id="local"), pytest.param(False, id="ray", marks=pytest.mark.slow)])
def local_mode(request):
    return request.param


@pytest.fixture
def ray_started():
    from ray_rl.cluster.connection import connect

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
