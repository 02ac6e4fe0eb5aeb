"""What runs in an env's process. It holds the env as a runner would, and answers each request in turn."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn, Self

import cloudpickle

from ray_rl.core.errors import EnvFault, summary
from ray_rl.core.scenario import Scenario
from ray_rl.envs.factory import make_envs
from ray_rl.envs.protocol import Envs
from ray_rl.envs.single_agent import SingleAgentEnvs

Work = Callable[[Envs, int], Any]  # is given one process's envs, and the id that the first has in its runner


class Failure(NamedTuple):
    """An error, in a form that can be sent."""

    error: Exception | None
    fault: str | None = None  # the message of an `EnvFault`, whose cause is then the `error`

    @classmethod
    def of(cls, error: BaseException) -> Self:
        if not isinstance(error, EnvFault):
            return cls(_sendable(error))
        cause = error.__cause__
        return cls(None if isinstance(cause, EnvFault | None) else _sendable(cause), str(error))

    def raise_for(self, index: int) -> NoReturn:
        if self.fault is not None:
            raise EnvFault(index, self.fault) from self.error
        assert self.error
        raise self.error


class Made(NamedTuple):
    spaces: tuple[Any, Any] | None  # of a single agent's observations and actions
    frame_rate: float
    warnings: list[str]


class Row(NamedTuple):
    """A single agent's answer."""

    obs: Any
    mask: Any
    reward: float
    terminated: bool
    truncated: bool
    life_lost: bool


class Answer(NamedTuple):
    outcome: Any  # a `Row`, or a `Turn` of several agents
    info: Any
    over: bool
    frames: list[Any]  # if it was asked for, the frame or a `Failure`


class Host:
    """Its methods are the requests."""

    def __init__(self) -> None:
        self.envs: Envs
        self._index = 0

    def make(self, maker: Callable[[], Any], name: str, index: int, earlier: Sequence[bytes], prepare: Work) -> Made:
        """A replacement is given the `earlier` work that set its predecessor up. `prepare` returns warnings."""
        self._index = index
        envs = self.envs = make_envs(lambda _: maker(), 1, name)
        for request in earlier:
            with suppress(Exception):  # it failed the first time too, or the run would have ended
                self.answer(request)
        spaces = (envs.observation_space, envs.action_space) if isinstance(envs, SingleAgentEnvs) else None
        return Made(spaces, envs.frame_rate(), prepare(envs, index))

    def reset(self, scenario: Scenario | None) -> Answer:
        if scenario is None:
            self.envs.reset([0])
        else:
            self.envs.reset_to([0], [scenario])
        return self._answer([])

    def step(self, action: Any, filmed: bool) -> Answer:
        self.envs.send([0], [action])
        frames = []
        if filmed:  # before a turn-based env's clean-up steps remove its agents
            try:
                frames.append(self.envs.render(0))
            except Exception as error:
                frames.append(Failure.of(error))
        return self._answer(frames)

    def run(self, work: Work) -> Any:
        return work(self.envs, self._index)

    def answer(self, request: bytes) -> Any:
        method, arguments = pickle.loads(request)
        return getattr(self, method)(*arguments)

    def _answer(self, frames: list[Any]) -> Answer:
        envs = self.envs
        if not isinstance(envs, SingleAgentEnvs):
            turn = envs.receive().turns()[0]
            return Answer(turn, envs.env_and_info(0)[1], bool(turn.over), frames)
        rows = envs.receive()
        row = Row(
            obs=rows.obs[0],
            mask=rows.masks[0],
            reward=float(rows.reward[0]),
            terminated=bool(rows.terminated[0]),
            truncated=bool(rows.truncated[0]),
            life_lost=rows.lives_lost is not None and bool(rows.lives_lost[0]),
        )
        return Answer(row, envs.env_and_info(0)[1], row.terminated or row.truncated, frames)


def serve(connection: Connection) -> None:
    """Until the runner closes the connection."""
    host = Host()
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(_reply(host, connection.recv_bytes()))
    if hasattr(host, "envs"):
        host.envs.close()


def _reply(host: Host, request: bytes) -> bytes:
    try:
        reply = host.answer(request)
    except Exception as error:
        reply = Failure.of(error)
    try:
        return cloudpickle.dumps(reply)
    except Exception as error:
        problem = (
            f"what it returned cannot be sent from its process ({summary(error)}). With gym_env_vectorize_mode: async, "
            "infos and the results of its methods must be picklable."
        )
        return cloudpickle.dumps(Failure(None, problem))


def _sendable(error: BaseException) -> Exception:
    try:
        return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(summary(error))
