"""An answer's `state`: where its episode has got to, and the policy's memory, which is signed.

It is base64 of the model's id, three numbers, the memory and a signature. The signature's key is a digest of the
model's weights, so every replica has it, and so has a server that is started again, with nothing to share or store.
Models that have no memory share one public key: nothing in their states can be misread, so each takes the others'.
"""

import base64
import hashlib
import hmac
import secrets
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import NamedTuple

from ray_rl.external.protocol import Refusal

_ID_BYTES = 8
_SIGNATURE_BYTES = 16
_LAST_STEP = 2**62  # the next must fit in 64 bits
_HEAD = struct.Struct(f"<{_ID_BYTES}sqqq")
ADVICE = "Send the state of this episode's last answer, or leave out state and reward to begin again."


def new_id() -> int:
    return secrets.randbits(63)


class State(NamedTuple):
    model_id: bytes
    episode_id: int
    step: int
    answer_id: int
    memory: bytes


@dataclass(frozen=True, repr=False)
class Seal:
    """Signs the states of one model."""

    key: bytes

    @cached_property
    def model_id(self) -> bytes:
        return hashlib.blake2b(self.key, digest_size=_ID_BYTES).digest()

    def text(self, state: State, episode: str) -> str:
        content = _HEAD.pack(state.model_id, state.episode_id, state.step, state.answer_id) + state.memory
        signature = hashlib.blake2b(content, key=self.key, digest_size=_SIGNATURE_BYTES)
        signature.update(hashlib.blake2b(episode.encode()).digest())
        return base64.b64encode(content + signature.digest()).decode()


NO_MEMORY = Seal(b"")


def read_state(text: str, episode: str, seals: Mapping[bytes, Seal]) -> State:
    """`seals` are those of the models that are served, by their ids."""
    try:
        signed = base64.b64decode(text, validate=True)
        model_id, episode_id, step, answer_id = _HEAD.unpack_from(signed)
    except (ValueError, struct.error):
        raise Refusal(HTTPStatus.CONFLICT, f"state is not one that this server gave. {ADVICE}") from None
    if model_id not in seals:
        raise Refusal(HTTPStatus.CONFLICT, f"state is from another model, which is not served here. {ADVICE}")
    state = State(model_id, episode_id, step, answer_id, signed[_HEAD.size : -_SIGNATURE_BYTES])
    if not (0 <= step < _LAST_STEP and hmac.compare_digest(seals[model_id].text(state, episode), text)):
        raise Refusal(HTTPStatus.CONFLICT, f"state was altered, or is another episode's. {ADVICE}")
    return state
