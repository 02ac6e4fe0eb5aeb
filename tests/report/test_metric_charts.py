import re

import pytest

import ray_rl
from ray_rl.report import page
from ray_rl.report.metric_curves import MOST_METRICS
from tests import datasets
from tests.report.test_history import result, shown
from tests.report.test_page import NASTY, data_of, finished
from tests.scripted import Counter


class Shop(Counter):
    """In five steps it pays 1 for each action of 1, costs 2 a step, and succeeds if the last action is 1."""

    def step(self, action):
        obs, _, terminated, truncated, _ = super().step(action)
        return obs, float(action), terminated, truncated, {"cost": 2, "is_success": bool(action)}


class Notes(ray_rl.Callbacks):
    def on_episode_end(self, episode):
        return {"stock": 7}

    def on_train_result(self, result):
        result[NASTY] = 10 * result["training_iteration"]


def always(obs):
    return 1


def lines_of(chart):
    chart.scroll_into_view_if_needed()
    chart.locator(".main-svg").first.wait_for(state="attached")
    return chart.evaluate("chart => Object.fromEntries(chart.data.map(({meta, y}) => [meta.label, y]))")


@pytest.mark.slow
def test_each_metric_has_a_chart_and_baselines_are_drawn_beside_the_curves(trainer, browse):
    run = trainer(
        Shop,
        callbacks=Notes,
        info_metrics={"cost": "sum"},
        baselines={"<b>rule": always},
        evaluation_interval=1,
        stop={"training_iteration": 2},
    )
    run.fit(verbose=False)
    tab = browse(run.run_dir / "index.html")
    assert lines_of(tab.locator("#curve"))["baseline <b>rule"] == [5, 5]
    assert tab.inner_text("#learning .baselines") == "<b>rule 5"
    titles = tab.locator("#metrics h3").all_inner_texts()
    assert sorted(titles) == sorted(["success_rate", "cost_mean", "custom_metrics/stock_mean", NASTY])
    charts = dict(zip(titles, map(lines_of, tab.locator("#metrics .small").all()), strict=True))
    assert charts["cost_mean"] == {"baseline <b>rule": [10, 10], "training": [10, 10], "evaluation": [10, 10]}
    assert charts["success_rate"]["baseline <b>rule"] == [1, 1]
    assert charts["custom_metrics/stock_mean"]["evaluation"] == [7, 7]
    assert charts[NASTY] == {"training": [10, 20]}


def test_a_run_without_metrics_of_its_own_has_no_charts_of_them(trainer):
    run = finished(trainer, 1, evaluation_interval=1)
    assert data_of(run / "index.html")[0]["metrics"] == {}


def test_a_rare_metric_keeps_its_points_and_endless_new_names_are_counted():
    results = [result(i) | ({"rare": i} if i % 999 == 0 else {}) for i in range(1, 3001)]
    assert [point["value"] for point in shown(results)["metrics"]["rare"]["training"]] == [999, 1998, 2997]
    found = shown(result(i) | {f"name{i}": 1} for i in range(1, MOST_METRICS + 4))
    assert (len(found["metrics"]), found["metrics_left_out"]) == (MOST_METRICS, 3)


def test_a_baseline_is_scored_without_frozen_policies_and_steps_when_it_changes():
    results = [result(i, evaluated=i) for i in (1, 2, 3)]
    for each, own in zip(results, (4, 4, 6), strict=True):
        means = {"episode_return_mean": 0, "module_episode_returns_mean": {"p": own, "frozen": -own}}
        each["evaluation"]["baselines"] = {"rule": means}
    points = shown(results)["baselines"]["rule"]["headline/score"]
    assert [(point["iteration"], point["value"]) for point in points] == [(1, 4), (3, 6)]


@pytest.mark.slow
def test_an_offline_run_counts_dataset_steps(trainer, browse):
    run = trainer(algorithm="BC", input=datasets.recorded(Counter()))
    run.train()
    tab = browse(run.run_dir / "index.html")
    assert (tab.text_content("#curve .xtitle"), tab.inner_text("#axis button")) == ("dataset steps", "Dataset steps")
    assert not re.search("env steps|No videos", tab.inner_text("header") + tab.inner_text("#learning"), re.IGNORECASE)


@pytest.mark.slow
def test_a_rate_that_adapts_is_shown_as_such_with_its_value(trainer, browse):
    rows = []
    for settings in ({}, {"lr": 0.01, "gamma": 0.9}):
        run = trainer(Counter, **settings)
        learned = run.train()["learners"]["default_policy"]
        text = browse(run.run_dir / "index.html").inner_text("#settings")
        rows.append((learned, dict(re.findall(r"^(lr|gamma)\t(.*)", text, re.MULTILINE))))
    (learned, adaptive), (_, fixed) = rows
    assert adaptive == {name: f"adaptive: {learned[name]:.4g} now (default)" for name in ("lr", "gamma")}
    assert fixed == {"lr": "0.01", "gamma": "0.9"}


@pytest.mark.slow
def test_the_page_says_which_checkpoint_the_folder_gives_and_its_confirmed_score(trainer, browse, watch):
    run = finished(trainer, 8, run_dir="sweep/a")
    for place in (run / "index.html", watch(run)):
        said = browse(place).inner_text("#checkpoint")
        assert said.startswith("This folder's policy is checkpoints/best, from iteration 8.")
        assert "episode_return_mean 5 (95% interval 5 to 5), confirmed on" in said
    other = finished(trainer, 2, run_dir="sweep/b", confirm_best=False)
    assert "checkpoints/latest" in browse(other / "index.html").inner_text("#checkpoint")
    confirmed = browse(page.report(["sweep"])).locator("td[data-column=Confirmed]")
    assert confirmed.all_inner_texts() == ["5", "\N{EN DASH}"]
