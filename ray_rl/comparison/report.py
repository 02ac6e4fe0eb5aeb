"""What the results of playing and of estimating share: how they are printed, and which differences they list."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from html import escape
from itertools import combinations
from pathlib import Path

from ray_rl.core.errors import ConfigError, suggestion

_MOST_FOR_ALL_PAIRS = 4  # contestants. With more, only the leader's differences are listed


class Report(ABC):
    sources: dict[str, str]
    notes: list[str]
    page: Path | None

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        paragraphs = [[self._heading()], lines, self._verdicts(), self._footnotes()]
        return "\n\n".join("\n".join(paragraph) for paragraph in paragraphs if paragraph)

    def _repr_html_(self) -> str:
        headings, *rows = self._rows()
        cells = ["".join(f"<th>{escape(heading)}</th>" for heading in headings)]
        cells += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows]
        parts = [f"<p>{escape(self._heading())}</p>", "<table>", *(f"<tr>{row}</tr>" for row in cells), "</table>"]
        parts += [f"<p><b>{escape(verdict)}</b></p>" for verdict in self._verdicts()]
        parts += [f"<p>{escape(note)}</p>" for note in self._footnotes()]
        return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])  # a name may have a $ in it

    @abstractmethod
    def _heading(self) -> str: ...

    @abstractmethod
    def _rows(self) -> list[list[str]]:
        """The table's headings, and then its rows."""

    @abstractmethod
    def _verdicts(self) -> list[str]: ...

    def _footnotes(self) -> list[str]:
        lines = [f"{name}: {source}" for name, source in self.sources.items() if source != name]
        lines += self.notes
        if self.page:
            lines.append(f"Page: {self.page}")
        return lines


def pairs_to_list(means: Mapping[str, float]) -> list[tuple[str, str]]:
    """Each has the higher mean first."""
    ranked = sorted(means, key=lambda name: -means[name])
    if len(ranked) <= _MOST_FOR_ALL_PAIRS:
        return list(combinations(ranked, 2))
    return [(ranked[0], other) for other in ranked[1:]]


def unknown(kind: str, name: str, known: Collection[str], advice: str = "") -> ConfigError:
    hint = suggestion(str(name), known) or advice
    return ConfigError(f"this comparison has no {kind} {name!r}, only {list(known)}.{hint}")
