"""What a script or a notebook does with a trainer: `fit(steps=)`, `evaluate(episodes=)`, `history` and printing."""

import json
import math
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import ray_rl
from ray_rl.storage import checkpoint
from tests.conftest import small
from tests.helpers import assert_close
from tests.scripted import Counter
from tests.training.levers import STILL, pull

STEPS = "num_env_steps_sampled_lifetime"
EVALUATED = "evaluation/env_runners/episode_return_mean"


def test_fit_takes_so_many_more_steps_unless_stop_comes_first(trainer):
    run = trainer(Counter, stop={"training_iteration": 5})
    results = [run.fit(steps=steps, verbose=False) for steps in (128, 65.0, np.int64(1000), 1)]
    assert [(each[STEPS], each["done"]) for each in results] == [(128, False), (256, False), (320, True), (320, True)]


def test_fit_with_steps_says_why_it_ended(trainer, capsys):
    run = trainer(Counter)
    run.fit(steps=64)
    said = capsys.readouterr().out
    assert "Stopped: fit took the 64 steps that it was given." in said and "No stop condition" not in said
    assert json.loads((run.run_dir / "status.json").read_text())["state"] == "finished"


def test_fitting_in_parts_learns_what_one_fit_does(trainer):
    whole, parts = (trainer("CartPole-v1", train_batch_size=1024) for _ in range(2))
    whole.fit(steps=3072, verbose=False)
    parts.fit(steps=2048, verbose=False)
    assert checkpoint.read(parts.run_dir / "checkpoints/best").score["metric"] == EVALUATED  # a contest was played
    parts.fit(steps=1024, verbose=False)
    assert_close(parts.get_weights(), whole.get_weights(), 0)


def test_a_count_that_is_no_whole_number_above_zero_is_refused(trainer):
    run = trainer(Counter)
    for value in (0, -5, 1.5, math.nan, math.inf, True, "100", [1]):
        with pytest.raises(ray_rl.ConfigError, match=r"fit\(steps=\) should be a whole number"):
            run.fit(steps=value)
        with pytest.raises(ray_rl.ConfigError, match=r"evaluate\(episodes=\) should be a whole number from 1 to"):
            run.evaluate(episodes=value)
    with pytest.raises(ray_rl.ConfigError, match="from 1 to"):
        run.evaluate(episodes=10**400)
    assert run.iteration == 0


@pytest.mark.parametrize("unit", ["episodes", "timesteps"])
def test_evaluate_plays_the_episodes_that_it_is_asked_for_just_once(trainer, unit):
    run = trainer(Counter, evaluation_duration=10, evaluation_duration_unit=unit)
    played = [run.evaluate(**given)["env_runners"]["num_episodes"] for given in ({"episodes": 13}, {})]
    assert played == [13, 10 if unit == "episodes" else 2]


def test_a_round_of_another_length_does_not_choose_best(trainer):
    run = trainer(**STILL, evaluation_interval=100)
    pull(run, 1)
    run.train()
    pull(run, 3)
    run.evaluate(episodes=1)
    assert checkpoint.read(run.run_dir / "checkpoints/best").score["value"] == 4
    run.evaluate()
    assert checkpoint.read(run.run_dir / "checkpoints/best").score["value"] == 12


def test_history_has_a_row_for_each_iteration_and_each_round_once():
    config = small({"env": Counter, "run_dir": "run", "evaluation_interval": 3})
    with ray_rl.Trainer(config) as run:
        assert list(run.history()["training_iteration"]) == []
        run.fit(steps=128, verbose=False)
    with ray_rl.Trainer(config, resume=True) as run:
        run.fit(steps=192, verbose=False)
    history = run.history()
    assert list(history[STEPS]) == [64, 128, 192, 256, 320]
    assert list(history["env_runners/episode_return_mean"]) == [5] * 5
    assert list(history.dropna(subset=EVALUATED)["training_iteration"]) == [1, 3]
    assert not [name for name in history if "videos" in name or "episode_reward" in name]


def test_history_has_nan_until_an_episode_has_ended(trainer):
    run = trainer(Counter, env_config={"lengths": [100]}, num_env_runners=0)
    run.train()
    returns = run.history()["env_runners/episode_return_mean"]
    assert returns.dtype == float and returns.isna().all()


def test_config_has_the_settings_in_use_and_refuses_changes(trainer):
    config = trainer(Counter, seed=None, env_config={"offset": 1}).config
    assert (config["algorithm"], config.env_config["offset"], type(config.seed)) == ("PPO", 1, int)
    for section, name in ((config, "lr"), (config["env_config"], "offset")):
        with pytest.raises(TypeError, match="cannot be changed"):
            section[name] = 0


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_trainer_and_a_policy_say_what_they_are_and_text_stays_text(trainer):
    name = "<img src=x onerror=alert(1)>"
    run = trainer(Counter, run_dir=name, model={"use_lstm": True, "lstm_cell_size": 4})
    run.train()
    folder = Path(name).absolute()
    facts = f"algorithm PPO (torch); env Counter; iteration 1; env steps 64; training return 5; folder {folder}"
    assert repr(run) == f"<Trainer: {facts}; state open>"
    assert repr(run.policy()) == (
        "<Policy: observations Box(-inf, inf, (1,), float32); actions Discrete(2); needs reset() for each episode; "
        "from the weights of iteration 1>"
    )
    run.close()
    assert repr(run) == f"<Trainer: {facts}; state closed>"
    for each in (run, ray_rl.load_policy(name)):
        page = Page(each._repr_html_())
        assert name in page.text and page.tags == {"table", "caption", "tr", "th", "td"}
