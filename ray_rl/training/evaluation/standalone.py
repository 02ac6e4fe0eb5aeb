"""Playing a contest on a pool of its own, in this process or on actors."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ray_rl.cluster.placement import Placement, Reservation
from ray_rl.cluster.pool import RetryLimits
from ray_rl.core import EvaluationResult
from ray_rl.envs.rendering import has_display
from ray_rl.envs.sole import let_go_of_idle_envs
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient, env_runner_factory
from ray_rl.training.evaluation.contest import Contest, Request, plan_contest
from ray_rl.training.evaluation.round import EvaluationRound
from ray_rl.training.resources import RunResources
from ray_rl.training.results import add_limits
from ray_rl.video.download import VideoDownloader
from ray_rl.video.sender import HOLD_S
from ray_rl.video.window import Screen


@contextmanager
def runners_for(contest: Contest) -> Iterator[EnvRunnerClient]:
    """The one pool in which all the contestants play."""
    settings = contest.settings
    pool_spec = RunResources.of(settings).evaluation_runners
    limits = RetryLimits(settings.actor_start_timeout_s, settings.num_consecutive_failures_tolerance)
    placement = Placement(limits, Reservation(), local=settings.local_mode)
    screen = Screen(present=has_display())
    with ExitStack() as closing:
        closing.callback(let_go_of_idle_envs)
        factory = env_runner_factory(contest.spec, pool_spec, 0, placement, screen, closing)
        pool = placement.start([(pool_spec, factory)])[pool_spec.name]
        closing.callback(pool.close)
        yield EnvRunnerClient(pool, contest.spec, VideoDownloader(contest.videos or Path()))
        if contest.spec.paced and screen.usable():
            time.sleep(HOLD_S)  # so that the last frame is seen


def play(contest: Contest, runners: EnvRunnerClient, name: str, only: Sequence[int] | None = None) -> EvaluationRound:
    """One contestant's round, once it has ended. With `only`, just the episodes with those numbers, each filmed."""
    played = EvaluationRound(
        runners,
        contest.weights,
        contest.scenarios,
        contest.duration,
        in_steps=contest.in_steps,
        contestant=contest.contestants[name],
        videos=contest.videos is not None or only is not None,
        only=only,
    )
    played.wait()
    return played


def evaluate_checkpoint(path: str | Path, changes: Mapping[str, Any], **request: Any) -> EvaluationResult:
    """A contest of one, as a run would report its round. The keywords are those of `Request`."""
    name = str(path)
    contest = plan_contest({name: {"checkpoint": path}}, changes, Request(runs_own_duration=True, **request))
    with runners_for(contest) as runners:
        result = play(contest, runners, name).result()
    add_limits(result["env_runners"], contest.settings)
    return result
