"""Writes the tables of settings in docs/ from the settings' own definitions. `make docs` runs it."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from ray_rl.algorithms import ALGORITHMS
from ray_rl.algorithms.a2c import A2CSettings
from ray_rl.algorithms.critic_settings import CriticSettings
from ray_rl.algorithms.ddpg import DDPGSettings
from ray_rl.algorithms.dqn import DQNSettings
from ray_rl.algorithms.ppo import PPOSettings
from ray_rl.algorithms.sac import SACSettings
from ray_rl.callbacks.setting import UNCALLED_HOOKS
from ray_rl.config.algorithm import (
    ApexSettings,
    AsynchronousSettings,
    ExplorationSettings,
    OnPolicySettings,
    ReplaySettings,
)
from ray_rl.config.loggers import LOGGERS
from ray_rl.config.model import ModelSettings
from ray_rl.config.multiagent import MultiAgentSettings
from ray_rl.config.offline import OfflineSettings
from ray_rl.config.self_play import SelfPlaySettings
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.config.values import Section
from ray_rl.rllib.settings.aliases import ALIASES, BUFFER_KEYS, MOVED
from ray_rl.rllib.settings.connectors import STOCK
from ray_rl.rllib.settings.exploration import TYPES
from ray_rl.rllib.settings.objects import HONOURED
from ray_rl.rllib.settings.unsupported import MACHINERY, MISSING

DOCS = Path(__file__).parent.parent / "docs"


def shown(value: object) -> str:
    return f"`{json.dumps(value).strip(chr(34))}`"


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def pairs(left: str, right: str, rows: dict[str, str]) -> str:
    return "\n".join([f"| {left} | {right} |", "|---|---|", *(f"| {one} | {other} |" for one, other in rows.items())])


def meaning(schema: type[Section], name: str) -> str:
    """A setting's docstring. If `schema` only changes the default, a parent's, without its words on defaults."""
    if own := schema.model_fields[name].description:
        return " ".join(own.split())
    # A mixin such as ApexSettings overrides the parents of an algorithm's settings, and not its own.
    users = [each.settings_type for each in ALGORITHMS.values() if issubclass(each.settings_type, schema)]
    lineage = users[0].__mro__ if users else schema.__mro__
    for parent in lineage[lineage.index(schema) :]:
        field = getattr(parent, "model_fields", {}).get(name)
        if field and field.description:
            first, *rest = re.split(r"(?<=\.) ", " ".join(field.description.split()))
            return " ".join([first, *(each for each in rest if not re.search("left out|default", each, re.I))])
    return ""


def table(*schemas: type[Section]) -> str:
    """A row for each setting that these classes declare themselves."""
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for schema in schemas:
        for name in (name for name in schema.model_fields if name in schema.__annotations__):
            field = schema.model_fields[name]
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            blank = default in (None, {}) or isinstance(default, Section)
            rows.append(f"| `{field.alias or name}` | {'' if blank else shown(default)} | {meaning(schema, name)} |")
    return "\n".join(rows)


def aliases() -> str:
    rows = ["| In RLlib | In ray_rl |", "|---|---|"]
    older = ALIASES | {f"replay_buffer_config.{key}": current for key, current in BUFFER_KEYS.items()} | MOVED
    for current in dict.fromkeys(older.values()):
        rows.append(f"| {listed(old for old, new in older.items() if new == current)} | `{current}` |")
    return "\n".join(rows)


def missing() -> str:
    rows = ["| Setting | Accepted as | In ray_rl |", "|---|---|---|"]
    for name, (advice, accepted) in MISSING.items():
        rows.append(f"| `{name}` | {', '.join(map(shown, accepted))} | {advice} |")
    return "\n".join(rows)


def current(page: Path) -> str:
    tables = {
        "runners": table(RunnerSettings),
        "run": table(Settings),
        "ppo": table(OnPolicySettings, PPOSettings),
        "a2c": table(A2CSettings),
        "replay": table(ReplaySettings),
        "exploration": table(ExplorationSettings),
        "dqn": table(DQNSettings),
        "critics": table(CriticSettings),
        "ddpg": table(DDPGSettings),
        "sac": table(SACSettings),
        "offline": table(OfflineSettings),
        "asynchronous": table(AsynchronousSettings),
        "apex": table(ApexSettings),
        **{
            name.lower(): table(ALGORITHMS[name].settings_type)
            for name in ("APPO", "IMPALA", "TD3", "CrossQ", "APEX_DQN", "APEX_DDPG", "MARWIL")
        },
        "model": table(ModelSettings),
        "multiagent": table(MultiAgentSettings),
        "self_play": table(SelfPlaySettings),
        **{name: table(schema) for name, schema in LOGGERS.items()},
        "aliases": aliases(),
        "missing": missing(),
        "machinery": pairs("Kind", "Settings", {kind: listed(names.split()) for kind, names in MACHINERY.items()}),
        "honoured": listed(HONOURED),
        "connectors": pairs("Connector", "Becomes", {f"`{name}`": what for name, what in STOCK.items()}),
        "explorations": pairs("`type`", "Keys", {f"`{name}`": listed(keys) or "None" for name, keys in TYPES.items()}),
        "uncalled": pairs("Hook", "Instead", {f"`{name}`": advice for name, advice in UNCALLED_HOOKS.items()}),
    }
    pattern = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    return pattern.sub(lambda found: f"<!-- {found[1]} -->\n{tables[found[1]]}\n<!-- end -->", page.read_text("utf-8"))


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(current(page), "utf-8")
