"""The keys of a result."""

from ci.reference.markdown import Blocks, table
from ci.reference.source import attribute_docstrings, docstring
from ray_rl.core import result

_SECTIONS = {
    "The top level": result.Result,
    "`env_runners` and `evaluation/env_runners`": result.EnvRunnerResult,
    "`evaluation`": result.EvaluationResult,
    "`evaluation/opponents/<name>`": result.OpponentResult,
    "`self_play`": result.SelfPlayResult,
    "`videos`": result.VideoResult,
}
# Learners report these beside the numbers that their algorithm declares.
_OF_LEARNERS = {
    "`grad_norm`": "The global norm of the gradient, before clipping.",
    "`num_optimizer_steps_lifetime`": "The updates of the whole run.",
    "`lr`, or `actor_lr`, `critic_lr` and `alpha_lr`": "The learning rates in use.",
    "`vf_explained_var`": "With a value function, the share of its targets' variance that it predicted, down to -1.",
    "`replay_size`, `replay_bytes`": "With replay, the steps and the bytes in the buffer.",
    "`prioritized_replay_beta`": "With prioritised replay, its current value.",
    "`num_target_updates_lifetime`": "With a target network, how often it has been updated.",
    "`validation_loss`": "With a dataset, the loss on the held-out episodes, or on a buffer's worth if there are more. "
    "It is NaN if there are none.",
}


def page() -> Blocks:
    yield "# Result keys"
    yield (
        "A [result](../training.md#results) is a nested dict. Here and in `stop`, a `/` marks the nesting. "
        "Results also have [RLlib's keys](../rllib-scripts.md#result-keys), and those that your callbacks add."
    )
    for heading, keys in _SECTIONS.items():
        meanings = attribute_docstrings(keys)
        yield f"## {heading}"
        yield docstring(keys)
        yield table(["Key", "Meaning"], [(f"`{key}`", meanings.get(key, "")) for key in keys.__annotations__])
    yield "## `learners`"
    yield (
        "Under `learners/<policy id>/` are [the algorithm's losses and schedules](algorithms.md), and these keys. A "
        "loss is the mean over the iteration's updates, and is NaN if there were none. When there is only one policy, "
        "its id is `default_policy`."
    )
    yield table(["Key", "Meaning"], _OF_LEARNERS.items())
