"""The base of the wrappers for other libraries' modules."""

from ray_rl.backends import NativePart
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.parts.rl_module import RLModule


class ForeignModule(RLModule):
    """It gets observations as the env gave them: nothing is one-hot, and images are unscaled."""

    def __init__(self, module_spec: ModuleSpec) -> None:
        super().__init__(module_spec.observation_space, module_spec.action_space, module_spec.actions.dist_size)
        self.natives: dict[str, NativePart] = {}
