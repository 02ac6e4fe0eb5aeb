"""A page as one HTML file, with its scripts and its data. It opens from disk, with the charting library beside it."""

import os
import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import jinja2

from ray_rl.core.errors import ConfigError
from ray_rl.report import library
from ray_rl.storage.files import write_atomically

Kind = Literal["runs", "comparison", "search"]

_SHARED = ("dom", "numbers", "charts", "videos")
_CURVES = ("runs", "view", "curves", "limits", "trace", "player", "learning")
_SCRIPTS: dict[Kind, tuple[str, ...]] = {
    "runs": (*_SHARED, *_CURVES, "header", "ranking", "diagnostics", "page"),
    "comparison": (*_SHARED, "intervals", "comparison"),
    "search": (*_SHARED, "intervals", "search"),
}
_NAMES = {"runs": "a run or a sweep", "comparison": "a comparison", "search": "a search"}
_MARK = b'<meta name="generator" content="ray_rl">'
_KIND = re.compile(rb'<meta name="kind" content="(comparison|search)">')
_CONTENT = re.compile(rb'(<title>|<script id="data" type="application/json">)[^<]*')


def render(kind: Kind, title: str, data: Any, *, live: bool = False) -> bytes:
    return _template(kind).render(title=title, data=data, library=library.name(), live=live).encode(errors="replace")


def refuse_another(path: Path, kind: Kind) -> None:
    """A page replaces only one of its own kind."""
    if not path.exists():
        return
    found = _kind_of(path)
    if found is None:
        raise ConfigError(f"{path} is not a page of ray_rl's, so it is left as it is.")
    if found != kind:
        raise ConfigError(f"{path} is the page of {_NAMES[found]}, so it is left as it is. Choose another place.")


def write(path: Path, kind: Kind, title: str, data: Any) -> None:
    refuse_another(path, kind)
    path.parent.mkdir(parents=True, exist_ok=True)
    library.provide(path.parent)
    write_atomically(path, render(kind, title, data), durable=False)


def address(start: Path, file: Path) -> str:
    """By which a page in the folder `start` finds the file."""
    return quote(os.fsencode(Path(os.path.relpath(file.resolve(), start.resolve())).as_posix()))


def is_unedited(page: Path, kind: Kind) -> bool:
    """Whether the page is the one that `render` makes, apart from its title and its data."""
    if not (_kind_of(page) == kind and library.is_in(page.parent)):
        return False
    return _CONTENT.sub(rb"\1", page.read_bytes()) == _frame(kind)


@cache
def _frame(kind: Kind) -> bytes:
    return _CONTENT.sub(rb"\1", render(kind, "", []))


def _kind_of(page: Path) -> str | None:
    """None unless ray_rl wrote it."""
    if not page.is_file():
        return None
    with page.open("rb") as file:
        head = file.read(1000)
    if _MARK not in head:
        return None
    named = _KIND.search(head)
    return named[1].decode() if named else "runs"


@cache
def _template(kind: Kind) -> jinja2.Template:
    """The page's policy names its script by hash, so a browser runs no other that is put into it."""
    assets = Path(__file__).with_name("assets")
    parts = [(assets / f"{name}.js").read_text("utf-8") for name in _SCRIPTS[kind]]
    script = "\n".join(['"use strict";', *parts])
    digest = b64encode(sha256(script.encode()).digest()).decode()
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "assets"), autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("page.html", globals={"kind": kind, "script": script, "digest": digest})
