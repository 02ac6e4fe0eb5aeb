"""Tables as datasets.

Files are read a batch at a time (`files`, `delimited`). Their `columns` get roles, and their `cells` become rows of
plain numbers (`members`, `table`, or `log` for a served policy's). `grouping` brings each episode's rows together,
`episodes` puts them in order and checks them, and `dataset` keeps them in a scratch file.
"""

from typing import Any

from ray_rl.config.inputs import InputColumns
from ray_rl.config.needs import no_effect
from ray_rl.storage.datasets.tables.dataset import TableDataset
from ray_rl.storage.datasets.tables.files import find_files
from ray_rl.storage.datasets.tables.log import Log, is_log
from ray_rl.storage.datasets.tables.table import Table


def open_table(
    name: str, columns: InputColumns, spaces: tuple[Any, Any], *, needs_outcomes: bool
) -> TableDataset | None:
    """None if there are no tables by this name on this machine."""
    location, files = find_files(name)
    if not files:
        return None
    if not is_log(files[0]):
        return TableDataset(name, location, Table(files, columns, spaces, needs_outcomes=needs_outcomes))
    if columns.named:
        raise no_effect("input_columns", f"{files[0].name} is from a served policy's log, which is read as it is")
    return TableDataset(name, location, Log(files, needs_outcomes=needs_outcomes))
