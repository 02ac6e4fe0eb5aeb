from pathlib import Path

import pytest

from ray_rl import ConfigError
from tests.comparison.envs import RULES, Market, Unseeded, Unseen, draws, hold
from tests.comparison.test_compare import compare, scenarios_of
from tests.helpers import decode


def gains_in_videos(pattern):
    return sorted((decode(video)[-1].mean() - 20) / 30 for video in Path("page/videos").glob(pattern))


def test_the_page_has_both_contestants_videos_of_the_scenarios_where_they_differ_most(local_mode):
    report = compare(RULES, 20, env=Market, page="page", evaluation_num_env_runners=0 if local_mode else 2)
    largest = sorted(draws(seed)[1] for seed in scenarios_of(report))[-3:]
    assert gains_in_videos("*trade*.mp4") == pytest.approx(largest, abs=0.1)
    assert gains_in_videos("*hold*.mp4") == pytest.approx([0, 0, 0], abs=0.1)

    html = report.page.read_text()
    assert report.page == Path("page/index.html").absolute()
    assert report.verdict("trade", "hold") in html
    assert all(f"videos/{video.name}" in html for video in Path("page/videos").glob("*.mp4"))
    assert report.episodes.equals(compare(RULES, 20, env=Market).episodes)


@pytest.mark.parametrize(
    ("env", "contestants", "reason"),
    [
        (Unseen, RULES, "There are no videos: Unseen"),
        (Unseeded, RULES, "There are no videos, since this env cannot play a scenario again"),
        (Market, {"a": hold, "b": hold}, "There are no videos, since the returns differ in no scenario"),
    ],
)
def test_a_page_without_videos_says_why(env, contestants, reason):
    report = compare(contestants, 5, env=env, page="page")
    assert reason in report.page.read_text()
    assert reason in str(report)
    assert list(Path("page").rglob("*.mp4")) == []


def test_no_video_is_shown_of_another_episode_than_the_one_that_was_scored():
    seen = set()

    def once(observation):
        """Trades only the first time that it meets a scenario."""
        is_new = observation.item() not in seen
        seen.add(observation.item())
        return int(is_new)

    report = compare({"hold": hold, "once": once}, 8, env=Market, page="page")
    assert "once earned another return when it played a scenario again" in report.page.read_text()
    assert list(Path("page/videos").glob("*once*")) == []


def test_a_page_replaces_only_an_earlier_comparisons(trainer):
    run = trainer("CartPole-v1")
    run.train()
    run.close()
    before = Path(run.run_dir, "index.html").read_bytes()
    Path("file").touch()
    for place, message in [(run.run_dir, "left as it is"), ("page.html", "name a folder"), ("file", "cannot write")]:
        with pytest.raises(ConfigError, match=message):
            compare(RULES, env=Market, page=place)
    assert Path(run.run_dir, "index.html").read_bytes() == before

    compare(RULES, 2, env=Market, page="page")
    assert "second" in compare({"second": hold}, 2, env=Market, page="page").page.read_text()
