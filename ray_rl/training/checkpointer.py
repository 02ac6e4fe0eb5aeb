"""When a run's checkpoints are written, and what goes into them."""

import atexit
import logging
import os
import shutil
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray_rl.config import secrets, stored
from ray_rl.core import Episode, Result, signals
from ray_rl.core.errors import CheckpointError, RayRLError
from ray_rl.core.machine import in_words
from ray_rl.pipeline.iteration import Progress
from ray_rl.storage.checkpoint import LATEST, Checkpoint, ReplayWriter
from ray_rl.storage.paths import AnyPath, RemotePath
from ray_rl.storage.replay_files import Destination, StoredChunk
from ray_rl.storage.run_folder import RunFolder
from ray_rl.training.best.keeper import BestCheckpoint
from ray_rl.training.league import League
from ray_rl.training.plan import Plan
from ray_rl.training.results import training_costs
from ray_rl.training.workers import Workers

logger = logging.getLogger(__name__)

_INTERVAL_S = 60.0  # the most training that a kill undoes, unless one iteration takes longer
_SLOW_FOR_TUNE_S = 5.0  # Tune kills a trial that has not stopped within 10 s, so an iteration this long is saved
_REPLAY_SHARE = 0.03  # of the run's time. While the replay's writes have taken more, checkpoints leave out new steps
_REPLAY_ALLOWANCE_S = 1.0  # on top of that share, so that a small replay is in every checkpoint
_SPARE_BYTES = 1 << 30  # that the replay leaves free on a disk, or a tenth of what was free if that is less
_SPARE_CHECKPOINTS = 4  # it also leaves room for the latest and the best, and for the two that replace them


class Checkpointer:
    """It keeps the last whole iteration in memory, so that it can be saved whatever becomes of the workers."""

    def __init__(
        self,
        plan: Plan,
        workers: Workers,
        folder: RunFolder,
        progress: Progress,
        league: League | None,
        *,
        restored: bool,
        in_trial: bool,
    ) -> None:
        self._plan = plan
        self._workers = workers
        self._folder = folder
        self._league = league
        self._in_trial = in_trial
        self._settings = stored.to_json(plan.settings.as_dict())
        self._limits = plan.settings.cost_limits
        self._secrets = secrets.values_in(plan.settings.as_dict())
        self._agents = stored.to_json(plan.agents)
        self._last = self.snapshot(progress)
        if league and not league.pool:
            self._last = league.after(self._last)
        self.keeper = BestCheckpoint(plan, folder, self._last)
        self._unwritten = restored
        self._began = time.monotonic()
        self._written_at = self._began
        self._iteration_ended_at = self._began

        self._replay = workers.replay if plan.pipeline.store.is_checkpointed else None
        self._replay_behind = False  # the latest checkpoint lacks its newest steps
        self._replay_s = 0.0  # spent on writing it
        self._short_of_room: set[AnyPath] = set()  # the places that the user has been told of
        self._free_bytes = shutil.disk_usage(folder.path).free
        self._announce_size()
        atexit.register(_save_if_open, weakref.ref(self), os.getpid())

    @property
    def last(self) -> Checkpoint:
        """The last whole iteration, with any change that the user has made since."""
        return self._last

    def snapshot(self, progress: Progress) -> Checkpoint:
        """The run as it is now, in memory."""
        snapshot = Checkpoint(
            settings=self._settings,
            progress=progress.to_json(self._plan.settings.metrics_num_episodes_for_smoothing),
            policies=self._workers.policy_states(progress),
            agents=self._agents,
            dataset=self._plan.dataset.fingerprint if self._plan.dataset else None,
            parameter_noise=self._workers.parameter_noise.to_json(),
            cost_limits=self._limits,
            costs=training_costs(progress.recent, self._limits),
        )
        snapshot = _without_secrets(snapshot, self._secrets)
        return self._league.added_to(snapshot) if self._league else snapshot

    def with_counters(self, snapshot: Checkpoint, counters: dict[str, Any]) -> Checkpoint:
        """The snapshot, with later values for some fields of its `Progress`."""
        return _without_secrets(replace(snapshot, progress=snapshot.progress | counters), self._secrets)

    def offer_latest(self, snapshot: Checkpoint) -> None:
        self._last = snapshot
        self._unwritten = True

    def after_iteration(self, snapshot: Checkpoint, result: Result, episodes: Sequence[Episode]) -> None:
        """Write the checkpoints that are due: by their count, or because the next iteration would end too late."""
        self.keeper.after_iteration(snapshot, result, episodes)
        self.keeper.update(self._last)
        now = time.monotonic()
        freq = self._plan.settings.checkpoint_freq
        iteration_s = now - self._iteration_ended_at
        counted = freq and snapshot.iteration % freq == 0
        too_late = now + iteration_s - self._written_at > _INTERVAL_S
        may_be_killed = self._in_trial and iteration_s > _SLOW_FOR_TUNE_S
        if result["done"]:
            self.write_latest()
        elif counted or too_late or may_be_killed:
            affordable = self._replay_s <= _REPLAY_ALLOWANCE_S + _REPLAY_SHARE * (now - self._began)
            self._write(new_steps=affordable)
        self._iteration_ended_at = time.monotonic()

    def write_latest(self) -> None:
        """Save all that is unsaved. The weights go first, since the process may be about to be killed."""
        with signals.held():
            if self._unwritten:
                self._write(new_steps=False)
            if self._replay_behind:
                self._write(new_steps=True)

    def save(self, progress: Progress, to: AnyPath | None) -> AnyPath:
        """Write a checkpoint, and bring the run's own folder up to date. A copy elsewhere does not need that."""
        self.offer_latest(self.snapshot(progress))
        if self._replay:  # so that the two checkpoints share its new files
            with suppress(CheckpointError):  # it is tried again below
                self._write(new_steps=True)
        with signals.held():
            path = self._folder.save(self._last, to, self._current_replay)
        self._tell_of_shortage(to or self._folder.path)
        try:
            self.write_latest()
            self._folder.flush()
        except CheckpointError as error:
            if path != to:
                raise
            logger.warning("The checkpoint is in %s, but the run's own folder is behind: %s", path, error)
        return path

    def save_after_close(self, to: AnyPath | None) -> AnyPath:
        """The replay's files are those of the run's latest checkpoint, which closing brought up to date."""

        def replay(folder: Path) -> list[StoredChunk]:
            if not self._replay:
                return []
            self._replay.stored.moved_to(self._folder.location / LATEST)
            chunks = self._stored_replay(folder)
            if len(chunks) < len(self._replay.stored.chunks):
                logger.warning("This checkpoint lacks some of the replay, which is gone from the run or has no room.")
            return chunks

        return self._folder.save(self._last, to, replay)

    def save_unclosed(self) -> None:
        """For a script that ends without `close`."""
        if self._folder.closed or not self._folder.path.exists():
            return
        if self._unwritten or self._replay_behind:
            with suppress(RuntimeError):  # no upload can be handed to a thread any more, so `flush` makes it
                self._write(new_steps=True)
        self._folder.flush()

    def _write(self, *, new_steps: bool) -> None:
        """Write the latest checkpoint. Without `new_steps`, it has the replay of the one before."""
        with signals.held():
            self._write_with(self._current_replay if new_steps else self._stored_replay)
            if new_steps and self._replay and self._replay.stored.shortage:
                self._write_with(self._current_replay)  # into the room that the files of overwritten steps have left
                self._tell_of_shortage(self._folder.path)
            self._replay_behind = bool(self._replay) and not new_steps

    def _write_with(self, replay: ReplayWriter) -> None:
        chunks = self._folder.write_latest(self._last, replay)
        self._unwritten = False
        self._written_at = time.monotonic()
        if self._replay:
            self._replay.stored.checkpointed(chunks, self._replay.env_steps)

    def _tell_of_shortage(self, place: AnyPath) -> None:
        if self._replay and self._replay.stored.shortage and place not in self._short_of_room:
            self._short_of_room.add(place)
            logger.warning(
                "Checkpoints lack the replay's newest steps, since %s The weights are still saved. Free some space, "
                "or set store_buffer_in_checkpoints to false.",
                self._replay.stored.shortage,
            )

    def _current_replay(self, folder: Path) -> list[StoredChunk]:
        began = time.monotonic()
        chunks = self._replay.write(self._destination(folder)) if self._replay else []
        self._replay_s += time.monotonic() - began
        return chunks

    def _stored_replay(self, folder: Path) -> list[StoredChunk]:
        return self._replay.stored.share(self._destination(folder)) if self._replay else []

    def _destination(self, folder: Path) -> Destination:
        kept_in = self._folder.location / LATEST
        if isinstance(kept_in, RemotePath) and folder == self._folder.path / LATEST:
            return Destination(folder, self._reserve(), copied_to=kept_in)
        return Destination(folder, self._reserve())

    def _reserve(self) -> int:
        return min(_SPARE_BYTES, self._free_bytes // 10) + _SPARE_CHECKPOINTS * self._last.nbytes

    def _announce_size(self) -> None:
        if not self._replay:
            return
        full = self._replay.pool.size * sum(spec.capacity * spec.row_bytes for spec in self._replay.specs.values())
        taken = sum(file.stat().st_size for file in (self._folder.path / LATEST).glob("*"))  # by a resumed run
        if full > taken + self._free_bytes - self._reserve():
            logger.warning(
                "The full replay is %s before compression, and the disk of %s has %s free. If it does not fit, "
                "checkpoints will hold only part of it. To save none, set store_buffer_in_checkpoints to false.",
                in_words(full),
                self._folder.path,
                in_words(self._free_bytes),
            )


def _without_secrets(snapshot: Checkpoint, known: set[str]) -> Checkpoint:
    """The secrets of the settings may also be in calls to the envs, callbacks' attributes and policies' parts."""
    if not known:
        return snapshot
    calls = []
    for call in snapshot.progress["env_calls"]:
        calls.append(call | {part: stored.without_known(call[part], known) for part in ("arguments", "keywords")})
    callback_state = {}
    for name, value in snapshot.progress["callback_state"].items():
        if not any(secret in name for secret in known if not secrets.is_plain(secret)):  # as a dict's key
            callback_state[name] = stored.without_known(value, known)
    policies = {}
    for name, state in snapshot.policies.items():
        parts = {key: state.module_spec[key] for key in ("settings", "env_wrappers")}
        parts = stored.without_known(parts, known, users_data=False)
        policies[name] = replace(state, module_spec=state.module_spec | parts)
    progress = snapshot.progress | {"env_calls": calls, "callback_state": callback_state}
    return replace(snapshot, progress=progress, policies=policies)


def _save_if_open(reference: "weakref.ref[Checkpointer]", pid: int) -> None:
    if (checkpointer := reference()) and pid == os.getpid():  # an env may fork
        try:
            checkpointer.save_unclosed()
        except RayRLError as error:
            logger.error("%s", error)
