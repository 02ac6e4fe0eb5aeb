"""Live windows, on a real X server."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from corridor import Corridor

from ray_rl.core.mailbox import Mailbox
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from ray_rl.video import sender
from ray_rl.video.frames import Renderer
from tests.conftest import ROOT
from tests.helpers import decode, eventually, painted_steps
from tests.multi_agent_envs import Turns
from tests.scripted import Counter, events


@pytest.fixture
def screen(monkeypatch, tmp_path):
    """A virtual display. The function that it gives takes a screenshot."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    ours, theirs = os.pipe()
    command = [
        "Xvfb",
        "-displayfd",
        str(theirs),
        "-screen",
        "0",
        "800x600x24",
        "-fbdir",
        tmp_path,
        "-nolisten",
        "tcp",
        "-noreset",
    ]
    with subprocess.Popen(command, pass_fds=[theirs], stderr=subprocess.DEVNULL) as server:
        os.close(theirs)
        with open(ours) as number:
            monkeypatch.setenv("DISPLAY", f":{number.readline().strip()}")
        monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
        yield lambda: np.fromfile(tmp_path / "Xvfb_screen0", np.uint8)[-800 * 600 * 4 :].reshape(600, 800, 4)[
            ..., 2::-1
        ]
        server.terminate()


def windows(title="ray_rl"):
    return subprocess.run(
        ["xdotool", "search", "--onlyvisible", "--name", title], capture_output=True, text=True
    ).stdout.split()


def viewers():
    return [
        child
        for child in psutil.Process().children()
        if child.status() != "zombie" and "viewer.py" in "".join(child.cmdline())
    ]


def walker_at(picture):
    """Where the Corridor's red walker is on the screen, or None."""
    columns = np.nonzero((picture == (210, 60, 50)).all(-1))[1]
    return int(columns.min()) if len(columns) else None


def train_until(run, condition):
    eventually(lambda: run.train() and condition())


@pytest.mark.slow
def test_a_window_shows_the_env_through_episode_ends_while_recording_and_goes_with_the_run(trainer, screen, local_mode):
    run = trainer(Corridor, local_mode=local_mode, render_env=True, record_env=True, record_interval_s=0, lr=0)
    train_until(run, lambda: walker_at(screen()) is not None)
    window, places = windows(), set()
    episodes = run.train()["episodes_total"]
    train_until(run, lambda: places.add(walker_at(screen())) or len(places) >= 4)
    train_until(run, lambda: run.train()["episodes_total"] > episodes + 20)
    assert windows() == window
    assert len(window) == len(viewers()) == 1
    assert decode(next((run.run_dir / "videos").glob("*.mp4"))).shape[1:] == (48, 480, 3)
    run.close()
    assert viewers() == []
    eventually(lambda: windows() == [])


@pytest.mark.slow
@pytest.mark.parametrize("how", ["closed", "killed", "frozen"])
def test_whatever_happens_to_the_window_training_goes_on(trainer, screen, local_mode, tmp_path, how):
    class Large(Counter):
        def render(self):
            return super().render().repeat(10, 0).repeat(10, 1)  # one frame is more than a pipe holds

    log = tmp_path / "log"
    run = trainer(Large, env_config={"log": str(log)}, local_mode=local_mode, num_env_runners=1, render_env=True)
    train_until(run, lambda: windows() and screen().any())
    (viewer,) = viewers()
    if how == "closed":
        subprocess.run(["xdotool", "mousemove", "50", "50", "windowfocus", *windows(), "key", "q"], check=True)
    else:
        viewer.send_signal(signal.SIGKILL if how == "killed" else signal.SIGSTOP)

    def renders_in_a_while():
        before, until = len(events(log, "render")), time.monotonic() + 0.5
        train_until(run, lambda: time.monotonic() > until)
        return len(events(log, "render")) - before

    if how == "frozen":
        eventually(lambda: renders_in_a_while() > 3)  # they are dropped, not waited for
    else:
        eventually(lambda: renders_in_a_while() == 0)
        assert viewers() == []
    run.close()
    assert viewers() == []


@pytest.mark.slow
def test_evaluation_alone_has_a_window_for_a_multi_agent_env(trainer, screen, local_mode):
    pool = {"render_env": True, "record_env": True}
    run = trainer(Turns, local_mode=local_mode, num_env_runners=0, evaluation_interval=1, evaluation_config=pool)
    train_until(run, lambda: windows() and screen().any())
    assert (len(windows("ray_rl evaluation: Turns")), windows("ray_rl training")) == (1, [])
    assert painted_steps(run.evaluate()["videos"][0]["path"]) == [0, 1, 2, 3, 4, 5]


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "ours"), [("--own-window", 0), ("--window", 1)])
def test_the_corridor_example_shows_both_kinds_of_window(screen, flag, ours):
    command = [sys.executable, ROOT / "examples/corridor.py", flag, "--iterations", "100000"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as example:
        try:
            eventually(lambda: walker_at(screen()) is not None, 120)
            assert len(windows("ray_rl training: Corridor")) == ours
        finally:
            example.terminate()


@pytest.mark.slow
def test_evaluate_shows_every_step_of_every_episode(trainer, screen, tmp_path):
    path = trainer(Counter, env_config={"log": str(tmp_path / "log")}).save()
    evaluate_checkpoint(path, {}, episodes=3, render=True, trust_code=True)
    assert len(events(tmp_path / "log", "render")) == 3 * 6


def test_with_no_display_there_is_one_warning_and_nothing_is_rendered(trainer, caplog, tmp_path):
    run = trainer(Counter, env_config={"log": str(tmp_path / "log")}, render_env=True, evaluation_interval=1)
    run.train()
    assert [record.message for record in caplog.records] == [
        "render_env shows no window: there is no display here (DISPLAY is not set). record_env needs none."
    ]
    assert events(tmp_path / "log", "render") == []


@pytest.mark.slow
def test_a_display_that_does_not_work_costs_one_warning(trainer, caplog, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":4095")
    run = trainer(Counter, render_env=True, evaluation_interval=1)
    train_until(run, lambda: caplog.records and not viewers())
    (warning,) = caplog.records
    assert "render_env shows no window: the viewer failed" in warning.message


@pytest.mark.parametrize(("cost", "frames"), [(0.0001, 10 * sender.MAX_FPS), (0.1, 10 * sender.MAX_SHARE / 0.1)])
def test_rendering_for_a_window_takes_a_bounded_share_of_the_time(monkeypatch, cost, frames):
    now, rendered = [0.0], []

    def render(index):
        rendered.append(now[0])
        now[0] += cost
        return np.zeros((2, 2, 3), np.uint8)

    monkeypatch.setattr(sender.time, "monotonic", lambda: now[0])
    live = sender.FrameSender(Renderer(render, "Slow"), Mailbox(), pytest.fail, None)
    while now[0] < 10:
        now[0] += 0.001
        live.offer(0)
    assert 0.9 * frames <= len(rendered) <= frames + 2
