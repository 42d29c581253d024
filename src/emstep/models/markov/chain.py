"""A Markov chain's parameters, and its filter and smoother over tiles of steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.families.part import Params
from emstep.families.proportions import Proportions
from emstep.kernels import markov
from emstep.models.rows import Rows

_LEAST = 1e10 * markov.LEAST_PLAIN


class Chances(Proportions):
    """The initial distribution, or with `shape` (k,) the transitions. A zero rules paths out."""

    def prepare(self, params: Params) -> Array:
        return np.where(params[self.key] > 0, super().prepare(params), -np.inf)

    def m_step(self, stats: Array, params: Params) -> Params:
        """Keep what was possible possible, since EM could never undo an underflow to zero."""
        least = _LEAST * (params[self.key] > 0)
        return {self.key: np.maximum(super().m_step(stats, params)[self.key], least)}

    def describe(self, index: tuple[int, ...]) -> str:
        return f"to state {index[0]}" if index else ""

    def reorder(self, params: Params, order: Array) -> Params:
        return {self.key: params[self.key][np.ix_(order, order) if self.shape else order]}


class Tile(NamedTuple):
    """Steps from `first` on. Its outer sequences may reach into the neighbouring tiles."""

    rows: Rows
    first: int
    bounds: Array
    weights: Array  # Of its sequences.

    @property
    def steps(self) -> slice:
        return slice(self.first, self.first + self.rows.n_rows)


def stretches(rows: Rows, size: int) -> Iterator[list[Tile]]:
    """Cut sequences into tiles of about `size` steps, in lists that sequences link up."""
    offset = 0
    for piece in rows.pieces(size):
        n, bounds, weights = piece.n_rows, bounds_of(piece), piece.unit_weights()
        count = 1 if n < 2 * size else n // size
        tiles = []
        cuts = [n * i // count for i in range(count + 1)]
        lows, highs = bounds.searchsorted(cuts, "right") - 1, bounds.searchsorted(cuts[1:])
        for (first, last), low, high in zip(pairwise(cuts), lows, highs, strict=False):
            own = bounds[low : high + 1] - first
            own[0], own[-1] = 0, last - first
            steps = Rows(tuple([block[first:last] for block in piece.blocks]))
            tiles.append(Tile(steps, offset + first, own, weights[low:high]))
            if bounds[high] == last:
                yield tiles
                tiles = []
        offset += n


def bounds_of(rows: Rows) -> Array:
    assert rows.bounds is not None
    return rows.bounds


@dataclass(slots=True)
class Filter:
    """What `markov.forward` leaves for a tile."""

    filtered: Array
    ahead: Array
    logs: Array
    log_scales: Array
    log_exit: Array

    def log_likelihood(self, tile: Tile) -> float:
        return float(np.add.reduceat(self.log_scales, tile.bounds[:-1]) @ tile.weights)

    def scores(self) -> Array:
        """Return the log density of each step, given the earlier steps of its sequence."""
        return np.asarray(self.log_scales + np.diff(np.log(self.filtered.sum(1)), prepend=0))

    def probabilities(self) -> Array:
        """Return the (steps, k) probabilities of the states, given the steps so far."""
        filtered = self.filtered[:, : len(self.log_exit)]
        return np.asarray(filtered / filtered.sum(1, keepdims=True))


class Chain:
    """The logarithms of a chain's parameters, laid out for the kernels."""

    def __init__(self, log_initial: Array, log_transition: Array, keep_logs: bool = False) -> None:
        self.k = k = len(log_initial)
        self.log_initial, self.log_into = log_initial, log_transition.T.copy()
        transition = np.exp(log_transition)
        self.is_sparse = bool(keep_logs or transition.min() < markov.LEAST_PLAIN)
        even = k + k % 2
        both = markov.padded(2 * even, k)
        both[:] = 0
        self._transition, self._reverse = both[:even], both[even:]
        self._transition[:k, :k], self._reverse[:k, :k] = transition, transition.T

    def filter(
        self, table: Array, bounds: Array, log_entry: Array, log_initial: Array | None = None
    ) -> Filter:
        n = table.shape[1]
        both = markov.padded(2 * n, self.k)
        out = both[:n], both[n:], np.empty((n * self.is_sparse, self.k)), np.empty(n)
        log_initial = self.log_initial if log_initial is None else log_initial
        chain = log_initial, self._transition, self.log_into, self.is_sparse
        return Filter(*out, markov.forward(table, bounds, log_entry, *chain, *out))

    def common_exit(self, table: Array) -> Array | None:
        """Filter some steps from each state in turn. Return the outcome, if all agree to rounding.

        Any other past gives a mixture of those k outcomes, and so agrees too.
        """
        k, n = table.shape
        runs = np.empty((k, k, n + 1))
        runs[:, :, 1:], runs[:, :, 0] = table[:, None], np.where(np.eye(k), 0, -np.inf)
        bounds = np.arange(k + 1) * (n + 1)
        seen = self.filter(runs.reshape(k, -1), bounds, np.zeros(k), np.zeros(k))
        exits = seen.ahead[n :: n + 1, :k]
        return seen.log_exit if abs(exits / exits[-1] - 1).max() < 1e-14 else None

    def smooth(self, seen: Filter, tile: Tile, later: Array, resp: Array) -> Array:
        """Fill `resp`, and return the expected transitions."""
        chain = self._reverse, self.log_into, self.is_sparse
        return markov.backward(
            tile.bounds, tile.weights, later, *chain, seen.filtered, seen.ahead, seen.logs, resp
        )
