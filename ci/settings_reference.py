"""Writes the tables in docs/settings.md from the settings' own definitions. `make docs` runs it."""

import json
import re
from pathlib import Path

from ray_rl.algorithms.ppo import PPOSettings
from ray_rl.config.aliases import ALIASES
from ray_rl.config.model import ModelSettings
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.config.values import Section

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"


def table(schema: type[Section], without: type[Section] = Section) -> str:
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field in schema.model_fields.items():
        if name not in without.model_fields:
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            blank = default in (None, {}) or isinstance(default, Section)
            shown = "" if blank else f"`{json.dumps(default).strip(chr(34))}`"
            rows.append(f"| `{field.alias or name}` | {shown} | {field.description} |")
    return "\n".join(rows)


def aliases() -> str:
    rows = ["| Older name | Current name |", "|---|---|"]
    for current in dict.fromkeys(ALIASES.values()):
        rows.append(f"| {', '.join(f'`{old}`' for old, new in ALIASES.items() if new == current)} | `{current}` |")
    return "\n".join(rows)


def current_page() -> str:
    tables = {
        "runners": table(RunnerSettings),
        "run": table(Settings, RunnerSettings),
        "ppo": table(PPOSettings, Settings),
        "model": table(ModelSettings),
        "aliases": aliases(),
    }
    pattern = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    return pattern.sub(lambda found: f"<!-- {found[1]} -->\n{tables[found[1]]}\n<!-- end -->", PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
