"""What all the runners of one pool are made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ray_rl.callbacks.spec import CallbackSpec
from ray_rl.config.external import ExternalEnvSettings
from ray_rl.core import Fragment
from ray_rl.env_runners.evaluation.scenarios import Scenarios
from ray_rl.env_runners.evaluation.selection import Selection
from ray_rl.env_runners.hooks import MakeHooks
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.env_runners.sampling.scripted import Player
from ray_rl.envs.concurrent.crew import Patience
from ray_rl.envs.native import NativeVector
from ray_rl.envs.source import EnvSource
from ray_rl.envs.turn import Agent
from ray_rl.modules.acting import GpuUse
from ray_rl.modules.exploration import ExplorationSpec
from ray_rl.modules.module_spec import ModuleSpec


@dataclass(frozen=True)
class EnvRunnerSpec:
    """What all the runners of one pool are made from."""

    env: EnvSource
    num_envs: int
    in_lockstep: bool  # they are the members of a vector env
    seed: int
    scenarios: Scenarios  # that an evaluation round plays
    module_specs: dict[str, ModuleSpec]
    trained: list[str]  # the policies whose steps are kept. With none, the pool evaluates
    policy_mapping: Any  # the user's function or table, or None to assign policies by spaces
    policies_of: dict[Agent, list[str]]  # those that each agent that the env lists may get
    fragment_spec: FragmentSpec
    info_metrics: Mapping[str, str]
    framework: str | None
    explore: bool
    use_memory: bool
    max_episode_steps: int  # of an evaluation episode, and of any video
    record_env: bool | str | None
    selection: Selection  # of the episodes to record
    record_fps: float
    record_interval_s: float
    render_env: bool
    callbacks: CallbackSpec | None
    make_hooks: MakeHooks  # what calls them in a runner
    explorations: dict[str, ExplorationSpec]  # of the trained policies
    whole_episodes: bool  # a fragment goes on until each env's episode has ended
    clip_rewards: bool | float  # True to learn from their signs, or the largest size to learn from
    paced: bool = False  # slow the envs to their frame rate, for someone who is watching
    gpu: GpuUse = GpuUse.NEVER
    scripted: dict[str, Player] = field(default_factory=dict)  # the policies that have a player and no module
    opponents: Sequence[str] = ()  # the policies against which games are won or lost
    seats: Sequence[Agent] = ()  # with self-play, the agents that `main` plays in turn
    native: NativeVector | None = None  # makes all the envs at once, in place of `env`
    concurrent: Patience | None = None  # each env is in a process of its own, which is replaced if it fails
    external: ExternalEnvSettings | None = None  # simulators call in, and `num_envs` only sizes the fragments

    @property
    def policies(self) -> list[str]:
        return list(dict.fromkeys([*self.module_specs, *self.scripted, *self.opponents]))

    @property
    def training(self) -> bool:
        return bool(self.trained)

    @property
    def pool_name(self) -> str:
        return "training" if self.training else "evaluation"

    def with_clipped_rewards(self, fragment: Fragment) -> Fragment:
        limit = self.clip_rewards
        if not limit:
            return fragment
        reward = fragment.steps["reward"]
        if limit is True:
            return fragment.with_steps(reward=np.sign(reward))
        return fragment.with_steps(reward=reward.clip(-limit, limit))
