"""A stored policy, for `load_policy`, export, evaluation and fine-tuning."""

from collections.abc import Mapping
from typing import Any

from ray_rl.core.errors import ConfigError
from ray_rl.modules.module_spec import MODULE_SETTINGS, ModuleSpec
from ray_rl.resolver.settings import resolve
from ray_rl.resolver.trust import Trust
from ray_rl.storage.checkpoint import PolicyState


def stored_module_spec(state: PolicyState, changes: Mapping[str, Any], *, trust_code: bool) -> ModuleSpec:
    """A checkpoint holds no code, so `changes` gives again any parts of the model that were the user's."""
    if others := changes.keys() - MODULE_SETTINGS:
        raise ConfigError(f"a stored policy takes {', '.join(MODULE_SETTINGS)} as settings, not {min(others)!r}.")
    as_stored = {name: state.module_spec["settings"][name] for name in MODULE_SETTINGS}
    module_spec = ModuleSpec.from_json(state.module_spec, resolve(as_stored, changes, Trust.NOTHING.or_all(trust_code)))
    module_spec.require_the_window_of(state.module_spec)
    return module_spec
