"""Sends the user's own modules, through Ray's object store, to nodes that lack them or have other versions.

Ray's `py_modules` uploads local code only in `ray.init`, which a job, Tune or the user may have called already.
"""

import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

_MAX_MB = 32  # The limit for each package.
_COMPILED = (".so", ".pyd", ".dylib", ".dll", ".pyc")  # A node may have built its own.


@dataclass(frozen=True)
class _Module:
    """A top-level module or package of the user's. Its files go by their relative paths."""

    name: str
    digests: dict[str, bytes]  # of the files that a node's own copy must have too
    files: dict[str, bytes] | None  # None if they are too large to send

    @classmethod
    def read(cls, name: str, sources: list[Path]) -> "_Module":
        paths = _files(name, sources)
        if sum(file.stat().st_size for file in paths.values()) > _MAX_MB << 20:
            return cls(name, {path: _digest(file) for path, file in paths.items() if path.endswith(".py")}, None)
        digests = {path: _digest(file) for path, file in paths.items() if not path.endswith(_COMPILED)}
        return cls(name, digests, {path: file.read_bytes() for path, file in paths.items()})

    def is_here(self) -> bool:
        """Whether importing it on this node gives the same code and data as on the driver."""
        spec = find_spec(self.name)
        if spec is None:
            return False
        own = _files(self.name, _sources(spec))
        return all(path in own and _digest(own[path]) == digest for path, digest in self.digests.items())

    def write(self, folder: Path) -> None:
        """One that was too large becomes a module that says so, since an actor may never import it."""
        files = self.files
        if files is None:
            problem = (
                f"this node lacks the driver's version of {self.name}, which is over {_MAX_MB} MB and so is not sent. "
                "Install it on every node, or move its large files out of it."
            )
            files = {f"{self.name}.py": f"raise ImportError({problem!r})".encode()}
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)


@dataclass(frozen=True)
class UserCode:
    paths: list[str]  # The driver's import paths, which are enough on a node that shares its disk.
    modules: dict[str, _Module]

    @classmethod
    def collect(cls, *, ship: bool) -> "UserCode":
        """The modules that the driver has imported so far. It has made an env by now, so they include the env's."""
        modules = {name: _Module.read(name, sources) for name, sources in _user_modules()} if ship else {}
        return cls([os.path.abspath(path) for path in sys.path], modules)

    def install(self, folder: Path) -> None:
        """Write into `folder` the modules that this node lacks or has other versions of, and import from it first."""
        sys.path.extend(path for path in self.paths if path not in sys.path)
        for name, module in self.modules.items():
            if name not in sys.modules and not module.is_here():
                module.write(folder)
        if folder.exists():
            sys.path.insert(0, str(folder))
            invalidate_caches()


def _user_modules() -> Iterator[tuple[str, list[Path]]]:
    """Each imported top-level module that is not an installed library, with its file or its folders."""
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    libraries = {Path(path).resolve() for path in (*standard, *site.getsitepackages(), site.getusersitepackages())}
    for name, module in list(sys.modules.items()):
        spec = None if "." in name else getattr(module, "__dict__", {}).get("__spec__")
        if spec is None or spec.name != name or name in ("__main__", "ray_rl", "ray"):
            continue
        sources = _sources(spec)
        if sources and not any(_is_installed(path, libraries) for path in sources):
            yield name, sources


def _is_installed(path: Path, libraries: set[Path]) -> bool:
    return "site-packages" in path.parts or not libraries.isdisjoint(path.resolve().parents)


def _sources(spec: ModuleSpec) -> list[Path]:
    """A package's folders, or a module's file."""
    if spec.submodule_search_locations:
        return [Path(folder).absolute() for folder in spec.submodule_search_locations]
    return [Path(spec.origin).absolute()] if spec.origin and spec.has_location else []


def _files(name: str, sources: list[Path]) -> dict[str, Path]:
    """A module's file, or all of a package's files except hidden ones and caches, by their relative paths."""
    files: dict[str, Path] = {}
    for source in sources:
        if source.is_file():
            files[source.name] = source
        for folder, inner, names in os.walk(source):
            inner[:] = [each for each in inner if not each.startswith((".", "__pycache__"))]
            for each in names:
                file = Path(folder, each)
                if not each.startswith(".") and file.is_file():
                    files.setdefault(f"{name}/{file.relative_to(source).as_posix()}", file)
    return files


def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()
