"""The user's own code, called as a run goes on: `Callbacks`, and RLlib's callbacks with their `metrics_logger`."""

from ray_rl.callbacks.base import Callbacks, EndedEpisode

__all__ = ["Callbacks", "EndedEpisode"]
