"""Flows: who samples and who learns, and when. A flow gets reports from the runners and hands them to a course."""

from ray_rl.config.flows import AsynchronousSettings
from ray_rl.config.settings import Settings
from ray_rl.flows.asynchronous import AsynchronousFlow
from ray_rl.flows.flow import Flow
from ray_rl.flows.synchronous import SynchronousFlow


def flow_type(settings: Settings) -> type[Flow]:
    return AsynchronousFlow if isinstance(settings, AsynchronousSettings) else SynchronousFlow
