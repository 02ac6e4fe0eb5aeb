import pytest

from tests.report.test_page import RECORDED, finished

pytestmark = pytest.mark.slow


def test_the_page_shows_curiositys_bonus_under_the_video(trainer, browse):
    tab = browse(finished(trainer, 1, curiosity=True, **RECORDED) / "index.html")
    tab.locator("#trace").press("Home")
    assert " · reward 1 · curiosity bonus 0." in tab.inner_text("#readout")
    assert tab.locator("#trace canvas").evaluate("canvas => canvas.clientHeight") == 5 * (56 + 18)
