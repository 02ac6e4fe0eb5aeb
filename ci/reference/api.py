"""The Python interface: every name in `ray_rl.__all__`, and the objects that a user's code is handed."""

import inspect
from collections.abc import Iterable
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any

import ray_rl
from ci.reference.markdown import Blocks, listed, table
from ci.reference.settings import rows, settings_table
from ci.reference.source import attribute_docstrings, call, docstring
from ray_rl.algorithms.drawn import DrawnSteps
from ray_rl.algorithms.losses import critic_loss
from ray_rl.algorithms.networks import Networks
from ray_rl.algorithms.update import CriticForwardPass, ForwardPass, Update
from ray_rl.backends.base import Backend
from ray_rl.callbacks import EndedEpisode
from ray_rl.comparison.estimation.result import Estimates
from ray_rl.comparison.result import Comparison
from ray_rl.config.settings import Settings
from ray_rl.config.values import Section
from ray_rl.core.fragment import Fragment, Steps
from ray_rl.modules.own_parts import Part
from ray_rl.modules.spaces.distributions import Distribution
from ray_rl.modules.stateless import BatchStep
from ray_rl.policy import Policy

# The classes that a user's code meets, but never makes or subclasses.
RECEIVED = (
    Policy,
    BatchStep,
    Comparison,
    Estimates,
    EndedEpisode,
    Update,
    ForwardPass,
    CriticForwardPass,
    Distribution,
    Backend,
    Fragment,
    Steps,
    DrawnSteps,
    Networks,
    Part,
)

# Functions that a user's loss may import from their own modules.
FUNCTIONS = (critic_loss,)

# A type alias cannot have a docstring.
ALIASES = {"Schedule": "The type of a setting that is a number or [a schedule](../settings.md#schedules)."}

# Members that only ray_rl itself uses. Whatever this page shows is released.
INTERNAL = {
    "Algorithm": "annealed_lr derived_settings exploration_spec",
    "Comparison": "compared listed_pairs",
    "Estimates": "described listed_pairs",
    "ConfigError": "of problems",
    "RecurrentCore": "advance outputs unroll verify_sequence",
    "Need": "refusal",
    "Spec": "check describe",
    "Backend": "adam as_float32 columns compile fused_core gradient has_gpu inference lerp loop name "
    "native_core native_tokenizer rllib_module rows scan seeded square_sum threads to_numpy training",
    "Fragment": "central states successors with_central_after with_next_values with_steps",
    "Steps": "state_row successor_row",
}


def page() -> Blocks:
    received = {cls.__name__: cls for cls in RECEIVED if cls.__name__ not in ray_rl.__all__}
    yield "# Python API"
    yield f"Import these from `ray_rl`: {_links(ray_rl.__all__)}."
    yield f"Your code also meets these: {_links(received)}. An argument named `ops` is a `Backend`."
    for name in ray_rl.__all__:
        yield f"## `{name}`"
        yield from _public(name, getattr(ray_rl, name))
    for name, cls in received.items():
        yield f"## `{name}`"
        yield from _class(cls)
    for function in FUNCTIONS:
        yield f"## `{function.__name__}`"
        yield _python(call(f"{function.__module__}.{function.__name__}", function))
        yield docstring(function)


def _public(name: str, thing: Any) -> Blocks:
    if name in ALIASES:
        yield ALIASES[name]
    elif inspect.isfunction(thing):
        yield _python(call(f"ray_rl.{name}", thing))
        yield docstring(thing)
    elif issubclass(thing, Section):
        yield docstring(thing)
        if issubclass(thing, Settings):
            yield "It has the [common settings](settings.md), with these additions and changes:"
        yield settings_table(rows(thing, beyond=Settings))
    else:
        if inspect.isfunction(thing.__init__):
            yield _python(call(f"ray_rl.{name}", thing.__init__))
        yield from _class(thing)


def _class(cls: type) -> Blocks:
    yield docstring(cls)
    parents = [base.__name__ for base in cls.__bases__ if base in RECEIVED or base.__name__ in ray_rl.__all__]
    if parents:
        yield f"It extends {_links(parents)}."
    yield from _members(cls)


def _members(cls: type) -> Blocks:
    internal = INTERNAL.get(cls.__name__, "").split()

    def is_shown(name: str) -> bool:
        return not name.startswith("_") and name not in internal

    attributes = attribute_docstrings(cls)
    methods = {}
    for name, member in vars(cls).items():
        if isinstance(member, property | cached_property):
            attributes[name] = docstring(member)
        elif inspect.isroutine(member) and is_shown(name):
            methods[name] = getattr(cls, name)
    if explained := [(f"`{name}`", meaning) for name, meaning in attributes.items() if is_shown(name)]:
        yield table(["Attribute", "Meaning"], explained)
    others = [name for name in inspect.get_annotations(cls) if is_shown(name) and name not in attributes]
    if others and not is_dataclass(cls):  # whose signature shows them
        yield f"It also has {listed(others)}."
    for name, method in methods.items():
        yield f"### `{cls.__name__}.{name}`"
        yield _python(call(name, method))
        if getattr(method, "__isabstractmethod__", False) and cls not in RECEIVED:
            yield "A subclass must define this."
        yield docstring(method)


def _links(names: Iterable[str]) -> str:
    return ", ".join(f"[`{name}`](#{name.lower()})" for name in names)


def _python(signature: str) -> str:
    return f"```py\n{signature}\n```"
