"""Answering a batch of requests, each by the model that its episode belongs to."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from gymnasium import spaces

from ray_rl.external.protocol import Messages, Outcome, Refusal, Request, answer
from ray_rl.serving.actor import Acted, Actor, refusal_for
from ray_rl.serving.model import Model
from ray_rl.serving.states import ADVICE, State, new_id, read_state
from ray_rl.storage.decision_log import Decision

EARLIER_MODELS = 3  # are kept for the episodes that they began


class Answers(NamedTuple):
    outcomes: list[Outcome]  # one for each request
    decisions: list[Decision]  # for the log, if there is one. It gives them their time


class _Turn(NamedTuple):
    place: int  # in the batch
    request: Request
    state: State | None


class Lineup:
    """The first model begins every episode. The others are there for the episodes that they began.

    No model can read another's memory, so only an episode that has none moves on, to the newest model without memory.
    """

    def __init__(self, models: Sequence[Model], *, logs: bool) -> None:
        self.models = list(models)
        self.logs = logs
        actors = [Actor(model) for model in models]
        self._current = actors[0]
        self._actors = {actor.seal.model_id: actor for actor in reversed(actors)}
        self._seals = {actor.seal.model_id: actor.seal for actor in actors}
        critic_only = {key: space for model in models for key, space in model.critic_only.items()}
        self.messages = Messages(
            *models[0].spaces,
            self._current.masks,
            state_bytes=max(math.ceil(len(actor.first_memory) * 4 / 3) for actor in actors),
            unread=spaces.Dict(critic_only),
        )

    def __reduce__(self) -> tuple[object, ...]:
        """Whoever unpickles it explores with fresh noise."""
        return partial(Lineup, logs=self.logs), (self.models,)

    def headed_by(self, model: Model) -> "Lineup":
        """The lineup once `model` has taken over."""
        model.check_replaces(self.models[0])
        earlier = [each for each in self.models if each.seal != model.seal]
        return Lineup([model, *earlier[:EARLIER_MODELS]], logs=self.logs)

    def answer(self, bodies: Sequence[bytes]) -> Answers:
        outcomes: dict[int, Outcome] = {}
        decisions: list[Decision] = []
        turns: dict[Actor, list[_Turn]] = defaultdict(list)
        for place, body in enumerate(bodies):
            try:
                request = self.messages.read(body)
                state = read_state(request.state, request.episode, self._seals) if request.state else None
                actor = self._actor_for(request, state)
            except Exception as error:
                outcomes[place] = refusal_for(error)
                continue
            turn = _Turn(place, request, state)
            if request.is_last:
                outcomes[place] = self._settle(turn, actor, Acted(), decisions)
            else:
                turns[actor].append(turn)

        for actor, own in turns.items():
            memories = [turn.state.memory if turn.state else actor.first_memory for turn in own]
            for turn, acted in zip(own, actor.act([turn.request for turn in own], memories), strict=True):
                if isinstance(acted, Refusal):
                    outcomes[turn.place] = acted
                else:
                    outcomes[turn.place] = self._settle(turn, actor, acted, decisions)
        return Answers([outcomes[place] for place in range(len(bodies))], decisions)

    def _actor_for(self, request: Request, state: State | None) -> Actor:
        actor = self._actors[state.model_id] if state else self._current
        if state and len(state.memory) != len(actor.first_memory):
            raise Refusal(HTTPStatus.CONFLICT, f"state is from these weights under other settings. {ADVICE}")
        if request.is_last:
            return actor
        if actor.model.needs_mask and request.mask is None:
            cause = "mask is missing. This policy learned with masks, and would choose illegal actions without one."
            raise Refusal(HTTPStatus.BAD_REQUEST, cause)
        if actor.first_memory and request.reward and not state:
            raise Refusal(
                HTTPStatus.BAD_REQUEST,
                "state is missing, though reward says that the episode has begun. This policy's memory travels in "
                "state, so send back the last answer's. To begin an episode, leave reward out.",
            )
        return actor

    def _settle(self, turn: _Turn, actor: Actor, acted: Acted, decisions: list[Decision]) -> bytes:
        """The answer. Its decision is added to `decisions`."""
        _, request, before = turn
        state = State(
            model_id=actor.seal.model_id,
            episode_id=before.episode_id if before else new_id(),
            step=before.step + 1 if before else 0,
            answer_id=new_id(),
            memory=acted.memory,
        )
        if self.logs:
            decision = Decision(
                episode=request.episode,
                episode_id=state.episode_id,
                step=state.step,
                answer_id=state.answer_id,
                previous_id=before.answer_id if before else None,
                time=0.0,
                observation=request.observation,
                mask=request.mask,
                previous_reward=request.reward,
                terminated=request.terminated,
                truncated=request.truncated,
                action=acted.action,
                logp=acted.logp,
                explored=actor.model.explores,
                checkpoint=actor.model.name,
            )
            decisions.append(decision)
        if request.is_last:
            return answer()
        return answer(acted.action, acted.logp, actor.seal.text(state, request.episode))
