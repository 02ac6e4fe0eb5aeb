import json
import struct
from pathlib import Path

import psutil
import pytest

import ray_rl
from ray_rl.core.errors import ConfigError
from ray_rl.report import loggers
from ray_rl.report.scalars import Rows
from tests.helpers import metrics_of, painted_steps
from tests.report.test_history import result
from tests.report.test_page import RECORDED, finished
from tests.scripted import Counter

RETURN = "evaluation/env_runners/episode_return_mean"


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    for name, value in {
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_MODE": "offline",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }.items():
        monkeypatch.setenv(name, value)


def resume(run, iterations, **settings):
    config = {"env": Counter, "run_dir": run, "stop": {"training_iteration": iterations}}
    with ray_rl.Trainer(config | settings, resume=True) as resumed:
        resumed.fit(verbose=False)


def wandb_records(path):
    """W&B's own messages. The file has them in LevelDB's log format: blocks of 32 KB, and chunks with 7-byte heads."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, message = path.read_bytes(), 7, b""
    while (at := at + (left if (left := -at % 32768) < 7 else 0)) < len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        message, at = message + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(message)
            message = b""


def as_dict(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_wandb_gets_settings_numbers_and_videos_and_a_resume_goes_on_with_the_run(trainer, caplog):
    run = finished(trainer, 2, loggers={"wandb": {"project": "tests", "tags": ["a"]}}, **RECORDED)
    resume(run, 3)
    assert "wandb" not in caplog.text
    records = [record for path in sorted(Path("wandb").glob("offline-*/*.wandb")) for record in wandb_records(path)]
    first, second = (record.run for record in records if record.HasField("run") and record.run.display_name)
    assert (first.run_id, first.project, first.display_name, list(first.tags)) == (
        second.run_id,
        "tests",
        run.name,
        ["a"],
    )
    config = as_dict(item for record in records for item in record.config.update)
    assert (config["entropy_coeff"], config["model"]["fcnet_hiddens"]) == (0.01, [64, 64])
    rows = [as_dict(record.history.item) for record in records if record.HasField("history")]
    keys = "_step", "evaluation/num_env_steps_sampled_lifetime", RETURN, "learners/default_policy/total_loss"
    assert [[row[key] for key in keys] for row in rows] == [
        [64 * number, 64 * number, 5, each["learners"]["default_policy"]["total_loss"]]
        for number, each in enumerate(metrics_of(run), 1)
    ]
    videos = list(Path("wandb").glob("offline-*/files/media/videos/**/*.mp4"))
    assert [painted_steps(video) for video in videos] == [list(range(6))] * 3


@pytest.mark.slow
def test_mlflow_gets_settings_numbers_and_videos_and_a_resume_goes_on_with_the_run(
    trainer, tmp_path, caplog, monkeypatch
):
    from mlflow import MlflowClient

    uri, odd = f"sqlite:///{tmp_path}/store.db", {"a:b <c>": 1, "..": 2}
    run = finished(
        trainer,
        2,
        loggers=[{"mlflow": {"tracking_uri": "sqlite:///store.db", "experiment_name": "tests"}}],
        env_config=odd,
        **RECORDED,
    )
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    resume(run, 3, loggers={"mlflow": {"run_name": "renamed"}})
    assert "Training goes on" not in caplog.text
    client = MlflowClient(uri)
    (logged,) = client.search_runs([client.get_experiment_by_name("tests").experiment_id])
    assert (logged.info.status, logged.info.run_name, logged.data.params["entropy_coeff"]) == (
        "FINISHED",
        "renamed",
        "0.01",
    )
    assert (logged.data.params["stop.training_iteration"], logged.data.tags["stop.training_iteration"]) == ("2", "3")
    history = client.get_metric_history(logged.info.run_id, RETURN)
    assert [(each.step, each.value) for each in history] == [(64, 5), (128, 5), (192, 5)]
    videos = Path(client.download_artifacts(logged.info.run_id, "videos", str(tmp_path)))
    assert [painted_steps(video) for video in videos.glob("*.mp4")] == [list(range(6))] * 3


def test_a_late_evaluation_is_sent_once_at_the_step_that_earned_it():
    rows, results = Rows(), [result(1, evaluated=1), result(2, evaluated=1), result(3, 7, evaluated=2, filmed=True)]
    late = [row for each in results for row in rows.of(each) if row.pool == "evaluation"]
    assert [(row.step, row.numbers[RETURN], len(row.videos)) for row in late] == [(10, 1, 0), (20, 7, 1)]


@pytest.mark.slow
def test_a_failing_logger_is_told_of_and_a_resume_sends_what_it_missed(trainer, tmp_path, caplog, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://store")
    run = finished(trainer, 2, loggers="mlflow")
    assert (caplog.text.count("Training goes on"), "nonsense" in caplog.text, len(metrics_of(run))) == (1, True, 2)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/store.db")
    resume(run, 3)
    sent = json.loads((run / "loggers" / "mlflow.json").read_text())["id"]
    assert [each.value for each in MlflowClient(uri).get_metric_history(sent, "training_iteration")] == [1, 2, 3]


@pytest.mark.slow
def test_a_logger_that_hangs_holds_up_neither_training_nor_its_end(trainer, caplog, monkeypatch):
    monkeypatch.setattr(loggers, "FINISH_S", 1)
    run = trainer(Counter, loggers="wandb", stop={"training_iteration": 50})
    (process := psutil.Process(run._report._loggers[0]._process.pid)).suspend()
    assert run.fit(verbose=False)["training_iteration"] == 50
    run.close()
    assert ("wandb did not finish within 1 s" in caplog.text, process.is_running()) == (True, False)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("wanbd", "should name wandb or mlflow, or a list of them, not 'wanbd'"),
        (True, "should name wandb or mlflow"),
        ({"wandb": {"projet": "a"}}, "unknown keyword 'projet'. It takes: project"),
        ({"wandb": {"api_key": "a"}}, "environment variable"),
        ({"wandb": "mine"}, "not a mapping"),
        ({"wandb": {"mode": "of"}}, "has wandb.mode, which should be 'online'"),
        ({"mlflow": {"tracking_uri": "http://me:secret@localhost"}}, "has a password"),
        ({"mlflow": {"tracking_uri": "mysql://localhost/db?password=secret"}}, "has a password"),
    ],
)
def test_a_logger_that_is_wrongly_given_is_refused(trainer, value, message):
    with pytest.raises(ConfigError, match=message):
        trainer(Counter, loggers=value)


def test_a_missing_client_is_named_before_anything_starts(trainer, monkeypatch):
    monkeypatch.setattr(loggers, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match="pip install wandb"):
        trainer(Counter, loggers="wandb")


def test_a_checkpoint_does_not_choose_where_a_new_run_is_sent(trainer):
    manifest = Path(trainer(Counter).save("saved"), "checkpoint.json")
    stored = json.loads(manifest.read_text())
    stored["settings"]["loggers"] = {"mlflow": {"tracking_uri": "sqlite:///theirs.db"}}
    manifest.write_text(json.dumps(stored))
    with pytest.raises(ConfigError, match=r"someone else's: loggers.mlflow.tracking_uri \(sqlite:///theirs\.db\)"):
        trainer(Counter, checkpoint="saved")
    assert not (trainer(Counter, checkpoint="saved", loggers=[]).run_dir / "loggers").exists()
