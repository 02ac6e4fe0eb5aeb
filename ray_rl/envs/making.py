"""Making a runner's envs, whichever kind they turn out to be, and looking at one to learn its spaces."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from gymnasium.vector import VectorEnv

from ray_rl.envs.batch import EnvBatch, EnvList, VectorBatch, close_all, mask_in
from ray_rl.envs.games import Agent, Games, Prompt, as_game
from ray_rl.envs.source import EnvSource
from ray_rl.errors import ConfigError, EnvError, EnvFault, summary


@dataclass(frozen=True)
class Survey:
    """What making and resetting an env once has shown. A single-agent env has the one agent None."""

    source: EnvSource
    spaces: dict[Agent, tuple[Any, Any]]  # observation and action
    first: dict[Agent, Prompt]  # those that act first
    masks_in_info: bool
    vector_size: int | None = None

    @property
    def multi_agent(self) -> bool:
        return None not in self.spaces


def make_envs(make: Callable[[int], Any], count: int, name: str) -> EnvBatch | Games:
    """`count` envs from `make(vector_index)`, or one vector env if that is what it makes."""
    envs = [make(0)]
    try:
        if isinstance(envs[0], VectorEnv):
            if not hasattr(envs[0], "single_observation_space"):
                raise ConfigError(
                    f"{name} gave a vector env with no single_observation_space. If SuperSuit made it from a "
                    "PettingZoo env, give that env itself.",
                    "env",
                )
            return VectorBatch(envs[0])
        multi_agent = as_game(envs[0]) is not None
        for needed in ("reset", "step", *(() if multi_agent else ("observation_space", "action_space"))):
            if getattr(envs[0], needed, None) is None:
                raise ConfigError(f"{name} gave {envs[0]!r:.60}, which is not an env: it has no {needed}.", "env")
        envs.extend(make(index) for index in range(1, count))
        return Games(envs) if multi_agent else EnvList(envs)
    except BaseException:
        close_all(envs)
        raise


def survey(source: EnvSource) -> Survey:
    with closing(make_envs(lambda index: source.make(0, index), 1, source.name)) as envs:
        try:
            return _survey_game(source, envs) if isinstance(envs, Games) else _survey_batch(source, envs)
        except EnvFault as fault:
            raise at_first_reset(source, fault) from fault.__cause__


def at_first_reset(source: EnvSource, fault: EnvFault) -> EnvError:
    return EnvError(f"{source.name}, at its first reset: {fault}")


def _survey_batch(source: EnvSource, envs: EnvBatch) -> Survey:
    first = Prompt(envs.reset([0])[0], envs.masks([0])[0])
    size = envs.size if isinstance(envs, VectorBatch) else None
    return Survey(
        source, {None: (envs.observation_space, envs.action_space)}, {None: first}, first.mask is not None, size
    )


def _survey_game(source: EnvSource, envs: Games) -> Survey:
    envs.reset(0, seed=0)
    game, first = envs.games[0], envs.observe(0).prompts
    masks = any(mask_in(info) is not None for info in game.infos())
    spaces = {}
    for agent in [*game.possible_agents(), *first]:
        try:
            spaces[agent] = game.spaces(agent)
        except Exception as error:
            raise ConfigError(f"{source.name} has no spaces for agent {agent!r}. {summary(error)}", "env") from error
    if not spaces:
        raise ConfigError(f"{source.name} has no agents: possible_agents is empty.", "env")
    return Survey(source, spaces, first, masks or any(prompt.mask is not None for prompt in first.values()))
