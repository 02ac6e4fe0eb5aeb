"""A limit on the threads of NumPy's BLAS, which is cheap enough to set for one pass of a small network."""

import threading
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

_earlier_counts: list[list[tuple[LibController, int]]] = []  # for each limit in force, of the libraries that it changed
_lock = threading.Lock()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class ThreadLimit:
    """The count is the whole process's, so limits are undone newest first, whichever Python thread leaves."""

    def __init__(self, count: int | None) -> None:
        self._count = count

    def __enter__(self) -> None:
        changed = []
        with _lock:
            for library in _blas().lib_controllers:
                before = library.get_num_threads()
                if self._count not in (None, before):
                    library.set_num_threads(self._count)
                    changed.append((library, before))
            _earlier_counts.append(changed)

    def __exit__(self, *_: object) -> None:
        with _lock:
            for library, count in _earlier_counts.pop():
                library.set_num_threads(count)
