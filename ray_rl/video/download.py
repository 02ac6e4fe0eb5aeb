"""Moving finished videos and their traces to the driver in chunks. No shared disk is assumed, and no partial file is
left.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from ray_rl.core import VideoResult
from ray_rl.core.errors import VideoError, WorkerLost, summary
from ray_rl.video.recorder import RecordedVideo, Recordings
from ray_rl.video.trace_sheet import TRACE, TRACE_SHEET, sheet_of

logger = logging.getLogger(__name__)

Ask = Callable[..., Any]  # calls (method, *arguments) on the runner that recorded the video


@dataclass(frozen=True)
class Download:
    """A video that has left its runner, but may yet lose to another. Its files wait in a temporary folder."""

    clip: RecordedVideo
    node_id: str
    folder: "tempfile.TemporaryDirectory[str]"

    def file(self, key: int) -> Path:
        return Path(self.folder.name, str(key))


class VideoDownloader:
    """Saves runners' videos in `folder`. `elsewhere` names the run's videos that are stored only remotely.

    A page that is opened from a disk cannot read JSON, so `for_page` also saves each trace as a style sheet.
    """

    def __init__(self, folder: Path, elsewhere: Collection[str] = (), *, for_page: bool = False) -> None:
        self.folder = folder
        self._elsewhere = elsewhere
        self._for_page = for_page
        self.problems: list[str] = []  # each is logged once

    def receive(self, recordings: Recordings, ask: Ask, node_id: str) -> list[VideoResult]:
        """Fetch and save the clips, and describe those that arrived."""
        saved = [self.save(download) for download in self.fetch(recordings, ask, node_id)]
        return [video for video in saved if video]

    def fetch(
        self, recordings: Recordings, ask: Ask, node_id: str, wanted: Collection[int] | None = None
    ) -> Iterator[Download]:
        """The clips, or those of the `wanted` episodes. The runner keeps none. What went wrong is logged."""
        for level, message in recordings.notices:
            self._log(level, message)
        for place, clip in enumerate(recordings.clips):
            try:
                if wanted is None or clip.number in wanted:
                    with self._only_logging():
                        yield _download(clip, node_id, ask)
                ask("discard_video", *clip.keys)
            except WorkerLost:
                for lost in recordings.clips[place:]:
                    self._log(logging.WARNING, f"The video {lost.label} was lost with its actor.")
                return

    def save(self, download: Download) -> VideoResult | None:
        clip = download.clip
        with download.folder, self._only_logging():
            path = self._write(download)
            video = VideoResult(
                path=str(path),
                node_id=download.node_id,
                episode_return=clip.episode_return,
                frames=clip.frames,
                weights_iteration=clip.weights_iteration,
                selected="first",
            )
            if clip.trace:
                video["trace"] = str(path.with_suffix(TRACE))
            return cast(VideoResult, {**video, **clip.game})
        return None

    def _write(self, download: Download) -> Path:
        """Under a name that no other video has. The file appears only once it and its trace are complete."""
        self.folder.mkdir(parents=True, exist_ok=True)
        label = download.clip.label
        path = self.folder / f"{label}.mp4"
        attempt = 1
        while not self._write_as(path, download):
            attempt += 1
            path = self.folder / f"{label}_{attempt}.mp4"
        return path

    def _write_as(self, path: Path, download: Download) -> bool:
        """Returns False, and writes nothing, if the name is taken."""
        trace = path.with_suffix(TRACE)
        sheet = path.with_suffix(TRACE_SHEET)
        partial = path.with_name(f".{path.name}.part")
        try:
            file = partial.open("xb")  # claims the name against other runs that share the folder
        except FileExistsError:
            return False
        unfinished = [partial]
        try:
            with file:
                if any(map(os.path.lexists, (path, trace, sheet))) or path.name in self._elsewhere:
                    return False
                with download.file(download.clip.video.key).open("rb") as source:
                    shutil.copyfileobj(source, file)
            if download.clip.trace:
                unfinished += [trace, sheet]
                text = download.file(download.clip.trace.key).read_bytes()
                trace.write_bytes(text)
                if self._for_page:
                    sheet.write_bytes(sheet_of(text))
            partial.rename(path)
            unfinished = []
        finally:
            for left in unfinished:
                left.unlink(missing_ok=True)
        return True

    @contextmanager
    def _only_logging(self) -> Iterator[None]:
        try:
            yield
        except (OSError, VideoError) as error:
            self._log(logging.ERROR, f"VideoError: cannot write a video to {self.folder}. {summary(error)}")

    def _log(self, level: int, message: str) -> None:
        if message not in self.problems:
            self.problems.append(message)
            logger.log(level, message)


def _download(clip: RecordedVideo, node_id: str, ask: Ask) -> Download:
    download = Download(clip, node_id, tempfile.TemporaryDirectory(prefix="ray_rl_video_"))
    try:
        for key, size in clip.files:
            with download.file(key).open("wb") as file:
                while file.tell() < size:
                    if not file.write(ask("read_video", key, file.tell())):
                        raise VideoError(f"only {file.tell()} of {size} bytes came")
    except BaseException:
        download.folder.cleanup()
        raise
    return download
