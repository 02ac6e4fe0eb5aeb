import json
import re
import shutil
from pathlib import Path

import pytest

from ray_rl.training.report import page
from tests.cli.test_commands import invoke
from tests.helpers import metrics_of
from tests.scripted import Counter
from tests.test_released import RUNS
from tests.training.report.test_history import result

RECORDED = {
    "evaluation_interval": 1,
    "evaluation_duration": 1,
    "evaluation_config": {"record_env": True, "record_fps": 2},
}
NASTY = "</script><img src=x onerror='document.title=1'><b>&amp;%{y}"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def data_of(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', Path(path).read_text("utf-8"))[1])


def finished(trainer, iterations=3, **settings):
    run = trainer(Counter, stop={"training_iteration": iterations}, **settings)
    run.fit(verbose=False)
    run.close()
    return run.run_dir


@pytest.fixture
def browse():
    """Opens a page from disk. Any script error, or any request that is not for a file, fails the test."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("it needs Chromium")
    from playwright.sync_api import sync_playwright

    faults = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser:

        def opened(path, width=1200):
            tab = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
            tab.on("pageerror", lambda error: faults.append(str(error)))
            tab.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent.url))
            tab.goto(Path(path).absolute().as_uri())
            tab.wait_for_selector("#curve .scatterlayer", state="attached")
            return tab

        yield opened
    assert faults == []


def click_point(tab, number):
    box = tab.locator("#curve .trace").last.locator(".point").nth(number).bounding_box()
    tab.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=50)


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
    assert all(text in tab.inner_text("#runs") for text in (NASTY, "lr", "0.002", "evaluation"))
    assert "gamma" not in tab.inner_text("#runs")
    tab.get_by_label("plain").uncheck()
    click_point(tab, 0)
    tab.wait_for_function("document.querySelector('#player video').currentTime > 0.2")
    assert NASTY.replace("/", "") in tab.inner_text("#player")
    assert NASTY.replace("/", "") in tab.locator("#curve .hoverlayer").text_content()
    assert (tab.title(), tab.locator("img").count()) == ("2 runs in sweep", 0)


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_released_run_has_a_page(run, browse):
    assert invoke("report", str(run), "--out", "old.html").exit_code == 0
    assert "total_loss" in browse("old.html").inner_text("#losses")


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
    assert path.stat().st_size < 200_000
    assert (data_of(path)[0]["training"][-1]["iteration"], data_of(path)[0]["videos"]) == (10_000, [])


@pytest.mark.parametrize(
    ("place", "message"),
    [("nowhere", "no such path"), (".", "it has no run.json"), ("s3://bucket/run", "Copy it here")],
)
def test_what_is_no_run_is_refused(place, message):
    done = invoke("report", place)
    assert (done.exit_code, message in done.stderr, list(Path().iterdir())) == (2, True, [])
