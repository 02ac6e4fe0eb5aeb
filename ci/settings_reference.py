"""Writes the tables of settings in docs/ from the settings' own definitions. `make docs` runs it."""

import json
import re
from pathlib import Path

from ray_rl.algorithms.ppo import PPOSettings
from ray_rl.config.aliases import ALIASES
from ray_rl.config.model import ModelSettings
from ray_rl.config.multiagent import MultiAgentSettings
from ray_rl.config.rllib import MISSING
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.config.values import Section

DOCS = Path(__file__).parent.parent / "docs"


def shown(value: object) -> str:
    return f"`{json.dumps(value).strip(chr(34))}`"


def table(schema: type[Section], without: type[Section] = Section) -> str:
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field in schema.model_fields.items():
        if name not in without.model_fields:
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            blank = default in (None, {}) or isinstance(default, Section)
            rows.append(f"| `{field.alias or name}` | {'' if blank else shown(default)} | {field.description} |")
    return "\n".join(rows)


def aliases() -> str:
    rows = ["| Older name | Current name |", "|---|---|"]
    for current in dict.fromkeys(ALIASES.values()):
        rows.append(f"| {', '.join(f'`{old}`' for old, new in ALIASES.items() if new == current)} | `{current}` |")
    return "\n".join(rows)


def missing() -> str:
    rows = ["| Setting | Accepted as | In ray_rl |", "|---|---|---|"]
    for name, (advice, accepted) in MISSING.items():
        rows.append(f"| `{name}` | {', '.join(map(shown, accepted))} | {advice} |")
    return "\n".join(rows)


def current(page: Path) -> str:
    tables = {
        "runners": table(RunnerSettings),
        "run": table(Settings, RunnerSettings),
        "ppo": table(PPOSettings, Settings),
        "model": table(ModelSettings),
        "multiagent": table(MultiAgentSettings),
        "aliases": aliases(),
        "missing": missing(),
    }
    pattern = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    return pattern.sub(lambda found: f"<!-- {found[1]} -->\n{tables[found[1]]}\n<!-- end -->", page.read_text("utf-8"))


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(current(page), "utf-8")
