"""`ray-rl search`, with Ray and Tune."""

import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

import ray_rl
from ray_rl.core.errors import CheckpointError
from ray_rl.search.record import Record
from tests.cli.test_commands import invoke
from tests.helpers import eventually, metrics_of

PATIENCE = """
env: tests.search.envs:Patience
env_config: {api_key: hunter2-8f3k29d}
seed: 3
lambda: 1
lr: 0.01
train_batch_size: 256
num_envs_per_env_runner: 2
num_env_runners: 0
compile_updates: false
stop: {num_env_steps_sampled_lifetime: 512}
"""
# A long budget lets a busy machine start at its own pace.
WITH_SHORT_TRIALS = """
from ray_rl.cli import main
from ray_rl.search import session
session.trial_seconds = lambda *_, **__: 1.0
main()
"""


@pytest.mark.slow
def test_the_right_setting_is_found_confirmed_and_left_with_its_policy():
    Path("a.yaml").write_text(PATIENCE + "gamma: 0\n")
    command = ["search", "a.yaml", "gamma={grid_search: [0.1, 0.9]}", "run_dir=found", "--minutes", "5"]
    done = invoke(*command)
    assert done.exit_code == 0, done.output
    assert "beats the defaults: episode_return_mean 3 against 1 on 10 new seeds" in done.stdout
    assert len(done.stdout.splitlines()) < 12

    expected = yaml.safe_load(PATIENCE) | {"gamma": 0.9, "env_config": {}}
    assert yaml.safe_load(Path("found/best.yaml").read_text()) == expected
    assert ray_rl.load_policy("found").act(0) == 1
    assert done.stdout.endswith("found env=tests.search.envs:Patience env_config.api_key=SECRET\n")
    assert "beats the defaults" in Path("found/index.html").read_text()
    assert [path for path in Path("found").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()] == []
    assert invoke("train", "found/best.yaml", "run_dir=again", "--local").exit_code == 0
    assert ray_rl.load_policy("again").act(0) == 1

    seeds = [json.loads(path.read_text())["settings"]["seed"] for path in sorted(Path("found").glob("*/*/run.json"))]
    assert seeds == [*range(4, 14), *range(4, 14), 3, 3, 3]
    assert "holds a search" in invoke(*command).stderr
    assert "lr is not as it was" in invoke(*command, "lr=0.1", "--resume").stderr
    assert "already holds a run" in invoke("train", "a.yaml", "run_dir=found", "--local").stderr


@pytest.mark.slow
def test_when_every_trial_fails_the_cause_is_shown():
    Path("a.yaml").write_text(PATIENCE)
    done = invoke("search", "a.yaml", "env_config.fault=true", "run_dir=found", "--minutes", "5")
    assert (done.exit_code, "has no result" in done.stderr, "the simulator is down" in done.stderr) == (1, True, True)
    assert not Path("found/best.yaml").exists()


@pytest.mark.slow
def test_an_ended_search_goes_on_within_its_minutes_and_on_noise_keeps_the_defaults():
    def has_a_trial_to_lose():
        with suppress(CheckpointError):
            return any(trial.state == "finished" for trial in Record.read(Path("found")).trials[:1])

    command = ["search", "env=tests.search.envs:Noise", "train_batch_size=128", "run_dir=found"]
    first = [sys.executable, "-c", WITH_SHORT_TRIALS, *command, "--minutes", "20"]
    with subprocess.Popen(first, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            eventually(lambda: has_a_trial_to_lose() or process.poll() is not None, 200)
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=60)[0]
        finally:
            process.kill()
    assert (process.returncode, "--resume run_dir=" in output) == (130, True), output
    before = Record.read(Path("found"))

    began = time.monotonic()
    done = invoke(*command, "--resume", "--minutes", str((before.spent_s + 30) / 60))
    assert time.monotonic() - began < 30 + 15  # a busy machine may be late in ending an actor
    assert (done.exit_code, "The defaults are kept" in done.stdout) == (0, True), done.output
    after = Record.read(Path("found"))
    assert [trial for trial in before.trials if trial.state != "running" and trial not in after.trials] == []
    for run in after.runs:
        if run.state == "finished":
            iterations = [result["training_iteration"] for result in metrics_of(Path("found", run.name))]
            assert iterations == list(range(1, run.steps // 128 + 1))
    best = yaml.safe_load(Path("found/best.yaml").read_text())
    assert (best.keys(), best["stop"].keys()) == (
        {"env", "train_batch_size", "stop"},
        {"num_env_steps_sampled_lifetime"},
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--minutes", "0.1"], "take at least 0.5"),
        (["--minutes", "nan"], "--minutes is nan"),
        (["gama=1"], "Did you mean 'gamma'"),
        (["stop.steps=1"], "results have no 'steps'"),
        (["lr={loguniform: [0, 1]}"], "two rising numbers above 0"),
        (["lr={grid_search: []}"], "lr should be {grid_search"),
        (["gamma={uniform: [0.5, 2]}"], "gamma"),
        (["model.log_std_init={uniform: [-1, 0]}"], "would have no effect"),
        (["seed={grid_search: [1, 2]}"], "seed cannot be searched"),
        (["env_config.sutton_barto_reward={grid_search: [true, false]}"], "scored on different tasks"),
        (["num_samples=3"], "leave out num_samples"),
        (["baselines.chance=random"], "without an evaluation_interval"),
        (["run_dir=taken"], "already holds notes.txt"),
        (["--resume"], "give its folder as run_dir"),
    ],
)
def test_bad_input_is_refused_before_ray_starts(monkeypatch, arguments, words):
    monkeypatch.setattr("ray_rl.search.session.connect", pytest.fail)
    Path("taken").mkdir()
    Path("taken/notes.txt").write_text("mine")
    done = invoke("search", "env=CartPole-v1", "--minutes", "1", *arguments)
    assert (done.exit_code, words in done.stderr) == (2, True), done.output
    assert [path.name for path in Path().rglob("*")] == ["taken", "notes.txt"]
