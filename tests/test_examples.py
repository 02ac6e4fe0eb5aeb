import os
import re
import subprocess
import sys
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from ray_rl import ConfigError
from ray_rl.core import tree
from ray_rl.resolver import settings_file
from ray_rl.resolver.reading import read_settings
from ray_rl.storage import checkpoint
from ray_rl.training.plan import make_plan
from ray_rl.training.plan.used import values_used
from tests.conftest import ROOT
from tests.helpers import decode, metrics_of
from tests.video.test_window import screen, windows  # noqa: F401

pytestmark = pytest.mark.slow

# What is learned, how it is judged and when it stops, which no default can say.
OF_THE_TASK = ("env", "input", "stop", "evaluation_interval", "evaluation_config", "multiagent")


def restated_defaults(config):
    """The settings that would have the same value if they were left out."""
    settings = tree.flatten(read_settings(config).as_dict())
    written = tree.flatten({name: value for name, value in config.items() if name not in OF_THE_TASK})
    restated = []
    for name in written.keys() & settings.keys():
        *sections, key = name.split("/")
        rest = deepcopy(config)
        del reduce(getitem, sections, rest)[key]
        with suppress(ConfigError):  # another setting needs this one
            if default_of(name, read_settings(rest)) == settings[name]:
                restated.append(name)
    return sorted(restated)


def default_of(name, settings):
    """Some defaults depend on the env, and only a plan has those."""
    default = tree.flatten(settings.as_dict()).get(name)
    if default is None:
        return values_used(make_plan(settings, lambda name: None)).get(name.replace("/", "."))
    return default


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/**/*.yaml")), ids=lambda path: path.name)
def test_no_example_restates_a_default(example):
    assert restated_defaults(settings_file.read(example).values) == []


def test_a_restated_default_is_found_even_if_it_depends_on_the_env():
    restated = {"num_env_runners": 2, "entropy_coeff": 0.01}
    model = {"fcnet_hiddens": [64, 64], "use_lstm": True, "max_seq_len": 8}
    config = {"env": "CartPole-v1", "num_epochs": 4, "model": model, **restated}
    assert restated_defaults(config) == ["entropy_coeff", "model/fcnet_hiddens", "num_env_runners"]


def start(name, *arguments, dashboard=False):
    launcher = [] if dashboard else ["-m", "tests.cluster.without_dashboard"]
    command = [sys.executable, *launcher, ROOT / "examples" / name, *arguments]
    env = os.environ | {"RLLIB_TEST_NO_TF_IMPORT": "1"}  # as in a plain install; each actor would take seconds over it
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_an_rllib_users_space_invaders_script_trains_shows_records_and_stops(screen):  # noqa: F811
    with start("space_invaders_tune.py", "--max-cycles", "60", "--render", dashboard=True) as script:
        try:
            lines, shown = [], False
            for line in script.stdout:
                lines.append(line)
                shown = shown or bool(windows("ray_rl training: space_invaders") and screen().any())
        finally:
            script.terminate()
    output = "".join(lines)
    assert script.returncode == 0, output
    (video,) = map(Path, re.findall(r"Video \(return .*\): (\S+\.mp4)", output))
    trial = video.parent.parent
    assert trial.is_relative_to(Path(os.environ["HOME"], "ray_results"))
    assert ((trial / "params.json").exists(), video.parent.name, shown) == (True, "videos", True)
    assert decode(video).shape == (121, 210, 160, 3)
    assert metrics_of(trial)[-1]["episodes_total"] >= 10
    assert checkpoint.read(trial).settings["num_envs_per_env_runner"] == 2
    assert output.count("the learner uses the CPU") <= 1


def test_an_rllib_users_ape_x_script_runs_with_all_its_settings():
    with start("waterworld_tune.py", "--spread", "--steps", "1") as script:
        output = script.communicate(timeout=280)[0]
    assert script.returncode == 0, output
    (video,) = map(Path, re.findall(r"Video \(return .*\): (\S+\.mp4)", output))
    frames, (result,) = decode(video), metrics_of(video.parent.parent)
    assert (len(frames), video.parent.name, (frames[0] != frames[-1]).any()) == (76, "videos", True)
    assert result["evaluation"]["env_runners"]["num_episodes"] == 2
    steps, learner = result["timesteps_total"], result["learners"]["shared_policy"]
    assert steps == 157 * 8 * 20  # the first whole number of fragments past 25,000
    updates = (steps - result["env_runners"]["num_env_steps_dropped"] - 1000) * 32 // 512
    assert (learner["num_optimizer_steps_lifetime"], learner["num_target_updates_lifetime"]) == (updates, updates // 98)
    assert (learner["actor_lr"], learner["critic_lr"], learner["prioritized_replay_beta"]) == (1e-4, 1e-4, 1)
    assert list(result["env_runners"]["exploration_levels"]["shared_policy"]) == ["1", "2"]
    assert list(checkpoint.read(video.parent.parent).policies) == ["shared_policy"]


def test_the_asha_example_runs_and_picks_a_rate_that_learns():
    with start("asha.py") as script:
        output = script.communicate(timeout=280)[0]
    assert script.returncode == 0, output
    ((lr, path),) = re.findall(r"Best lr: (\S+)\. Its checkpoint: (\S+)", output)
    assert checkpoint.read(path).settings["lr"] == float(lr) >= 1e-5


def test_the_pbt_example_runs_and_its_mutated_rates_are_the_ones_used():
    with start("pbt.py") as script:
        output = script.communicate(timeout=280)[0]
    assert script.returncode == 0, output
    trials = {path: float(lr) for lr, path in re.findall(r"Ended with lr (\S+): (\S+)", output)}
    assert len(trials) == 4
    assert set(trials.values()) - {1e-3, 1e-4, 1e-5, 1e-6}
    for path, lr in trials.items():
        results = metrics_of(path)
        assert [result["training_iteration"] for result in results] == list(range(1, 10))
        assert results[-1]["learners"]["default_policy"]["lr"] == lr
