"""A checkpoint is a folder with `checkpoint.json` and the safetensors files that it names, of policies and of replay.

The arrays are written first, under a name made from their hash, and the JSON is replaced last. So a checkpoint can be
overwritten in place, and a kill at any moment leaves either the old one or the new.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ray_rl.core import tree
from ray_rl.core.costs import Cost
from ray_rl.core.errors import CheckpointError, DamagedFile
from ray_rl.storage.files import read_bytes, read_document, when_free, write_atomically, write_document, writing
from ray_rl.storage.paths import AnyPath, path_to_read
from ray_rl.storage.replay_files import StoredChunk
from ray_rl.storage.schemas import LearnerRecord, Manifest, PolicyEntry, Score

MANIFEST = "checkpoint.json"
# Within a run's folder.
LATEST = Path("checkpoints/latest")
BEST = Path("checkpoints/best")

_ARRAYS = re.compile(r"(arrays|replay)-[0-9a-f]{16}\.safetensors(\.lz4)?")

ReplayWriter = Callable[[Path], list[StoredChunk]]  # puts the replay's files in a checkpoint's folder


@dataclass(frozen=True)
class PolicyState:
    module_spec: dict[str, Any]  # from `ModuleSpec.to_json`, and stored under the key "blueprint"
    learner: LearnerRecord
    arrays: dict[str, np.ndarray]


@dataclass(frozen=True)
class Checkpoint:
    settings: dict[str, Any]
    progress: dict[str, Any]
    policies: dict[str, PolicyState]
    agents: Any = None  # the table from agents to policies, stored like settings, if evaluation has a fixed one
    score: Score | None = None  # on a best checkpoint
    replay: Sequence[StoredChunk] = ()  # set only by `read`
    pool: dict[str, PolicyState] = field(default_factory=dict)  # self-play's snapshots, oldest first
    elo: float | None = None  # of the policy that self-play trains
    dataset: str | None = None  # the fingerprint of the one that an offline run learns from
    parameter_noise: dict[str, Any] = field(default_factory=dict)  # by policy, the scales that its runners have reached
    cost_limits: dict[str, float] = field(default_factory=dict)  # from `Settings.cost_limits`
    costs: dict[str, Cost] = field(default_factory=dict)  # of training's latest episodes

    @property
    def default_policy(self) -> str | None:
        """The one that is meant when none is named: the only one, or the one that self-play trains."""
        return next(iter(self.policies)) if len(self.policies) == 1 or self.pool else None

    @property
    def iteration(self) -> int:
        return self.progress["iteration"]

    @property
    def nbytes(self) -> int:
        states = [*self.policies.values(), *self.pool.values()]
        return sum(array.nbytes for state in states for array in state.arrays.values())


def write(checkpoint: Checkpoint, folder: Path, replay: ReplayWriter | None = None) -> list[StoredChunk]:
    """Returns where the replay now is."""
    policies = [*checkpoint.policies.items(), *checkpoint.pool.items()]
    entries = [PolicyEntry(id=name, blueprint=state.module_spec, learner=state.learner) for name, state in policies]
    arrays = tree.flatten(tuple(state.arrays for _, state in policies))  # "<policy's number>/<name>"
    with writing(f"a checkpoint to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        digest = _write_arrays(arrays, folder)  # before the replay, which may take the disk's last room
        chunks = replay(folder) if replay else []
        manifest: Manifest = {
            "sha256": digest,
            "score": checkpoint.score,
            "settings": checkpoint.settings,
            "policies": entries[: len(checkpoint.policies)],
            "pool": entries[len(checkpoint.policies) :],
            "elo": checkpoint.elo,
            "agents": checkpoint.agents,
            "progress": checkpoint.progress,
            "replay": [chunk.to_json() for chunk in chunks],
            "dataset": checkpoint.dataset,
            "parameter_noise": checkpoint.parameter_noise,
        }
        if checkpoint.cost_limits:
            manifest["cost_limits"] = checkpoint.cost_limits
            manifest["costs"] = checkpoint.costs
        write_document(folder / MANIFEST, manifest)
        for name in superseded(manifest, [path.name for path in folder.iterdir()]):
            when_free((folder / name).unlink)
    return chunks


def superseded(manifest: Mapping[str, Any], names: Iterable[str]) -> set[str]:
    """Those of the files in a checkpoint's folder that held the arrays of the checkpoints before this one."""
    current = {_arrays_name(manifest["sha256"])}
    for entry in manifest["replay"]:
        current |= StoredChunk.from_json(entry, Path()).file_names
    return {name for name in names if _ARRAYS.fullmatch(name)} - current


def locate(path: str | AnyPath) -> AnyPath:
    """A checkpoint's folder, given the folder itself, a file in it, or a run's folder (which means its latest)."""
    path = path_to_read(path)
    candidates = [path.parent] if path.is_file() else [path / LATEST, path]
    for folder in candidates:
        if (folder / MANIFEST).is_file():
            return folder
    reason = f"it has no {MANIFEST}" if path.exists() else "no such path"
    raise CheckpointError(f"there is no checkpoint at {path}: {reason}.")


def read(path: str | AnyPath) -> Checkpoint:
    folder = locate(path)
    manifest, arrays = _read_pair(folder)
    policies: dict[str, PolicyState] = {}
    pool: dict[str, PolicyState] = {}
    for number, entry in enumerate([*manifest["policies"], *manifest["pool"]]):
        prefix = f"{number}/"
        own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        state = PolicyState(entry["blueprint"], entry["learner"], own)
        if number < len(manifest["policies"]):
            policies[entry["id"]] = state
        else:
            pool[entry["id"]] = state
    return Checkpoint(
        settings=manifest["settings"],
        progress=manifest["progress"],
        policies=policies,
        agents=manifest["agents"],
        score=manifest["score"],
        replay=[StoredChunk.from_json(entry, folder) for entry in manifest["replay"]],
        pool=pool,
        elo=manifest["elo"],
        dataset=manifest["dataset"],
        parameter_noise=manifest["parameter_noise"],
        cost_limits=manifest.get("cost_limits", {}),
        costs=manifest.get("costs", {}),
    )


def _read_pair(folder: AnyPath) -> tuple[Manifest, dict[str, np.ndarray]]:
    for _ in range(3):  # a live run may replace the checkpoint between the two reads
        manifest = read_document(folder / MANIFEST, Manifest)
        with suppress(DamagedFile):
            return manifest, _read_arrays(folder, manifest["sha256"])
    return manifest, _read_arrays(folder, manifest["sha256"])


def _write_arrays(arrays: dict[str, np.ndarray], folder: Path) -> str:
    data = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    digest = hashlib.sha256(data).hexdigest()
    write_atomically(folder / _arrays_name(digest), data)
    return digest


def _read_arrays(folder: AnyPath, digest: str) -> dict[str, np.ndarray]:
    path = folder / _arrays_name(digest)
    data = read_bytes(path)
    if hashlib.sha256(data).hexdigest() != digest:
        raise DamagedFile(f"{path} is cut off or damaged: its hash is not the one in {MANIFEST}.")
    return safetensors.numpy.load(data)


def _arrays_name(digest: str) -> str:
    return f"arrays-{digest[:16]}.safetensors"
