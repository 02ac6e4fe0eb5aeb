"""Flows: who samples and who learns, and when. A flow gets reports from the runners and hands them to a course."""

from ray_rl.config.settings import Settings
from ray_rl.config.training import AsynchronousSettings
from ray_rl.training.loops.asynchronous import AsynchronousLoop
from ray_rl.training.loops.base import TrainingLoop
from ray_rl.training.loops.synchronous import SynchronousLoop


def flow_type(settings: Settings) -> type[TrainingLoop]:
    return AsynchronousLoop if isinstance(settings, AsynchronousSettings) else SynchronousLoop
