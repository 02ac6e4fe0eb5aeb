"""A run has one owner, and no order of calls loses anything."""

import json
import random
import shutil
import socket
import threading
from pathlib import Path

import pytest

import ray_rl
from ray_rl.core.errors import CheckpointError
from ray_rl.storage import checkpoint, ownership
from ray_rl.storage.paths import RemotePath, files_in, path_to_read
from tests.conftest import small
from tests.helpers import abandon, arrays_of, assert_close, wait_for_uploads
from tests.scripted import Counter, events

TINY = {
    "env": "tests.scripted:Counter",
    "model": {"fcnet_hiddens": [4]},
    "train_batch_size": 16,
    "evaluation_duration": 1,
    "checkpoint_freq": 2,
}


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def place(request):
    """The name of a path, on the disk or in the store."""
    return request.getfixturevalue("s3") if request.param == "s3" else lambda path: str(Path(path).absolute())


def start(run_dir, *, resume=False, **settings):
    return ray_rl.Trainer(small(TINY | {"run_dir": run_dir} | settings), resume=resume)


def stored(run_dir):
    run = path_to_read(run_dir)
    return {name: (run / name).read_bytes() for name in files_in(run) if not Path(name).name.startswith(".")}


def iterations(run_dir):
    return [json.loads(line)["training_iteration"] for line in stored(run_dir).get("metrics.jsonl", b"").splitlines()]


def test_saving_after_close_keeps_every_file(place):
    with start(place("run"), evaluation_interval=1, evaluation_config={"record_env": True}) as run:
        run.train()
    before, path = stored(place("run")), run.save()
    assert before.items() < stored(place("run")).items()
    assert_close(arrays_of(path), arrays_of(place("run")), 0)
    assert run.save() == path


def test_a_stale_trainer_never_rolls_the_run_back(place):
    with start(place("run"), stop={"training_iteration": 3}) as stale:
        stale.fit(verbose=False)
    with start(place("run"), resume=True, stop={"training_iteration": 10}) as later:
        later.fit(verbose=False)
    before = stored(place("run"))
    assert [checkpoint.read(path).iteration for path in (stale.save(), stale.save(place("copy")))] == [3, 3]
    with pytest.raises(CheckpointError, match="a run that this trainer does not own"):
        stale.save(place("run/checkpoints/latest"))
    assert (before.items() <= stored(place("run")).items(), checkpoint.read(place("run")).iteration) == (True, 10)


@pytest.mark.slow
def test_a_learner_actors_weights_can_be_saved_after_close(trainer):
    with trainer(Counter, local_mode=False, num_env_runners=0, num_learners=1) as run:
        run.train()
    assert_close(arrays_of(run.save("copy")), arrays_of(run.run_dir), 0)


@pytest.mark.parametrize("resume", [False, True])
def test_a_second_trainer_is_refused_before_it_makes_an_env(place, resume):
    with start(place("run")) as first:
        Path("log").touch()
        with pytest.raises(ray_rl.ConfigError, match="in use by a run that is still going"):
            start(place("run"), resume=resume, env_config={"log": "log"})
        assert (events("log", "made"), first.train()["training_iteration"]) == ([], 1)
    assert iterations(place("run")) == [1]


def test_a_run_that_is_refused_leaves_nothing_and_holds_nothing(place):
    with pytest.raises(ray_rl.ConfigError, match="unknown env"):
        start(place("new/run"), env="Nothing-v0")
    assert (files_in(path_to_read(place("new"))), Path("new").exists()) == ([], False)
    start(place("new/run")).close()


def test_a_run_that_moves_on_between_reading_it_and_owning_it_is_not_rewound():
    from ray_rl.resolver.start import resumed
    from ray_rl.rllib.settings.translation import translate

    with start("run") as first:
        first.train(), first.save()
        late = resumed(translate({"run_dir": "run"}), trust_code=True)
        first.train()
    with pytest.raises(ray_rl.ConfigError, match="went on while this one was starting"):
        ray_rl.Trainer(late)
    assert iterations("run") == [1, 2]


@pytest.mark.slow
def test_another_machines_run_holds_a_uri_until_its_lease_ends_and_then_writes_no_more(s3, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(socket, "gethostname", lambda: "node-7")
        silent = start(s3("run"))
    silent.train(), silent.train()
    wait_for_uploads(silent)
    with pytest.raises(
        ray_rl.ConfigError, match=r"in use by a run on node-7. If that run was killed, try again in 1\d\d"
    ):
        start(s3("run"), resume=True)
    monkeypatch.setattr(ownership, "LEASE_S", 0.0)
    with start(s3("run"), resume=True, stop={"training_iteration": 6}) as heir:
        heir.fit(verbose=False)
    before = stored(s3("run"))
    silent.train(), silent.train()
    with pytest.raises(CheckpointError, match="another run has taken it over"):
        silent.save(s3("run/checkpoints/latest"))
    with pytest.raises(CheckpointError, match=r"(?s)another run has taken it over.*newest files are in"):
        silent.close()
    assert stored(s3("run")) == before


@pytest.mark.slow
@pytest.mark.parametrize("stalled", ["metrics.jsonl", "checkpoint.json"])
def test_an_upload_that_stalls_until_its_run_is_taken_over_replaces_nothing(s3, monkeypatch, stalled):
    create, reached, woken = RemotePath._create, threading.Event(), threading.Event()

    def stall_once(self, path):
        if self.name == stalled and not reached.is_set():
            reached.set()
            assert woken.wait(100)
        return create(self, path)

    asleep = start(s3("run"))
    asleep.train(), asleep.save()
    monkeypatch.setattr(RemotePath, "_create", stall_once)
    asleep.train()
    assert reached.wait(100)
    monkeypatch.setattr(ownership, "LEASE_S", 0.0)
    with start(s3("run"), resume=True, stop={"training_iteration": 6}) as heir:
        heir.fit(verbose=False)
    before = stored(s3("run"))
    woken.set()
    with pytest.raises(CheckpointError, match="another run has taken it over"):
        asleep.close()
    assert (checkpoint.read(s3("run")).iteration, iterations(s3("run"))) == (6, [1, 2, 3, 4, 5, 6])
    assert stored(s3("run")) == before


@pytest.mark.slow
def test_a_renewal_that_arrives_after_a_takeover_does_not_bring_the_lease_back(s3):
    run = path_to_read(s3("run"))
    stale, heir = ownership.Lease(run), ownership.Lease(run, take_over=True)
    stale._file.write_bytes(stale._owner)
    with pytest.raises(CheckpointError, match="another run has taken it over"):
        stale.confirm()
    stale.release(), heir.confirm(), heir.release()
    assert run.files() == []


@pytest.mark.slow
def test_files_removed_from_the_working_copy_stay_in_the_store(s3):
    with start(s3("run"), evaluation_interval=1, evaluation_config={"record_env": True}) as run:
        (video,) = run.train()["evaluation"]["videos"]
        shutil.rmtree(Path(video["path"]).parent)
        run.train()
    assert sum(name.endswith(".mp4") for name in stored(s3("run"))) == 2


class Model:
    """Calls trainers at random, and knows what their run must hold."""

    def __init__(self, place, seed):
        self.place, self.random, self.names = place, random.Random(seed), iter(range(10**6))
        self.owner = start(place("run"), evaluation_config={"record_env": True})
        self.at = {self.owner: 0}  # each trainer's iteration
        self.latest = 0  # the iteration that the run's latest checkpoint has reached
        self.saved = {}  # each checkpoint that a caller was given, with its arrays
        self.lasting = {}  # the videos

    def any_trainer(self):
        return self.random.choice(list(self.at))

    def train(self):
        if self.owner:
            self.at[self.owner] = self.owner.train()["training_iteration"]
            self.latest = self.latest if self.at[self.owner] % 2 else self.at[self.owner]

    def evaluate(self):
        if self.owner:
            assert len(self.owner.evaluate()["videos"]) == 1

    def use_a_closed_one(self):
        if (run := self.any_trainer()) is not self.owner:
            with pytest.raises(ray_rl.RayRLError, match="closed"):
                self.random.choice([run.train, run.evaluate, run.fit])()

    def save(self):
        run = self.any_trainer()
        path = run.save(self.random.choice([None, self.place("run"), self.place(f"copy{next(self.names)}")]))
        assert checkpoint.read(path).iteration == self.at[run]
        self.saved[path] = arrays_of(path)
        self.latest = self.at[run] if run is self.owner else self.latest

    def close(self):
        run = self.any_trainer()
        run.close()
        if run is self.owner:
            self.owner, self.latest = None, self.at[run]

    def kill(self):
        if self.owner:
            abandon(self.owner)
            del self.at[self.owner]
            self.owner = None
            self.second_trainer()

    def second_trainer(self):
        if self.owner:
            with pytest.raises(ray_rl.ConfigError, match="in use"):
                start(self.place("run"), resume=self.random.random() < 0.5)
        else:
            self.owner = start(self.place("run"), resume=True)
            self.at[self.owner] = self.latest

    def restore(self):
        if self.saved:
            path = self.random.choice(sorted(self.saved))
            with ray_rl.Trainer.restore(
                path, trust_code=True, run_dir=self.place(f"branch{next(self.names)}")
            ) as branch:
                assert branch.train()["training_iteration"] == checkpoint.read(path).iteration + 1

    def check(self):
        if self.owner:
            wait_for_uploads(self.owner)
        files = stored(self.place("run"))
        assert self.lasting.items() <= files.items()
        self.lasting = {name: data for name, data in files.items() if name.endswith(".mp4")}
        if self.latest:
            assert json.loads(files["checkpoints/latest/checkpoint.json"])["progress"]["iteration"] == self.latest
        written = [json.loads(line)["training_iteration"] for line in files.get("metrics.jsonl", b"").splitlines()]
        assert (written, len(written) >= self.latest) == (list(range(1, len(written) + 1)), True)


@pytest.mark.parametrize(
    ("place", "seed"), [("folder", 0), ("folder", 1), pytest.param("s3", 2, marks=pytest.mark.slow)], indirect=["place"]
)
def test_no_order_of_calls_loses_anything(place, seed):
    model = Model(place, seed)
    calls = [
        *["train"] * 3,
        *["save", "close", "second_trainer"] * 2,
        "evaluate",
        "use_a_closed_one",
        "kill",
        "restore",
    ]
    for _ in range(60):
        getattr(model, model.random.choice(calls))()
        model.check()
    for run in model.at:
        run.close()
    assert (len(model.saved) > 1, model.latest > 1) == (True, True)
    for path, arrays in model.saved.items():
        assert_close(arrays_of(path), arrays, 0)


def test_a_closed_trainer_may_name_its_own_latest_but_replaces_no_other_runs_checkpoint():
    with start("mine") as closed, start("theirs") as other:
        closed.train()
        theirs = other.save()
    assert checkpoint.read(closed.save("mine/checkpoints/latest")).iteration == 1
    with pytest.raises(CheckpointError, match="does not own"):
        closed.save(theirs)
