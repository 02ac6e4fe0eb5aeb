"""Recorded episodes: Minari's datasets, tables in CSV or Parquet files, and a served policy's log."""

from typing import Any

from ray_rl.config.inputs import InputColumns
from ray_rl.config.needs import no_effect
from ray_rl.storage.datasets import minari_format
from ray_rl.storage.datasets.base import Dataset, RecordedEpisode
from ray_rl.storage.datasets.minari_format import DatasetWriter
from ray_rl.storage.datasets.split import Split

__all__ = ["Dataset", "DatasetWriter", "RecordedEpisode", "Split", "open_dataset"]


def open_dataset(
    name: str,
    columns: InputColumns | None = None,
    spaces: tuple[Any, Any] = (None, None),
    *,
    needs_outcomes: bool = True,
) -> Dataset:
    """A table is read into `spaces`, and any that is None is inferred. The other formats have spaces of their own.

    Without `needs_outcomes`, as for cloning, a table may lack a step's reward and the observation that followed it.
    """
    columns = columns or InputColumns()
    if not minari_format.is_in(name):
        from ray_rl.storage.datasets.tables import open_table  # pyarrow and pandas are slow to import

        if table := open_table(name, columns, spaces, needs_outcomes=needs_outcomes):
            return table
    dataset = minari_format.MinariDataset(name)
    if columns.named:
        raise no_effect("input_columns", f"{name} is a Minari dataset, and not a table")
    return dataset
