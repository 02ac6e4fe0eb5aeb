import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import ray_rl
from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.storage import checkpoint
from tests.conftest import small
from tests.helpers import arrays_of, assert_close, python
from tests.scripted import Counter, CountingCore


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    settings = {"env": "CartPole-v1", "model": {"use_lstm": True}, "observation_filter": "MeanStdFilter", "num_gpus": 1}
    with ray_rl.Trainer(small(settings | {"run_dir": folder / "run"})) as run:
        run.train()
        return run.save(folder / "saved")


@pytest.fixture
def saved(trained_once):
    return Path(shutil.copytree(trained_once, "saved")).absolute()


def edit(folder, change):
    manifest = json.loads((folder / "checkpoint.json").read_text())
    change(manifest)
    (folder / "checkpoint.json").write_text(json.dumps(manifest))


def test_a_checkpoint_is_json_and_safetensors(saved):
    assert sorted(file.suffix for file in saved.iterdir()) == [".json", ".safetensors"]


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_a_cut_off_file_is_named(saved, pattern):
    (file,) = saved.glob(pattern)
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(CheckpointError, match=f"{file.name} is cut off or damaged"):
        ray_rl.load_policy(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    edit(saved, lambda manifest: manifest.update(format=99))
    with pytest.raises(CheckpointError, match=r"has format 99.*Upgrade ray_rl"):
        ray_rl.Trainer.restore(saved)


def test_a_missing_checkpoint_is_named():
    with pytest.raises(CheckpointError, match=r"no checkpoint at .*nowhere: no such path"):
        ray_rl.load_policy("nowhere")


@pytest.mark.parametrize("failing_call", [1, 2])
def test_a_failed_save_leaves_the_last_good_checkpoint(trainer, monkeypatch, failing_call):
    run = trainer("CartPole-v1")
    before, calls = arrays_of(run.save("saved")), []
    run.train()

    def full(descriptor):
        calls.append(descriptor)
        if len(calls) == failing_call:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CheckpointError, match="No space left"):
        run.save("saved")
    assert_close(arrays_of("saved"), before, 0)
    run.save("saved")
    assert len(list(Path("saved").iterdir())) == 2


@pytest.mark.slow
def test_kills_during_saving_leave_a_whole_checkpoint(trainer):
    trainer(Counter).save("saved")
    writer = """
import itertools, pathlib, numpy as np
from ray_rl.storage.checkpoint import *
first = read("saved")
(policy,) = first.policies.values()
for i in itertools.count():
    state = PolicyState(policy.module_spec, policy.learner, {"w": np.full(10**6, i)})
    write(Checkpoint(first.settings, first.progress | {"iteration": i}, {"p": state}), pathlib.Path("saved"))
    print(flush=True)
"""
    for delay in np.linspace(0, 0.05, 8):
        with subprocess.Popen([sys.executable, "-c", writer], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(delay)
            process.kill()
        loaded = checkpoint.read("saved")
        assert (loaded.policies["p"].arrays["w"] == loaded.iteration).all()


def test_saving_into_a_folder_leaves_the_users_files(trainer):
    Path("mine").mkdir()
    Path("mine/model.safetensors").write_text("mine")
    trainer("CartPole-v1").save("mine")
    assert Path("mine/model.safetensors").read_text() == "mine"


@pytest.mark.slow
def test_a_checkpoint_from_64_runners_and_a_gpu_acts_with_no_ray_and_no_framework(saved, trainer):
    edit(saved, lambda manifest: manifest["settings"].update(num_env_runners=64, local_mode=False))
    script = """
        import sys, ray_rl
        policy = ray_rl.load_policy("saved")
        print([policy.act([0, 0, angle, 0]) for angle in (-0.2, 0.2, 0.1)])
        assert not {"ray", "torch", "tensorflow", "keras"} & sys.modules.keys()
    """
    policy = ray_rl.load_policy(saved)
    assert python(script).strip() == str([policy.act([0, 0, angle, 0]) for angle in (-0.2, 0.2, 0.1)])
    assert trainer(checkpoint=saved, num_workers=0, num_gpus=0).train()["training_iteration"] == 2


def test_a_lambda_saves_and_acts_and_a_restore_asks_for_it_by_name(trainer):
    path = trainer(lambda config: Counter(config), env_config={7: "seven", "shape": lambda x: x}).save()
    assert ray_rl.load_policy(path).act([1e6]) in (0, 1)
    with pytest.raises(ConfigError, match=r"env \(<lambda>\), env_config.shape \(<lambda>\). Give them again"):
        trainer(checkpoint=path, trust_code=True)
    restored = trainer(checkpoint=path, env=Counter, env_config={"shape": abs})
    assert restored._plan.settings.env_config == {7: "seven", "shape": abs}


@pytest.mark.parametrize(
    "settings",
    [
        {"env": {"$false": "marker_module:Counter"}},
        {"env": {"$array": ["U30", "marker_module:Counter"]}},
        {"evaluation_config": {"$items": [[{"$false": "env"}, "marker_module:Counter"]]}, "evaluation_interval": 1},
        {"model": {"custom_model": "marker_module.Counter"}},
        {"model_config": {"custom_model": "marker_module.Counter"}},
        {"multiagent": {"policies": {"default_policy": {"model": {"custom_model": "marker_module.Counter"}}}}},
    ],
)
def test_no_other_spelling_makes_a_checkpoint_run_code(saved, monkeypatch, settings):
    Path("marker_module.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "marker_module", raising=False)

    def change(manifest):
        kept = {key: value for key, value in manifest["settings"].items() if not key.startswith("rl_module")}
        manifest["settings"] = kept | settings

    edit(saved, change)
    with pytest.raises(ray_rl.RayRLError, match=r"cannot hold|holds no code|is damaged"):
        ray_rl.Trainer.restore(saved)
    assert not Path("imported").exists()


def test_loading_runs_no_code_that_a_checkpoint_names(trainer, monkeypatch):
    path = Path(trainer(Counter, model={"core": CountingCore}).save("saved"))
    Path("marker_module.py").write_text("open('imported', 'w').close()\nfrom tests.scripted import *")
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "marker_module", raising=False)
    manifest = path / "checkpoint.json"
    manifest.write_text(manifest.read_text().replace("tests.scripted", "marker_module"))
    for load in (ray_rl.load_policy, ray_rl.Trainer.restore):
        with pytest.raises(ConfigError, match=r"model.core \(marker_module:CountingCore\)"):
            load(path)
    assert not Path("imported").exists()
    ray_rl.load_policy(path, trust_code=True)
    assert Path("imported").exists()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"model": {"lstm_cell_size": 8}},
            CheckpointError,
            r"core/kernel' is \[64, 256\] in it but \[64, 32\] in the model",
        ),
        ({"observation_filter": "NoFilter"}, CheckpointError, "statistics/.* but absent in the model"),
        ({"model": {"fcnet_activation": "relu"}}, ConfigError, "was trained with its default"),
        ({"env": "Acrobot-v1"}, ConfigError, "the checkpoint has the observation space"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(saved, trainer, changes, error, message):
    with pytest.raises(error, match=message):
        trainer(checkpoint=saved, **changes)
