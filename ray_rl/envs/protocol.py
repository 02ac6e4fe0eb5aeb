"""The one way to reach envs, of any kind: ask by `reset` or `send`, and then `receive` their answers.

    envs.reset(ids, seeds)
    answers = envs.receive()        # first observations
    envs.send(answers.ids, actions)
    answers = envs.receive()        # observations, rewards and endings

An env's id is its index. Every `reset` and `send` is followed by a `receive`, which names the envs that have answered.
One that it does not name answers in a later `receive`. An episode's last answer has its final observation, and the
next episode begins only after a `reset`. Whatever an env raises becomes an `EnvFault` with its id.

Evaluation calls `reset_to` in place of `reset`.

Envs that are `out_of_step` answer whenever they are ready, each once for each time that it was asked. Their `receive`
waits a second at most, and may name none. In place of an answer, it may say that an env's episode is *lost*. That env
is then reset with a seed.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, Protocol, TypeVar

from ray_rl.core.errors import EnvError, MissingMethod, suggestion, summary, user_traceback
from ray_rl.core.scenario import Scenario
from ray_rl.envs.rendering import frame_rate, layers_of
from ray_rl.envs.sharing import Claim
from ray_rl.envs.turn import Agent, Turn

logger = logging.getLogger(__name__)

T = TypeVar("T")


class EnvLost(EnvError):
    """An env in a process of its own crashed or hung. It has been replaced, so its episode can be played again."""


class Upkeep(NamedTuple):
    """What envs that look after themselves have to report."""

    replaced: int = 0  # envs
    warnings: Sequence[str] = ()


class Answers(Protocol):
    """What `receive` returns. Each kind of env keeps them in the form that its sampler reads fastest."""

    @property
    def ids(self) -> Sequence[int]:
        """The envs that have answered."""

    def turns(self) -> dict[int, Turn]:
        """Each one's answer, by id, in the form that is the same for every kind of env."""


class Envs(ABC):
    """A runner's envs, single- or multi-agent."""

    instances: list[Any]  # the env objects
    size: int
    claim: Claim | None = None
    # Envs in lockstep cannot wait for each other. A seeded reset begins an episode in all of them, from the first
    # seed, and `send` needs an action for each, even for one that has yet to answer its reset.
    in_lockstep = False
    seeds_each = True  # `reset_to` gives each env its own scenario. Otherwise all of them share the first
    out_of_step = False
    lasting = False  # out of step, an id stays the same env's, so a slow one can be made to count as much as the others

    @abstractmethod
    def reset(self, ids: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        """Ask these envs to begin an episode. Without seeds, they are envs whose episodes have just ended."""

    @abstractmethod
    def reset_to(self, ids: Sequence[int], scenarios: Sequence[Scenario]) -> None:
        """Ask each of these envs to begin its scenario. Each gets a copy of the options."""

    def side_by_side(self, scenarios: Sequence[Scenario]) -> int:
        """How many of the first scenarios can begin at once."""
        return min(self.size, len(scenarios))

    @abstractmethod
    def send(self, ids: Sequence[int], actions: Sequence[Any]) -> None:
        """Ask each of these envs to take a step with its action."""

    @abstractmethod
    def receive(self) -> Answers:
        """The answers that have not been received yet."""

    @abstractmethod
    def joint_action(self, actions: dict[Agent, Any]) -> Any:
        """What `send` takes for one env, given the action of each agent whose turn it is."""

    def pending_rewards(self, index: int) -> dict[Agent, Any]:
        """Rewards that have been earned but that no answer has reported yet."""
        return {}

    @abstractmethod
    def render(self, index: int) -> Any:
        """After `send`, it shows the step's outcome."""

    @abstractmethod
    def env_and_info(self, index: int) -> tuple[Any, Any]:
        """The env, and the info of its last answer. With several agents, each one's last, by agent."""

    def is_whole(self, index: int) -> bool:
        """Whether the episode that has just ended was seen from its beginning. Only then is its return reported."""
        return True

    def can_render_step(self, index: int) -> bool:
        """Whether `render` would show the step just taken."""
        return True

    def frame_rate(self) -> float:
        return frame_rate(self.instances[0])

    def single_envs(self) -> Sequence[Any]:
        """The env objects, or the members of a vector env if they are in this process."""
        return self.instances

    def call(self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """Call a method of each env, or read an attribute. It is that of the outermost wrapper that has one."""
        return [_call(env, name, arguments, keywords) for env in self.single_envs()]

    def beside(self, work: Callable[["Envs", int], T]) -> list[T]:
        """What `work` gives in each process that has some of the envs. It gets those, and the id of the first."""
        return [work(self, 0)]

    def prepare_replacements(self, work: Callable[["Envs", int], list[str]]) -> None:  # noqa: B027
        """Have this done beside any env that takes another's place, before its first reset. It returns warnings."""

    def take_upkeep(self) -> Upkeep:
        """Since the last call."""
        return Upkeep()

    def close(self) -> None:
        if not self.claim or self.claim.owns:
            close_all(self.instances)
        if self.claim:
            self.claim.release()


def _call(env: Any, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    layers = list(layers_of(env))
    owners = [layer for layer in layers if hasattr(layer, name)]
    if not owners:
        hint = suggestion(name, [known for layer in layers for known in dir(layer)])
        raise MissingMethod(f"{type(layers[0]).__name__} has no {name!r}.{hint}")
    found = getattr(owners[-1], name)
    if not (callable(found) or arguments or keywords):
        return found
    try:
        return found(*deepcopy(arguments), **deepcopy(keywords))
    except Exception as error:
        raise EnvError(f"an env's {name}() raised\n{user_traceback(error)}") from error


def close_all(envs: Sequence[Any]) -> None:
    for env in envs:
        try:
            if hasattr(env, "close"):
                env.close()
        except Exception as error:
            logger.warning("%s.close() raised %s", type(env).__name__, summary(error))
