"""One policy's replay: which rows can be drawn, how likely each is, and the batches that they make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ray_rl.algorithms.returns import n_step_returns
from ray_rl.core import Batch, Fragment, Tree, tree
from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.envs.source import EnvSource
from ray_rl.envs.spare import SpareEnv
from ray_rl.modules.spaces.masks import MASK
from ray_rl.replay.episodes import INDEX_BYTES, EpisodeIndex
from ray_rl.replay.ring import Ring, compressible, rows_of
from ray_rl.replay.sum_tree import SumTree
from ray_rl.replay.windows import Relabel, Windows

# What stored rows may come with, beside their columns.
INCOMING = "incoming"  # the links to them from earlier rows, `[n, 2]`: how far back each starts, and its length
MAX_ERROR = "max_error"  # the priority of a new step

_BOOKKEEPING = 9  # bytes a row, in the sum tree
_SCAN = 1 << 16  # rows looked over at a time


@dataclass(frozen=True)
class BufferSpec:
    blank: Tree  # one row of zeros, which gives the columns' shapes
    capacity: int
    width: int  # sequences in a batch
    length: int  # steps trained on in each; 1 without memory
    state_interval: int  # steps between the states that runners send
    burn_in: int
    n_step: int
    gamma: float
    alpha: float  # the power of priorities; 0 draws uniformly
    epsilon: float
    compress: bool
    least_n_step: int | None = None  # if given, each sequence draws its own n, from this to `n_step`
    agents: int = 1  # that act at once, and so share a central critic's input
    relabellers: tuple[Relabel, ...] = ()
    env: EnvSource | None = None  # for relabellers that ask for one
    final_observations: bool = False  # a terminated episode's is a row too
    summed: tuple[str, ...] = ()  # the extra columns that are summed over n steps, as rewards are

    @property
    def recurrent(self) -> bool:
        return bool(tree.leaves(self.blank["state"]))

    @property
    def window(self) -> int:
        return self.burn_in + self.length + self.n_step

    @property
    def row_bytes(self) -> int:
        return self._share_of(tree.leaves(self.blank))

    def _share_of(self, arrays: list[np.ndarray]) -> int:
        """The mean bytes of these of `blank` in a row. Some rows have no state, and some share a critic's input."""
        every = {id(array): self.state_interval for array in tree.leaves(self.blank["state"])}
        every |= {id(array): self.agents for array in self.blank["central"].values()}
        return sum(array.nbytes // every.get(id(array), 1) for array in arrays)

    @property
    def fixed_bytes(self) -> int:
        """What a full buffer takes, apart from its compressed observations."""
        packed = self._share_of(compressible(self.blank)) if self.compress else 0
        index = INDEX_BYTES if self.relabellers else 0
        return self.capacity * (self.row_bytes - packed + _BOOKKEEPING + index)

    def too_small(self, lanes: str) -> ConfigError:
        return ConfigError(
            f"buffer_size is too small to hold {self.window} consecutive steps (burn_in_len, the sequence and n_step) "
            f"from each of {lanes}, so there would be nothing to learn from.",
            "buffer_size",
        )


class ReplayBuffer:
    """Draws *windows* of consecutive rows: the burn-in, the steps to train on, and their successors.

    A window is named by its first row, which has a state. It runs straight through episode ends, so every step is
    trained on equally often. It can be drawn once its first trained step has a whole n-step target, so the cuts between
    fragments never show in a batch.
    """

    def __init__(self, spec: BufferSpec) -> None:
        self.spec = spec
        self.ring = Ring(spec.capacity, spec.blank, compress=spec.compress, sparse_states=spec.state_interval > 1)
        self._chances = SumTree(spec.capacity)
        self._tails: dict[int, np.ndarray] = {}  # by runner, the id of each lane's last row, or -1
        self._waiting = np.zeros(0, np.int64)  # rows whose windows need steps that are still to come
        self._max_error = 1.0
        self._longest_link = 1
        self._unbroken_from = 0  # the first id that was loaded after the last gap in the stored rows
        self._spare = SpareEnv(spec.env)

    @property
    def can_draw(self) -> bool:
        return self._chances.total > 0

    def add(self, runner: int, fragment: Fragment) -> None:
        rows, lanes = rows_of(fragment, self.spec.blank, final_observations=self.spec.final_observations)
        if not len(lanes):
            return
        ring = self.ring
        tails = self._tails.pop(runner, np.zeros(0, np.int64))
        rows["error"][:] = self._max_error
        self._chances.set((ring.end + np.arange(len(lanes))) % ring.capacity, 0.0)
        ids = ring.append(rows)

        tails = np.pad(tails, (0, max(lanes[-1] + 1 - len(tails), 0)), constant_values=-1)
        last = rows["link"] == 0
        heads = ids[np.roll(last, 1)]
        before = tails[lanes[last]]
        alive = before >= ring.oldest
        links = (heads - before)[alive]
        self._longest_link = max(self._longest_link, int(links.max(initial=0)))
        ring.put("link", before[alive], links)
        tails[lanes[last]] = ids[last]
        self._tails[runner] = tails
        self._waiting = self._admit(np.concatenate([self._waiting, ids]))
        if ring.oldest > self.spec.window * ring.capacity and not self.can_draw:
            raise self.spec.too_small("the agents in play")

    def cut(self, runner: int) -> None:
        """Drop the windows that wait for this runner's next steps, because its next fragment does not continue them."""
        waiting = self._waiting[self._waiting >= self.ring.oldest]
        ends = self.ring.follow(waiting, self.spec.window)[-1]
        self._waiting = waiting[~np.isin(ends, self._tails.pop(runner, ()))]

    def draw(self, count: int, beta: float, rng: np.random.Generator) -> tuple[np.ndarray, list[Batch]]:
        """`count` batches, and the ids, `[count, width]`, by which `prioritise` knows their sequences."""
        spec = self.spec
        ring = self.ring
        slots = self._chances.draw(count * spec.width, rng)
        chances = self._chances.weights[slots].reshape(count, spec.width)
        importance = ((chances / chances.min(1, keepdims=True)) ** -beta).astype(np.float32)
        ids = ring.oldest + (slots - ring.oldest) % ring.capacity
        path = ring.follow(ids, spec.window)
        spans = rng.integers(spec.least_n_step, spec.n_step + 1, len(slots)) if spec.least_n_step else None
        relabelled = self._relabelled(path, rng)
        targets = self._targets(path[spec.burn_in :], spans, tree.select(relabelled, np.s_[spec.burn_in :]))
        if spec.summed:
            targets["summed"] = self._sums(path[spec.burn_in :], targets["span"])
        batches = []
        for number in range(count):
            these = np.s_[:, number * spec.width : (number + 1) * spec.width]
            batch: Any = tree.apply(np.ascontiguousarray, tree.select(targets, these))
            batch["importance"] = np.tile(importance[number], (spec.length, 1))
            batches.append(self._with_steps(batch, path[these], tree.select(relabelled.get("obs", {}), these)))
        return path[0].reshape(count, spec.width), batches

    def prioritise(self, ids: np.ndarray, errors: np.ndarray) -> None:
        """Set the priorities of drawn windows, except those that have been overwritten since."""
        current = ids >= self.ring.oldest
        self.ring.put("error", ids[current], errors[current])
        self._max_error = max(self._max_error, float(errors.max()))
        self._enable(ids[current])

    def export(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """The rows with these ids, by path. A link is stored with the row that it leads to, so they stay valid."""
        ring = self.ring
        stop = min(stop, ring.end)
        ids = np.arange(start, stop)
        rows = tree.flatten(ring.rows(ids))
        rows["link"][ids + rows["link"] >= stop] = 0
        earlier = np.arange(max(start - self._longest_link, ring.oldest), start)
        links = ring.get("link", earlier)
        lead_here = (start <= earlier + links) & (earlier + links < stop)
        return rows | {INCOMING: np.stack([start - earlier, links], 1)[lead_here]}

    def export_priorities(self, spans: Sequence[tuple[int, int]]) -> dict[str, np.ndarray]:
        """The errors of the rows in each span of ids that have not been overwritten, under the span's place."""
        errors = {
            str(place): self.ring.get("error", np.arange(max(start, self.ring.oldest), stop))
            for place, (start, stop) in enumerate(spans)
        }
        return errors | {MAX_ERROR: np.array(self._max_error)}

    def load(self, rows: dict[str, np.ndarray]) -> None:
        """Append rows that `export` returned. Call `loaded` after the last of them."""
        ring = self.ring
        rows = dict(rows)
        blank = tree.flatten(self.spec.blank)
        incoming = rows.pop(INCOMING, np.zeros((0, 2), np.int64))
        max_error = float(rows.pop(MAX_ERROR, 0.0))
        mask = f"inputs/obs/{MASK}"
        if mask in blank and mask not in rows:  # these steps were taken before the env gave masks
            rows[mask] = np.ones((len(rows["link"]), *blank[mask].shape), bool)
        rows = {name: array for name, array in rows.items() if name in blank or not name.startswith("extra/")}
        lacking = [name.removeprefix("extra/") for name in blank.keys() - rows.keys() if name.startswith("extra/")]
        if lacking:
            raise CheckpointError(
                f"the checkpoint's replay lacks the extra column {min(lacking)!r}. For its weights with an empty "
                "replay, make a new run with checkpoint=PATH."
            )
        layout = {name: (array.shape[1:], array.dtype) for name, array in rows.items()}
        if layout != {name: (array.shape, array.dtype) for name, array in blank.items()}:
            raise CheckpointError("the checkpoint's replay does not fit this run's observations, actions and model.")
        sources = ring.end - incoming[:, 0]
        links = incoming[:, 1]
        ring.append(tree.from_leaves(self.spec.blank, [rows[name] for name in blank]))
        known = sources >= max(ring.oldest, self._unbroken_from)
        ring.put("link", sources[known], links[known])
        self._longest_link = max(self._longest_link, int(rows["link"].max()), int(links.max(initial=0)))
        self._max_error = max(self._max_error, max_error, float(rows["error"].max()))

    def skip_rows(self) -> None:
        """Note that some stored rows are missing here, so that no link leads across the gap."""
        for ids in self._all_ids():
            leads_beyond = ids + self.ring.get("link", ids) >= self.ring.end
            self.ring.put("link", ids[leads_beyond], np.zeros(()))
        self._unbroken_from = self.ring.end

    def loaded(self) -> None:
        self.skip_rows()
        for ids in self._all_ids():
            self._admit(ids)

    def close(self) -> None:
        self._spare.close()

    @cached_property
    def _episodes(self) -> EpisodeIndex:
        return EpisodeIndex(self.ring)

    def _relabelled(self, path: np.ndarray, rng: np.random.Generator) -> dict[str, Tree]:
        """The windows' columns as the algorithm wants them, or nothing if it takes them as they are stored."""
        if not self.spec.relabellers:
            return {}
        windows = Windows(self.ring, self._episodes, self._spare, path, self.spec.burn_in)
        for relabel in self.spec.relabellers:
            windows.apply(relabel, rng)
        return windows.steps

    def _sums(self, path: np.ndarray, spans: np.ndarray) -> dict[str, np.ndarray]:
        """The discounted sums of the `summed` columns, over the same steps as each reward's."""
        ahead = np.arange(self.spec.n_step)[:, None]
        slots = path[ahead + np.arange(len(spans))] % self.ring.capacity  # [n_step, length, n]
        discounts = (self.spec.gamma ** ahead[..., None] * (ahead[..., None] < spans)).astype(np.float32)
        columns = self.ring.columns["extra"]
        return {name: np.einsum("ktb,ktb...->tb...", discounts, columns[name].take(slots)) for name in self.spec.summed}

    def _with_steps(self, batch: Tree, rows: np.ndarray, relabelled_obs: Tree) -> Batch:
        """The batch with what is stored of its windows' `rows`."""
        ring = self.ring
        trained = rows[self.spec.burn_in :][: self.spec.length]
        batch["action"] = ring.get("action", trained)
        if "extra" in ring.columns:
            batch["extra"] = ring.get("extra", trained)

        def inputs_at(index: Any) -> Tree:
            inputs = ring.inputs(rows[index])
            if relabelled_obs:
                inputs["obs"] = tree.select(relabelled_obs, index)
            return inputs

        seen = slice(None)
        if not self.spec.recurrent:
            batch["next_inputs"] = inputs_at((batch.pop("next_time"), np.arange(rows.shape[1])))
            seen = slice(1)
        batch["inputs"] = inputs_at(seen)
        batch["first"] = ring.get("first", rows[seen])
        batch["state"] = ring.get("state", rows[0])
        return batch

    def _all_ids(self) -> Iterator[np.ndarray]:
        for start in range(self.ring.oldest, self.ring.end, _SCAN):
            yield np.arange(start, min(start + _SCAN, self.ring.end))

    def _admit(self, ids: np.ndarray) -> np.ndarray:
        """Make the ready windows among these drawable. Returns those that may still become ready."""
        spec = self.spec
        ids = ids[ids >= self.ring.oldest]
        if spec.recurrent:
            ids = ids[self.ring.get("has_state", ids)]
        path = self.ring.follow(ids, spec.burn_in + 1 + spec.n_step)
        reached = path[spec.burn_in] != path[spec.burn_in - 1] if spec.burn_in else np.ones(len(ids), bool)
        ready = reached & self._targets(path[spec.burn_in :])["valid"][0]
        self._enable(ids[ready])
        return ids[~ready & (~reached | self.ring.get("is_step", path[spec.burn_in]))]

    def _enable(self, ids: np.ndarray) -> None:
        chances = (self.ring.get("error", ids).astype(np.float64) + self.spec.epsilon) ** self.spec.alpha
        self._chances.set(ids % self.ring.capacity, chances)

    def _targets(self, path: np.ndarray, spans: np.ndarray | None = None, relabelled: Tree = None) -> dict[str, Tree]:
        """For all but the last `n_step` rows of each window: the n-step target's parts, and whether it is whole."""
        ring = self.ring
        n = self.spec.n_step
        terminated = ring.get("terminated", path)
        truncated = ring.get("truncated", path)
        if relabelled:
            rewards = relabelled["reward"]
            truncated = truncated | terminated  # whether it is terminal or not, no step follows it
            terminated[:-1] &= ring.get("is_step", path[1:])  # without a final observation, it has to stay terminal
            terminated |= relabelled["terminated"]
        else:
            rewards = ring.get("reward", path)
        reward, discount, span = n_step_returns(
            rewards, terminated, truncated, n=n if spans is None else spans, gamma=self.spec.gamma
        )
        real = np.concatenate([np.ones((1, path.shape[1]), bool), path[1:] != path[:-1]])
        lanes = np.arange(path.shape[1])
        next_time = np.arange(len(path) - n)[:, None] + span[:-n]
        whole = real[next_time, lanes] | (real & terminated)[next_time - 1, lanes]
        valid = whole & ring.get("is_step", path[:-n])
        sums = {"reward": reward[:-n], "discount": discount[:-n], "span": span[:-n]}
        return sums | {"next_time": next_time, "valid": valid}
