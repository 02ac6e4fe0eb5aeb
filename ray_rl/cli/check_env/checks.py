"""ray_rl's own checks of an env. A problem would end a run; a warning would not; and a note is of no fault at all."""

import math
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from enum import Enum
from functools import reduce
from itertools import islice
from operator import getitem
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import data_equivalence

from ray_rl.cli.check_env.play import PlayedStep, play
from ray_rl.cli.check_env.survey import Survey
from ray_rl.config import code
from ray_rl.core import Weights
from ray_rl.core.errors import VideoError, summary
from ray_rl.core.processes import ChildProcess
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.rendering import RGB
from ray_rl.envs.step_time import advice_for_computing, advice_for_waiting
from ray_rl.learners.worker import LearnerWorker
from ray_rl.modules.acting import acting_framework
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.observations import Leaf, Observations
from ray_rl.training.diagnosis.scales import number
from ray_rl.training.plan import Plan
from ray_rl.video.frames import Renderer

_LONGEST_S = 20.0
_SENDING_TIMEOUT_S = 90.0
_SEEDED_STEPS = 100
_RENDERED_STEPS = 20
_MOST_NAMES = 4
_DEAR_STEP_S = 0.005  # about what SAC spends on learning from one
_SEEDING_ADVICE = "Draw from a generator that reset(seed=...) seeds, such as self.np_random."
_ELSEWHERE = """
import pickle, sys
sys.path += pickle.load(sys.stdin.buffer)
source = pickle.load(sys.stdin.buffer)
from ray_rl.envs.factory import inspect_env
inspect_env(source)
"""


class Status(Enum):
    OK = "ok"
    NOTE = "note"
    WARNING = "warning"
    PROBLEM = "problem"


class Finding(NamedTuple):
    status: Status
    lines: list[str]


def some_names(names: Sequence[str]) -> str:
    text = ", ".join(names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        text += f" and {len(names) - _MOST_NAMES} more"
    return text


def spaces(env: EnvInfo) -> Finding:
    groups: dict[str, list[str]] = {}
    for agent, (observation_space, action_space) in env.spaces.items():
        text = f"observations {_shortened(observation_space)}\nactions {_shortened(action_space)}"
        groups.setdefault(text, []).append(str(agent))
    lines = []
    if env.vector_size:
        lines.append(f"A vector env of {env.vector_size}.")
    for text, agents in groups.items():
        if env.multi_agent:
            lines.append(f"For {some_names(agents)}:")
        lines.append(text)
    if env.masks_in_info:
        lines.append("Action masks are in its info.")
    return Finding(Status.OK, lines)


def stepping(env: EnvInfo, steps: int) -> Finding:
    taken = 0
    episodes = 0
    seconds = 0.0
    cpu_seconds = 0.0
    rewards = set()
    outside = {}
    leaves = {agent: Observations(space).leaves.values() for agent, (space, _) in env.spaces.items()}
    for step, played in enumerate(_played_steps(env, 0, steps)):
        taken = step * played.envs.size
        episodes += played.episodes
        seconds += played.seconds
        cpu_seconds += played.cpu_seconds
        rewards.update(played.rewards)
        for agent, obs in played.seen:
            for leaf in leaves.get(agent, ()):
                if leaf.label not in outside and (breach := _breach(leaf, obs)):
                    outside[leaf.label] = f"At step {step}, {leaf.label}{breach}"
    span = f"from {number(min(rewards, default=0))} to {number(max(rewards, default=0))}"
    choice = "Steps are cheap, so PPO should reach a score soonest."
    if seconds > _DEAR_STEP_S * taken:
        choice = "Steps are dear, so try SAC, which needs far fewer of them than PPO."
    lines = [f"{number(taken / (seconds or math.inf), digits=3)} steps a second, over {taken:,} random ones. {choice}"]
    if taken and not env.vector_size:
        times = seconds / taken, cpu_seconds / taken
        if advice := advice_for_waiting(*times) or advice_for_computing(*times):
            lines.append(advice)
    lines.append(f"{episodes} episodes ended, and rewards ran {span}.")
    doubts = list(outside.values())
    if not (episodes or env.time_limit):
        doubts.append("If its episodes never end, results will have no return.")
    return Finding(Status.WARNING if doubts else Status.OK, lines + doubts)


def seeding(survey: Survey) -> Finding:
    env = survey.env
    one = _seen_and_paid(env, seed=1)
    again = _seen_and_paid(env, seed=1)
    other = _seen_and_paid(env, seed=2)
    for step, pair in enumerate(zip(one, again, strict=False)):
        if not data_equivalence(*pair, exact=True):
            problem = f"With the same seed and actions, two envs differ at step {step}"
            return Finding(Status.WARNING, [f"{problem}, so runs will not repeat. {_SEEDING_ADVICE}"])
    same = data_equivalence(one, other, exact=True)
    if same and _has_a_seed_of_its_own(survey):
        problem = "Its episodes differ, but not with the seed, so all of a run's envs will play the same ones."
        return Finding(Status.WARNING, [f"{problem} {_SEEDING_ADVICE}"])
    return Finding(Status.OK, [f"A seed repeats, and another {'gives the same' if same else 'differs'}."])


def sending(env: EnvInfo, *, local: bool = False) -> Finding:
    if env.source.once:
        return Finding(Status.OK, ["There is only one, so it stays in the driver."])
    status = Status.WARNING if local else Status.PROBLEM
    advice = "Make what cannot be pickled inside the env, or use local_mode."
    try:
        message = cloudpickle.dumps(sys.path) + cloudpickle.dumps(env.source)
    except Exception as error:
        return Finding(status, [f"Its creator or env_config cannot be pickled. {summary(error)}", advice])
    with ChildProcess(["-c", _ELSEWHERE], pipe_input=True) as process:
        if not process.finish(_SENDING_TIMEOUT_S, message):
            return Finding(status, [f"A new process did not make and reset it within {_SENDING_TIMEOUT_S:g} s."])
        if process.exit_code:
            errors = process.errors()
            said = errors[-1] if errors else f"It ended with {process.exit_code}."
            return Finding(status, [f"A new process cannot make it. {said}"])
    return Finding(Status.OK, ["A new process can make it."])


def rendering(env: EnvInfo, record_fps: float | None = None) -> Finding:
    frames: list[np.ndarray] = []
    try:
        for played in _played_steps(env, 0, _RENDERED_STEPS, [RGB]):
            renderer = Renderer(played.envs.render, env.source.name)
            fps = record_fps or played.envs.frame_rate()
            frames.append(renderer.as_rgb(renderer.render(0)))
    except VideoError as error:
        return Finding(Status.WARNING, [str(error)])
    height, width, _ = frames[0].shape
    lines = [f"It would be recorded at {width}x{height} and {fps:g} frames a second."]
    if any(frame.shape != frames[0].shape for frame in frames):
        lines.append("Its frames change size, and would be scaled to the first.")
    elif all(np.array_equal(frame, frames[0]) for frame in frames):
        blank = (frames[0] == frames[0][0, 0]).all()
        lines.append(f"Its first {len(frames)} frames are all {'one colour' if blank else 'the same'}.")
    return Finding(Status.WARNING if len(lines) > 1 else Status.OK, lines)


def modules(plan: Plan) -> Finding:
    """Describe each policy's network, after the learner that a run would have has built and tried it."""
    lines = []
    states = LearnerWorker(plan.learner, 0).states(0)
    for name, policy in plan.policies.items():
        module_spec = policy.module_spec
        weights = Weights(states[name].arrays, 0).group("weights")
        module = _module_name(module_spec)
        facts = f"{sum(array.size for array in weights.values()):,} weights"
        facts += f"; acts in {acting_framework(module_spec, plan.settings.framework)}"
        lines.append(f"{name}: {module} under {code.label(plan.settings.algorithm)}; {facts}")
        for path, array in weights.items():
            if array.ndim > 1:
                lines.append(f"  {path.removesuffix('/kernel')} {'x'.join(map(str, array.shape))}")
    return Finding(Status.WARNING if plan.notices else Status.OK, lines + plan.notices)


def _module_name(module_spec: ModuleSpec) -> str:
    if module_spec.rl_module:
        return code.label(module_spec.rl_module)
    model = module_spec.resolved_model
    core = model.core
    if not core and model.recurrent:
        core = "LSTM"
    parts = [code.label(part) for part in (model.layers[2], model.tokenizer, core) if part]
    return f"the built-in module ({', '.join(parts)})"


def _shortened(space: Any) -> str:
    return textwrap.shorten(str(space), 200, placeholder="...")


def _has_a_seed_of_its_own(survey: Survey) -> bool:
    """Whether one action gives episodes that differ from each other, and yet the same ones from two seeds."""
    if not survey.constant_actions:
        return False
    text, action = next(iter(survey.constant_actions.items()))
    one = survey.constants[text]
    episodes = {tuple(one.digests[each.start : each.start + each.length]) for each in one.episodes}
    return len(episodes) > 1 and one.agrees_with(survey.record(seed=1, action=action))


def _seen_and_paid(env: EnvInfo, seed: int) -> list[tuple[Any, Any]]:
    return [(played.seen, played.rewards) for played in _played_steps(env, seed, _SEEDED_STEPS)]


def _played_steps(env: EnvInfo, seed: int, steps: int, render_modes: Sequence[str] = ()) -> Iterator[PlayedStep]:
    """The first reset, and then this many steps, or as many as a slow env takes in a while."""
    deadline = math.inf
    with closing(play(env, seed, render_modes)) as played_steps:  # type: ignore[type-var]
        for played in islice(played_steps, steps + 1):
            yield played
            deadline = min(deadline, time.monotonic() + _LONGEST_S)
            if time.monotonic() > deadline:
                return


def _breach(leaf: Leaf, obs: Any) -> str | None:
    """Choices that are out of bounds are a problem, which playing finds. Numbers are only used as they come."""
    if not isinstance(leaf.space, Box):
        return None
    try:
        value = np.asarray(reduce(getitem, leaf.path, obs), float).reshape(leaf.space.shape)
    except (LookupError, TypeError, ValueError):
        return None  # playing names it
    if np.issubdtype(leaf.space.dtype, np.floating):
        value = value.astype(leaf.space.dtype)
    outside = np.argwhere((value < leaf.space.low) | (value > leaf.space.high))
    if not len(outside):
        return None
    index = tuple(outside[0].tolist())
    bounds = f"{leaf.space.low[index]:g} to {leaf.space.high[index]:g}"
    return f"{list(index) or ''} is {value[index]:g}, outside its bounds, {bounds}."
