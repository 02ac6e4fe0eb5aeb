"""The packages that register well-known ids when they are imported, and what some of their envs need from ray_rl."""

import re
import sys
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ray_rl.core.errors import ConfigError, summary

_ROADS = "highway|merge|roundabout|parking|intersection|racetrack|exit|two-way|u-turn|lane-keeping"


class Provider(NamedTuple):
    ids: str  # a pattern for the start of each
    module: str
    package: str  # as pip knows it
    register: str | None = None  # the module's function to call, where importing it is not enough


PROVIDERS = [
    Provider(r"ALE/|\w+(NoFrameskip|Deterministic)\b", "ale_py", "ale-py"),
    Provider("MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    Provider("MinAtar/", "minatar.gym", "minatar", "register_envs"),
    Provider(f"({_ROADS})-", "highway_env", "highway-env"),
    Provider("popgym-", "popgym", "popgym"),
    Provider("Foraging-", "lbforaging", "lbforaging"),
    Provider("rware-", "rware", "rware"),
    Provider(r"(Point|Ant)Maze_|Fetch[A-Z]|Hand(Reach|Manipulate)", "gymnasium_robotics", "gymnasium-robotics"),
    Provider("mpe/|simple_", "mpe2", "mpe2"),
]
ALE = PROVIDERS[0]  # its oldest ids, such as Pong-v4, follow no pattern


def provider_of(name: str) -> Provider | None:
    return next((provider for provider in PROVIDERS if re.match(provider.ids, name)), None)


def register_ids(provider: Provider, known_ids: Any) -> bool:
    """Have the package register its ids. Returns whether it is installed."""
    try:
        module = import_module(provider.module)
    except ImportError as error:
        if error.name == provider.module.partition(".")[0]:
            return False
        raise ConfigError(
            f"{provider.package} is installed, but cannot be imported. {summary(error)}", "env"
        ) from error
    if provider.register and not any(re.match(provider.ids, name) for name in known_ids):
        getattr(module, provider.register)()
    return True


def with_minigrid_codes(space: Any, obs: Any) -> Any:
    """MiniGrid declares its grid as a picture, but each cell is three codes: an object, a colour and a state.

    This gives the space with the grid as choices, which are one-hot for a module. A wrapper's real picture stays one.
    """
    constants = sys.modules.get("minigrid.core.constants")
    if not (constants and isinstance(space, spaces.Dict) and space.keys() >= {"image", "mission"}):
        return space
    image: Any = space["image"]
    states = 4  # a door has three states, and the agent's own cell has four directions
    counts = np.array([max(constants.OBJECT_TO_IDX.values()) + 1, max(constants.COLOR_TO_IDX.values()) + 1, states])
    if not (isinstance(image, spaces.Box) and len(image.shape) == 3 and image.shape[2] % 3 == 0):
        return space
    counts = np.tile(counts, image.shape[2] // 3)  # `frame_stack` puts several grids' codes in each cell
    if not ((image.high == 255).all() and (np.asarray(obs["image"]) < counts).all()):
        return space
    codes = spaces.MultiDiscrete(np.broadcast_to(counts, image.shape))
    return spaces.Dict([(key, codes if key == "image" else inner) for key, inner in space.items()])
