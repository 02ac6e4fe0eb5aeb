"""Moving finished videos to the driver in chunks. No shared disk is assumed, and no partial file is left."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from ray_rl.core.errors import VideoError, WorkerLost, summary
from ray_rl.video.recorder import RecordedVideo, Recordings

logger = logging.getLogger(__name__)

Ask = Callable[..., Any]  # (method, *arguments) on the worker that recorded


class VideoDownloader:
    """`elsewhere` has the names of videos that the run has, but that are not in this folder."""

    def __init__(self, folder: Path, elsewhere: Collection[str] = ()) -> None:
        self.folder, self._elsewhere = folder, elsewhere
        self._said: set[str] = set()

    def receive(self, recordings: Recordings, ask: Ask, node_id: str) -> list[dict[str, Any]]:
        """Fetch the clips and describe those that arrived. What went wrong is logged, each message once."""
        videos = []
        notices = list(recordings.notices)
        try:
            for clip in recordings.clips:
                try:
                    path = self._fetch(clip, ask)
                except (OSError, VideoError) as error:
                    problem = f"VideoError: cannot write a video to {self.folder}. {summary(error)}"
                    notices.append((logging.ERROR, problem))
                else:
                    facts = {key: getattr(clip, key) for key in ("episode_return", "frames", "weights_iteration")}
                    videos.append({"path": str(path), "node_id": node_id, **facts})
                ask("discard_video", clip.key)
        except WorkerLost:
            missing = recordings.clips[len(videos) :]
            notices += [(logging.WARNING, f"The video {clip.label} was lost with its actor.") for clip in missing]
        for level, message in notices:
            if message not in self._said:
                self._said.add(message)
                logger.log(level, message)
        return videos

    def _fetch(self, clip: RecordedVideo, ask: Ask) -> Path:
        with self._new_file(clip.label) as (file, path):
            while file.tell() < clip.size:
                chunk = ask("read_video", clip.key, file.tell())
                if not chunk:
                    raise VideoError(f"only {file.tell()} of {clip.size} bytes came")
                file.write(chunk)
        return path

    @contextmanager
    def _new_file(self, label: str) -> Iterator[tuple[BinaryIO, Path]]:
        """A file under a name that no video has, which appears only once it is whole."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for attempt in count(1):
            path = self.folder / (f"{label}.mp4" if attempt == 1 else f"{label}_{attempt}.mp4")
            partial = path.with_name(f".{path.name}.part")
            try:
                file = partial.open("xb")  # claims the name against other runs that share the folder
            except FileExistsError:
                continue
            try:
                with file:
                    if path.exists() or path.name in self._elsewhere:
                        continue
                    yield file, path
                partial.rename(path)
                return
            finally:
                partial.unlink(missing_ok=True)
