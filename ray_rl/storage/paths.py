"""Where a run's files can be: on the driver's disk, or behind a URI that pyarrow.fs understands."""

import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from ray_rl.config.secrets import hide
from ray_rl.core.errors import CheckpointError, ConfigError, warn_once

JOB_RESULTS = Path("~/ray_results")  # for what a Ray job would otherwise write to its temporary folder
_JOB_FOLDER = ("runtime_resources", "working_dir_files")
_CHUNK_BYTES = 4 << 20
_GCS_RETRY_S = 20.0  # for each request. One of pyarrow's calls may make several


@dataclass(frozen=True)
class RemotePath:
    """A file or folder in a pyarrow filesystem, with the few of `Path`'s methods that reading a run needs."""

    fs: Any = field(compare=False)
    path: str
    prefix: str  # the URI's scheme, and all that it has before its path
    query: str = field(default="", repr=False)
    bucket: str = ""  # the start of `path` that `prefix` already names, in an object store

    def __str__(self) -> str:
        uri = self.prefix + quote(self.path.removeprefix(self.bucket))
        return f"{uri}?{self.query}" if self.query else uri

    def __format__(self, spec: str) -> str:
        """In a message, the URI is without any secret in its query. `str` gives one that can be opened."""
        return format(hide(str(self)), spec)

    def __truediv__(self, name: str | Path) -> "RemotePath":
        return replace(self, path=posixpath.join(self.path, Path(name).as_posix()))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "RemotePath":
        return replace(self, path=posixpath.dirname(self.path) or self.path)

    def with_name(self, name: str) -> "RemotePath":
        return self.parent / name

    def resolve(self) -> "RemotePath":
        return self

    def exists(self) -> bool:
        return self._info().type.name != "NotFound"

    def is_file(self) -> bool:
        return self._info().type.name == "File"

    def size(self) -> int:
        return self._info().size or 0

    def modified(self) -> float:
        """When the file was last written, in seconds by the store's clock. 0 if it does not exist."""
        return (self._info().mtime_ns or 0) / 1e9

    def write_bytes(self, data: bytes) -> None:
        """Write a small file. It is atomic only in an object store."""
        with self._reported("write"), self._create(self.path) as sink:
            sink.write(data)

    def read_bytes(self) -> bytes:
        with self._reported("read"), self._open() as file:
            return file.read()

    def files(self, *, deep: bool = True) -> list[str]:
        """The relative path of every file below this folder."""
        from pyarrow.fs import FileSelector

        with self._reported("list"):
            found = self.fs.get_file_info(FileSelector(self.path, allow_not_found=True, recursive=deep))
        names = [posixpath.relpath(info.path, self.path) for info in found if info.is_file]
        return [name for name in names if not name.startswith("../")]  # an object's name may be any text

    def download(self, to: Path) -> None:
        to.parent.mkdir(parents=True, exist_ok=True)
        with self._reported("read"), self._open() as source, to.open("wb") as sink:
            shutil.copyfileobj(source, sink, _CHUNK_BYTES)

    def upload(self, file: Path, confirm: Callable[[], None] = lambda: None) -> None:
        """Upload atomically. Closing a stream commits even half a file, so it is written under a temporary name.

        `confirm` is called just before the file gets its own name, and may raise to prevent that.
        """
        partial = self.with_name(f".{self.name}.{uuid.uuid4().hex}.part")
        with self._reported("write"), file.open("rb") as source:
            sink = self._create(partial.path)
            try:
                with sink:
                    shutil.copyfileobj(source, sink, _CHUNK_BYTES)
                confirm()
                partial._rename(self)
            except BaseException:
                with suppress(CheckpointError):
                    partial.unlink()
                raise

    def unlink(self) -> None:
        if self.is_file():
            with self._reported("remove"):
                self.fs.delete_file(self.path)

    def _rename(self, to: "RemotePath") -> None:
        try:
            self.fs.move(self.path, to.path)
        except NotImplementedError:  # as in an Azure account with a flat namespace
            self.fs.copy_file(self.path, to.path)
            self.fs.delete_file(self.path)

    def _create(self, path: str) -> Any:
        if self.fs.type_name not in ("s3", "gcs"):  # object stores have no folders
            self.fs.create_dir(self.parent.path)
        return self.fs.open_output_stream(path, compression=None)

    def _open(self) -> Any:
        return self.fs.open_input_stream(self.path, compression=None)

    def _info(self) -> Any:
        with self._reported("reach"):
            return self.fs.get_file_info(self.path)

    @contextmanager
    def _reported(self, doing: str) -> Iterator[None]:
        try:
            yield
        except CheckpointError:
            raise
        except Exception as error:  # a filesystem from fsspec raises its own client's errors
            raise CheckpointError(f"cannot {doing} {self}: {hide(str(error))}") from None


AnyPath = Path | RemotePath


def cache_folder() -> Path:
    """Where ray_rl keeps this user's files that belong in no run's folder."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ray_rl").expanduser()


def files_in(folder: AnyPath) -> list[str]:
    """The relative path of every file below a folder, which need not exist."""
    if isinstance(folder, RemotePath):
        return folder.files()
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def is_partial(name: str) -> bool:
    """Whether this is the temporary name of an upload."""
    return posixpath.basename(name).startswith(".") and name.endswith(".part")


def with_deadline(fs: Any) -> Any:
    """The filesystem, with a limit on how long it retries. Unless it is given one, GCS's takes 15 minutes a request."""
    if type(fs).__name__ != "GcsFileSystem":
        return fs
    _, (options,) = fs.__reduce__()
    limit = options["retry_time_limit"] or timedelta(seconds=_GCS_RETRY_S)
    return type(fs)(**options | {"retry_time_limit": limit})


def path_to_read(name: str | AnyPath) -> AnyPath:
    """The path for a name or URI. If nothing is there, look where `path_to_write` would have redirected it."""
    found = _parsed(name)
    if isinstance(found, Path) and not found.exists() and _redirected(found).exists():
        return _redirected(found)
    return found


def path_to_write(name: str | AnyPath) -> AnyPath:
    """A Ray job's working folder is temporary, so a path inside it is redirected to `JOB_RESULTS`."""
    found = _parsed(name)
    if isinstance(found, RemotePath) or _redirected(found) == found:
        return found
    root = JOB_RESULTS.expanduser()
    warn_once(f"A Ray job's working folder is temporary, so relative paths are under {root} on this node.")
    return _redirected(found)


def _parsed(name: str | AnyPath) -> AnyPath:
    if isinstance(name, RemotePath):
        return name
    if isinstance(name, str) and re.match(r"[a-z][a-z0-9]+:/(?!/)", name):
        raise ConfigError(f"a path that begins {name.partition('/')[0]}/ has one slash where a URI has two.", "run_dir")
    uri = urlsplit(name) if isinstance(name, str) and "://" in name else None
    if uri is None:
        return Path(name).expanduser().absolute()
    if uri.scheme == "file":
        if uri.netloc not in ("", "localhost"):
            problem = f"after file://, {uri.hostname!r} names a machine. Give a plain path, or file:///whole/path."
            raise ConfigError(problem, "run_dir")
        return Path(unquote(uri.path)).absolute()
    if uri.password:
        raise ConfigError("a URI is stored with the run, so it must hold no password. Use the environment.", "run_dir")
    from pyarrow.fs import FileSystem

    try:
        fs, path = FileSystem.from_uri(str(name).replace(" ", "%20"))
    except (OSError, ValueError, NotImplementedError) as error:
        raise ConfigError(hide(f"pyarrow.fs cannot open {name}: {error}"), "run_dir") from None
    path = path.rstrip("/")
    named = unquote(uri.path).rstrip("/")
    prefix = f"{uri.scheme}://{uri.netloc}"
    if named == f"/{path}":  # the host is an account, as it may be in Azure, and the container comes after it
        return RemotePath(with_deadline(fs), path, f"{prefix}/", uri.query)
    return RemotePath(with_deadline(fs), path, prefix, uri.query, bucket=path.removesuffix(named))


def _redirected(path: Path) -> Path:
    for start in range(len(path.parts)):
        if path.parts[start : start + 2] == _JOB_FOLDER:
            return JOB_RESULTS.expanduser().joinpath(*path.parts[start + 3 :])
    return path
