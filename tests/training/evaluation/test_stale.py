"""Evaluation while the cluster has no room for its runners. tests/cluster loses real ones."""

import math

from ray_rl.storage import checkpoint
from tests.helpers import metrics_of
from tests.scripted import Counter


def set_room(run, monkeypatch, *, room):
    monkeypatch.setattr(run._workers.evaluation_runners(), "lacks_room", lambda: not room)


def test_results_say_that_scores_are_stale_and_the_newest_weights_play_once_there_is_room(trainer, monkeypatch, caplog):
    run = trainer(Counter, evaluation_interval=3)
    rounds = []
    for room in (True, False, False, False, True, True):
        set_room(run, monkeypatch, room=room)
        evaluation = run.train()["evaluation"]
        rounds.append((evaluation["weights_iteration"], evaluation.get("stale")))
    assert rounds == [(1, None), (1, None), (1, True), (1, True), (5, None), (6, None)]  # the second was due none
    assert caplog.text.count("scores are stale") == 1
    scored = run.history().dropna(subset="evaluation/env_runners/episode_return_mean")
    assert list(scored["training_iteration"]) == [1, 5, 6]


def test_a_run_with_no_round_at_all_has_no_score_and_ends(trainer, monkeypatch, capsys):
    run = trainer(Counter, evaluation_interval=1, baselines={"random": "random"}, stop={"training_iteration": 2})
    set_room(run, monkeypatch, room=False)
    evaluation = run.fit()["evaluation"]
    assert math.isnan(evaluation["env_runners"]["episode_return_mean"])
    assert math.isnan(evaluation["baselines"]["random"]["lead"])
    assert [result["evaluation"]["stale"] for result in metrics_of(run.run_dir)] == [True, True]
    assert "| evaluation is stale" in capsys.readouterr().out


def test_a_stale_score_does_not_meet_stop(trainer, monkeypatch):
    run = trainer(Counter, evaluation_interval=1, stop={"evaluation/env_runners/episode_return_mean": 5})
    run.evaluate()
    done = []
    for room in (False, True):
        set_room(run, monkeypatch, room=room)
        done.append(run.train()["done"])
    assert done == [False, True]


def test_a_stale_score_is_not_credited_to_later_weights(trainer, monkeypatch):
    run = trainer(Counter, evaluation_interval=1, confirm_best=False)
    for room in (True, True, False, False):  # every round ties, and a tie goes to the later weights
        set_room(run, monkeypatch, room=room)
        run.train()
    run.close()
    assert checkpoint.read(run.run_dir / "checkpoints" / "best").iteration == 2
