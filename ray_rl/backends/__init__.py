"""Array operations for NumPy, torch and TensorFlow behind one interface, `Backend`, which models get as `ops`.

`get_backend` imports a framework on first use. NumPy only acts; the other two also compute gradients.
"""

import gc
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from ray_rl.backends.base import Array, Backend, NativePart
from ray_rl.backends.numpy.ops import NumpyBackend
from ray_rl.core.errors import ConfigError

__all__ = ["NUMPY", "Array", "Backend", "NativePart", "framework_of", "get_backend", "import_backend", "is_installed"]

NUMPY = NumpyBackend()

# framework: its package
_PACKAGES = {"torch": "torch", "tf": "tensorflow"}
_BASE_CLASSES = {("torch", "Module"): "torch", ("keras", "Layer"): "tf"}


def is_installed(framework: str) -> bool:
    return find_spec(_PACKAGES[framework]) is not None


def get_backend(framework: str, *, training: bool = False, gpu: bool = False) -> Backend:
    if framework == "numpy":
        return NUMPY
    return import_backend(framework).Ops(training=training, gpu=gpu)


def import_backend(framework: str) -> ModuleType:
    if not is_installed(framework):
        package = _PACKAGES[framework]
        message = f"framework {framework!r} needs {package}, which is not installed: pip install {package}"
        raise ConfigError(message, "framework")
    # A framework's import makes many objects that all stay, so collecting garbage meanwhile only slows it.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return import_module(f"ray_rl.backends.{framework}.ops")
    finally:
        if collecting:
            gc.enable()


def framework_of(part: object) -> str | None:
    """The framework that a torch module or Keras layer (a class or an instance) belongs to; otherwise None."""
    cls = part if isinstance(part, type) else type(part)
    for base in cls.__mro__:
        package = base.__module__.partition(".")[0]
        if framework := _BASE_CLASSES.get((package, base.__name__)):
            return framework
    return None
