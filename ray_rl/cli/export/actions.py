"""An exported policy's outputs, from the network's: what `Actions` does in NumPy, rewritten in torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ray_rl.backends import get_backend
from ray_rl.core import tree
from ray_rl.modules.spaces import actions as kinds
from ray_rl.modules.spaces.action_spaces import NestedActions
from ray_rl.modules.spaces.distributions import SquashedGaussian
from ray_rl.modules.spaces.masks import ILLEGAL
from ray_rl.modules.spaces.observations import one_hots

_EXACT_IN_FLOAT32 = 2**23  # integers, and the halves between them


def _leaves(actions: kinds.Actions, inputs: Tensor, path: str = "") -> list[tuple[str, kinds.Actions, Tensor]]:
    """Each part that is no Dict or Tuple, with the end of its outputs' names and its share of the inputs."""
    if not isinstance(actions, NestedActions):
        return [(path, actions, inputs)]
    shares = zip(actions.parts.items(), inputs.split(actions.dist_sizes, -1), strict=True)
    return [leaf for (key, part), own in shares for leaf in _leaves(part, own, f"{path}/{key}")]


def likeliest(actions: kinds.Actions, inputs: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """The most likely action in two forms: its arrays for the env by name, and the next step's "prev_action"."""
    outputs = {}
    features = []
    for path, part, own in _leaves(actions, inputs):
        action, own_features = _box(part, own) if isinstance(part, kinds.BoxActions) else _choices(part, own)
        dtype = torch.from_numpy(np.zeros(0, part.space.dtype)).dtype
        outputs[f"action{path}"] = action.reshape(-1, *part.space.shape).to(dtype)
        features.append(own_features)
    return outputs, torch.cat(features, -1)


def _box(actions: kinds.BoxActions, inputs: Tensor) -> tuple[Tensor, Tensor]:
    stored = inputs[:, : actions.feature_size]
    dtype: Any = np.float64 if _needs_float64(actions) else np.float32
    scale = actions.scale.astype(dtype)
    centre = actions.centre.astype(dtype)
    if isinstance(actions, kinds.TanhActions):
        stored = actions.squashed(get_backend("torch"), stored)
        if actions.overshoot:  # as `TanhActions` does for float64, so that an action can reach its bound
            scale += 2 * np.spacing(np.abs(centre) + scale)
    scaled = torch.tensor(centre) + torch.tensor(scale) * stored.to(torch.tensor(scale).dtype)
    if actions.integer:
        scaled = scaled.round()
    action = scaled.clamp(*(torch.tensor(bound.astype(dtype)) for bound in actions.bounds))
    features = stored.clamp(*(torch.tensor(bound.astype(np.float32)) for bound in actions.stored_bounds))
    return action, features


def _needs_float64(actions: kinds.BoxActions) -> bool:
    if actions.integer:
        return bool(np.abs(actions.bounds).max() > _EXACT_IN_FLOAT32)
    return actions.space.dtype == np.float64


def _choices(actions: kinds.Actions, inputs: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(actions, kinds.MultiBinaryActions):
        flags = (inputs > 0).float()
        return flags, flags
    stored = torch.stack([part.argmax(-1) for part in inputs.split(actions.choices, -1)], -1)
    features = one_hots(get_backend("torch"), stored, actions.choices)
    if isinstance(actions, kinds.FlagChoices):
        return stored, features
    return stored + torch.tensor(np.ravel(actions.space.start)), features


def distribution(actions: kinds.Actions, inputs: Tensor, exploration: float) -> dict[str, Tensor]:
    """What `act(explore=True)` draws from, by name. `exploration` is the epsilon of a policy that has Q-values."""
    epsilon = min(exploration, 1.0) if isinstance(actions, kinds.EpsilonGreedy) else None
    outputs: dict[str, Tensor] = {}
    for path, part, own in _leaves(actions, inputs):
        if isinstance(part, kinds.BoxActions):
            described = tree.apply(lambda x, part=part: x.reshape(-1, *part.space.shape), _moments(part, own))
        else:
            described = {"probabilities": _probabilities(part, own, epsilon)}
        outputs |= {f"{name}{path}": values for name, values in described.items()}
    return outputs


def _probabilities(actions: kinds.Actions, inputs: Tensor, epsilon: float | None) -> Tensor:
    """Of each choice, side by side as in a mask, or that each flag is on."""
    if isinstance(actions, kinds.MultiBinaryActions):
        return inputs.sigmoid().reshape(-1, *actions.space.shape)
    parts = []
    for scores in inputs.split(actions.choices, -1):
        if epsilon is None:
            parts.append(scores.softmax(-1))
        else:
            legal = (scores > ILLEGAL).float()
            best = get_backend("torch").one_hot(scores.argmax(-1), scores.shape[-1])
            parts.append(epsilon * legal / legal.sum(-1, keepdim=True) + (1 - epsilon) * best)
    joined = torch.cat(parts, -1)
    return joined[:, 1::2].reshape(-1, *actions.space.shape) if isinstance(actions, kinds.FlagChoices) else joined


def _moments(actions: kinds.BoxActions, inputs: Tensor) -> dict[str, Tensor]:
    """In the env's units, as `Actions.describe` gives them."""
    ops = get_backend("torch")
    centre = ops.asarray(actions.centre)
    scale = ops.asarray(actions.scale)
    if isinstance(actions, kinds.DeterministicActions):
        return {"mean": centre + scale * actions.squashed(ops, inputs)}
    if isinstance(actions, kinds.SquashedActions):
        points, weights = kinds.quadrature()
        shares = ops.asarray(weights / weights.sum())[:, None]
        draws = SquashedGaussian(ops, inputs[:, None]).action(ops.asarray(points)[:, None])
        draws = kinds.stretched(ops, draws, actions.overshoot)
        mean = (shares * draws).sum(1)
        stddev = (shares * (draws - mean[:, None]) ** 2).sum(1).sqrt()
    else:
        mean, log_std = inputs.split(actions.feature_size, -1)
        stddev = log_std.exp()
    return {"mean": centre + scale * mean, "stddev": scale * stddev}
