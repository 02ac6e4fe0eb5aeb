"""What a setting needs if it is to have any effect. It says so where it is declared:

    sigma0: Positive = setting(0.5, needs="noisy")

A setting that differs from its default is refused while a need of its own is unmet.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from ray_rl.config.values import Section
from ray_rl.core.errors import ConfigError


@dataclass(frozen=True)
class Need:
    """A condition on the run's settings. `what` ends the sentence "This setting would have no effect without"."""

    what: str
    met: Callable[[Any], Any]
    hint: str = ""  # why it may be unmet, or what to do

    def refusal(self, name: str) -> ConfigError:
        hint = f": {self.hint}" if self.hint else ""
        return ConfigError(f"{name} would have no effect without {self.what}{hint}.", name)


@dataclass(frozen=True)
class PolicyFacts:
    """What is known of a policy once the run's env has been seen."""

    settings: Any  # the run's, with the policy's own laid over them
    observation_space: Any
    action_space: Any
    images: bool  # it has observations that are convolved
    critic_images: bool  # there is an image in what only its values or critics see
    memory: bool  # its model is recurrent, or is the user's own module, which may be
    gaussian_actions: bool  # it draws Box actions with a standard deviation that starts at `log_std_init`
    critics: bool  # it has Q-functions beside its actor
    learns_values: bool


@dataclass(frozen=True)
class PolicyNeed(Need):
    """A condition on `PolicyFacts`. The plan checks it, and lets a stored run keep the value that it had."""

    met: Callable[[PolicyFacts], Any]


IMAGES = PolicyNeed("convolutions", lambda policy: policy.images, "the observation space has no image")
ANY_IMAGES = PolicyNeed(IMAGES.what, lambda policy: policy.images or policy.critic_images, IMAGES.hint)
MEMORY = PolicyNeed(
    "memory",
    lambda policy: policy.memory or policy.settings.model.use_lstm is False,
    "the model is not recurrent",
)
GAUSSIAN_ACTIONS = PolicyNeed(
    "Gaussian actions",
    lambda policy: policy.gaussian_actions,
    "it is for Box actions of on-policy algorithms",
)
CRITICS = PolicyNeed("critics", lambda policy: policy.critics, "it is for DDPG, TD3, SAC, CrossQ and IQL")


def no_effect(name: str, cause: str, setting: str | None = None) -> ConfigError:
    """For a setting that is idle because of where a run or a policy starts from, and not for anything that it lacks."""
    return ConfigError(f"{name} would have no effect: {cause}.", setting or name)


def never(what: str, hint: str = "") -> Need:
    """A need that cannot be met, as for an inherited setting that an algorithm has no use for."""
    return Need(what, lambda settings: False, hint)


@dataclass(frozen=True)
class _Declared:
    """Marks a field's needs among its metadata."""

    needs: tuple[str | Need, ...]


def setting(default: Any, *, needs: str | Need | Sequence[str | Need], alias: str | None = None) -> Any:
    """A setting's default, and what it needs: the name of a switch, a `Need`, or a list of these.

    A switch is another setting of the same class, and is on if it is true or above 0. One that is turned off in so
    many words still meets the need, so that a sweep or an override can turn a feature off and leave its settings be.
    """
    if isinstance(needs, str | Need):
        needs = [needs]
    field = Field(default, alias=alias)
    field.metadata.append(_Declared(tuple(needs)))
    return field


def needs_of(schema: type[Section], name: str) -> list[str | Need]:
    """A subclass that only changes a setting's default keeps its needs, and `further_needs` adds to them."""
    needs = list(_declared(schema, name))
    for parent in reversed(schema.__mro__):
        for need, names in vars(parent).get("further_needs", {}).items():
            if name in names:
                needs.append(need)
    return needs


def _declared(schema: type[Section], name: str) -> tuple[str | Need, ...]:
    for parent in schema.__mro__:
        if issubclass(parent, Section) and name in parent.model_fields:
            for marker in parent.model_fields[name].metadata:
                if isinstance(marker, _Declared):
                    return marker.needs
    return ()


def described(schema: type[Section], name: str) -> list[str]:
    """A setting's needs in words, for the reference."""
    return [f"`{need}`" if isinstance(need, str) else need.what for need in needs_of(schema, name)]


def unmet(section: Section, known: Any, prefix: str = "") -> Iterator[ConfigError]:
    """A refusal for each setting of `section`, and of the sections in it, that is given and lacks something.

    `known` is the run's settings, which switches and each `Need` are checked on, or `PolicyFacts`, for each
    `PolicyNeed`.
    """
    schema = type(section)
    for name in section.given(*schema.model_fields):
        label = prefix + (schema.model_fields[name].alias or name)
        for need in _conditions(section, name):
            is_due = isinstance(need, PolicyNeed) == isinstance(known, PolicyFacts)
            if is_due and not need.met(known):
                yield need.refusal(label)
                break
        if isinstance(inner := getattr(section, name), Section):
            yield from unmet(inner, known, f"{label}.")


def is_read(section: Section, name: str, policy: PolicyFacts) -> bool:
    """Whether all of a setting's needs are met, whatever its value."""
    for need in _conditions(section, name):
        if not need.met(policy if isinstance(need, PolicyNeed) else policy.settings):
            return False
    return True


def _conditions(section: Section, name: str) -> list[Need]:
    needs = needs_of(type(section), name)
    return [_switch(section, need) if isinstance(need, str) else need for need in needs]


def _switch(section: Section, name: str) -> Need:
    if name not in type(section).model_fields:
        raise ConfigError(f"a setting of {type(section).__name__} needs {name!r}, which is not among its settings.")
    return Need(name, lambda _: getattr(section, name) or name in section.model_fields_set)


def idle_switches(schema: type[Section], inherited: Mapping[str, Any], changes: Mapping[str, Any]) -> set[str]:
    """The switches that are off in `inherited`, and that one of the `changes` needs.

    Inherited settings spell out every value. These are to be left out, or they would pass for turned off on purpose.
    """
    switches = set()
    for name, field in schema.model_fields.items():
        key = field.alias or name
        needed = {need for need in needs_of(schema, name) if isinstance(need, str)}
        if needed and key in changes and changes[key] != inherited.get(key):  # others may hold arrays
            switches |= needed
    return {switch for switch in switches if not inherited.get(switch) and switch not in changes}
