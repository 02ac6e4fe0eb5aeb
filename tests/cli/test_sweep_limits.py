"""A sweep that is too large, or that cannot go where it says, is refused before anything is made."""

import subprocess
import sys
from pathlib import Path

import pytest

from ray_rl import ConfigError
from ray_rl.cli.runs import runs_of, with_seeds
from ray_rl.config import files
from ray_rl.resolver import settings_file
from tests.cli.test_commands import invoke
from tests.conftest import ROOT

ROW = list(range(200))
LARGE = f"env: CartPole-v1\nenv_config: {{row: &row {ROW}, map: [{'*row, ' * 400}]}}\n"  # 80,000 values
AXIS = f"{{grid_search: {list(range(1, 101))}}}"


def file_with(text):
    Path("a.yaml").write_text(text)
    return settings_file.read(Path("a.yaml"))


@pytest.mark.slow
def test_ten_thousand_points_with_a_large_env_config_are_refused_in_a_second():
    Path("a.yaml").write_text(f"{LARGE}seed: {AXIS}\nnum_epochs: {AXIS}")
    script = f"""if True:
        import pathlib, signal, time
        from ray_rl.cli import runs
        from ray_rl.resolver import settings_file
        from ray_rl.training import check
        signal.alarm(10)
        began = time.process_time()
        try:
            runs.runs_of(settings_file.read(pathlib.Path({str(Path("a.yaml").absolute())!r})), {{}})
        except ValueError as error:
            print(time.process_time() - began, error)
    """
    seconds, message = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split(" ", 1)
    assert float(seconds) < 1
    assert "10,000 runs with 806," in message and "the limit is 5,000,000" in message


def test_samples_seeds_and_the_command_lines_grid_count_too():
    file = file_with(LARGE)
    for changes in ({"num_samples": 100}, files.assignments([f"seed={AXIS}"])):
        with pytest.raises(ConfigError, match=r"100 runs with 8,06\d,\d+ values"):
            runs_of(file, changes)
    with pytest.raises(ConfigError, match=r"100 runs with 8,06\d,\d+ values"):
        with_seeds(runs_of(file, {}), 100)


def test_a_grid_with_more_points_than_can_be_printed_is_refused():
    axes = ", ".join(["*axis"] * 3200)
    file = file_with(f"env: E\nenv_config: {{a: &axis {{grid_search: {list(range(25))}}}, b: [{axes}]}}")
    with pytest.raises(ConfigError, match="runs or more, and the limit is 10,000"):
        runs_of(file, {})


def test_runs_that_name_different_folders_are_refused():
    body = "algorithm: PPO, env: CartPole-v1, train_batch_size: 8, stop: {training_iteration: 1}"
    file_with(f"a: {{{body}, run_dir: here}}\nb: {{{body}, run_dir: there}}")
    done = invoke("train", "a.yaml", "--local")
    assert (done.exit_code, "name here and there. Add run_dir=FOLDER" in done.stderr) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["a.yaml"]


def test_a_folder_that_only_a_later_run_names_is_used():
    body = "algorithm: PPO, env: CartPole-v1, train_batch_size: 16, stop: {training_iteration: 1}"
    file_with(f"a: {{{body}}}\nb: {{{body}, run_dir: there}}")
    assert invoke("train", "a.yaml", "--local").exit_code == 0
    assert sorted(path.parent.name for path in Path("there").glob("*/run.json")) == ["1_a", "2_b"]


def test_samples_that_would_repeat_a_seed_of_the_grid_are_refused():
    file = file_with("env: CartPole-v1\nseed: {grid_search: [1, 3]}\nnum_samples: 3")
    with pytest.raises(ConfigError, match=r"a.yaml, line 3: .* seed 3 would be run twice"):
        runs_of(file, {})
    assert len(runs_of(file, {"num_samples": 2})) == 2
