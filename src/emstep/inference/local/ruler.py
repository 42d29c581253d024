"""Finite differences whose steps suit the function, whatever the units of its arguments."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emstep.arrays import Array

NEGLIGIBLE = 0.01  # Of a standard error.
_TRIES = 12


class Reading(NamedTuple):
    """A function's change over one step each way: odd and even parts of it."""

    slope: float
    bend: float  # Positive at a peak. Its root is the step's length in standard errors.

    @property
    def is_level(self) -> bool:
        return abs(self.slope) <= NEGLIGIBLE * math.sqrt(abs(self.bend))


@dataclass(frozen=True)
class Ruler:
    """Measures `height`, a log-likelihood of about this `size`, near `centre`.

    `height` is NaN outside its domain, and its rounding error is `noise`. Entries stay between
    `low` and `high`, and `height` may be far from a parabola once one has moved by its `scales`.
    """

    centre: Array
    height: Callable[[Array], float]
    low: Array
    high: Array
    scales: Array
    size: float
    noise: float

    @cached_property
    def top(self) -> float:
        return self.height(self.centre)

    def read(self, step: Array) -> Reading:
        up, down = self.height(self.centre + step), self.height(self.centre - step)
        return Reading((up - down) / 2, (self.top - up) + (self.top - down))

    def room(self, line: Array) -> tuple[float, float]:
        """Return how many times `line` fits before a bound, forwards and backwards."""
        at = (line != 0).nonzero()[0]
        above, below = self.high[at] - self.centre[at], self.centre[at] - self.low[at]
        gaps = np.where(line[at] > 0, (above, below), (below, above)) / abs(line[at])
        forwards, backwards = np.maximum(gaps, 0).min(1, initial=np.inf)
        return forwards, backwards

    def reach(self, line: Array) -> float:
        at = (line != 0).nonzero()[0]
        return float(min(*self.room(line), (self.scales[at] / abs(line[at])).min(initial=np.inf)))

    def with_reach(self, errors: float) -> "Ruler":
        """Return a ruler that trusts a parabola for this many standard errors along any line."""
        scales = np.full(len(self.centre), np.inf)
        return replace(self, scales=scales, size=min(self.size, errors**2))

    def error_along(self, line: Array, guess: float | None = None) -> float:
        """Return the standard error along `line`, in its own lengths. It is infinite if flat."""
        wanted = math.sqrt(self.noise * self.size)
        longest = self.reach(line) / 2
        length = guess * math.sqrt(wanted) if guess else self._small(line)
        for _ in range(_TRIES):
            length = min(length, longest)
            if math.isnan(bend := abs(self.read(length * line).bend)):
                longest = length / 16
            elif bend > 30 * wanted or (bend < wanted / 30 and length < longest):
                length *= math.sqrt(wanted / max(bend, 1e-6 * wanted))
            else:
                return length / math.sqrt(bend) if bend > 10 * self.noise else math.inf
        return math.inf

    def step_along(self, line: Array, error: float) -> Array:
        """Return the step at which the errors of rounding and of truncation are about equal."""
        if math.isinf(error):
            length = self._small(line)
        else:
            reach = min(self.reach(line) / error, math.sqrt(self.size))
            length = error * min(math.sqrt(reach) * self.noise**0.25, reach / 4)
        return self.exact(length * line)

    def exact(self, step: Array) -> Array:
        """Return the nearest step that floats can take from the centre."""
        return np.asarray((self.centre + step) - self.centre)

    def shortening(self, lengths: Array) -> Array:
        """Return what shortens steps, of these `lengths` in errors, to suit a first derivative."""
        share = 2 * (self.noise / self.size) ** (1 / 3)  # Of the reach, which `step_along` took.
        return np.asarray(np.minimum(share * lengths / math.sqrt(self.noise), 1))

    @property
    def one_sided(self) -> float:
        """The share of such a step that suits a difference taken on one side only."""
        return float(1.5 * (self.noise / self.size) ** (1 / 6))

    def is_peak_along(self, line: Array) -> bool:
        if math.isinf(error := self.error_along(line)):
            return False
        return self.read(self.step_along(line, error)).is_level

    def _small(self, line: Array) -> float:
        """Return a length that is small beside the entries' scales, or else their values."""
        at = (line != 0).nonzero()[0]
        values = np.where(abs(self.centre[at]) < 1e-20, 1, abs(self.centre[at]))
        sizes = np.where(np.isinf(self.scales[at]), values, self.scales[at])
        return float(2e-4 * min(self.reach(line), (sizes / abs(line[at])).min()))
