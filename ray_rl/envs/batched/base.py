"""What every kind of batched simulator has in common, once it is a vector env."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ray_rl.config.options import parameters_of
from ray_rl.core.errors import ConfigError
from ray_rl.envs.batched.arrays import to_numpy
from ray_rl.envs.batched.spaces import in_gymnasium

Step = tuple[Any, Any, Any, Any, Any]


class Simulator(VectorEnv[Any, Any, Any], ABC):
    """`env` is the simulator itself, and whatever this lacks is looked for there."""

    def __init__(self, env: Any, size: int, observations: Any, actions: Any, mode: AutoresetMode) -> None:
        """The spaces are one env's."""
        self.env = env
        self.num_envs = int(size)
        self.single_observation_space = in_gymnasium(observations)
        self.single_action_space = in_gymnasium(actions)
        self.metadata = {**(getattr(env, "metadata", None) or {}), "autoreset_mode": mode}
        self.render_mode = getattr(env, "render_mode", None)

    @staticmethod
    @abstractmethod
    def fits(env: Any) -> bool:
        """Whether this object, which has `reset` and `step`, is of this kind."""

    @cached_property
    def observation_space(self) -> Any:  # type: ignore[override]
        """Made when it is asked for, since the bounds of thousands of images are large."""
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> Any:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    @property
    def unwrapped(self) -> Any:
        return innermost(self.env)

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def render(self) -> Any:
        return _Frames(self._frame, self.num_envs)

    def close_extras(self, **keywords: Any) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def __del__(self) -> None:
        """A vector env would close itself here, but the simulator may be the user's, and still in use."""

    def _frame(self, index: int) -> Any:
        """A simulator may draw the env that it is asked for, every env, or one picture of its whole scene."""
        if "env_index" in parameters_of(self.env.render):
            return to_numpy(self.env.render(env_index=index))
        drawn = to_numpy(self.env.render())
        is_one_picture = drawn is None or getattr(drawn, "ndim", 0) == 3
        return drawn if is_one_picture else drawn[index]


class _Frames(Sequence[Any]):
    """Each env's frame, which is drawn only if it is read."""

    def __init__(self, draw: Callable[[int], Any], size: int) -> None:
        self._draw = draw
        self._ids = range(size)

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: Any) -> Any:
        return self._draw(self._ids[index])


def innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def has(env: Any, *names: str) -> bool:
    return all(hasattr(env, name) for name in names)


def refusal(env: Any, problem: str) -> ConfigError:
    return ConfigError(f"{type(innermost(env)).__name__} {problem}", "env")
