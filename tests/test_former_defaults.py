"""Each folder in `released/defaults` has a run of version 0.2.0 that left all to the defaults, with its weights."""

import re
import shutil
from pathlib import Path

import pytest
import yaml

import ray_rl
from ray_rl.core import tree
from tests.conftest import ROOT
from tests.former import RELEASED, assert_same_weights, recorded, use_released_datasets, weights_after
from tests.helpers import arrays_of, assert_close


@pytest.fixture(params=sorted(RELEASED.glob("defaults/*")), ids=lambda folder: folder.name)
def former(request, monkeypatch):
    use_released_datasets(monkeypatch)
    return request.param


def changelogs_settings(*kinds):
    """Those of the changelog's rows of former defaults that are for any of these."""
    section = (ROOT / "CHANGELOG.md").read_text().split("### The defaults of 0.2.0")[1].split("\n#")[0]
    settings = {}
    for names, cell in re.findall(r"^\| (.+?) \| (`.+) \|$", section, re.MULTILINE):
        if {*names.split(", ")} & {"Every algorithm", *kinds}:
            for setting in re.findall("`(.+?)`", cell):
                settings = tree.merge(settings, yaml.safe_load(setting))
    return settings


def assert_learns_as_it_did(trainer, former):
    iterations = recorded(former / "given.json")["stop"]["training_iteration"]
    assert_same_weights(weights_after(trainer, iterations), recorded(former / "weights.json"))


def test_the_changelogs_settings_give_the_former_weights(former):
    given = recorded(former / "given.json")
    kinds = [given["algorithm"]]
    if "self_play" in given:
        kinds += ["Self-play", f"{given['algorithm']} in self-play"]
    assert_learns_as_it_did(ray_rl.Trainer(given | changelogs_settings(*kinds)), former)


def test_a_released_run_keeps_the_defaults_that_it_began_with(former):
    """It has no checkpoint, so it starts again."""
    Path("run").mkdir()
    shutil.copy(former / "run.json", "run")
    given = recorded(former / "given.json")
    assert_learns_as_it_did(ray_rl.Trainer(given, run_dir="run", resume=True), former)


def test_the_changelog_gives_a_recurrent_policy_with_box_actions_its_former_rate():
    run = RELEASED / "format4_recurrent_box"
    settings = tree.merge(changelogs_settings("PPO", "PPO with Box actions"), recorded(run / "given.json"))
    with ray_rl.Trainer(settings) as trainer:
        trainer.fit(verbose=False)
        assert_close(arrays_of(trainer.run_dir, "weights/"), arrays_of(run, "weights/"), 2e-6)
