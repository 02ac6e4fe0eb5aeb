"""A checkpoint's policy as it is served: read once, and sent to every replica."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ray_rl.config.column_names import columns_of
from ray_rl.config.spaces import is_alike
from ray_rl.core import Weights
from ray_rl.core.errors import ConfigError
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.actions import UNIFORM_EXPLORATION
from ray_rl.modules.spaces.critic_inputs import without_keys
from ray_rl.policy import needs_wrappers, read_policy
from ray_rl.serving.states import Seal
from ray_rl.storage.paths import path_to_read

_LEVELS = {"greedy": "an epsilon", "deterministic": "a noise"}  # of the kinds of policy that have no distribution


@dataclass(frozen=True)
class Model:
    module_spec: ModuleSpec
    weights: Weights
    seal: Seal
    name: str  # for people, and for the log
    explores: bool
    widening: float | None = None  # the explore level, for a distribution that it has learned

    def __str__(self) -> str:
        if not self.explores:
            return f"{self.name}, with its likeliest actions"
        if self.widening:
            return f"{self.name}, sampling its actions, with an explore level of {self.widening:.3g}"
        if not self.level_name:
            return f"{self.name}, sampling its actions"
        if self.weights.exploration == UNIFORM_EXPLORATION:
            return f"{self.name}, with uniformly random actions"
        return f"{self.name}, exploring with {self.level_name} of {self.weights.exploration:.3g}"

    @property
    def level_name(self) -> str | None:
        """What sets how much it explores. None if it samples from a distribution that it has learned."""
        return _LEVELS.get(self.module_spec.heads.policy)

    @property
    def spaces(self) -> tuple[Any, Any]:
        """Those of the requests. They need not have what only a critic saw."""
        observation_space, action_space = self.module_spec.spaces
        return without_keys(observation_space, self.module_spec.model.critic_only_keys), action_space

    @property
    def critic_only(self) -> dict[str, Any]:
        observation_space, _ = self.module_spec.spaces
        return {key: observation_space[key] for key in self.module_spec.model.critic_only_keys}

    @property
    def needs_mask(self) -> bool:
        return self.module_spec.action_mask == "info"

    def check_replaces(self, other: "Model") -> None:
        """Raise unless the callers of `other` can call this one as they are."""
        refused = f"{self.name} cannot take over from {other.name}:"
        for role, own, theirs in zip(("observations", "actions"), self.spaces, other.spaces, strict=True):
            if not is_alike(own, theirs):
                raise ConfigError(f"{refused} its {role} are in {own!s:.200}, not {theirs!s:.200}.")
            if columns_of(theirs) not in ((), columns_of(own)):
                names = [f"{list(columns_of(space))!s:.200}" for space in (own, theirs)]
                raise ConfigError(f"{refused} its {role} have the columns {names[0]}, not {names[1]}.")
        if self.needs_mask and not other.needs_mask:
            raise ConfigError(f"{refused} it needs a mask in every request.")
        own, theirs = self.module_spec.unseen_wrappers, other.module_spec.unseen_wrappers
        if own and theirs and own != theirs:
            raise ConfigError(f"{refused} it learned behind {', '.join(own)}, not {', '.join(theirs)}.")


@dataclass(frozen=True)
class Loader:
    """How checkpoints are read, as by `load_policy`, and how their policies explore."""

    policy_id: str | None = None
    trust_code: bool = False
    wrapped: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    explore: bool = False
    explore_level: float | None = None

    def __post_init__(self) -> None:
        if self.explore_level is None:
            return
        if not self.explore:
            raise ConfigError("--explore-level has no effect without --explore.")
        if not 0 < self.explore_level <= 1:
            raise ConfigError(f"--explore-level should be above 0 and at most 1, not {self.explore_level}.")

    def load(self, checkpoint: str) -> Model:
        path = path_to_read(checkpoint).resolve()  # a link may be moved while it is read
        module_spec, weights, _, choice = read_policy(
            str(path), self.settings, policy_id=self.policy_id, trust_code=self.trust_code
        )
        if module_spec.unseen_wrappers and not self.wrapped:
            raise ConfigError(
                f"{needs_wrappers(module_spec)} The server does not apply them, so add --wrapped (for `serve deploy`, "
                "wrapped: true) to say that its callers do."
            )
        seal = Seal(_digest(weights))
        name = f"{choice.folder} (iteration {choice.iteration}, model {seal.model_id.hex()})"
        if module_spec.heads.policy not in _LEVELS:
            return Model(module_spec, weights, seal, name, self.explore, widening=self.explore_level)
        if self.explore:
            weights = weights.exploring(self.explore_level or weights.exploration)
            if not weights.exploration:
                raise ConfigError(
                    f"--explore would change nothing, since {name} ended its training with "
                    f"{_LEVELS[module_spec.heads.policy]} of 0. Give one with --explore-level, such as 0.1."
                )
        return Model(module_spec, weights, seal, name, self.explore)


def _digest(weights: Weights) -> bytes:
    digest = hashlib.sha256()
    for path, array in sorted(weights.arrays.items()):
        digest.update(f"{path} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.digest()
