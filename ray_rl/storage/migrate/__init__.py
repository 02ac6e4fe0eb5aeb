"""Upgrading what earlier formats stored, as it is read. No other code knows of them, and nothing is rewritten on disk.

A document goes through a step for each later format, and comes out with every value written out that its release left
to a default. So the steps' tables state what was, and must not follow a default that changes.
"""

from ray_rl.storage.migrate import to_format_4, to_format_5
from ray_rl.storage.migrate.documents import MALFORMED, Document, ReadBeside
from ray_rl.storage.migrate.to_format_4 import replay_rows, results_on
from ray_rl.storage.migrate.to_format_5 import former_defaults
from ray_rl.storage.schemas import Manifest

__all__ = ["FORMAT", "MALFORMED", "former_defaults", "replay_rows", "results_on", "upgraded"]

FORMAT = 5  # of checkpoints and run folders


def upgraded(document: Document, version: int, schema: type, read_beside: ReadBeside) -> Document:
    """A document of an earlier format, in the current one."""

    def checkpoint_beside(name: str) -> Document:
        manifest = read_beside(f"checkpoints/{name}/checkpoint.json")
        return _in_format_4(manifest, manifest["format"], Manifest, read_beside)

    return to_format_5.upgraded(_in_format_4(document, version, schema, read_beside), schema, checkpoint_beside)


def _in_format_4(document: Document, version: int, schema: type, read_beside: ReadBeside) -> Document:
    return to_format_4.upgraded(document, schema, read_beside) if version < 4 else document
