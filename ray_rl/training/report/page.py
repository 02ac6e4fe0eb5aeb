"""One HTML page for one run or several. It opens from disk, with the charting library beside it."""

import logging
import os
from collections.abc import Sequence
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.storage.files import write_atomically
from ray_rl.storage.runs import RUN_FILE
from ray_rl.training.report.shown_run import StoredRun, locator, named, runs_under

logger = logging.getLogger(__name__)

PAGE = "index.html"
_MARK = b'<meta name="generator" content="ray_rl">'


def render(title: str, runs: Sequence[dict[str, Any]], *, live: bool = False) -> bytes:
    """Each run is `StoredRun.shown`, with its "name", its "status" and the address of any "page" of its own."""
    return _template().render(title=title, runs=runs, library=library_name(), live=live).encode(errors="replace")


def write_page(path: Path, title: str, runs: Sequence[dict[str, Any]]) -> None:
    if path.exists() and not _is_ours(path):
        raise ConfigError(f"{path} is not a page of ray_rl's, so it is left as it is.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (library := path.with_name(library_name())).exists():
        _provide(library)
    write_atomically(path, render(title, runs), durable=False)


def report(places: Sequence[str], out: str | None = None) -> Path:
    """The page of these runs, or of the runs in these folders."""
    places = [place for place in places if not Path(place).is_file()] or places  # `sweep/*` takes in an earlier page
    found = {place: runs_under(place) for place in places}
    for place in (place for place, folders in found.items() if not folders):
        raise ConfigError(f"there is no run in {place}: it has no {RUN_FILE}.")
    title, folders = named(list(dict.fromkeys(folder for each in found.values() for folder in each)))
    page = Path(out or (Path(places[0], PAGE) if len(places) == 1 else "report.html")).expanduser().absolute()
    page = page / PAGE if page.is_dir() else page
    address, runs = partial(relative_address, page.parent.resolve()), []
    try:
        for name, folder in folders.items():
            try:
                run = StoredRun.read(folder)
            except CheckpointError as error:
                if len(folders) == 1:
                    raise
                logger.warning("%s is left out: %s", name, error)
                continue
            status = run.status()
            current = "expires" in status and status["state"] != "killed" and _is_ours(folder / PAGE)
            facts: dict[str, Any] = {
                "name": name,
                "status": status,
                "page": address(folder / PAGE) if current else None,
            }
            facts["snapshot"] = page.resolve() != folder / PAGE  # which the run will not bring up to date
            runs.append(run.shown(locator(folder, address), len(folders)) | facts)
        write_page(page, title, runs)
    except OSError as error:
        raise ConfigError(f"cannot make {page}: {error.strerror} ({error.filename}).") from None
    return page


def relative_address(start: Path, file: Path) -> str:
    return quote(os.fsencode(Path(os.path.relpath(file.resolve(), start)).as_posix()))


@cache
def library_name() -> str:
    return f"plotly-{version('plotly')}.min.js"


def library_source() -> Path:
    package = find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).parent / "package_data" / "plotly.min.js"


def _is_ours(page: Path) -> bool:
    if not page.is_file():
        return False
    with page.open("rb") as file:
        return _MARK in file.read(1000)


def _provide(library: Path) -> None:
    """A link where there can be one, since the library is larger than most runs."""
    try:
        os.link(library_source(), library)
    except OSError:
        write_atomically(library, library_source().read_bytes(), durable=False)


@cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "assets"), autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("page.html")
