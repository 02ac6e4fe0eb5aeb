"""Each step reaches a logger once, through outages and kills."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import ray_rl
from ray_rl.report import loggers
from ray_rl.report.names import settings_as_text
from ray_rl.report.scalars import Rows
from tests.helpers import eventually, metrics_of
from tests.report.test_history import result
from tests.report.test_loggers import RETURN, resume
from tests.report.test_page import RECORDED, finished
from tests.scripted import Counter

KILLED_AT_FIVE = """
import json, sys, time, ray_rl
from tests.conftest import small
from tests.scripted import Counter

trainer = ray_rl.Trainer(small({"env": Counter, "run_dir": "run", "checkpoint_freq": 3, **json.loads(sys.argv[1])}))
for _ in range(5):
    trainer.train()
print("trained", flush=True)
time.sleep(200)
"""


def steps_up_to(iteration):
    return [64 * number for number in range(1, iteration + 1)]


def senders_of(pid=None):
    return [child for child in psutil.Process(pid).children() if "loggers.sender" in " ".join(child.cmdline())]


def noted_step(run, name):
    return json.loads(Path(run, "loggers", f"{name}.json").read_text()).get("step")


def steps_in(run):
    return [row["_step"] for row in run.history]


@pytest.mark.slow
def test_what_wandb_refused_until_the_end_arrives_once_after_a_resume(trainer, wandb, monkeypatch, caplog):
    run = trainer(Counter, loggers="wandb")
    run.train()
    eventually(lambda: [steps_in(each) for each in wandb.runs.values()] == [[64]])
    wandb.down = True
    for _ in range(3):
        run.train()
    with monkeypatch.context() as impatient:
        impatient.setattr(loggers, "FINISH_S", 3)
        run.close()
    assert "Resuming the run sends the rest" in caplog.text
    wandb.down = False
    resume(run.run_dir, 5)
    assert [steps_in(each) for each in wandb.runs.values()] == [steps_up_to(5)]


@pytest.mark.slow
def test_a_resume_whose_wandb_run_was_deleted_starts_a_new_one_with_everything(trainer, wandb, caplog):
    run = finished(trainer, 2, loggers="wandb", **RECORDED)
    (deleted,) = wandb.runs.values()
    deleted.deleted = True
    resume(run, 3)
    assert [steps_in(each) for each in wandb.runs.values()] == [steps_up_to(2), steps_up_to(3)]
    assert "wandb" not in caplog.text


@pytest.mark.slow
def test_after_a_kill_and_a_resume_at_once_each_logger_has_one_run_with_each_step_once(store, wandb):
    settings = {"loggers": store.loggers | {"wandb": {}}, "evaluation_interval": 1, "evaluation_duration": 1}
    command = [sys.executable, "-c", KILLED_AT_FIVE, json.dumps(settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as driver:
        try:
            driver.stdout.readline()
            eventually(lambda: store.steps() == steps_up_to(5) and noted_step("run", "wandb") in (320, None))
            orphans = senders_of(driver.pid)
            for orphan in orphans:
                orphan.suspend()  # so that they are still there when the new driver has written
        finally:
            driver.kill()
    with ray_rl.Trainer({"env": Counter, "run_dir": "run", "stop": {"training_iteration": 8}}, resume=True) as resumed:
        resumed.fit(verbose=False)
        for orphan in orphans:
            orphan.resume()
    assert [each["training_iteration"] for each in metrics_of("run")] == [*range(1, 9)]
    (logged,), (streamed,) = store.runs(), wandb.runs.values()
    assert store.steps() == store.steps(RETURN) == steps_in(streamed) == steps_up_to(8)
    assert logged.data.tags["discarded_steps/193"] == streamed.summary["discarded_steps/193"] == "193 to 320"
    assert logged.info.status == "FINISHED"


@pytest.mark.slow
def test_a_sender_that_is_killed_is_replaced_and_nothing_is_sent_twice(trainer, store):
    run = trainer(Counter, loggers=store.loggers)
    first_note = (run.run_dir / "loggers/mlflow.json").read_text()
    run.train()
    eventually(lambda: store.steps() == [64])
    (sender,) = senders_of()
    sender.suspend()
    (run.run_dir / "loggers/mlflow.json").write_text(first_note)  # as if it had been killed before it noted anything
    sender.kill()
    run.train()
    eventually(lambda: store.steps() == [64, 128])
    run.close()
    (logged,) = store.runs()
    assert (store.steps(), [tag for tag in logged.data.tags if "discarded" in tag]) == ([64, 128], [])


@pytest.mark.slow
def test_a_video_that_mlflow_could_not_take_is_sent_later_and_holds_up_no_number(trainer, store, tmp_path):
    (tmp_path / "artifacts").write_text("in the folder's way")
    run = finished(trainer, 2, loggers=store.loggers, **RECORDED)
    assert store.steps() == [64, 128]
    (tmp_path / "artifacts").unlink()
    resume(run, 2)
    assert (store.steps(), len(list(tmp_path.glob("artifacts/*/artifacts/videos/*.mp4")))) == ([64, 128], 2)


@pytest.mark.slow
def test_names_that_mlflow_would_take_for_one_stay_apart(trainer, store):
    names = ["cost [$]", "cost [€]", "cost ___", "x" * 300 + "a", "x" * 300 + "b"]

    class Costs(ray_rl.Callbacks):
        def on_train_result(self, result):
            result.update({name: number for number, name in enumerate(names)})

    finished(trainer, 1, loggers=store.loggers, callbacks=Costs, env_config={"a$": 1, "a€": 2})
    (logged,) = store.runs()
    sent = {key: value for key, value in logged.data.metrics.items() if key.startswith(("cost", "xxx"))}
    assert (sorted(sent.values()), sent["cost ___"]) == ([0, 1, 2, 3, 4], 2)
    assert sorted(value for key, value in logged.data.params.items() if key.startswith("env_config.a")) == ["1", "2"]


def test_nested_names_that_join_into_one_stay_apart():
    rows = Rows()
    (first,) = rows.of(result(1) | {"a": {"b": 1}, "a/b": 2})
    (second,) = rows.of(result(2) | {"a/b": 3})
    assert (first.numbers["a/b"], first.numbers["a/b (2)"], second.numbers["a/b (2)"]) == (1, 2, 3)
    assert sorted(settings_as_text({"a": {"b": 1}, "a.b": 2, "a/b": 3}).values()) == ["1", "2", "3"]
