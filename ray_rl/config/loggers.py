"""The `loggers` setting."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, ValidationError

from ray_rl.config.secrets import hide
from ray_rl.config.values import Section, as_list, as_text, comparable, lower

Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) in (int, float) else as_text(value))]


class WandbSettings(Section):
    project: Text | None = None
    """The project. If left out, W&B's own choice, such as `WANDB_PROJECT`."""
    entity: Text | None = None
    """The user or the team that owns the project."""
    name: Text | None = None
    """The run's name. If left out, its folder's."""
    group: Text | None = None
    """A name under which W&B shows several runs as one."""
    job_type: Text | None = None
    """The kind of run, within its group."""
    tags: list[Text] | None = None
    """A list of labels."""
    notes: Text | None = None
    """A description."""
    mode: Annotated[Literal["online", "offline", "disabled"] | None, BeforeValidator(lower)] = None
    """`offline` only writes files, for `wandb sync` to send later."""
    dir: Text | None = None
    """Where W&B makes its `wandb` folder. If left out, in the working folder."""


class MlflowSettings(Section):
    tracking_uri: Text | None = None
    """The server or the store. If left out, MLflow's own choice: `MLFLOW_TRACKING_URI`, or `mlflow.db` in the working
    folder."""
    experiment_name: Text | None = None
    """The experiment, which is made if it does not exist. If left out, `MLFLOW_EXPERIMENT_NAME`, or `ray_rl`."""
    run_name: Text | None = None
    """The run's name. If left out, its folder's."""
    tags: dict[Text, Text] | None = None
    """A mapping of labels."""


LOGGERS: dict[str, type[Section]] = {"wandb": WandbSettings, "mlflow": MlflowSettings}


def by_name(value: Any) -> dict[Any, Any]:
    """Any form of the setting as a mapping from each name to its keywords, or to False. Nothing is checked."""
    if value is None or comparable(value) is False:
        return {}
    items = value.split(",") if isinstance(value, str) else as_list(value)
    found = {}
    for item in items:
        named = item if isinstance(item, Mapping) else {str(item): None}
        for name, keywords in named.items():
            found[lower(str(name))] = {} if keywords is None or keywords is True else keywords
    return found


def _loggers(value: Any) -> dict[str, dict[str, Any]]:
    """Each logger's name, with the keywords that are given. One that is `false` is off."""
    loggers = by_name(value)
    if loggers.keys() - LOGGERS:
        raise ValueError(f"should name {' or '.join(LOGGERS)}, or a list of them")
    return {name: _keywords(name, given) for name, given in loggers.items() if comparable(given) is not False}


def _keywords(name: str, keywords: Any) -> dict[str, Any]:
    if not isinstance(keywords, Mapping):
        raise ValueError(f"gives {name} {keywords!r:.60}, which is not a mapping of keywords")
    known = LOGGERS[name].names()
    if unknown := keywords.keys() - known:
        key = min(unknown, key=str)
        hint = f"It takes: {', '.join(known)}"
        if "key" in str(key) or "token" in str(key):
            hint = "Settings are stored with the run, so give a key in the client's own environment variable"
        raise ValueError(f"gives {name} the unknown keyword {key!r}. {hint}")
    try:
        checked = LOGGERS[name].model_validate(dict(keywords)).model_dump(exclude_none=True)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise ValueError(f"has {name}.{error['loc'][0]}, which {error['msg'].removeprefix('Input ')}") from None
    uri = urlsplit(checked.get("tracking_uri", ""))
    if uri.password or re.search(r"(?i)pass|pwd|token|secret", uri.query) or hide(uri.geturl()) != uri.geturl():
        raise ValueError("has a password in tracking_uri, which would be stored with the run. Set MLFLOW_TRACKING_URI")
    return checked


Loggers = Annotated[dict[str, dict[str, Any]], BeforeValidator(_loggers)]
