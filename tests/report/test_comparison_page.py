import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ray_rl
from ray_rl.core.errors import ConfigError
from ray_rl.report import page
from ray_rl.report.comparison_page import ShownComparison, ShownContestant, ShownDifference, write_comparison_page
from ray_rl.video.encoder import VideoEncoder
from tests.comparison.envs import RULES, Market
from tests.comparison.test_estimates import orchard, patient
from tests.report.test_page import NASTY, finished

pytestmark = pytest.mark.slow

PAGE = Path("compared/index.html")
VERDICT = "new scores 2 more than rule, which is unlikely to be chance."


def video(name, seconds):
    path = Path("compared/videos", f"{name}.mp4").absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    encoder = VideoEncoder(path, 10, None)
    for frame in range(10 * seconds):
        encoder.add(np.full((32, 48, 3), 4 * frame, np.uint8))
    encoder.finish()
    return path


@pytest.fixture
def comparison():
    """In the four scenarios, new leads rule by 1, 9, 0 and -2."""
    new = ShownContestant(
        name="new",
        source="runs/a: best, iteration 40",
        values={"return": [11, 19, 10, 8], "cost": [1, 2, math.nan, 3]},
        means={"return": (12, 10, 14), "cost": (2, -math.inf, math.inf)},
        videos={3: video("new 3 #%", 1), 1: video("new1", 1)},
    )
    rule = ShownContestant(
        name="rule",
        source="rules:base_stock",
        values={"return": np.full(4, 10, np.float32), "cost": [2, 2, 2, 2]},
        means={"return": (10, 6, 14), "cost": (2, 2, 2)},
        videos={1: video("rule1", 5), 3: video("rule3", 5), 0: video("rule0", 1)},
    )
    differences = [
        ShownDifference("new", "rule", "return", (2, 1, 4), VERDICT),
        ShownDifference("new", "rule", "cost", (0, -1, 1), "Their cost may well be the same."),
    ]
    return ShownComparison("Shop-v0", [f"seed {seed}" for seed in (5, 6, 7, 8)], True, [new, rule], differences)


def opened(browse, comparison, width=1200):
    write_comparison_page(PAGE, comparison)
    return browse(PAGE, width)


def texts(tab, selector):
    return [" ".join(text.split()) for text in tab.locator(selector).all_inner_texts()]


def shares(tab, within, part):
    """Where each of these parts begins and ends, as shares of its scale."""
    scale = tab.locator(f"{within} .drawing").first.bounding_box()
    boxes = [each.bounding_box() for each in tab.locator(f"{within} {part}").all()]
    ends = [end for box in boxes for end in (box["x"], box["x"] + box["width"])]
    return [(end - scale["x"]) / scale["width"] for end in ends]


@pytest.mark.parametrize("width", [1200, 380])
def test_the_page_has_the_verdict_and_draws_each_interval_to_scale(browse, comparison, width):
    tab = opened(browse, comparison, width)
    assert texts(tab, "h1, #subtitle, .verdict") == [
        "new against rule",
        "Shop-v0 · 4 episodes each, on the same scenarios",
        VERDICT,
    ]
    assert texts(tab, "#metric-0 li") == [
        "new 12.0 10.0 to 14.0 runs/a: best, iteration 40",
        "rule 10.0 6.0 to 14.0 rules:base_stock",
        "new − rule +2.0 +1.0 to +4.0",  # noqa: RUF001
    ]
    assert shares(tab, "#metric-0 .means", ".range") == pytest.approx([0.5, 1, 0, 1], abs=0.01)
    assert shares(tab, "#metric-0 .differences", ".range") == pytest.approx([0.25, 1], abs=0.01)
    assert shares(tab, "#metric-1 .differences", ".zero") == pytest.approx([0.5, 0.5], abs=0.01)
    assert all(text in tab.inner_text("#metric-1") for text in ("cost", "no interval", "may well be the same"))
    assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_each_scenarios_difference_is_shown_for_any_metric(browse, comparison):
    tab = opened(browse, comparison)
    bars = "document.querySelector('#gaps').data[0].y"
    assert tab.evaluate(bars) == [9, 1, 0, -2]
    assert texts(tab, "#counts") == ["new is higher in 2 rule is higher in 1 Equal in 1"]
    assert texts(tab, "#scenarios tr")[1:3] == ["seed 6 19 10 +9", "seed 8 8 10 -2"]
    tab.get_by_label("Metric").select_option("cost")
    assert tab.evaluate(bars) == [1, 0, -1]


def test_the_scenarios_that_differ_most_play_side_by_side_by_keyboard_alone(browse, comparison):
    tab = opened(browse, comparison)
    assert texts(tab, "#pairs :is(h3, figcaption)") == [
        *("seed 6: a difference of +9", "new: return 19", "rule: return 10"),
        *("seed 8: a difference of -2", "new: return 8", "rule: return 10"),
    ]
    tab.wait_for_function("[...document.querySelectorAll('video')].every(video => video.videoWidth === 48)")
    tab.evaluate("[window.left, window.right] = document.querySelectorAll('video')")
    for _ in range(10):
        if tab.evaluate("document.activeElement.textContent") != "Play both":
            tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    tab.wait_for_function("left.ended && right.currentTime > 1")
    assert tab.evaluate("[left.currentTime, document.activeElement.textContent]") == [1, "Pause both"]
    tab.keyboard.press("Enter")
    assert tab.evaluate("right.paused")
    for key in ("Tab", "Home", "PageUp"):
        tab.keyboard.press(key)
    assert tab.evaluate("[left.currentTime, right.currentTime]") == pytest.approx([0.5, 0.5])


def test_a_dot_on_the_chart_brings_its_pair_into_view_and_plays_it(browse, comparison):
    tab = opened(browse, comparison, 380)
    tab.locator("#gaps").scroll_into_view_if_needed()
    box = tab.locator("#gaps .scatterlayer .point").last.bounding_box()
    tab.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    tab.wait_for_function("[...document.querySelectorAll('#pair-0-3 video')].every(video => video.currentTime > 0.1)")
    assert 0 <= tab.locator("#pair-0-3 video").first.bounding_box()["y"] < 800


def test_any_pair_of_three_can_be_chosen_and_names_stay_text(browse, comparison):
    third = replace(comparison.contestants[1], name=NASTY, source=NASTY, videos={0: video("third", 1)})
    difference = ShownDifference("rule", NASTY, "return", (0, 0, 0), NASTY)
    three = replace(
        comparison,
        env=NASTY,
        scenarios=[NASTY] * 4,
        contestants=[*comparison.contestants, third],
        differences=[*comparison.differences, difference],
        notes=[NASTY],
    )
    tab = opened(browse, three)
    tab.get_by_label("Contestants").select_option(label=f"rule against {NASTY}")
    assert [each.get_attribute("src") for each in tab.locator("video").all()] == [
        "videos/rule0.mp4",
        "videos/third.mp4",
    ]
    assert "Equal in 4" in tab.inner_text("#counts")
    assert all(NASTY in tab.inner_text(part) for part in ("header", "#verdicts", "#metric-0", "#scenarios", "#pairs"))
    assert (tab.title(), tab.locator("img").count()) == ("3 policies compared", 0)


def test_unpaired_episodes_are_not_set_against_each_other(browse, comparison):
    tab = opened(browse, replace(comparison, paired=False, notes=["The env ignores its seed."]))
    text = tab.inner_text("main")
    assert all(words in text for words in ("not paired", "Unpaired difference", "The env ignores its seed."))
    assert not any(words in text for words in ("same scenarios", "Scenario by scenario", "a difference of"))


def test_one_contestant_has_its_means_and_its_videos(browse, comparison):
    tab = opened(browse, replace(comparison, contestants=comparison.contestants[:1], differences=[]))
    assert texts(tab, "h1, #metric-0 .figures, figcaption") == [
        "new",
        "12.0 10.0 to 14.0",
        "seed 6: return 19",
        "seed 8: return 8",
    ]


def test_a_comparisons_page_and_a_runs_do_not_replace_each_other(trainer, comparison):
    run = finished(trainer, 1)
    with pytest.raises(ConfigError, match="is the page of a run or a sweep"):
        write_comparison_page(run / "index.html", comparison)
    write_comparison_page(PAGE, comparison)
    write_comparison_page(PAGE, comparison)
    with pytest.raises(ConfigError, match="is the page of a comparison"):
        page.report([str(run)], str(PAGE))


def test_a_real_comparisons_page_plays_the_scenario_with_the_largest_gain_after_it_has_moved(browse):
    compared = ray_rl.compare(
        RULES, 20, env=Market, info_metrics={"fee": "sum"}, page="page", evaluation_num_env_runners=0
    )
    returns = compared.episodes.pivot(index="scenario", columns="policy", values="return")
    largest = (returns["trade"] - returns["hold"]).max()
    tab = browse(Path("page").rename("moved") / "index.html")
    assert tab.inner_text(".verdict") in str(compared)
    assert texts(tab, "#pairs h3")[0].endswith(f"a difference of +{largest:.4g}")
    assert {"fee", "is_success"} <= set(texts(tab, "h2"))
    tab.get_by_text("Play both").first.click()
    tab.wait_for_function("[...document.querySelector('.both').querySelectorAll('video')].every(video => video.ended)")


def test_a_page_of_estimates_says_that_nothing_was_played(browse):
    tab = browse(ray_rl.compare({"patient": patient}, input=orchard(), page="page").page)
    assert texts(tab, "h1, #subtitle, #metric-0 h2") == [
        "Estimates from a log",
        "Estimated from 80 episodes (160 steps) of orchard.csv. No episode was played. "
        "Returns are over at most 2 steps.",
        "Estimated returns, beside the log's measured one",
    ]
    estimated, measured = texts(tab, "#metric-0 .means li")
    assert re.match(r"patient 5\S* .* Estimated for", estimated)
    assert re.match(r"logged 2\S* .* Measured, and not an estimate", measured)
