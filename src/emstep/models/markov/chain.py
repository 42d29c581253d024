"""A Markov chain's parameters, and what they say of the states along one tile of steps."""

import math
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.part import Params
from emstep.families.proportions import Proportions
from emstep.kernels import markov, paths, weaving
from emstep.kernels.lanes import aligned
from emstep.kernels.sweep import LOG_LEAST_SCALED, LOGS, NEVER, SCALED
from emstep.models.markov.sequences import Tile
from emstep.models.mixture.model import normalised

NOTHING = np.empty(0)  # In place of a message.


class Chances(Proportions):
    """The initial distribution, or with `shape` (k,) the transitions. A zero rules paths out."""

    least = 1e-50  # EM could never undo an underflow to zero, and this can still be scaled.

    @np.errstate(divide="ignore")
    def prepare(self, params: Params) -> Array:
        return np.log(np.maximum(params[self.key], 0))

    def describe(self, index: tuple[int, ...]) -> str:
        return f"to state {index[0]}" if index else ""

    def reorder(self, params: Params, order: Array) -> Params:
        return {self.key: params[self.key][np.ix_(order, order) if self.shape else order]}


class Chain:
    """A chain, laid out for `sweep`. By default it takes the quickest algebra that is exact."""

    def __init__(
        self, log_initial: Array, log_transition: Array, algebra: int | None = None
    ) -> None:
        self.k = k = len(log_initial)
        self.log_initial, self.log_transition = log_initial, log_transition
        if algebra is None:
            algebra = LOGS if log_transition.min() < LOG_LEAST_SCALED else SCALED
        self.algebra = algebra
        matrix = np.exp(log_transition) if algebra == SCALED else log_transition
        self.onward, self.backward = both = np.zeros((2, k, k + -k % 4))
        both[0, :, :k], both[1, :, :k] = matrix, matrix.T
        self._room = NOTHING

    def reversed(self) -> "Chain":
        """Return the chain whose forward sweep, over reversed steps, is this one's backward."""
        return Chain(np.zeros(self.k), self.log_transition.T, self.algebra)

    def loom(self, n_steps: int) -> weaving.Loom:
        """Lend the same memory each time, since it is still in the cache."""
        shape = weaving.loom_shape(self.k, n_steps)
        if (size := math.prod(shape)) > len(self._room):
            self._room = aligned((size + size // 16,))
        return weaving.loom_in(self._room[:size].reshape(shape), n_steps)


class Trellis:
    """The states along a tile, given the steps up to each one.

    `table` holds the (k, steps) log densities, and is overwritten. `works` is the families' work.
    `given` has the messages of the tiles before and after, where a sequence reaches into them, and
    an earlier trellis's `entries`. Each may be `NOTHING`. A trellis lasts until its chain's next.
    """

    resp: Array
    moves: Array
    path: Array

    def __init__(
        self, chain: Chain, tile: Tile, table: Array, works: list[Any], *given: Array
    ) -> None:
        self._chain, self.tile, self._table, self.works = chain, tile, table, works
        self._loom, self._is_scaled = chain.loom(table.shape[1]), chain.algebra == SCALED
        self.openings = tile.bounds[int(len(given[0]) > 0) : -1]
        law = chain.log_initial, chain.onward, chain.algebra
        markov.forward(table, tile.bounds, tile.weights, given, *law, self._loom)

    def message(self) -> Array:
        """Return the message for the next tile."""
        return self._message(self._loom.earlier, len(self._loom.tops) - 1)

    def entries(self) -> Array:
        """Return how each run of the sweep is entered, which spares a second sweep its rounds."""
        return self._loom.earlier[:, 0].flatten()

    def scores(self) -> Array:
        """Return the log density of each step, given the earlier steps of its sequence."""
        loom = self._loom
        if self._is_scaled:
            return np.asarray(np.log(self._unwoven(loom.divisors[None])[0]) + loom.tops)
        sums = normalised(loom.earlier.reshape(self._chain.k, -1))[1].reshape(loom.links.shape)
        sums[1:-1] += loom.divisors[1:-1] - sums[:-2] * loom.links[1:-1]
        scores = loom.tops + self._unwoven(sums[None])[0]
        return np.where(scores > NEVER / 2, scores, -np.inf)

    def log_likelihood(self) -> float:
        return float(np.add.reduceat(self.scores(), self.tile.bounds[:-1]) @ self.tile.weights)

    def impossible(self) -> Array:
        """Mark the steps that no path of states reaches."""
        is_open = self._is_scaled or self._loom.divisors[1:-1].min() > NEVER / 2
        return (self._loom.tops if is_open else self.scores()) < NEVER / 2

    def posteriors(self) -> Array:
        """Return the forward sweep's, (k, steps), in the chain's algebra."""
        return self._unwoven(self._loom.earlier)

    def filtered(self) -> Array:
        """Return the (k, steps) probabilities of the states, given the steps so far."""
        return self.posteriors() if self._is_scaled else normalised(self.posteriors())[0]

    def smooth(self) -> Array:
        """Look at the later steps too, once only, and return the message for the tile before.

        It sets `resp`, the (k, steps) probabilities of the states, and `moves`, the expected (k, k)
        transitions. Both are times the sequences' weights.
        """
        smooth = markov.smooth_scaled if self._is_scaled else markov.smooth_logs
        self.resp, self.moves = self._table, smooth(self._loom, self._chain.backward, self._table)
        return self._message(self._loom.later, 0)

    def decode(self, following: int) -> None:
        """Set `path` to the likeliest states, given the one after the tile."""
        loom, self.path = self._loom, np.empty(len(self._loom.tops), np.intp)
        paths.trace_back(loom.earlier, loom.links, self._chain.backward, following, self.path)

    def _message(self, woven: Array, step: int) -> Array:
        lane, row = divmod(step + 1, woven.shape[1] - 2)
        return markov.message(woven, 1 + row, lane, self._chain.algebra)

    def _unwoven(self, woven: Array) -> Array:
        weaving.unweave(woven, out := np.empty((len(woven), len(self._loom.tops))))
        return out
