"""The pages of `ray-rl watch`. They are served on loopback, with only videos and traces from the runs' folders."""

import json
import logging
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from socket import create_server
from typing import Any
from urllib.parse import quote, urlsplit

from werkzeug.exceptions import Forbidden, MethodNotAllowed, NotFound
from werkzeug.serving import BaseWSGIServer, make_server
from werkzeug.utils import send_file
from werkzeug.wrappers import Request, Response

from ray_rl.core.errors import ConfigError, RayRLError, warn_once
from ray_rl.report import library, template
from ray_rl.report.shown_run import SUMMARY, GivenCheckpoint, StoredRun, locator, named, runs_under, stamp
from ray_rl.storage.metrics import METRICS
from ray_rl.storage.runs import RUN_FILE
from ray_rl.video.trace_sheet import TRACE

HOST = "127.0.0.1"
_HOST_NAMES = (HOST, "localhost", "::1")  # under any other name, a foreign site's script could be asking
_TYPES = {".mp4": "video/mp4", TRACE: "application/json"}


class _WatchedRun:
    """A run is read again only when its files have changed."""

    def __init__(self, folder: Path, files: dict[str, Path]) -> None:
        self._folder = folder
        self._files = files
        self._stamps: list[Any] = []
        self._checkpoint = GivenCheckpoint(folder)

    def shown(self, runs: int) -> dict[str, Any]:
        files = [stamp(self._folder / name) for name in (RUN_FILE, SUMMARY, METRICS)]
        if files != self._stamps:
            self._read(settings_changed=files[:1] != self._stamps[:1])
            self._stamps = files
        if runs not in self._shown:
            self._shown[runs] = self._run.shown(self._locate, runs)
        return self._shown[runs] | {"status": self._run.status(), "checkpoint": self._checkpoint.shown()}

    def _read(self, *, settings_changed: bool) -> None:
        self._run = StoredRun.read(self._folder)
        self._shown: dict[int, dict[str, Any]] = {}
        if settings_changed:
            self._videos = self._run.videos()
            self._locate = locator(self._videos, self._addresses)

    def _addresses(self, video: Path) -> dict[str, str | None]:
        trace = self._videos.beside(video, TRACE)
        return {"url": self._address(video), "trace": self._address(trace) if trace else None}

    def _address(self, file: Path) -> str:
        """Only a file that has been given an address is ever served, so no path in a request reaches the disk."""
        key = sha256(os.fsencode(file)).hexdigest()[:24]
        self._files[key] = file
        return f"files/{key}/{quote(os.fsencode(file.name))}"


class Pages:
    """The WSGI application. Runs that appear in the `places` later are shown too."""

    def __init__(self, places: Sequence[str]) -> None:
        self._places = places
        self._reading = threading.Lock()
        self._runs: dict[Path, _WatchedRun] = {}
        self._files: dict[str, Path] = {}
        for place in places:
            if "://" in place or Path(place).expanduser().exists():
                runs_under(place)  # refuses a URI
            else:
                warn_once(f"{place} does not exist yet. Its runs will be shown once it does.")

    def __call__(self, environ: Any, start_response: Callable[..., Any]) -> Iterable[bytes]:
        return Request.application(self._respond)(environ, start_response)

    def _respond(self, request: Request) -> Response:
        if urlsplit(f"//{request.host}").hostname not in _HOST_NAMES:
            raise Forbidden(f"Open this page as {HOST} or localhost.")
        if request.method not in ("GET", "HEAD"):
            raise MethodNotAllowed(["GET", "HEAD"])
        response = self._content(request, partial(send_file, environ=request.environ))
        response.headers.update({"X-Content-Type-Options": "nosniff", "Cross-Origin-Resource-Policy": "same-origin"})
        return response

    def _content(self, request: Request, send: Callable[..., Response]) -> Response:
        match request.path.split("/")[1:]:
            case [""]:
                title, runs = self._shown(request.args.get("run"))
                return Response(template.render("runs", title, runs, live=True), mimetype="text/html")
            case ["runs.json"]:
                title, runs = self._shown(request.args.get("run"))
                response = Response(json.dumps({"title": title, "runs": runs}), mimetype="application/json")
                response.add_etag()
                return response.make_conditional(request)
            case [name] if name == library.name():
                return send(library.source(), mimetype="text/javascript")
            case ["files", key, _]:
                file = self._files.get(key)
                if file and file.is_file() and file.resolve() == file:
                    with suppress(FileNotFoundError):
                        return send(file, mimetype=_TYPES[file.suffix])
        raise NotFound

    def _shown(self, only: str | None) -> tuple[str, list[dict[str, Any]]]:
        found = []
        for place in self._places:
            with suppress(ConfigError):  # it does not exist
                found += runs_under(place)
        if not found:
            return "No runs yet", []
        title, folders = named(found)
        if only in folders:
            title = only
            folders = {only: folders[only]}
        runs = []
        with self._reading:
            for deleted in self._runs.keys() - set(found):
                del self._runs[deleted]
            for name, folder in folders.items():
                if folder not in self._runs:
                    self._runs[folder] = _WatchedRun(folder, self._files)
                try:
                    own = {"name": name, "page": f"?run={quote(name, errors='replace')}"}
                    runs.append(self._runs[folder].shown(len(folders)) | own)
                except (RayRLError, OSError, ValueError) as error:
                    if os.path.exists(folder / RUN_FILE):  # or it has been deleted
                        warn_once(f"{folder} is left out: {error}")
        return title, runs


def server_of(places: Sequence[str], port: int) -> BaseWSGIServer:
    """With port 0, it takes any that is free."""
    pages = Pages(places)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    try:
        listening = create_server((HOST, port))
    except OSError as error:
        raise ConfigError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}. Give another --port."
        ) from None
    with listening:
        return make_server(HOST, listening.getsockname()[1], pages, threaded=True, fd=listening.fileno())
