"""The settings that all algorithms share."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ci.reference.markdown import Blocks, from_docstring, listed, shown, table
from ray_rl.algorithms import ALGORITHMS
from ray_rl.config import limits
from ray_rl.config.inputs import InputColumns
from ray_rl.config.loggers import LOGGERS
from ray_rl.config.model import ModelSettings
from ray_rl.config.multiagent import MultiAgentSettings
from ray_rl.config.needs import described
from ray_rl.config.self_play import SelfPlaySettings
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.config.values import Section


class Row(NamedTuple):
    setting: str
    default: str
    meaning: str
    needs: list[str]

    @property
    def without_needs(self) -> tuple[str, str, str]:
        return self.setting, self.default, self.meaning


def page() -> Blocks:
    yield "# Settings"
    yield (
        "These are the settings that all algorithms share. [Each algorithm](algorithms.md) adds its own, and changes "
        "some defaults. [The guide](../settings.md) shows how to give them, and "
        "[what Needs means](../settings.md#settings-that-need-another)."
    )
    yield "## Envs and runners"
    yield "These are the only settings that `evaluation_config` may override."
    yield settings_table(rows(RunnerSettings))
    yield "## The run"
    yield settings_table(rows(Settings, beyond=RunnerSettings))
    sections = [("model", ModelSettings), ("multiagent", MultiAgentSettings), ("self_play", SelfPlaySettings)]
    sections.append(("input_columns", InputColumns))
    sections += [(f"loggers.{name}", schema) for name, schema in LOGGERS.items()]
    for name, schema in sections:
        yield f"## `{name}`"
        yield settings_table(rows(schema))
    yield from _limits()


def settings_table(settings: Sequence[Row]) -> str:
    if any(row.needs for row in settings):
        cells = [(*row.without_needs, "; ".join(row.needs)) for row in settings]
        return table(["Setting", "Default", "Meaning", "Needs"], cells)
    return table(["Setting", "Default", "Meaning"], [row.without_needs for row in settings])


def rows(schema: type[Section], *, beyond: type[Section] | None = None) -> list[Row]:
    """A row for each setting, except those that `beyond` has with the same default and meaning."""
    known = [row.without_needs for row in rows(beyond)] if beyond else []
    own = [_row(schema, name) for name in schema.model_fields]
    return [row for row in own if row.without_needs not in known]


def _row(schema: type[Section], name: str) -> Row:
    field = schema.model_fields[name]
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    is_blank = default in (None, {}) or isinstance(default, Section)
    return Row(
        setting=f"`{field.alias or name}`",
        default="" if is_blank else shown(default),
        meaning=from_docstring(_meaning(schema, name)),
        needs=described(schema, name),
    )


def _meaning(schema: type[Section], name: str) -> str:
    """A setting's docstring. If `schema` only changes the default, a parent's, without its words on defaults."""
    if own := schema.model_fields[name].description:
        return own
    # A mixin such as ApexSettings overrides the parents of the settings that use it, and not its own.
    users = [each.settings_type for each in ALGORITHMS.values() if issubclass(each.settings_type, schema)]
    lineage = users[0].__mro__ if users else schema.__mro__
    for parent in lineage[lineage.index(schema) :]:
        field = getattr(parent, "model_fields", {}).get(name)
        if field and field.description:
            first, *rest = re.split(r"(?<=\.)\s", field.description)
            return " ".join([first, *(each for each in rest if not re.search("left out|default", each, re.I))])
    return ""


def _limits() -> Blocks:
    by_limit = defaultdict(list)
    for name, limit in limits.SETTINGS.items():
        by_limit[limit].append(f"model.{name}" if name in ModelSettings.model_fields else name)
    of_settings = [(listed(by_limit[limit]), limit) for limit in sorted(by_limit, reverse=True)]
    others = [
        ("The training envs in all", limits.ENVS),
        ("The `async` envs of one runner", limits.CONCURRENT_ENVS),
        ("The steps that a fragment waits for an episode's end, with `complete_episodes`", limits.EPISODE_STEPS),
        ("The weights of a built-in module", limits.WEIGHTS),
        ("The bytes of a settings file", limits.FILE_BYTES),
        ("The nesting of a settings file", limits.FILE_DEPTH),
        ("The values in a YAML file, where an alias counts as all that it stands for", limits.FILE_VALUES),
        ("The runs that one command describes", limits.RUNS),
        ("The values in the settings of all those runs", limits.SWEEP_VALUES),
        ("The bytes of a JSON file in a checkpoint or a run folder", limits.DOCUMENT_BYTES),
        ("The nesting of such a file", limits.DOCUMENT_DEPTH),
        ("The entries of a stored space", limits.SPACE_ENTRIES),
    ]
    yield "## Limits on sizes"
    yield "These limits lie well above real use. A value beyond one is refused before anything is allocated."
    yield table(["What", "At most"], [(what, f"{limit:,}") for what, limit in of_settings + others])
    yield "Sizes also multiply, so a run must [fit in memory](../settings.md#a-run-that-would-not-fit-in-memory) too."
