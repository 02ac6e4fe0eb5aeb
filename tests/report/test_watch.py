import json
import os
import re
import signal
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from ray_rl.core.errors import EnvError
from ray_rl.report import live, page
from ray_rl.report.tensorboard import TensorBoardWriter
from ray_rl.report.toward_stop import TowardStop
from ray_rl.storage import status
from tests.cli.test_commands import COMMAND, SMALL, invoke
from tests.helpers import eventually, python
from tests.report.test_history import result
from tests.report.test_page import NASTY, RECORDED, data_of, finished
from tests.scripted import Counter


def get(address, path, method="GET", **headers):
    connection = HTTPConnection(urlsplit(address).netloc, timeout=30)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read()


def state_of(run):
    (shown,) = data_of(Path(run, "index.html"))
    return shown["status"]["state"], shown["status"]["reason"]


class Breaks(Counter):
    broken = False

    def step(self, action):
        if self.broken:
            raise RuntimeError(NASTY)
        return super().step(action)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 380])
def test_a_live_run_is_followed_to_its_end_without_losing_the_readers_place(trainer, browse, watch, width):
    tab = browse(watch("runs"), width)
    assert tab.inner_text("h1") == "No runs yet"
    run = trainer(Counter, run_dir="runs/a", env_config={"lengths": [200]}, stop={"training_iteration": 4}, **RECORDED)
    run.train()
    run.train()
    tab.wait_for_function("document.querySelectorAll('#player option').length === 2")
    assert all(text in tab.inner_text("#status") for text in ("Running", "training_iteration 2 of 4", " left."))
    if width > 500:
        box = tab.locator("#curve").bounding_box()
        tab.mouse.move(box["x"] + 200, box["y"] + 100)
        tab.mouse.down()
        tab.mouse.move(box["x"] + 500, box["y"] + 400, steps=4)
        tab.mouse.up()
        tab.wait_for_function("document.querySelector('#curve').layout.xaxis.range[0] > 1")
    tab.get_by_text("Earlier").press("Enter")
    tab.evaluate("scrollTo(0, 300); window.playing = document.querySelector('#player video')")
    tab.wait_for_function("playing.currentTime > 0.5")
    zoom = "document.querySelector('#curve').layout.xaxis.range"
    before, played = tab.evaluate(zoom), tab.evaluate("playing.currentTime")

    run.fit(verbose=False)
    tab.wait_for_function("document.querySelector('.state').textContent === 'Finished'")
    assert "training_iteration reached 4" in tab.inner_text("#status")
    assert tab.locator("#player option").count() == 4
    assert tab.evaluate("[playing.isConnected, playing.paused, document.activeElement.textContent]") == [
        True,
        False,
        "Earlier",
    ]
    assert tab.evaluate("playing.currentTime") > played
    assert tab.evaluate("scrollY") == pytest.approx(300, abs=45)  # a line of the status above may wrap
    assert (tab.evaluate(zoom) == before) == (width > 500)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 380])
def test_a_live_run_is_followed_to_a_crash_whose_error_stays_text(trainer, browse, watch, width, monkeypatch):
    run = trainer(Breaks, num_consecutive_failures_tolerance=0)
    run.train()
    tab = browse(watch(run.run_dir), width)
    assert tab.inner_text(".state") == "Running"
    monkeypatch.setattr(Breaks, "broken", True)
    with pytest.raises(EnvError), run:
        run.fit(verbose=False)
    tab.wait_for_selector(".state.failed")
    for each in (tab, browse(run.run_dir / "index.html", width)):
        assert f"RuntimeError: {NASTY}" in each.inner_text("#status")
        assert (each.locator("img").count(), each.evaluate("document.documentElement.scrollWidth")) == (0, width)


@pytest.mark.slow
def test_a_killed_run_does_not_look_alive(browse, watch):
    command = [*COMMAND, "train", "env=CartPole-v1", *SMALL, "--local"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(Path("run/metrics.jsonl").exists)
            tab = browse(watch("run"))
            assert tab.inner_text(".state") == browse("run/index.html").inner_text(".state") == "Running"
        finally:
            process.kill()
    tab.wait_for_selector(".state.killed")
    later = browse("run/index.html")
    later.clock.set_fixed_time(time.time() + 60)
    later.reload()
    assert later.inner_text(".state") == "Killed"
    assert state_of(page.report(["run"]).parent)[0] == "killed"


def test_a_run_shows_as_alive_through_a_long_iteration(trainer, monkeypatch):
    monkeypatch.setattr(live, "_HEARTBEAT_S", 0.1)
    run = trainer(Counter).run_dir
    first = json.loads((run / status.STATUS).read_text())  # `status.read` would call it killed after a short stall
    eventually(lambda: data_of(run / "index.html")[0]["status"]["expires"] > first["expires"], 20)
    assert first["state"] == "running"


def test_a_run_is_starting_from_the_moment_that_it_is_listed(trainer, watch, monkeypatch):
    address = watch("runs")
    states = []

    def note_state(*arguments):
        states.extend(run["status"]["state"] for run in json.loads(get(address, "/runs.json")[1])["runs"])
        return TensorBoardWriter(*arguments)

    monkeypatch.setattr(live, "TensorBoardWriter", note_state)  # the slow part of a start
    finished(trainer, 1, run_dir="runs/a")
    invoke("train", "env=tests.scripted:Counter", "run_dir=runs/a", "stop.training_iteration=2", "--resume")
    assert states == ["starting", "starting"]


def test_a_folder_that_goes_just_as_it_is_listed_is_passed_over(trainer, watch, monkeypatch):
    for name in ("kept", "sweep/gone"):
        finished(trainer, 1, run_dir=f"runs/{name}")
    scandir = os.scandir

    def after_deleting(path):
        if str(path).endswith("runs/sweep"):
            Path("runs/sweep").rename("bin")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", after_deleting)
    code, body = get(watch("runs"), "/runs.json")
    assert (code, [each["name"] for each in json.loads(body)["runs"]]) == (200, ["kept"])


def test_each_way_to_end_is_told_apart(trainer):
    assert state_of(run := finished(trainer, 1)) == ("finished", "training_iteration reached 1")
    assert invoke("train", "env=tests.scripted:Counter", f"run_dir={run}", "--resume").exit_code == 0
    assert state_of(run)[0] == "finished"
    with trainer(Counter) as closed:
        closed.train()
    assert state_of(closed.run_dir)[0] == "stopped"
    for error, expected in (
        (KeyboardInterrupt(), ("stopped", "it was interrupted")),
        (KeyError(1), ("failed", "KeyError: 1")),
    ):
        with pytest.raises(type(error)), trainer(Counter) as ended:
            raise error
        assert state_of(ended.run_dir) == expected


def test_the_time_left_is_that_of_the_first_counter_to_reach_its_limit():
    limits = {"training_iteration": 100, "num_env_steps_sampled_lifetime": 400, "env_runners/episode_return_mean": 2}
    toward = TowardStop(limits)
    for iteration in range(1, 11):  # each is 10 steps and half a second
        toward.add(result(iteration))
    outlook = toward.outlook()
    assert (outlook["share"], outlook["seconds_left"]) == (0.25, 15)
    assert [each["share"] for each in outlook["conditions"]] == [0.1, 0.25, None]


def test_the_terminal_names_the_page_first_and_shows_the_time_left():
    slow = "env_config.pause=0.004", "stop.training_iteration=8"
    output = invoke("train", "env=tests.scripted:Counter", *SMALL, *slow, "--local").stdout
    assert output.index("index.html") < output.index("ray-rl watch") < output.index("iteration 1 |")
    assert re.search(r"\| \d+%, 0:00:\d\d left \|", output)


def test_only_the_runs_own_videos_are_served_and_only_to_this_machines_name(trainer, watch, tmp_path):
    run = finished(trainer, 2, **RECORDED)
    (tmp_path / "secret.mp4").write_text("secret")
    address = watch(run)
    first, second = (point["clips"][0] for point in json.loads(get(address, "/runs.json")[1])["runs"][0]["videos"])
    video = run / "videos" / Path(first["url"]).name
    assert get(address, f"/{first['url']}", Range="bytes=4-7") == (206, b"ftyp")
    assert len(json.loads(get(address, f"/{second['trace']}")[1])["steps"]) == 5
    for path in ("/run.json", "/../secret.mp4", "/files/../../secret.mp4", "/files/%2e%2e/secret.mp4", "/checkpoints/"):
        assert get(address, path)[0] == 404
    assert (get(address, "/", Host="example.test")[0], get(address, "/", "POST")[0]) == (403, 405)
    video.unlink()
    video.symlink_to(tmp_path / "secret.mp4")
    assert get(address, f"/{first['url']}")[0] == 404
    assert len(json.loads(get(watch(run), "/runs.json")[1])["runs"][0]["videos"]) == 1


@pytest.mark.slow
def test_the_command_listens_on_loopback_alone_and_ends_at_ctrl_c(trainer):
    with subprocess.Popen([*COMMAND, "watch", finished(trainer, 1)], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            assert get(address, "/")[0] == 200
            assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
            taken = invoke("watch", ".", "--port", str(urlsplit(address).port))
            assert (taken.exit_code, "Give another --port" in taken.stderr) == (2, True)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert "Copy it here" in invoke("watch", "s3://bucket/run").stderr


@pytest.mark.slow
def test_a_script_that_never_closes_its_trainer_is_stopped_and_not_killed():
    python("""
        import ray_rl
        trainer = ray_rl.Trainer({"env": "CartPole-v1", "local_mode": True, "train_batch_size": 64, "run_dir": "run"})
        for _ in range(4):
            trainer.train()
    """)
    assert (state_of("run")[0], data_of("run/index.html")[0]["training"][-1]["iteration"]) == ("stopped", 4)


@pytest.mark.slow
def test_an_old_report_of_a_running_run_does_not_call_it_killed(trainer, browse):
    tab = browse(page.report([str(trainer(Counter).run_dir)], "later.html"))
    tab.clock.set_fixed_time(time.time() + 60)
    tab.reload()
    assert tab.inner_text(".state") == "Was running"
