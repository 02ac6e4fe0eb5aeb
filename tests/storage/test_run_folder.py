from pathlib import Path

import pytest

from ray_rl import ConfigError, Trainer
from ray_rl.core.errors import CheckpointError
from ray_rl.storage import checkpoint
from tests.conftest import SMALL
from tests.helpers import copy_of_running, metrics_of
from tests.scripted import Counter
from tests.storage.test_checkpoint import edit

CONFIG = SMALL | {"env": "CartPole-v1", "stop": {"training_iteration": 2}}


def fit(config, **options):
    with Trainer(config, **options) as trainer:
        trainer.fit(verbose=False)
    return trainer.run_dir


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def iterations(run, name="metrics.jsonl"):
    return [result["training_iteration"] for result in metrics_of(run, name)]


def test_a_new_run_never_overwrites_an_old_one():
    before = contents(fit(CONFIG | {"run_dir": "mine"}))
    with pytest.raises(ConfigError, match=r"mine already holds a run.*--resume"):
        Trainer(CONFIG | {"run_dir": "mine"})
    with Trainer.restore("mine", lr=1e-4) as restored:
        restored.train()
    assert (restored.run_dir.name, iterations(restored.run_dir)) == ("mine-2", [3])
    assert contents(Path("mine").absolute()) == before
    assert len({fit(CONFIG), fit(CONFIG), fit(CONFIG)}) == 3


def test_two_live_runs_cannot_share_a_folder(trainer):
    trainer(Counter, run_dir="mine")
    with pytest.raises(ConfigError, match="in use by a run that is still going"):
        trainer(Counter, run_dir="mine")


def test_resuming_goes_on_in_place_with_the_live_settings():
    run = fit(CONFIG | {"seed": None})
    seed = checkpoint.read(run).settings["seed"]
    assert fit(CONFIG | {"seed": None, "lr": 0.01, "stop": {"training_iteration": 3}}, resume=True) == run
    assert fit({"run_dir": run, "stop": {"timesteps_total": 256}}, resume=True) == run
    assert iterations(run) == [1, 2, 3, 4]
    assert [result["learners"]["default_policy"]["lr"] for result in metrics_of(run)][2:] == [0.01, 0.01]
    assert checkpoint.read(run).settings["seed"] == seed


def test_resuming_a_finished_run_trains_no_more():
    run = fit(CONFIG)
    assert iterations(fit(CONFIG, resume=True)) == [1, 2] == iterations(run)


def test_resuming_nothing_is_an_error():
    with pytest.raises(CheckpointError, match="no run to resume in typo"):
        Trainer(CONFIG | {"run_dir": "typo"}, resume=True)


def test_a_resume_after_a_kill_has_no_torn_or_repeated_iteration_and_loses_nothing(trainer):
    run = trainer("CartPole-v1", checkpoint_freq=2)
    for _ in range(3):
        run.train()
    copy_of_running(run, "killed")
    with open("killed/metrics.jsonl", "a") as metrics:
        metrics.write('{"training_iteration": 4, "ti')
    fit({"run_dir": "killed", "stop": {"training_iteration": 4}}, resume=True)
    assert iterations("killed") == [1, 2, 3, 4]
    assert Path("killed/metrics.discarded.jsonl").read_text().count("training_iteration") == 2


def test_a_restore_goes_on_in_its_own_folder_only_from_the_latest_iteration(trainer):
    with trainer("CartPole-v1", run_dir="mine") as run:
        early = run.save()
        run.train()
        late = run.save()
    with pytest.raises(ConfigError, match="already holds a run"):
        trainer(checkpoint=early, run_dir="mine")
    trainer(checkpoint=late, run_dir="mine").train()
    assert iterations("mine") == [1, 2]


def test_settings_left_out_of_a_resume_stay_the_runs_own():
    run = fit(CONFIG | {"gamma": 0.5, "model": {"fcnet_activation": "relu"}})
    fit({"env": "CartPole-v1", "stop": {"training_iteration": 3}}, resume=True)
    saved = checkpoint.read(run)
    assert (saved.iteration, saved.settings["gamma"], saved.settings["model"]["fcnet_activation"]) == (3, 0.5, "relu")


def test_a_resume_without_a_folder_finds_the_run_of_the_same_env():
    ours, _ = fit(CONFIG), fit(CONFIG | {"env": "Acrobot-v1"})
    assert fit(CONFIG, resume=True) == ours


def test_saving_into_the_runs_own_folder_does_not_rewind_a_resume(trainer):
    with trainer("CartPole-v1", run_dir="mine") as run:
        run.train()
        path = run.save(run.run_dir)
        run.train()
    Trainer({"run_dir": "mine"}, resume=True).close()
    assert (checkpoint.read(path).iteration, checkpoint.read("mine").iteration, iterations("mine")) == (1, 2, [1, 2])


def test_a_best_checkpoint_by_another_metric_is_kept():
    run = fit(CONFIG | {"evaluation_interval": 5})
    fit(CONFIG | {"evaluation_interval": 0, "stop": {"training_iteration": 3}}, resume=True)
    assert checkpoint.read(run / "checkpoints/iteration_000001").score["metric"].startswith("evaluation")


def test_a_file_in_place_of_the_video_folder_is_refused(trainer, tmp_path):
    Path("taken").touch()
    with pytest.raises(ConfigError, match="is not a folder"):
        trainer(Counter, record_env=tmp_path / "taken")


def test_new_resources_replace_the_stored_ones_and_those_of_the_driver_are_refused(trainer):
    camera = {"custom_resources_per_env_runner": {"camera": 1}}
    with pytest.raises(ConfigError, match="would reserve no camera, since the evaluation runner is in the driver"):
        trainer(Counter, evaluation_num_env_runners=0, evaluation_config=camera)
    path = trainer(Counter, num_env_runners=0, evaluation_num_env_runners=0).save()
    edit(Path(path), lambda manifest: manifest["settings"].update(camera, evaluation_config=camera))
    trainer(Counter, checkpoint=path)
    none = {"custom_resources_per_env_runner": {}}
    settings = checkpoint.read(
        trainer(Counter, checkpoint=path, num_env_runners=2, evaluation_config=none, **none).save()
    ).settings
    assert (settings["custom_resources_per_env_runner"], settings["evaluation_config"]) == ({}, none)
    with pytest.raises(ConfigError, match="cannot have CPU"):
        trainer(Counter, custom_resources_per_env_runner={"CPU": 1})
