"""A run's folder may be someone else's, and a symbolic link in it may lead to any file on this machine."""

import os
from pathlib import Path

from ray_rl.core.errors import CheckpointError

# What is shown on a page, sent to a logger or written to in place.
_RECORDS = ("run.json", "summary.json", "status.json", "metrics*.jsonl", "tensorboard", "loggers", "loggers/*")


def is_inside(path: Path, folder: Path) -> bool:
    """Whether the path is in the folder, once all links and `..` have been followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def refuse_links_out(run: Path) -> None:
    links = [path for path in (*run.glob("*"), *run.glob("loggers/*")) if path.is_symlink()]
    for link in links:
        if any(map(link.relative_to(run).match, _RECORDS)) and not is_inside(link, run):
            raise CheckpointError(
                f"{link} is a link to {os.readlink(link)}, which is outside the run. "
                "Remove the link, or put a copy in its place."
            )
