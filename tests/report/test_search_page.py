import math
from pathlib import Path

import pytest

from ray_rl.report.comparison_page import ShownComparison, ShownContestant, ShownDifference
from ray_rl.report.search_page import ShownSearch, ShownTrial, write_search_page
from tests.report.test_comparison_page import texts
from tests.report.test_page import NASTY, finished

pytestmark = pytest.mark.slow

PAGE = Path("search/index.html")


@pytest.mark.parametrize("width", [1200, 380])
def test_a_search_shows_its_confirmation_and_its_trials_in_its_own_order(trainer, browse, width):
    folders = [finished(trainer, 2, run_dir=f"search/{number}", lr=lr) for number, lr in enumerate((None, 0.01))]
    trials = [
        ShownTrial("1", folders[1], {"lr": 0.01}, 5, [(0.25, 7), (0.5, 6), (1, 5)], 64, 1, "finished"),
        ShownTrial("0", folders[0], {"lr": None}, 9, [(0.25, 9)], 32, 1, "stopped early"),
        ShownTrial("2", None, {"lr": 1.0}, math.nan, [], 0, 0, "failed", NASTY),
    ]
    contestants = [
        ShownContestant("winner", "", {"cost": [4, 6]}, {"cost": (5, 3, 7)}),
        ShownContestant("defaults", "", {"cost": [8, 8]}, {"cost": (8, 8, 8)}),
    ]
    difference = ShownDifference("winner", "defaults", "cost", (-3, -5, -1), "It costs less.")
    confirmation = ShownComparison("Counter", ["seed 1", "seed 2"], True, contestants, [difference])
    write_search_page(
        PAGE, ShownSearch("A search", "It costs less.", "cost", "1", "1", "0", confirmation, "lr: 0.01", trials)
    )

    tab = browse(PAGE, width)
    assert texts(tab, ".verdict, #confirmation .figures, #best pre") == [
        *("It costs less.", "5.0 3.0 to 7.0", "8 8 to 8", "-3.0 -5.0 to -1.0", "lr: 0.01"),
    ]
    assert texts(tab, "#trials td:first-child") == ["1 winner", "0 defaults", "2"]
    assert texts(tab, "#trials td:last-child") == ["0.01", "default", "1"]
    assert (tab.text_content("#trials pre"), tab.text_content("#curve .xtitle")) == (NASTY, "% of a trial's length")
    drawn = tab.evaluate("document.querySelector('#curve').data.map(({ meta, x, y }) => [meta.label, x, y])")
    assert drawn == [["0, the defaults", [25], [9]], ["1", [25, 50, 100], [7, 6, 5]]]
    assert "evaluation_interval" not in tab.text_content("main")
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    tab.get_by_role("link", name="1").click()
    tab.wait_for_function("document.querySelector('h1')?.textContent === '1'")


def test_a_search_in_which_nothing_ran_still_has_a_page(browse):
    trials = [ShownTrial("0", Path("nowhere"), {}, math.nan, [], 0, 0, "failed")]
    write_search_page(PAGE, ShownSearch("A search", "No trial finished.", "return", None, None, "0", None, "", trials))
    assert texts(browse(PAGE), ".verdict, h2") == ["No trial finished.", "Trials"]
