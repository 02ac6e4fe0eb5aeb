"""The synchronous flow: every runner samples with the same weights, and then the learners learn from all of it."""

import math
from dataclasses import dataclass
from typing import Any

from ray_rl.algorithms.base import OnPolicySettings
from ray_rl.fragment import Episode, join
from ray_rl.learning.learner import Learner
from ray_rl.runners.env_runner import Report
from ray_rl.runners.group import RunnerGroup
from ray_rl.runs.results import Progress
from ray_rl.seeds import Stream, generator


@dataclass(frozen=True)
class Iteration:
    env_steps: int
    episodes: list[Episode]
    videos: list[dict[str, Any]]
    learners: dict[str, dict[str, float]]


class SynchronousFlow:
    def __init__(self, settings: OnPolicySettings, runners: RunnerGroup, learners: dict[str, Learner]) -> None:
        self._runners, self._learners = runners, learners
        share = math.ceil(settings.train_batch_size / (runners.pool.size * runners.spec.num_envs))
        length = settings.rollout_fragment_length or share
        self._lengths = [min(length, share - start) for start in range(0, share, length)]

    def step(self, progress: Progress) -> Iteration:
        weights = {name: learner.weights(progress.iteration) for name, learner in self._learners.items()}
        rounds: list[list[Report]] = []
        videos = []
        for length in self._lengths:
            rounds.append(self._runners.pool.ask_all("sample", length, None if rounds else weights))
            videos += self._runners.videos(report.footage for report in rounds[-1])

        statistics = {}
        for number, name in enumerate(self._runners.spec.learners):
            learner = self._learners[name]
            pieces = (
                [r.fragments[name] for r in reports if name in r.fragments] for reports in zip(*rounds, strict=True)
            )
            fragments = {runner: join(each) for runner, each in enumerate(pieces) if each}
            rng = generator(self._runners.spec.seed, Stream.MINIBATCHES, progress.iteration, number)
            statistics[name] = learner.learn(fragments, progress.env_steps, rng)

        reports = [report for reports in rounds for report in reports]
        episodes = [episode for report in reports for episode in report.episodes]
        return Iteration(sum(report.env_steps for report in reports), episodes, videos, statistics)
