"""Costs against their limits on the page of a run, and of several."""

import pytest

from ray_rl.report import page
from tests.report.test_metric_charts import lines_of
from tests.training.levers import opened, train
from tests.training.test_limits import Costly, limited

pytestmark = pytest.mark.slow


def test_a_runs_page_draws_each_cost_against_its_limit_and_says_that_none_was_kept(browse):
    with limited(3, costs=[9, 5, 7, 8], evaluation_interval=1) as trainer:
        train(trainer, 3, 1)
    with opened(resume=True, env=Costly, constraints={"cost": 2}) as trainer:
        train(trainer, 1, 1)
    tab = browse("run/index.html")
    assert tab.locator("#limits h3").all_inner_texts() == ["cost", "Multiplier of cost"]
    lines = lines_of(tab.locator("#limits .small").first)
    assert lines == {"training": [8, 5, 5, 5], "evaluation": [8, 5, 5, 5], "limit of cost": [3, 2, 2]}
    assert "Final cost (limit 2)\n5" in tab.inner_text("#figures")
    assert "The run found no policy that keeps its limits" in tab.inner_text("#checkpoint .over")


def test_runs_that_break_a_limit_rank_below_those_that_keep_it(browse):
    for lever in (1, 2, 3):
        with limited(run_dir=f"runs/lever{lever}", gamma=1 - lever / 100) as trainer:
            train(trainer, lever)
    page.report(["runs"], "all.html")
    tab = browse("all.html")
    assert tab.locator("#runs td.name a").all_inner_texts() == ["lever2", "lever1", "lever3"]
    assert tab.locator("#runs [data-column='Final cost']").all_inner_texts() == ["8 of 9", "4 of 9", "12 of 9"]
