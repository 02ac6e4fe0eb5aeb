"""Which files a run's results may name. Nothing else is shown, served or sent, since the results may be anyone's."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ray_rl.config import stored
from ray_rl.storage.links import is_inside

_RECORDED = re.compile(r"\w+_iteration\d+_episode[\d_]+")  # a video's name, as an env runner gives it


class RunVideos:
    """The videos in a run's folder, and those that ray_rl has put in the folders `outside` it that the user records to.

    A folder that is not `whole` has videos that are kept only where it is copied to.
    """

    def __init__(self, folder: Path, outside: Iterable[str] = (), *, whole: bool = True) -> None:
        self.folder = folder
        self.outside = list(outside)
        self._whole = whole

    def find(self, name: str) -> Path | None:
        """Results name videos by absolute paths, and the run's folder may have been moved since."""
        video = self.folder / name
        moved = [self.folder.joinpath(*video.parts[start:]) for start in range(1, len(video.parts))]
        for candidate in (video, *moved):
            if found := self._own_file(candidate, ".mp4"):
                return found
        return None if self._whole else self._left_in_store(video)

    def beside(self, video: Path, suffix: str) -> Path | None:
        """A trace of a video that has been found."""
        if not (self._whole or video.exists()):
            return video.with_suffix(suffix)
        return self._own_file(video.with_suffix(suffix), suffix)

    def _own_file(self, path: Path, suffix: str) -> Path | None:
        if not os.path.isfile(path):
            return None
        file = path.resolve()
        is_recorded = str(file.parent) in self.outside and _RECORDED.fullmatch(file.stem)
        if file.suffix == suffix and (is_recorded or is_inside(file, self.folder)):
            return file
        return None

    def _left_in_store(self, video: Path) -> Path | None:
        """Where a video of this or an earlier working copy of the run would be in this one."""
        for copy in video.parents:
            if copy.parent.name == self.folder.parent.name:
                here = self.folder / video.relative_to(copy)
                return here if is_inside(here, self.folder) and not here.exists() else None
        return None


def folders_outside(run: Path, settings: Mapping[str, Any]) -> list[str]:
    """Those that these stored settings record to. Only the user's own settings may be given."""
    folders = []
    for pool in (settings, settings["evaluation_config"]):
        named = stored.decode(pool.get("record_env"))
        if isinstance(named, str | Path):
            folder = Path(os.path.normpath(run.resolve() / os.path.expanduser(named)))
            if not folder.is_relative_to(run.resolve()):  # a link in the run is not the user's word
                folders.append(os.path.realpath(folder))
    return folders
