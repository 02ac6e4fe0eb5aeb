"""Runs each check on an env in turn, under a deadline."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from ray_rl.cli.check_env import checks, learning, libraries
from ray_rl.cli.check_env.checks import Finding, Status
from ray_rl.cli.check_env.deadline import DeadlineExceeded, deadline
from ray_rl.cli.check_env.survey import Survey
from ray_rl.cluster import private
from ray_rl.config.parse import evaluation_settings
from ray_rl.core.errors import ConfigError, RayRLError
from ray_rl.envs.factory import EnvInfo, inspect_env
from ray_rl.envs.source import env_source
from ray_rl.resolver.reading import read_settings
from ray_rl.resolver.unscheduled import refuse_unscheduled_evaluation
from ray_rl.rllib.settings.translation import canonical
from ray_rl.training.plan import make_plan

_LONGEST_CHECK_S = 120.0


def check_env(config: Mapping[str, Any], steps: int) -> Iterator[tuple[str, Finding]]:
    """Each check's title and finding, as it is made. An env that cannot even be made and reset raises."""
    settings = read_settings(config)
    if settings.external_env:
        raise ConfigError("external_env has no env to check. The run checks each request as it comes.", "external_env")
    refuse_unscheduled_evaluation(canonical(config))
    with deadline(_LONGEST_CHECK_S):
        env = inspect_env(env_source(settings, private.registered_env, settings.num_env_runners))
    survey = Survey(env, steps)
    plan = cache(lambda: make_plan(settings, private.registered_env))
    checks_by_title: dict[str, Callable[[EnvInfo], Finding]] = {
        "Spaces": checks.spaces,
        "Library's checker": libraries.library_checker,
        "Steps": lambda env: checks.stepping(env, steps),
        "Seeding": lambda _: checks.seeding(survey),
        "Sending to an actor": lambda env: checks.sending(env, local=settings.local_mode),
        "Video": lambda env: checks.rendering(env, evaluation_settings(settings).record_fps),
        "Module": lambda _: checks.modules(plan()),
    }
    of_learning: dict[str, Callable[[EnvInfo], Finding]] = {
        "Observations": lambda _: learning.observations(survey, plan()),
        "Rewards": lambda _: learning.rewards(survey, plan()),
        "Actions": lambda _: learning.actions(survey),
        "Episodes": lambda _: learning.episodes(survey, plan()),
    }
    faults: dict[str, str] = {}  # each one's cause, and the check that met it first
    for title, check in (checks_by_title | of_learning).items():
        if faults and title in of_learning:  # they need an env and settings that work
            return
        try:
            with deadline(_LONGEST_CHECK_S):
                finding = check(env)
        except DeadlineExceeded as error:  # and so would the later checks be
            yield title, Finding(Status.PROBLEM, [str(error)])
            return
        except RayRLError as error:
            first = faults.setdefault(re.sub(r"^at step \d+", "", str(error)), title)
            problem = str(error) if first == title else f"The same fault as under {first}."
            finding = Finding(Status.PROBLEM, [problem])
        yield title, finding
