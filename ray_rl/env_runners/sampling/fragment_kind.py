"""What a runner keeps of a policy's steps, which depends on how they will be learned from."""

from enum import Enum, auto

import numpy as np

from ray_rl.backends import NUMPY
from ray_rl.core import Fragment, tree
from ray_rl.core.fragment import replay_state_interval, with_central
from ray_rl.modules.acting import BatchPolicy


class FragmentKind(Enum):
    SYNCHRONOUS = auto()  # learned from by the weights that acted, so the runner computes every value
    ASYNCHRONOUS = auto()  # learned from by newer weights, so the learner computes the values again
    REPLAY = auto()  # needs neither values nor log-probabilities

    @property
    def outputs(self) -> dict[str, str]:
        """The fragment's column for each of the module's outputs that is kept."""
        return {} if self is FragmentKind.REPLAY else {"action_dist_inputs": "action_dist_inputs", "value": "vf_preds"}

    def state_interval(self, policy: BatchPolicy) -> int:
        """Steps between stored states."""
        length = policy.module_spec.sequence_length
        return replay_state_interval(policy.network.initial_state, length) if self is FragmentKind.REPLAY else length

    def finished(self, fragment: Fragment, policy: BatchPolicy) -> Fragment:
        """The fragment with `logp` and `next_value`, which are computed for all its steps at once."""
        if self is FragmentKind.REPLAY:
            return fragment
        steps, successors = fragment.steps, fragment.successors
        acted = policy.module_spec.actions.distribution(NUMPY, steps["action_dist_inputs"])
        fragment = fragment.with_steps(logp=acted.logp(steps["action"]))
        if self is FragmentKind.ASYNCHRONOUS:
            return fragment
        previous = dict(with_central(successors["inputs"], fragment.central))
        obs = previous.pop("obs")
        if not len(tree.leaves(obs)[0]):
            return fragment.with_next_values(np.zeros(0))
        return fragment.with_next_values(policy.forward(obs, previous, successors["state"])[0]["vf_preds"])
