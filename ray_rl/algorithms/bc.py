"""Behaviour cloning (Pomerleau 1991)."""

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.offline import OfflineSettings
from ray_rl.core import Fragment, Tree


class BC(Algorithm):
    """Its network has a value head, which it leaves untrained, so that an on-policy algorithm can go on from it."""

    settings_type = OfflineSettings
    reports = ("total_loss", "entropy")
    learns_values = False

    def columns(self, fragment: Fragment) -> dict[str, Tree]:
        return {"action": fragment.steps["action"]}

    def loss(self, update: Update) -> dict[str, Array]:
        """`L = -log π(a|s)`, as a mean over the recorded steps."""
        policy = update.actions.distribution(update.ops, update.policy.now["action_dist_inputs"])
        return {
            "total_loss": -update.mean(policy.logp(update.batch["action"])),
            "entropy": update.mean(policy.entropy()),
        }
