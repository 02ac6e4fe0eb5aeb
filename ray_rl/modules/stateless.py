"""Acting for many episodes whose memory the caller holds, as one row of numbers for each."""

import threading
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_rl.core import Tree, Weights, tree
from ray_rl.modules.acting import BatchPolicy, one_thread
from ray_rl.modules.likelihood import drawn_logp
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.network import Network
from ray_rl.modules.spaces.action_spaces import stacked_for_env
from ray_rl.modules.spaces.observations import Columns
from ray_rl.modules.spaces.widening import widened

# A framework's layers, its count of threads and the user's own code may all hold state during a pass.
_USERS_CODE = threading.RLock()


@dataclass(frozen=True)
class BatchStep:
    """What `Policy.act_batch` returns, with a row for each observation."""

    actions: Any
    """As a vector env takes them: one array, or for a Dict or a Tuple, arrays that are nested like it."""

    logp: np.ndarray
    """Each action's [log-probability](export.md#log-probabilities) under the exploring policy."""

    state: np.ndarray
    """The `state` for these episodes' next step, `[n, size]`. Without memory its size is 0."""


class StateRows:
    """What acting remembers, as one row for each episode: the actor's recurrent state, then any previous action."""

    def __init__(self, network: Network) -> None:
        self._has_critic = network.critic is not None
        widths = network.module_spec.previous_inputs
        self.initial: dict[str, Tree] = {"state": self._actors(network.initial_state)}
        if "prev_action" in widths:
            self.initial["prev_action"] = np.zeros(widths["prev_action"], np.float32)
        leaves = tree.leaves(self.initial)
        self.sizes = [leaf.size for leaf in leaves]
        self.initial_row = np.concatenate([np.zeros(0, np.float32), *map(np.ravel, leaves)])

    def for_network(self, memory: Tree) -> tuple[Tree, Tree]:
        """The network's inputs and its state, from arrays that are nested like `initial`."""
        previous = {name: values for name, values in memory.items() if name != "state"}
        if self._has_critic:
            return previous, {"actor": memory["state"], "critic": {}}
        return previous, memory["state"]

    def leaves_after(self, state: Tree, action_features: Any) -> list[Any]:
        """The pieces of the next rows, in order."""
        memory = {"state": self._actors(state), "prev_action": action_features}
        return tree.leaves(tree.apply(lambda _, values: values, self.initial, memory))

    def unpacked(self, rows: np.ndarray) -> Tree:
        leaves = []
        start = 0
        for like in tree.leaves(self.initial):
            piece = rows[:, start : start + like.size]
            leaves.append(piece.astype(like.dtype).reshape(len(rows), *like.shape))
            start += like.size
        return tree.from_leaves(self.initial, leaves)

    def _actors(self, state: Tree) -> Tree:
        return state["actor"] if self._has_critic else state


class StatelessPolicy:
    """Any thread may call it. A built-in model gives a row the same bits whatever else is in its batch.

    With a `widening`, its learned distribution is `widened` to that level.
    """

    def __init__(self, module_spec: ModuleSpec, weights: Weights, widening: float | None = None) -> None:
        self._widening = widening
        self._policy = BatchPolicy(module_spec, None, training=False, separate_lanes=module_spec.built_in)
        self._policy.load(weights)
        self._turn = nullcontext() if module_spec.built_in else _USERS_CODE
        self.rows = StateRows(self._policy.network)

    def step(self, obs: Columns, state: np.ndarray, rewards: np.ndarray, rng: np.random.Generator | None) -> BatchStep:
        """Without `rng`, the actions are the most likely ones."""
        module_spec = self._policy.module_spec
        actions = module_spec.actions
        count = len(state)
        previous, recurrent = self.rows.for_network(self.rows.unpacked(state))
        if module_spec.reads_rewards:
            previous["prev_reward"] = rewards.astype(np.float32)[:, None]
        with self._turn, one_thread([self._policy]):
            outputs, recurrent = self._policy.forward(obs, previous, recurrent)
            inputs = np.array(outputs["action_dist_inputs"])
        if self._widening:
            inputs = widened(actions, inputs, self._widening)

        level = self._policy.exploration
        noise = None if rng is None else actions.noise(rng, count)
        action = actions.choose(inputs, noise, level)
        features = actions.features(action) if "prev_action" in previous else None
        pieces = [leaf.reshape(count, -1) for leaf in self.rows.leaves_after(recurrent, features)]
        return BatchStep(
            actions=stacked_for_env(actions, action),
            logp=drawn_logp(actions, inputs, noise, action, level).astype(np.float32),
            state=np.concatenate([state[:, :0], *pieces], 1, dtype=state.dtype),
        )
