"""Acting on a batch of requests, so that one that fails does not fail the others."""

import logging
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

import numpy as np

from ray_rl.core import tree
from ray_rl.core.errors import SpecError
from ray_rl.external.protocol import Refusal, Request
from ray_rl.modules.stateless import StateRows
from ray_rl.policy import Policy, batch_policy_of, widen_batches
from ray_rl.serving.model import Model
from ray_rl.serving.states import NO_MEMORY

logger = logging.getLogger(__name__)


class Acted(NamedTuple):
    action: Any = None
    logp: float | None = None
    memory: bytes = b""


class Actor:
    """A model that acts. Each has exploration noise of its own."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._policy = Policy(model.module_spec, model.weights, None, wrapped=True)
        if model.widening:
            widen_batches(self._policy, model.widening)
        acting = batch_policy_of(self._policy)
        self.masks = acting.module_spec.observations.masks
        self._initial = StateRows(acting.network).initial_row
        self.first_memory = self._initial.tobytes()  # empty if the policy has no memory
        self.seal = model.seal if self.first_memory else NO_MEMORY

    def act(self, requests: Sequence[Request], memories: Sequence[bytes]) -> list[Acted | Refusal]:
        """A batch that fails is halved until the requests that fail it stand alone."""
        try:
            return self._act(requests, memories)
        except Exception as error:  # the model may be the user's code
            if len(requests) == 1:
                return [refusal_for(error)]
        half = len(requests) // 2
        return self.act(requests[:half], memories[:half]) + self.act(requests[half:], memories[half:])

    def _act(self, requests: Sequence[Request], memories: Sequence[bytes]) -> list[Acted | Refusal]:
        count = len(requests)
        state = np.frombuffer(b"".join(memories), self._initial.dtype).reshape(count, len(self._initial))
        with np.errstate(all="ignore"):
            step = self._policy.act_batch(
                [request.observation for request in requests],
                state,
                first=np.array([request.state is None for request in requests]),
                masks=[request.mask for request in requests],
                rewards=np.array([request.reward for request in requests]),
                explore=self.model.explores,
            )
        arrays = [step.state, *(each for each in tree.leaves(step.actions) if each.dtype.kind == "f")]
        if self.masks.choices:  # a choice is a whole number even if its logits are not numbers
            arrays.append(step.logp)
        if not all(np.isfinite(array).all() for array in arrays):
            raise SpecError("the model's output is not finite. The observation or the reward may be far too large.")
        return [
            Acted(tree.select(step.actions, row), float(step.logp[row]), step.state[row].tobytes())
            for row in range(count)
        ]


def refusal_for(error: Exception) -> Refusal:
    """The answer to a request that raised this, which must not fail the others in its batch."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, SpecError):
        return Refusal(HTTPStatus.BAD_REQUEST, str(error).removeprefix("in row 0, "))
    logger.error("A request failed.", exc_info=error)
    return Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "this request failed. The server's output says why.")
