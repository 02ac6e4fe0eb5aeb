"""Keeping a run's page and events up to date as it trains."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ray_rl.core.errors import RayRLError, summary
from ray_rl.storage.run_folder import RunFolder
from ray_rl.training.report.page import PAGE, PageRun, write_page
from ray_rl.training.report.tensorboard import TensorBoardWriter
from ray_rl.training.results import Result

logger = logging.getLogger(__name__)

_INTERVAL_S, _MOST_SHARE = 5.0, 0.01  # between writes of the page, and of the run's time that they may take


class LiveReport:
    """Both can be made again or done without, so nothing that goes wrong here ends the run."""

    def __init__(self, folder: RunFolder, env_steps: int) -> None:
        self._page, self._due_at, self._stale = folder.path / PAGE, 0.0, False
        self._said: set[str] = set()
        self._run: PageRun | None = None
        self._board: TensorBoardWriter | None = None
        with self._forgiving(PAGE):
            name = folder.location.resolve().name
            self._run = PageRun.read(folder.path, self._page, name, whole=folder.location is folder.path)
        with self._forgiving("TensorBoard's events"):
            self._board = TensorBoardWriter(folder.path, env_steps)

    def add(self, result: Result) -> None:
        if self._board:
            with self._forgiving("TensorBoard's events"):
                self._board.add(result)
        if self._run:
            with self._forgiving(PAGE):
                self._run.history.add(result)
            self._stale = True
            if result.get("done") or time.monotonic() >= self._due_at:
                self.write_page()

    def close(self) -> None:
        self.write_page()
        if self._board:
            with self._forgiving("TensorBoard's events"):
                self._board.close()

    def write_page(self) -> None:
        if self._run and self._stale:
            began, self._stale = time.monotonic(), False
            with self._forgiving(PAGE):
                write_page(self._page, self._run.name, [self._run])
            self._due_at = time.monotonic() + max(_INTERVAL_S, (time.monotonic() - began) / _MOST_SHARE)

    @contextmanager
    def _forgiving(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if what not in self._said:
                self._said.add(what)
                cause = error if isinstance(error, RayRLError) else summary(error)
                logger.warning("Cannot keep %s up to date: %s", what, cause)
