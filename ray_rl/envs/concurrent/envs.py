"""A runner's envs, when each is in a process of its own."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ray_rl.core.scenario import Scenario
from ray_rl.envs.concurrent.crew import LOST, Crew, Patience
from ray_rl.envs.concurrent.host import Answer, Failure, Row, Work
from ray_rl.envs.concurrent.remote import Remote
from ray_rl.envs.multi_agent import MultiAgentEnvs, Turns
from ray_rl.envs.protocol import EnvLost, Envs, Upkeep
from ray_rl.envs.returned import info_entry
from ray_rl.envs.single_agent import NO_ROWS, Rows, SingleAgentEnvs
from ray_rl.envs.turn import Turn

T = TypeVar("T")


def concurrent_envs(
    makers: Sequence[Callable[[], Any]], name: str, runner: str, patience: Patience, *, out_of_step: bool
) -> SingleAgentEnvs | MultiAgentEnvs:
    """An env from each maker. Unless they are `out_of_step`, `receive` waits for all that were asked, and raises
    `EnvLost` if one had to be replaced.
    """
    crew = Crew(makers, name, runner, patience)
    kind = _ConcurrentSingle if crew.made.spaces else _ConcurrentMulti
    return kind(crew, len(makers), out_of_step=out_of_step)


class _Concurrent(Envs):
    lasting = True

    def __init__(self, crew: Crew, size: int, *, out_of_step: bool) -> None:
        self.size = size
        self.out_of_step = out_of_step
        self._crew = crew
        self.instances = self._remotes(_the_env)
        self._asked: Sequence[int] = ()
        self._infos: dict[int, Any] = {}
        self._frames: dict[int, list[Any]] = {}  # that came with the last answer
        self._filmed: set[int] = set()  # the envs that were rendered after their last step, so will be after the next

    def reset(self, ids: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        self._reset(ids, [None] * len(ids) if seeds is None else [Scenario(seed) for seed in seeds])

    def reset_to(self, ids: Sequence[int], scenarios: Sequence[Scenario]) -> None:
        self._reset(ids, scenarios)

    def _reset(self, ids: Sequence[int], scenarios: Sequence[Scenario | None]) -> None:
        crew = self._crew
        for index, scenario in zip(ids, scenarios, strict=True):
            while crew.owes_answer(index):  # of an episode that has been abandoned
                crew.listen()
            crew.answers.pop(index, None)
            if scenario:
                crew.fresh.discard(index)
            self._ask(index, "reset", scenario)
        self._asked = ids

    def send(self, ids: Sequence[int], actions: Sequence[Any]) -> None:
        for index, action in zip(ids, actions, strict=True):
            self._ask(index, "step", action, index in self._filmed)
        self._filmed.difference_update(ids)
        self._asked = ids

    def _ask(self, index: int, method: str, *arguments: Any) -> None:
        self._frames.pop(index, None)
        if index in self._crew.fresh:  # it was replaced between two steps
            self._crew.answers[index] = LOST
        else:
            self._crew.ask(index, method, *arguments)

    def _take_answers(self) -> tuple[dict[int, Answer], list[int]]:
        """The answers by id, and the envs whose episodes are lost."""
        crew = self._crew
        if self.out_of_step:
            if not crew.answers:
                crew.listen()
            ids: Sequence[int] = list(crew.answers)
        else:
            ids = self._asked
            self._asked = ()
            crew.settle(ids)
        answers = {index: crew.answers.pop(index) for index in ids}
        lost = []
        for index, answer in answers.items():
            if answer is LOST:
                lost.append(index)
            elif isinstance(answer, Failure):
                answer.raise_for(index)
            else:
                self._note(index, answer)
        if lost and not self.out_of_step:
            raise EnvLost(crew.warnings[-1] if crew.warnings else f"env {lost[0]} had to be replaced.")
        for index in lost:
            del answers[index]
        return answers, lost

    def _note(self, index: int, answer: Answer) -> None:
        self._infos[index] = answer.info
        self._frames[index] = answer.frames
        if answer.over:
            self._crew.has_recovered(index)
        elif self.out_of_step:
            self._crew.forgive_old_failures(index)

    def render(self, index: int) -> Any:
        self._filmed.add(index)
        self._crew.settle([index])
        unread = self._crew.answers.get(index)
        frames = unread.frames if isinstance(unread, Answer) else self._frames.get(index)
        if not frames:
            frames = self._crew.run([index], _render, again=False)
        if isinstance(frames[0], Failure):
            frames[0].raise_for(index)
        return frames[0]

    def env_and_info(self, index: int) -> tuple[Any, Any]:
        return self.instances[index], self._infos[index]

    def frame_rate(self) -> float:
        return self._crew.made.frame_rate

    def call(self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        return self.beside(partial(_call, name, arguments, keywords))

    def beside(self, work: Callable[[Envs, int], T]) -> list[T]:
        return self._crew.run(range(self.size), work)

    def prepare_replacements(self, work: Callable[[Envs, int], list[str]]) -> None:
        self._crew.prepare = work
        self._crew.is_setting_up = False

    def take_upkeep(self) -> Upkeep:
        crew = self._crew
        upkeep = Upkeep(crew.replaced, crew.warnings)
        crew.replaced = 0
        crew.warnings = []
        return upkeep

    def close(self) -> None:
        self._crew.close()

    def _remotes(self, find: Callable[[Envs], Any]) -> list[Any]:
        return [Remote(partial(self._run_one, index), find) for index in range(self.size)]

    def _run_one(self, index: int, work: Work) -> Any:
        return self._crew.run([index], work)[0]


class _ConcurrentSingle(_Concurrent, SingleAgentEnvs):
    def __init__(self, crew: Crew, size: int, *, out_of_step: bool) -> None:
        super().__init__(crew, size, out_of_step=out_of_step)
        assert crew.made.spaces
        self.observation_space, self.action_space = crew.made.spaces

    def receive(self) -> Rows:
        answers, lost = self._take_answers()
        if not answers:
            return NO_ROWS._replace(lost=lost)
        rows: list[Row] = [answer.outcome for answer in answers.values()]
        obs, masks, rewards, terminations, truncations, lives_lost = zip(*rows, strict=True)
        return Rows(
            ids=list(answers),
            obs=obs,
            masks=masks,
            reward=np.array(rewards),
            terminated=np.array(terminations),
            truncated=np.array(truncations),
            lives_lost=np.array(lives_lost),
            lost=lost,
        )

    def info_entry(self, index: int, key: str) -> Any:
        return info_entry(self._infos[index], key)


class _ConcurrentMulti(_Concurrent, MultiAgentEnvs):
    def __init__(self, crew: Crew, size: int, *, out_of_step: bool) -> None:
        super().__init__(crew, size, out_of_step=out_of_step)
        self.adapters = self._remotes(_the_adapter)

    def receive(self) -> Turns:
        answers, lost = self._take_answers()
        turns = {index: answer.outcome for index, answer in answers.items()}
        return Turns(turns | {index: Turn(lost=True) for index in lost})

    def state(self, index: int) -> Any:
        return self._run_one(index, _state)


def _the_env(envs: Envs) -> Any:
    return envs.instances[0]


def _the_adapter(envs: Any) -> Any:
    return envs.adapters[0]


def _state(envs: Any, _: int) -> Any:
    return envs.state(0)


def _render(envs: Envs, _: int) -> Any:
    return envs.render(0)


def _call(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any], envs: Envs, _: int) -> Any:
    return envs.call(name, arguments, keywords)[0]
