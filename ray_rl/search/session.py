"""One command of a search, from taking its folder to saying what it found."""

import shlex
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ray_rl.cluster.connection import connect
from ray_rl.config import code
from ray_rl.config.secrets import hide
from ray_rl.core import signals
from ray_rl.core.costs import costs_in_words
from ray_rl.core.errors import CheckpointError, ConfigError, RayRLError
from ray_rl.search import leaving
from ray_rl.search.budget import Clock, trial_seconds
from ray_rl.search.record import DEFAULTS, RECORD, Record, Run
from ray_rl.search.schedule import Schedule
from ray_rl.search.study import Study
from ray_rl.search.subject import Subject
from ray_rl.search.trials import count_slots, run_schedule
from ray_rl.search.verdict import Verdict, finished_runs, in_words, mean_costs, metric_in_words
from ray_rl.storage import runs as folders
from ray_rl.storage.ownership import FolderLock
from ray_rl.storage.paths import path_to_write

_FAILURES_TOLD = 3
_LEAST_TO_GO_ON_S = 10.0  # in less, Ray and a run would only just have started
_ZERO_SUM = (
    "The score is the sum of all agents' returns. If one's gain is another's loss, every trial will score 0: search "
    "with self_play or a checkpoint_score_attribute."
)


def search(subject: Subject, minutes: float, *, resume: bool, began: float, say: Callable[[str], None]) -> Path:
    """Returns the search's folder. `began` is when the command did, by `time.monotonic`."""
    root = _root(subject, resume=resume)
    if resume and not (root / RECORD).exists():
        raise CheckpointError(f"there is no search to resume in {root}.")
    if not resume and root.is_dir():
        _refuse_taken(root)
    lock = FolderLock(root)
    try:
        earlier = _earlier_record(root, subject, minutes) if resume else None
        clock = Clock(minutes, earlier.spent_s if earlier else 0.0, began)
        _Session(root, subject, clock, say).run(earlier)
    finally:
        lock.release()
        if not subject.plan.settings.run_dir:
            with suppress(OSError):
                root.rmdir()  # only if the search was refused before it wrote anything
    return root


class _Session:
    def __init__(self, root: Path, subject: Subject, clock: Clock, say: Callable[[str], None]) -> None:
        self._root = root
        self._subject = subject
        self._clock = clock
        self._say = say
        self._failures_told: set[str] = set()

    def run(self, earlier: Record | None) -> None:
        if earlier and self._clock.left_s(len(earlier.runs)) < _LEAST_TO_GO_ON_S:
            self._record = earlier
        else:
            self._run_trials(earlier)
        with signals.held():
            self._conclude()

    def _run_trials(self, earlier: Record | None) -> None:
        connect()
        slots = count_slots(self._subject)
        self._record = earlier or self._new_record(slots)
        record = self._record
        self._save()
        (self._root / leaving.CHECKPOINTS).mkdir(exist_ok=True)  # so that no run takes the folder
        self._say_start(slots, resumed=bool(earlier))
        study = Study(self._subject, record)
        schedule = Schedule(record, study, self._clock, slots, on_end=self._on_end, on_winner=self._on_winner)
        try:
            run_schedule(self._subject, schedule, self._root, every_second=self._save)
        except KeyboardInterrupt:
            again = f"--resume run_dir={shlex.quote(str(self._root))}"
            self._say(f"Interrupted. Every trial is saved. To go on, add to the same command: {again}")
            raise
        finally:
            with signals.held():
                self._save()

    def _new_record(self, slots: int) -> Record:
        settings = self._subject.plan.settings
        return Record(
            subject=self._subject.described(),
            seed=self._subject.plan.training.seed,
            minutes=self._clock.minutes,
            trial_s=trial_seconds(self._clock, slots, has_stop=bool(settings.stop)),
            lower_is_better=settings.checkpoint_score_order == "min",
        )

    def _save(self) -> None:
        self._record.spent_s = self._clock.spent_s()
        self._record.write(self._root)

    def _say_start(self, slots: int, *, resumed: bool) -> None:
        record = self._record
        names = ", ".join(dimension.name for dimension in self._subject.dimensions)
        self._say(f"Searching {leaving.title(self._subject)} for {record.minutes:g} minutes, in {self._root}: {names}.")
        length = "until stop, or for at most" if self._subject.plan.settings.stop else "for"
        self._say(f"Trials run {slots} at a time, and train {length} {record.trial_s:g} s.")
        if resumed:
            self._say_timed(f"Resumed, with {len(record.trials)} trials begun.")

    def _say_timed(self, text: str) -> None:
        minutes, seconds = divmod(round(self._clock.spent_s()), 60)
        self._say(f"{minutes:3d}:{seconds:02d}  {text}")

    def _on_end(self, run: Run) -> None:
        """Only the defaults, each new leader and the first causes of failure are told."""
        record = self._record
        self._save()
        self._drop_checkpoints(keeping=run)
        if run.state == "failed":
            if run.reason not in self._failures_told and len(self._failures_told) < _FAILURES_TOLD:
                self._failures_told.add(run.reason)
                self._say_timed(f"{run.name} failed: {run.reason}")
        elif run.new_seed is None and run.state == "finished" and run.score is not None:
            if run.trial == DEFAULTS:
                self._say_timed(f"The defaults score {in_words(run.score)} in {metric_in_words(record)}{_costs(run)}.")
                if run.score == 0 and self._may_sum_to_zero():
                    self._say(_ZERO_SUM)
            elif run is record.ranked(record.trials)[0]:
                self._say_timed(
                    f"Trial {run.trial} leads with {in_words(run.score)}{_costs(run)}: {self._choices(run)}"
                )

    def _may_sum_to_zero(self) -> bool:
        plan = self._subject.plan
        scorer = self._subject.scorer
        return plan.multi_agent and not (scorer.key or scorer.self_play) and len(scorer.trained) == len(plan.policies)

    def _on_winner(self, winner: Run) -> None:
        count = len(self._record.trials)
        self._say_timed(f"Of {count} trials, {winner.trial} is tried on new seeds: {self._choices(winner)}")

    def _choices(self, trial: Run) -> str:
        choices = leaving.shown_choices(self._subject, trial)
        return " ".join(f"{name}={value}".replace(" ", "") for name, value in choices.items())

    def _drop_checkpoints(self, keeping: Run | None = None) -> None:
        """Those of beaten trials, whose replays could fill the disk. One that is still closing waits for next time."""
        record = self._record
        leader = record.leader()
        for trial in record.trials[DEFAULTS + 1 :]:
            folder = self._root / trial.name
            is_beaten = trial.state != "running" and trial is not leader and trial.trial != record.winner
            if is_beaten and trial is not keeping and (folder / leaving.CHECKPOINTS).exists():
                with suppress(ConfigError):
                    lock = FolderLock(folder)
                    shutil.rmtree(folder / leaving.CHECKPOINTS, ignore_errors=True)
                    lock.release()

    def _conclude(self) -> None:
        root = self._root
        subject = self._subject
        record = self._record
        self._drop_checkpoints()
        verdict = Verdict.of(record)
        if verdict is None:
            problem = _why_no_result(root, record)
            leaving.write_page(root, subject, record, problem, "", [])
            raise RayRLError(problem)
        verdict.enter_in(record)
        self._save()
        text, secrets = leaving.write_best_settings(root, subject, record, verdict.kept)
        leaving.write_policy(root, subject, record, verdict.kept)
        notes = self._notes(verdict, secrets)
        page = leaving.write_page(root, subject, record, verdict, text, notes)
        self._save()
        for line in (verdict.sentence, *notes, f"Page: {page}"):
            self._say(line)

    def _notes(self, verdict: Verdict, secrets: list[str]) -> list[str]:
        record = self._record
        notes = []
        if costs := mean_costs(finished_runs(record, verdict.kept)):
            notes.append(f"With the settings that are kept, {costs_in_words(costs)}.")
        if failed := sum(trial.state == "failed" for trial in record.trials):
            notes.append(f"{failed} of the {len(record.trials)} trials failed.")
        if self._subject.plan.settings.stop and not all(run.met_stop for run in finished_runs(record, verdict.kept)):
            notes.append(
                f"Runs were ended after {record.trial_s:g} s, before they met stop, so this holds for runs of that "
                "length. A new search with more --minutes has longer ones."
            )
        if self._subject.scorer.by_held_out_loss:
            notes.append("Without an env there are no fresh episodes: every run was scored on the held-out ones.")
        if secrets:
            notes.append(f"{leaving.BEST_SETTINGS} leaves out secrets. Give them again: {', '.join(secrets)}.")
        return notes


def _costs(run: Run) -> str:
    return f", and {costs_in_words(run.costs)}" if run.costs else ""


def _root(subject: Subject, *, resume: bool) -> Path:
    settings = subject.plan.settings
    if not settings.run_dir:
        if resume:
            raise ConfigError("to resume a search, give its folder as run_dir.")
        name = folders.dated(f"search-{code.label(settings.algorithm)}", code.label(settings.env or "dataset"))
        return Path(str(folders.unused(name)))
    root = path_to_write(settings.run_dir)
    if not isinstance(root, Path):
        raise ConfigError(
            f"a search reads its trials' folders and writes a page, so it needs a folder and not {hide(str(root))}. On "
            "a cluster, give one that all nodes share.",
            "run_dir",
        )
    return root


def _refuse_taken(root: Path) -> None:
    if (root / RECORD).exists():
        raise ConfigError(f"{root} holds a search. Go on with it using --resume, or choose another run_dir.", "run_dir")
    if held := sorted(path.name for path in root.iterdir() if not path.name.startswith(".")):
        raise ConfigError(f"{root} already holds {held[0]}. Give the search a new or empty run_dir.", "run_dir")


def _earlier_record(root: Path, subject: Subject, minutes: float) -> Record:
    """With more minutes than it had, a search that has chosen its winner looks for a better one."""
    record = Record.read(root)
    now = subject.described()
    if changed := [name for name in now | record.subject if now.get(name) != record.subject.get(name)]:
        raise ConfigError(
            f"{changed[0]} is not as it was when the search in {root} began, so new trials could not be compared with "
            "its own. Give the same settings, or start a new search in another run_dir.",
            changed[0],
        )
    if minutes > record.minutes:
        record.winner = None
    record.minutes = minutes
    return record


def _why_no_result(root: Path, record: Record) -> str:
    failed = [run for run in record.runs if run.state == "failed"]
    if failed and len(failed) >= sum(run.state == "running" for run in record.runs):
        count = f"{len(failed)} of its {len(record.runs)} runs"
        return f"The search has no result, since {count} failed. In {failed[0].name}: {failed[0].reason}"
    when = f"when the {record.minutes:g} minutes were up"
    if not any((root / run.name).exists() for run in record.runs):
        return (
            f"No trial's process had started {when}. A busy machine is slow to start one, and a full cluster waits for "
            "room. Resume with more --minutes."
        )
    if not any(run.steps for run in record.runs):
        return f"The trials were still starting, or in their first iteration, {when}. Resume with more --minutes."
    return f"The defaults' trial did not end in {record.minutes:g} minutes. Resume with more --minutes."
