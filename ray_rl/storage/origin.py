"""Telling a user's own run from one that came from someone else."""

import hashlib
import os
import socket
from pathlib import Path

import psutil

from ray_rl.storage.paths import AnyPath
from ray_rl.storage.schemas import Origin, RunFile


def origin_of(folder: AnyPath) -> Origin:
    """That of a run which this process writes to `folder`."""
    account = f"{psutil.Process().username()}@{socket.gethostname()}"
    return Origin(account=_digest(account), place=_digest(str(folder.resolve())))


def origin_from_traces(host: str | None, location: str | None) -> Origin:
    """That of a run which tells at most its machine, and the absolute path or URI of its folder."""
    origin = Origin(account=None, place=None)
    if host:
        origin["machine"] = _digest(host)
    if location:
        origin["place"] = _digest(location)
    return origin


def is_own(run_file: RunFile, folder: AnyPath) -> bool:
    """A run is the user's own if they wrote it on this machine, or if it is theirs and still where it was written.

    The second is the case of a job that comes back on another node. If its user is unknown, a folder of theirs that
    was written on this machine counts too.
    """
    written = run_file["origin"]
    if written is None:
        return False
    here = origin_of(folder)
    if written["account"] == here["account"]:
        return True
    if _belongs_to_another_user(folder):
        return False
    return written["place"] == here["place"] or written.get("machine") == _digest(socket.gethostname())


def _belongs_to_another_user(folder: AnyPath) -> bool:
    return isinstance(folder, Path) and hasattr(os, "getuid") and folder.stat().st_uid != os.getuid()


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
