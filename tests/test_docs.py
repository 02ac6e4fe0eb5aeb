import re
import shlex
import subprocess
import sys

import pytest
import yaml

import ray_rl
from ci.settings_reference import current
from ray_rl.algorithms import ALGORITHMS
from ray_rl.config.rllib.experiments import unwrapped
from ray_rl.config.settings import Settings
from ray_rl.training.plan import read_settings
from tests.conftest import ROOT
from tests.helpers import python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_commands(page):
    """The page's `ray-rl` commands, in order. Those that need a cluster run in tests/cluster."""
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
        for line in re.findall(r"^ray-rl (.*)", block, re.MULTILINE):
            subprocess.run([sys.executable, "-m", "ray_rl", *shlex.split(line)], check=True, timeout=200)


def blocks(language):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))
    ]


def test_the_settings_reference_is_current():
    assert [page.name for page in PAGES if page.read_text() != current(page)] == [], "run `make docs`"


def test_every_public_name_exists_and_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in ray_rl.__all__ if not (getattr(ray_rl, name) and name in text)] == []


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("block", blocks("yaml"))
def test_settings_in_the_docs_are_accepted(block):
    assert (
        read_settings({"env": "CartPole-v1"} | unwrapped(yaml.safe_load(block), Settings.names())[0]).algorithm
        in ALGORITHMS
    )


@pytest.mark.slow
@pytest.mark.parametrize("block", blocks("python"))
def test_python_in_the_docs_runs(block):
    if "policy.onnx" in block:
        run_commands(ROOT / "docs" / "export.md")
    assert python(block + "print('finished')").splitlines()[-1] == "finished"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "made", "count"),
    [
        ("README.md", "videos/*.mp4", 2),
        ("docs/reports.md", "runs/**/index.html", 3),
        ("docs/training.md", "*", 0),
        ("docs/multi-agent.md", "runs/*", 1),
    ],
)
def test_commands_in_the_docs_run(tmp_path, page, made, count):
    run_commands(ROOT / page)
    assert len(list(tmp_path.glob(made))) == count
