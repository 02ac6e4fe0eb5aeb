import json
import re
from pathlib import Path

import gymnasium as gym
import pytest

from ray_rl.report import page
from tests.cli.test_commands import invoke
from tests.helpers import metrics_of
from tests.report.test_history import result
from tests.scripted import Counter, Painter
from tests.test_released import RUNS

RECORDED = {
    "evaluation_interval": 1,
    "evaluation_duration": 1,
    "evaluation_config": {"record_env": True, "record_fps": 2},
}
NASTY = "</script><img src=x onerror='document.title=1'><b>&amp;%{y}"


def data_of(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', Path(path).read_text("utf-8"))[1])


def finished(trainer, iterations=3, **settings):
    run = trainer(Counter, stop={"training_iteration": iterations}, **settings)
    run.fit(verbose=False)
    run.close()
    return run.run_dir


def centre_of_point(tab, number):
    tab.locator("#curve").scroll_into_view_if_needed()
    box = tab.locator("#curve .trace").last.locator(".point").nth(number).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_point(tab, number):
    tab.mouse.click(*centre_of_point(tab, number), delay=50)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 380])
def test_a_click_on_a_point_plays_its_video_even_when_the_run_has_moved(trainer, browse, width):
    moved = finished(trainer, **RECORDED).rename("läuft #1 100%")
    tab = browse(moved / "index.html", width)
    assert tab.evaluate("document.querySelector('#player video').paused")
    click_point(tab, 1)
    tab.wait_for_function("document.querySelector('#player video').currentTime > 0.2")
    video = tab.locator("#player video")
    assert video.get_attribute("src") == "videos/evaluation_iteration000002_episode0.mp4"
    assert video.evaluate("video => [video.videoWidth, video.videoHeight]") == [48, 32]
    tab.get_by_text("Earlier").click()
    assert "iteration000001" in video.get_attribute("src")
    ends = [each.get_attribute("src") for each in tab.locator("#progress video").all()]
    assert [re.search(r"\d+", end)[0] for end in ends] == ["000001", "000003"]
    tab.get_by_text("Play both").click()
    tab.wait_for_function("[...document.querySelectorAll('#progress video')].every(video => video.currentTime > 0.2)")
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert all(text in tab.inner_text("body") for text in ("total_loss", "learning", "Actors replaced: none", "gamma"))


@pytest.mark.slow
def test_runs_are_compared_and_their_names_and_settings_stay_text(trainer, browse):
    for name, lr in (("plain", 0.001), (NASTY.replace("/", ""), 0.002)):
        finished(trainer, run_dir=Path("sweep", name), lr=lr, env_config={NASTY: NASTY + name}, **RECORDED)
    assert invoke("report", "sweep").stdout == f"Page: {Path('sweep/index.html').absolute()}\n"
    assert invoke("report", *map(str, Path("sweep").iterdir())).exit_code == 0
    tab = browse("sweep/index.html")
    assert all(text in tab.inner_text("#runs") for text in (NASTY, "lr", "0.002", "finished"))
    assert "gamma" not in tab.inner_text("#runs")
    tab.get_by_label("Show plain").uncheck()
    click_point(tab, 0)
    tab.wait_for_function("document.querySelector('#player video').currentTime > 0.2")
    assert NASTY.replace("/", "") in tab.inner_text("#player")
    tab.mouse.move(*(at + 1 for at in centre_of_point(tab, 0)))
    assert NASTY.replace("/", "") in tab.inner_text("#tooltip")
    assert (tab.title(), tab.locator("img").count()) == ("2 runs in sweep", 0)


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_released_run_has_a_page(run, browse):
    assert invoke("report", str(run), "--out", "old.html").exit_code == 0
    tab = browse("old.html")
    assert "total_loss" in tab.inner_text("#losses")
    assert tab.inner_text(".state") in ("Finished", "Stopped")


def test_the_page_is_there_after_one_iteration_and_whole_after_a_resume(trainer):
    run = trainer(Counter, **RECORDED)
    run.train()
    assert len(data_of(run.run_dir / "index.html")[0]["videos"]) == 1
    run.train()
    run.close()
    again = ["env=tests.scripted:Counter", f"run_dir={run.run_dir}", "stop.training_iteration=4", "--resume"]
    assert "Page: " in invoke("train", *again).stdout
    (shown,) = data_of(run.run_dir / "index.html")
    assert (
        [point["iteration"] for point in shown["training"]] == [1, 2, 3, 4] == [p["iteration"] for p in shown["videos"]]
    )
    assert shown["timers"]["env_s"] == pytest.approx(sum(each["timers"]["env_s"] for each in metrics_of(run.run_dir)))


def test_a_page_of_the_users_own_is_left_alone_and_training_goes_on(trainer, caplog):
    Path("mine").mkdir()
    Path("mine/index.html").write_text("mine")
    assert len(metrics_of(finished(trainer, run_dir="mine"))) == 3
    assert caplog.text.count("is not a page of ray_rl's") == 1
    assert invoke("report", "mine").exit_code == 2
    assert Path("mine/index.html").read_text() == "mine"


def test_a_long_runs_page_stays_small_and_a_torn_last_line_is_passed_over(trainer):
    run = finished(trainer, 1)
    lines = [json.dumps(result(i, evaluated=i, filmed=True)) + "\n" for i in range(1, 10_001)]
    (run / "metrics.jsonl").write_text("".join(lines) + '{"training_it')
    path = page.report([str(run)])
    assert path.stat().st_size < 250_000
    assert (data_of(path)[0]["training"][-1]["iteration"], data_of(path)[0]["videos"]) == (10_000, [])


@pytest.mark.parametrize(
    ("place", "message"),
    [("nowhere", "no such path"), (".", "it has no run.json"), ("s3://bucket/run", "Copy it here")],
)
def test_what_is_no_run_is_refused(place, message):
    done = invoke("report", place)
    assert (done.exit_code, message in done.stderr, list(Path().iterdir())) == (2, True, [])


@pytest.mark.slow
@pytest.mark.parametrize(("width", "served"), [(380, False), (1200, True)], ids=["phone-disk", "desktop-watch"])
def test_the_trace_follows_the_video_and_a_click_on_it_seeks(trainer, browse, watch, width, served):
    pool = {"record_env": True, "record_select": ["worst", "best"]}
    run = trainer(Painter, evaluation_interval=1, evaluation_config=pool)
    worst, best = run.train()["evaluation"]["videos"]
    steps = json.loads(Path(worst["trace"]).read_text())["steps"]
    tab = browse(watch(run.run_dir) if served else run.run_dir / "index.html", width)
    trace, readout = tab.locator("#trace"), tab.locator("#readout")
    trace.click(position={"x": trace.bounding_box()["width"] * 5.5 / 9, "y": 40})
    assert f"Step 5 · action {steps[5]['action']} · reward {steps[5]['reward']:g} ·" in readout.inner_text()
    tab.wait_for_function("!document.querySelector('#player video').seeking")
    assert tab.evaluate("document.querySelector('#player video').currentTime") == pytest.approx(5.5 / 5)
    if served:  # a page from disk may not read its videos' pixels
        grey = """video => {
            const context = new OffscreenCanvas(8, 8).getContext("2d");
            context.drawImage(video, 0, 0);
            return context.getImageData(4, 4, 1, 1).data[0];
        }"""
        assert round((tab.locator("#player video").evaluate(grey) - 10) / 20) == steps[4]["reward"]
    trace.press("ArrowLeft")
    assert readout.inner_text().startswith("Step 4 ")

    falls = [before["value"] - after["value"] for before, after in zip(steps, steps[1:])]  # noqa: B905, RUF007
    tab.locator(".drop").first.click()
    assert readout.inner_text().startswith(f"Step {falls.index(max(falls)) + 1} ")

    tab.get_by_role("button", name="Best: ").click()
    assert tab.get_attribute("#player video", "src").endswith(Path(best["path"]).name)
    tab.wait_for_function("document.querySelector('#readout')?.textContent.startsWith('Step 6')")
    assert float(tab.evaluate("document.querySelector('#cursor').style.left")[:-1]) > 100 * 6 / 9
    assert tab.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_where_points_lie_close_the_click_plays_what_the_tooltip_names(trainer, browse):
    tab = browse(finished(trainer, 60, **RECORDED) / "index.html")
    x, y = centre_of_point(tab, 30)
    named = set()
    for offset in range(-12, 13, 4):
        tab.mouse.move(x + offset, y + 3)
        named.add(iteration := int(re.search(r"iteration (\d+)", tab.inner_text("#tooltip"))[1]))
        tab.mouse.click(x + offset, y + 3)
        assert f"iteration{iteration:06d}" in tab.get_attribute("#player video", "src")
        tab.wait_for_timeout(350)  # or the next is a double click
    assert len(named) > 1


@pytest.mark.slow
def test_every_video_is_reached_by_keyboard_and_the_focus_stays(trainer, browse):
    tab = browse(finished(trainer, **RECORDED) / "index.html")
    tab.get_by_text("Earlier").focus()
    for iteration in (2, 1, 1):
        tab.keyboard.press("Enter")
        assert f"iteration00000{iteration}" in tab.get_attribute("#player video", "src")
        assert tab.evaluate("document.activeElement.textContent") == "Earlier"
    tab.keyboard.press("Tab")
    tab.keyboard.press("ArrowDown")
    assert "iteration000002" in tab.get_attribute("#player video", "src")
    assert tab.evaluate("document.activeElement.tagName") == "SELECT"


@pytest.mark.slow
def test_on_a_phone_a_drag_over_a_chart_scrolls_the_page(trainer, browse):
    tab = browse(finished(trainer, **RECORDED) / "index.html", 380)
    box, touch = tab.locator("#curve").bounding_box(), tab.context.new_cdp_session(tab)
    for kind, up in [("touchStart", 0), *(("touchMove", 20 * n) for n in range(1, 9))]:
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": box["y"] + 150 - up}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    tab.wait_for_function("scrollY > 100")


@pytest.mark.slow
def test_without_plotly_the_page_says_so_and_still_plays_its_videos(trainer, browse):
    run = finished(trainer, **RECORDED)
    (library := next(run.glob("plotly-*"))).unlink()
    tab = browse(run / "index.html")
    assert library.name in tab.get_by_role("alert").inner_text()
    tab.locator("#videos button").nth(1).click()
    tab.wait_for_function("document.querySelector('#player video').currentTime > 0.2")
    assert "iteration000002" in tab.get_attribute("#player video", "src")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "headline"),
    [
        ({"env": Counter}, "Training return"),
        ({"self_play": True}, "Elo against its past selves"),
        ({"self_play": True, "evaluation_interval": 1}, "Share of points against the opponents"),
        (
            {"multiagent": {"policies": ["x", "o"], "policy_mapping_fn": {"player_1": "x", "player_2": "o"}}},
            "Training return of x",
        ),
        ({}, "Training episode length"),
    ],
)
def test_every_kind_of_run_has_a_headline_that_can_move(trainer, browse, settings, headline):
    run = trainer(**{"env": "classic/tictactoe-v3"} | settings)
    run.train()
    tab = browse(run.run_dir / "index.html")
    assert tab.inner_text("#learning h2") == headline
    assert float(tab.locator("dd").first.inner_text().replace(",", "")) != 0


def test_settings_that_depend_on_the_env_show_the_value_used(trainer):
    class Pictures(Painter):
        observation_space = gym.spaces.Box(0, 255, (36, 36, 3), "uint8")

        def observe(self):
            return self.observation_space.sample()

    names = "lr", "model.fcnet_hiddens", "record_fps", "rollout_fragment_length", "model.vf_share_layers"
    runs = [trainer(env, lr_kl_target=None) for env in (Counter, Pictures)]
    shown = [data_of(run.run_dir / "index.html")[0]["settings"] for run in runs]
    assert [[each[name] for name in names] for each in shown] == [
        ["0.001", "[64, 64]", "50", "16", "false"],
        ["0.00025", "[512]", "5", "16", "true"],
    ]
