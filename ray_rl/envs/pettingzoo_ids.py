"""PettingZoo's env ids."""

import re
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

_FAMILIES = {family: f"pettingzoo.{family}" for family in ("atari", "butterfly", "classic", "sisl")} | {"mpe": "mpe2"}


def find_creator(name: str) -> Any:
    """The creator of the env with this id, or None. `butterfly/pistonball-v6` and `pistonball_v6` are the same.

    The parallel form is preferred, because it steps all the agents in one call.
    """
    wanted = re.sub(r"_v(\d+)$", r"-v\1", name)
    for full, creator in known_ids().items():
        if wanted in (full, full.rpartition("/")[2]):
            return partial(_with_roms, creator) if full.startswith("atari/") else creator
    return None


def known_ids() -> dict[str, Any]:
    import pettingzoo

    with suppress(ImportError):
        import_module("mpe2")  # registers its ids
    if hasattr(pettingzoo, "parallel_registry"):
        return {name: spec.make for name, spec in (pettingzoo.aec_registry | pettingzoo.parallel_registry).items()}
    # Before PettingZoo had a registry, each version of an env was a module.
    creators = {}
    for family, package in _FAMILIES.items():
        spec = find_spec(package)
        if not spec:
            continue
        for module in iter_modules(spec.submodule_search_locations):
            if found := re.fullmatch(r"(\w+)_v(\d+)", module.name):
                creators[f"{family}/{found[1]}-v{found[2]}"] = partial(_from_module, f"{package}.{module.name}")
    return creators


def _from_module(name: str, /, **keywords: Any) -> Any:
    module = import_module(name)
    return (getattr(module, "parallel_env", None) or module.env)(**keywords)


def _with_roms(creator: Any, /, **keywords: Any) -> Any:
    """The multi-agent emulator comes without ROMs, but ale-py ships them."""
    if (ale := find_spec("ale_py")) and ale.origin:
        keywords.setdefault("auto_rom_install_path", str(Path(ale.origin).parent / "roms"))
    return creator(**keywords)
