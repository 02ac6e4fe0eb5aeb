"""One HTML page for one run or several. It opens from disk, with the charting library beside it."""

import logging
import os
import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.report import library
from ray_rl.report.history import Point
from ray_rl.report.shown_run import StoredRun, locator, named, runs_under
from ray_rl.report.videos import RunVideos
from ray_rl.storage.files import write_atomically
from ray_rl.storage.runs import RUN_FILE
from ray_rl.video.trace_sheet import TRACE, TRACE_SHEET, sheet_of

logger = logging.getLogger(__name__)

PAGE = "index.html"
_MARK = b'<meta name="generator" content="ray_rl">'
_CONTENT = re.compile(rb'(<title>|<script id="data" type="application/json">)[^<]*')
_SCRIPTS = ("dom", "runs", "charts", "trace", "player", "comparison", "page")
_SHEETS = "traces"


def render(title: str, runs: Sequence[dict[str, Any]], *, live: bool = False) -> bytes:
    """Each run is `StoredRun.shown`, with its "name", its "status" and the address of any "page" of its own."""
    return _template().render(title=title, runs=runs, library=library.name(), live=live).encode(errors="replace")


def write_page(path: Path, title: str, runs: Sequence[dict[str, Any]]) -> None:
    if path.exists() and not _is_ours(path):
        raise ConfigError(f"{path} is not a page of ray_rl's, so it is left as it is.")
    path.parent.mkdir(parents=True, exist_ok=True)
    library.provide(path.parent)
    write_atomically(path, render(title, runs), durable=False)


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
            shown = run.shown(disk_locator(run.videos(), page.parent), len(folders))
            runs.append(shown | {"name": name} | _standing(run, page))
        write_page(page, title, runs)
    except OSError as error:
        raise ConfigError(f"cannot make {page}: {error.strerror} ({error.filename}).") from None
    return page


def _page_path(places: Sequence[str], out: str | None) -> Path:
    default = Path(places[0], PAGE) if len(places) == 1 else "report.html"
    page = Path(out or default).expanduser().absolute()
    return page / PAGE if page.is_dir() else page


def _standing(run: StoredRun, page: Path) -> dict[str, Any]:
    """The run's status, and how this page stands to the run's own."""
    status = run.status()
    own_page = run.folder / PAGE
    is_current = "expires" in status and status["state"] != "killed" and _has_unedited_page(run.folder)
    return {
        "status": status,
        "page": _address(page.parent, own_page) if is_current else None,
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
        return {"url": _address(beside, video), "trace": _address(beside, sheet) if sheet else None}

    return locator(videos, addresses)


def _address(start: Path, file: Path) -> str:
    return quote(os.fsencode(Path(os.path.relpath(file.resolve(), start.resolve())).as_posix()))


def _is_ours(page: Path) -> bool:
    if not page.is_file():
        return False
    with page.open("rb") as file:
        return _MARK in file.read(1000)


def _has_unedited_page(folder: Path) -> bool:
    """Whether the folder's page is the one that `render` makes, apart from its title and its data."""
    if not (_is_ours(folder / PAGE) and library.is_in(folder)):
        return False
    return _CONTENT.sub(rb"\1", (folder / PAGE).read_bytes()) == _CONTENT.sub(rb"\1", render("", []))


@cache
def _template() -> jinja2.Template:
    """The page's policy names its script by hash, so a browser runs no other that is put into it."""
    assets = Path(__file__).with_name("assets")
    parts = [(assets / f"{name}.js").read_text("utf-8") for name in _SCRIPTS]
    script = "\n".join(['"use strict";', *parts])
    digest = b64encode(sha256(script.encode()).digest()).decode()
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "assets"), autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("page.html", globals={"script": script, "digest": digest})
