"""An RLlib `TorchRLModule` or `TorchModelV2`, called the way RLlib calls it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ray_rl.backends.base import single_precision
from ray_rl.core import Tree, tree
from ray_rl.core.errors import SpecError


class ModuleAdapter(nn.Module):
    """An RLlib module with time-major inputs, and with its nested state flattened into a dict with numbered keys."""

    def __init__(self, inner: Any, example: Tree) -> None:
        super().__init__()
        self.inner = inner
        self._types = tree.apply(lambda x: x.dtype, example)
        leaves, self._nest = pytree.tree_flatten(self._inners_state())
        self.initial_state: dict[str, np.ndarray] = {}
        for number, leaf in enumerate(leaves):
            array = torch.as_tensor(leaf).numpy(force=True)
            self.initial_state[str(number)] = single_precision(array).copy()

    def forward(self, phase: str, obs: Tree, state: Tree, first: Tensor | None = None) -> tuple[Tree, Tree]:
        """One step of "inference" or "exploration" on `[b, ...]`, or the "train" pass on `[t, b, ...]`."""
        obs = tree.apply(lambda x, dtype: x.to(dtype), obs, self._types)
        if first is None:
            if not state:
                return self._pass(phase, {"obs": obs})
            batch = {"obs": tree.select(obs, np.s_[:, None]), "state_in": self._nested(state)}
            outputs, after = self._pass(phase, batch)
            return tree.select(outputs, np.s_[:, 0]), after
        if not state:
            outputs, _ = self._pass(phase, {"obs": tree.apply(lambda x: x.flatten(0, 1), obs)})
            return tree.apply(lambda x: x.unflatten(0, first.shape), outputs), {}
        return self._sequences(obs, state, first), {}

    def _sequences(self, obs: Tree, state: Tree, first: Tensor) -> Tree:
        """The module knows nothing of resets, so each sequence is cut at them, and the pieces are padded."""
        times = torch.arange(len(first), device=first.device)[:, None]
        starts = first | (times == 0)
        piece = (starts.T.flatten().cumsum(0) - 1).view(starts.T.shape).T  # [t, b]: the piece that each step is in
        offset = times - (times * starts).cummax(0).values
        lengths = piece.flatten().bincount()
        lane, began = starts.T.nonzero(as_tuple=True)

        def padded(x: Tensor) -> Tensor:
            return x.new_zeros(len(lengths), int(lengths.max()), *x.shape[2:]).index_put((piece, offset), x)

        def starting(stored: Tensor, initial: np.ndarray) -> Tensor:
            fresh = first[began, lane].view(-1, *[1] * initial.ndim)
            return torch.where(fresh, stored.new_tensor(initial), stored[lane])

        state_in = self._nested(tree.apply(starting, state, self.initial_state))
        outputs, _ = self._pass("train", {"obs": tree.apply(padded, obs), "state_in": state_in, "seq_lens": lengths})
        return tree.select(outputs, (piece, offset))

    def _pass(self, phase: str, batch: dict[str, Any]) -> tuple[Tree, Tree]:
        training = phase == "train"
        stateful = bool(self.initial_state)
        if training:  # some modules score the actions too. The loss does that itself, so these are blank
            batch["actions"] = self._blank_actions(batch["obs"])
        given = _copied(batch)
        outputs = {}
        if training and isinstance(batch["obs"], dict):  # RLlib's masking module unpacks obs in this call
            outputs["vf_preds"] = self.inner.compute_values(given)
        returned = getattr(self.inner, f"forward_{phase}")(given)
        self._check_keys(phase, returned)
        outputs["action_dist_inputs"] = returned["action_dist_inputs"]

        if phase != "inference" and "vf_preds" not in outputs:
            given = _copied(batch)
            if stateful and "seq_lens" not in given:
                given["seq_lens"] = torch.ones(len(outputs["action_dist_inputs"]), dtype=torch.long)
            embeddings = returned.get("embeddings") if training else None
            outputs["vf_preds"] = self.inner.compute_values(given, embeddings=embeddings)

        if training or not stateful:
            return outputs, {}
        return outputs, _numbered(self._nest.flatten_up_to(returned["state_out"]))

    def _blank_actions(self, obs: Tree) -> Tree:
        like = tree.leaves(obs)[0]
        leading = like.shape[:2] if self.initial_state else like.shape[:1]
        blank = create_empty_array(self.inner.action_space, leading.numel())
        return tree.apply(lambda x: torch.from_numpy(x).to(like.device).unflatten(0, leading), blank)

    def _check_keys(self, phase: str, returned: dict[str, Any]) -> None:
        method = f"{type(self.inner).__name__}.forward_{phase}"
        required = ["action_dist_inputs"]
        if phase != "train":
            if "actions" in returned:
                raise SpecError(f"{method} gives 'actions', but ray_rl draws them from 'action_dist_inputs'.")
            if self.initial_state:
                required.append("state_out")
        for key in required:
            if key not in returned:
                raise SpecError(f"{method} should give {key!r}, but gave {list(returned)}.")

    def _inners_state(self) -> Any:
        return self.inner.get_initial_state() if self.inner.is_stateful() else {}

    def _nested(self, state: Tree) -> Any:
        return pytree.tree_unflatten([state[name] for name in self.initial_state], self._nest)


class ModelV2Adapter(ModuleAdapter):
    """A model of RLlib's older stack. It takes floats with choices one-hot, and time folded into the batch."""

    def _inners_state(self) -> Any:
        return list(self.inner.get_initial_state())

    def _pass(self, phase: str, batch: dict[str, Any]) -> tuple[Tree, Tree]:
        training = phase == "train"
        state = batch.get("state_in", [])
        batch_axes = 2 if state else 1
        leading = tree.leaves(batch["obs"])[0].shape[:batch_axes]
        space = getattr(self.inner.obs_space, "original_space", self.inner.obs_space)
        obs = tree.apply(lambda x: x.flatten(0, batch_axes - 1), batch["obs"])
        obs = _one_hot(space, obs)
        flat = obs
        if isinstance(obs, dict | tuple):
            flat = torch.cat([x.reshape(len(x), -1) for x in tree.leaves(obs)], 1)
        lengths = None
        if state:
            lengths = batch.get("seq_lens", torch.ones(leading[0], dtype=torch.long))

        logits, after = self.inner.forward({"obs": obs, "obs_flat": flat, "is_training": training}, state, lengths)
        outputs = {"action_dist_inputs": logits.reshape(*leading, -1)}
        if phase != "inference":
            outputs["vf_preds"] = self.inner.value_function().reshape(leading)
        if training or not state:
            return outputs, {}
        return outputs, _numbered(after)


def _copied(batch: dict[str, Any]) -> dict[str, Any]:
    """The same tensors in new containers, since a module may modify its batch."""
    return pytree.tree_map(lambda x: x, batch)


def _numbered(states: Sequence[Tensor]) -> dict[str, Tensor]:
    return {str(number): state for number, state in enumerate(states)}


def _one_hot(space: Any, x: Any) -> Any:
    """As RLlib's preprocessors do it, with a Dict's keys in sorted order."""
    if isinstance(space, spaces.Dict):
        return {key: _one_hot(space[key], x[key]) for key in sorted(space)}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_one_hot, space, x))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        columns = x.reshape(len(x), -1).long().unbind(1)
        one_hots = [nn.functional.one_hot(column, count) for column, count in zip(columns, counts, strict=True)]
        return torch.cat(one_hots, 1).float()
    return x.float()
