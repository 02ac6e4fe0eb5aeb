"""The charting library, which lies beside every page that is opened from a disk."""

import filecmp
import os
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from ray_rl.storage.files import write_atomically
from ray_rl.storage.paths import cache_folder


@cache
def name() -> str:
    return f"plotly-{version('plotly')}.min.js"


@cache
def source() -> Path:
    package = find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).parent / "package_data" / "plotly.min.js"


def is_in(folder: Path) -> bool:
    """Whether the folder has the library as it is installed, unedited."""
    file = folder / name()
    if not file.is_file() or file.is_symlink():
        return False
    shared = cache_folder() / name()
    if shared.is_file() and file.samefile(shared):
        file = shared  # for which filecmp remembers its answer, so that a page of many runs reads it once
    return filecmp.cmp(source(), file, shallow=False)


def provide(folder: Path) -> None:
    """The library is larger than most runs, so folders share one copy by hard links where they can.

    That copy is not the installed file, which an edit in a run's folder would then change too.
    """
    if is_in(folder):
        return
    shared = cache_folder()
    try:
        if not is_in(shared):
            shared.mkdir(parents=True, exist_ok=True)
            _copy_to(shared)
        (folder / name()).unlink(missing_ok=True)
        os.link(shared / name(), folder / name())
    except OSError:
        _copy_to(folder)


def _copy_to(folder: Path) -> None:
    write_atomically(folder / name(), source().read_bytes(), durable=False)
