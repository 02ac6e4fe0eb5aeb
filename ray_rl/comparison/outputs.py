"""What the table and the page share: both go to a place that the caller names."""

from collections.abc import Iterator
from contextlib import contextmanager

from ray_rl.core.errors import ConfigError


@contextmanager
def writing_output(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot write {what}: {error.strerror} ({error.filename}). Name another place.") from None
