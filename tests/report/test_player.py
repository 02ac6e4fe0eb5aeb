import json
import re
from pathlib import Path

import pytest

from tests.report.test_page import RECORDED, centre_of_point, finished
from tests.scripted import Painter

pytestmark = pytest.mark.slow


def tab_to(tab, selector):
    """Presses Tab until the focus is on the first element that matches."""
    target = tab.locator(selector).first
    for _ in range(60):
        tab.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return target
    raise AssertionError(f"Tab does not reach {selector}")


def test_the_keyboard_alone_plays_pauses_and_seeks_every_video(trainer, browse):
    tab = browse(finished(trainer, 2, env_config={"lengths": [59]}, **RECORDED) / "index.html")
    tab.wait_for_function("[...document.querySelectorAll('video')].every(video => video.readyState === 4)")
    for selector in ("#player video", "#progress figure:first-child video", "#progress figure:last-child video"):
        video = tab_to(tab, selector).element_handle()
        tab.keyboard.press("Space")
        tab.wait_for_function("video => video.currentTime > 0.1", arg=video)
        tab.keyboard.press("Space")
        tab.wait_for_function("video => video.paused", arg=video)
        paused_at = video.evaluate("video => video.currentTime")
        tab.keyboard.press("ArrowRight")
        tab.wait_for_function("([video, at]) => video.currentTime > at", arg=[video, paused_at])

    tab.reload()
    for button, within in (("#player button", "#player"), ("#progress button", "#progress")):
        tab_to(tab, button)
        videos = f"[...document.querySelectorAll('{within} video')]"
        tab.keyboard.press("Enter")
        tab.wait_for_function(f"{videos}.every(video => !video.paused && video.currentTime > 0.1)")
        assert tab.inner_text(":focus").startswith("Pause")
        tab.keyboard.press("Enter")
        tab.wait_for_function(f"{videos}.every(video => video.paused)")
    tab.keyboard.press("Tab")
    tab.keyboard.press("End")
    assert tab.evaluate(f"{videos}.map(video => video.currentTime)") == [30, 30]


def test_on_a_phone_a_tapped_points_video_comes_into_view(trainer, browse):
    tab = browse(finished(trainer, **RECORDED) / "index.html", 380)
    tab.set_viewport_size({"width": 380, "height": 600})
    tab.locator("#curve").evaluate("curve => curve.scrollIntoView({block: 'end'})")
    tab.touchscreen.tap(*centre_of_point(tab, 1))
    tab.wait_for_function("document.querySelector('#player video').currentTime > 0.1")
    box = tab.locator("#player video").bounding_box()
    assert 0 <= box["y"] <= 600 - box["height"]


def test_the_first_and_the_best_round_show_the_same_kind_of_episode(trainer, browse):
    pool = {"record_env": True, "record_select": ["worst", "best"]}
    run = trainer(Painter, evaluation_interval=1, evaluation_config=pool, stop={"training_iteration": 2})
    run.fit(verbose=False)
    tab = browse(run.run_dir / "index.html")

    def kinds():
        return [re.search(r"the (\w+) of", text)[1] for text in tab.locator("figcaption").all_inner_texts()]

    assert kinds() == ["worst"] * 3
    tab.get_by_role("button", name="Best: ").click()
    assert kinds() == ["best"] * 3


@pytest.fixture
def game(trainer, browse):
    """The page of a run of tic-tac-toe with a game that was won selected, and that game's moves."""
    pool = {"record_env": True, "record_episodes": 4, "explore": True, "record_fps": 2}
    run = trainer("classic/tictactoe-v3", evaluation_interval=1, evaluation_duration=4, evaluation_config=pool, seed=0)
    videos = run.train()["evaluation"]["videos"]
    games = [json.loads(Path(video["trace"]).read_text())["steps"] for video in videos]
    place = next(place for place, moves in enumerate(games) if moves[-1]["reward"] == 1)
    tab = browse(run.run_dir / "index.html")
    tab.get_by_role("button", name=f"Game {place + 1}").click()
    tab.wait_for_function(
        "document.querySelector('#player video').readyState === 4 && document.querySelector('#trace')"
    )
    return tab, games[place]


def test_a_games_caption_says_who_won_and_its_trace_says_whose_turn_it_is(game):
    tab, moves = game
    winner, loser = moves[-1]["agent"], moves[-2]["agent"]
    assert tab.inner_text("#player figcaption").endswith(f"iteration 1, {winner} won")

    tab.locator("#trace").press("Home")
    for step, move in enumerate(moves):
        said = f"Step {step} · {move['agent']}'s turn · action {move['action']} · reward {move['reward']:g} ·"
        assert tab.inner_text("#readout").startswith(said)
        tab.keyboard.press("ArrowRight")
    last = tab.inner_text("#readout")
    assert last.startswith(f"Step {len(moves)} · the last frame")
    assert all(text in last for text in (f"{winner}'s return 1", f"{loser}'s return -1"))
    assert tab.locator("#player video").evaluate("video => video.duration - video.currentTime") == pytest.approx(0.25)


def test_a_loss_hangs_below_the_zero_line_in_another_colour(game):
    tab, moves = game
    colours = """([canvas, share]) => [0.25, 0.75].map(depth => {
        const top = 18 + 56 + 18;  // of the second row, which has the rewards
        return [...canvas.getContext("2d").getImageData(canvas.width * share, top + 56 * depth, 1, 1).data].slice(0, 3);
    })"""
    seen = []
    for move in moves[-2:]:
        tab.get_by_label("Agent").select_option(move["agent"])
        share = (move["step"] + 0.5) / (len(moves) + 1)
        seen.append(tab.evaluate(colours, [tab.locator("#trace canvas").element_handle(), share]))
    blank, red, green = [245, 246, 248], [198, 47, 75], [23, 120, 74]
    assert seen == [[blank, red], [green, green]]
