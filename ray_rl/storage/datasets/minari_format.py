"""Reading and writing datasets of episodes, through Minari. Nothing is ever downloaded."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from ray_rl.config.inputs import OTHER_FORMATS
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError, summary
from ray_rl.storage.datasets.base import Dataset, RecordedEpisode
from ray_rl.storage.datasets.split import Split, split_episodes

_DATA = "data"
_METADATA = "metadata.json"
_MASK = "action_mask"
_RLLIB_FILES = (".json", ".zip")
_FILES_LOOKED_AT = 1000
_SPACES = {"observation_space", "action_space"}
_LONGEST_MISSION = 1000
_FINGERPRINT_EPISODES = 64  # the most that are read for a fingerprint
_FINGERPRINT_STEPS = 16_384  # about the most that those have in all


def _minari(module: str = "minari") -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ConfigError("datasets need Minari, which is not installed: pip install 'minari[hdf5]'", "input") from None


def is_in(name: str) -> bool:
    """Whether this is the folder of a Minari dataset, whose own files may be Parquet."""
    folder = Path(name).expanduser()
    return "://" not in name and any((data / _METADATA).is_file() for data in (folder / _DATA, folder))


class MinariDataset(Dataset):
    """`name` is a dataset's folder, or its id among Minari's local ones."""

    def __init__(self, name: str) -> None:
        self.name = name
        data = _find(name)
        given = Path(name).expanduser()
        self.location = str(given.resolve()) if given.exists() else name
        with self._reading("its metadata"):
            # Minari would otherwise make the dataset's env to learn them, which runs whatever code that names.
            metadata = _minari("minari.dataset.minari_storage").MinariStorage.read_raw_metadata(data)
            if not metadata.keys() >= _SPACES:
                raise ValueError("it does not give its spaces")
            dataset = _minari().MinariDataset(data)
            self._storage = dataset.storage
            self.episodes = dataset.total_episodes
            self.steps = dataset.total_steps
        self.spaces = dataset.observation_space, dataset.action_space
        if not (self.episodes and self.steps):
            raise ConfigError(f"the dataset {name} is empty.", "input")

    def episode(self, index: int) -> RecordedEpisode:
        with self._reading(f"episode {index}"):
            (found,) = self._storage.get_episodes([index])
            masks = (found.get("infos") or {}).get(_MASK)
            episode = RecordedEpisode(
                observations=_rows(found["observations"]),
                actions=_rows(found["actions"]),
                rewards=np.array(found["rewards"], float).ravel(),
                terminated=np.array(found["terminations"], bool).ravel(),
                truncated=np.array(found["truncations"], bool).ravel(),
                masks=None if masks is None else list(_rows(masks)),
            )
            count = len(episode.rewards)
            columns = episode.actions, episode.terminated, episode.truncated
            if not count or len(episode.observations) != count + 1 or any(len(each) != count for each in columns):
                sizes = f"{len(episode.observations)} observations, {len(episode.actions)} actions and {count} rewards"
                raise ValueError(f"it has {sizes}, and should have one more observation than steps")
            if episode.masks is not None and len(episode.masks) != count + 1:
                raise ValueError(f"it should have an {_MASK} for each observation")
        return episode

    def lengths(self) -> np.ndarray:
        with self._reading("its episodes' lengths"):
            return np.array([each["total_steps"] for each in self._storage.get_episode_metadata(range(self.episodes))])

    def fingerprint(self) -> str:
        """It is of the dataset's size, and of episodes from all over it."""
        count = min(_FINGERPRINT_EPISODES, 2 + _FINGERPRINT_STEPS * self.episodes // self.steps)
        digest = hashlib.sha256(f"{self.episodes} {self.steps}".encode())
        for index in np.unique(np.linspace(0, self.episodes - 1, count, dtype=int)).tolist():
            with self._reading(f"episode {index}"):
                (found,) = self._storage.get_episodes([index])
            for column in ("observations", "actions", "rewards", "terminations", "truncations"):
                for array in tree.leaves(found[column]):
                    digest.update(np.asarray(array).tobytes())
        return digest.hexdigest()[:16]

    def split(self, fraction: float, shuffled: int = 0) -> Split:
        return split_episodes(self.episodes, fraction, shuffled)

    def place(self, index: int, step: int) -> str:
        return f"the dataset {self.name}, episode {index}, step {step}"

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(
                f"the dataset {self.name} cannot be read, at {what}. {summary(error)}", "input"
            ) from error


def _find(name: str) -> Path:
    """The folder that has the dataset's metadata."""
    given = Path(name).expanduser()
    folder = given if given.exists() else _minari("minari.storage").get_dataset_path(name)
    for data in (folder / _DATA, folder):
        if (data / _METADATA).is_file():
            return data
    files = [given, *islice(given.rglob("*"), _FILES_LOOKED_AT)]
    if not (folder / _DATA).is_dir() and (name == "dataset" or any(file.suffix in _RLLIB_FILES for file in files)):
        raise ConfigError(f"input is {name}, but {OTHER_FORMATS}.", "input")
    if folder.exists():
        raise ConfigError(
            f"{folder} has no CSV or Parquet files, and is no Minari dataset, or a damaged one: it has no "
            f"{_DATA}/{_METADATA}.",
            "input",
        )
    raise ConfigError(
        f"there is no folder or file {name}, and Minari has no dataset of that id on this machine. ray_rl downloads "
        "nothing; `minari download ID` fetches a published one.",
        "input",
    )


def _rows(stacked: Tree) -> Sequence[Any]:
    """Minari has an array for each leaf of a space, and an env has one tree for each step."""
    if not isinstance(stacked, dict | tuple):
        return stacked
    return [tree.from_leaves(stacked, row) for row in zip(*tree.leaves(stacked), strict=True)]


class DatasetWriter:
    """Makes a dataset in a new or empty folder. It is whole after each episode, and its images are not compressed."""

    def __init__(self, folder: Path, observation_space: Any, action_space: Any, env_spec: EnvSpec | None) -> None:
        if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
            raise ConfigError(f"{folder} already exists. Give a new folder for the dataset.")
        self._folder = folder.resolve()  # Minari cannot write to a relative path
        self._env_spec = env_spec
        self._id = _id_of(self._folder)
        self._observation_space = _storable(observation_space)
        self._action_space = _storable(action_space)
        self._storage: Any = None
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"the dataset's folder {folder} cannot be made. {summary(error)}") from error

    def add(self, episode: RecordedEpisode) -> None:
        buffer = _minari("minari.data_collector").EpisodeBuffer(
            observations=_stacked(self._observation_space, episode.observations),
            actions=_stacked(self._action_space, episode.actions),
            rewards=episode.rewards,
            terminations=episode.terminated,
            truncations=episode.truncated,
            infos=None if episode.masks is None else {_MASK: np.array(episode.masks, np.int8)},
        )
        self._storage = self._storage or self._new_storage()
        self._storage.update_episodes([buffer])

    def _new_storage(self) -> Any:
        new = _minari("minari.dataset.minari_storage").MinariStorage.new
        storage = new(
            self._folder / _DATA, self._observation_space, self._action_space, self._env_spec, jpeg_encoding=False
        )
        storage.update_metadata({"dataset_id": self._id, "minari_version": _minari().__version__})
        return storage


def _id_of(folder: Path) -> str:
    """Within Minari's own folder that is the dataset's path there, so that `minari.load_dataset` finds it."""
    root = _minari("minari.storage").get_dataset_path().resolve()
    if root not in folder.parents:
        name = re.sub(r"[^\w-]", "_", folder.name)
        return name if re.search(r"-v\d+$", name) else f"{name}-v0"
    name = folder.relative_to(root).as_posix()
    try:
        _minari("minari.dataset.minari_dataset").parse_dataset_id(name)
    except (ValueError, TypeError):  # Minari could then list none of its datasets
        raise ConfigError(
            f"in Minari's folder, a dataset's path is its id, as in mine/run-v0. {name} is not."
        ) from None
    return name


def _storable(space: Any) -> Any:
    if isinstance(space, spaces.Dict) and all(isinstance(key, str) and "/" not in key for key in space):
        return spaces.Dict([(key, _storable(inner)) for key, inner in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_storable, space))
    if type(space).__name__ == "MissionSpace":  # MiniGrid's
        return spaces.Text(_LONGEST_MISSION)
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Text):
        raise ConfigError(
            f"Minari cannot store {space}. It takes arrays, choices and text, in Tuples and in Dicts whose keys are "
            "text without a slash. Convert the space with a wrapper."
        )
    return space


def _stacked(space: Any, values: Sequence[Any]) -> Tree:
    if isinstance(space, spaces.Dict):
        return {key: _stacked(inner, [value[key] for value in values]) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_stacked(inner, [value[index] for value in values]) for index, inner in enumerate(space))
    return list(values) if isinstance(space, spaces.Text) else np.array(values, space.dtype)
