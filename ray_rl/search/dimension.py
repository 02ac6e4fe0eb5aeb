"""One setting that is searched, and how Optuna is asked for its value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

Params = Mapping[str, Any]  # what Optuna chose for a trial, under its own names


@dataclass(frozen=True)
class Dimension:
    """With `values`, Optuna chooses a place among them, since it can hold only numbers and text.

    One that is `optional` may also be left out. That is a choice of its own, because no number stands for a default
    that adapts.
    """

    name: str
    distribution: FloatDistribution | IntDistribution | CategoricalDistribution
    values: Sequence[Any] = ()
    optional: bool = False

    @property
    def switch(self) -> str:
        return f"{self.name} is set"

    @property
    def size(self) -> float:
        """How many ways there are to choose. A range counts as endless."""
        return len(self.values) + self.optional if self.values else math.inf

    def suggest(self, trial: optuna.Trial) -> None:
        if self.optional and not trial.suggest_categorical(self.switch, [False, True]):
            return
        match self.distribution:
            case FloatDistribution(low=low, high=high, step=step, log=log):
                trial.suggest_float(self.name, low, high, step=step, log=log)
            case IntDistribution(low=low, high=high, step=step, log=log):
                trial.suggest_int(self.name, low, high, step=step, log=log)
            case CategoricalDistribution(choices=choices):
                trial.suggest_categorical(self.name, choices)

    def value(self, param: Any) -> Any:
        """A real number is rounded, so that it reads well in a file."""
        if self.values:
            return self.values[param]
        if isinstance(self.distribution, FloatDistribution):
            return min(max(float(f"{param:.5g}"), self.distribution.low), self.distribution.high)
        return param

    def extremes(self) -> Sequence[Any]:
        """The params that stand for all others when settings are checked: every choice, or the ends of a range."""
        if isinstance(self.distribution, CategoricalDistribution):
            return self.distribution.choices
        return [self.distribution.low, self.distribution.high]
