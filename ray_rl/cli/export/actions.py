"""An exported policy's outputs, from the network's: what `Actions` does in NumPy, rewritten in torch."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ray_rl.backends import get_backend
from ray_rl.modules.spaces import actions as kinds
from ray_rl.modules.spaces.action_spaces import NestedActions, leaves_of
from ray_rl.modules.spaces.alike import Group, Groups
from ray_rl.modules.spaces.distributions import SquashedGaussian
from ray_rl.modules.spaces.masks import ILLEGAL
from ray_rl.modules.spaces.segments import segments

_EXACT_IN_FLOAT32 = 2**23  # integers, and the halves between them


def _paths(actions: kinds.Actions) -> list[str]:
    """The end of the outputs' names, for each part that is no Dict or Tuple."""
    if isinstance(actions, NestedActions):
        return [f"/{key}{path}" for key, part in actions.parts.items() for path in _paths(part)]
    return [""]


def _by_leaf(group: Group, entries: Tensor) -> list[Tensor]:
    """A value for each entry of a group's actions, `[n, entries]`, in the shape of each of its leaves."""
    shapes = [leaf.space.shape for leaf in group.leaves]
    pieces = entries.split([math.prod(shape) for shape in shapes], -1)
    return [own if len(shape) == 1 else own.reshape(-1, *shape) for own, shape in zip(pieces, shapes, strict=True)]


def likeliest(actions: kinds.Actions, inputs: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """The most likely action in two forms: its arrays for the env by name, and the next step's "prev_action"."""
    ops = get_backend("torch")
    groups = Groups(leaves_of(actions))
    arrays = []
    features = []
    for group in groups.all:
        merged = group.actions
        own = group.inputs(ops, inputs)
        action, own_features = _box(merged, own) if isinstance(merged, kinds.BoxActions) else _choices(merged, own)
        for leaf, array in zip(group.leaves, _by_leaf(group, _cast(action, merged)), strict=True):
            arrays.append(_cast(array, leaf))
        features.append(own_features)
    names = [f"action{path}" for path in _paths(actions)]
    return dict(zip(names, groups.in_order(arrays), strict=True)), groups.joined_features(ops, features)


def _cast(x: Tensor, actions: kinds.Actions) -> Tensor:
    dtype = getattr(torch, actions.space.dtype.name)
    return x if x.dtype == dtype else x.to(dtype)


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
    ops = get_backend("torch")
    entries = segments(actions.choices)
    stored = entries.argmax(ops, inputs)
    features = entries.one_hots(ops, stored)
    if isinstance(actions, kinds.FlagChoices):
        return stored, features
    return stored + torch.tensor(np.ravel(actions.space.start)), features


def distribution(actions: kinds.Actions, inputs: Tensor, exploration: float) -> dict[str, Tensor]:
    """What `act(explore=True)` draws from, by name. `exploration` is the epsilon of a policy that has Q-values."""
    epsilon = min(exploration, 1.0) if isinstance(actions, kinds.EpsilonGreedy) else None
    groups = Groups(leaves_of(actions))
    described: list[dict[str, Tensor]] = []
    for group in groups.all:
        merged = group.actions
        own = group.inputs(get_backend("torch"), inputs)
        if isinstance(merged, kinds.BoxActions):
            columns = {name: _by_leaf(group, moment) for name, moment in _moments(merged, own).items()}
        elif isinstance(merged.space, spaces.MultiBinary):
            columns = {"probabilities": _by_leaf(group, _probabilities(merged, own, epsilon))}
        else:
            sizes = [leaf.dist_size for leaf in group.leaves]
            columns = {"probabilities": list(_probabilities(merged, own, epsilon).split(sizes, -1))}
        described += [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    leaves = zip(_paths(actions), groups.in_order(described), strict=True)
    return {f"{name}{path}": values for path, leaf in leaves for name, values in leaf.items()}


def _probabilities(actions: kinds.Actions, inputs: Tensor, epsilon: float | None) -> Tensor:
    """Of each choice, side by side as in a mask, or that each flag is on."""
    if isinstance(actions, kinds.MultiBinaryActions):
        return inputs.sigmoid()
    ops = get_backend("torch")
    entries = segments(actions.choices)
    tables = []
    for scores in entries.tables(ops, inputs):
        if epsilon is None:
            tables.append(scores.softmax(-1))
        else:
            legal = (scores > ILLEGAL).float()
            best = ops.one_hot(scores.argmax(-1), scores.shape[-1])
            tables.append(epsilon * legal / legal.sum(-1, keepdim=True) + (1 - epsilon) * best)
    flat = entries.flat(ops, tables)
    return flat[:, 1::2] if isinstance(actions, kinds.FlagChoices) else flat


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
