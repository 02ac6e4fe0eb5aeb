"""A run's settings as scripts and hooks read them: `trainer.config` and `env_runner.config`."""

from collections.abc import Mapping
from typing import Any, NoReturn

from ray_rl.core.errors import suggestion
from ray_rl.rllib.settings.aliases import ALIASES

_FIXED = (
    "a run's settings cannot be changed while it runs. Change its envs with call_envs, give lr or entropy_coeff a "
    "schedule, or start a run with other settings by Trainer.restore(path, **changes)"
)


class _ReadOnly(dict[Any, Any]):
    """A change would reach nothing, so it is refused. A copy is an ordinary dict."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(_FIXED)

    __setitem__ = __delitem__ = __setattr__ = __ior__ = _refuse
    update = setdefault = pop = popitem = clear = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class SettingsView(_ReadOnly):
    """Each setting is a key and an attribute, under RLlib's names too.

    `starts` has the first value of each setting that follows the task. Scripts compute with it, so that is what its
    name gives. In `to_dict` it stays None, so that those settings make the same run.
    """

    def __init__(self, settings: Mapping[str, Any], starts: Mapping[str, float]) -> None:
        super().__init__({name: _read_only(value) for name, value in settings.items()})
        vars(self)["_starts"] = starts

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        return self._starts.get(name) if value is None else value

    def __missing__(self, name: str) -> Any:
        if name == "train_batch_size_per_learner":
            return self["train_batch_size"] // max(self["num_learners"], 1)
        value: Any = self
        for part in _NAMES.get(name, name).split("."):
            if not isinstance(value, dict) or part not in value:
                raise KeyError(f"ray_rl has no setting {name!r}.{suggestion(str(name), self)}")
            value = value[part]
        return value

    def __getattr__(self, name: str) -> Any:
        if name in _BUILDERS:
            raise AttributeError(_FIXED)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def to_dict(self) -> dict[str, Any]:
        return _writable(self)


_NAMES = ALIASES | {name: f"multiagent.{name}" for name in ("policies", "policy_mapping_fn", "policies_to_train")}
_NAMES["framework_str"] = "framework"
_BUILDERS = ("environment", "training", "env_runners", "multi_agent", "evaluation", "update_from_dict")


def _read_only(value: Any) -> Any:
    return _ReadOnly({key: _read_only(item) for key, item in value.items()}) if type(value) is dict else value


def _writable(value: Any) -> Any:
    return {key: _writable(item) for key, item in value.items()} if isinstance(value, _ReadOnly) else value
