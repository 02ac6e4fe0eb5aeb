"""Full disks, and stored files that are cut off or edited."""

import copy
import errno
import json
import os
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

import ray_rl
from ray_rl.core.errors import CheckpointError
from ray_rl.report.page import report
from ray_rl.storage import checkpoint
from ray_rl.storage.files import write_atomically
from ray_rl.training.evaluation.standalone import evaluate_checkpoint
from tests.helpers import arrays_of, assert_close, metrics_of
from tests.report.test_page import data_of
from tests.scripted import Counter

RESUME = {"run_dir": "run", "env": Counter}


@pytest.fixture
def run(trainer):
    """Its best checkpoint is at iteration 2, and its latest at 3."""
    with trainer(
        Counter, run_dir="run", evaluation_interval=2, evaluation_duration=1, model={"fcnet_hiddens": [4]}
    ) as run:
        run.train(), run.train(), run.train()
    return Path("run")


@contextmanager
def files_end_at(size):
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def plotted(page):
    return [point["iteration"] for point in data_of(page)[0]["training"]]


@pytest.mark.parametrize("can_undo", [True, False])
def test_a_disk_that_fills_during_a_result_costs_only_that_line(trainer, monkeypatch, can_undo):
    run = trainer(Counter, run_dir="run")
    run.train()
    if not can_undo:
        monkeypatch.setattr(os, "truncate", lambda *_: os.close(-1))
    full = files_end_at(Path("run/metrics.jsonl").stat().st_size + 50)
    with pytest.raises(CheckpointError, match=r"cannot write iteration 2 to .*metrics.jsonl: File too large"), full:
        run.train()
    run.train()
    run.close()
    assert plotted("run/index.html") == plotted(report(["run"])) == [1, 3]
    assert not can_undo or len(metrics_of("run")) == 2


@pytest.mark.parametrize(
    ("damage", "left"),
    [
        (lambda line: line[:70], [1, 3]),  # the next is glued on, as an earlier release left it
        (lambda line: b"\0" * 70 + b"\n", [1, 3]),
        (lambda line: b'{"training_iteration": 2}\n', [1, 3]),
        (lambda line: line + b"\n", [1, 2, 3]),
    ],
)
def test_a_damaged_line_costs_only_itself_in_a_report_and_a_resume(run, damage, left):
    lines = (run / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (run / "metrics.jsonl").write_bytes(lines[0] + damage(lines[1]) + lines[2])
    assert plotted(report(["run"])) == left
    with ray_rl.Trainer(RESUME, resume=True) as resumed:
        resumed.train()
    assert plotted("run/index.html") == [*left, 4]


def cut(path):
    path.write_bytes(path.read_bytes()[:100])


@pytest.mark.parametrize(
    ("damage", "iteration", "said"),
    [
        (lambda at: cut(at / "best/checkpoint.json"), 3, "The next score will make a new best checkpoint"),
        (lambda at: cut(next(at.glob("best/*.safetensors"))), 3, "The next score will make a new best checkpoint"),
        (
            lambda at: shutil.rmtree(at / "latest"),
            2,
            "has no checkpoints/latest. The run goes on from checkpoints/best",
        ),
        (lambda at: cut(at / "latest/checkpoint.json"), 2, "goes on from checkpoints/best, at iteration 2"),
        (lambda at: next(at.glob("latest/*.safetensors")).unlink(), 2, "goes on from checkpoints/best, at iteration 2"),
        (shutil.rmtree, 0, "has no checkpoint, so it starts again"),
    ],
)
def test_a_resume_goes_on_from_the_newest_good_checkpoint_and_says_so(run, caplog, damage, iteration, said):
    damage(run / "checkpoints")
    with ray_rl.Trainer(RESUME, resume=True) as resumed:
        assert resumed.train()["training_iteration"] == iteration + 1
    assert caplog.text.count(said) == 1
    assert checkpoint.read("run/checkpoints/best").iteration == checkpoint.read("run").iteration == iteration + 1


def test_a_resume_does_not_pass_over_a_newer_format_or_start_again_over_damaged_checkpoints(run):
    latest = run / "checkpoints/latest/checkpoint.json"
    latest.write_text(json.dumps(json.loads(latest.read_text()) | {"format": 99}))
    with pytest.raises(CheckpointError, match="Upgrade ray_rl"):
        ray_rl.Trainer(RESUME, resume=True)
    cut(latest), cut(run / "checkpoints/best/checkpoint.json")
    with pytest.raises(CheckpointError, match="no other checkpoint that is whole"):
        ray_rl.Trainer(RESUME, resume=True)
    assert len(metrics_of(run)) == 3


def test_a_copy_elsewhere_is_returned_when_the_runs_own_disk_is_full(trainer, monkeypatch, caplog):
    run, replace = trainer(Counter, run_dir="run"), os.replace
    run.train()

    def full(source, target):
        if Path(target).is_relative_to(run.run_dir):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        path = run.save("elsewhere")
        with pytest.raises(CheckpointError, match="No space left"):
            run.save()
    assert "the run's own folder is behind: cannot write a checkpoint" in caplog.text
    run.close()
    assert_close(arrays_of(path), arrays_of("run"), 0)


def test_a_file_that_a_reader_has_open_on_windows_is_replaced_a_moment_later(monkeypatch):
    refusals, replace = [PermissionError(errno.EACCES, "Access is denied")] * 2, os.replace

    def busy(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    monkeypatch.setattr(os, "replace", busy)
    write_atomically(Path("file"), b"new")
    assert Path("file").read_bytes() == b"new"


@pytest.mark.parametrize(
    ("file", "change", "problem"),
    [
        ("checkpoints/latest/checkpoint.json", {"progress": {}}, "progress.iteration is missing"),
        ("checkpoints/latest/checkpoint.json", {"settings": None}, "settings should be a mapping"),
        ("checkpoints/latest/checkpoint.json", {"policies": []}, "policies should have at least 1 item"),
        ("run.json", {"settings": {}}, "settings.algorithm is missing"),
    ],
)
def test_edited_json_is_refused_by_file_and_key(run, file, change, problem):
    (run / file).write_text(json.dumps(json.loads((run / file).read_text()) | change))
    with pytest.raises(CheckpointError, match=f"{file} is damaged: {problem}"):
        report(["run"]) if file == "run.json" else ray_rl.load_policy("run")


def edits(document, path=()):
    """The path of every value, but only of a list's first item."""
    inner = (
        document.items() if isinstance(document, dict) else enumerate(document[:1]) if type(document) is list else ()
    )
    for key, value in inner:
        yield (*path, key)
        yield from edits(value, (*path, key))


@pytest.mark.slow
def test_no_single_edit_of_a_checkpoint_gives_a_raw_error(run):
    file = run / "checkpoints/latest/checkpoint.json"
    whole, raw = json.loads(file.read_text()), []
    uses = [
        lambda: ray_rl.load_policy("run").act([0.0]),
        lambda: evaluate_checkpoint("run", {"env": Counter}),
        lambda: ray_rl.Trainer.restore("run", env=Counter, run_dir="branch").close(),
    ]
    for number, (*parents, key) in enumerate(edits(whole)):
        for value in (..., (None, [], {}, "text", -1)[number % 5]):
            section = edited = copy.deepcopy(whole)
            for parent in parents:
                section = section[parent]
            section.pop(key) if value is ... else section.__setitem__(key, value)
            file.write_text(json.dumps(edited))
            for use in uses:
                shutil.rmtree("branch", ignore_errors=True)
                try:
                    use()
                except ray_rl.RayRLError:
                    pass
                except Exception as error:
                    raw.append((*parents, key, value, repr(error)))
    assert not raw, "\n".join(map(str, raw))


def test_a_damaged_latest_is_kept_so_that_it_can_be_mended(run, caplog):
    file, arrays = run / "checkpoints/latest/checkpoint.json", arrays_of(run)
    whole = file.read_text()
    cut(file)
    ray_rl.Trainer(RESUME, resume=True).close()
    (run / "checkpoints/latest-damaged/checkpoint.json").write_text(whole)
    assert_close(arrays_of(run / "checkpoints/latest-damaged"), arrays, 0)
    assert "The damaged files are kept in" in caplog.text


def test_a_resume_keeps_results_that_a_callback_gave_another_shape(run):
    lines = [json.dumps(result | {"evaluation": {"mine": 1}}) + "\n" for result in metrics_of(run)]
    (run / "metrics.jsonl").write_text("".join(lines))
    ray_rl.Trainer(RESUME, resume=True).close()
    assert len(metrics_of(run)) == 3
