"""Recording chosen episodes in the runner. A failure costs that one video and is reported, never raised."""

import logging
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ray_rl.core import heartbeat
from ray_rl.core.errors import VideoError, summary
from ray_rl.video.encoder import VideoEncoder
from ray_rl.video.frames import Renderer

CHUNK_BYTES = 4 << 20


class RecordedFile(NamedTuple):
    key: int  # by which the recorder is asked for it
    size: int


@dataclass(frozen=True)
class RecordedVideo:
    """A finished video that is still on the recording node."""

    video: RecordedFile
    label: str
    frames: int
    episode_return: float
    weights_iteration: int
    game: dict[str, Any] = field(default_factory=dict)  # the "opponent" and the "outcome", or the "winners"
    number: int = 0  # of the episode
    trace: RecordedFile | None = None

    @property
    def files(self) -> list[RecordedFile]:
        return [self.video, self.trace] if self.trace else [self.video]

    @property
    def keys(self) -> list[int]:
        return [file.key for file in self.files]


@dataclass
class Recordings:
    """What a recorder has to report: finished clips, and log messages with their levels."""

    clips: list[RecordedVideo] = field(default_factory=list)
    notices: list[tuple[int, str]] = field(default_factory=list)


@dataclass
class _Recording:
    key: int
    label: str
    weights_iteration: int
    caption: str | None
    number: int
    encoder: VideoEncoder | None = None
    all_black: bool = True


class Recorder:
    """A runner's video recorder. For an env's index, call `begin`, then `capture` after each step, then `end`."""

    def __init__(self, renderer: Renderer, fps: float) -> None:
        self._renderer = renderer
        self._env_name = renderer.env_name
        self.fps = fps
        self._keys = count()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._recordings = Recordings()
        self.active: dict[int, _Recording] = {}

    def check(self, index: int) -> None:
        """Render once, so that an env that cannot render is reported at start-up."""
        with self._guard(index):
            self._frame(index)

    def begin(
        self, index: int, label: str, weights_iteration: int, caption: str | None = None, number: int = 0
    ) -> None:
        self.active[index] = _Recording(next(self._keys), label, weights_iteration, caption, number)
        self.capture(index)

    def capture(self, index: int) -> None:
        recording = self.active[index]
        with self._guard(index):
            frame = self._frame(index)
            recording.all_black = recording.all_black and not frame.any()
            if recording.encoder is None:
                recording.encoder = VideoEncoder(self._path(recording.key), self.fps, recording.caption)
            recording.encoder.add(frame)

    def end(
        self, index: int, episode_return: float, game: dict[str, Any] | None = None, trace: bytes | None = None
    ) -> None:
        recording = self.active.get(index)
        if recording is None or recording.encoder is None:
            return
        with self._guard(index):
            recording.encoder.finish()
            clip = RecordedVideo(
                video=RecordedFile(recording.key, self._path(recording.key).stat().st_size),
                label=recording.label,
                frames=recording.encoder.frames,
                episode_return=episode_return,
                weights_iteration=recording.weights_iteration,
                game=game or {},
                number=recording.number,
                trace=self._keep(trace) if trace else None,
            )
            del self.active[index]
            self._recordings.clips.append(clip)
            if recording.all_black:
                self.notify(logging.WARNING, f"Every frame that {self._env_name} rendered was black.")

    def keep_only(self, numbers: Collection[int]) -> None:
        """Drop the finished videos of all other episodes."""
        clips = self._recordings.clips
        self._recordings.clips = []
        for clip in clips:
            if clip.number in numbers:
                self._recordings.clips.append(clip)
            else:
                self.discard(*clip.keys)

    def notify(self, level: int, message: str) -> None:
        """Queue a message for the driver to log."""
        if (level, message) not in self._recordings.notices:
            self._recordings.notices.append((level, message))

    def collect(self) -> Recordings:
        recordings = self._recordings
        self._recordings = Recordings()
        return recordings

    def read(self, key: int, offset: int) -> bytes:
        try:
            with self._path(key).open("rb") as file:
                file.seek(offset)
                return file.read(CHUNK_BYTES)
        except OSError as error:
            raise VideoError(f"it cannot be read where it was recorded: {error.strerror}") from None

    def discard(self, *keys: int) -> None:
        if self._scratch:
            for key in keys:
                self._path(key).unlink(missing_ok=True)

    def close(self) -> None:
        for index in list(self.active):
            self.drop(index)
        if self._scratch:
            self._scratch.cleanup()

    def _keep(self, content: bytes) -> RecordedFile:
        key = next(self._keys)
        self._path(key).write_bytes(content)
        return RecordedFile(key, len(content))

    def _frame(self, index: int) -> np.ndarray:
        return self._renderer.as_rgb(self._renderer.render(index))

    def _path(self, key: int) -> Path:
        self._scratch = self._scratch or tempfile.TemporaryDirectory(
            prefix="ray_rl_video_", dir=heartbeat.folder, ignore_cleanup_errors=True
        )
        return Path(self._scratch.name, str(key))

    def drop(self, index: int) -> None:
        if recording := self.active.pop(index, None):
            if recording.encoder:
                recording.encoder.abandon()
            self.discard(recording.key)

    @contextmanager
    def _guard(self, index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            problem = str(error)
            if not isinstance(error, VideoError):
                problem = f"encoding {self._env_name} failed with {summary(error)}"
            self.notify(logging.ERROR, f"VideoError: {problem}")
            self.drop(index)
