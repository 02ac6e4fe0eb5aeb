"""What scores a search's runs, and what its folder gives. The runs are made in this process, without Ray."""

import shlex
import time
from pathlib import Path

import pytest

from ray_rl import Trainer
from ray_rl.search import session
from ray_rl.search.record import Run
from ray_rl.search.trial import Order
from ray_rl.storage.choice import choose
from tests.cli.test_commands import invoke
from tests.search.envs import Locked
from tests.search.subjects import subject_of

SMALL = {"train_batch_size": 64, "num_env_runners": 0, "num_envs_per_env_runner": 1, "compile_updates": False}
KEY = "hunter2-8f3k29d"


@pytest.fixture
def searching(monkeypatch):
    """Runs the command, with a function of the subject, the record and the folder in place of Tune."""

    def search(trials, *arguments):
        monkeypatch.setattr(session, "connect", lambda: None)
        monkeypatch.setattr(session, "count_slots", lambda subject: 1)
        monkeypatch.setattr(
            session, "run_schedule", lambda subject, schedule, root, **_: trials(subject, schedule.record, root)
        )
        small = [f"{name}={value}" for name, value in SMALL.items()]
        return invoke("search", *arguments, *small, "run_dir=my search", "--minutes", "5")

    return search


def only_the_defaults(subject, record, root):
    run = Run(trial=0, state="finished", scores=[1.0] * 3, steps=64)
    with Trainer(subject.for_a_trial({}, record.seed), run_dir=str(root / run.name)) as trainer:
        trainer.train()
    record.trials.append(run)


@pytest.mark.parametrize(
    ("key", "metric", "value"),
    [
        ("env_runners/episode_return_mean", "evaluation/env_runners/episode_return_mean", 14),
        ("episode_reward_mean", "evaluation/episode_reward_mean", 14),
        ("env_runners/success_rate", "evaluation/env_runners/success_rate", 0),
        ("num_env_steps_sampled_lifetime", "num_env_steps_sampled_lifetime", 64),
    ],
)
def test_a_mean_of_episodes_is_played_and_not_read_from_training(key, metric, value):
    """Training's episodes pay 2, and evaluation's 14."""
    subject = subject_of(
        env=Locked,
        env_config={"api_key": KEY, "prize": 1},
        evaluation_config={"env_config": {"prize": 7}},
        evaluation_interval=100,
        evaluation_num_env_runners=0,
        checkpoint_score_attribute=key,
        **SMALL,
    )
    with Trainer(subject.for_a_trial({}, seed=0)) as trainer:
        assert subject.scorer.score(trainer, trainer.train(), episodes=2) == (metric, value, {})


@pytest.mark.parametrize(
    ("more", "code", "mean"),
    [
        ("", "env=tests.search.envs:Locked", 14),
        ("config['env'] = Locked", "env=tests.search.envs:Locked", 14),
        ("config['env_wrappers'] = [Doubled]", "--trust-code", 28),
    ],
)
def test_the_printed_command_plays_the_policy_on_an_env_of_ones_own(searching, more, code, mean):
    settings = {"env": "tests.search.envs:Locked", "env_config": {"api_key": KEY, "prize": 7}}
    Path("own.py").write_text(f"from tests.search.envs import Doubled, Locked\nconfig = {settings}\n{more}\n")
    done = searching(only_the_defaults, "own.py")
    assert done.exit_code == 0, done.output
    command = done.stdout.splitlines()[-1].partition(": ")[2]
    assert command == f"ray-rl evaluate '{Path.cwd()}/my search' {code} env_config.api_key=SECRET"
    played = invoke(*shlex.split(command.replace("SECRET", KEY))[1:], "--episodes", "2")
    assert f"Mean return {mean} and" in played.stdout, played.output


def test_the_folder_says_what_its_policy_is_and_a_report_leaves_its_page(searching):
    done = searching(only_the_defaults, "env=CartPole-v1")
    assert done.stdout.endswith(f"To play the policy: ray-rl evaluate '{Path.cwd()}/my search'\n"), done.output
    assert choose("my search").reason == "from the search's best run with the settings that it kept: unconfirmed"

    page = Path("my search/index.html").read_bytes()
    assert "is the page of a search, so it is left as it is" in invoke("report", "my search").stderr
    assert invoke("report", "my search", "--out", "curves.html").exit_code == 0
    assert Path("my search/index.html").read_bytes() == page


@pytest.mark.parametrize(
    ("has_started", "words"),
    [(False, "No trial's process had started when the 5 minutes were up"), (True, "The trials were still starting")],
)
def test_when_time_ends_before_any_iteration_the_message_says_how_far_trials_got(searching, has_started, words):
    def too_slow(subject, record, root):
        record.trials.append(Run(trial=0))
        if has_started:
            (root / record.trials[0].name).mkdir(parents=True)

    done = searching(too_slow, "env=CartPole-v1")
    assert (done.exit_code, words in done.stderr) == (1, True), done.output


def test_the_time_that_an_actor_takes_to_start_counts_against_its_deadline():
    scorer = subject_of().scorer
    order = Order(
        Run(trial=0), {}, Path(), Path(), scorer, None, 1, left_s=100, given_at=time.time() - 70, patience_s=60
    )
    assert order.still_left_s() == pytest.approx(30, abs=5)
