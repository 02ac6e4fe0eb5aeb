"""The feedback rule that sets a Lagrange multiplier from the measured costs of episodes (Stooke et al. 2020)."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean

import numpy as np

from ray_rl.core import Tree, tree

_PROPORTIONAL_GAIN = 1.0
_INTEGRAL_GAIN = 0.25
_LARGEST_STEP = 2.0  # upwards, on the logarithmic scale
_KNEE = 0.3  # as a share of the par
_CEILING = 20.0  # likewise
_PAR_PACE = 0.3  # beside that of the cost's running mean

_NEAR = 0.1  # an error within this is on neither side of the limit
_CLEAR = 1.5  # and so is one within this many standard errors
_AFTER_A_SWING = 0.5  # what is left of the gain
_LOWEST_GAIN = 0.03
_RECOVERY = 0.05  # of the gain's logarithm, in each step that finds the cost on the same side

_NOISELESS_PRECISION = 0.2  # the standard error, as a share of the cost's size, of a mean that counts in full
_EXPLORING_PRECISION = 0.1
_MOST_EPISODES = 128  # this many always count in full
_CHANGES_TO_FORGET = 32  # a spread, by a factor of e

_EPISODES_TO_FORGET = 1024  # a tally, likewise
_RARE = 2.0  # the deviation over the mean of an accident in one episode of five
_MOST_URGENCY = 16.0


@dataclass(frozen=True)
class Spread:
    """How much episodes' costs vary. It is taken from each to the next, which leaves a policy's progress out."""

    count: float = 0.0
    last: float = 0.0
    remembered: float = 0.0  # the pairs of episodes that `deviation` stands for
    deviation: float = 0.0

    def including(self, costs: Sequence[float], haste: float) -> "Spread":
        """Without `haste`, only changes make it forget, so the time between rare costs does not pass for calm."""
        differences = np.diff([self.last, *costs] if self.count else costs)
        earlier = self.remembered * (1 - haste) ** 2 * math.exp(-np.count_nonzero(differences) / _CHANGES_TO_FORGET)
        remembered = earlier + len(differences)
        squares = earlier * self.deviation**2 + float(np.sum(differences**2)) / 2
        deviation = math.sqrt(squares / max(remembered, 1))
        return Spread(count=self.count + len(costs), last=costs[-1], remembered=remembered, deviation=deviation)

    def weight(self, count: int, standard_error: float) -> float:
        """This many episodes, as a share of those whose mean would have this standard error. It is at most 1."""
        needed = (self.deviation / standard_error) ** 2 if standard_error else 0.0
        return count / max(min(needed, _MOST_EPISODES), count)


@dataclass(frozen=True)
class Tally:
    """The costs of many recent episodes, since a rare cost's level shows in nothing less."""

    episodes: float = 0.0
    mean: float = 0.0

    def including(self, costs: Sequence[float]) -> "Tally":
        episodes = self.episodes * math.exp(-len(costs) / _EPISODES_TO_FORGET) + len(costs)
        return Tally(episodes=episodes, mean=self.mean + len(costs) / episodes * (fmean(costs) - self.mean))

    def urgency(self, limit: float, deviation: float) -> float:
        """How many times a rare cost's next episodes count: its distance from the limit over chance's, squared."""
        if deviation <= _RARE * abs(self.mean):
            return 1.0
        evidence = self.episodes * ((self.mean - limit) / deviation / _CLEAR) ** 2
        return min(max(evidence, 1.0), _MOST_URGENCY)


@dataclass(frozen=True)
class Controller:
    """One multiplier's rule, and what it remembers. Nothing in it depends on the cost's units.

    With `e` the cost's excess over the limit, as a share of their size, and `u(x) = log(x + knee)`:

        u(integral) += Ki gain weight e
        u(multiplier) = u(integral) + Kp gain e

    Costs fall by factors as their price rises by factors, hence the logarithm. Below the knee it is a straight line,
    which lets the multiplier reach 0. The knee and a ceiling are shares of the `par`, the price at which the cost moves
    the policy as much as the reward does. Above the ceiling the policy would hear only the cost anyway, and an integral
    that went on rising would take long to come back.

    The integral follows noiseless episodes alone, so it is their cost that ends at the limit. They are few, and their
    running mean lags. So the proportional term adds how far the many exploring episodes have moved during that lag,
    which takes the place of a derivative term.

    How sharply a policy answers to its price differs from task to task by more than any one gain can bear. So the gain
    falls each time that the cost swings across the limit, and recovers while it stays on one side (as in Kesten 1958).

    A rare cost's episodes each count for so little that the integral would take millions of steps to get anywhere. So
    they count for more while their `tally` shows beyond chance that the limit is being missed.
    """

    cost: float = 0.0  # the running mean of the noiseless episodes' sums
    exploring: float = 0.0  # that of the others, which are many, so it lags less
    exploring_then: float = 0.0  # the same, with the lag of `cost`
    par: float = 0.0
    integral: float = 0.0
    gain: float = 1.0
    side: float = 0.0  # 1 if the cost was last well above the limit, and -1 if well below it while it had a price
    exploring_spread: Spread = Spread()
    noiseless_spread: Spread = Spread()
    tally: Tally = Tally()  # of the noiseless episodes

    @classmethod
    def from_arrays(cls, arrays: Tree) -> "Controller":
        numbers = tree.apply(lambda array: float(array[0]), arrays)
        for name in ("exploring_spread", "noiseless_spread"):
            numbers[name] = Spread(**numbers[name])
        numbers["tally"] = Tally(**numbers["tally"])
        return cls(**numbers)

    def to_arrays(self) -> Tree:
        return tree.apply(np.atleast_1d, asdict(self))

    def multiplier(self, limit: float) -> float:
        size = self._size(limit)
        moved = self.exploring - self.exploring_then
        if moved and size:  # where noise is most of the cost, most of that move is no concern of the noiseless policy's
            moved *= size / self._exploring_size(limit)
        latest = self.cost + moved
        return self._moved(_PROPORTIONAL_GAIN * self.gain * self._error(latest, limit))

    def after_exploring(self, costs: Sequence[float], limit: float, pace: float) -> "Controller":
        """Given more such episodes' sums. `pace` is the share of the policy's time to respond that they stand for.

        They count for less if that is small, or if they are too few for how much they vary.
        """
        haste = self._haste(limit, pace)
        spread = self.exploring_spread.including(costs, haste)
        weight = min(pace, self.exploring_spread.weight(len(costs), _EXPLORING_PRECISION * self._exploring_size(limit)))
        share = max(weight, haste, len(costs) / spread.count)
        exploring = self.exploring + share * (fmean(costs) - self.exploring)
        then = self.exploring_then if self.exploring_spread.count else exploring
        return replace(self, exploring=exploring, exploring_then=then, exploring_spread=spread)

    def after_noiseless(self, costs: Sequence[float], limit: float, pace: float, par: float) -> "Controller":
        """The same for noiseless episodes, which also move the integral. `par` is its latest measurement."""
        mean = fmean(costs)
        haste = self._haste(limit, pace)
        spread = self.noiseless_spread.including(costs, haste)
        weight = min(pace, self.noiseless_spread.weight(len(costs), _NOISELESS_PRECISION * self._size(limit)))
        share = max(weight, haste, len(costs) / spread.count)
        measured = replace(
            self,
            cost=self.cost + share * (mean - self.cost),
            exploring_then=self.exploring_then + share * (self.exploring - self.exploring_then),
            par=self.par * (par / self.par) ** (_PAR_PACE * share) if self.par else par,
            noiseless_spread=spread,
        )
        standard_error = spread.deviation * math.sqrt(share / (2 - share) / len(costs))
        measured = measured._with_gain(limit, pace, standard_error)
        # Against a size that they have raised themselves, rare and large costs would count for too little.
        error = (self if self.noiseless_spread.count and self._size(limit) else measured)._error(mean, limit)
        urgency = self.tally.urgency(limit, self.noiseless_spread.deviation)
        step = _INTEGRAL_GAIN * measured.gain * min(urgency * weight, pace, 1.0) * error
        return replace(measured, integral=measured._moved(step), tally=self.tally.including(costs))

    def _haste(self, limit: float, pace: float) -> float:
        """The least share of the past to forget. A new policy's costs may be far too high, and soon mean nothing."""
        if self.cost <= limit:
            return 0.0
        return min(pace, 1.0) * (self.cost - limit) / (abs(self.cost) + abs(limit))

    def _with_gain(self, limit: float, pace: float, standard_error: float) -> "Controller":
        excess = self.cost - limit
        if abs(excess) <= max(_NEAR * self._size(limit), _CLEAR * standard_error):
            return self
        side = math.copysign(1.0, excess)
        if side == -self.side:
            return replace(self, side=side, gain=max(_AFTER_A_SWING * self.gain, _LOWEST_GAIN))
        has_price = side > 0 or self.integral > 0
        gain = min(self.gain * math.exp(_RECOVERY * min(pace, 1.0)), 1.0)
        return replace(self, side=side if has_price else 0.0, gain=gain)

    def _size(self, limit: float) -> float:
        """What an excess is measured against. Near a limit of 0, only the spread can say what is large."""
        return max(abs(self.cost) + abs(limit), self.noiseless_spread.deviation) / 2

    def _exploring_size(self, limit: float) -> float:
        return max(self._size(limit), (abs(self.exploring) + abs(limit)) / 2)

    def _error(self, cost: float, limit: float) -> float:
        size = self._size(limit)
        return (cost - limit) / size if size else 0.0

    def _moved(self, step: float) -> float:
        """The multiplier that is this far above the integral, on the logarithmic scale."""
        knee = _KNEE * self.par
        moved = (self.integral + knee) * math.exp(min(step, _LARGEST_STEP)) - knee
        return min(max(moved, 0.0), _CEILING * self.par)
