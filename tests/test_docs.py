import re
import shlex
import subprocess
import sys

import pytest
import yaml

import ray_rl
from ci.settings_reference import current
from ray_rl.algorithms import ALGORITHMS
from ray_rl.plan import read_settings
from tests.conftest import ROOT
from tests.helpers import python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
    assert read_settings({"env": "CartPole-v1"} | yaml.safe_load(block)).algorithm in ALGORITHMS


@pytest.mark.slow
@pytest.mark.parametrize("block", blocks("python"))
def test_python_in_the_docs_runs(block):
    assert python(block + "print('finished')").splitlines()[-1] == "finished"


@pytest.mark.slow
def test_the_readmes_commands_run(tmp_path):
    for line in re.findall(r"^ray-rl (.*)", (ROOT / "README.md").read_text(), re.MULTILINE):
        subprocess.run([sys.executable, "-m", "ray_rl", *shlex.split(line)], check=True, timeout=200)
    assert len(list((tmp_path / "videos").glob("*.mp4"))) == 2
