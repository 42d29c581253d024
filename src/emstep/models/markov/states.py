"""What a hidden Markov model says of every step of some sequences, worked out by all threads."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy

from emstep.arrays import Array
from emstep.executors.threads import Workers
from emstep.kernels.paths import OPEN, count_moves
from emstep.kernels.sweep import BEST
from emstep.models.composite import AllParams, Prepared
from emstep.models.markov.model import MarkovModel, past_zeros
from emstep.models.markov.passes import Decoded, Smoothed, Span
from emstep.models.markov.sequences import bounds_of
from emstep.models.rows import Rows


class States:
    """Each method returns a row for each step, and marks the `impossible` ones."""

    def __init__(self, model: MarkovModel, params: AllParams, rows: Rows, workers: Workers) -> None:
        self._model, self._exact, self._rows = model, model.ready(params), rows
        self._workers = workers
        self.impossible = np.empty(rows.n_rows, bool)  # No path of states reaches these steps.

    def scores(self) -> Array:
        """Return each step's log density, given the earlier steps of its sequence."""
        out = np.empty(self._rows.n_rows)
        return self._fill(out, self._model.filter, self._exact, lambda own: own.trellis.scores())

    def filtered(self) -> Array:
        """Return the chances of the states, given the steps so far."""
        out, method = np.empty((self._rows.n_rows, self._model.k)), self._model.filter
        return self._fill(out, method, self._exact, lambda own: own.trellis.filtered().T)

    def smoothed(self) -> Array:
        """Return the chances of the states, given whole sequences."""
        return past_zeros(self._smoothed, self._exact)

    def entropies(self) -> Array:
        """Return that of each step's smoothed chances."""
        out, entr = np.empty(self._rows.n_rows), scipy.special.entr
        return self._fill(out, self._model.smooth, self._exact, lambda own: entr(own.resp).sum(0))

    def path(self) -> Array:
        """Return each sequence's likeliest path."""
        return past_zeros(self._path, self._exact)

    def _smoothed(self, prepared: Prepared) -> tuple[Array, Array]:
        out, moves = np.empty((self._rows.n_rows, self._model.k)), {}

        def pick(own: Smoothed) -> Array:
            moves[own.tile.first] = own.moves
            # Less than this may be all that a raised zero left of an impossible state.
            return own.resp.T if prepared is self._exact else (own.resp * (own.resp > 1e-30)).T

        self._fill(out, self._model.smooth, prepared, pick)
        return out, np.sum([moves[first] for first in sorted(moves)], 0)

    def _path(self, prepared: Prepared) -> tuple[Array, Array]:
        """Each part of a shared sequence is first traced as if the sequence ended there, and then
        from the next part, until it meets its earlier self.
        """
        shared = []

        def trace(prepared: Prepared, spans: list[Span]) -> Iterator[Decoded]:
            one = self._model.begin_pass(prepared, BEST)
            for span in spans:
                yield from one.decode(span, OPEN)
                if span.own.stop < len(span.tiles):
                    shared.append((span.tiles[span.own.stop].first, span, one))

        path, moves = np.empty(self._rows.n_rows, np.intp), np.zeros(prepared[-1].shape)
        self._fill(path, trace, prepared, lambda own: own.path)
        for following, span, one in sorted(shared, reverse=True):
            for own in span.own[-1:], span.own[:-1]:  # The last tile is nearly always enough.
                if _retrace(one.decode(Span(span.tiles, own), path[following]), path):
                    break
                following = span.tiles[own.start].first
        if prepared is not self._exact:
            count_moves(path, bounds_of(self._rows), moves)
        return path, moves

    def _fill(
        self,
        out: Array,
        method: Callable[[Prepared, list[Span]], Iterator[Any]],
        prepared: Prepared,
        pick: Callable[[Any], Array],
    ) -> Array:
        def work(spans: list[Span]) -> None:
            for own in method(prepared, spans):
                steps = own.tile.steps
                out[steps], self.impossible[steps] = pick(own), own.trellis.impossible()

        self._workers.map(work, self._model.shares(self._rows))
        return out


def _retrace(tiles: Iterator[Decoded], path: Array) -> bool:
    """Correct the path, last tile first, and say whether it met its earlier self."""
    for tile, _, states in tiles:
        has_met, path[tile.steps] = states[0] == path[tile.first], states
        if has_met:
            return True
    return False
