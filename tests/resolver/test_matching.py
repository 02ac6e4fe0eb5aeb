"""Which run a resume means, when it names no `run_dir`."""

from pathlib import Path

import pytest

import ray_rl
from tests.conftest import small
from tests.helpers import metrics_of
from tests.scripted import Counter

BASE = small({"env": "CartPole-v1", "stop": {"training_iteration": 2}})


def run(iterations, **settings):
    with ray_rl.Trainer(BASE | settings) as trainer:
        for _ in range(iterations):
            trainer.train()
    return trainer.run_dir


def resumed(config):
    with ray_rl.Trainer(config, resume=True) as trainer:
        trainer.fit(verbose=False)
    return trainer.run_dir


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("own", "other"),
    [
        ({"lr": 0.01}, {"lr": 0.02}),
        ({"lr": "1e-2"}, {}),
        ({}, {"lr": 0.02}),
        ({}, {}),
        ({"seed": 1}, {"seed": 2}),
        ({"algorithm": "a2c"}, {}),
        ({"model": {"fcnet_hiddens": (8,)}}, {"model": {"fcnet_hiddens": [4]}}),
        ({"env_config": {"max_episode_steps": 9}}, {}),
        ({"env": Counter, "env_config": {"api_key": "x", "lengths": [2]}}, {"env": "tests.scripted:Counter"}),
    ],
    ids=str,
)
def test_the_interrupted_run_goes_on_and_a_newer_one_is_left_alone(own, other):
    interrupted, finished = run(1, **own), run(2, **other)
    before = contents(finished)
    assert resumed(BASE | own) == interrupted
    assert len(metrics_of(interrupted)) == 2
    assert contents(finished) == before


def test_a_later_stop_does_not_make_it_another_run():
    first, _ = run(2, lr=0.01), run(2, lr=0.02)
    assert resumed({"env": "CartPole-v1", "lr": 0.01, "stop": {"training_iteration": 3}}) == first


@pytest.mark.parametrize(
    ("given", "problem"), [({"lr": 0.5}, "no run has these settings"), ({}, "2 runs have these settings")]
)
def test_without_a_single_match_the_runs_are_listed_and_none_changes(given, problem):
    first, second = run(1, lr=0.01), run(1, lr=0.02)
    before = contents(Path("runs"))
    with pytest.raises(ray_rl.ConfigError, match=problem) as refusal:
        ray_rl.Trainer(BASE | given, resume=True)
    assert f"{first} (unfinished, lr=0.01)" in str(refusal.value)
    assert f"{second} (unfinished, lr=0.02)" in str(refusal.value)
    assert contents(Path("runs")) == before


def test_the_only_run_of_an_env_takes_new_settings():
    only, _ = run(1, lr=0.01), run(1, env="Acrobot-v1")
    assert resumed(BASE | {"lr": 0.5}) == only
    assert metrics_of(only)[-1]["learners"]["default_policy"]["lr"] == 0.5


def test_a_damaged_run_does_not_keep_another_from_being_resumed():
    whole, damaged = run(1, lr=0.01), run(1, lr=0.02)
    (damaged / "run.json").write_text("{")
    assert resumed(BASE | {"lr": 0.01}) == whole


def test_a_run_that_was_interrupted_in_its_first_iteration_is_found():
    interrupted, finished = run(0, lr=0.01), run(2, lr=0.02)
    before = contents(finished)
    assert resumed(BASE | {"lr": 0.01}) == interrupted
    assert contents(finished) == before


def test_of_equal_runs_the_one_with_results_goes_on():
    begun, _ = run(1), run(0)
    assert resumed(BASE) == begun


@pytest.mark.parametrize("other", [{"seed": 2}, {"algorithm": "a2c"}], ids=str)
def test_the_only_run_of_an_env_is_not_taken_for_another_experiment(other):
    only = run(1, seed=1)
    before = contents(only)
    with pytest.raises(ray_rl.ConfigError, match="no run has these settings"):
        ray_rl.Trainer(BASE | {"seed": 1} | other, resume=True)
    assert contents(only) == before


def test_the_settings_of_a_damaged_run_are_not_given_to_another():
    _, damaged = run(1, lr=0.01), run(1, lr=0.02)
    (damaged / "run.json").write_text("{")
    with pytest.raises(ray_rl.ConfigError, match="no run has these settings"):
        ray_rl.Trainer(BASE | {"lr": 0.02}, resume=True)


def test_runs_that_may_differ_in_a_secret_are_not_guessed_between():
    run(1, env=Counter, env_config={"api_key": "first"})
    second = {"env": Counter, "env_config": {"api_key": "second"}}
    run(2, **second)
    with pytest.raises(ray_rl.ConfigError, match="2 runs have these settings, as far as their values are stored"):
        ray_rl.Trainer(BASE | second, resume=True)
