"""Import paths of earlier releases. Programs, stored settings and Tune's pickles may still name them."""

import sys
from importlib import import_module, machinery
from importlib.abc import Loader, MetaPathFinder
from types import ModuleType

MOVED = {  # each module that defined a public name, or a class that settings can name, and where that is now
    "ray_rl.config.flows": "ray_rl.config.training",
    "ray_rl.errors": "ray_rl.core.errors",
    "ray_rl.modules.recurrent": "ray_rl.modules.cores",
    "ray_rl.trainer": "ray_rl.training.trainer",
}


class MovedModules(MetaPathFinder, Loader):
    """Makes an old path import the very same module as the new one."""

    def find_spec(self, name: str, *_: object) -> machinery.ModuleSpec | None:
        return machinery.ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
