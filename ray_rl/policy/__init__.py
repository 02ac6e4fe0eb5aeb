"""A trained policy that acts, and loading one from a checkpoint. This needs neither Ray, a framework nor the env."""

from ray_rl.policy.agent import (
    Policy,
    batch_policy_of,
    has_memory,
    learned_log_of,
    needs_masks,
    needs_wrappers,
    widen_batches,
    with_memory_of,
)
from ray_rl.policy.loading import load_policy, read_policy

__all__ = [
    "Policy",
    "batch_policy_of",
    "has_memory",
    "learned_log_of",
    "load_policy",
    "needs_masks",
    "needs_wrappers",
    "read_policy",
    "widen_batches",
    "with_memory_of",
]
