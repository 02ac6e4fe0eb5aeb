import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.test_commands import invoke
from tests.comparison.envs import Market, hold
from tests.comparison.test_compare import compare

ENV = "env=tests.comparison.envs:Market"
HOLD = "hold=tests.comparison.envs:hold"


def test_the_command_plays_checkpoints_and_baselines_as_compare_does(trainer):
    for path, seed in (("first", 1), ("sweep/lr=0.1", 2)):
        trainer(Market, seed=seed).save(path)
    shutil.copytree("first", "seed=3")
    paths = ["first", "sweep/lr=0.1", "seed=3"]
    options = ["--baseline", HOLD, "--baseline", "random", "--table", "all.csv", "--page", "page"]
    shown = invoke("evaluate", *paths, ENV, "seed=4", "explore=true", *options).stdout

    contestants = {path: path for path in paths} | {"hold": hold, "random": "random"}
    report = compare(contestants, env=Market, seed=4, explore=True)
    pd.testing.assert_frame_equal(pd.read_csv("all.csv"), report.episodes)
    assert str(report).splitlines()[1:12] == shown.splitlines()[1:12]
    assert "beats hold by" in shown
    assert Path("page/index.html").exists()


def test_one_checkpoint_plays_its_runs_number_of_episodes_and_gets_an_interval(trainer):
    path = trainer(Market, evaluation_duration=7).save()
    shown = invoke("evaluate", path, ENV).stdout
    mean, low, high = compare({"alone": path}, 7, env=Market).mean("alone")
    assert f"Mean return {mean:.6g} and length 1 over 7 episodes" in shown
    assert f"({low:.0f} to {high:.0f})" in shown


def test_each_contestants_episodes_are_recorded_under_its_name(trainer):
    trainer(Market).save("first")
    shown = invoke("evaluate", "first", "first", ENV, "--baseline", HOLD, "--episodes", "2", "--record", "clips").stdout
    assert "first and first (2) had the same return in all 2 scenarios" in shown
    assert [len(list(Path("clips").glob(f"*{name}*.mp4"))) for name in ("first", "first-2", "hold")] == [4, 2, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--baseline", "=random"], "Write NAME=module:name"),
        (["--baseline", "a=random", "--baseline", "a=random"], "two contestants are named 'a'"),
        (["--baseline", "a=nowhere:rule"], "cannot import 'nowhere'"),
        (["--baseline", "random", "--dataset", "kept"], "a dataset holds the episodes of one checkpoint"),
        (["evaluation_num_env_runners=2", "--dataset", "kept"], "leave out evaluation_num_env_runners"),
        (["--table", "first/checkpoint.json"], "is not a table of episodes"),
        (["record_select=worst", "--page", "page"], "has no effect on the page's videos"),
    ],
)
def test_a_mistake_is_refused_before_any_episode(trainer, arguments, message):
    trainer("CartPole-v1").save("first")
    refused = invoke("evaluate", "first", *arguments)
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert message in refused.stderr
