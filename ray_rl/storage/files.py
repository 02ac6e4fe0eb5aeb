"""Atomic file writes, and ray_rl's versioned JSON documents."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from ray_rl.config import limits
from ray_rl.core.errors import CheckpointError, ConfigError, DamagedFile
from ray_rl.storage import migrate
from ray_rl.storage.migrate import FORMAT
from ray_rl.storage.paths import AnyPath
from ray_rl.storage.schemas import problem_in

Document = TypeVar("Document")

_WAITS_S = (0.01, 0.03, 0.1, 0.3, 1.0)


@contextmanager
def writing(what: object) -> Iterator[None]:
    """Turn the disk's refusal into an error that says what could not be written."""
    try:
        yield
    except OSError as error:
        raise CheckpointError(f"cannot write {what}: {error.strerror}.") from None


@contextmanager
def writing_output(what: object) -> Iterator[None]:
    """As `writing`, for a place that the caller has named, and can name another for."""
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot write {what}: {error.strerror}. Name another place.") from None


def when_free(change: Callable[[], object]) -> None:
    """Rename or remove a file. Windows refuses while a reader has it open, so that is tried again briefly."""
    for wait in _WAITS_S:
        with suppress(PermissionError):
            change()
            return
        time.sleep(wait)
    change()


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """After a kill or a full disk, `path` has its old content or the new. If `durable`, after a power cut too."""
    partial = path.with_name(f".{path.name}.part")
    try:
        partial.unlink(missing_ok=True)  # it may be a link to another file
        with partial.open("xb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        when_free(lambda: os.replace(partial, path))
    finally:
        partial.unlink(missing_ok=True)


def write_document(path: Path, content: Mapping[str, Any], *, durable: bool = True) -> None:
    """One that is not `durable` is rewritten often, so it is compact too."""
    text = json.dumps({"format": FORMAT, **content}, indent=1 if durable else None, allow_nan=False)
    write_atomically(path, text.encode(), durable=durable)


def read_bytes(path: AnyPath) -> bytes:
    if not path.is_file():
        raise DamagedFile(f"cannot read {path}: No such file.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror}.") from None


def read_document(path: AnyPath, schema: type[Document]) -> Document:
    """A stored JSON file, in the current format. Every one is read here, so it can be used without further checks."""
    content = _read_json(path)
    version = content.pop("format")
    if version < FORMAT:
        try:
            content = migrate.upgraded(content, version, schema, lambda name: _read_json(path.parent / name))
        except migrate.MALFORMED as error:
            problem = f"{error.args[0]} is missing" if isinstance(error, KeyError) else "a value has the wrong type"
            raise DamagedFile(f"{path} is damaged: {problem}.") from None
    if mismatch := problem_in(content, schema):
        raise DamagedFile(f"{path} is damaged: {mismatch}.")
    return cast(Document, content)


def _size_of(file: AnyPath) -> int:
    return file.stat().st_size if isinstance(file, Path) else file.size()


def _read_json(path: AnyPath) -> dict[str, Any]:
    if path.is_file() and _size_of(path) > limits.DOCUMENT_BYTES:
        raise CheckpointError(f"{path} is over {limits.DOCUMENT_BYTES >> 20} MB, so ray_rl did not write it.")
    try:
        content = json.loads(read_bytes(path))
        if limits.deeper_than(limits.DOCUMENT_DEPTH, content):
            raise RecursionError
        version = int(content["format"])
    except RecursionError:
        raise CheckpointError(f"{path} is nested more than {limits.DOCUMENT_DEPTH} deep.") from None
    except (ValueError, TypeError, KeyError, OverflowError):
        raise DamagedFile(f"{path} is cut off or damaged, or was not written by ray_rl.") from None
    if version > FORMAT:
        raise CheckpointError(f"{path} has format {version}, and this ray_rl reads up to {FORMAT}. Upgrade ray_rl.")
    return content | {"format": version}
