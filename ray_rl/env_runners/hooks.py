"""What a runner needs of the user's callbacks. The driver's plan says what provides it, in `make_hooks`."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ray_rl.callbacks import Callbacks
from ray_rl.callbacks.spec import CallbackSpec
from ray_rl.envs.protocol import Envs
from ray_rl.envs.single_agent import Rows
from ray_rl.envs.source import EnvContext
from ray_rl.envs.turn import Agent


class EpisodeHooks(Protocol):
    """Is told of every reset and step, by env. With several agents, each of a step's values is a dict by agent."""

    def created(self, index: int) -> None:
        """A single-agent env is about to be reset."""

    def created_with_agents(self, index: int, episode_id: int, policy_of: Callable[[Agent], str]) -> None:
        """A multi-agent env is about to be reset."""

    def began(self, index: int, obs: Any, info: Any) -> None: ...

    def stepped(
        self,
        index: int,
        *,
        action: Any,
        obs: Any,
        reward: Any,
        info: Any,
        terminated: bool,
        truncated: bool,
        left: Mapping[Agent, bool] | None = None,
    ) -> None:
        """`left` has the agents whose own episodes ended with the step, and whether each terminated."""

    def paid(self, index: int, rewards: Mapping[Agent, float]) -> None:
        """Agents got rewards that came with no step: at the reset, or when the episode was cut short."""

    def ended(self, index: int) -> dict[str, float]:
        """Returns the episode's custom metrics."""

    def sampled(self) -> None:
        """A call to sample or evaluate is about to return."""


def tell_of_step(hooks: EpisodeHooks, envs: Envs, index: int, action: Any, rows: Rows, row: int) -> None:
    """The step of a single-agent env, whose outcome is in this `row` of the `rows`."""
    hooks.stepped(
        index,
        action=action,
        obs=rows.obs[row],
        reward=float(rows.reward[row]),
        info=envs.env_and_info(index)[1],
        terminated=bool(rows.terminated[row]),
        truncated=bool(rows.truncated[row]),
    )


class RunnerHooks(Protocol):
    """One runner's callbacks. Making them tells them of its envs."""

    @property
    def view(self) -> Any:
        """What a function that the driver sends to the runner is called with."""

    @property
    def own(self) -> list[Callbacks]:
        """The callbacks of ray_rl's own kind."""

    @property
    def episodes(self) -> EpisodeHooks | None:
        """None if no callback follows episodes step by step."""

    def take_logged(self) -> list[Any]:
        """What the callbacks have logged since the last call. Only the driver reads it."""


class MakeHooks(Protocol):
    def __call__(
        self, callbacks: CallbackSpec | None, envs: Envs, context: EnvContext, warn: Callable[[str], None]
    ) -> RunnerHooks: ...
