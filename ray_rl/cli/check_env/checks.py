"""ray_rl's own checks of an env. A problem would end a run; a warning would not."""

import math
import subprocess
import sys
import textwrap
import time
from collections.abc import Iterator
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
from ray_rl.config import code
from ray_rl.core import Weights
from ray_rl.core.errors import VideoError, summary
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.rendering import RGB
from ray_rl.learners.worker import LearnerWorker
from ray_rl.modules.acting import acting_framework
from ray_rl.modules.spaces.observations import Leaf, Observations
from ray_rl.training.plan import Plan
from ray_rl.video.frames import Renderer

_LONGEST_S = 20.0
_SENDING_TIMEOUT_S = 90.0
_SEEDED_STEPS = 100
_RENDERED_STEPS = 20
_MOST_NAMES = 4
_ELSEWHERE = """
import pickle, sys
sys.path += pickle.load(sys.stdin.buffer)
source = pickle.load(sys.stdin.buffer)
from ray_rl.envs.factory import inspect_env
inspect_env(source)
"""


class Status(Enum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


class Finding(NamedTuple):
    status: Status
    lines: list[str]


def spaces(env: EnvInfo) -> Finding:
    groups: dict[str, list[str]] = {}
    for agent, pair in env.spaces.items():
        shown = (textwrap.shorten(str(space), 200, placeholder="...") for space in pair)
        groups.setdefault("observations {}\nactions {}".format(*shown), []).append(str(agent))
    lines = [f"A vector env of {env.vector_size}."] if env.vector_size else []
    for text, agents in groups.items():
        more = f" and {len(agents) - _MOST_NAMES} more" if agents[_MOST_NAMES:] else ""
        lines += [f"For {', '.join(agents[:_MOST_NAMES])}{more}:", text] if env.multi_agent else [text]
    return Finding(Status.OK, lines + ["Action masks are in its info."] * env.masks_in_info)


def stepping(env: EnvInfo, steps: int) -> Finding:
    taken = 0
    episodes = 0
    seconds = 0.0
    rewards = set()
    outside = {}
    leaves = {agent: Observations(space).leaves.values() for agent, (space, _) in env.spaces.items()}
    for number, played in enumerate(_played_steps(env, 0, steps)):
        taken = number * played.envs.size
        episodes = episodes + played.episodes
        seconds = seconds + played.seconds
        rewards.update(played.rewards)
        for agent, obs in played.seen:
            for leaf in leaves.get(agent, ()):
                if leaf.label not in outside and (breach := _breach(leaf, obs)):
                    outside[leaf.label] = f"At step {number}, {leaf.label}{breach}"
    span = f"from {min(rewards, default=0):.4g} to {max(rewards, default=0):.4g}"
    lines = [f"{taken / (seconds or math.inf):,.0f} steps a second, over {taken:,} random ones."]
    lines.append(f"{episodes} episodes ended, and rewards ran {span}.")
    doubts = [*outside.values()] + ["If its episodes never end, results will have no return."] * (not episodes)
    return Finding(Status.WARNING if doubts else Status.OK, lines + doubts)


def seeding(env: EnvInfo) -> Finding:
    plays = (_played_steps(env, seed, _SEEDED_STEPS) for seed in (1, 1, 2))
    one, again, other = ([(played.seen, played.rewards) for played in steps] for steps in plays)
    for step, pair in enumerate(zip(one, again, strict=False)):
        if not data_equivalence(*pair, exact=True):
            advice = "so runs will not repeat. Draw from a generator that reset(seed=...) seeds, such as self.np_random"
            problem = f"With the same seed and actions, two envs differ at step {step}"
            return Finding(Status.WARNING, [f"{problem}, {advice}."])
    same = data_equivalence(one, other, exact=True)
    return Finding(Status.OK, [f"A seed repeats, and another {'gives the same' if same else 'differs'}."])


def sending(env: EnvInfo, *, local: bool = False) -> Finding:
    status = Status.WARNING if local else Status.PROBLEM
    advice = "Make what cannot be pickled inside the env, or use local_mode."
    try:
        message = cloudpickle.dumps(sys.path) + cloudpickle.dumps(env.source)
    except Exception as error:
        return Finding(status, [f"Its creator or env_config cannot be pickled. {summary(error)}", advice])
    try:
        command = [sys.executable, "-c", _ELSEWHERE]
        done = subprocess.run(command, input=message, capture_output=True, timeout=_SENDING_TIMEOUT_S, check=False)
    except subprocess.TimeoutExpired:
        return Finding(status, [f"A new process did not make and reset it within {_SENDING_TIMEOUT_S:g} s."])
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"It ended with {done.returncode}."
        return Finding(status, [f"A new process cannot make it. {said}"])
    return Finding(Status.OK, ["A new process can make it."])


def rendering(env: EnvInfo, record_fps: float | None = None) -> Finding:
    frames: list[np.ndarray] = []
    try:
        for played in _played_steps(env, 0, _RENDERED_STEPS, RGB):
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
    return Finding(Status.WARNING if lines[1:] else Status.OK, lines)


def modules(plan: Plan) -> Finding:
    """Describe each policy's network, after the learner that a run would have has built and tried it."""
    lines = []
    states = LearnerWorker(plan.learner, 0).states(0)
    for name, policy in plan.policies.items():
        module_spec = policy.module_spec
        parts = policy.module_spec.resolved_model
        weights = Weights(states[name].arrays, 0).group("weights")
        own = filter(None, (parts.layers[2], parts.tokenizer, parts.core or "LSTM" * parts.recurrent))
        module = code.label(module_spec.rl_module or f"the built-in module ({', '.join(map(code.label, own))})")
        facts = f"{sum(array.size for array in weights.values()):,} weights"
        facts += f"; acts in {acting_framework(module_spec, plan.settings.framework)}"
        lines.append(f"{name}: {module} under {code.label(plan.settings.algorithm)}; {facts}")
        matrices = {path.removesuffix("/kernel"): array for path, array in weights.items() if array.ndim > 1}
        lines += [f"  {path} {'x'.join(map(str, array.shape))}" for path, array in matrices.items()]
    return Finding(Status.WARNING if plan.notices else Status.OK, lines + plan.notices)


def _played_steps(env: EnvInfo, seed: int, steps: int, *render_modes: str) -> Iterator[PlayedStep]:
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
    value = value.astype(leaf.space.dtype) if np.issubdtype(leaf.space.dtype, np.floating) else value
    for index in map(tuple, np.argwhere((value < leaf.space.low) | (value > leaf.space.high))[:1].tolist()):
        bounds = f"{leaf.space.low[index]:g} to {leaf.space.high[index]:g}"
        return f"{list(index) or ''} is {value[index]:g}, outside its bounds, {bounds}."
    return None
