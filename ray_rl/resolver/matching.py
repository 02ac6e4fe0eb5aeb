"""Which run under `runs/` a resume means, when it names no `run_dir`."""

from collections.abc import Callable, Mapping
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
from ray_rl.storage import migrate, runs, status
from ray_rl.storage.metrics import METRICS

# These say how long and where a run goes on, and not which run it is.
_INCIDENTAL = ("stop", "local_mode", "checkpoint_freq", "confirm_best", "sample_timeout_s", "actor_start_timeout_s")
# A command that contradicts one of these is another experiment's, whose own run may be gone or may never have started.
_IDENTIFYING = ("algorithm", "seed", "input")
_FILLED_IN = ("seed", "run_dir", "value_warmup_timesteps")  # by a run itself, if they are left out
_MOST_LISTED = 10


@dataclass(frozen=True)
class _Candidate:
    folder: Path
    contradicted: dict[str, Any]  # its values for the settings that are given otherwise
    unmentioned: dict[str, Any]  # those of its settings that are not defaults, and not given
    finished: bool
    has_results: bool
    has_hidden: bool  # settings whose values are not stored, such as secrets, and so cannot be compared

    @property
    def fits(self) -> bool:
        return all(_setting(path) in _INCIDENTAL for path in self.contradicted)

    @property
    def is_another_experiment(self) -> bool:
        return any(_setting(path) in _IDENTIFYING for path in self.contradicted)

    def __str__(self) -> str:
        facts = ["finished" if self.finished else "unfinished"]
        for path, value in list((self.contradicted | self.unmentioned).items())[:4]:
            facts.append(f"{path.replace('/', '.')}={value!s:.40}")
        return f"{self.folder} ({', '.join(facts)})"


def matching_run(given: Translation) -> Path:
    """The run that has these settings. The only run of an env is also meant by other settings for its training."""
    folders = runs.under_default_root()
    readable = _candidates(folders, given)
    candidates = [each for each in readable if "env" not in each.contradicted]
    if not candidates:
        raise CheckpointError(f"there is no such run under {runs.DEFAULT_ROOT}/ to resume. Name one with run_dir.")
    is_the_only_run = len(candidates) == 1 and len(readable) == len(folders)  # a damaged one may be the one meant
    if is_the_only_run and not candidates[0].is_another_experiment:
        return candidates[0].folder

    fitting = _closest([each for each in candidates if each.fits])
    if len(fitting) == 1:
        return fitting[0].folder
    if not fitting:
        raise _refusal("no run has these settings", candidates)
    if any(each.has_hidden for each in fitting):
        raise _refusal(f"{len(fitting)} runs have these settings, as far as their values are stored", fitting)
    raise _refusal(f"{len(fitting)} runs have these settings", fitting)


def _closest(fitting: list[_Candidate]) -> list[_Candidate]:
    fitting = _preferring(fitting, lambda run: not run.unmentioned)  # the same command again
    fitting = _preferring(fitting, lambda run: not run.contradicted)
    if any(run.has_hidden for run in fitting):  # they may not be equal, so how far they got does not tell
        return fitting
    if not any(run.contradicted for run in fitting):  # with its own `stop`, a finished run has nothing left to do
        fitting = _preferring(fitting, lambda run: not run.finished)
    return _preferring(fitting, lambda run: run.has_results)


def _preferring(candidates: list[_Candidate], is_preferred: Callable[[_Candidate], bool]) -> list[_Candidate]:
    return [each for each in candidates if is_preferred(each)] or candidates


def _refusal(problem: str, candidates: list[_Candidate]) -> ConfigError:
    lines = [f"{problem}. Name the one to resume with run_dir:"]
    lines += [f"  {each}" for each in candidates[:_MOST_LISTED]]
    if len(candidates) > _MOST_LISTED:
        lines.append(f"  and {len(candidates) - _MOST_LISTED} older ones")
    return ConfigError("\n".join(lines), "run_dir")


def _candidates(folders: list[Path], given: Translation) -> list[_Candidate]:
    """A run that cannot be read is none, so that it does not keep the others from being resumed."""
    found = []
    for folder in folders:
        try:
            settings = runs.run_file(folder)["settings"]
        except CheckpointError:
            continue
        config = tree.merge(migrate.former_defaults(settings), given.over_stored(settings))
        found.append(_compared(folder, stored.without_secrets(settings), config))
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
    if config.get("input"):
        dataset = Path(str(config["input"])).expanduser()
        if dataset.exists():
            config["input"] = str(dataset.resolve())

    own = _leaves(settings)
    defaults = _leaves(_as_stored({}, schema))
    wanted = _leaves(_as_stored(config, schema))
    given = set(_leaves(stored.to_json(config)))
    given.update(path for path in wanted if wanted[path] != defaults.get(path))

    contradicted = {path: own.get(path) for path in wanted if path in given and own.get(path) != wanted[path]}
    unmentioned = {}
    for path, value in own.items():
        is_default = path in defaults and value == defaults[path]
        if not is_default and path not in given and _setting(path) not in (*_INCIDENTAL, *_FILLED_IN):
            unmentioned[path] = value
    return _Candidate(
        folder,
        contradicted,
        unmentioned,
        finished=status.read(folder, done=False)["state"] == "finished",
        has_results=(folder / METRICS).exists(),
        has_hidden=any(path.endswith(("/$secret", "/$missing")) for path in own),
    )


def _as_stored(config: dict[str, Any], schema: type[Settings]) -> dict[str, Any]:
    """With the defaults. A setting that is wrong, or that the schema does not know, stays as it is given."""
    settings, problems = parse_the_rest(config, schema)
    values = settings.as_dict() if settings else {}
    unchecked = {str(problem.setting) for problem in problems}
    as_given = {name: value for name, value in config.items() if name not in values or name in unchecked}
    return stored.to_json(values | as_given)


def _setting(path: str) -> str:
    return path.partition("/")[0]


def _leaves(data: Any) -> dict[str, Any]:
    """By path. Code is the same whether it was given as an object or by its name."""
    return {path.removesuffix("/$import"): value for path, value in tree.flatten(data).items()}
