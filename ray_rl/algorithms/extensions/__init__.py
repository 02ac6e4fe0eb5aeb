"""The extensions that a setting switches on. Each is one file, and uses only what `Extension` offers to anyone."""

from ray_rl.algorithms.base import Algorithm, Extension


def extensions_of(algorithm: Algorithm) -> list[Extension]:
    """Those that its settings ask for, and then those that it lists itself."""
    extensions: list[Extension] = []
    return [*extensions, *algorithm.extensions()]
