"""A run's folder may be anyone's. It holds data, and can name no file of the reader's."""

import json
import os
import shutil
from pathlib import Path

import pytest

import ray_rl
from ray_rl.core.errors import CheckpointError
from ray_rl.report import page
from tests.cli.test_commands import invoke
from tests.helpers import metrics_of
from tests.report.test_loggers import resume
from tests.report.test_page import RECORDED, data_of, finished
from tests.report.test_tensorboard import events_of
from tests.report.test_watch import get
from tests.scripted import Counter

ATTACK = "document.title = 'theirs';"


def name_your_files(run):
    """Have four results name a file outside the run, each in another way. The fifth's trace is such a file."""
    yours = run.parent / "yours"
    yours.mkdir()
    for name in ("private.mp4", "private.json", "private.css"):
        (yours / name).write_text("private")
    (run / "videos/link.mp4").symlink_to(yours / "private.mp4")
    (run / "films").symlink_to(yours)
    names = [yours / "private.mp4", "/a/../yours/private.mp4", run / "videos/link.mp4", run / "films/private.mp4"]
    results = metrics_of(run)
    for result, name in zip(results, names, strict=False):
        result["evaluation"]["videos"][0]["path"] = str(name)
    last = Path(results[-1]["evaluation"]["videos"][0]["path"])
    for trace in set(last.parent.glob(f"{last.stem}.*")) - {last}:
        trace.unlink()
        trace.symlink_to(yours / "private.json")
    (run / "metrics.jsonl").write_text("".join(json.dumps(result) + "\n" for result in results))
    return last


def clips_of(shown):
    return [(Path(clip["url"]).name, clip["trace"]) for point in shown["videos"] for clip in point["clips"]]


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.slow
def test_only_files_inside_the_run_are_sent(trainer, store, wandb, tmp_path):
    run = finished(trainer, 5, **RECORDED)
    own = name_your_files(run)
    resume(run, 5, loggers=store.loggers | {"wandb": {}})
    assert [file.name for file in tmp_path.glob("artifacts/*/artifacts/videos/*")] == [own.name]
    assert [content for name, content in wandb.files.items() if name.endswith(".mp4")] == [own.read_bytes()]


def test_only_files_inside_the_run_are_shown(trainer, watch):
    run = finished(trainer, 5, **RECORDED)
    expected = [(name_your_files(run).name, None)]
    assert clips_of(json.loads(get(watch(run), "/runs.json")[1])["runs"][0]) == expected
    assert clips_of(data_of(page.report([str(run)], "report.html"))[0]) == expected
    resume(run, 5)
    assert clips_of(data_of(run / "index.html")[0]) == expected


def test_someone_elses_record_env_opens_no_folder(trainer, tmp_path):
    run = finished(trainer, 1, **RECORDED | {"evaluation_config": {"record_env": str(tmp_path / "films")}})
    edit_json(run / "run.json", lambda content: content.update(origin={"account": "theirs", "place": "there"}))
    assert clips_of(data_of(page.report([str(run)]))[0]) == []


def test_in_a_record_env_folder_only_recorded_videos_are_shown(trainer):
    run = finished(trainer, 5, **RECORDED)
    expected = [(name_your_files(run).name, None)]
    folder = {"record_env": str(run.parent / "yours")}
    edit_json(run / "run.json", lambda content: content["settings"]["evaluation_config"].update(folder))
    assert clips_of(data_of(page.report([str(run)]))[0]) == expected


@pytest.mark.slow
def test_your_own_folder_of_videos_reaches_your_pages_and_loggers(trainer, store, watch, tmp_path):
    pool = {"evaluation_config": {"record_env": str(tmp_path / "films")}}
    run = finished(trainer, 1, loggers=store.loggers, **RECORDED | pool)
    resume(run, 2)
    assert len(list(tmp_path.glob("artifacts/*/artifacts/videos/*.mp4"))) == 2
    assert len(events_of(run).Images("evaluation/video")) == 2
    for shown in (data_of(run / "index.html")[0], data_of(page.report([str(run)], "report.html"))[0]):
        assert len(clips_of(shown)) == 2
    address = watch(run)
    clip = json.loads(get(address, "/runs.json")[1])["runs"][0]["videos"][0]["clips"][0]
    assert (get(address, f"/{clip['url']}")[0], get(address, f"/{clip['trace']}")[0]) == (200, 200)


def test_a_run_that_records_through_a_link_is_told_how_to_see_its_videos(trainer, tmp_path, caplog):
    for folder in ("run", "films"):
        Path(folder).mkdir()
    Path("run/videos").symlink_to(tmp_path / "films")
    finished(trainer, 2, run_dir="run", **RECORDED)
    assert caplog.text.count("films is outside the run. To show and send its videos, name it in record_env") == 1


@pytest.mark.parametrize("name", ["metrics.jsonl", "run.json", "loggers/mlflow.log"])
def test_a_run_whose_records_are_links_to_your_files_is_refused(trainer, name):
    yours, theirs = finished(trainer, 1), finished(trainer, 1)
    (theirs / "loggers").mkdir()
    (theirs / name).unlink(missing_ok=True)
    (theirs / name).symlink_to(yours / name)
    with pytest.raises(CheckpointError, match="outside the run"):
        resume(theirs, 2)
    assert "outside the run" in invoke("report", str(theirs)).stderr
    assert len(metrics_of(yours)) == 1


@pytest.mark.slow
def test_a_loggers_note_chooses_neither_the_working_folder_nor_a_run_of_another_experiment(trainer, store, tmp_path):
    yours = store.client.create_run(store.client.create_experiment("other")).info.run_id
    run = finished(trainer, 1, loggers={"mlflow": {"tracking_uri": "sqlite:///store.db"}})
    (tmp_path / "theirs").mkdir()
    edit_json(run / "loggers/mlflow.json", lambda note: note.update(id=yours, cwd=str(tmp_path / "theirs")))
    resume(run, 2)
    assert (os.listdir("theirs"), store.client.get_run(yours).data.metrics) == ([], {})
    assert store.steps()[-1] == 128


@pytest.mark.slow
@pytest.mark.parametrize("served", [False, True], ids=["report", "watch"])
def test_the_page_runs_no_script_from_the_folder_and_still_shows_traces(trainer, browse, watch, served):
    run = shutil.copytree(finished(trainer, 1, **RECORDED), Path("theirs").absolute())
    (video,) = run.glob("videos/*.mp4")
    video.with_suffix(".css").unlink(missing_ok=True)
    for script in (video.with_suffix(".js"), *run.glob("plotly-*")):
        script.write_text(ATTACK)
    with (run / "index.html").open("a") as file:
        file.write(f"<script>{ATTACK}</script>")
    element = {"tag": "script", "properties": {}, "children": [ATTACK]}
    edit_json(video.with_suffix(".json"), lambda trace: trace.update(complete=element))
    tab = browse(watch(run) if served else page.report([str(run)]))
    tab.wait_for_function("document.title === 'theirs' || document.querySelector('#readout')?.textContent")
    assert (tab.locator("main script").count(), tab.locator("#curve svg").count() > 0) == (0, True)
    assert tab.inner_text("#readout").startswith("Step 0 · action")
    assert tab.evaluate("[...document.scripts].length") == 3


@pytest.mark.slow
def test_the_pages_own_policy_lets_its_script_read_a_long_trace_and_a_sheet_styles_nothing(trainer, browser):
    run = finished(trainer, 1, **RECORDED)
    (video,) = run.glob("videos/*.mp4")
    video.with_suffix(".css").unlink()
    edit_json(video.with_suffix(".json"), lambda trace: trace.update(padding="x" * 3_000_000))
    path = page.report([str(run)])
    with next(run.glob("traces/*.css")).open("a") as sheet:
        sheet.write("h1, :host { display: none !important }")
    path.write_text(path.read_text().replace("</body>", "<script>window.ran = true</script></body>"))
    with browser.new_page(offline=True) as tab:
        tab.goto(path.as_uri())
        tab.get_by_text("Step 0 · action").wait_for()
        assert (tab.locator("h1").is_visible(), tab.evaluate("window.ran")) == (True, None)


def test_a_page_of_runs_links_only_to_pages_that_are_unedited(trainer):
    runs = [finished(trainer, 1, run_dir=Path("sweep", name)) for name in "abc"]
    with (runs[1] / "index.html").open("a") as file:
        file.write(f"<script>{ATTACK}</script>")
    (library,) = runs[2].glob("plotly-*")
    library.unlink()
    library.write_text(ATTACK)
    assert [run["page"] for run in data_of(page.report(["sweep"]))] == ["a/index.html", None, None]


def test_the_library_in_a_runs_folder_is_not_the_installed_file(trainer):
    import plotly

    (library,) = finished(trainer, 1).glob("plotly-*")
    installed = Path(plotly.__file__).parent / "package_data/plotly.min.js"
    assert (library.samefile(installed), library.read_bytes() == installed.read_bytes()) == (False, True)


def test_a_password_in_an_error_is_in_no_file_of_the_run(trainer):
    with pytest.raises(ConnectionError), trainer(Counter) as run:
        raise ConnectionError("cannot reach postgres://me:hunter2@db/x")
    assert "postgres://me:***@db/x" in (run.run_dir / "status.json").read_text()
    assert [file for file in run.run_dir.rglob("*.*") if b"hunter2" in file.read_bytes()] == []


@pytest.mark.slow
def test_secrets_reach_no_logger_and_a_failing_loggers_log_has_none(trainer, store, wandb, monkeypatch, caplog):
    run = finished(trainer, 1, loggers=store.loggers | {"wandb": {}}, env_config={"api_key": "hunter2"})
    (logged,), (streamed,) = store.runs(), wandb.runs.values()
    assert logged.data.params["env_config.api_key"] == "(hidden)"
    assert json.loads(streamed.config)["env_config"]["value"] == {"api_key": "(hidden)"}
    assert data_of(run / "index.html")[0]["settings"]["env_config.api_key"] == "(hidden)"

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://store/password=hunter2")
    log = (finished(trainer, 1, loggers="mlflow") / "loggers/mlflow.log").read_text()
    assert ("nonsense://store/password=***" in log, "hunter2" in log + caplog.text) == (True, False)


def test_a_tracking_uri_with_a_password_is_refused_without_being_repeated(trainer):
    with pytest.raises(ray_rl.ConfigError, match="has a password") as refusal:
        trainer(Counter, loggers={"mlflow": {"tracking_uri": "http://me:hunter2@a"}})
    assert "hunter2" not in str(refusal.value)
