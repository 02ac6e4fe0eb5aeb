"""The interface of a pool of workers, and the pool that keeps its workers in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

LOCAL_NODE = "local"
_ROUNDING = 1e-6  # of a sum of fractions of a resource


@dataclass(frozen=True)
class PoolSpec:
    """One kind of worker, and the resources that each reserves. A count of 0 means one worker in the driver."""

    name: str
    count: int
    cpus: float
    gpus: float = 0
    resources: dict[str, float] = field(default_factory=dict)
    timeout_s: float = 900  # the longest that a worker may make no progress

    @property
    def needs(self) -> dict[str, float]:
        amounts = {"CPU": self.cpus, "GPU": self.gpus, **self.resources}
        return {name: amount for name, amount in amounts.items() if amount}

    @property
    def needs_in_words(self) -> str:
        return " and ".join(f"{n:g} {name}" for name, n in self.needs.items()) or "no resources"

    def fits(self, resources: Mapping[str, float]) -> bool:
        return all(resources.get(name, 0) + _ROUNDING >= amount for name, amount in self.needs.items())

    def worker_name(self, index: int) -> str:
        return f"{self.name} {index + 1}" if self.count else f"the driver's {self.name}"


class RetryLimits(NamedTuple):
    start_timeout_s: float | None  # None waits for as long as it takes
    failures: int  # how many times in a row one worker may fail


@dataclass(frozen=True)
class WorkerId:
    """Which worker a factory is asked for."""

    index: int  # in its pool
    restarts: int = 0  # how many workers have had this index before
    failures: int = 0  # how many of those failed in a row, without doing any useful work


Factory = Callable[[WorkerId], Callable[[], Any]]  # returns a constructor, which is sent to where the worker will run


class Call(Protocol):
    def done(self) -> bool:
        """Whether `result` would return, or raise, at once."""

    def result(self) -> Any:
        """Raises the worker's own error, or `WorkerLost` if the worker is being replaced."""


class Pool(ABC):
    """Workers of one kind. They are plain objects with a `close` method, and are reached only through `call`."""

    def __init__(self, spec: PoolSpec, factory: Factory) -> None:
        self.spec = spec
        self.size = max(spec.count, 1)
        self.factory = factory  # also makes replacements, so an owner may bring it up to date
        self.actors: list[Any] = []  # none in a local pool
        self.node_ids = [LOCAL_NODE] * self.size
        self.restarts = [0] * self.size
        self.preempts: Pool | None = None  # the pool that loses a worker if the cluster has no room for any of these

    @abstractmethod
    def call(self, index: int, method: str, *arguments: Any) -> Call:
        """Send a call to a worker, which answers its calls in order."""

    @abstractmethod
    def close(self) -> None: ...

    def ask(self, index: int, method: str, *arguments: Any) -> Any:
        return self.call(index, method, *arguments).result()

    def share(self, value: Any) -> Any:
        """What to give many calls in place of a value, which is then packed and stored only once."""
        return value

    def call_leaving(self, field: str, index: int, method: str, *arguments: Any) -> Call:
        """Like `call`, but if this field of the answer is large, it stays on the worker's node.

        It is then good only as an argument for another actor, which fetches it itself, and gets None if it is lost.
        """
        return self.call(index, method, *arguments)

    def available(self) -> list[int]:
        """The workers that can be called now."""
        return list(range(self.size))

    @property
    def concurrency(self) -> int:
        """How many of the workers can be working at one time."""
        return 1

    def wait_for_any(self, *, wait_for_room: bool = True) -> list[int]:
        """`available`, once there is any. Without `wait_for_room`, it is empty if the cluster has no room."""
        return self.available()

    def lacks_room(self) -> bool:
        """Whether all the workers have been lost, and the cluster has no place for any replacement."""
        return False

    def first_ready(self, calls: Sequence[Call]) -> int:
        """Wait until any of the calls is ready, and return the index of the first that is."""
        return 0

    def evict_one(self, to: PoolSpec) -> None:  # noqa: B027
        """Make room on the cluster for a worker that the run cannot do without, if losing workers here can."""

    def reset_failures(self, index: int) -> None:  # noqa: B027
        """Note that this worker has done useful work, so that its earlier failures no longer count."""


class LocalPool(Pool):
    """Calls run at once on the caller's stack, with no deadline and no second try, so debuggers work."""

    def __init__(self, spec: PoolSpec, factory: Factory) -> None:
        super().__init__(spec, factory)
        self.workers: list[Any] = []
        with ExitStack() as closing:
            for index in range(self.size):
                self.workers.append(factory(WorkerId(index))())
                closing.callback(self.workers[-1].close)
            self._closing = closing.pop_all()

    def call(self, index: int, method: str, *arguments: Any) -> Call:
        answer: Future[Any] = Future()
        answer.set_result(getattr(self.workers[index], method)(*arguments))
        return answer

    def close(self) -> None:
        self._closing.close()
