import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import av
import pytest
from typer.testing import CliRunner

from ray_rl.cli import app
from ray_rl.resolver import settings_file
from ray_rl.storage import checkpoint
from tests.conftest import ROOT
from tests.helpers import events_closed, eventually, metrics_of, painted_steps, running
from tests.scripted import Counter, CountingCore, events

COMMAND = [sys.executable, "-m", "ray_rl"]
SMALL = ["train_batch_size=64", "num_epochs=1", "num_envs_per_env_runner=2", "run_dir=run"]


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_train_from_a_file_with_overrides_then_evaluate_and_record():
    Path("a.yaml").write_text("env: tests.scripted:Counter\nnum_sgd_iter: 9\nstop:\n  training_iteration: 5\n")
    trained = invoke("train", "a.yaml", *SMALL, "stop.training_iteration=2", "model.use_lstm=true", "--local")
    assert trained.exit_code == 0, trained.output
    assert [result["learners"]["default_policy"]["num_optimizer_steps_lifetime"] for result in metrics_of("run")] == [
        1,
        2,
    ]

    refused = invoke("evaluate", "run")
    assert (refused.exit_code, "--trust-code" in refused.stderr) == (2, True)
    played = invoke("evaluate", "run", "env_config.lengths=[3]", "--episodes", "2", "--record", "clips", "--trust-code")
    assert "Mean return 3 and length 3 over 2 episodes, with the weights of iteration 2." in played.stdout
    assert [painted_steps(video) for video in Path("clips").glob("*.mp4")] == [[0, 1, 2, 3]] * 2
    assert invoke("evaluate", "run", "env=tests.scripted:Blind", "--record", "clips").exit_code == 1


def test_evaluate_takes_the_models_parts_again_and_keeps_the_frame_rate(trainer):
    model, pool = {"core": CountingCore}, {"record_env": True, "record_fps": 2}
    path = trainer(Counter, model=model, evaluation_config=pool).save()
    again = ["env=tests.scripted:Counter", "model.core=tests.scripted:CountingCore"]
    assert invoke("evaluate", path, *again, "--episodes", "1", "--record", "clips").exit_code == 0
    with av.open(next(Path("clips").glob("*.mp4"))) as container:
        assert container.duration / av.time_base == 3
    assert "has no effect" in invoke("evaluate", path, *again, "sample_timeout_s=1").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["train", "a.yaml"],
            "ConfigError: a.yaml, line 2: unknown setting 'num_env_runner'. Did you mean 'num_env_runners'?",
        ),
        (
            ["train", "b.yaml"],
            "ConfigError: b.yaml, line 3: model.max_seq_len should be greater than or equal to 1, not 0.",
        ),
        (["train", "b.yaml", "model.max_seq_len=-1"], "ConfigError: model.max_seq_len should be"),
        (["train", "missing.yaml"], "ConfigError: cannot read missing.yaml"),
        (["train"], "ConfigError: the setting 'env' is required"),
        (["train", "env=Nope-v0"], "ConfigError: unknown env 'Nope-v0'"),
        (["train", "env=CartPole-v1", "lr"], "ConfigError: 'lr' should be key=value"),
        (["train", "env=CartPole-v1", "lr=[1"], "ConfigError: cannot read the value"),
        (["train", "env=CartPole-v1", "run_dir=a.yaml", "--local"], "ConfigError: cannot write to the run folder"),
        (
            ["train", "env=CartPole-v1", "evaluation_config.record_env=true"],
            "ConfigError: evaluation_config.record_env would",
        ),
        (["train", "--resume"], "CheckpointError: there is no such run"),
        (["evaluate", "nowhere"], "CheckpointError: there is no checkpoint"),
    ],
)
def test_a_users_mistake_gets_one_line_and_a_non_zero_exit(arguments, message):
    Path("a.yaml").write_text("env: CartPole-v1\nnum_env_runner: 2\n")
    Path("b.yaml").write_text("env: CartPole-v1\nmodel:\n  max_seq_len: 0\n")
    done = invoke(*arguments)
    assert done.exit_code != 0
    assert done.stderr.startswith(message)
    assert len(done.output.splitlines()) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "sent"), [([], signal.SIGINT), (["--local"], signal.SIGINT), ([], signal.SIGTERM)])
def test_ctrl_c_saves_closes_everything_and_resume_goes_on(tmp_path, flags, sent):
    # The second evaluation round is the first to outlast the test, so the signal finds the evaluator busy.
    log = tmp_path / "log"
    log.touch()
    settings = ["env=tests.scripted:Counter", f"env_config.log={log}", *SMALL, *flags]
    stalling = [
        "evaluation_interval=4",
        "evaluation_duration=1",
        "evaluation_config.env=tests.scripted:Stalls",
        f"evaluation_config.env_config.log={log}",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen([*COMMAND, "train", *settings, *stalling], **pipes) as process:
        try:
            eventually(lambda: events(log, "stalled"), 120)
            os.killpg(process.pid, sent)  # a terminal signals the whole group
            output = process.communicate(timeout=60)[0]
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in output, "--resume" in output) == (130, False, True), output
    assert events_closed(log) == 7
    eventually(lambda: not any(running(pid) for _, pid in events(log, "made")))
    assert checkpoint.read("run").iteration == 4  # the one whose evaluation was interrupted is kept

    mended = ["evaluation_config.env=tests.scripted:Counter", f"evaluation_config.env_config.log={log}"]
    resumed = invoke("train", *settings, "--local", "--resume", "stop.training_iteration=5", *mended)
    assert resumed.exit_code == 0, resumed.output
    assert [result["training_iteration"] for result in metrics_of("run")] == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_a_terminal_gets_a_live_display():
    ours, theirs = pty.openpty()
    command = [*COMMAND, "train", "env=CartPole-v1", *SMALL, "stop.training_iteration=3", "--local"]
    subprocess.run(command, stdout=theirs, timeout=120, check=True, env=os.environ | {"TERM": "xterm"})
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "iteration 3 | 192 steps" in shown
    assert "\x1b[2K" in shown  # a line is rewritten in place


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.name)
def test_every_example_runs(example, monkeypatch):
    if "input" in settings_file.read(example).values:
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").resolve()))
        subprocess.run([sys.executable, ROOT / "examples" / "controllers.py"], check=True, timeout=120)
    brief = ["train_batch_size=256", "evaluation_max_episode_steps=20", "stop.training_iteration=1", "run_dir=run"]
    brief.append("min_sample_timesteps_per_iteration=1024")  # past the warm-up
    brief += ["minibatch_size=256"] * ("minibatch_size" in settings_file.read(example).values)
    done = invoke("train", str(example), *brief, "--local")
    assert done.exit_code == 0, done.output
    assert checkpoint.read("run").settings["env"] == settings_file.read(example).values["env"]


def test_train_ends_by_naming_the_page_and_the_video_with_the_best_score():
    recorded = ["evaluation_interval=1", "evaluation_duration=1", "evaluation_config.record_env=true", "--local"]
    common = ["train", "env=tests.scripted:Counter", *SMALL, *recorded]
    CliRunner().invoke(app, [*common, "env_config.lengths=[6]", "stop.training_iteration=1"])
    output = (
        CliRunner().invoke(app, [*common, "env_config.lengths=[3]", "stop.training_iteration=2", "--resume"]).stdout
    )
    page, video = (line.split(": ") for line in output.splitlines()[-2:])
    assert (page, video[0]) == (["Page", str(Path("run/index.html").absolute())], "Best video")
    assert painted_steps(video[1]) == list(range(7))


def test_the_list_of_commands_cuts_no_summary_short():
    commands = invoke("--help").stdout.partition("Commands:")[2]
    assert "check-env" in commands
    assert "..." not in commands
