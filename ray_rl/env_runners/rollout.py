"""What a runner returns from one call to sample or evaluate."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ray_rl.core import Episode, Fragment
from ray_rl.env_runners.sampling.tally import Tally
from ray_rl.video.recorder import Recordings


class FragmentSummary(NamedTuple):
    """What the driver reads of a fragment, which may go to its replay shard without passing through the driver."""

    tally: Tally | None  # of the steps since the last one, once there are enough
    for_statistics: Fragment | None  # for replay: only the columns that the learner keeps statistics of


@dataclass(frozen=True)
class Rollout:
    episodes: list[Episode]  # that ended
    recordings: Recordings
    fragments: dict[str, Fragment]  # by policy
    env_steps: int = 0
    number: int = 0  # one more than the previous rollout's exactly when this one continues it
    env_s: float = 0.0
    acting_s: float = 0.0  # the rest of the call
    cpu_s: float = 0.0  # that the runner's process computed for, in both
    logged: list[Any] = field(default_factory=list)  # by callbacks
    summaries: dict[str, FragmentSummary] = field(default_factory=dict)  # of the fragments
    parameter_noise: dict[str, float] = field(default_factory=dict)  # the scales, by policy that has any
    replaced_envs: int = 0  # that had crashed or hung in processes of their own
    repeated: bool | None = None  # in evaluation: whether the env followed its seed, if that was checked
    seeds_each: bool = True  # in evaluation: each env had a seed of its own
