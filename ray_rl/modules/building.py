"""Choosing and building a policy's module: a built-in one, or the user's."""

from contextlib import AbstractContextManager
from typing import Any

from ray_rl.backends import Backend
from ray_rl.config import code
from ray_rl.config.options import options_for
from ray_rl.core.errors import ConfigError
from ray_rl.modules.layers.batch_norm import BatchRenorm
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.parts.actor_critic import ActorCritic
from ray_rl.modules.parts.distributional import DistributionalQ
from ray_rl.modules.parts.rl_module import RLModule
from ray_rl.modules.shapes import users_code

_FRAMEWORK_PARTS = {"torch": "a torch module", "tf": "a Keras layer"}
# For a module of another library's, by that library's package: the function that wraps it. It is loaded like a user's
# code, in whichever process builds the network.
_WRAPPERS = {"ray.rllib": "ray_rl.rllib.modules:wrapped"}


def build_module(module_spec: ModuleSpec, ops: Backend, norm: BatchRenorm | None) -> RLModule:
    _check_framework(module_spec, ops)
    heads = module_spec.heads
    if module_spec.rl_module is not None:
        return _users_module(module_spec, ops)
    if heads.atoms > 1:
        return DistributionalQ(ops, module_spec)
    return ActorCritic(ops, module_spec, norm)


def blaming_users_code(module_spec: ModuleSpec) -> AbstractContextManager[Any]:
    """Whatever this block raises becomes an error that names the user's part of the model."""
    if module_spec.rl_module is not None:
        return users_code(module_spec.rl_module, "rl_module")
    model = module_spec.model
    parts = [code.label(part) for part in (model.tokenizer, model.core) if part is not None]
    return users_code(" or ".join(parts) or "the built-in module", "model")


def _check_framework(module_spec: ModuleSpec, ops: Backend) -> None:
    for setting, framework in module_spec.native.items():
        if framework != ops.name:
            raise ConfigError(
                f"{setting} is {_FRAMEWORK_PARTS[framework]}, so it runs only with framework {framework!r}, "
                f"not {ops.name!r}. A ray_rl.Tokenizer or ray_rl.RecurrentCore runs in both.",
                setting,
            )


def _users_module(module_spec: ModuleSpec, ops: Backend) -> RLModule:
    heads = module_spec.heads
    if heads.atoms > 1 or heads.weight_noise:
        setting = "noisy" if heads.weight_noise else "num_atoms"
        raise ConfigError(
            f"{setting} changes the built-in heads, which rl_module replaces. Use model.tokenizer.", setting
        )
    if heads.layer_norm:
        raise ConfigError(
            "the algorithm needs LayerNorm in the built-in layers, which rl_module replaces. Use model.tokenizer.",
            "rl_module",
        )
    cls = code.resolve(module_spec.rl_module, "rl_module")
    with blaming_users_code(module_spec):
        if isinstance(cls, type) and issubclass(cls, RLModule):
            options = options_for(cls, module_spec.rl_module_config)
            size = module_spec.actions.dist_size
            return cls(module_spec.observations.space, module_spec.action_space, size, **options)
        for package, wrapper in _WRAPPERS.items():
            is_theirs = any(base.__module__.startswith(f"{package}.") for base in getattr(cls, "__mro__", ()))
            if is_theirs and (module := code.resolve(wrapper, "rl_module")(ops, cls, module_spec)):
                return module
    raise ConfigError(
        f"rl_module should be a subclass of ray_rl.RLModule or RLlib's TorchRLModule, not {cls!r}.", "rl_module"
    )
