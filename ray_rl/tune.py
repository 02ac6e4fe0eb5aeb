"""ray_rl as a Tune trainable."""

import logging
import os
import pickle
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym
import ray
from ray import tune

from ray_rl.algorithms import algorithm_setting, find_algorithm
from ray_rl.cluster import placement, private
from ray_rl.cluster.pool import Role
from ray_rl.config import code
from ray_rl.config.aliases import canonical
from ray_rl.config.parse import refuse_unscheduled_evaluation
from ray_rl.config.settings import Settings
from ray_rl.errors import ConfigError
from ray_rl.origin import Origin
from ray_rl.plan import read_settings, roles
from ray_rl.runs import checkpoint
from ray_rl.runs.progress import video_line
from ray_rl.trainer import Trainer

logger = logging.getLogger(__name__)


def trainable(algorithm: str | type) -> type[tune.Trainable]:
    """The class to hand to `tune.Tuner` or `tune.run`. Its search space is a Trainer's settings."""
    name = algorithm_setting(algorithm)
    return type(find_algorithm(name).__name__, (_Trial,), {"_algorithm": name, "_gymnasium": _GymnasiumIds()})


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

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        """A bundle for the driver and one for each actor. A lone machine that is too small gives one bundle for all."""
        settings = cls._settings(config)
        driver = {"CPU": 1.0, "GPU": settings.num_gpus}
        actors = [{"CPU": role.cpus, **role.resources} for role in _actor_roles(settings) for _ in range(role.count)]
        if ray.is_initialized() and placement.is_lone():
            have, asked = ray.cluster_resources(), 1 + sum(bundle["CPU"] for bundle in actors)
            if driver["GPU"] > have.get("GPU", 0):
                _warn_once(
                    f"num_gpus is {settings.num_gpus:g}, but this machine has no GPU, so the learner uses the CPU."
                )
                driver["GPU"] = 0
            if asked > have["CPU"]:
                _warn_once(placement.sharing_notice(asked, have["CPU"]))
                driver["CPU"], actors = have["CPU"], [bundle | {"CPU": 0} for bundle in actors]
        return tune.PlacementGroupFactory([driver, *(bundle for bundle in actors if any(bundle.values()))])

    def setup(self, config: dict[str, Any]) -> None:
        self._trainer: Trainer | None = None
        self._start: checkpoint.Checkpoint | None = None

    def step(self) -> dict[str, Any]:
        result = self._opened().train()
        for section in (result["env_runners"], result.get("evaluation", {})):
            if section.get("videos"):
                print(*map(video_line, section["videos"]), sep="\n", flush=True)
                section["videos"] = tuple(section["videos"])  # Tune's TensorBoard logger takes a list for a histogram
        return result

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self._opened().save(checkpoint_dir)

    def load_checkpoint(self, folder: Any) -> None:
        """Only weights and counters come back. The settings stay the trial's live ones."""
        self.cleanup()
        self._start = checkpoint.read(folder)
        self._opened()  # now, since the replay is read from a folder that Tune may then remove

    def cleanup(self) -> None:
        trainer, self._trainer = self._trainer, None
        if trainer:
            trainer.close()

    def _opened(self) -> Trainer:
        """The trainer starts on first use, because Tune says only after `setup` whether there is a checkpoint."""
        if self._trainer is None:
            settings = self._settings(self.config)
            config = canonical(self.config) | {"algorithm": self._algorithm, "run_dir": str(self._run_dir(settings))}
            if self._start and settings.seed is None:
                config["seed"] = self._start.settings["seed"]
            if settings.multiagent.policies:
                policies = {
                    name: entry | ({"checkpoint": str(_launched(entry["checkpoint"]))} if "checkpoint" in entry else {})
                    for name, entry in settings.multiagent.policies.items()
                }
                config["multiagent"] = settings.multiagent.as_dict() | {"policies": policies}
            shared = False
            if self.trial_resources is not None:
                driver, *actors = self.trial_resources.bundles
                config["num_gpus"] = min(settings.num_gpus, driver.get("GPU", 0))
                needed = sum(role.count * role.cpus for role in _actor_roles(settings))
                shared = sum(bundle.get("CPU", 0) for bundle in actors) < needed
            self._trainer = Trainer._from(
                Origin(config, self._start, in_place=True),
                registry=lambda name: private.registered_env(name) or self._gymnasium.find(name),
                shared_cpus=shared,
            )
        return self._trainer

    def _run_dir(self, settings: Settings) -> Path:
        """The trial's folder in Tune's storage, or one of that name under `run_dir`."""
        storage = private.trial_storage(self)
        trial = Path(storage[1] if storage else self.logdir)
        if settings.run_dir:
            return _launched(settings.run_dir) / trial.name
        if storage and storage[0].type_name != "local":
            raise ConfigError(
                "Tune's storage_path is not a folder, so set run_dir to one for the trials' files.", "run_dir"
            )
        return trial

    @classmethod
    def _settings(cls, config: dict[str, Any]) -> Settings:
        config = canonical(config)
        if algorithm_setting(config.get("algorithm", cls._algorithm)) != cls._algorithm:
            raise ConfigError(
                f"algorithm is {config['algorithm']!r}, but the trainable is {code.label(cls._algorithm)}.", "algorithm"
            )
        refuse_unscheduled_evaluation(config)
        return read_settings(config | {"algorithm": cls._algorithm})


def _launched(path: str) -> Path:
    """A path as the launching script meant it. A trial has a working folder of its own."""
    return Path(os.environ.get("TUNE_ORIG_WORKING_DIR", "."), os.path.expanduser(path))


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)


def _actor_roles(settings: Settings) -> list[Role]:
    return [] if settings.local_mode else roles(settings).running(settings)
