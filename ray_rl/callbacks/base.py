"""ray_rl's own callbacks, which are called at each episode's end and with each result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class EndedEpisode:
    total_return: float
    length: int
    policy_returns: dict[str, list[float]]  # of each agent that used the policy
    info: Any  # the env's last info dict; with several agents, each one's last, by agent
    env: Any
    evaluation: bool
    worker_index: int
    vector_index: int


class Callbacks:
    """Each runner makes an instance of its own, and so does the driver."""

    trainer: Any = None  # in the driver's instance, the run's Trainer

    def on_episode_end(self, episode: EndedEpisode) -> Mapping[str, float] | None:
        """Called in the runner, before the env is reset. The numbers that it returns become `custom_metrics`."""
        return None

    def on_train_result(self, result: dict[str, Any]) -> None:
        """Called in the driver, before `stop` is checked and the result is written. It may add keys, and `done`."""
