"""Sends the user's own modules, through Ray's object store, to nodes that cannot import them.

Ray's `py_modules` uploads local code only in `ray.init`, which a job, Tune or the user may have called already.
"""

import logging
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path

logger = logging.getLogger(__name__)

_MAX_MB = 32  # The limit for each package.


@dataclass(frozen=True)
class UserCode:
    paths: list[str]  # The driver's import paths, which are enough on a node that shares its disk.
    modules: dict[str, dict[str, bytes]]  # For each module or package, the contents of its files by relative path.

    @classmethod
    def collect(cls, *, ship: bool) -> "UserCode":
        """The modules that the driver has imported so far. It has made an env by now, so they include the env's."""
        modules = {name: _read_files(name, sources) for name, sources in _user_modules()} if ship else {}
        return cls([os.path.abspath(path) for path in sys.path], modules)

    def install(self, folder: Path) -> None:
        """Write the modules that this node cannot import into `folder`, and put it on the import path."""
        sys.path.extend(path for path in self.paths if path not in sys.path)
        for name, files in self.modules.items():
            if name not in sys.modules and getattr(find_spec(name), "origin", None) is None:
                for path, content in files.items():
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    (folder / path).write_bytes(content)
        if folder.exists():
            sys.path.append(str(folder))
            invalidate_caches()


def _user_modules() -> Iterator[tuple[str, list[Path]]]:
    """Each imported top-level module that is not an installed library, with its file or its folders."""
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    libraries = {Path(path).resolve() for path in (*standard, *site.getsitepackages(), site.getusersitepackages())}
    for name, module in list(sys.modules.items()):
        spec = None if "." in name else getattr(module, "__dict__", {}).get("__spec__")
        if spec is None or spec.name != name or name in ("__main__", "ray_rl", "ray"):
            continue
        sources = [Path(at).absolute() for at in spec.submodule_search_locations or [spec.origin] * spec.has_location]
        if not any("site-packages" in path.parts or libraries & {*path.resolve().parents} for path in sources):
            yield name, sources


def _read_files(name: str, sources: list[Path]) -> dict[str, bytes]:
    """A module's file, or all of a package's files except hidden ones and caches. Empty if they are too large."""
    files, size = {}, 0
    for source in sources:
        for file in [source] if source.is_file() else source.rglob("*"):
            inside = file.relative_to(source).parts
            if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in inside):
                files["/".join((name, *inside)) if inside else file.name] = file
                if (size := size + file.stat().st_size) > _MAX_MB << 20:
                    logger.warning("%s is over %d MB, so it is not sent. Install it on every node.", name, _MAX_MB)
                    return {}
    return {path: file.read_bytes() for path, file in files.items()}
