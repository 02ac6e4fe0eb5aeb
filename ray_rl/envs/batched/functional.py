"""Brax's and MuJoCo Playground's envs, which are pure JAX functions: `reset(key)` and `step(state, action)`."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from ray_rl.config.options import parameters_of
from ray_rl.core.errors import EnvFault
from ray_rl.envs.batched.arrays import to_numpy
from ray_rl.envs.batched.base import Simulator, Step, refusal

_WRAP = (
    "Make it with brax.envs.create(name, batch_size=1024). Or wrap it with brax.envs.training.wrap or "
    "mujoco_playground.wrapper.wrap_for_brax_training, and set num_envs on the result"
)


class Functional(Simulator):
    """It keeps the state, on the simulator's device. Their own wrappers batch the env, limit its time and reset it."""

    def __init__(self, env: Any) -> None:
        self._splits_key = bool(getattr(env, "batch_size", None))  # otherwise it takes a key for each env
        size = env.batch_size if self._splits_key else getattr(env, "num_envs", None)
        if not size:
            raise refusal(env, f"does not say how many envs it steps. {_WRAP}.")
        actions = spaces.Box(-1.0, 1.0, (env.action_size,))
        super().__init__(env, size, _space_of(env.observation_size), actions, AutoresetMode.SAME_STEP)
        self.max_episode_steps = getattr(env, "episode_length", None)
        if hasattr(env, "dt"):
            self.metadata["render_fps"] = 1 / float(env.dt)
        self._jax = import_module("jax")
        self._reset = self._jax.jit(env.reset)
        self._step = self._jax.jit(env.step)
        self._state: Any = None

    @staticmethod
    def fits(env: Any) -> bool:
        return hasattr(env, "action_size") and list(parameters_of(env.step))[:1] == ["state"]

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        if options:
            raise ValueError("its reset takes no options")
        super().reset(seed=seed)
        key = self._jax.random.PRNGKey(self.np_random.integers(2**31))
        self._state = self._reset(key if self._splits_key else self._jax.random.split(key, self.num_envs))
        if not any(name.endswith("first_obs") for name in self._state.info):
            raise EnvFault(0, f"it does not reset the envs whose episodes end. {_WRAP}")
        return to_numpy(self._state.obs), self._info()

    def step(self, actions: Any) -> Step:
        state = self._state = self._step(self._state, actions)
        info = self._info()
        ended = to_numpy(state.done) != 0
        truncated = ended & (info.get("truncation", 0) != 0)
        if "episode_done" in info and self.max_episode_steps:  # Playground's full reset wipes that and `truncation`
            truncated |= ended & (info["episode_done"] == 0) & (info["steps"] >= self.max_episode_steps)
        return to_numpy(state.obs), to_numpy(state.reward), ended & ~truncated, truncated, info

    def _info(self) -> dict[str, Any]:
        """Less the states that it keeps for its resets, which are large."""
        entries = {**self._state.metrics, **self._state.info}
        return to_numpy({key: value for key, value in entries.items() if "first_" not in key})

    def _frame(self, index: int) -> Any:
        physics = getattr(self._state, "pipeline_state", None)  # Brax draws that, and Playground the whole state
        drawn = self._state.replace(info={}) if physics is None else physics
        return self.env.render([self._jax.tree.map(lambda array: array[index], drawn)])[0]


def _space_of(size: Any) -> Any:
    """From an `observation_size`: a number, a shape, or a mapping of them."""
    if isinstance(size, Mapping):
        return spaces.Dict([(key, _space_of(inner)) for key, inner in size.items()])
    return spaces.Box(-np.inf, np.inf, tuple(np.atleast_1d(size).tolist()))
