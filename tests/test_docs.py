"""The manual is true: its examples run, its links resolve, and its reference matches the code.

A page's code blocks run in order, in one folder. A block whose first line is a comment with a file's name is saved as
that file. Of a shell block, the `ray-rl`, `python`, `curl` and `ln` commands run; tests/cluster covers those that need
a cluster. `ray-rl serve` goes on in the background until the page ends, or another is started.
"""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

import ray_rl
from ci import reference
from ray_rl.algorithms import ALGORITHMS
from ray_rl.cli import app
from ray_rl.cli.runs import runs_of
from ray_rl.resolver.reading import read_settings
from ray_rl.resolver.settings_file import SettingsFile
from ray_rl.rllib.settings.experiments import experiments_in
from tests.conftest import ROOT
from tests.helpers import decode, metrics_of
from tests.serving.servers import Server

README = ROOT / "README.md"
INDEX = ROOT / "docs" / "README.md"
TUTORIAL = ROOT / "docs" / "tutorial.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [README, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", ROOT / "benchmarks" / "README.md", *MANUAL]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# (\w+\.(?:py|yaml))\n")

# The files that a page says its examples make: {page: {pattern: count}}.
PROMISED = {
    "README.md": {"videos/*.mp4": 2},
    "checkpoints.md": {"runs/first-2/checkpoints/latest": 1, "runs/*/index.html": 3},
    "evaluation.md": {"episodes.csv": 1, "comparison/index.html": 1},
    "export.md": {"policy.onnx": 1},
    "multi-agent.md": {"runs/*/index.html": 3},
    "offline.md": {"datasets/tuned-v0/data/metadata.json": 1, "runs/*/checkpoints/best": 5},
    "reports.md": {"runs/**/index.html": 7},
    "video.md": {"runs/recorded/videos/*.mp4": 1, "videos/*.mp4": 1},
}


def steps(text):
    """What a reader does, in order: ("file", name, text), ("python", source) or ("command", words)."""
    for language, block in BLOCK.findall(text):
        if name := FILE_NAME.match(block):
            yield "file", name[1], block
        elif language == "python":
            yield "python", block
        elif language == "sh":
            for line in re.findall(r"^(?:ray-rl|python|curl|ln) .*", block.replace("\\\n", ""), re.MULTILINE):
                yield "command", shlex.split(line, comments=True)


def follow(text, monkeypatch):
    """Do what a page says. All but its scripts run in this process, which imports torch and starts Ray only once."""
    monkeypatch.syspath_prepend(Path.cwd())
    names = {"__name__": "__main__"}
    with ExitStack() as serving:
        for step in steps(text):
            match step:
                case "file", name, content:
                    Path(name).write_text(content)
                case "python", source:
                    exec(compile(source, "example", "exec"), names)
                case "command", ["ray-rl", "serve", *arguments]:
                    serving.close()
                    serving.enter_context(Server(*arguments))
                case "command", ["ray-rl", *arguments]:
                    assert not app(arguments, standalone_mode=False), arguments
                case "command", ["python", *arguments]:
                    command = [sys.executable, "-m", "tests.cluster.without_dashboard", *arguments]
                    subprocess.run(command, check=True, timeout=280)
                case "command", ["curl", *arguments]:
                    subprocess.run(["curl", "--fail-with-body", "--noproxy", "*", *arguments], check=True, timeout=280)
                case "command", words:
                    subprocess.run(words, check=True, timeout=280)


def with_short_stops(text):
    """No run goes beyond two iterations."""
    stop = re.compile(r"""(training_iteration"?[=:] ?)(\d+)""")
    return stop.sub(lambda found: f"{found[1]}{min(int(found[2]), 2)}", text)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor, if any, that each of the page's links leads to."""
    without_code = re.sub(r"`[^`]*`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", without_code):
        yield (page.parent / path).resolve() if path else page, anchor


def test_the_reference_is_current():
    written = {page: page.read_text() for page in reference.FOLDER.glob("*.md")}
    assert written == reference.pages(), "run `make docs`"


def test_every_setting_key_option_and_attribute_in_the_reference_has_a_meaning():
    unexplained = []
    for text in reference.pages().values():
        for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
            headings, _rule, *rows = [re.split(r"(?<!\\)\|", line) for line in table.splitlines()]
            if " Meaning " in headings:
                column = headings.index(" Meaning ")
                unexplained += [row[1] for row in rows if not row[column].strip()]
    assert unexplained == []


def test_every_public_name_and_algorithm_is_in_the_reference():
    assert {name.lower() for name in ray_rl.__all__} <= anchors(reference.FOLDER / "api.md")
    assert {name.lower() for name in ALGORITHMS} <= anchors(reference.FOLDER / "algorithms.md")


def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        for target, anchor in links(page):
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {target.name}#{anchor}")
    assert broken == []


def test_the_paths_that_contributors_are_sent_to_exist():
    paths = re.findall(r"`((?:ray_rl|tests|docs|ci|benchmarks)/[\w./-]*)`", prose(ROOT / "CONTRIBUTING.md"))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("index", [README, INDEX], ids=["readme", "index"])
def test_an_index_links_to_every_page(index):
    linked = {target for target, _ in links(index)}
    assert [page.name for page in MANUAL if page.resolve() not in linked and page != index] == []


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(text, id=f"{page.name}-{number}")
        for page in PAGES
        for number, (language, text) in enumerate(BLOCK.findall(page.read_text()))
        if language == "yaml" and not FILE_NAME.match(text)
    ],
)
def test_settings_in_the_docs_are_accepted(block):
    for experiment in experiments_in(yaml.safe_load(block)):
        changes = {} if {"env", "external_env"} & experiment.values.keys() else {"env": "CartPole-v1"}
        for run in runs_of(SettingsFile(Path(), "", [experiment]), changes):
            assert read_settings(run.settings).algorithm in ALGORITHMS


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL and any(steps(page.read_text()))], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, monkeypatch):
    follow(with_short_stops(page.read_text()), monkeypatch)
    promised = PROMISED.get(page.name, {})
    assert {pattern: len(list(Path().glob(pattern))) for pattern in promised} == promised


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_tutorial_runs_and_its_policies_do_what_it_says(monkeypatch, capfd):
    follow(TUTORIAL.read_text(), monkeypatch)
    output = capfd.readouterr().out

    assert metrics_of("runs/cartpole")[-1]["episode_reward_mean"] > 100
    assert metrics_of("runs/memoryless")[-1]["evaluation"]["episode_reward_mean"] == pytest.approx(0.5, abs=0.15)
    assert metrics_of("runs/lstm")[-1]["evaluation"]["episode_reward_mean"] == 1
    assert "Won 100 of 100 episodes." in output
    assert "Best learning rate: 0.001\n" in output
    assert [len(decode(video)) for video in Path("videos").glob("*.mp4")] == [7, 7, 7]
    assert Path("report.html").exists()
    assert len(list(Path("runs/sweep").glob("**/index.html"))) == 4
    assert re.search(r"^runs/warehouse beats rule by .*: the difference is real", output, re.MULTILINE)
    assert len(list(Path("comparison/videos").glob("*.mp4"))) == 6
