import pytest

from tests.scripted import Counter
from tests.training.evaluation.test_stale import set_room

pytestmark = pytest.mark.slow


def test_the_page_says_while_scores_are_stale(trainer, monkeypatch, browse):
    run = trainer(Counter, evaluation_interval=1, run_dir="run")
    said = []
    for room in (True, False, True):
        set_room(run, monkeypatch, room=room)
        run.train()
        run.save()
        said.append(browse("run/index.html").locator("#stale").all_inner_texts())
    stale = "Evaluation's scores are stale, from iteration 1: the cluster had no room for an evaluation runner."
    assert said == [[], [stale], []]
