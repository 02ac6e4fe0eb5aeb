"""What each stored JSON file holds, in the current format. `migrate` brings older files to it.

Settings are only checked for the shape that reading them relies on. Their values are checked when they are used.
"""

from ray_rl.storage.schemas.checkpoints import (
    ChunkEntry,
    Confirmation,
    LearnerRecord,
    Manifest,
    Measured,
    NoiseRecord,
    PolicyEntry,
    RewardScaleRecord,
    Score,
    untrained_record,
)
from ray_rl.storage.schemas.common import StoredSettings, problem_in
from ray_rl.storage.schemas.runs import LoggerFile, Numbered, Origin, ResultLine, RunFile, StatusFile, SummaryFile

__all__ = [
    "ChunkEntry",
    "Confirmation",
    "LearnerRecord",
    "LoggerFile",
    "Manifest",
    "Measured",
    "NoiseRecord",
    "Numbered",
    "Origin",
    "PolicyEntry",
    "ResultLine",
    "RewardScaleRecord",
    "RunFile",
    "Score",
    "StatusFile",
    "StoredSettings",
    "SummaryFile",
    "problem_in",
    "untrained_record",
]
