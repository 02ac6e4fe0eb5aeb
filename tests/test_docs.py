"""The manual is true: its examples run, its links resolve, and its tables match the settings.

A page's code blocks run in order, in one folder. A block whose first line is a comment with a file's name is saved as
that file. Of a shell block, the `ray-rl` and `python` commands run; tests/cluster covers those that need a cluster.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import ray_rl
from ci.settings_reference import current
from ray_rl.algorithms import ALGORITHMS
from ray_rl.cli import app
from ray_rl.cli.runs import runs_of
from ray_rl.config.files import SettingsFile
from ray_rl.resolver.reading import read_settings
from ray_rl.rllib.settings.experiments import experiments_in
from tests.conftest import ROOT
from tests.helpers import decode, metrics_of

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# (\w+\.(?:py|yaml))\n")

# The files that a page says its examples make: {page: {pattern: count}}.
PROMISED = {
    "README.md": {"videos/*.mp4": 2},
    "export.md": {"policy.onnx": 1},
    "multi-agent.md": {"runs/*/index.html": 4},
    "offline.md": {"datasets/tuned-v0/data/metadata.json": 1, "runs/*/checkpoints/best": 3},
    "reports.md": {"runs/**/index.html": 7},
    "video.md": {"runs/recorded/videos/*.mp4": 2, "videos/*.mp4": 1},
}


def steps(page):
    """What a reader does, in order: ("file", name, text), ("python", source) or ("command", words)."""
    for language, text in BLOCK.findall(page.read_text()):
        if name := FILE_NAME.match(text):
            yield "file", name[1], text
        elif language == "python":
            yield "python", text
        elif language == "sh":
            for line in re.findall(r"^(?:ray-rl|python) .*", text.replace("\\\n", ""), re.MULTILINE):
                yield "command", shlex.split(line, comments=True)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_settings_reference_is_current():
    assert [page.name for page in PAGES if page.read_text() != current(page)] == [], "run `make docs`"


def test_every_row_of_the_settings_reference_has_a_meaning():
    tables = [table for page in PAGES for table in re.findall(r"<!-- \w+ -->.*?<!-- end -->", current(page), re.DOTALL)]
    assert tables
    assert [row for table in tables for row in table.splitlines() if re.search(r"\|\s*\|$", row)] == []


def test_every_public_name_exists_and_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in ray_rl.__all__ if not (getattr(ray_rl, name) and name in text)] == []


def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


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
        for run in runs_of(
            SettingsFile(Path(), "", [experiment]), {} if "env" in experiment.values else {"env": "CartPole-v1"}
        ):
            assert read_settings(run.settings).algorithm in ALGORITHMS


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL and any(steps(page))], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, monkeypatch):
    """They run in this process, so that the frameworks are imported and Ray is started only once."""
    monkeypatch.syspath_prepend(Path.cwd())
    script = {"__name__": "__main__"}
    for step in steps(page):
        match step:
            case "file", name, text:
                Path(name).write_text(text)
            case "python", source:
                exec(compile(source, page.name, "exec"), script)
            case "command", [program, *arguments]:
                assert program == "ray-rl"
                assert not app(arguments, standalone_mode=False), arguments
    promised = PROMISED.get(page.name, {})
    assert {pattern: len(list(Path().glob(pattern))) for pattern in promised} == promised


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_tutorial_runs_and_its_recurrent_model_beats_the_memoryless_one():
    """Each command gets a new process, as it does for a reader."""
    programs = {"python": [sys.executable], "ray-rl": [sys.executable, "-m", "ray_rl"]}
    output = ""
    for step in steps(TUTORIAL):
        match step:
            case "file", name, text:
                Path(name).write_text(text)
            case "command", [program, *arguments]:
                done = subprocess.run([*programs[program], *arguments], capture_output=True, text=True, timeout=280)
                assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
                output += done.stdout
            case _:
                pytest.fail("the tutorial's Python blocks must name their files")

    assert metrics_of("runs/cartpole")[-1]["episode_reward_mean"] > 100
    memoryless, lstm = (
        metrics_of(f"runs/{run}")[-1]["evaluation"]["episode_reward_mean"] for run in ("memoryless", "lstm")
    )
    assert (memoryless, lstm) == (pytest.approx(0.5, abs=0.15), 1)
    assert "Won 100 of 100 episodes." in output
    assert "Best learning rate: 0.001\n" in output
    assert [len(decode(video)) for video in Path("videos").glob("*.mp4")] == [7, 7, 7]
    assert Path("report.html").exists()
    assert len(list(Path("runs/sweep").glob("**/index.html"))) == 4
