"""Keeping a run's page and events up to date as it trains."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from ray_rl.core import Result
from ray_rl.core.errors import RayRLError, summary
from ray_rl.storage.run_folder import RunFolder
from ray_rl.training.report.page import PAGE, PageRun, write_page
from ray_rl.training.report.tensorboard import TensorBoardWriter

logger = logging.getLogger(__name__)

_INTERVAL_S, _MAX_SHARE = 5.0, 0.01  # the least time between writes of the page; their share of the run's time


class LiveReport:
    """A run can do without its page and its events, so nothing that goes wrong here ends it."""

    def __init__(self, folder: RunFolder, env_steps: int) -> None:
        self._page, self._due_at, self._stale = folder.path / PAGE, 0.0, False
        self._said: set[str] = set()
        self._run: PageRun | None = None
        self._tensorboard: TensorBoardWriter | None = None
        with self._only_warning(PAGE):
            name = folder.location.resolve().name
            self._run = PageRun.read(folder.path, self._page, name, whole=folder.location is folder.path)
        with self._only_warning("TensorBoard's events"):
            self._tensorboard = TensorBoardWriter(folder.path, env_steps)

    def add(self, result: Result) -> None:
        if self._tensorboard:
            with self._only_warning("TensorBoard's events"):
                self._tensorboard.add(result)
        if self._run:
            with self._only_warning(PAGE):
                self._run.history.add(result)
            self._stale = True
            if result.get("done") or time.monotonic() >= self._due_at:
                self.write_page()

    def best_video(self) -> Path | None:
        """The video that the page shows as the best."""
        url = self._run and self._run.history.best_video()
        path = (self._page.parent / unquote(url)).resolve() if url else None
        return path if path and path.is_file() else None

    def close(self) -> None:
        self.write_page()
        if self._tensorboard:
            with self._only_warning("TensorBoard's events"):
                self._tensorboard.close()

    def write_page(self) -> None:
        if self._run and self._stale:
            began, self._stale = time.monotonic(), False
            with self._only_warning(PAGE):
                write_page(self._page, self._run.name, [self._run])
            self._due_at = time.monotonic() + max(_INTERVAL_S, (time.monotonic() - began) / _MAX_SHARE)

    @contextmanager
    def _only_warning(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if what not in self._said:
                self._said.add(what)
                cause = error if isinstance(error, RayRLError) else summary(error)
                logger.warning("Cannot keep %s up to date: %s", what, cause)
