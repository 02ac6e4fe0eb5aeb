import json
import re
from pathlib import Path

import pytest

from ray_rl.report import page
from ray_rl.report.history import History
from ray_rl.report.shown_run import stamp, write_summary
from ray_rl.storage import status
from tests.cli.test_commands import SMALL, invoke
from tests.report.test_history import result
from tests.report.test_page import RECORDED, data_of, finished
from tests.scripted import Counter

NONE = "\N{EN DASH}"
# By learning rate, each seed's scores. The first collapses, from a best that equals the second's.
SWEEP = {
    0.1: [[10, 100, 100, 20], [10, 100, 100, 5], [10, 90, 90, 8]],
    0.01: [[10, 50, 90, 100], [10, 40, 70, 80], [10, 30, 50, 60, 65]],
    0.001: [[10, 20, 30, 40], [10, 20, 30, 42], [10, 20, 30, 99]],
}


@pytest.fixture
def write_run(trainer):
    """Writes a run with made-up scores, and a real run's settings and video."""
    real = finished(trainer, 1, **RECORDED)
    stored, video = json.loads((real / "run.json").read_text()), next(real.glob("videos/*.mp4"))

    def write(name, scores, state=None, **settings):
        (folder := Path("sweep", name)).joinpath("videos").mkdir(parents=True)
        used = {key: value for key, value in stored["used"].items() if key not in settings}
        (folder / "run.json").write_text(json.dumps(stored | {"settings": stored["settings"] | settings, "used": used}))
        results = [result(n, score, evaluated=n, filmed=True) for n, score in enumerate(scores, 1)]
        (folder / "metrics.jsonl").write_text("".join(json.dumps(each) + "\n" for each in results))
        for number in range(1, len(scores) + 1):
            (folder / f"{number}.mp4").write_bytes(video.read_bytes())
        if state:
            status.write(folder, {"state": state, "reason": "", "written": 0})
        return folder

    return write


def column(tab, name):
    return tab.locator(f"#runs td[data-column='{name}']").all_inner_texts()


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 380])
def test_a_sweep_is_ranked_by_where_its_groups_of_seeds_ended_up(write_run, browse, width):
    for lr, seeds in SWEEP.items():
        for seed, scores in enumerate(seeds):
            write_run(f"{lr}-{seed}", scores, lr=lr, seed=seed)
    tab = browse(page.report(["sweep"]), width)
    assert [column(tab, name) for name in ("lr", "Final", "Spread", "Peak")] == [
        ["0.01", "0.1", "0.001"],
        ["75", "52.5", "36"],
        ["58.33 to 95", "49 to 60", "35 to 64.5"],
        ["100", "100", "99"],
    ]
    assert tab.get_attribute("#player video", "src") == "0.01-0/4.mp4"
    traces = tab.evaluate("document.querySelector('#curve').data.map(({y, fill, meta}) => [meta?.label ?? fill, y])")
    assert ["lr=0.01, return, median of 3 seeds", [10, 40, 70, 80]] in traces
    assert ["toself", [10, 50, 90, 100, 60, 50, 30, 10]] in traces
    assert ["lr=0.01, return, one seed", [60, 65, None]] in traces
    assert tab.evaluate(
        "[document.documentElement, document.querySelector('#runs .scroll')].map(e => e.scrollWidth - e.clientWidth)"
    ) == [0, 0]

    heading = tab.locator("#runs th").get_by_text("lr", exact=True)
    heading.press("Enter")
    assert column(tab, "lr") == ["0.001", "0.01", "0.1"]
    tab.keyboard.press("Enter")
    assert column(tab, "lr") == ["0.1", "0.01", "0.001"]

    tab.get_by_label("Best video of lr=0.001").click()
    assert tab.get_attribute("#player video", "src") == "0.001-2/4.mp4"
    tab.get_by_label("Show lr=0.001").uncheck()
    assert not [each for each in tab.locator("video").all() if "0.001" in each.get_attribute("src")]

    tab.get_by_label("Smoothing").fill("0.3")
    tab.get_by_text("Seconds", exact=True).click()
    medians = tab.evaluate(
        "document.querySelector('#curve').data.filter(({meta}) => meta?.label?.includes('0.01, return, median'))"
    )
    assert (medians[0]["x"], medians[0]["y"][1]) == ([0.5, 1, 1.5, 2], pytest.approx(40))

    tab.get_by_text("3 seeds").first.click()
    tab.get_by_role("link", name="0.1-1").click()
    tab.wait_for_function("document.querySelector('h1').textContent === '0.1-1'")
    assert tab.locator("dd").all_inner_texts()[:2] == ["52.5", "100"]


@pytest.mark.slow
def test_of_ten_evaluations_a_lucky_last_one_does_not_beat_a_steady_score(write_run, browse):
    write_run("erratic", [20] * 9 + [105], "finished", lr=0.1)
    write_run("steady", [100] * 10, "finished", lr=0.01)
    for state in ("failed", "stopped"):
        write_run(state, [500, 500], state, lr=len(state))
    tab = browse(page.report(["sweep"]))
    assert tab.locator("#runs a").all_inner_texts() == ["steady", "erratic", "failed", "stopped"]
    assert column(tab, "Final") == ["100", "37", "500", "500"]
    assert tab.get_attribute("#player video", "src").startswith("steady/")


@pytest.mark.slow
def test_a_seed_that_crashed_does_not_speak_for_its_group(write_run, browse):
    ends = {0.1: [(1, "finished"), (900, "failed")], 0.2: [(50, "finished"), (900, "failed"), (900, "failed")]}
    for lr, seeds in (ends | {0.3: [(8, "finished"), (10, "finished")]}).items():
        for seed, (score, state) in enumerate(seeds):
            write_run(f"{lr}-{seed}", [score], state, lr=lr, seed=seed)
    tab = browse(page.report(["sweep"]))
    assert [column(tab, "lr"), column(tab, "Final")] == [["0.3", "0.1", "0.2"], ["9", "1", "50"]]
    assert tab.get_attribute("#player video", "src") == "0.3-1/1.mp4"


@pytest.mark.slow
def test_the_winners_page_is_one_click_away(write_run, browse):
    for lr, seed, score in [(0.1, 0, 1), (0.1, 1, 2), (None, 0, 5), (None, 1, 9), (None, 2, 7)]:
        write_run(f"{lr}-{seed}", [score], "finished", lr=lr, seed=seed)
    tab = browse(page.report(["sweep"]))
    assert tab.locator("#runs a").all_inner_texts() == ["lr=default", "lr=0.1"]
    tab.locator("#runs a").first.click()
    tab.wait_for_function("document.querySelector('h1').textContent === 'None-1'")


def what_is_chosen(tab):
    return tab.evaluate("""() => ({
        ticked: [...document.querySelectorAll("#runs input")].map(box => box.checked),
        drawn: document.querySelector("#curve").data.map(({meta}) => meta?.label).filter(Boolean),
        listed: document.querySelector("#player select").value,
        playing: document.querySelector("#player video").getAttribute("src"),
        smoothing: document.querySelector("#learning input").value,
    })""")


@pytest.mark.slow
@pytest.mark.parametrize("own_pages", [True, False], ids=["another page", "the same page"])
def test_back_returns_to_the_ticks_and_the_video_that_were_left(write_run, browse, own_pages):
    for seed in range(3):
        folder = write_run(str(seed), [1, 2, 3 + seed], seed=seed)
        if own_pages:
            status.write(folder, {"state": "finished", "reason": "", "written": 0, "expires": 0})
            page.report([str(folder)])
    tab = browse(page.report(["sweep"]))
    tab.get_by_text("3 seeds").click()
    tab.get_by_label("Show 0").uncheck()
    tab.get_by_label("Video", exact=True).select_option("2/1.mp4")
    tab.get_by_label("Smoothing").fill("0.1")
    left = what_is_chosen(tab)
    assert left == {
        "ticked": [True, True, True, False],
        "drawn": ["All seeds, return, median of 2 seeds"],
        "listed": "2/1.mp4",
        "playing": "2/1.mp4",
        "smoothing": "0.1",
    }
    for seed in "10":
        tab.get_by_role("link", name=seed, exact=True).click()
        tab.wait_for_function(f"document.querySelector('h1')?.textContent === '{seed}'")
        assert (tab.url.endswith("index.html"), what_is_chosen(tab)["drawn"]) == (own_pages, ["training", "evaluation"])
        tab.go_back()
        tab.wait_for_selector("#runs")
        tab.wait_for_timeout(100)  # the browser restores its controls after the page has loaded
        assert what_is_chosen(tab) == left


@pytest.mark.slow
def test_unrelated_runs_are_ranked_only_against_their_like(write_run, trainer, browse, watch):
    write_run("a", [1], "finished", lr=0.1)
    write_run("b", [2], "finished", lr=0.2)
    write_run("c", [], "failed", lr=0.3)
    write_run("d", [300], "finished", env="Other-v0")
    trainer("classic/tictactoe-v3", self_play=True, run_dir="sweep/e").train()
    tab = browse(watch("sweep"))
    assert [text.split("\n")[0] for text in tab.locator("#kinds a").all_inner_texts()] == [
        "tests.scripted:Counter · Evaluation return",
        "Other-v0 · Evaluation return",
        "classic/tictactoe-v3 · Elo against its past selves",
    ]
    assert (column(tab, "Final"), tab.locator("#runs th").all_inner_texts()[-2:]) == (["2", "1", NONE], ["Time", "lr"])
    tab.get_by_role("link", name="Elo").click()
    tab.wait_for_function("document.querySelector('#learning h2').textContent.startsWith('Elo')")
    assert (tab.inner_text("h1"), tab.locator("#runs").count()) == ("e", 0)


@pytest.mark.slow
def test_algorithms_own_defaults_are_no_columns(trainer, browse):
    for algorithm in ("PPO", "DQN"):
        trainer(Counter, algorithm=algorithm, run_dir=f"sweep/{algorithm}").train()
    tab = browse(page.report(["sweep"]))
    assert tab.locator("#runs th").all_inner_texts()[-2:] == ["Time", "algorithm"]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_line_stands_out_from_its_card(write_run, browse, scheme):
    for number in range(30):
        write_run(str(number), [1, number], lr=number + 1)
    tab = browse(page.report(["sweep"]), color_scheme=scheme)
    tab.wait_for_selector("#curve .js-line", state="attached")
    colours = tab.evaluate(
        "[...document.querySelectorAll('#curve .js-line')].map(line => getComputedStyle(line).stroke)"
    )

    def luminance(colour):
        channels = [int(each) / 255 for each in re.findall(r"\d+", colour)[:3]]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    card = luminance(tab.evaluate("getComputedStyle(document.querySelector('section')).backgroundColor"))
    assert len(set(colours)) == 30
    assert min(max(card, own) / min(card, own) for own in map(luminance, colours)) >= 3  # WCAG's least for graphics


def test_a_page_of_long_runs_is_made_from_their_summaries_until_their_results_change(write_run):
    folder, history = write_run("a", [1, 2]), History({})
    for number in range(1, 10_001):
        history.add(result(number, number % 977, evaluated=number))
    write_summary(folder, history.to_json(), stamp(folder / "metrics.jsonl"))
    assert data_of(page.report(["sweep"]))[0]["training"][-1]["iteration"] == 10_000
    with (folder / "metrics.jsonl").open("a") as file:
        print(json.dumps(result(3)), file=file)
    assert data_of(page.report(["sweep"]))[0]["training"][-1]["iteration"] == 3


def test_seeds_repeat_each_point_of_a_grid_on_one_page(local_mode):
    grid = "lr={grid_search: [0.01, 0.02]}"
    settings = "env=tests.scripted:Counter", *SMALL, grid, "seed=5", "num_env_runners=0", "stop.training_iteration=1"
    done = invoke("train", *settings, "--seeds", "2", *["--local"] * local_mode)
    assert (done.exit_code, "ray-rl watch" in done.stdout) == (0, True), done.output
    shown = data_of("run/index.html")
    assert [(run["name"], run["settings"]["seed"], run["status"]["state"]) for run in shown] == [
        (f"{number}_lr={lr},seed={seed}", seed, "finished")
        for number, (lr, seed) in enumerate([(0.01, "5"), (0.01, "6"), (0.02, "5"), (0.02, "6")], 1)
    ]
    assert all(run["page"].endswith("/index.html") for run in shown)


@pytest.mark.parametrize("setting", ["num_samples=2", "seed={grid_search: [1, 2]}"])
def test_seeds_are_refused_beside_another_way_to_repeat(setting):
    done = invoke("train", "env=CartPole-v1", setting, "--seeds", "2")
    assert (done.exit_code, "--seeds repeats each run" in done.stderr) == (2, True)


class Fussy(Counter):
    def __init__(self, config):
        assert config["size"] == 1, "no such size"
        super().__init__(config)


def test_seeds_can_be_added_and_a_run_that_cannot_start_is_on_the_page():
    command = (
        "train",
        f"env={__name__}:Fussy",
        "env_config.size={grid_search: [1, 2]}",
        *SMALL,
        "stop.training_iteration=1",
        "--local",
    )
    assert invoke(*command, "--seeds", "1").exit_code == invoke(*command, "--seeds", "2", "--resume").exit_code == 1
    shown = data_of("run/index.html")
    assert [(run["name"], run["status"]["state"]) for run in shown] == [
        ("1_size=1,seed=0", "finished"),
        ("2_size=2,seed=0", "failed"),
        ("3_size=1,seed=1", "finished"),
        ("4_size=2,seed=1", "failed"),
    ]
    assert "no such size" in shown[1]["status"]["reason"]
    refused = invoke(*command, "run_dir=run/1_size=1,seed=0")
    assert (refused.exit_code, "holds one run" in refused.stderr) == (2, True)


@pytest.mark.slow
def test_a_run_that_cannot_start_adds_no_names_and_no_columns(browse, local_mode):
    settings = f"env={__name__}:Fussy", "env_config.size={grid_search: [2, 1]}", "stop.training_iteration=1"
    done = invoke("train", *settings, *SMALL, "num_env_runners=0", "--seeds", "2", *["--local"] * local_mode)
    assert done.exit_code == 1
    tab = browse("run/index.html")
    assert tab.locator("#runs a").all_inner_texts() == ["env_config.size=1", "env_config.size=2"]
    assert tab.locator("#runs th").all_inner_texts()[-3:] == ["Time", "env_config.size", "seed"]
    assert "[64, 64] (default)" in tab.inner_text("#settings")
