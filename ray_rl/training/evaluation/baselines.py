"""A run's baselines: their scores on its scenarios, and the policy's lead over each."""

import zlib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from ray_rl.core import Episode, EvaluationResult, Weights
from ray_rl.core.intervals import paired_difference, unpaired_difference
from ray_rl.env_runners.evaluation.contestant import Contestant
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.training.evaluation.round import EvaluationRound
from ray_rl.training.results import evaluation_result


class PlayedBaseline(NamedTuple):
    means: dict[str, Any]
    returns: list[float]  # those that count, by episode


class Baselines:
    """They play once for each length of round, and again when the envs or the opponents may have changed."""

    def __init__(self, runners: EnvRunnerClient, contestants: Sequence[Contestant]) -> None:
        self._runners = runners
        self._contestants = contestants
        self._task: object = None
        self._played: dict[tuple[int, bool], dict[str, PlayedBaseline]] = {}

    def played(
        self, weights: dict[str, Weights], duration: int, *, in_steps: bool, wait_for_room: bool
    ) -> dict[str, PlayedBaseline] | None:
        """Call it while the runners are idle. `weights` are those of the round that they will be compared with.

        Without `wait_for_room`, it is None if the runners are lost and the cluster has no room for them.
        """
        if not self._contestants:
            return {}
        spec = self._runners.spec
        task = self._runners.task, [_checksum(weights[name]) for name in weights if name in spec.selection.unscored]
        if task != self._task:
            self._task = task
            self._played = {}
        played = self._played.setdefault((duration, in_steps), {})
        for contestant in self._contestants:
            if contestant.name not in played:
                own = EvaluationRound(
                    self._runners,
                    weights,
                    spec.scenarios,
                    duration,
                    in_steps=in_steps,
                    contestant=contestant,
                    videos=False,
                )
                if not own.wait(wait_for_room=wait_for_room):
                    return None
                played[contestant.name] = PlayedBaseline(_means(own.result()), _returns(spec, own.episodes()))
        return dict(played)


def with_leads(
    baselines: Mapping[str, PlayedBaseline], spec: EnvRunnerSpec, episodes: Sequence[Episode], *, paired: bool
) -> dict[str, dict[str, Any]]:
    """A result's `baselines`, given the policy's episodes. A paired lead is over the scenarios that both played."""
    ours = _returns(spec, episodes)
    results = {}
    for name, (means, theirs) in baselines.items():
        shared = min(len(ours), len(theirs))
        lead = paired_difference(ours[:shared], theirs[:shared]) if paired else unpaired_difference(ours, theirs)
        leads = {"lead": lead.mean, "lead_low": lead.low, "lead_high": lead.high, "paired": paired}
        results[name] = deepcopy(means) | leads
    return results


def blank_baselines(spec: EnvRunnerSpec, contestants: Sequence[Contestant]) -> dict[str, dict[str, Any]]:
    """With the keys of a result's `baselines`, and NaN for whatever is measured."""
    blank = {}
    for contestant in contestants:
        result = evaluation_result([], contestant.policies, 0, [], spec.opponents, info_keys=spec.info_metrics)
        blank[contestant.name] = PlayedBaseline(_means(result), [])
    return with_leads(blank, spec, [], paired=True)


def _means(result: EvaluationResult) -> dict[str, Any]:
    means: dict[str, Any] = dict(result["env_runners"])
    if "opponents" in result:
        means["opponents"] = result["opponents"]
    return means


def _returns(spec: EnvRunnerSpec, episodes: Sequence[Episode]) -> list[float]:
    return [spec.selection.score(episode) for episode in episodes]


def _checksum(weights: Weights) -> list[int]:
    return [zlib.crc32(array.tobytes()) for array in weights.arrays.values()]
