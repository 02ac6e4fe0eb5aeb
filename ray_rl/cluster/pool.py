"""The pool interface, and the pool that keeps its workers in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Protocol

LOCAL_NODE = "local"


@dataclass(frozen=True)
class Role:
    """One kind of worker and what it asks of a cluster. A count of 0 means one worker in the driver."""

    name: str
    count: int
    cpus: float
    resources: dict[str, float] = field(default_factory=dict)
    call_timeout_s: float = 900

    def worker_name(self, index: int) -> str:
        return f"{self.name} {index + 1}" if self.count else f"the driver's {self.name}"


class Pending(Protocol):
    """Calls that have been sent, one to each of some workers."""

    def ready(self) -> bool:
        """Whether `results` would return, or raise, at once."""

    def results(self) -> list[Any]:
        """In the order of the workers. Raises a worker's error, or `WorkerError` at the deadline."""


class Pool(ABC):
    """Workers are plain objects with a `close` method. They are reached only through these calls."""

    size: int
    node_ids: list[str]

    @abstractmethod
    def wait_until_started(self) -> None: ...

    @abstractmethod
    def submit(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> Pending:
        """Call `method` on each of the workers that `arguments` has an index for."""

    @abstractmethod
    def close(self) -> None: ...

    def first_ready(self, calls: Sequence[Pending]) -> int:
        """Wait until any of these is ready, and give the place of the first that is."""
        return 0

    def ask(self, index: int, method: str, *arguments: Any) -> Any:
        return self.submit(method, {index: arguments}).results()[0]

    def ask_all(self, method: str, *arguments: Any) -> list[Any]:
        return self.submit(method, dict.fromkeys(range(self.size), arguments)).results()


@dataclass(frozen=True)
class _Done:
    values: list[Any]

    def ready(self) -> bool:
        return True

    def results(self) -> list[Any]:
        return self.values


class LocalPool(Pool):
    """Calls run at once on the caller's stack, with no deadline, so breakpoints work."""

    def __init__(self, factories: Sequence[Callable[[], Any]]) -> None:
        self.size, self.node_ids = len(factories), [LOCAL_NODE] * len(factories)
        self._factories = factories
        self._closing = ExitStack()
        self.workers: list[Any] = []

    def wait_until_started(self) -> None:
        for factory in self._factories[len(self.workers) :]:
            self.workers.append(factory())
            self._closing.callback(self.workers[-1].close)

    def submit(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> Pending:
        return _Done([getattr(self.workers[index], method)(*values) for index, values in arguments.items()])

    def close(self) -> None:
        self._closing.close()
