"""The presets of `env_wrappers`."""

from pkgutil import resolve_name

from ci.reference.markdown import Blocks, shown, table
from ci.reference.source import docstring, parameters
from ray_rl.envs.wrappers import PRESETS


def page() -> Blocks:
    yield "# Wrapper presets"
    yield (
        "These names can be items of [`env_wrappers`](../envs.md#wrappers). None of them takes a vector env. "
        "`frame_stack`, `previous_steps`, `flatten` and `rllib_connector` also work for each agent of a multi-agent "
        "env, and must then come after any other wrapper."
    )
    for name, reference in PRESETS.items():
        wrapper = resolve_name(reference)
        _env, *keywords = parameters(wrapper)
        yield f"## `{name}`"
        yield docstring(wrapper)
        rows = [
            (f"`{each.name}`", "Required" if each.default is each.empty else shown(each.default)) for each in keywords
        ]
        if rows:
            yield table(["Keyword", "Default"], rows)
