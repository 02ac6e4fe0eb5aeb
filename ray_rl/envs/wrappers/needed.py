"""The `env_wrappers` that a policy learned behind, and which of them a program could leave out without noticing.

A wrapper is *evident* if leaving it out cannot go unnoticed or cannot matter: it changes the observation's shape, or
it changes neither observations nor actions. Any other is *unseen*, since the plain env fits the policy just as well.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from ray_rl.config import stored
from ray_rl.config.spaces import subspaces
from ray_rl.core.errors import ConfigError
from ray_rl.envs.masks import pass_on_hidden_masks, space_of, wrapping_order
from ray_rl.envs.multi_agent import MultiAgentAdapter
from ray_rl.envs.rendering import layers_of
from ray_rl.envs.wrappers import SETTING, Wrapper

_LIBRARY = re.compile(r"(gymnasium|minigrid)\.wrappers(\.\w+)*:")
_RESHAPING = {
    *("atari", "agents_from_tuple", "frame_stack", "previous_steps", "flatten"),
    *("AtariPreprocessing", "FlattenObservation", "FrameStackObservation", "GrayscaleObservation"),
    *("ReshapeObservation", "ResizeObservation", "TimeAwareObservation"),
    *("FlatObsWrapper", "ImgObsWrapper", "OneHotPartialObsWrapper", "RGBImgObsWrapper", "RGBImgPartialObsWrapper"),
}
_BESIDE_THE_POLICY = {
    "cost_from_step",
    *("Autoreset", "FilterObservation", "OrderEnforcing", "PassiveEnvChecker", "ReseedWrapper", "TimeLimit"),
    *("AddWhiteNoise", "HumanRendering", "ObstructView", "RecordEpisodeStatistics", "RecordVideo", "RenderCollection"),
}
_OF_REWARDS = {"ActionBonus", "ClipReward", "NormalizeReward", "PositionBonus", "TransformReward"}

Shapes = dict[tuple[Any, ...], Any]  # of each array of an observation, by its path


@dataclass(frozen=True)
class NeededWrappers:
    items: list[Any] = field(default_factory=list)  # the setting in its stored form, which holds no code
    evident: list[int] = field(default_factory=list)  # the places of those that were seen to be so on the env

    @classmethod
    def of(cls, setting: Sequence[Any], evident: Sequence[int]) -> "NeededWrappers":
        return cls(stored.to_json({SETTING: list(setting)})[SETTING], list(evident))

    @property
    def names(self) -> list[str]:
        """Each one's preset or `module:name`. A lambda has only what Python calls it."""
        names = []
        for item in stored.decode(self.items):
            head = next(iter(item), "") if isinstance(item, dict) else item
            names.append(head.name if isinstance(head, stored.Placeholder) else str(head))
        return names

    def unseen(self, *, reads_rewards: bool) -> list[str]:
        """A policy that reads rewards also depends on the wrappers that change them."""
        known = _RESHAPING | _BESIDE_THE_POLICY
        evident = []
        if not reads_rewards:
            known |= _OF_REWARDS
            evident = self.evident
        unseen = []
        for place, name in enumerate(self.names):
            if place not in evident and _LIBRARY.sub("", name, 1) not in known:
                unseen.append(name)
        return unseen


def wrapped_as_in_training(env: Any, wrappers: Sequence[Wrapper], unseen: Sequence[bool]) -> Any:
    """For a user's own plain env. A wrapper that is `unseen` would not show if it were applied twice, either."""
    had = {type(layer) for layer in layers_of(env)}
    for wrapper, is_unseen in zip(wrappers, unseen, strict=True):
        inner = env
        env = wrapper(env)
        if is_unseen and env is not inner and type(env) in had:
            raise ConfigError(
                f"this env has {type(env).__name__} already. Give wrap() the plain env, or use this one as it is, "
                "with load_policy(..., wrapped=True). If the plain env comes with one, use wrap(env, plain=True).",
                SETTING,
            )
        if isinstance(env, MultiAgentAdapter):
            raise ConfigError(
                f"{wrapper.name} wraps a multi-agent env only inside ray_rl. Play it with `ray-rl evaluate`, or change "
                "each agent's observations in the same way yourself, with load_policy(..., wrapped=True).",
                SETTING,
            )
    pass_on_hidden_masks(env)
    return env


class WrapperWatch:
    """Finds the evident wrappers by looking at an env before and after each."""

    def __init__(self) -> None:
        self._envs: list[Any] = []
        self._shapes: list[list[Shapes]] = []

    def look(self, env: Any) -> None:
        self._envs.append(env)
        self._shapes.append([_shapes(space) for space in _observation_spaces(env)])

    def evident(self) -> list[int]:
        plain_does_not_fit = _reshaped(self._shapes[0], self._shapes[-1])
        places = []
        for place in range(len(self._envs) - 1):
            reshapes = plain_does_not_fit and _reshaped(self._shapes[place], self._shapes[place + 1])
            if reshapes or _only_passes_on(self._envs[place], self._envs[place + 1]):
                places.append(place)
        return places


def _observation_spaces(env: Any) -> list[Any]:
    """One for each agent, or none where they cannot be known before a reset."""
    space = space_of(env, "observation")
    if callable(space):
        return [space(agent) for agent in getattr(env, "possible_agents", ())]
    return [space] if isinstance(space, spaces.Space) else []


def _shapes(space: Any, path: tuple[Any, ...] = ()) -> Shapes:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {path: space.shape}
    shapes: Shapes = {}
    for key, inner in subspaces(space).items():
        shapes |= _shapes(inner, (*path, key))
    return shapes


def _reshaped(before: list[Shapes], after: list[Shapes]) -> bool:
    """Whether every agent's observation from before lacks something of its observation after."""
    if not after or len(before) != len(after):
        return False
    return not any(new.items() <= old.items() for old, new in zip(before, after, strict=True))


def _only_passes_on(inner: Any, outer: Any) -> bool:
    """Whether the layers between the two leave observations and actions alone, as their classes show."""
    added = [type(layer) for layer in takewhile(lambda layer: layer is not inner, wrapping_order(outer))]
    plain_steps = (gym.Wrapper.step, gym.RewardWrapper.step)
    return bool(added) and all(
        getattr(cls, "step", None) in plain_steps and cls.reset is gym.Wrapper.reset for cls in added
    )
