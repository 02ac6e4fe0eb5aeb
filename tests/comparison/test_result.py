import csv
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ray_rl import ConfigError
from ray_rl.comparison.result import Comparison


def report_of(returns, **more):
    """`more` are other metrics, with a list for each contestant."""
    values = {}
    for place, (name, own) in enumerate(returns.items()):
        values[name] = {"return": np.array(own, float), "length": np.ones(len(own), int)}
        values[name] |= {metric: np.array(lists[place], float) for metric, lists in more.items()}
    return Comparison("Shop", range(len(own)), values, {name: name for name in returns}, paired=True)


def test_a_report_reads_as_a_table_and_a_sentence():
    report = report_of({"old": [10, 20, 30, 40, 50], "new": [14, 25, 36, 47, 58]})
    assert str(report) == repr(report)
    assert str(report).splitlines() == [
        "Shop: 5 episodes each, on the same scenarios. Means, with their 95% intervals:",
        "",
        "policy  return         length",
        "old     30 (10 to 50)  1",
        "new     36 (14 to 58)  1",
        "",
        "new beats old by 6.0 (95% interval 4.0 to 8.0): the difference is real.",
    ]


@pytest.mark.parametrize(
    ("gaps", "sentence"),
    [
        ([-1, 0, 1, 2, 3], "between a and b: the return of a could be anywhere from 1.0 lower to 3.0 higher."),
        ([-4, -5, -6, -7, -8], "b beats a by 6.0 (95% interval 4.0 to 8.0): the difference is real."),
        ([3], "a differs from b by 3 in return, but one episode cannot tell whether that is real."),
        ([3] * 2, "a leads b by 3 each time, but 2 episodes are too few to tell"),
        ([1] * 4, "a leads b by 1 each time, but 4 episodes are too few to tell"),
        ([3] * 6, "a beats b by 3: the difference is real."),
        ([0] * 100, "had the same return in all 100 scenarios. They could still differ in up to 3% of others."),
        ([4e6, 5e6, 6e6, 7e6, 8e6], "a beats b by 6,000,000 (95% interval 4,036,757 to 7,963,243)"),
        ([4e-9, 5e-9, 6e-9, 7e-9, 8e-9], "the difference is real"),
    ],
)
def test_the_sentence_says_whether_a_difference_is_real_or_how_large_it_could_be(gaps, sentence):
    assert sentence in report_of({"a": gaps, "b": [0] * len(gaps)}).verdict("a", "b")


def test_among_many_equal_contestants_a_lead_is_seldom_called_real():
    rng = np.random.default_rng(0)
    texts = [str(report_of({f"p{n}": rng.normal(size=20) for n in range(8)})) for _ in range(200)]
    assert np.mean(["is real" in text for text in texts]) <= 0.05
    assert np.mean(["among 28 pairs of contestants such a lead may be chance" in text for text in texts]) > 0.3
    assert len(texts[0].split("\n\n")[2].splitlines()) == 7  # the leader against each of the others


def test_missing_values_leave_out_their_scenarios_and_all_successes_are_not_a_certainty():
    nan = math.nan
    report = report_of(
        {"a": [5, 5, 5], "b": [5, 5, 5]},
        cost=[[3, nan, 8], [1, 100, 4]],
        unseen=[[nan] * 3, [1, 2, 3]],
        is_success=[[1, 1, 1], [1, 1, 1]],
    )
    assert report.mean("a") == (5, 5, 5)
    assert report.difference("a", "b", "cost").mean == 3
    assert np.isnan(report.difference("a", "b", "unseen")).all()
    assert "cannot be compared in unseen" in report.verdict("a", "b", "unseen")
    assert report.mean("a", "success_rate") == pytest.approx((1, 3 / (3 + 1.96**2), 1), abs=1e-4)
    assert "nan" not in str(report)


def test_an_unknown_name_or_metric_is_refused_with_those_that_exist():
    report = report_of({"policy": [1], "rule": [2]})
    with pytest.raises(ConfigError, match=r"no contestant 'polcy', only \['policy', 'rule'\]. Did you mean 'policy'"):
        report.difference("polcy", "rule")
    with pytest.raises(ConfigError, match=r"no metric 'cost'.*name it in info_metrics"):
        report.difference("policy", "rule", metric="cost")


def test_names_stay_text_in_a_notebook():
    html = report_of({"<script>a</script>": [1, 2], "b": [3, 5]}, **{"<img>": [[1, 2], [3, 4]]})._repr_html_()
    assert ("<script>" in html, "<img>" in html) == (False, False)
    assert "<td>&lt;script&gt;a&lt;/script&gt;</td>" in html


def test_the_csv_has_the_episodes_exactly_and_no_formula():
    plain = report_of({'a, "b"': [0.1 + 0.2, -2], "c": [3, 4]}, cost=[[1, math.nan], [2, 3]])
    read = pd.read_csv(plain.to_csv("new/plain.csv"))
    pd.testing.assert_frame_equal(read, plain.episodes)
    assert "0.30000000000000004" in Path("new/plain.csv").read_text()

    names = ["=1+1", "+x", "-x", "@x", " =x", "\tx"]
    with report_of({name: [-1] for name in names}, **{"=cost": [[1]] * 6}).to_csv("odd.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header[-1] == "'=cost"
    assert [(row[0], row[2]) for row in rows] == [(f"'{name}", "-1.0") for name in names]


def test_writing_a_table_loses_no_file(caplog):
    for value in (1, 1, 2, 3):
        report_of({"a": [value]}).to_csv("scores.csv")
    kept = {path.name: pd.read_csv(path)["return"].item() for path in Path().iterdir()}
    assert kept == {"scores.1.csv": 1, "scores.2.csv": 2, "scores.csv": 3}
    assert "kept as scores.2.csv" in caplog.text

    Path("notes.csv").write_text("mine")
    for path, message in [("notes.csv", "left as it is"), (".", "left as it is"), ("notes.csv/a.csv", "cannot write")]:
        with pytest.raises(ConfigError, match=message):
            report_of({"a": [1]}).to_csv(path)
    assert Path("notes.csv").read_text() == "mine"
