"""Small moves from a maximum, one along each coordinate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.engine.problem import Problem
from emstep.inference.local.lines import Lines
from emstep.trees import flatten, unflatten

_UNSEEN = 1e-8  # Of the complete data's information.


@dataclass(frozen=True)
class Probe:
    """It holds no data, so it can go to wherever the data is.

    Attributes:
        moves: Of the flat `params`, one for each of the p coordinates.
        shares: (p,), each move's length in its coordinate.
        blend: A move by up to a whole unit of every coordinate at once.
        sizes: (p,), each coordinate's unit in standard errors, were the data complete.
        terms: The entries of each term, and its chart's `slopes`.
    """

    params: Any
    moves: Lines
    shares: Array
    blend: Array
    sizes: Array
    terms: Sequence[tuple[slice, Callable[[Array, Any], Array]]]

    def __len__(self) -> int:
        return len(self.moves)

    def moved(self, coordinate: int) -> Any:
        return unflatten(self._centre + self.moves[coordinate], self.params)

    def slopes(self, stats: Any) -> Array:
        """Return the gradient of Q, given the statistics of an E-step at `params`."""
        return self._slopes(self._centre, stats)

    def slope_changes(self, problem: Problem, coordinates: Sequence[int]) -> Array:
        """Return (coordinates, p): how the E-step changes that gradient along each of them."""
        here = self._slopes_after(problem, 0.0)
        changes = np.empty((len(coordinates), len(self)))
        for row, at in zip(changes, coordinates, strict=True):
            row[:] = (self._slopes_after(problem, self.moves[at]) - here) / self.shares[at]
        return changes

    def is_idle(self, problem: Problem) -> bool:
        """Say whether all those changes are 0, as they are for data of which nothing is hidden."""
        if not np.isfinite((point := problem.evaluate(self._after(self.blend))).objective):
            return False
        change = self._slopes(self._centre + self.blend, point.stats)
        change -= self._slopes_after(problem, 0.0)
        return bool((abs(change) <= _UNSEEN * self.sizes**2).all())

    @cached_property
    def _centre(self) -> Array:
        return flatten(self.params, self.params)

    def _after(self, move: Array | float) -> Any:
        return unflatten(self._centre + move, self.params)

    def _slopes(self, values: Array, stats: Any) -> Array:
        return np.concatenate([slopes(values[entries], stats) for entries, slopes in self.terms])

    def _slopes_after(self, problem: Problem, move: Array | float) -> Array:
        if not np.isfinite((point := problem.evaluate(self._after(move))).objective):
            raise ValueError(
                "The log-likelihood is not finite beside the fit, so it has no errors."
            )
        return self._slopes(self._centre + move, point.stats)
