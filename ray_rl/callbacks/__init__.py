"""The user's own code, called as a run goes on. Callbacks of RLlib's kind are in `ray_rl.rllib`."""

from ray_rl.callbacks.base import Callbacks, EndedEpisode

__all__ = ["Callbacks", "EndedEpisode"]
