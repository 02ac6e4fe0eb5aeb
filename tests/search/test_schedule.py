"""Whole searches on a simulated clock, with runs whose scores are a known function of their settings."""

import heapq
from itertools import count

import numpy as np
import pytest

from ray_rl.core.errors import ConfigError
from ray_rl.search.budget import Clock, trial_seconds
from ray_rl.search.record import SHARES, Record, Run
from ray_rl.search.schedule import Report, Schedule
from ray_rl.search.session import _earlier_record
from ray_rl.search.study import Study
from ray_rl.search.verdict import Verdict
from tests.search.subjects import subject_of


@pytest.fixture
def now(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(Clock, "spent_s", lambda _: seconds[0])
    return seconds


def simulated(now, score, *, minutes=20, slots=2, record=None, until=np.inf, space=None, cost=None, **changes):
    """`score` takes a run's changed settings and the run. A run that raises fails. Each quarter costs 0.5 s more.

    `cost` takes the changed settings too, and has a limit of 10.
    """
    subject = subject_of(space)
    clock = Clock(minutes, 0, 0)
    if record is None:
        trial_s = trial_seconds(clock, slots, has_stop=False)
        record = Record(**{"subject": subject.described(), "seed": 0, "minutes": minutes, "trial_s": trial_s} | changes)
    ignore = {"on_end": lambda run: None, "on_winner": lambda run: None}
    schedule = Schedule(record, Study(subject, record), clock, slots, **ignore)
    events = []
    order = count()
    while now[0] < until:
        while run := schedule.next_run():
            heapq.heappush(events, (now[0] + record.trial_s / 4 + 0.5, next(order), run))
        if schedule.is_over:
            break
        now[0], _, run = heapq.heappop(events)
        share = run.share + 0.25
        try:
            value = score(subject.choices(run.params), run)
        except RuntimeError as error:
            schedule.fail(run, str(error))
            continue
        scores = run.scores + [value] * (sum(share >= each for each in SHARES) - len(run.scores))
        costs = {"cost": {"limit": 10, "value": cost(subject.choices(run.params))}} if cost else {}
        seconds = share * record.trial_s
        report = Report(scores, 1000, seconds, 2 * share, share, met_stop=False, metric="return", costs=costs)
        if schedule.take(run, report):
            heapq.heappush(events, (now[0] + record.trial_s / 4 + 0.5, next(order), run))
    return record, subject


def likes_a_high_gamma(choices, run):
    """A little luck tells equals apart."""
    luck = np.random.default_rng([run.trial, run.new_seed or 0]).normal(0, 0.01) if run.trial else 0
    return 100 * choices.get("gamma", 0.5) + luck


@pytest.mark.parametrize(("slots", "minutes"), [(1, 20), (2, 2), (3, 20), (10, 1)])
def test_the_budget_is_used_and_kept_and_the_winner_is_confirmed(now, slots, minutes):
    record, subject = simulated(now, likes_a_high_gamma, minutes=minutes, slots=slots)
    verdict = Verdict.of(record)
    assert 0.75 * 60 * minutes < now[0] < 60 * minutes
    assert len(verdict.seeds) >= 4
    assert subject.choices(verdict.kept.params)["gamma"] >= 0.95
    assert "beats the defaults" in verdict.sentence


def test_poor_trials_are_stopped_early_but_never_the_defaults(now):
    record, _ = simulated(now, likes_a_high_gamma)
    assert (record.trials[0].state, record.trials[0].score) == ("finished", 50)
    assert sum(trial.state == "stopped early" for trial in record.trials) >= 5


def test_a_small_grid_is_run_in_full_so_a_slow_starter_can_win(now):
    def score(choices, run):
        if choices.get("lr") == 0.0001:
            return 0 if run.share < 0.75 else 10
        return 5

    record, subject = simulated(now, score, space={"lr": {"grid_search": [0.01, 0.001, 0.0001]}})
    assert [trial.state for trial in record.trials] == ["finished"] * 4
    assert subject.choices(Verdict.of(record).kept.params) == {"lr": 0.0001}


@pytest.mark.parametrize(
    ("costs", "kept", "words"),
    [
        ({None: 5, 0.2: 5, 0.9: 10, 0.99: 20}, 0.9, "beats the defaults"),
        ({None: 5, 0.2: 20, 0.9: 15, 0.99: 20}, None, "cannot win, since on 10 new seeds cost 15 breaks its limit"),
        ({None: 20, 0.2: 5, 0.9: 20, 0.99: 20}, 0.2, "With the defaults, cost 20 breaks its limit of 10"),
    ],
)
def test_keeping_the_limits_comes_before_the_score(now, costs, kept, words):
    space = {"gamma": {"grid_search": [0.2, 0.9, 0.99]}}
    record, subject = simulated(now, likes_a_high_gamma, space=space, cost=lambda choices: costs[choices.get("gamma")])
    verdict = Verdict.of(record)
    assert subject.choices(verdict.kept.params).get("gamma") == kept
    assert words in verdict.sentence


def test_lower_is_better_if_the_user_says_so(now):
    record, subject = simulated(now, lambda choices, run: choices.get("lr", 1.0), lower_is_better=True)
    assert subject.choices(Verdict.of(record).kept.params)["lr"] <= 0.0001


def test_a_winner_by_luck_does_not_replace_the_defaults(now):
    kept = []
    for seed in range(8):
        now[0] = 0
        rng = np.random.default_rng(seed)
        record, _ = simulated(now, lambda choices, run, rng=rng: rng.normal(), seed=seed, slots=1)
        verdict = Verdict.of(record)
        kept.append(verdict.kept.trial == 0 and "does not beat the defaults" in verdict.sentence)
    assert sum(kept) >= 7


def test_trials_that_fail_or_give_no_number_do_not_end_the_search(now):
    def score(choices, run):
        if "lr" in choices:
            raise RuntimeError("it diverged")
        return None if "num_epochs" in choices else likes_a_high_gamma(choices, run)

    record, subject = simulated(now, score)
    assert {trial.reason for trial in record.trials} == {"", "it diverged", "it ended with no number for return"}
    assert subject.choices(Verdict.of(record).kept.params).keys() & {"gamma", "lr", "num_epochs"} == {"gamma"}


def test_a_search_in_which_all_fail_ends_at_once(now):
    def score(choices, run):
        raise RuntimeError("the simulator is down")

    record, _ = simulated(now, score)
    assert (Verdict.of(record), len(record.runs) < 10) == (None, True)


@pytest.mark.parametrize(
    ("fails", "defaults_kept", "words"),
    [
        (lambda run: run.trial == 0, False, "The defaults failed in"),
        (lambda run: run.trial > 0 and run.new_seed == 1, True, "but failed on 1 of"),
    ],
)
def test_settings_that_fail_on_new_seeds_are_not_kept(now, fails, defaults_kept, words):
    def score(choices, run):
        if fails(run):
            raise RuntimeError("it diverged")
        return likes_a_high_gamma(choices, run)

    verdict = Verdict.of(simulated(now, score)[0])
    assert (verdict.kept.trial == 0, words in verdict.sentence) == (defaults_kept, True)


@pytest.mark.parametrize("interrupted_at", [300, 1000])
def test_a_resume_keeps_every_score_and_repeats_no_trial(now, tmp_path, interrupted_at):
    before, _ = simulated(now, likes_a_high_gamma, until=interrupted_at)
    before.write(tmp_path)
    after, subject = simulated(now, likes_a_high_gamma, record=Record.read(tmp_path))
    for earlier, later in zip(before.trials, after.trials, strict=False):
        assert later.scores[: len(earlier.scores)] == earlier.scores
    assert len({repr(subject.choices(trial.params)) for trial in after.trials}) == len(after.trials)
    assert (now[0] < 1200, "beats the defaults" in Verdict.of(after).sentence) == (True, True)


@pytest.mark.parametrize(
    ("on_new_seeds", "more_minutes", "is_replaced"),
    [(10, 20, False), (70, 20, False), (200, 20, True), (200, 0.2, False)],
)
def test_a_confirmed_winner_stays_until_another_is_confirmed_to_beat_it(
    now, tmp_path, on_new_seeds, more_minutes, is_replaced
):
    """The defaults score 50 and the winner about 99. Every later trial leads, with 1000 on its first seed."""
    before, subject = simulated(now, likes_a_high_gamma)
    first = Verdict.of(before)
    first.enter_in(before)
    before.write(tmp_path)

    def score(choices, run):
        if run.trial < len(before.trials):
            return likes_a_high_gamma(choices, run)
        return 1000 if run.new_seed is None else on_new_seeds

    minutes = 20 + more_minutes
    after, _ = simulated(now, score, minutes=minutes, record=_earlier_record(tmp_path, subject, minutes))
    verdict = Verdict.of(after)
    assert first.kept.trial > 0
    if is_replaced:
        assert verdict.kept.trial >= len(before.trials)
        assert f"beats trial {first.kept.trial}: return 200 against" in verdict.sentence
    else:
        assert (verdict.kept.trial, verdict.winner.trial) == (first.kept.trial, first.kept.trial)
        assert verdict.sentence.startswith(first.sentence)


@pytest.mark.parametrize(
    ("score", "lower_is_better", "words"),
    [
        (-63, False, "Trial 1 scored no better than the defaults on one seed, with return -63 against -32"),
        (-5, False, "Trial 1 led the defaults on one seed, with return -5 against -32, but could not be confirmed"),
        (-63, True, "Trial 1 led the defaults"),
    ],
)
def test_without_time_for_new_seeds_the_verdict_says_which_was_ahead(score, lower_is_better, words):
    trials = [Run(trial=number, state="finished", scores=[each] * 3) for number, each in enumerate((-32, score))]
    record = Record(
        subject={}, seed=0, minutes=1, trial_s=1, metric="return", lower_is_better=lower_is_better, trials=trials
    )
    verdict = Verdict.of(record)
    assert (verdict.kept.trial, verdict.sentence.startswith(words)) == (0, True), verdict.sentence


def test_a_budget_that_the_start_has_used_up_says_how_much_is_needed(now):
    now[0] = 20
    with pytest.raises(ConfigError, match=r"--minutes 0.5 is too little here: starting took 20 s.* at least 1\."):
        trial_seconds(Clock(0.5, 0, 0), 2, has_stop=False)
