"""ray_rl as a Tune trainable."""

import os
import pickle
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import cloudpickle
import gymnasium as gym
import ray
from ray import tune

from ray_rl.algorithms import algorithm_setting, find_algorithm
from ray_rl.cluster import placement, private
from ray_rl.cluster.connection import connect, is_single_machine
from ray_rl.cluster.placement import Reservation
from ray_rl.cluster.pool import PoolSpec
from ray_rl.cluster.shipping import UserCode
from ray_rl.config import code
from ray_rl.config.external import refuse_trials
from ray_rl.config.settings import Settings
from ray_rl.core import signals
from ray_rl.core.errors import ConfigError, warn_once
from ray_rl.core.scores import videos_in
from ray_rl.report.terminal import video_line
from ray_rl.resolver.reading import read_settings
from ray_rl.resolver.start import trial_start
from ray_rl.resolver.unscheduled import refuse_unscheduled_evaluation
from ray_rl.storage import checkpoint
from ray_rl.storage.paths import AnyPath, RemotePath, path_to_write, with_deadline
from ray_rl.training.check import checked
from ray_rl.training.resources import RunResources
from ray_rl.training.trainer import Trainer

_LAUNCHED_IN = "TUNE_ORIG_WORKING_DIR"


def trainable(algorithm: str | type) -> type[tune.Trainable]:
    """The class to hand to `tune.Tuner` or `tune.run`. Its search space is a Trainer's settings."""
    name = algorithm_setting(algorithm)
    return type(find_algorithm(name).__name__, (_Trial,), {"_algorithm": name, "_gymnasium": _GymnasiumIds()})


# Tune's saved experiments name `_GymnasiumIds` and `_Trial`, so they keep these names and this module.
class _GymnasiumIds:
    """Carries the ids that the launching script registered with Gymnasium into the trials.

    It reads the registry when Tune pickles the trainable, so they may be registered after `trainable()` is called.
    """

    def __init__(self, specs: dict[str, bytes] | None = None) -> None:
        self._specs = specs or {}

    def __reduce__(self) -> tuple[Any, ...]:
        specs = dict(self._specs)
        for name, spec in gym.registry.items():
            with suppress(Exception):  # one that cannot be pickled matters only if a trial asks for it
                specs[name] = cloudpickle.dumps(spec)
        return _GymnasiumIds, (specs,)

    def find(self, name: str) -> Any:
        return pickle.loads(self._specs[name]) if name in self._specs else None


class _Trial(tune.Trainable):
    _algorithm: Any
    _gymnasium: _GymnasiumIds
    _ends_by_itself = False  # Tune may have a stop of its own

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return resources_for(cls._settings(config))

    def setup(self, config: dict[str, Any]) -> None:
        self._trainer: Trainer | None = None
        self._start: checkpoint.Checkpoint | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """A reused actor starts a new trainer, so every setting applies, and nothing of the last trial is left."""
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        result: Any = self._opened().train()
        for video in videos_in(result):
            print(video_line(video), flush=True)
        for section in (result["env_runners"], result.get("evaluation", {})):
            for key in ("videos", "earlier_rounds"):
                if section.get(key):
                    section[key] = tuple(section[key])  # Tune's TensorBoard logger takes a list for a histogram
        return result

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self._opened().save(checkpoint_dir)

    def load_checkpoint(self, folder: Any) -> None:
        """Only weights and counters come back. The settings stay the trial's live ones."""
        self.cleanup()
        self._start = checkpoint.read(folder)
        self._opened()  # now, since the replay is read from a folder that Tune may then remove

    def cleanup(self) -> None:
        trainer = self._trainer
        self._trainer = None
        if trainer:
            trainer.close()

    def _opened(self) -> Trainer:
        """The trainer starts on first use, because Tune says only after `setup` whether there is a checkpoint."""
        if self._trainer is None:
            settings = self._settings(self.config)
            config = self._translated(self.config) | _launched_paths(settings)
            reservation = self._reservation(settings)
            if not (reservation.gpus or settings.num_learners):
                config["num_gpus"] = 0
            start = trial_start(config, self._folder(settings), self._owner_id(), self._start)
            start = replace(start, launched_in=_launched("."), registry=self._find_env, reservation=reservation)
            self._trainer = Trainer(replace(start, ends_by_itself=self._ends_by_itself))
        return self._trainer

    def _owner_id(self) -> str:
        """What marks the folder as this trial's."""
        return self.trial_id

    def _find_env(self, name: str) -> Any:
        return private.registered_env(name) or self._gymnasium.find(name)

    def _reservation(self, settings: Settings) -> Reservation:
        """What the trial was given may be less than it asked for: on a single machine, or by `tune.with_resources`."""
        if self.trial_resources is None:
            return Reservation()
        asked = _bundles(settings)
        given = self.trial_resources.bundles
        firsts = {}
        bundle = 1  # the driver has the one before
        for pool in _actor_pools(settings):
            if pool.needs:
                firsts[pool.name] = bundle
                bundle += pool.count
        return Reservation(
            shared=_total(given[1:], "CPU") < _total(asked[1:], "CPU"),
            gpus=_total(given, "GPU") >= _total(asked, "GPU"),
            bundles=firsts if given[1:] == asked[1:] else {},
        )

    def _folder(self, settings: Settings) -> AnyPath:
        """The trial's folder in Tune's storage, or one of that name under `run_dir`."""
        fs, path = private.trial_storage(self) or (None, self.logdir)
        if settings.run_dir:
            return path_to_write(_launched(settings.run_dir)) / Path(path).name
        if fs is None or fs.type_name == "local":
            return Path(path)
        return RemotePath(with_deadline(fs), path, f"{fs.type_name}://")

    @classmethod
    def _settings(cls, config: dict[str, Any]) -> Settings:
        return read_settings(cls._translated(config))

    @classmethod
    def _translated(cls, config: dict[str, Any]) -> dict[str, Any]:
        config = checked(config, {}, algorithm=cls._algorithm).accepted(warn_once)
        if algorithm_setting(config.get("algorithm", cls._algorithm)) != cls._algorithm:
            raise ConfigError(
                f"algorithm is {config['algorithm']!r}, but the trainable is {code.label(cls._algorithm)}.", "algorithm"
            )
        refuse_unscheduled_evaluation(config | {"algorithm": cls._algorithm})
        refuse_trials(config)
        return config | {"algorithm": cls._algorithm}


class CommandTrial(_Trial):
    """A trial of one of `ray-rl`'s commands. Its settings are checked and translated, and the user's code is sent."""

    _code: UserCode
    _launched_in: str | None = None  # Tune knows only the folder in which Ray was started

    @classmethod
    def with_code(cls, **members: Any) -> type[Self]:
        """The class to hand to Tune, once Ray is connected and the user's modules are imported."""
        members |= {"_code": UserCode.collect(ship=not is_single_machine()), "_gymnasium": _GymnasiumIds()}
        if is_single_machine():
            members["_launched_in"] = os.getcwd()
        return type("ray_rl", (cls,), members)

    def setup(self, config: dict[str, Any]) -> None:
        if self._launched_in:
            os.environ[_LAUNCHED_IN] = self._launched_in
        self._code.install(Path(self.logdir, "code"))
        super().setup(config)


class _ListedTrial(CommandTrial):
    """A trial of `run_trials`. Tune stores a trial's settings and class, so it is given only the settings' name."""

    _configs: "dict[str, ray.ObjectRef[bytes]]"
    _ends_by_itself = True

    @classmethod
    def _translated(cls, config: dict[str, Any]) -> dict[str, Any]:
        return pickle.loads(ray.get(cls._configs[config["run"]]))


def run_trials(configs: dict[str, dict[str, Any]], root: str) -> dict[str, BaseException]:
    """Run each of these settings as a trial, in a folder of its name under `root`. Returns the errors, by name."""
    for config in configs.values():
        refuse_trials(config)
    connect()
    sent = {name: ray.put(cloudpickle.dumps(config)) for name, config in configs.items()}
    if "://" not in root:
        root = Path(root).resolve().as_posix()
    storage, _, name = root.rstrip("/").rpartition("/")
    tuner = tune.Tuner(
        _ListedTrial.with_code(_configs=sent),
        param_space={"run": tune.grid_search(list(configs))},
        tune_config=tune.TuneConfig(trial_dirname_creator=lambda trial: trial.config["run"]),
        run_config=tune.RunConfig(
            name, storage or "/", verbose=1, checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False)
        ),
    )
    with signals.endings_as_sigint():  # on which Tune lets each trial save and close
        results: Any = tuner.fit()
    failed = {}
    finished = 0
    for result in results:
        if result.error:
            failed[Path(result.path).name] = getattr(result.error, "cause", result.error)
        if result.metrics and result.metrics.get("done"):
            finished += 1
    if len(failed) + finished < len(configs):
        raise KeyboardInterrupt  # which Tune has caught
    return failed


def _launched(path: str) -> str:
    """A path as the launching script meant it. A trial has a working folder of its own."""
    if "://" in path:
        return path
    return str(Path(os.environ.get(_LAUNCHED_IN, "."), os.path.expanduser(path)))


def _launched_paths(settings: Settings) -> dict[str, Any]:
    """The settings that name something to read, with each path as the launching script meant it."""
    changes: dict[str, Any] = {}
    if settings.checkpoint:
        changes["checkpoint"] = _launched(settings.checkpoint)
    dataset = getattr(settings, "input", None)
    if dataset and os.path.exists(_launched(dataset)):  # or it is an id
        changes["input"] = _launched(dataset)
    if settings.multiagent.policies:
        policies = _launched_entries(settings.multiagent.policies)
        changes["multiagent"] = settings.multiagent.as_dict() | {"policies": policies}
    if settings.baselines:
        changes["baselines"] = _launched_entries(settings.baselines)
    if settings.self_play and settings.self_play.opponents:
        opponents = _launched_entries(settings.self_play.opponents)
        changes["self_play"] = settings.self_play.as_dict() | {"opponents": opponents}
    return changes


def _launched_entries(players: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    entries = {name: dict(entry) for name, entry in players.items()}
    for entry in entries.values():
        if "checkpoint" in entry:
            entry["checkpoint"] = _launched(entry["checkpoint"])
    return entries


def resources_for(settings: Settings) -> tune.PlacementGroupFactory:
    """A bundle for the driver and one for each actor. A single machine that is too small has one for all."""
    bundles = _bundles(settings)
    if ray.is_initialized() and is_single_machine():
        have = ray.cluster_resources()
        asked = {name: _total(bundles, name) for name in ("CPU", "GPU")}
        placement.refuse_missing(_actor_pools(settings), have)
        if notice := placement.shrinking_notice(asked, have):
            warn_once(notice)
        short = [name for name in asked if asked[name] > have.get(name, 0)]
        bundles = [{name: n for name, n in bundle.items() if name not in short} for bundle in bundles]
        if "CPU" in short:
            bundles[0]["CPU"] = have["CPU"]
    return tune.PlacementGroupFactory([bundle for bundle in bundles if bundle])


def _actor_pools(settings: Settings) -> list[PoolSpec]:
    return [] if settings.local_mode else RunResources.of(settings).running(settings)


def _bundles(settings: Settings) -> list[dict[str, float]]:
    learns_in_driver = settings.local_mode or not settings.num_learners
    driver = PoolSpec("driver", count=1, cpus=1, gpus=settings.num_gpus if learns_in_driver else 0)
    bundles = []
    for pool in (driver, *_actor_pools(settings)):
        if pool.needs:
            bundles += [pool.needs for _ in range(pool.count)]
    return bundles


def _total(bundles: list[dict[str, float]], resource: str) -> float:
    return sum(bundle.get(resource, 0) for bundle in bundles)
