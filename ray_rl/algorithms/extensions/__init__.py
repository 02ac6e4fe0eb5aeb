"""The extensions that a setting switches on. Each is one file, and uses only what `Extension` offers to anyone."""

from ray_rl.algorithms.base import Algorithm, Extension
from ray_rl.algorithms.extensions.constraints import limits_for
from ray_rl.algorithms.extensions.curiosity import Curiosity
from ray_rl.algorithms.extensions.hindsight import Hindsight
from ray_rl.config.curiosity import CuriositySettings
from ray_rl.config.hindsight import HindsightSettings


def extensions_of(algorithm: Algorithm) -> list[Extension]:
    """Those that its settings ask for, and then those that it lists itself."""
    extensions: list[Extension] = []
    if isinstance(getattr(algorithm.settings, "hindsight", None), HindsightSettings):
        extensions.append(Hindsight(algorithm.settings))
    extensions += limits_for(algorithm)
    if isinstance(algorithm.settings.curiosity, CuriositySettings):
        extensions.append(Curiosity(algorithm.settings))
    return [*extensions, *algorithm.extensions()]
