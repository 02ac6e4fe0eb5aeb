"""Atomic file writes, and ray_rl's versioned JSON documents."""

import json
import os
from pathlib import Path
from typing import Any

from ray_rl.config import limits
from ray_rl.core.errors import CheckpointError
from ray_rl.storage.paths import AnyPath

FORMAT = 2  # of checkpoints and run folders


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """After a kill or a full disk, `path` has its old content or the new. If `durable`, after a power cut too."""
    partial = path.with_name(f".{path.name}.part")
    try:
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_document(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **content}, indent=1, allow_nan=False).encode())


def read_document(path: AnyPath) -> dict[str, Any]:
    try:
        if (path.stat().st_size if isinstance(path, Path) else path.size()) > limits.DOCUMENT_BYTES:
            raise CheckpointError(f"{path} is over {limits.DOCUMENT_BYTES >> 20} MB, so ray_rl did not write it.")
        content = json.loads(path.read_bytes())
        if limits.deeper_than(limits.DOCUMENT_DEPTH, content):
            raise RecursionError
        version = int(content["format"])
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror}.") from None
    except RecursionError:
        raise CheckpointError(f"{path} is nested more than {limits.DOCUMENT_DEPTH} deep.") from None
    except (ValueError, TypeError, KeyError, OverflowError):
        raise CheckpointError(f"{path} is cut off or damaged, or was not written by ray_rl.") from None
    if version > FORMAT:
        raise CheckpointError(f"{path} has format {version}, and this ray_rl reads up to {FORMAT}. Upgrade ray_rl.")
    return content
