"""Passes the newest rendered frame from a runner to the driver. The runner never waits for the driver."""

import threading
from typing import Any


class Mailbox:
    """Holds one item. It is used directly when the sender and the receiver are in one process."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._item: Any = None
        self._open = True

    def accepts(self) -> bool:
        """Whether `put` would take an item now, so that the sender can skip rendering one."""
        return self._open

    def put(self, item: Any) -> bool:
        """Replace any item that has not been taken. Returns False once the mailbox is shut."""
        with self._changed:
            self._item = item
            self._changed.notify()
        return self._open

    def take(self, timeout_s: float) -> Any:
        """The newest item, or None if none comes in time."""
        with self._changed:
            self._changed.wait_for(lambda: self._item is not None, timeout_s)
            item = self._item
            self._item = None
        return item

    def shut(self) -> None:
        self._open = False
