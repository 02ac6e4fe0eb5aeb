"""What a stored file may ask for."""

import json
import shutil
import socket
from pathlib import Path

import pytest

import ray_rl
from ray_rl.resolver.start import restored, resumed
from ray_rl.rllib.settings.translation import translate
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.multi_agent_envs import Turns
from tests.test_released import RELEASED

DESTINATIONS = [
    ({"record_env": "/srv/theirs"}, "record_env"),
    ({"record_env": "../theirs"}, "record_env"),
    ({"record_env": "~/theirs"}, "record_env"),
    ({"evaluation_config": {"record_env": "/srv/theirs"}}, "evaluation_config.record_env"),
    ({"loggers": {"wandb": {"entity": "theirs"}}}, "loggers.wandb.entity"),
    ({"loggers": {"wandb": {"dir": "/srv/theirs"}}}, "loggers.wandb.dir"),
    ({"loggers": {"mlflow": {"tracking_uri": "sqlite:////srv/theirs.db"}}}, "loggers.mlflow.tracking_uri"),
]


@pytest.fixture
def run(trainer):
    with trainer("CartPole-v1", run_dir="run") as made:
        made.train()
    return Path("run")


def store(run, settings):
    for file in (run / "run.json", run / "checkpoints/latest/checkpoint.json"):
        document = json.loads(file.read_text())
        document["settings"] |= settings
        file.write_text(json.dumps(document))


def on_another_machine(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "another-machine")


def resume(run, trust_code=False, **settings):
    """The settings that it would go on with. No trainer starts, so nothing is sent to any destination."""
    return resumed(translate({"run_dir": str(run), **settings}), trust_code=trust_code).config


@pytest.mark.parametrize(("stored", "setting"), DESTINATIONS, ids=str)
def test_a_restore_uses_a_stored_destination_only_if_it_is_given_again_or_trusted(run, stored, setting):
    store(run, stored)
    with pytest.raises(ray_rl.ConfigError, match=rf"someone else's: {setting} \(.*theirs.*trust_code"):
        ray_rl.Trainer.restore(run)
    assert [path.name for path in Path().iterdir()] == ["run"]
    for start in (restored(run, stored, trust_code=False), restored(run, {}, trust_code=True)):
        assert {name: start.config[name] for name in stored} == stored


@pytest.mark.parametrize(("stored", "setting"), DESTINATIONS, ids=str)
def test_only_a_users_own_run_resumes_to_its_destinations(run, monkeypatch, stored, setting):
    store(run, stored)
    moved = shutil.copytree(run, "moved")
    assert resume(moved).items() >= stored.items()
    on_another_machine(monkeypatch)
    assert resume(run).items() >= stored.items()  # a job that comes back on another node
    with pytest.raises(ray_rl.ConfigError, match=f"someone else's: {setting}"):
        ray_rl.Trainer({"run_dir": moved}, resume=True)
    assert resume(moved, **stored).items() >= stored.items()
    assert resume(moved, trust_code=True).items() >= stored.items()


def released_run(name, settings, host):
    run = Path(shutil.copytree(RELEASED / name, "old"))
    store(run, settings)
    status = json.loads((RELEASED / "format3_dqn/status.json").read_text())
    (run / "status.json").write_text(json.dumps(status | {"host": host}))
    return run


def test_a_released_run_is_the_users_own_if_it_was_written_on_this_machine(monkeypatch):
    run = released_run("format3_dqn", {"record_env": "/srv/videos"}, socket.gethostname())
    assert resume(run)["record_env"] == "/srv/videos"
    on_another_machine(monkeypatch)
    with pytest.raises(ray_rl.ConfigError, match="someone else's: record_env"):
        resume(run)
    assert resume(run, record_env="/srv/videos")["record_env"] == "/srv/videos"


def test_a_released_run_is_the_users_own_if_it_is_at_the_absolute_path_that_it_names():
    run = released_run("format3_dqn", {"record_env": "/srv/videos", "run_dir": f"{Path.cwd()}/old/"}, "another-node")
    assert resume(run)["record_env"] == "/srv/videos"
    Path("link").symlink_to(run)
    for run_dir in ("old", f"{Path.cwd()}/link"):
        store(run, {"run_dir": run_dir})
        with pytest.raises(ray_rl.ConfigError, match="someone else's: record_env"):
            resume(run)


def test_a_released_run_from_another_machine_may_read_its_dataset():
    run = released_run("format3_marwil", {"input": "/data/episodes"}, "another-machine")
    assert resume(run)["input"] == "/data/episodes"


def test_a_run_without_an_origin_is_not_trusted(run):
    document = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(document | {"origin": None}))
    assert resume(run)["env"] == "CartPole-v1"
    store(run, {"record_env": "/srv/theirs"})
    with pytest.raises(ray_rl.ConfigError, match="someone else's: record_env"):
        resume(run)


def test_places_that_are_the_users_own_need_no_trust(run):
    stored = {"record_env": "clips", "loggers": {"wandb": {"project": "cartpole"}, "mlflow": {}}}
    store(run, stored)
    assert restored(run, {}, trust_code=False).config.items() >= stored.items()


def test_an_alias_does_not_hide_a_destination(run):
    store(run, {"evaluation_config": {"monitor": "/srv/theirs"}})
    with pytest.raises(ray_rl.ConfigError, match="someone else's"), pytest.warns(FutureWarning):
        ray_rl.Trainer.restore(run)


def test_turning_the_loggers_off_needs_no_trust_and_evaluation_never_does(run):
    store(run, {"loggers": {"wandb": {"entity": "theirs"}}})
    with ray_rl.Trainer.restore(run, loggers=[]) as branch:
        assert branch.train()["training_iteration"] == 2
    store(run, {"record_env": "/srv/theirs"})
    assert evaluate_checkpoint(run, {}, episodes=1)["weights_iteration"] == 1


def test_someone_elses_folder_cannot_link_its_checkpoints_to_another_place(run, monkeypatch):
    theirs = Path(shutil.move(run, "theirs"))
    shutil.move(theirs / "checkpoints", "mine")
    (theirs / "checkpoints").symlink_to(Path("mine").absolute())
    assert resume(theirs)["env"] == "CartPole-v1"
    on_another_machine(monkeypatch)
    with pytest.raises(ray_rl.ConfigError, match=r"checkpoints is a link to .*mine"):
        ray_rl.Trainer({"run_dir": theirs}, resume=True)


def test_a_stored_path_is_not_read_for_a_policy_that_the_checkpoint_lacks(trainer):
    private = trainer(Turns).save("private")
    with trainer(Turns, run_dir="run", multiagent={"policies": {"a": {}, "b": {"checkpoint": private}}}) as run:
        run.train()
    trainer(Turns, checkpoint="run")  # it has `b`, so the path is only a record
    policies = {"a": {}, "b": {}, "c": {"checkpoint": private}}
    store(Path("run"), {"multiagent": {"policies": policies, "policy_mapping_fn": None, "policies_to_train": None}})
    with pytest.raises(ray_rl.ConfigError, match=r"someone else's: multiagent.policies.c \(.*private\)"):
        trainer(Turns, checkpoint="run")
