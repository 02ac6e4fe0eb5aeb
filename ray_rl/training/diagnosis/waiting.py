"""Envs that mostly wait, and that a runner steps one after another."""

from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.envs.step_time import advice_for_waiting
from ray_rl.pipeline.iteration import Iteration

_WATCHED_S = 20.0  # in envs, so a run that is short anyway is not warned


class Waiting:
    def __init__(self, spec: EnvRunnerSpec) -> None:
        """A runner with one env may be unable to have a second, and other kinds do not wait for each other."""
        self._is_open = spec.num_envs > 1 and not (spec.concurrent or spec.in_lockstep or spec.native or spec.external)
        self._steps = 0
        self._env_s = 0.0
        self._cpu_s = 0.0

    def add(self, iteration: Iteration) -> str | None:
        """The advice, once at most."""
        self._steps += iteration.env_steps
        self._env_s += iteration.runners_env_s
        self._cpu_s += iteration.runners_cpu_s
        if not self._is_open or self._env_s < _WATCHED_S:
            return None
        self._is_open = False
        return advice_for_waiting(self._env_s / self._steps, self._cpu_s / self._steps)
