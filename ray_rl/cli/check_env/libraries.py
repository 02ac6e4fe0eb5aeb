"""Gymnasium's and PettingZoo's own checkers. They ask for more than ray_rl does, so what they find is a warning."""

import re
import warnings
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from functools import partial
from io import StringIO

import gymnasium as gym

from ray_rl.cli.check_env.checks import Finding, Status
from ray_rl.core.errors import summary
from ray_rl.envs.factory import EnvInfo, make_envs
from ray_rl.envs.multi_agent import AECAdapter, MultiAgentEnvs, ParallelAdapter

_CYCLES = 50
_MAX_LINES = 6
_NOT_FAULTS = re.compile("different from the unwrapped|infinity|We recommend|we recommend|is not a NumPy array")


def library_checker(env: EnvInfo) -> Finding:
    with closing(make_envs(lambda index: env.source.make(1, index), 1, env.source.name)) as envs:
        adapter = envs.adapters[0].innermost() if isinstance(envs, MultiAgentEnvs) else None
        if isinstance(adapter, AECAdapter | ParallelAdapter):
            from pettingzoo.test import api_test, parallel_api_test

            test = api_test if isinstance(adapter, AECAdapter) else parallel_api_test
            return _run("PettingZoo", partial(test, adapter.env, _CYCLES))
        if adapter is None and isinstance(envs.instances[0], gym.Env):
            from gymnasium.utils.env_checker import check_env

            checker = partial(check_env, envs.instances[0], skip_render_check=True, skip_close_check=True)
            return _run("Gymnasium", checker)
    return Finding(Status.OK, ["Neither Gymnasium nor PettingZoo has one for this kind of env."])


def _run(library: str, checker: Callable[[], object]) -> Finding:
    messages = []
    with warnings.catch_warnings(record=True, action="always") as caught, redirect_stdout(StringIO()):
        try:
            checker()
        except Exception as error:
            messages.append(summary(error))
    messages += [str(each.message) for each in caught if not _NOT_FAULTS.search(str(each.message))]
    lines = list(dict.fromkeys(map(_one_line, messages)))
    if not lines:
        return Finding(Status.OK, [f"{library}'s finds nothing."])
    return Finding(Status.WARNING, [f"{library}'s says:", *lines[:_MAX_LINES]])


def _one_line(message: str) -> str:
    uncoloured = re.sub(r"\x1b\[\d+m|WARN: ", "", message)
    return " ".join(uncoloured.split())[:300]
