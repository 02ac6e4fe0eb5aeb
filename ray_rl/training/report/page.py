"""One HTML page for one run or several. It opens from disk, with the charting library beside it."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from ray_rl.core import tree
from ray_rl.core.errors import ConfigError
from ray_rl.storage.files import write_atomically
from ray_rl.storage.metrics import results_in
from ray_rl.storage.runs import RUN_FILE, settings_of
from ray_rl.training.report.history import MOST_POINTS, History

PAGE = "index.html"
_MARK = b'<meta name="generator" content="ray_rl">'
_POINTS_IN_ALL, _FEWEST_POINTS = 6000, 40  # over all of a page's runs, and of each
_DEEPEST = 3  # folders below one that is given


@dataclass(frozen=True)
class PageRun:
    name: str
    settings: dict[str, Any]
    history: History

    @classmethod
    def read(cls, folder: Path, page: Path, name: str, most: int = MOST_POINTS, *, whole: bool = True) -> "PageRun":
        """A folder that is not `whole` has videos that are kept only where it is copied to."""
        history = History(lambda video: _address(Path(video), folder, page, whole=whole), most)
        for result in results_in(folder):
            history.add(result)
        return cls(name, settings_of(folder), history)


def write_page(path: Path, title: str, runs: Sequence[PageRun]) -> None:
    if path.exists() and not (path.is_file() and _MARK in path.read_bytes()[:1000]):
        raise ConfigError(f"{path} is not a page of ray_rl's, so it is left as it is.")
    library = path.with_name(f"plotly-{version('plotly')}.min.js")
    data = [{"name": run.name, "settings": _as_text(run.settings), **run.history.to_json()} for run in runs]
    html = _template().render(title=title, runs=data, library=library.name, now=time.strftime("%Y-%m-%d %H:%M:%S %Z"))
    path.parent.mkdir(parents=True, exist_ok=True)
    if not library.exists():
        _provide(library)
    write_atomically(path, html.encode(errors="replace"), durable=False)


def report(places: Sequence[str], out: str | None = None) -> Path:
    """The page of these runs, or of the runs in these folders."""
    places = [place for place in places if not Path(place).is_file()] or places  # `sweep/*` takes in an earlier page
    folders = list(dict.fromkeys(folder for place in places for folder in _runs_under(place)))
    page = Path(out or (Path(places[0], PAGE) if len(places) == 1 else "report.html")).expanduser().absolute()
    page = page / PAGE if page.is_dir() else page
    root = Path(os.path.commonpath([folder.parent for folder in folders]))
    most = min(max(_POINTS_IN_ALL // len(folders), _FEWEST_POINTS), MOST_POINTS)
    try:
        runs = [PageRun.read(folder, page, folder.relative_to(root).as_posix(), most) for folder in folders]
        write_page(page, runs[0].name if len(runs) == 1 else f"{len(runs)} runs in {root.name or root}", runs)
    except OSError as error:
        raise ConfigError(f"cannot make {page}: {error.strerror} ({error.filename}).") from None
    return page


def _runs_under(place: str) -> list[Path]:
    if "://" in place:
        raise ConfigError(f"{place} is not on this machine. Copy it here; a run's own {PAGE} comes with it.")
    root = Path(place).expanduser().resolve()
    if (root / RUN_FILE).exists():
        return [root]
    found = sorted(file.parent for depth in range(_DEEPEST) for file in root.glob("*/" * (depth + 1) + RUN_FILE))
    if not found:
        raise ConfigError(
            f"there is no run in {place}: {f'it has no {RUN_FILE}' if root.exists() else 'no such path'}."
        )
    return found


def _address(video: Path, folder: Path, page: Path, *, whole: bool) -> str | None:
    """Results name videos by absolute paths, and the run's folder may have been moved since."""
    inside = [folder.joinpath(*video.parts[start:]) for start in range(1, len(video.parts))]
    found = next((path for path in inside if path.is_file()), None)
    copies = [parent for parent in video.parents if parent.parent.name == folder.parent.name]
    if found is None and copies and not whole:  # it was in an earlier working copy of the run
        found = folder / video.relative_to(copies[0])
    found = found or (video if video.is_file() else None)
    if found is None:
        return None
    return quote(os.fsencode(Path(os.path.relpath(found.resolve(), page.parent.resolve())).as_posix()))


def _as_text(settings: dict[str, Any]) -> dict[str, str]:
    def shown(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).removesuffix(".0")

    return {name.replace("/", "."): shown(value) for name, value in tree.flatten(settings).items()}


def _provide(library: Path) -> None:
    """A link where there can be one, since the library is larger than most runs."""
    package = find_spec("plotly")
    assert package and package.origin
    source = Path(package.origin).parent / "package_data" / "plotly.min.js"
    try:
        os.link(source, library)
    except OSError:
        write_atomically(library, source.read_bytes(), durable=False)


@cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("page.html")
