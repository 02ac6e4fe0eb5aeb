"""Getting the user's own modules to nodes that do not have them."""

import io
import logging
import os
import site
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path

logger = logging.getLogger(__name__)

LARGEST_PACKAGE = 32 << 20  # bytes


@dataclass(frozen=True)
class UserCode:
    paths: list[str]  # the driver's import paths, which serve wherever the disk is shared
    archives: dict[str, bytes]  # a zip of each module or package that is not an installed library

    @classmethod
    def collect(cls, *, ship: bool) -> "UserCode":
        """Of what the driver has imported so far. It has made an env by now, so that includes the env's code."""
        archives = {name: _zipped(name, sources) for name, sources in _own_modules()} if ship else {}
        return cls(
            [os.path.abspath(path) for path in sys.path], {name: data for name, data in archives.items() if data}
        )

    def install(self, folder: Path) -> None:
        """What this node can import already is left as it is."""
        sys.path.extend(path for path in self.paths if path not in sys.path)
        for name, data in self.archives.items():
            spec = None if name in sys.modules else find_spec(name)
            if name not in sys.modules and (spec is None or spec.origin is None):
                zipfile.ZipFile(io.BytesIO(data)).extractall(folder)
        if folder.exists():
            sys.path.append(str(folder))
            invalidate_caches()


def _own_modules() -> Iterator[tuple[str, list[Path]]]:
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    installed = [Path(path).resolve() for path in (*libraries, *site.getsitepackages(), site.getusersitepackages())]
    for name, module in list(sys.modules.items()):
        spec = None if "." in name else getattr(module, "__dict__", {}).get("__spec__")
        if spec is None or spec.name != name or name in ("__main__", "ray_rl", "ray"):
            continue
        places = list(spec.submodule_search_locations or [spec.origin] * spec.has_location)
        sources = [Path(place).absolute() for place in places]
        if sources and not any(
            "site-packages" in source.parts or source.resolve().is_relative_to(library)
            for source in sources
            for library in installed
        ):
            yield name, sources


def _zipped(name: str, sources: list[Path]) -> bytes:
    """A package goes with its data files."""
    files, size = {}, 0
    for source in sources:
        for file in [source] if source.is_file() else source.rglob("*"):
            inside = file.relative_to(source).parts
            if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in inside):
                files[Path(name, *inside) if inside else Path(file.name)] = file
                if (size := size + file.stat().st_size) > LARGEST_PACKAGE:
                    logger.warning(
                        "%s is over %d MB, so it is not sent. Install it on every node.", name, LARGEST_PACKAGE >> 20
                    )
                    return b""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for inner, file in files.items():
            archive.write(file, inner)
    return data.getvalue()
