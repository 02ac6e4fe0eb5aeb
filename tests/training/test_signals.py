"""A run that is told to end, or is killed, keeps what it has learned."""

import os
import pty
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from ray_rl.storage import checkpoint
from tests.conftest import small
from tests.helpers import eventually, running
from tests.scripted import Counter, events

PREAMBLE = """
import os, signal, sys, threading, ray_rl
from tests.training.test_signals import config
"""


class Signals(Counter):
    """The first env sends `signal` to its own process, in the middle of the fourth iteration of 64 steps."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 100 and self.name.endswith(".0"):
            os.kill(os.getpid(), self.config["signal"])
        return super().step(action)


@pytest.fixture(autouse=True)
def pythons_own_handler():
    """Tune can leave its own handler of Ctrl-C behind in an earlier test."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def config(number=0, **settings):
    """For a DQN run, which has a replay too. Signal 0 does nothing."""
    env = {"env": Signals, "env_config": {"signal": int(number), "log": "log"}}
    tiny = {"algorithm": "DQN", "model": {"fcnet_hiddens": [4]}, "compile_updates": False}
    return small(env | tiny | {"run_dir": "run", "stop": {"training_iteration": 6}} | settings)


def script(source):
    """The exit code and the output of a script, which is negative if a signal ended it."""
    command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout


def saved(run="run"):
    """The latest checkpoint's iteration, and whether its replay has all of those iterations' steps."""
    latest = checkpoint.read(run)
    return latest.iteration, sum(len(chunk.read()["link"]) for chunk in latest.replay) >= latest.progress["env_steps"]


def iterations():
    metrics = Path("run/metrics.jsonl")
    return metrics.read_text().count("\n") if metrics.exists() else 0


def test_sigterm_to_fit_saves_closes_the_envs_and_ends_the_process_by_that_signal():
    code, _ = script("ray_rl.Trainer(config(signal.SIGTERM)).fit()")
    assert (code, saved()) == (-signal.SIGTERM, (3, True))
    assert len(events("log", "closed")) == len(events("log", "made"))


@pytest.mark.slow
def test_sighup_to_a_loop_that_swallows_errors_saves_every_open_trainer():
    code, output = script("""
        with ray_rl.Trainer(config(run_dir="other")) as other, ray_rl.Trainer(config(signal.SIGHUP)) as trainer:
            other.train()
            for _ in range(6):
                try:
                    print(trainer.train()["training_iteration"])
                except BaseException:
                    print("swallowed")
    """)
    assert (code, output.split(), saved(), saved("other")) == (-signal.SIGHUP, ["1", "2", "3"], (3, True), (1, True))


@pytest.mark.slow
def test_a_signal_between_iterations_saves_and_further_ones_during_the_save_do_not_cut_it_short():
    code, _ = script("""
        trainer = ray_rl.Trainer(config())
        trainer.train(), trainer.train()
        os.fsync = lambda _: [os.kill(os.getpid(), each) for each in (signal.SIGHUP, signal.SIGTERM)]
        os.kill(os.getpid(), signal.SIGTERM)
        trainer.train()
    """)
    assert (code, saved()) == (-signal.SIGTERM, (2, True))


@pytest.mark.slow
def test_an_ignored_signal_and_a_handler_of_the_users_are_left_alone():
    code, output = script("""
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: print("mine"))
        ray_rl.Trainer(config(signal.SIGHUP)).fit(verbose=False)
        ray_rl.Trainer(config(signal.SIGTERM, run_dir="other")).fit(verbose=False)
    """)
    assert (code, output.split(), saved(), saved("other")) == (0, ["mine"], (6, True), (6, True))


@pytest.mark.slow
def test_a_trainer_that_another_thread_steps_saves_when_its_iteration_is_over():
    code, _ = script("""
        trainer = ray_rl.Trainer(config(signal.SIGTERM, stop={}))
        thread = threading.Thread(target=trainer.fit)
        thread.start()
        while thread.is_alive():
            thread.join(0.01)
    """)
    assert (code, saved()[0] >= 4, saved()[1]) == (128 + signal.SIGTERM, True, True)


@pytest.mark.slow
def test_a_script_that_never_closes_its_trainer_keeps_its_last_iteration_and_a_forked_child_does_not_save():
    code, output = script("""
        import multiprocessing, time, types, pyarrow.fs as fs
        fs.FileSystem = types.SimpleNamespace(from_uri=lambda _: (fs.LocalFileSystem(), os.path.abspath("store")))
        remote = ray_rl.Trainer(config(run_dir=f"mine://{os.path.abspath('store')}"))
        remote.train()
        trainer = ray_rl.Trainer(config())
        trainer.train(), trainer.train()
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
        child.start(), time.sleep(0.2), child.terminate(), child.join()
        print(child.exitcode, os.path.exists("run/checkpoints/latest"))
    """)
    assert (code, output.split(), saved()) == (0, ["-15", "False"], (2, True))
    assert saved("store") == (1, True)


def test_ctrl_c_during_the_last_save_waits_for_it(trainer, monkeypatch):
    run = trainer(**config())
    run.train()
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        run.close()
    assert saved() == (1, True)


def test_closing_the_last_trainer_puts_the_handlers_back():
    code, output = script("""
        with ray_rl.Trainer(config()):
            pass
        thread = threading.Thread(target=lambda: ray_rl.Trainer(config(run_dir="other")).fit(verbose=False))
        thread.start(), thread.join()
        print(signal.getsignal(signal.SIGTERM).name, signal.getsignal(signal.SIGHUP).name)
    """)
    assert (code, output.split(), saved("other")) == (0, ["SIG_DFL", "SIG_DFL"], (6, True))


@pytest.mark.slow
def test_closing_the_commands_terminal_saves():
    settings = ["env=tests.scripted:Counter", "run_dir=run", "train_batch_size=64", "checkpoint_freq=0", "--local"]
    ours, theirs = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    with subprocess.Popen([sys.executable, "-c", login, "-m", "ray_rl", "train", *settings], stdin=theirs) as process:
        try:
            eventually(lambda: os.read(ours, 1 << 16) and iterations() >= 3, 120)
            os.close(ours), os.close(theirs)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert checkpoint.read("run").iteration >= iterations() >= 3


@pytest.mark.slow
@pytest.mark.parametrize(("number", "algorithm"), [(signal.SIGTERM, "APEX_DQN"), (signal.SIGHUP, "DQN")])
def test_a_signal_to_the_whole_group_ends_rays_processes_too_and_still_saves(number, algorithm):
    settings = f"algorithm={algorithm!r}, local_mode=False, num_env_runners=1, stop={{}}, checkpoint_freq=0"
    command = [sys.executable, "-c", f"{PREAMBLE}ray_rl.Trainer(config({settings})).fit()"]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            eventually(lambda: iterations() >= 3, 120)
            os.killpg(process.pid, number)
            assert process.wait(90) == -number
        finally:
            process.kill()
    assert saved()[0] >= iterations() >= 3
    assert saved()[1] or algorithm == "APEX_DQN"  # whose replay is in an actor
    eventually(lambda: not any(running(pid) for _, pid in events("log", "made")))


@pytest.mark.parametrize(("seconds", "written"), [(25, [None, 2, 2, 4, 4]), (45, [1, 2, 3, 4, 5])])
def test_a_kill_costs_at_most_a_minute_or_one_iteration(trainer, monkeypatch, seconds, written):
    now, found = [time.monotonic()], []
    monkeypatch.setattr("ray_rl.training.checkpointer.time", SimpleNamespace(monotonic=lambda: now[0]))
    run = trainer(Counter, run_dir="run", checkpoint_freq=0)
    for _ in written:
        now[0] += seconds
        run.train()
        found.append(checkpoint.read("run").iteration if Path("run/checkpoints/latest").exists() else None)
    assert found == written
