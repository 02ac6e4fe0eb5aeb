"""What is said of a wrong setting never has a secret's value, and nor does the name of a sweep's folder."""

from pathlib import Path

import pytest

from ray_rl.cli.runs import runs_of
from ray_rl.config import files
from tests.cli.test_commands import invoke


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("env_config: [{api_key: hunter2}]", "env_config should be a valid dictionary"),
        ("env_config: postgres://me:hunter2@db/x", "postgres://me:***@db/x"),
        ("env_config: {password: !hunter2 }", "starts with ! in quotes"),
        ("env_config: {password: *hunter2 }", "starts with * in quotes"),
        ("env_config: {password: 0123}", "env_config.password: *** is read differently"),
        ("env_config: {api_key: {grid_search: hunter2}}", "one value or more"),
        ("env_config: {1: {api_key: hunter2}, 01: 2}", "given twice"),
    ],
)
def test_a_mistake_in_a_file_is_told_without_the_secret(text, cause):
    Path("a.yaml").write_text(f"env: CartPole-v1\n{text}")
    told = invoke("train", "a.yaml", "--local").stderr
    assert cause in told and "hunter2" not in told


@pytest.mark.parametrize("arguments", [["env_config.password=[hunter2"], ["env_config.password=my", "hunter2"]])
def test_a_mistake_on_the_command_line_is_told_without_the_secret(arguments):
    done = invoke("train", "env=CartPole-v1", *arguments)
    assert (done.exit_code, "hunter2" in done.stderr) == (2, False)


def test_a_grid_over_secrets_does_not_name_its_folders_by_them():
    choices = "[{api_key: hunter2, level: 1}, {db: 'postgres://me:hunter2@db/x'}]"
    runs = runs_of(None, files.assignments(["env=CartPole-v1", f"env_config={{grid_search: {choices}}}"]))
    assert [run.label for run in runs] == [
        "env_config={'api_key': '***', 'level': 1}",
        "env_config={'db': 'postgres://me:***@db/x'}",
    ]
    assert runs[0].settings["env_config"]["api_key"] == "hunter2"
