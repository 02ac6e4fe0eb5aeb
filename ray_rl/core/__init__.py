"""What every other package may use: errors, array trees, seeds, timers, an actor's heartbeat, and the typed data that
goes round the training loop, which is offered here.
"""

from ray_rl.core.batch import Batch
from ray_rl.core.fragment import Episode, Fragment
from ray_rl.core.result import EnvRunnerResult, EvaluationResult, Metrics, Result, VideoResult
from ray_rl.core.tree import Tree
from ray_rl.core.weights import Weights

__all__ = [
    "Batch",
    "EnvRunnerResult",
    "Episode",
    "EvaluationResult",
    "Fragment",
    "Metrics",
    "Result",
    "Tree",
    "VideoResult",
    "Weights",
]
