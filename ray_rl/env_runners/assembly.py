"""Setting a runner up: making its envs, policies, recorder, callbacks and sampler, and joining them."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from ray_rl.callbacks import Callbacks, EndedEpisode
from ray_rl.callbacks.own import episode_metrics
from ray_rl.config.self_play import MAIN, PAST
from ray_rl.core.fragment import DEFAULT_POLICY, Episode
from ray_rl.core.mailbox import Mailbox
from ray_rl.env_runners.env_changes import EnvCall, repeat
from ray_rl.env_runners.evaluation.contestant import Contestant
from ray_rl.env_runners.evaluation.scripted_episodes import ScriptedEpisodes
from ray_rl.env_runners.filming.monitor import SHOWN_ENV, EpisodeMonitor
from ray_rl.env_runners.given_spaces import check_assumptions
from ray_rl.env_runners.hooks import RunnerHooks
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.env_runners.sampling.mapping import CheckedMapping
from ray_rl.env_runners.sampling.multi_agent import MultiAgentSampler
from ray_rl.env_runners.sampling.out_of_step import OutOfStepSampler, SingleAgentOutOfStep
from ray_rl.env_runners.sampling.policy_group import Group
from ray_rl.env_runners.sampling.sampler import EpisodePlayer, Sampler
from ray_rl.env_runners.sampling.scripted import ScriptedGroup
from ray_rl.env_runners.sampling.self_play import PastSelves, Seating
from ray_rl.env_runners.sampling.single_agent import SingleAgentSampler
from ray_rl.envs.concurrent.envs import concurrent_envs
from ray_rl.envs.factory import make_envs
from ray_rl.envs.multi_agent import MultiAgentEnvs
from ray_rl.envs.protocol import Envs
from ray_rl.envs.rendering import HUMAN, RGB
from ray_rl.envs.single_agent import SingleAgentEnvs
from ray_rl.envs.source import EnvContext
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.exploration import ExplorationSpec, Explorer
from ray_rl.modules.likelihood import TellingExplorer
from ray_rl.video.frames import Renderer
from ray_rl.video.recorder import Recorder
from ray_rl.video.sender import FrameSender


@dataclass(frozen=True)
class RunnerPlace:
    """Which of its pool's runners this is."""

    name: str  # for errors
    index: int
    worker_index: int  # what its envs are told: the index plus one, or 0 in the driver


class Assembly:
    """The parts of one runner. `closing` is given those that need to be closed.

    The envs get `env_calls` before their first reset. With a `window`, one env's frames are sent to it.
    """

    def __init__(
        self,
        spec: EnvRunnerSpec,
        place: RunnerPlace,
        window: Mailbox | None,
        env_calls: Sequence[EnvCall],
        closing: ExitStack,
    ) -> None:
        self.spec = spec
        self.place = place
        self.records = bool(spec.record_env) and (place.index == 0 or not spec.training)
        self.envs = self._make_envs(shown=window is not None)
        closing.callback(self.envs.close)
        if spec.training:
            check_assumptions(spec.env, self.envs)

        renderer = Renderer(self.envs.render, spec.env.name)
        self.recorder = Recorder(renderer, spec.record_fps or self.envs.frame_rate())
        closing.callback(self.recorder.close)
        self._sender = None
        if window:
            self._sender = FrameSender(renderer, window, self.recorder.notify, spec.record_fps if spec.paced else None)
        self.seating = Seating(spec.seats, spec.opponents) if spec.seats else None
        self.past_selves = PastSelves(partial(self._policy, MAIN, training=False), self.envs.size)

        warn = partial(self.recorder.notify, logging.WARNING)
        context = EnvContext(spec.env.config, place.worker_index, 0, spec.env.num_workers)
        self.hooks: RunnerHooks = spec.make_hooks(spec.callbacks, self.envs, context, warn)
        repeat(env_calls, self.envs, place.worker_index, warn)
        self._add_players(spec.pool_name)

    def played_by(self, contestant: Contestant) -> Self:
        """The same envs, recorder and callbacks, with the contestant's policies."""
        parts = copy(self)
        parts.spec = replace(
            self.spec,
            module_specs=contestant.module_specs,
            scripted=contestant.scripted,
            policy_mapping=contestant.policy_mapping,
        )
        parts._add_players(contestant.label)
        return parts

    def _add_players(self, label: str) -> None:
        """The parts that depend on who plays. The names of their videos begin with `label`."""
        spec = self.spec
        self.policies = {name: self._policy(name, training=name in spec.trained) for name in spec.module_specs}
        explorer = TellingExplorer if spec.external else Explorer
        self.explorers = {
            name: explorer(policy, spec.explorations.get(name, ExplorationSpec()))
            for name, policy in self.policies.items()
        }
        self.monitor = EpisodeMonitor(
            envs=self.envs,
            recorder=self.recorder,
            sender=self._sender,
            hooks=self.hooks.episodes,
            measure=partial(self._measure, self.hooks.own, self.envs) if self.hooks.own else None,
            policies=self.policies,
            computed=spec.fragment_spec.computed,
            label=label,
            max_video_steps=spec.max_episode_steps,
            opponents=spec.opponents,
        )
        self.player: EpisodePlayer
        if isinstance(self.envs, MultiAgentEnvs):
            self.player = self._multi_agent_sampler(self.envs)
        elif spec.scripted:
            self.player = ScriptedEpisodes(
                name=self.place.name,
                envs=self.envs,
                player=spec.scripted[DEFAULT_POLICY],
                monitor=self.monitor,
                info_metrics=spec.info_metrics,
            )
        else:
            self.player = self._single_agent_sampler(self.envs)

    @property
    def sampler(self) -> Sampler:
        assert isinstance(self.player, Sampler), "a scripted player only plays whole episodes"
        return self.player

    def replaced_envs(self) -> int:
        """How many there have been since the last call. The driver is warned of each."""
        upkeep = self.envs.take_upkeep()
        for warning in upkeep.warnings:
            self.recorder.notify(logging.WARNING, warning)
        return upkeep.replaced

    def _make_envs(self, *, shown: bool) -> SingleAgentEnvs | MultiAgentEnvs:
        """Evaluation steps concurrent envs together, so that its episodes are those of any other mode."""
        spec = self.spec
        if spec.external:
            from ray_rl.external.envs import ExternalEnvs  # which loads the server's library

            return ExternalEnvs(spec.external, spec.module_specs[DEFAULT_POLICY], self._last_logp)
        if not spec.concurrent:
            return make_envs(lambda index: self._maker(index, shown=shown)(), spec.num_envs, spec.env.name)
        makers = [self._maker(index, shown=shown) for index in range(spec.num_envs)]
        return concurrent_envs(makers, spec.env.name, self.place.name, spec.concurrent, out_of_step=spec.training)

    def _last_logp(self) -> np.ndarray:
        return cast(TellingExplorer, self.explorers[DEFAULT_POLICY]).last_logp()

    def _maker(self, vector_index: int, *, shown: bool) -> Callable[[], object]:
        spec = self.spec
        if spec.native:
            return spec.native.make
        render_modes = []
        if self.records and (vector_index == 0 or not spec.training):
            render_modes = [RGB]
        elif shown and vector_index == SHOWN_ENV:
            render_modes = [RGB, HUMAN]
        return partial(spec.env.make, self.place.worker_index, vector_index, render_modes)

    def _policy(self, name: str, *, training: bool) -> BatchPolicy:
        spec = self.spec
        return BatchPolicy(
            spec.module_specs[name],
            spec.framework,
            training=training,
            gpu=spec.gpu,
            lanes=spec.num_envs if spec.external else self.envs.size,
            use_memory=spec.use_memory or name in spec.opponents,
            compiled=True,
            separate_lanes=not spec.training and self.envs.seeds_each,
        )

    def _single_agent_sampler(self, envs: SingleAgentEnvs) -> Sampler:
        sampler: Callable[..., Sampler] = SingleAgentSampler
        if envs.out_of_step:
            sampler = partial(SingleAgentOutOfStep, width=self.spec.num_envs)
        return sampler(
            name=self.place.name,
            envs=envs,
            policy=self.policies[DEFAULT_POLICY],
            explorer=self.explorers[DEFAULT_POLICY],
            monitor=self.monitor,
            fragment_spec=self.spec.fragment_spec,
            info_metrics=self.spec.info_metrics,
            first_env=self.place.index * envs.size,
        )

    def _multi_agent_sampler(self, envs: MultiAgentEnvs) -> MultiAgentSampler:
        spec = self.spec
        assign = self.seating or CheckedMapping(
            spec.policy_mapping, spec.policies, spec.module_specs, envs, self.place.worker_index
        )
        opponents: dict[str, Group] = {}
        if self.seating and spec.training:
            opponents[PAST] = self.past_selves
        for name, player in spec.scripted.items():
            opponents[name] = ScriptedGroup(player, envs)
        sampler = OutOfStepSampler if envs.out_of_step else MultiAgentSampler
        return sampler(
            name=self.place.name,
            envs=envs,
            policies=self.policies,
            explorers=self.explorers,
            opponents=opponents,
            assign=assign,
            monitor=self.monitor,
            fragment_spec=spec.fragment_spec,
            info_metrics=spec.info_metrics,
            rivals=spec.opponents,
        )

    def _measure(self, callbacks: list[Callbacks], envs: Envs, index: int, episode: Episode) -> dict[str, float]:
        env, info = envs.env_and_info(index)
        ended = EndedEpisode(
            total_return=episode.total_return,
            length=episode.length,
            policy_returns=deepcopy(episode.policy_returns),
            info=info,
            env=env,
            evaluation=not self.spec.training,
            worker_index=self.place.worker_index,
            vector_index=index,
        )
        return episode_metrics(callbacks, ended)
