"""The description of a policy. With it and the weights, a runner or `load_policy` can act without an env."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, Space, Tuple

from ray_rl.backends import framework_of
from ray_rl.config import code, limits
from ray_rl.config.column_names import are_in_other_places, columns_of
from ray_rl.config.model import SEQUENCE_LENGTH, ModelSettings
from ray_rl.config.model_defaults import with_defaults
from ray_rl.config.multiagent import SPACE_KEYS
from ray_rl.config.parse import validate
from ray_rl.config.spaces import Words, has_words, space_from_json, space_to_json, subspaces
from ray_rl.config.stored import to_json, without_secrets
from ray_rl.core.errors import ConfigError
from ray_rl.envs.wrappers.needed import NeededWrappers
from ray_rl.modules.cores import CORES, RecurrentCore
from ray_rl.modules.cores.options import completed
from ray_rl.modules.heads import Heads
from ray_rl.modules.own_parts import ObservationNetwork
from ray_rl.modules.spaces.action_spaces import actions_for
from ray_rl.modules.spaces.actions import Actions
from ray_rl.modules.spaces.critic_inputs import CentralSpaces, CriticInputs, without_keys
from ray_rl.modules.spaces.masks import Masks, choices_of
from ray_rl.modules.spaces.observations import Leaf, Observations

MODULE_SETTINGS = ("model", "rl_module", "rl_module_config")
_ORDER_OF_WORDS = ". Words stand for an env's numbers only if training's action_space lists them, in the env's order"


@dataclass(frozen=True)
class ModuleSpec:
    """Everything about a policy that training does not change: its spaces, its network and its preprocessing."""

    observation_space: Space[Any]
    action_space: Space[Any]
    model: ModelSettings
    rl_module: Any
    rl_module_config: dict[str, Any]
    observation_filter: str
    # Where masks come from: "observation" or "info". With "request", simulators that call in may yet send some.
    action_mask: str | None
    heads: Heads
    image_scaling: str = "bounds"  # with "bytes", only `uint8` images are scaled, and always by 255
    central: CentralSpaces | None = None  # with `model.critic_input`
    wrappers: NeededWrappers = field(default_factory=NeededWrappers)  # those that gave it its spaces
    env_statistics: bool = False  # it may have learned in an env that normalises by running statistics
    # What training runners compute besides acting, by name: a network of the algorithm's own, or else the module's
    # output of that name. A stored policy has none.
    extra_outputs: Mapping[str, ObservationNetwork | None] = field(default_factory=dict)

    @property
    def spaces(self) -> tuple[Any, Any]:
        return self.observation_space, self.action_space

    @property
    def built_in_tokenizer(self) -> bool:
        """The user's code gets one-hots and images at full size, and scales for itself those that are not `uint8`."""
        return self.rl_module is None and self.model.tokenizer is None

    def scales_by_bounds(self, image: Leaf) -> bool:
        return self.image_scaling == "bounds" and (self.built_in_tokenizer or image.space.dtype == np.uint8)

    @property
    def reads_rewards(self) -> bool:
        return "prev_reward" in self.previous_inputs

    @property
    def unseen_wrappers(self) -> list[str]:
        """Those of its wrappers whose absence it could not notice, though it would then act wrongly."""
        return self.wrappers.unseen(reads_rewards=self.reads_rewards)

    @cached_property
    def observations(self) -> Observations:
        """What the actor sees."""
        return Observations(
            without_keys(self.observation_space, self.model.critic_only_keys),
            max_image_size=self.model.max_image_size if self.built_in_tokenizer else None,
            convolve=self.model.conv_filters is not None,
            masks=Masks(self.action_mask, choices_of(self.action_space), self.action_space),
            by_bounds=self.image_scaling == "bounds",
            only_bytes=not self.built_in_tokenizer,
        )

    @cached_property
    def critic_inputs(self) -> CriticInputs | None:
        return CriticInputs(self.observation_space, self.model, self.central) if self.model.critic_settings else None

    @property
    def stored_leaves(self) -> dict[str, Leaf]:
        """Those of all that is observed for learning, by column."""
        leaves = dict(self.observations.leaves)
        if self.critic_inputs:
            for part in self.critic_inputs.parts:
                leaves |= part.leaves
        return leaves

    def mismatch(self, spaces: tuple[Any, Any], agent: str = "", policy: str = "") -> str | None:
        """Why it cannot act for an agent with these spaces, or None. Acting needs no critic's keys."""
        observation_space, action_space = spaces
        theirs = without_keys(observation_space, self.model.critic_only_keys), action_space
        own = without_keys(self.observation_space, self.model.critic_only_keys), self.action_space
        return space_mismatch(theirs, own, agent, policy)

    @cached_property
    def actions(self) -> Actions:
        return actions_for(self.action_space, self.heads.policy, self.heads.overshoot)

    @cached_property
    def resolved_model(self) -> ModelSettings:
        """`model`, with classes in place of their names and defaults for what it leaves out."""
        core = self.model.core
        if isinstance(core, str) and ":" not in core:
            if core.lower() not in CORES:
                names = ", ".join(map(repr, CORES))
                raise ConfigError(f"model.core should be {names} or a class, not {core!r}.", "model.core")
            core = CORES[core.lower()]
        classes = {"core": core, "tokenizer": self.model.tokenizer}
        resolved = {key: code.resolve(part, f"model.{key}") for key, part in classes.items()}
        return with_defaults(
            self.model.model_copy(update=resolved),
            images=self.observations.has_images,
            on_policy=self.heads.on_policy,
            batch_norm=self.heads.batch_norm,
            critics=self.heads.critics > 0,
            greedy=self.heads.policy == "greedy" and not self.heads.layer_norm,
            gaussian_size=self.actions.gaussian_size,
            sequence_length=_sequence_length_of(resolved["core"]),
        )

    @property
    def sequence_length(self) -> int:
        """The steps in each training sequence, if the network is recurrent."""
        assert self.resolved_model.max_seq_len
        return self.resolved_model.max_seq_len

    @property
    def core_config(self) -> dict[str, Any]:
        """With a built-in core's defaults. They are stored, so that a policy keeps them in every release."""
        core = self.resolved_model.core
        if core is None and self.model.recurrent:
            core = CORES["lstm"]
        return completed(core, self.model.core_config)

    @property
    def native(self) -> dict[str, str]:
        """Maps each setting that holds a torch module or a Keras layer to that framework."""
        found = {f"model.{key}": framework_of(getattr(self.resolved_model, key)) for key in ("tokenizer", "core")}
        found["rl_module"] = framework_of(code.resolve(self.rl_module, "rl_module"))
        return {setting: framework for setting, framework in found.items() if framework}

    @property
    def heuristic(self) -> bool:
        """Whether its module is one of RLlib's that has no framework, and gives actions by a rule of its own."""
        cls = code.resolve(self.rl_module, "rl_module")
        bases = [base.__name__ for base in getattr(cls, "__mro__", ()) if base.__module__.startswith("ray.rllib.")]
        return "RLModule" in bases and not framework_of(cls)

    @property
    def built_in(self) -> bool:
        """Whether the network runs none of the user's code."""
        return (
            self.rl_module is None
            and self.resolved_model.tokenizer is None
            and self.resolved_model.core in (None, *CORES.values())
        )

    @property
    def previous_inputs(self) -> dict[str, int]:
        """The width of each input that comes from the step before."""
        if not (self.model.recurrent or self.rl_module):
            return {}
        widths = {}
        if self.model.lstm_use_prev_action and self.actions.feature_size:
            widths["prev_action"] = self.actions.feature_size
        if self.model.lstm_use_prev_reward:
            widths["prev_reward"] = 1
        return widths

    def zero_inputs(self, *batch: int) -> dict[str, Any]:
        """All-zero inputs, `[*batch, ...]`, in their stored form, and with any critic's columns."""
        previous = {name: np.zeros((*batch, width), np.float32) for name, width in self.previous_inputs.items()}
        critics = self.critic_inputs.zeros(*batch) if self.critic_inputs else {}
        return {"obs": self.observations.zeros(*batch) | critics, **previous}

    def to_json(self) -> dict[str, Any]:
        model = self.model.as_dict() | {"core_config": self.core_config}
        settings = {name: getattr(self, name) for name in MODULE_SETTINGS} | {"model": model}
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "observation_filter": self.observation_filter,
            "action_mask": self.action_mask,
            "heads": asdict(self.heads),
            "image_scaling": self.image_scaling,
            "central": self.central and self.central.to_json(),
            "env_wrappers": without_secrets(self.wrappers.items),
            "evident_wrappers": self.wrappers.evident,
            "env_statistics": self.env_statistics,
            "settings": to_json(settings),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any], settings: dict[str, Any]) -> "ModuleSpec":
        """The inverse of `to_json`, given the `MODULE_SETTINGS` that have been resolved from the stored ones."""
        return cls(
            model=validate(settings["model"], ModelSettings, "model."),
            rl_module=settings["rl_module"],
            rl_module_config=settings["rl_module_config"],
            observation_filter=data["observation_filter"],
            action_mask=data["action_mask"],
            heads=heads_of(data),
            **conversions_of(data),
            **env_needs_of(data),
        )

    def require_the_window_of(self, stored: dict[str, Any]) -> None:
        """Of the built-in cores' keywords, only the LMU's window changes what the weights mean but not their shapes."""
        if self.resolved_model.core is not CORES["lmu"]:
            return
        trained = stored["settings"]["model"]["core_config"].get("window")
        window = self.core_config["window"]
        setting = "model.core_config.window"
        if trained not in (None, window):
            raise ConfigError(f"{setting} is {window}, but the checkpoint was trained with {trained}.", setting)


def _sequence_length_of(core: Any) -> int:
    own = core.sequence_length if isinstance(core, type) and issubclass(core, RecurrentCore) else None
    if isinstance(own, int) and 1 <= own <= limits.SETTINGS["max_seq_len"]:
        return own
    return SEQUENCE_LENGTH


def conversions_of(stored: dict[str, Any]) -> dict[str, Any]:
    """The fields that give a stored policy's inputs and outputs their order and scale. It keeps them in any env."""
    spaces = {key: space_from_json(stored[key]) for key in SPACE_KEYS}
    central = CentralSpaces.from_json(stored["central"]) if stored["central"] else None
    return spaces | {"image_scaling": stored["image_scaling"], "central": central}


def env_needs_of(stored: dict[str, Any]) -> dict[str, Any]:
    """The fields that say what stood between a stored policy and the plain env."""
    wrappers = NeededWrappers(stored["env_wrappers"], stored["evident_wrappers"])
    return {"wrappers": wrappers, "env_statistics": stored["env_statistics"]}


def heads_of(stored: dict[str, Any]) -> Heads:
    heads = Heads(**stored["heads"])
    return replace(heads, support=heads.support and (heads.support[0], heads.support[1]))


def space_mismatch(
    one: tuple[Any, ...], other: tuple[Any, ...], one_name: str = "", other_name: str = ""
) -> str | None:
    """Why one policy cannot serve both pairs of spaces, or None. Observations may differ in bounds and key order.

    An env of RLlib's may declare no spaces for its agents, and leave that to their policies.
    """
    our_observations, our_actions = _completed(one, other)
    their_observations, their_actions = _completed(other, one)
    if our_observations is None or our_actions is None:
        return None
    if _layout(our_observations) != _layout(their_observations):
        return f"{one_name} has the observation space {our_observations}, but {other_name} has {their_observations}"
    if not _same_actions(our_actions, their_actions):
        problem = f"{one_name} has the action space {our_actions}, but {other_name} has {their_actions}"
        return problem + _ORDER_OF_WORDS if has_words(our_actions) != has_words(their_actions) else problem
    for ours, theirs in zip(map(columns_of, one), map(columns_of, other), strict=True):
        if are_in_other_places(ours, theirs):
            return f"{one_name} has the columns {list(ours)}, but {other_name} has {list(theirs)}"
    return None


def _completed(spaces: tuple[Any, ...], defaults: tuple[Any, ...]) -> list[Any]:
    return [default if space is None else space for space, default in zip(spaces, defaults, strict=True)]


def _layout(space: Any) -> dict[str, Any]:
    """What two observation spaces must share, by column."""
    layout = {}
    for name, leaf in Observations(space).leaves.items():
        starts = np.ravel(leaf.space.start).tolist() if leaf.choices else None
        meaning = None
        if isinstance(leaf.space, Discrete):  # words equal numbers only if the user has ordered them
            meaning = leaf.space if isinstance(leaf.space, Words) else Discrete(leaf.choices[0])
        layout[name] = leaf.shape, leaf.dtype, leaf.choices, starts, meaning
    return layout


def _same_actions(ours: Any, theirs: Any) -> bool:
    """They are compared as stored too, where MultiBinary(3) equals MultiBinary([3])."""
    return ours == theirs or (type(ours) is type(theirs) and _as_stored(ours) == _as_stored(theirs))


def _as_stored(space: Any) -> Any:
    """A space's stored form, in which the order of keys does not count."""
    if isinstance(space, Dict | Tuple):
        return type(space), {key: _as_stored(inner) for key, inner in subspaces(space).items()}
    return space_to_json(space)
