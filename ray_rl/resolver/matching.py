"""Which run under `runs/` a resume means, when it names no `run_dir`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray_rl.algorithms import ALGORITHMS, algorithm_setting, find_algorithm
from ray_rl.config import stored
from ray_rl.config.parse import parse_the_rest
from ray_rl.config.settings import Settings
from ray_rl.core import tree
from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.rllib.settings.record import Translation
from ray_rl.storage import runs, status

# These say how long and where a run goes on, and not which run it is.
_INCIDENTAL = ("stop", "local_mode", "checkpoint_freq", "sample_timeout_s", "actor_start_timeout_s")
_FILLED_IN = ("seed", "run_dir", "value_warmup_timesteps")  # by a run itself, if they are left out
_MOST_LISTED = 10


@dataclass(frozen=True)
class _Candidate:
    folder: Path
    contradicted: dict[str, Any]  # its values for the settings that are given otherwise
    unmentioned: dict[str, Any]  # those of its settings that are not defaults, and not given
    finished: bool

    @property
    def fits(self) -> bool:
        return all(path.partition("/")[0] in _INCIDENTAL for path in self.contradicted)

    def __str__(self) -> str:
        own = list((self.contradicted | self.unmentioned).items())[:4]
        settings = [f"{path.replace('/', '.')}={value!s:.40}" for path, value in own]
        return f"{self.folder} ({', '.join(['finished' if self.finished else 'unfinished', *settings])})"


def matching_run(given: Translation) -> Path:
    """The only run of this env, or else the one that has these settings."""
    candidates = [each for each in _candidates(given) if "env" not in each.contradicted]
    if not candidates:
        raise CheckpointError(f"there is no such run under {runs.DEFAULT_ROOT}/ to resume. Name one with run_dir.")
    if len(candidates) == 1:
        return candidates[0].folder
    fitting = [each for each in candidates if each.fits]
    fitting = [each for each in fitting if not each.unmentioned] or fitting  # the same command again
    fitting = [each for each in fitting if not each.contradicted] or fitting
    if not any(each.contradicted for each in fitting):  # with its own `stop`, a finished run has nothing left to do
        fitting = [each for each in fitting if not each.finished] or fitting
    if len(fitting) == 1:
        return fitting[0].folder
    problem = f"{len(fitting)} runs have these settings" if fitting else "no run has these settings"
    shown = fitting or candidates
    lines = [f"  {each}" for each in shown[:_MOST_LISTED]]
    if len(shown) > _MOST_LISTED:
        lines.append(f"  and {len(shown) - _MOST_LISTED} older ones")
    raise ConfigError("\n".join([f"{problem}. Name the one to resume with run_dir:", *lines]), "run_dir")


def _candidates(given: Translation) -> list[_Candidate]:
    """Newest first. A run that cannot be read is none, so that it does not keep the others from being resumed."""
    found = []
    for folder in runs.under_default_root():
        try:
            settings = runs.run_file(folder)["settings"]
        except CheckpointError:
            continue
        found.append(_compared(folder, stored.without_secrets(settings), given.over_stored(settings)))
    return found


def _compared(folder: Path, settings: dict[str, Any], config: Mapping[str, Any]) -> _Candidate:
    """Each setting may be spelt in several ways, so `config` is compared in the form in which it would be stored."""
    config = dict(config)
    if "algorithm" in config:
        config["algorithm"] = algorithm_setting(config["algorithm"])
        schema = find_algorithm(config["algorithm"]).settings_type
    else:
        known = ALGORITHMS.get(str(settings["algorithm"]))
        schema = known.settings_type if known else Settings
    if (dataset := config.get("input")) and Path(str(dataset)).expanduser().exists():
        config["input"] = str(Path(dataset).expanduser().resolve())
    own, defaults = _leaves(settings), _leaves(_as_stored({}, schema))
    wanted = _leaves(_as_stored(config, schema))
    given = {path for path in wanted if wanted[path] != defaults.get(path)} | _leaves(stored.to_json(config)).keys()

    contradicted = {path: own.get(path) for path in wanted if path in given and own.get(path) != wanted[path]}
    unmentioned = {
        path: value
        for path, value in own.items()
        if path not in given and path.partition("/")[0] not in (*_INCIDENTAL, *_FILLED_IN)
        if path not in defaults or value != defaults[path]
    }
    finished = status.read(folder, done=False)["state"] == "finished"
    return _Candidate(folder, contradicted, unmentioned, finished)


def _as_stored(config: dict[str, Any], schema: type[Settings]) -> dict[str, Any]:
    """With the defaults. A setting that is wrong, or that the schema does not know, stays as it is given."""
    settings, problems = parse_the_rest(config, schema)
    values = settings.as_dict() if settings else {}
    unchecked = {str(problem.setting) for problem in problems}
    return stored.to_json(values | {name: config[name] for name in config if name not in values or name in unchecked})


def _leaves(data: Any) -> dict[str, Any]:
    """By path. Code is the same whether it was given as an object or by its name."""
    return {path.removesuffix("/$import"): value for path, value in tree.flatten(data).items()}
