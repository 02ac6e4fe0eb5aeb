import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ray_rl.runs import checkpoint
from tests.conftest import ROOT
from tests.helpers import decode, metrics_of
from tests.video.test_window import screen, windows  # noqa: F401

pytestmark = pytest.mark.slow


def start(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_an_rllib_users_space_invaders_script_trains_shows_records_and_stops(screen):  # noqa: F811
    with start("space_invaders_tune.py", "--max-cycles", "60", "--render") as script:
        try:
            lines, shown = [], False
            for line in script.stdout:
                lines.append(line)
                shown = shown or bool(windows("ray_rl training: space_invaders") and screen().any())
        finally:
            script.terminate()
    output = "".join(lines)
    assert script.returncode == 0, output
    (video,) = map(Path, re.findall(r"Video \(return .*\): (\S+\.mp4)", output))
    trial = video.parent.parent
    assert trial.is_relative_to(Path(os.environ["HOME"], "ray_results"))
    assert ((trial / "params.json").exists(), video.parent.name, shown) == (True, "videos", True)
    assert decode(video).shape == (121, 210, 160, 3)
    assert metrics_of(trial)[-1]["episodes_total"] >= 10
    assert checkpoint.read(trial).settings["num_envs_per_env_runner"] == 2
    assert output.count("the learner uses the CPU") <= 1


def test_self_play_against_a_past_version_runs():
    with start("self_play.py", "--generations", "2", "--iterations", "2") as script:
        output = script.communicate(timeout=250)[0]
    assert script.returncode == 0, output
    assert re.findall(r"Generation (\d)", output) == ["1", "2"]
