"""Each algorithm's settings and results."""

from collections import defaultdict
from collections.abc import Mapping

from ci.reference.markdown import Blocks, listed, table
from ci.reference.settings import rows, settings_table
from ray_rl import Algorithm
from ray_rl.algorithms import ALGORITHMS
from ray_rl.config.needs import needs_of
from ray_rl.config.settings import Settings


def page() -> Blocks:
    yield "# Algorithms' settings"
    yield (
        "Each algorithm has the [common settings](settings.md), and those below. Where a table repeats a setting, it "
        "gives that algorithm's own default. [The guide](../algorithms.md) helps you choose an algorithm. A "
        "setting is refused without [what it needs](../settings.md#settings-that-need-another)."
    )
    yield " · ".join(_link(name) for name in ALGORITHMS)
    earlier: dict[str, type[Algorithm]] = {}
    for name, algorithm in ALGORITHMS.items():
        yield f"## {name}"
        yield from _settings(algorithm, earlier)
        yield f"Its [results](results.md#learners) include {listed([*algorithm.reports, *algorithm.scheduled])}."
        earlier[name] = algorithm


def _settings(algorithm: type[Algorithm], earlier: Mapping[str, type[Algorithm]]) -> Blocks:
    """One that extends an earlier algorithm's settings lists only what it adds or changes."""
    schema = algorithm.settings_type
    parents = [name for name, other in earlier.items() if issubclass(schema, other.settings_type)]
    if not parents:
        yield settings_table(rows(schema, beyond=Settings))
        yield from _further_needs(schema, Settings)
        return
    parent = parents[-1]
    if own := rows(schema, beyond=earlier[parent].settings_type):
        yield f"It has the settings of {_link(parent)}, with these additions and changes:"
        yield settings_table(own)
    else:
        yield f"It has the settings of {_link(parent)}."
    yield from _further_needs(schema, earlier[parent].settings_type)


def _further_needs(schema: type[Settings], parent: type[Settings]) -> Blocks:
    """What inherited settings need under this algorithm, and did not under its parent."""
    by_need = defaultdict(list)
    for name, field in parent.model_fields.items():
        for need in needs_of(schema, name):
            if need not in needs_of(parent, name):
                by_need[need.what, need.hint].append(field.alias or name)
    if by_need:
        cells = [(listed(names), what, hint) for (what, hint), names in by_need.items()]
        yield table(["Inherited settings", "Are refused without", "Note"], cells)


def _link(name: str) -> str:
    return f"[{name}](#{name.lower()})"
