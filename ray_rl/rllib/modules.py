"""Running an existing RLlib module as a ray_rl one: a `TorchRLModule`, a `TorchModelV2` or a heuristic."""

from importlib import import_module
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import Array, Backend
from ray_rl.config.options import options_for, parameters_of
from ray_rl.config.spaces import subspaces
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.normaliser import filtered_columns
from ray_rl.modules.parts.foreign import ForeignModule
from ray_rl.modules.parts.rl_module import Outputs

_DISTRIBUTIONS = ("TorchCategorical", "TorchMultiCategorical", "TorchDiagGaussian", "TorchMultiDistribution")


class RLlibModule(ForeignModule):
    """A wrapper for an RLlib module."""

    def __init__(self, ops: Backend, cls: type, module_spec: ModuleSpec) -> None:
        super().__init__(module_spec)
        _check_settings(cls, module_spec)
        observations = module_spec.observations
        config = {"max_seq_len": module_spec.sequence_length} | options_for(cls, module_spec.rl_module_config)
        if hasattr(cls, "forward_train"):
            inner = cls(observation_space=self.observation_space, action_space=self.action_space, model_config=config)
            _check_distribution(inner)
        else:
            inner = self._model_v2(cls, config)
        zeros = observations.zeros(2)
        filtered = filtered_columns(module_spec)
        for name, leaf in observations.leaves.items():
            if leaf.dtype is np.float32 and leaf.space.dtype.kind != "f" and name not in filtered:
                zeros[name] = zeros[name].astype(leaf.space.dtype)  # integer Boxes, which are stored as floats
        example = observations.as_given(ops, tree.apply(ops.asarray, zeros))
        self.native, self._initial_state = ops.rllib_module(inner, example)
        self.natives = {"module": self.native}

    def _model_v2(self, cls: type, config: dict[str, Any]) -> Any:
        """Build a model of RLlib's older stack, with the flattened space and the defaults that RLlib would give it."""
        catalog = import_module("ray.rllib.models.catalog")
        space = self.observation_space
        flat = catalog.ModelCatalog.get_preprocessor_for_space(space).observation_space
        config = catalog.MODEL_DEFAULTS | {"vf_share_layers": False} | config
        parameters = parameters_of(cls)
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        own = {key: value for key, value in config["custom_model_config"].items() if takes_all or key in parameters}
        return cls(flat, self.action_space, self.action_dist_size, config, "default_model", **own)

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return self.native.weights()

    def initial_state(self) -> Tree:
        return self._initial_state

    def forward_inference(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree) -> tuple[Outputs, Tree]:
        return self.native(weights, "inference", inputs["obs"], state)

    def forward_exploration(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree) -> tuple[Outputs, Tree]:
        return self.native(weights, "exploration", inputs["obs"], state)

    def forward_train(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Outputs:
        return self.native(weights, "train", inputs["obs"], state, first)[0]


class RLlibHeuristic(ForeignModule):
    """A wrapper for an RLlib module that returns "actions". It has no weights, so its policy can only be frozen."""

    def __init__(self, cls: type, module_spec: ModuleSpec) -> None:
        super().__init__(module_spec)
        config = options_for(cls, module_spec.rl_module_config)
        self._actions = module_spec.actions
        self._inner = cls(observation_space=self.observation_space, action_space=self.action_space, model_config=config)
        if self._inner.is_stateful():
            raise ConfigError(f"{cls.__name__} has a state but no framework. Keep its state inside it.", "rl_module")

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return {}

    def forward_exploration(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree) -> tuple[Outputs, Tree]:
        obs = tree.apply(ops.to_numpy, inputs["obs"])
        actions = tree.apply(np.asarray, self._inner.forward_inference({"obs": obs})["actions"])
        rows = [tree.select(actions, row) for row in range(len(tree.leaves(obs)[0]))]
        return {"action_dist_inputs": ops.asarray(self._actions.certain(rows))}, state


def wrapped(ops: Backend, cls: type, module_spec: ModuleSpec) -> ForeignModule | None:
    """The wrapper for a class that derives from one of RLlib's, if it is a kind of module that ray_rl can run."""
    if module_spec.heuristic:
        return RLlibHeuristic(cls, module_spec)
    return RLlibModule(ops, cls, module_spec) if _is_torch_module(cls) else None


def _is_torch_module(cls: Any) -> bool:
    bases = cls.__mro__ if isinstance(cls, type) else ()
    return any(
        base.__name__ in ("TorchRLModule", "TorchModelV2") and base.__module__.startswith("ray.rllib.")
        for base in bases
    )


def _check_settings(cls: type, module_spec: ModuleSpec) -> None:
    name = f"{cls.__name__} is an RLlib module"
    length = module_spec.sequence_length
    if not module_spec.heads.on_policy:
        raise ConfigError(f"{name}, and those train only under PPO, APPO, A2C and IMPALA.", "rl_module")
    if not _has_sorted_keys(module_spec.action_space):
        raise ConfigError(f"{name}, which takes the keys of Dict actions in sorted order. Sort them.", "rl_module")
    if not (hasattr(cls, "compute_values") or hasattr(cls, "value_function")):
        raise ConfigError(f"{name} with no compute_values (ValueFunctionAPI), which PPO needs.", "rl_module")
    if module_spec.previous_inputs:
        key = next(iter(module_spec.previous_inputs))
        message = f"{name}, which gets only observations. Add {key} to them in a wrapper."
        raise ConfigError(message, f"model.lstm_use_{key}")
    if (own := module_spec.rl_module_config.get("max_seq_len", length)) != length:
        raise ConfigError(
            f"rl_module_config.max_seq_len is {own}, but sequences are cut at model.max_seq_len, {length}. Set that.",
            "rl_module_config.max_seq_len",
        )


def _has_sorted_keys(space: Any) -> bool:
    parts = subspaces(space) if isinstance(space, spaces.Dict | spaces.Tuple) else {}
    return list(parts) == sorted(parts) and all(map(_has_sorted_keys, parts.values()))


def _check_distribution(inner: Any) -> None:
    for phase in ("inference", "exploration", "train"):
        cls = getattr(inner, f"get_{phase}_action_dist_cls")()
        owner = next(base for base in cls.__mro__ if not base.__name__.endswith("Partial"))
        if not (owner.__name__ in _DISTRIBUTIONS and owner.__module__.startswith("ray.rllib.")):
            raise ConfigError(
                f"{type(inner).__name__} has the action distribution {owner.__name__}. Of RLlib's, ray_rl has only "
                f"{', '.join(_DISTRIBUTIONS)}.",
                "rl_module",
            )
