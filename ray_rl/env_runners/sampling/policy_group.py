"""The agents, across a runner's envs, that use one policy. They act in one batch."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ray_rl.core import Fragment, Tree, tree
from ray_rl.core.errors import EnvFault, warn_once
from ray_rl.env_runners.sampling.central import CentralView, columns_of
from ray_rl.env_runners.sampling.extra_columns import read_outputs
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.env_runners.sampling.late_rewards import LastStep, LastSteps
from ray_rl.env_runners.sampling.pending import Outcome, PendingTransitions
from ray_rl.envs.turn import Agent, AgentObservation, Ending, agent_fault
from ray_rl.modules.acting import BatchPolicy, LaneMemory
from ray_rl.modules.exploration import Explorer
from ray_rl.modules.spaces.critic_inputs import AGENT
from ray_rl.modules.spaces.observations import Columns


@dataclass(slots=True)
class AgentSlot:
    """One agent in one episode."""

    env: int
    agent: Agent
    policy: str
    episode: int  # its id
    snapshot: str | None = None  # the past self that plays it, in self-play
    rng: np.random.Generator | None = None  # of its own noise, in an evaluation episode that explores
    lane: int | None = None  # held from its first action until it leaves
    reward: float = 0.0  # since its last action. Reward before its first action counts for that action
    total: float = 0.0
    last_step: LastStep | None = None  # if it has left an episode that goes on, and its policy learns
    from_info: dict[str, np.ndarray] | None = None  # the extra columns' values for its last completed step
    copies: int = 1  # how many times its steps are learned from
    noiseless: bool = False  # it takes the likeliest actions, in training

    def outcome(self, ending: Ending) -> Outcome:
        """That of its last step."""
        return Outcome(self.reward, ending.terminated, not ending.terminated, self.from_info)


class Group(ABC):
    """Whatever acts for one policy's agents. Only a policy that learns needs more than the first two methods."""

    @abstractmethod
    def act(
        self, slots: Sequence[AgentSlot], observations: Sequence[AgentObservation], rng: np.random.Generator | None
    ) -> Sequence[Any]: ...

    @abstractmethod
    def leave(self, slots: Sequence[AgentSlot], endings: Sequence[Ending]) -> None: ...

    def leave_early(self, slots: Sequence[AgentSlot], endings: Sequence[Ending]) -> None:
        """These agents leave an episode that goes on."""
        self.leave(slots, endings)

    def cut_off(self, slots: Sequence[AgentSlot], endings: Sequence[Ending]) -> None:
        """These agents' env will never say what came of their last actions."""
        self.leave(slots, endings)

    def lose_life(self, slot: AgentSlot, obs: Any) -> None:  # noqa: B027
        """The agent's return ends with its last step, which led to `obs`. It keeps its lane and its memory."""

    def pay_late(self, slot: AgentSlot, reward: float) -> None:  # noqa: B027
        """Add a reward to the slot's `last_step`."""

    def settle(self, slot: AgentSlot) -> None:  # noqa: B027
        """The slot's `last_step` has had all its rewards."""

    def bootstrap(self, slots: Sequence[AgentSlot], observations: Sequence[AgentObservation]) -> None:  # noqa: B027
        pass

    def start_sequences(self) -> None:  # noqa: B027
        pass

    def fragment(self) -> Fragment | None:
        return None


class PolicyGroup(Group):
    """A lane is lent to one agent at a time, so there are only as many as there are agents in play at once."""

    def __init__(
        self,
        policy: BatchPolicy,
        fragment_spec: FragmentSpec,
        explorer: Explorer,
        central: CentralView | None = None,
        warn: Callable[[str], None] = warn_once,
        *,
        out_of_step: bool = False,
    ) -> None:
        """Envs that are `out_of_step` may lose an episode, and may have one count more than once."""
        self._out_of_step = out_of_step
        self._central = central
        self._policy = policy
        self._module_spec = policy.module_spec
        self._fragment_spec = fragment_spec
        self._explorer = explorer
        self._memory = LaneMemory(policy, 0)
        self._lane_count = 0
        self._free: list[int] = []
        self._pending = None
        if policy.training:
            self._pending = PendingTransitions(
                fragment_spec.state_interval(policy),
                final_observations=fragment_spec.final_observations,
                withholds=out_of_step and fragment_spec.for_replay,  # a step that a replay has cannot be changed
            )
        self._free_lane = partial(heapq.heappush, self._free)
        self._last_steps = LastSteps(self._pending, self._free_lane, warn) if self._pending else None

    def act(
        self, slots: Sequence[AgentSlot], observations: Sequence[AgentObservation], rng: np.random.Generator | None
    ) -> Sequence[Any]:
        """An action for each slot, as the env takes it. Acting closes each slot's previous step and opens the next."""
        first = np.array([slot.lane is None for slot in slots])
        lanes = [self._take_lane(slot) if slot.lane is None else slot.lane for slot in slots]
        if first.any():
            self._memory.reset(np.array(lanes)[first])
        obs, previous, state = self._inputs(slots, observations, lanes, first)
        shared = self._shared(slots)
        columns = obs
        if shared:
            columns = obs | columns_of(shared["central_row"])
        outputs, after = self._policy.forward(columns, previous, state)
        noise = self._noise(slots, rng)
        if noise is None:
            action = self._policy.choose(outputs, None)
        else:
            action = self._explorer.choose(outputs["action_dist_inputs"], noise, first, lanes)
        noiseless = None
        if self._pending and self._fragment_spec.noiseless_every:
            noiseless = np.array([slot.noiseless for slot in slots])
            action = np.array(action)
            action[noiseless] = self._policy.choose(outputs, None)[noiseless]
        tree.assign(self._memory.state, lanes, after)
        self._memory.set_previous(action, lanes=lanes)

        if self._pending:
            for slot, lane in zip(slots, lanes, strict=True):
                self._pending.close(lane, Outcome(slot.reward, False, False, slot.from_info))
            steps = {
                "inputs": {"obs": obs, **previous, **shared},
                "action": action,
                "first": first,
                "weights_iteration": np.full(len(lanes), self._policy.iteration, np.int32),
                "state": state,
            }
            for column, output in self._fragment_spec.outputs.items():
                steps[column] = outputs[output]
            if self._fragment_spec.from_outputs:
                steps["extra"] = read_outputs(self._fragment_spec.from_outputs, outputs)
            if noiseless is not None:
                steps["noiseless"] = noiseless
            if self._out_of_step:
                steps["copies"] = np.array([slot.copies for slot in slots])
            self._pending.open(lanes, steps)
        for slot, is_first in zip(slots, first.tolist(), strict=True):
            if not is_first:
                slot.reward = 0.0
        return self._module_spec.actions.to_env(action)

    def leave(self, slots: Sequence[AgentSlot], endings: Sequence[Ending]) -> None:
        """Close these agents' last steps and take back their lanes."""
        followed = []
        finals = []
        for slot, end in zip(slots, endings, strict=True):
            if self._keeps_observation(end):
                followed.append(slot)
                finals.append(AgentObservation(end.obs, end.mask))
        self._follow(followed, finals)
        for slot, end in zip(slots, endings, strict=True):
            assert slot.lane is not None
            if self._pending:
                self._pending.close(slot.lane, slot.outcome(end))
            self._free_lane(slot.lane)
            slot.lane = None
            slot.reward = 0.0

    def leave_early(self, slots: Sequence[AgentSlot], endings: Sequence[Ending]) -> None:
        if not self._last_steps:
            self.leave(slots, endings)
            return
        for slot, end in zip(slots, endings, strict=True):
            assert slot.lane is not None
            successor = None
            if self._keeps_observation(end):
                successor = self._successors([slot], [AgentObservation(end.obs, end.mask)], [slot.lane])
            slot.last_step = LastStep(slot.lane, slot.outcome(end), successor)
            self._last_steps.add(slot.last_step)
            slot.lane = None
            slot.reward = 0.0

    def cut_off(self, slots: Sequence[AgentSlot], endings: Sequence[Ending]) -> None:
        if self._pending:
            for slot in slots:
                assert slot.lane is not None
                self._pending.cut_off(slot.lane)
        self.leave(slots, endings)

    def lose_life(self, slot: AgentSlot, obs: Any) -> None:
        assert self._pending and slot.lane is not None
        if self._fragment_spec.final_observations:
            self._follow([slot], [AgentObservation(obs, None)])
        self._pending.close(slot.lane, slot.outcome(Ending(terminated=True)))

    def pay_late(self, slot: AgentSlot, reward: float) -> None:
        assert self._last_steps and slot.last_step
        self._last_steps.pay(slot.last_step, reward)

    def settle(self, slot: AgentSlot) -> None:
        assert self._last_steps and slot.last_step
        self._last_steps.settle(slot.last_step)
        slot.last_step = None

    def bootstrap(self, slots: Sequence[AgentSlot], observations: Sequence[AgentObservation]) -> None:
        """Close these agents' open steps with what they see now as the successor, leaving their memory as it is."""
        for slot in self._follow(slots, observations):
            assert self._pending and slot.lane is not None
            self._pending.close(slot.lane, Outcome(slot.reward, from_info=slot.from_info))

    def start_sequences(self) -> None:
        if self._pending:
            self._pending.start_sequences()

    def fragment(self) -> Fragment | None:
        if self._last_steps:
            self._last_steps.before_fragment()
        return self._pending.fragment(self._lane_count) if self._pending else None

    def _keeps_observation(self, end: Ending) -> bool:
        return end.obs is not None and (not end.terminated or self._fragment_spec.final_observations)

    def _follow(self, slots: Sequence[AgentSlot], observations: Sequence[AgentObservation]) -> list[AgentSlot]:
        """Make these observations the successors of the agents' open steps. Returns the agents that have such steps."""
        pending = self._pending
        if not pending:
            return []
        waiting = []
        seen = []
        lanes = []
        for slot, observation in zip(slots, observations, strict=True):
            if slot.lane is not None and slot.lane in pending.open_rows:
                waiting.append(slot)
                seen.append(observation)
                lanes.append(slot.lane)
        if waiting:
            pending.follow(lanes, self._successors(waiting, seen, lanes))
        return waiting

    def _noise(self, slots: Sequence[AgentSlot], rng: np.random.Generator | None) -> np.ndarray | None:
        """From the runner's `rng`, or else from the agents' own, if they have any."""
        actions = self._module_spec.actions
        if rng:
            return actions.noise(rng, len(slots))
        own = [actions.noise(slot.rng, 1) for slot in slots if slot.rng]
        return np.concatenate(own) if own else None

    def _successors(
        self, slots: Sequence[AgentSlot], observations: Sequence[AgentObservation], lanes: list[int]
    ) -> Tree:
        obs, previous, state = self._inputs(slots, observations, lanes)
        return {"inputs": {"obs": obs, **previous, **self._shared(slots)}, "state": state}

    def _inputs(
        self,
        slots: Sequence[AgentSlot],
        observations: Sequence[AgentObservation],
        lanes: list[int],
        first: np.ndarray | None = None,
    ) -> tuple[Columns, Columns, Tree]:
        """The inputs and the state of these slots' next step. `first` is given when they are about to act."""
        try:
            obs = self._policy.stack([each.obs for each in observations], [each.mask for each in observations])
            if first is not None:
                self._module_spec.observations.masks.check_any_legal(obs)
        except EnvFault as fault:
            raise agent_fault(slots[fault.index].env, slots[fault.index].agent, fault) from None
        if self._central:
            obs[AGENT] = np.array([self._central.number(slot.agent) for slot in slots])
        if self._memory.previous:
            rewards = np.array([slot.reward for slot in slots])
            if first is not None:
                rewards[first] = 0.0
            self._memory.set_previous(reward=rewards, lanes=lanes)
        return obs, tree.select(self._memory.previous, lanes), tree.select(self._memory.state, lanes)

    def _shared(self, slots: Sequence[AgentSlot]) -> Columns:
        if not self._central:
            return {}
        return {"central_row": self._central.rows([slot.env for slot in slots])}

    def _take_lane(self, slot: AgentSlot) -> int:
        if slot.last_step:  # the agent has come back
            self.settle(slot)
        if self._last_steps and not self._free:
            self._last_steps.make_room()
        if not self._free:
            self._free.append(self._lane_count)
            self._lane_count += 1
            self._memory.add_lane()
        slot.lane = heapq.heappop(self._free)
        return slot.lane
