"""What a runner keeps of a policy's steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ray_rl.backends import NUMPY
from ray_rl.core import Fragment, tree
from ray_rl.core.columns import ExtraColumn, FromFragment, FromInfo, FromOutput
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import replay_state_interval, with_central
from ray_rl.env_runners.computed_columns import ComputedSpec
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.own_parts import ObservationNetwork


@dataclass(frozen=True)
class FragmentSpec:
    """Every fragment has inputs, actions, rewards and flags. This says what else it has."""

    policy_outputs: bool  # keep `action_dist_inputs` and `value`, and compute `logp`
    next_values: bool  # compute `next_value` and drop the successors. It needs `policy_outputs`
    for_replay: bool  # states at replay's interval, sequences that run on across fragments, filtered columns reported
    extra: Mapping[str, ExtraColumn] = field(default_factory=dict)  # kept in `steps["extra"]`, by name
    parts: Mapping[str, ObservationNetwork] = field(default_factory=dict)  # those that a `FromFragment` reads
    final_observations: bool = False  # every termination has a successor too. A `FromFragment` needs this
    valued: tuple[str, ...] = ()  # extra columns that the learner values itself, so it needs the successors
    noiseless_every: int | None = None  # one episode in this many is played without exploring

    def __post_init__(self) -> None:
        if self.next_values and not self.policy_outputs:
            raise ValueError("next_values needs policy_outputs, since most next values are those of later steps.")
        for name, column in self.extra.items():
            if not isinstance(column, ExtraColumn):
                kinds = "a FromInfo, a FromOutput or a FromFragment"
                raise ConfigError(f"the extra column {name!r} should be {kinds}, not {column!r:.60}.", "algorithm")

    @cached_property
    def outputs(self) -> dict[str, str]:
        """The column for each of the policy's outputs that a sampler keeps. A `Tallier` always reads the first."""
        outputs = {"action_dist_inputs": "action_dist_inputs"}
        if self.policy_outputs:
            outputs["value"] = "vf_preds"
        return outputs

    @cached_property
    def from_info(self) -> dict[str, FromInfo]:
        return {name: column for name, column in self.extra.items() if isinstance(column, FromInfo)}

    @cached_property
    def from_outputs(self) -> dict[str, FromOutput]:
        return {name: column for name, column in self.extra.items() if isinstance(column, FromOutput)}

    @cached_property
    def computed(self) -> ComputedSpec:
        columns = {name: column for name, column in self.extra.items() if isinstance(column, FromFragment)}
        return ComputedSpec(columns, self.parts)

    def for_traces(self) -> "FragmentSpec":
        """For runners that keep no steps: only the columns that their videos' traces show."""
        traced = {name: column for name, column in self.computed.columns.items() if column.traced}
        return FragmentSpec(self.policy_outputs, self.next_values, self.for_replay, extra=traced, parts=self.parts)

    def state_interval(self, policy: BatchPolicy) -> int:
        """Steps between stored states."""
        length = policy.module_spec.sequence_length
        if self.for_replay:
            return replay_state_interval(policy.network.initial_state, length)
        return length

    def finished(self, fragment: Fragment, policy: BatchPolicy) -> Fragment:
        """The fragment with `logp` and `next_value`, which are computed for all its steps at once."""
        if self.policy_outputs:
            acted = policy.module_spec.actions.distribution(NUMPY, fragment.steps["action_dist_inputs"])
            fragment = fragment.with_steps(logp=acted.logp(fragment.steps["action"]))
        else:
            steps = fragment.steps.copy()
            del steps["action_dist_inputs"]
            fragment = replace(fragment, steps=steps)
        if self.next_values:
            successors = fragment.successors
            fragment = fragment.with_next_values(_values_of_successors(fragment, policy))
            if self.valued:
                fragment = replace(fragment, successors=successors)
        return fragment


def _values_of_successors(fragment: Fragment, policy: BatchPolicy) -> np.ndarray:
    previous = dict(with_central(fragment.successors["inputs"], fragment.central))
    obs = previous.pop("obs")
    if len(tree.leaves(obs)[0]) == 0:
        return np.zeros(0)
    outputs, _ = policy.forward(obs, previous, fragment.successors["state"])
    return outputs["vf_preds"]
