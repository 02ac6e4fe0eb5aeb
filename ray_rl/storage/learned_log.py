"""The log that a checkpoint's run learned from."""

from dataclasses import dataclass
from typing import Any, Self

from ray_rl.storage.checkpoint import Checkpoint


@dataclass(frozen=True)
class LearnedLog:
    location: str
    fingerprint: str | None
    columns: dict[str, Any]  # the `input_columns` that were named
    validation_fraction: float
    validation_shuffled: int | str

    @classmethod
    def of(cls, saved: Checkpoint) -> Self | None:
        settings = saved.settings
        if not settings.get("input"):
            return None
        columns = settings.get("input_columns") or {}
        return cls(
            location=str(settings["input"]),
            fingerprint=saved.dataset,
            columns={role: names for role, names in columns.items() if names is not None},
            validation_fraction=settings.get("validation_fraction", 0.0),
            validation_shuffled=settings.get("validation_shuffled", 0),
        )
