"""What `compare` returns when it has only a log. Whatever shows an estimate calls it one."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ray_rl.comparison import table
from ray_rl.comparison.estimation.estimate import FEW_STEPS, MOST_UNTRIED, Estimate
from ray_rl.comparison.estimation.log import Log
from ray_rl.comparison.report import Report, pairs_to_list, unknown
from ray_rl.comparison.wording import RETURN, counted, figures, with_bounds
from ray_rl.core.intervals import CONFIDENCE, Interval

if TYPE_CHECKING:
    import pandas as pd

LOGGED = "logged"
_NONE = Interval(math.nan, -math.inf, math.inf)


class Estimates(Report):
    """The result of `compare` [from a log](evaluation.md#estimates-from-a-log). Print it to read it.

    Each is of the sum of an episode's rewards, with no discount, over at most `horizon` steps. The name `logged` stands
    for whatever acted in the log, and its return alone is measured. `strays` has a sentence for each contestant that
    has no estimate. `sources`, `notes` and `page` are as in a `Comparison`.
    """

    def __init__(
        self, log: Log, origin: str, estimates: Mapping[str, Estimate], sources: Mapping[str, str], notes: Sequence[str]
    ) -> None:
        self.horizon = log.horizon
        self.sources = dict(sources)
        self.notes = list(notes)
        self.page: Path | None = None
        self.strays = {name: _why_none(name, each) for name, each in estimates.items() if each.is_withheld}
        self._estimates = {**estimates, LOGGED: Estimate(*log.own_return())}
        self.known = [name for name in self._estimates if name not in self.strays]
        self.basis = f"Estimated from {origin}. No episode was played."
        self._possible = log.possible_returns
        whole = log.from_start
        self._logged = {
            "policy": LOGGED,
            "episode": log.numbers[whole],
            "return": log.returns[whole],
            "length": np.minimum(log.lengths, log.horizon)[whole],
            "finished": log.finished[whole],
        }

    @cached_property
    def estimates(self) -> "pd.DataFrame":
        """A DataFrame with a row for each contestant and one for `logged`.

        It has `policy`, `estimated_return`, `measured_return`, `low`, `high`, and `horizon`. `thin_steps`,
        `untried_episodes` and `disagreement` say [how far it strays](evaluation.md#when-a-policy-strays).
        """
        import pandas as pd

        return pd.DataFrame(self._columns())

    @cached_property
    def episodes(self) -> "pd.DataFrame":
        """The log's own episodes, as a DataFrame: `policy`, `episode`, `return`, `length` and `finished`."""
        import pandas as pd

        return pd.DataFrame(self._logged)

    def mean(self, name: str, metric: str = RETURN) -> Interval:
        """An estimate with its 95% interval, `(mean, low, high)`. For one that strays it is `(nan, -inf, inf)`."""
        estimate = self._estimate(name, metric)
        if estimate.is_withheld:
            return _NONE
        return Interval(*np.clip(estimate.interval(), *self._possible).tolist())

    def difference(self, first: str, second: str, metric: str = RETURN) -> Interval:
        """The estimate of `first` minus that of `second`, with a paired 95% interval: `(mean, low, high)`."""
        one = self._estimate(first, metric)
        other = self._estimate(second, metric)
        return _NONE if one.is_withheld or other.is_withheld else one.minus(other).interval()

    def verdict(self, first: str, second: str, metric: str = RETURN) -> str:
        """A sentence on whether the log favours one of the two, or on why it cannot say."""
        interval = self.difference(first, second, metric)
        if reasons := [self.strays[name] for name in dict.fromkeys([first, second]) if name in self.strays]:
            return f"There is no verdict on {first} and {second}. {' '.join(reasons)}"
        if interval == (0, 0, 0):
            return f"{first} and {second} have the same estimate: nothing in the log tells them apart."
        if interval.mean < 0:
            return self.verdict(second, first)
        if not interval.excludes_zero:
            _, behind, ahead = figures(interval)
            return (
                f"The log shows no clear difference between {first} and {second}: the return of {first} is estimated "
                f"to be anywhere from {behind.removeprefix('-')} lower to {ahead} higher."
            )
        size = with_bounds(interval, f"{CONFIDENCE:.0%} interval ")
        pairs = math.comb(len(self.known), 2)
        gap = self._estimates[first].minus(self._estimates[second])
        if gap.interval(1 - (1 - CONFIDENCE) / pairs).excludes_zero:  # Bonferroni's correction
            return f"{first} is estimated to beat {second} by {size}."
        return f"{first} is estimated to lead {second} by {size}, but among {pairs} pairs such a lead may be chance."

    def to_csv(self, path: str | Path) -> Path:
        """Write `estimates` to a file that is safe in a spreadsheet. An earlier table there is kept beside it."""
        return table.write_table(path, self._columns())

    def listed_pairs(self) -> list[tuple[str, str]]:
        return pairs_to_list({name: self.mean(name).mean for name in self.known})

    def described(self, name: str) -> str:
        if name == LOGGED:
            return "Measured, and not an estimate: what the logged episodes earned"
        return "Estimated" if self.sources[name] == name else f"Estimated for {self.sources[name]}"

    def _heading(self) -> str:
        steps = counted(self.horizon, "step")
        return f"{self.basis}\nReturns over at most {steps}, with no discount, and their {CONFIDENCE:.0%} intervals:"

    def _rows(self) -> list[list[str]]:
        rows = [["policy", "estimated return", "measured return"]]
        for name in self._estimates:
            shown = "none: the log cannot show it" if name in self.strays else with_bounds(self.mean(name))
            rows.append([name, "", shown] if name == LOGGED else [name, shown, ""])
        return rows

    def _verdicts(self) -> list[str]:
        return [self.verdict(first, second) for first, second in self.listed_pairs()] + list(self.strays.values())

    def _columns(self) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = defaultdict(list)
        for name, estimate in self._estimates.items():
            mean, low, high = [math.nan] * 3 if estimate.is_withheld else self.mean(name)
            row = {
                "policy": name,
                "estimated_return": math.nan if name == LOGGED else mean,
                "measured_return": mean if name == LOGGED else math.nan,
                "low": low,
                "high": high,
                "horizon": self.horizon,
                "thin_steps": estimate.thin,
                "untried_episodes": estimate.untried,
                "disagreement": estimate.disagreement,
            }
            for column, value in row.items():
                columns[column].append(value)
        return dict(columns)

    def _estimate(self, name: str, metric: str) -> Estimate:
        if metric != RETURN:
            raise unknown("metric", metric, [RETURN], " Nothing else is estimated from a log.")
        if name not in self._estimates:
            raise unknown("contestant", name, self._estimates)
        return self._estimates[name]


def _why_none(name: str, estimate: Estimate) -> str:
    if not estimate.strays:
        gap, *_ = figures(Interval(estimate.disagreement, 0, estimate.disagreement))
        return (
            f"The log is too sparse where {name} would go for an estimate to mean anything: two ways of working out "
            f"its return differ by {gap}."
        )
    if estimate.untried > MOST_UNTRIED:
        found = f"in {estimate.untried:.0%} of its episodes it would do what no logged step did in a like situation"
    else:
        found = (
            f"in {estimate.thin:.0%} of its steps it would do what fewer than {FEW_STEPS} logged steps did in a like "
            "situation"
        )
    return f"{name} strays too far from the log for an estimate to mean anything: {found}."
