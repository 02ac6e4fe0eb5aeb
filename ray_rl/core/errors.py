"""The errors ray_rl raises. Each message says what went wrong, where, and what to do."""

import logging
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ray_rl.core.spelling import intended


class RayRLError(Exception):
    """A failure whose message explains it fully, so the command line prints it without a traceback."""


class ConfigError(RayRLError, ValueError):
    """A setting that cannot be applied. `setting` is its dotted name, used to point at a line in a file."""

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting
        self._several: list[ConfigError] = []

    @property
    def problems(self) -> "list[ConfigError]":
        """The errors that this one stands for: those that it was made `of`, or else itself."""
        return self._several or [self]

    @classmethod
    def of(cls, errors: "Iterable[ConfigError]") -> "ConfigError":
        """One error that tells of them all."""
        distinct = {}
        for error in errors:
            for problem in error.problems:
                distinct[str(problem), problem.setting] = problem
        problems = list(distinct.values())
        if len(problems) == 1:
            return problems[0]
        lines = [f"the settings have {len(problems)} problems:"]
        lines += [f"- {problem}" for problem in problems]
        combined = cls("\n".join(lines), problems[0].setting)
        combined._several = problems
        return combined


class SpecError(RayRLError, ValueError):
    """An array that does not have its declared shape or type."""


class EnvError(RayRLError):
    """An env raised, or returned something that cannot be learned from."""

    raised = False  # the env itself raised, so a fresh one may do better


class MissingMethod(EnvError):
    """`call_envs` named something that an env does not have."""


class EnvFault(Exception):
    """A fault of the env at `index` in a batch. A caller that knows the runner and step makes it an `EnvError`."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


class OutOfTime(Exception):
    """The run's `stop` on time came while it was waiting for envs that may never answer."""


class CallbackError(RayRLError):
    """The user's callback raised, or returned what a result cannot hold."""


class VideoError(RayRLError):
    """A video could not be made or delivered."""


class CheckpointError(RayRLError):
    """A checkpoint or run folder that cannot be read or written."""


class DamagedFile(CheckpointError):
    """A stored file that is missing, cut off or not as ray_rl wrote it. Reading it again will not help."""


class WorkerError(RayRLError):
    """An actor could not be scheduled, or kept failing."""


class WorkerLost(WorkerError):
    """A call has no answer, because its worker failed. The pool is replacing the worker."""


class PeerLost(WorkerError):
    """A learner could not finish an update, because another of the learners failed. It has dropped the update."""


class LearningError(RayRLError):
    """An update produced numbers that are not finite."""


@cache
def warn_once(message: str) -> None:
    """Log a warning, unless this process has already logged it."""
    logging.getLogger(__name__).warning(message)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known name that this one is a misspelling of, or nothing."""
    meant = intended(name, known)
    return f" Did you mean {meant!r}?" if meant else ""


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def user_traceback(error: BaseException) -> str:
    """The error's traceback without ray_rl's own frames, which say nothing about a fault in the user's code."""
    package = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not Path(frame.filename).is_relative_to(package)]
    return "".join(traceback.format_list(theirs)) + summary(error)
