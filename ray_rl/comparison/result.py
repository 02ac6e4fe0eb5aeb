"""What `compare` returns: every episode's numbers, and the means and differences that follow from them."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from math import comb
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ray_rl.comparison import table, wording
from ray_rl.comparison.report import Report, pairs_to_list, unknown
from ray_rl.comparison.wording import RETURN, Difference, counted, with_bounds
from ray_rl.core.costs import Cost, costs_in_words, excess
from ray_rl.core.fragment import SUCCESS
from ray_rl.core.intervals import CONFIDENCE, Interval, is_rate, mean_interval, paired_difference, unpaired_difference

if TYPE_CHECKING:
    import pandas as pd

_OTHER_NAMES = {"success_rate": SUCCESS}


class Comparison(Report):
    """The result of `compare`. Print it for the means, and for a sentence on whether each difference is real.

    `paired` says whether all the contestants met the same scenarios, and `sources` what each of them was. `notes` are
    sentences on how to read the numbers. `page` is the path of the comparison's page, if it has one. `limits` has
    those of each contestant's costs.
    """

    def __init__(
        self,
        env: str,
        scenarios: Sequence[int | str],
        values: Mapping[str, Mapping[str, np.ndarray]],
        sources: Mapping[str, str],
        *,
        paired: bool,
        notes: Sequence[str] = (),
        limits: Mapping[str, Mapping[str, float]] | None = None,
    ) -> None:
        self.env = env
        self.scenarios = list(scenarios)
        self.values = values  # by contestant and then by metric, with an entry for each scenario
        self.metrics = list(next(iter(values.values())))
        self.sources = dict(sources)
        self.paired = paired
        self.notes = list(notes)
        self.limits = {name: dict((limits or {}).get(name, {})) for name in values}
        self.page: Path | None = None
        columns = self._columns()
        self._rates = {metric for metric in self.metrics if is_rate(columns[metric])}
        if SUCCESS in columns and set(columns[SUCCESS]) <= {0, 1}:  # with several agents it may be a share of them
            self._rates.add(SUCCESS)

    @cached_property
    def episodes(self) -> "pd.DataFrame":
        """A DataFrame with a row for each episode: `policy`, `scenario`, `return`, `length`, and each info metric.

        `scenario` is the seed that `reset` got. If it also got options, it is text that has both.
        """
        import pandas as pd

        return pd.DataFrame(self._columns())

    def mean(self, name: str, metric: str = RETURN) -> Interval:
        """A contestant's mean, with the bounds of its 95% interval: `(mean, low, high)`."""
        metric = self._metric(metric)
        return mean_interval(self._values(name, metric), rate=metric in self._rates)

    def difference(self, first: str, second: str, metric: str = RETURN) -> Interval:
        """The mean of `first` minus that of `second`, with the bounds of its 95% interval: `(mean, low, high)`.

        It is taken scenario by scenario, unless the comparison is not `paired`.
        """
        return self.compared(first, second, metric).interval

    def verdict(self, first: str, second: str, metric: str = RETURN) -> str:
        """A sentence on whether the difference is real, and if it is not, on how large it could be."""
        sentence = wording.verdict(self.compared(first, second, metric))
        over = [name for name in (first, second) if metric == RETURN and not self.keeps_limits(name)]
        return f"{sentence} Of the two, {over[0]} is over a limit." if len(over) == 1 else sentence

    def keeps_limits(self, name: str) -> bool:
        """Whether each of a contestant's mean costs is at most 5% over its limit."""
        return not excess(self._costs(name))

    def to_csv(self, path: str | Path) -> Path:
        """Write `episodes` to a file that is safe in a spreadsheet. An earlier table there is kept beside it."""
        return table.write_table(path, self._columns())

    def compared(self, first: str, second: str, metric: str) -> Difference:
        metric = self._metric(metric)
        both = [self._values(first, metric), self._values(second, metric)]
        paired = self.paired or first == second
        difference = partial(paired_difference if paired else unpaired_difference, *both, rate=metric in self._rates)
        known = ~np.isnan(both)
        pairs = max(comb(len(self.values), 2), 1)
        interval = difference()
        with np.errstate(invalid="ignore"):
            gaps = np.subtract(*both)[known.all(axis=0)]
        return Difference(
            first=first,
            second=second,
            metric=metric,
            interval=interval,
            strict=difference(confidence=1 - (1 - CONFIDENCE) / pairs),  # Bonferroni's correction
            pairs=pairs,
            count=int(known.all(axis=0).sum() if paired else known.sum(axis=1).min()),
            paired=paired,
            steady=np.allclose(gaps, interval.mean, atol=0),
        )

    def listed_pairs(self) -> list[tuple[str, str]]:
        """Those whose difference is shown, each with the higher return first."""
        return pairs_to_list({name: self.mean(name).mean for name in self.values})

    def on_limits(self) -> list[str]:
        """A sentence for each contestant that has any."""
        return [f"{name}: {costs_in_words(self._costs(name))}." for name in self.values if self.limits[name]]

    def _heading(self) -> str:
        played = counted(len(self.scenarios), "episode")
        if len(self.values) > 1:
            played += " each, on the same scenarios" if self.paired else " each, unpaired"
        return f"{self.env}: {played}. Means, with their {CONFIDENCE:.0%} intervals:"

    def _rows(self) -> list[list[str]]:
        rows = [["policy", *self.metrics]]
        for name in self.values:
            rows.append([name, *(with_bounds(self.mean(name, metric)) for metric in self.metrics)])
        return rows

    def _verdicts(self) -> list[str]:
        return self.on_limits() + [self.verdict(first, second) for first, second in self.listed_pairs()]

    def _costs(self, name: str) -> dict[str, Cost]:
        self._values(name, RETURN)  # which refuses an unknown name
        costs = {}
        for key, limit in self.limits[name].items():
            mean, low, high = self.mean(name, key)
            costs[key] = Cost(limit=limit, value=mean, low=low, high=high)
        return costs

    def _columns(self) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {
            "policy": [name for name in self.values for _ in self.scenarios],
            "scenario": self.scenarios * len(self.values),
        }
        for metric in self.metrics:
            columns[metric] = np.concatenate([own[metric] for own in self.values.values()]).tolist()
        return columns

    def _metric(self, given: str) -> str:
        metric = given if given in self.metrics else _OTHER_NAMES.get(given, given)
        if metric not in self.metrics:
            raise unknown("metric", given, self.metrics, " To measure a key of `info`, name it in info_metrics.")
        return metric

    def _values(self, name: str, metric: str) -> np.ndarray:
        if name not in self.values:
            raise unknown("contestant", name, self.values)
        return self.values[name][metric]
