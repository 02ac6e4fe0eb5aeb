"""A policy that travels whole: runners, evaluators and `load_policy` need nothing else to act, not even an env."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space

from ray_rl.backends import framework_of
from ray_rl.config import code
from ray_rl.config.model import ModelSettings
from ray_rl.config.parse import validate
from ray_rl.config.spaces import space_from_json, space_to_json
from ray_rl.config.stored import from_json, to_json
from ray_rl.core.errors import CheckpointError, ConfigError, RayRLError
from ray_rl.modules.actions import Actions, actions_for
from ray_rl.modules.cores import CORES
from ray_rl.modules.heads import Heads
from ray_rl.modules.masks import Masks
from ray_rl.modules.observations import Observations

MODULE_SETTINGS = ("model", "rl_module", "rl_module_config")


@dataclass(frozen=True)
class ModuleSpec:
    """The half of a policy that never changes: its spaces, its network and how observations are prepared."""

    observation_space: Space[Any]
    action_space: Space[Any]
    model: ModelSettings
    rl_module: Any
    rl_module_config: dict[str, Any]
    observation_filter: str
    action_mask: str | None  # where masks come from: "observation" or "info"
    heads: Heads

    @property
    def spaces(self) -> tuple[Any, Any]:
        return self.observation_space, self.action_space

    @cached_property
    def observations(self) -> Observations:
        built_in = self.rl_module is None and self.model.tokenizer is None  # the user's code gets images as they are
        return Observations(
            self.observation_space,
            max_image_size=self.model.max_image_size if built_in else None,
            convolve=self.model.conv_filters is not None,
            masks=Masks.of(self.action_mask, self.action_space),
        )

    @cached_property
    def actions(self) -> Actions:
        return actions_for(self.action_space, self.heads.policy)

    @cached_property
    def parts(self) -> ModelSettings:
        """`model`, with classes in place of their names and with the sizes that it leaves out."""
        core = self.model.core
        if isinstance(core, str) and ":" not in core:
            if core.lower() not in CORES:
                names = ", ".join(map(repr, CORES))
                raise ConfigError(f"model.core should be {names} or a class, not {core!r}.", "model.core")
            core = CORES[core.lower()]
        classes = {"core": core, "tokenizer": self.model.tokenizer}
        resolved = {key: code.resolve(part, f"model.{key}") for key, part in classes.items()}
        return self.model.model_copy(
            update=resolved | self.heads.sizes(self.model, images=self.observations.has_images)
        )

    @property
    def native(self) -> dict[str, str]:
        """The settings that hold a framework's own module or layer, each with that framework."""
        found = {f"model.{key}": framework_of(getattr(self.parts, key)) for key in ("tokenizer", "core")}
        found["rl_module"] = framework_of(code.resolve(self.rl_module, "rl_module"))
        return {setting: framework for setting, framework in found.items() if framework}

    @property
    def built_in(self) -> bool:
        """Whether its network has no code of the user's."""
        return self.rl_module is None and self.parts.tokenizer is None and self.parts.core in (None, *CORES.values())

    @property
    def previous_inputs(self) -> dict[str, int]:
        """The width of each input that comes from the step before."""
        if not (self.model.recurrent or self.rl_module):
            return {}
        widths = {
            "prev_action": self.actions.feature_size * self.model.lstm_use_prev_action,
            "prev_reward": int(self.model.lstm_use_prev_reward),
        }
        return {name: width for name, width in widths.items() if width}

    def zero_inputs(self, *batch: int) -> dict[str, Any]:
        """Inputs as they are stored."""
        previous = {name: np.zeros((*batch, width), np.float32) for name, width in self.previous_inputs.items()}
        return {"obs": self.observations.zeros(*batch), **previous}

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "observation_filter": self.observation_filter,
            "action_mask": self.action_mask,
            "heads": asdict(self.heads),
            "settings": to_json(
                {"model": self.model.as_dict(), "rl_module": self.rl_module, "rl_module_config": self.rl_module_config}
            ),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any], changes: dict[str, Any], *, trust_code: bool) -> "ModuleSpec":
        """`changes` gives again the settings that were code."""
        try:
            return cls._from_json(data, from_json(data["settings"], changes, trust_code=trust_code))
        except RayRLError:
            raise
        except (LookupError, TypeError, ValueError, AssertionError, AttributeError) as error:
            raise CheckpointError(f"the checkpoint's description of its policy is damaged: {error!r:.200}.") from None

    @classmethod
    def _from_json(cls, data: dict[str, Any], settings: dict[str, Any]) -> "ModuleSpec":
        return cls(
            space_from_json(data["observation_space"]),
            space_from_json(data["action_space"]),
            validate(settings["model"], ModelSettings, "model."),
            settings["rl_module"],
            settings["rl_module_config"],
            data["observation_filter"],
            data["action_mask"],
            heads_of(data),
        )


def heads_of(stored: dict[str, Any]) -> Heads:
    return Heads(**stored.get("heads", {}))  # format 1 had only PPO's


def space_mismatch(
    one: tuple[Any, Any], other: tuple[Any, Any], one_name: str = "", other_name: str = ""
) -> str | None:
    """Why one policy cannot serve both pairs of spaces, or None. Observation bounds may differ: nothing reads them."""

    def layout(space: Any) -> dict[str, Any]:
        return {name: (leaf.shape, leaf.dtype, leaf.choices) for name, leaf in Observations(space).leaves.items()}

    for side, kind, fits in (
        (0, "observation", layout(one[0]) == layout(other[0])),
        (1, "action", _same_actions(one[1], other[1])),
    ):
        if not fits:
            return f"{one_name} has the {kind} space {one[side]}, but {other_name} has {other[side]}"
    return None


def _same_actions(one: Any, other: Any) -> bool:
    """As they would be stored: `MultiBinary(3)` is `MultiBinary([3])`."""
    return one == other or (type(one) is type(other) and space_to_json(one) == space_to_json(other))
