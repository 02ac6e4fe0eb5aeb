"""The page of one run or of several, as it is written to a disk."""

import logging
import os
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.report import template
from ray_rl.report.shown_run import GivenCheckpoint, StoredRun, locator, named, runs_under
from ray_rl.report.thinning import Point
from ray_rl.report.videos import RunVideos
from ray_rl.storage.files import write_atomically
from ray_rl.storage.runs import RUN_FILE
from ray_rl.video.trace_sheet import TRACE, TRACE_SHEET, sheet_of

logger = logging.getLogger(__name__)

PAGE = "index.html"
_SHEETS = "traces"


def write_page(path: Path, title: str, runs: Sequence[dict[str, Any]]) -> None:
    """Each run is `StoredRun.shown`, with its "name", "status" and "checkpoint", and any "page" of its own."""
    template.write(path, "runs", title, runs)


def report(places: Sequence[str], out: str | None = None) -> Path:
    """The page of these runs, or of the runs in these folders."""
    places = [place for place in places if not Path(place).is_file()] or places  # `sweep/*` takes in an earlier page
    found: list[Path] = []
    for place in places:
        under = runs_under(place)
        if not under:
            raise ConfigError(f"there is no run in {place}: it has no {RUN_FILE}.")
        found += under
    title, folders = named(found)
    page = _page_path(places, out)
    runs = []
    try:
        for name, folder in folders.items():
            try:
                run = StoredRun.read(folder)
            except CheckpointError as error:
                if len(folders) == 1:
                    raise
                logger.warning("%s is left out: %s", name, error)
                continue
            runs.append(shown_on(page, name, run, len(folders)))
        write_page(page, title, runs)
    except OSError as error:
        raise ConfigError(f"cannot make {page}: {error.strerror} ({error.filename}).") from None
    return page


def _page_path(places: Sequence[str], out: str | None) -> Path:
    default = Path(places[0], PAGE) if len(places) == 1 else "report.html"
    page = Path(out or default).expanduser().absolute()
    return page / PAGE if page.is_dir() else page


def shown_on(page: Path, name: str, run: StoredRun, runs: int) -> dict[str, Any]:
    """What a page of so many `runs` is told of this one, and of how that page stands to the run's own."""
    status = run.status()
    own_page = run.folder / PAGE
    is_current = "expires" in status and status["state"] != "killed" and template.is_unedited(own_page, "runs")
    return run.shown(disk_locator(run.videos(), page.parent), runs) | {
        "name": name,
        "checkpoint": GivenCheckpoint(run.folder).shown(),
        "status": status,
        "page": template.address(page.parent, own_page) if is_current else None,
        "snapshot": page.resolve() != own_page,  # which the run will not bring up to date
    }


def disk_locator(videos: RunVideos, beside: Path) -> Callable[[str], Point]:
    """The `locator` for a page in the folder `beside`. It makes there the sheet of any trace that has none."""

    def addresses(video: Path) -> Point:
        sheet = videos.beside(video, TRACE_SHEET)
        if not sheet and (trace := videos.beside(video, TRACE)):
            sheet = beside / _SHEETS / f"{sha256(os.fsencode(trace)).hexdigest()[:24]}{TRACE_SHEET}"
            sheet.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(sheet, sheet_of(trace.read_bytes()), durable=False)
        return {"url": template.address(beside, video), "trace": sheet and template.address(beside, sheet)}

    return locator(videos, addresses)
