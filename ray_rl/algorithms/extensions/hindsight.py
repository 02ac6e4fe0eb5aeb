"""Hindsight replay (Andrychowicz et al. 2017): a step is learned from as if its goal had been one that its episode
achieved. So an episode that missed its goal still shows how to reach some.
"""

from collections.abc import Collection, Sequence
from contextlib import closing
from typing import Any, NamedTuple, NoReturn

import numpy as np
from gymnasium import spaces

from ray_rl.algorithms.base import Extension
from ray_rl.algorithms.drawn import DrawnSteps
from ray_rl.config.hindsight import HindsightSettings
from ray_rl.core import Tree
from ray_rl.core.columns import ExtraColumn, FromInfo
from ray_rl.core.errors import ConfigError, EnvError, EnvFault
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.goals import ACHIEVED, DESIRED, REWARD, GoalSteps, GoalTask, has_goals, trial_steps
from ray_rl.envs.returned import ABSENT, brief
from ray_rl.envs.single_agent import SingleAgentEnvs
from ray_rl.envs.spare import SpareEnv
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.random_policy import RandomPolicy

_ACHIEVED = f"obs/{ACHIEVED}"
_DESIRED = f"obs/{DESIRED}"
_MISSING = float(np.finfo(np.float32).min)  # is stored for an entry that a step's info lacks


class _InfoEntry(NamedTuple):
    """One that the env's functions read, which replay then keeps."""

    key: str
    shape: tuple[int, ...]
    dtype: np.dtype


class _Fitted(HindsightSettings):
    """With what has been found out about the env."""

    goal_space: Any
    info: tuple[Any, ...]  # of `_InfoEntry`


class Hindsight(Extension):
    final_observations = True  # an episode that ended at its own goal would have gone on towards another

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        entries = settings.hindsight.info if isinstance(settings.hindsight, _Fitted) else ()
        self._info: dict[str, _InfoEntry] = {f"goal_info_{number}": entry for number, entry in enumerate(entries)}
        self._tasks: dict[int, GoalTask] = {}  # by the id of the env, of which each replay shard has one

    def extra_columns(self) -> dict[str, ExtraColumn]:
        return {name: FromInfo(entry.key, _MISSING, entry.shape) for name, entry in self._info.items()}

    def scaled_alike(self) -> Sequence[Collection[str]]:
        return [(_ACHIEVED, _DESIRED)]

    def fit_to_env(self, env: EnvInfo, module_spec: ModuleSpec) -> dict[str, Any]:
        """A few random steps show whether the env's functions agree with it, and what they read of its info."""
        _check_run(self.settings, env, module_spec)
        _check_goals(env, module_spec)
        policy = RandomPolicy(env.spaces[None], env.masks_in_info, np.random.default_rng(0))
        with closing(SpareEnv(env.source)) as spare:
            task = self._task(spare.env)
            assert isinstance(spare.envs, SingleAgentEnvs)  # no runner has it, since the plan has just used it too
            try:
                steps = trial_steps(spare.envs, task, policy.act)
            except EnvFault as fault:
                raise EnvError(f"{env.source.name}, in its first steps: {fault}") from fault.__cause__
            task.check(steps)
        info = tuple(_info_entry(key, steps.infos.get(key, ())) for key in sorted(task.info_keys))
        goal_space = module_spec.observations.leaves[_ACHIEVED].space
        return {"hindsight": _Fitted(**self.settings.hindsight.model_dump(), goal_space=goal_space, info=info)}

    def relabel(self, drawn: DrawnSteps, rng: np.random.Generator) -> dict[str, Tree]:
        """All of an episode's rows in a window get the same goal, so that sums and sequences are of one task."""
        steps = drawn.steps
        before, after = drawn.extent()
        anchors = _anchors(before, drawn.burn_in)
        goals = self.settings.hindsight.goals
        chosen = (rng.random(after.shape) < goals / (goals + 1)) & (after > 0)
        unfollowed = steps["terminated"] & (after == 0)  # it was stored by a run without hindsight
        unfollowed[-1] = False  # the last row is only a successor
        chosen[anchors[0][unfollowed], anchors[1][unfollowed]] = False
        chosen = chosen[anchors]

        desired = steps["obs"][_DESIRED].copy()
        desired[chosen] = drawn.observed(_ACHIEVED, self._offsets(before, after, rng))[anchors][chosen]
        reward = steps["reward"].copy()
        terminated = steps["terminated"].copy()
        paid = chosen & (after > 0)
        paid[: drawn.burn_in] = False
        paid[-1] = False
        if paid.any():
            reward[paid], terminated[paid] = self._outcomes(drawn.env, steps, np.nonzero(paid), desired[paid])
        return {"obs": {_DESIRED: desired}, "reward": reward, "terminated": terminated}

    def _offsets(self, before: np.ndarray, after: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """From each row to one that some step of its episode led to."""
        strategy = self.settings.hindsight.strategy
        if strategy == "final":
            return after
        earliest = 1 if strategy == "future" else 1 - before
        return rng.integers(np.minimum(earliest, after), after, endpoint=True)

    def _outcomes(
        self, env: Any, steps: Tree, these: tuple[np.ndarray, ...], goals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if id(env) not in self._tasks:
            self._tasks[id(env)] = self._task(env)
        task = self._tasks[id(env)]
        rows, windows = these
        real = GoalSteps(
            achieved=self._as_given(steps["obs"][_ACHIEVED][rows + 1, windows]),
            desired=self._as_given(steps["obs"][_DESIRED][rows + 1, windows]),
            desired_before=self._as_given(steps["obs"][_DESIRED][these]),
            reward=steps["reward"][these],
            terminated=steps["terminated"][these],
            infos={entry.key: _entries(steps["extra"][name][these], entry) for name, entry in self._info.items()},
        )
        try:
            return task.outcomes(real, self._as_given(goals))
        finally:
            if unknown := task.info_keys - real.infos.keys():
                _refuse(
                    f"keeps the entries of info that the env's functions read at start-up, which {min(unknown)!r} was "
                    "not among. Have them read it at every call"
                )

    def _task(self, env: Any) -> GoalTask:
        return GoalTask(env, terminates=not self.settings.no_done_at_end)

    def _as_given(self, stored: np.ndarray) -> np.ndarray:
        """Stored choices start at 0."""
        space = self.settings.hindsight.goal_space
        return (stored + getattr(space, "start", 0)).astype(space.dtype)


def _anchors(before: np.ndarray, burn_in: int) -> tuple[np.ndarray, np.ndarray]:
    """An index that gives each row the first of its episode in the window, or else the first trained one."""
    rows, windows = np.mgrid[: before.shape[0], : before.shape[1]]
    firsts = np.maximum.accumulate(np.where(before == 0, rows, 0))
    return np.where(firsts == firsts[burn_in], burn_in, firsts), windows


def _info_entry(key: str, entries: Collection[Any]) -> _InfoEntry:
    """One that no trial step had is taken to be a number."""
    seen = [entry for entry in entries if entry is not ABSENT] or [0.0]
    for entry in seen:
        if not (isinstance(entry, int | float | list | tuple | np.generic | np.ndarray) and _is_numeric(entry)):
            _refuse(f"can keep only numbers and arrays of info, but the env's functions read {key!r}: {brief(entry)}")
    return _InfoEntry(key, np.shape(seen[0]), np.result_type(*map(np.asarray, seen)))


def _is_numeric(entry: Any) -> bool:
    try:
        return np.asarray(entry).dtype.kind in "biuf"
    except ValueError:  # it is ragged
        return False


def _entries(stored: np.ndarray, entry: _InfoEntry) -> np.ndarray:
    """In the type that the env gave at start-up, unless that would change them, as when a cost was 0 and is 0.5."""
    present = stored.reshape(len(stored), -1)[:, 0] != _MISSING
    values = stored[present].astype(entry.dtype)
    if not np.array_equal(values, stored[present]):
        values = stored[present].astype(np.float64)
    if present.all():
        return values
    entries = np.full(len(stored), ABSENT, object)
    entries[present] = np.fromiter(values, object)
    return entries


def _check_run(settings: Any, env: EnvInfo, module_spec: ModuleSpec) -> None:
    if settings.input:
        _refuse("needs each episode's final observation and each step's info, which a dataset's replay does not keep")
    if env.multi_agent:
        _refuse(f"is for a single agent, since {REWARD} could not tell whose reward is asked for")
    if settings.clip_rewards:
        _refuse("needs the env's own rewards, which clip_rewards changes. Use Gymnasium's ClipReward wrapper instead")
    if module_spec.reads_rewards:
        _refuse(
            "cannot be used with model.lstm_use_prev_reward, since the stored states and rewards are those of the real "
            "goal. Leave that out: the policy sees both goals"
        )


def _check_goals(env: EnvInfo, module_spec: ModuleSpec) -> None:
    space = module_spec.observation_space
    if not has_goals(space):
        _refuse(
            f"needs observations that are a Dict with {ACHIEVED!r} and {DESIRED!r}, but those of {env.source.name} are "
            f"{space!s:.200}. If a wrapper flattens them, leave it out"
        )
    assert isinstance(space, spaces.Dict)
    if {ACHIEVED, DESIRED} & set(module_spec.model.critic_only_keys or ()):
        _refuse("needs a policy that sees both goals. Leave them out of model.critic_only_keys")
    achieved, desired = map(module_spec.observations.leaves.get, (_ACHIEVED, _DESIRED))
    if not (achieved and desired):
        _refuse(f"needs each goal to be one array, not {space[ACHIEVED]!s:.100} and {space[DESIRED]!s:.100}")
    are_alike = (achieved.dtype, achieved.space.shape) == (desired.dtype, desired.space.shape)
    if not are_alike or (achieved.choices and achieved.space != desired.space):
        _refuse(f"puts an {ACHIEVED} in place of the {DESIRED}, but {achieved.space} does not fit {desired.space}")
    if achieved.shape != achieved.space.shape:
        _refuse(f"needs the goals at their full size of {achieved.space.shape}. Raise model.max_image_size")


def _refuse(problem: str) -> NoReturn:
    raise ConfigError(f"hindsight {problem}.", "hindsight")
