"""Envs in Gymnasium-Robotics' form, whose own functions say what a step would have led to under another goal."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, EnvError, user_traceback
from ray_rl.envs.rendering import layers_of
from ray_rl.envs.returned import ABSENT, brief
from ray_rl.envs.single_agent import Rows, SingleAgentEnvs
from ray_rl.envs.turn import AgentObservation
from ray_rl.envs.vector import VectorEnvAdapter

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"
REWARD = "compute_reward"
TERMINATED = "compute_terminated"

_TRIAL_EPISODES = 3
_TRIAL_STEPS = 16  # in each
_CHECK_INTERVAL = 16  # steps, of those that do not terminate
_STEPS_TO_COMPARE = 8  # the fewest that can show whether a function takes batches
_ROUNDING = 1e-6  # of a goal that has been stored as float32, and a little more

Infos = dict[str, np.ndarray]  # by key, an entry for each step. An array of objects may have `ABSENT` among them
Act = Callable[[list[AgentObservation]], Sequence[Any]]


class GoalSteps(NamedTuple):
    """Steps as the env gave them, `[n, ...]`."""

    achieved: np.ndarray  # after the step
    desired: np.ndarray
    desired_before: np.ndarray  # an env that moves its goal may pay for either
    reward: np.ndarray
    terminated: np.ndarray
    infos: Infos

    def select(self, index: np.ndarray) -> "GoalSteps":
        return GoalSteps(*tree.select(tuple(self), index))


def has_goals(observation_space: Any) -> bool:
    return isinstance(observation_space, gym.spaces.Dict) and {ACHIEVED, DESIRED} <= observation_space.keys()


class GoalTask:
    """An env's rewards and endings as functions of the goal, which are checked against the steps that it really took.

    An episode that terminates away from its goal has *failed*, as in a crash. It does so under any goal, and that step
    alone may pay something that `compute_reward` lacks, which is then kept.

    Without `compute_terminated`, the rewards tell the two endings apart. A step that terminates has reached its goal if
    it pays more than any that went on, and so has every step that pays as much. Until there is one, no goal is an end.
    """

    def __init__(self, env: Any, *, terminates: bool = True) -> None:
        """With `terminates` false, `compute_terminated` is not used."""
        layers = list(layers_of(env))
        owner = _owner(layers, REWARD)
        if owner is None:
            raise ConfigError(
                f"hindsight needs {REWARD}({ACHIEVED}, {DESIRED}, info), to give a step's reward under another goal, "
                f"but {type(layers[0]).__name__} and its wrappers have no such method.",
                "hindsight",
            )
        self.owner = owner
        self.info_keys: set[str] = set()  # that the functions have looked for
        self._reward_wrappers = [
            each for each in layers[layers.index(owner) + 1 :] if isinstance(each, gym.RewardWrapper)
        ]
        self._compute_reward = _Function(owner, REWARD, self.info_keys)
        self._compute_terminated = None
        if terminates and (judge := _owner(layers, TERMINATED)) is not None:
            self._compute_terminated = _Function(judge, TERMINATED, self.info_keys)
        self._best_going_on = -np.inf  # the highest reward of a step that did not terminate
        self._endings = np.zeros(0)  # in order, the rewards above that of steps that did

    def outcomes(self, steps: GoalSteps, goals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each step's reward, and whether it terminates, had these been the desired goals."""
        self._best_going_on = steps.reward[~steps.terminated].max(initial=self._best_going_on)
        checked = steps.terminated | (np.arange(len(goals)) % _CHECK_INTERVAL == 0)
        failed, penalty = self._failures(steps.select(checked))

        reward = self._reward(steps.achieved, goals, steps.infos)
        if self._compute_terminated:
            terminated = self._compute_terminated(steps.achieved, goals, steps.infos) != 0
        else:
            terminated = reward.astype(np.float32) >= self._endings.min(initial=np.inf)
        reward[checked] += penalty
        terminated[checked] |= failed
        return reward, terminated

    def check(self, steps: GoalSteps) -> None:
        """Raise unless the functions give what these steps did, and depend on the goal that they are given."""
        self._best_going_on = steps.reward[~steps.terminated].max(initial=self._best_going_on)
        self._failures(steps)
        reward, terminated = self.outcomes(steps, steps.achieved)
        if not (np.allclose(reward, steps.reward) and np.array_equal(terminated, steps.terminated)):
            return
        try:
            self._compute_reward(steps.achieved, np.full(len(reward), None), steps.infos)
        except EnvError:  # it does read the goal, which made no difference to these steps
            return
        raise ConfigError(
            f"hindsight has nothing to learn from, since {self._compute_reward.name} gives the same reward whatever "
            f"its {DESIRED} is. It must use its arguments, and not the env's own goal or a verdict in the info.",
            "hindsight",
        )

    def _reward(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        reward = self._compute_reward(achieved, desired, infos)
        for wrapper in self._reward_wrappers:
            values, places = np.unique(reward, return_inverse=True)
            reward = np.array([wrapper.reward(value) for value in values], np.float64)[places]
        return reward

    def _failures(self, steps: GoalSteps) -> tuple[np.ndarray, np.ndarray]:
        """Which steps failed, and what each paid beyond `compute_reward`."""
        reward = _as_it_was(self._reward, steps, steps.reward)
        surplus = steps.reward - reward
        if self._compute_terminated:
            reached = _as_it_was(self._compute_terminated, steps, steps.terminated) != 0
            if (wrong := reached & ~steps.terminated).any():
                found = f"{self._compute_terminated.name} is true of a step that did not terminate"
                raise _disagreement(found, steps, wrong, "Give a wrapper that changes endings its own such method")
        else:
            reached = steps.terminated & (reward > self._best_going_on) & (surplus >= 0)
            endings = np.union1d(self._endings, reward[reached].astype(np.float32))
            self._endings = endings[endings > self._best_going_on]
        failed = steps.terminated & ~reached
        if (wrong := (surplus != 0) & ~failed).any():
            paid = steps.reward[wrong][0]
            found = f"{self._compute_reward.name} gives {reward[wrong][0]:g} for a step that paid {paid:g}"
            remedy = "Pass any other term of the reward to it in the step's info"
            if reached[wrong][0]:  # from the info, it would be paid at the real goal and at no other
                remedy = "If that was a bonus for reaching the goal, have the method add it whenever the goals meet"
            advice = f"{remedy}. Give a wrapper that changes rewards or goals its own {REWARD}"
            raise _disagreement(found, steps, wrong, advice)
        return failed, surplus


def trial_steps(envs: SingleAgentEnvs, task: GoalTask, act: Act) -> GoalSteps:
    """The beginnings of a few episodes. The env is left in another, so that a function that reads its state shows."""
    steps = []
    infos = []
    is_wrapped = not envs.in_lockstep and task.owner is not envs.instances[0]
    with ExitStack() as stack:
        inner = stack.enter_context(_inner_goals(task.owner)) if is_wrapped else {}
        for before, obs, rows in _random_steps(envs, act):
            if isinstance(envs, VectorEnvAdapter) and envs.lacks_final_observations:
                raise ConfigError(
                    "hindsight needs the goal that an episode's last step achieved, but this simulator resets in that "
                    "step and gives no final observation. Put it in info['final_obs'].",
                    "hindsight",
                )
            _require_the_same_goals(obs, inner, task.owner)
            steps.append((obs[ACHIEVED], obs[DESIRED], before[DESIRED], np.float32(rows.reward[0]), rows.terminated[0]))
            infos.append(tree.apply(_kept, envs.env_and_info(0)[1] or {}))
    keys = dict.fromkeys(key for info in infos for key in info)
    columns = {key: np.fromiter((info.get(key, ABSENT) for info in infos), object) for key in keys}
    achieved, desired, desired_before, reward, terminated = map(np.array, zip(*steps, strict=True))
    return GoalSteps(achieved, desired, desired_before, reward, terminated, columns)


def _random_steps(envs: SingleAgentEnvs, act: Act) -> Iterator[tuple[Any, Any, Rows]]:
    """Copies of the first env's observations before and after each step, and the envs' answers to it."""
    ids = range(envs.size)
    for seed in range(_TRIAL_EPISODES):
        envs.reset(ids, [seed] * envs.size)
        rows = envs.receive()
        for _ in range(_TRIAL_STEPS):
            before = deepcopy(rows.obs[0])
            envs.send(ids, act(list(map(AgentObservation, rows.obs, rows.masks))))
            rows = envs.receive()
            yield before, deepcopy(rows.obs[0]), rows
            if (rows.terminated | rows.truncated).any():
                break
    envs.reset(ids, [_TRIAL_EPISODES] * envs.size)
    envs.receive()


def _kept(entry: Any) -> Any:
    """An entry of an info, which the env may go on to change."""
    return entry.copy() if isinstance(entry, list | np.ndarray) else entry


class _Function:
    """One of the env's, for many steps. It is given all at once if that was seen to give the same as one at a time."""

    def __init__(self, owner: Any, method: str, info_keys: set[str]) -> None:
        self.name = f"{type(owner).__name__}.{method}"
        self._function = getattr(owner, method)
        self._info_keys = info_keys
        self._takes_batches: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        has_gaps = any(column.dtype == object for column in infos.values())
        if self._takes_batches is None and not has_gaps and len(achieved) >= _STEPS_TO_COMPARE:
            self._takes_batches = self._is_right_for_a_batch(achieved, desired, infos)
        values = None
        if self._takes_batches and not has_gaps:
            values = self._all_at_once(achieved, desired, infos)
            self._takes_batches = values is not None
        if values is None:
            values = self._one_at_a_time(achieved, desired, infos)
        if not np.isfinite(values).all():
            place = int(np.isfinite(values).argmin())
            raise EnvError(f"{self.name} gave {values[place]} for {_pair(achieved[place], desired[place])}.")
        return values

    def _is_right_for_a_batch(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> bool:
        """Half the steps get the goal that they achieved, and the others another step's.

        Where all miss their goals, one distance for the whole batch would pass for each step's own.
        """
        goals = np.roll(desired, 1, 0)
        goals[::2] = achieved[::2]
        values = self._all_at_once(achieved, goals, infos)
        return values is not None and np.allclose(values, self._one_at_a_time(achieved, goals, infos), rtol=1e-4)

    def _all_at_once(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray | None:
        keys: set[str] = set()
        try:
            values = self._function(achieved.copy(), desired.copy(), _Info(infos, keys))
            values = np.array(values, np.float64).reshape(len(achieved))
        except Exception:  # one at a time, any real fault shows
            return None
        self._info_keys |= keys
        return values

    def _one_at_a_time(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        """A function that is written only for batches, as Stable-Baselines3 calls it, gets batches of one."""
        keys: set[str] = set()
        each = [_Info({}, keys)] * len(achieved)
        if infos:
            rows = [zip(infos, entries, strict=True) for entries in zip(*infos.values(), strict=True)]
            each = [_Info({key: entry for key, entry in row if entry is not ABSENT}, keys) for row in rows]
        try:
            values = list(map(self._function, achieved.copy(), desired.copy(), each))
        except Exception as error:
            first_keys = keys.copy()
            keys.clear()
            try:
                batches = achieved[:, None].copy(), desired[:, None].copy(), np.fromiter(each, object)[:, None]
                values = list(map(self._function, *batches))
            except Exception:
                self._info_keys |= first_keys
                raise EnvError(f"{self.name}, as hindsight called it, raised\n{user_traceback(error)}") from error
        self._info_keys |= keys
        try:
            return np.array(values, np.float64).reshape(len(achieved))
        except (TypeError, ValueError):
            raise EnvError(f"{self.name} should give one number for a step, not {brief(values[0])}.") from None


class _Info(dict[str, Any]):
    """An info that notes the keys that are looked for. Going through it looks for all that it has."""

    def __init__(self, entries: Mapping[str, Any], keys: set[str]) -> None:
        super().__init__(entries)
        self._keys = keys

    def __getitem__(self, key: str) -> Any:
        self._keys.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._keys.add(key)
        return super().__contains__(key)

    def __iter__(self) -> Iterator[str]:
        self._keys.update(super().keys())
        return super().__iter__()

    def get(self, key: str, default: Any = None) -> Any:
        self._keys.add(key)
        return super().get(key, default)

    def items(self) -> Any:
        return {key: self[key] for key in self}.items()

    def values(self) -> Any:
        return [self[key] for key in self]


def _owner(layers: Sequence[Any], method: str) -> Any:
    """The outermost layer that defines it, or None."""
    for layer in reversed(layers):
        function = getattr(layer, method, None)
        if callable(function) and not getattr(function, "__isabstractmethod__", False):
            return layer
    return None


def _as_it_was(function: Callable[..., np.ndarray], steps: GoalSteps, real: np.ndarray) -> np.ndarray:
    """The function's values under the steps' own goals. They are the `real` ones wherever rounding could explain it."""
    values = function(steps.achieved, steps.desired, steps.infos)
    differ = ~np.isclose(values, real, rtol=1e-4, atol=1e-7)
    values[~differ] = real[~differ]
    if not differ.any():
        return values
    steps = steps.select(differ)
    possible = []
    for desired in (steps.desired, steps.desired_before):
        nudge = np.zeros_like(steps.achieved)
        if nudge.dtype.kind == "f":
            nudge[...] = _ROUNDING * (abs(desired) + abs(steps.achieved)) * np.sign(desired - steps.achieved)
            possible.append(function(steps.achieved - nudge, desired, steps.infos))
        possible.append(function(steps.achieved + nudge, desired, steps.infos))
    low, high = np.min(possible, 0).astype(np.float32), np.max(possible, 0).astype(np.float32)
    values[differ] = np.where((low <= real[differ]) & (real[differ] <= high), real[differ], values[differ])
    return values


def _disagreement(found: str, steps: GoalSteps, wrong: np.ndarray, advice: str) -> ConfigError:
    return ConfigError(
        f"hindsight would learn another task than the env's: {found}, with "
        f"{_pair(steps.achieved[wrong][0], steps.desired[wrong][0])}. It is called on another copy of the env, so it "
        f"can rely only on its arguments and on env_config. {advice}.",
        "hindsight",
    )


def _pair(achieved: Any, desired: Any) -> str:
    with np.printoptions(precision=4, threshold=12, linewidth=200):
        return f"the {ACHIEVED} {achieved} and the {DESIRED} {desired}"


@contextmanager
def _inner_goals(layer: Any) -> Iterator[dict[str, Any]]:
    """A dict that has the goals of the last observation from this layer's `step`, if it had any."""
    goals: dict[str, Any] = {}
    step = layer.step

    def watched(action: Any) -> Any:
        returned = step(action)
        if isinstance(returned[0], Mapping):
            goals.update({key: deepcopy(returned[0][key]) for key in (ACHIEVED, DESIRED) if key in returned[0]})
        return returned

    layer.step = watched
    try:
        yield goals
    finally:
        layer.step = step


def _require_the_same_goals(obs: Mapping[str, Any], inner: Mapping[str, Any], owner: Any) -> None:
    """Under a sparse reward, no step's reward would show a change of units until one reached its goal."""
    for key, goal in inner.items():
        if np.shape(goal) != np.shape(obs[key]) or not np.allclose(goal, obs[key], atol=0):
            raise ConfigError(
                f"hindsight would give {type(owner).__name__}.{REWARD} other goals than it expects, since a wrapper "
                f"changes the {key}. Leave the goals as they are, which observation_filter scales, or give that "
                f"wrapper its own {REWARD} and {TERMINATED}.",
                "hindsight",
            )
