"""The last steps of agents that end before their episode does, since the env may still pay them."""

from collections.abc import Callable
from dataclasses import dataclass

from ray_rl.core import Tree
from ray_rl.env_runners.sampling.pending import Outcome, PendingTransitions

_TRIAL_AGENTS = 100  # that end early and get nothing more, before the env is taken to pay none late
_MOST_WAITING = 1024  # steps, beyond which no lanes are added for their sake
_MISSED = (
    "An agent was paid after its last step had been sent to the learner, so only the returns count that reward. "
    "Such steps wait for their episode's end from here on, unless over {:,} are waiting in one runner."
)


@dataclass(slots=True)
class LastStep:
    lane: int
    outcome: Outcome
    successor: Tree | None  # the inputs and the state after it, if they are kept
    sent: bool = False


class LastSteps:
    """One policy's. A step waits, open and in its lane, until its episode ends or its agent comes back.

    Waiting makes a step stale, and keeps its lane from other agents. So until the env has paid late, a step gives way
    to an agent that needs a lane. Once the env has shown that it does not pay late, no step outlasts its fragment.
    """

    def __init__(
        self, pending: PendingTransitions, free_lane: Callable[[int], None], warn: Callable[[str], None]
    ) -> None:
        self._pending = pending
        self._free_lane = free_lane
        self._warn = warn
        self._waiting: dict[int, LastStep] = {}  # by lane, the oldest first
        self._closed: list[LastStep] = []  # for the next fragment. Until then they can still be paid
        self._pays_late = False
        self._settled = 0

    def add(self, step: LastStep) -> None:
        self._waiting[step.lane] = step

    def pay(self, step: LastStep, reward: float) -> None:
        step.outcome.reward += reward
        self._pays_late = True
        if step.sent:
            self._warn(_MISSED.format(_MOST_WAITING))

    def settle(self, step: LastStep) -> None:
        """Nothing more will be paid to this step."""
        self._settled += 1
        if self._waiting.get(step.lane) is step:
            self._close(step)

    def make_room(self) -> None:
        """Free a lane, unless it is better to add one."""
        if len(self._waiting) > (_MOST_WAITING if self._pays_late else 0):
            self._close(next(iter(self._waiting.values())))

    def before_fragment(self) -> None:
        if self._settled >= _TRIAL_AGENTS and not self._pays_late:
            for step in list(self._waiting.values()):
                self._close(step)
        for step in self._closed:
            step.sent = True
        self._closed = []

    def _close(self, step: LastStep) -> None:
        del self._waiting[step.lane]
        if step.successor is not None:
            self._pending.follow([step.lane], step.successor)
        self._pending.close(step.lane, step.outcome)
        self._closed.append(step)
        self._free_lane(step.lane)
