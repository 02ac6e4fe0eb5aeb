"""ray_rl's own callbacks, which are called at each episode's end and with each result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class EndedEpisode:
    """What `Callbacks.on_episode_end` is given."""

    total_return: float
    """The episode's return."""
    length: int
    """Its length in env steps."""
    policy_returns: dict[str, list[float]]
    """For each policy, a list of its agents' returns."""
    info: Any
    """The env's last info dict. With several agents, a dict of each agent's last one."""
    env: Any
    """The env. With a vector env, this is the whole vector env."""
    evaluation: bool
    """Whether this is an evaluation episode."""
    worker_index: int
    """Which env runner played it."""
    vector_index: int
    """In which of that runner's envs."""


class Callbacks:
    """The base of your callbacks. Give the subclass as `callbacks`.

    The driver and every env runner each make an instance. An error in a callback ends the run.
    """

    trainer: Any = None
    """In the driver's instance, the run's `Trainer`."""

    def on_episode_end(self, episode: EndedEpisode) -> Mapping[str, float] | None:
        """Called in the env runner, in training and in evaluation, before the env is reset.

        Each number that it returns is reported as `custom_metrics/<name>_mean`, `_min` and `_max`, under `env_runners/`
        or `evaluation/env_runners/`, over the same episodes as the returns. A name appears once an episode has given it
        a value, and NaN counts as no value.
        """
        return None

    def on_train_result(self, result: dict[str, Any]) -> None:
        """Called in the driver, before `stop` is checked and the result is written.

        It may add JSON values to the result, but not change those that are there, except that `result["done"] = True`
        ends the run.
        """
