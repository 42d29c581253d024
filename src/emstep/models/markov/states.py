"""What a hidden Markov model says of every step of some sequences, worked out by all threads."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy

from emstep.arrays import Array
from emstep.executors.threads import Workers
from emstep.kernels.paths import OPEN, count_moves
from emstep.kernels.sweep import BEST
from emstep.models.composite import AllParams, Prepared
from emstep.models.markov.chain import Trellis
from emstep.models.markov.model import MarkovModel, past_zeros
from emstep.models.markov.passes import Pass, Span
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
        return self._fill(self._exact, Pass.filter, Trellis.scores)

    def filtered(self) -> Array:
        """Return the chances of the states, given the steps so far."""
        k = self._model.k
        return self._fill(self._exact, Pass.filter, lambda own: own.filtered().T, k)

    def smoothed(self) -> Array:
        """Return the chances of the states, given whole sequences."""
        return past_zeros(self._smoothed, self._exact)

    def entropies(self) -> Array:
        """Return that of each step's smoothed chances."""
        return self._fill(self._exact, Pass.smooth, lambda own: scipy.special.entr(own.resp).sum(0))

    def path(self) -> Array:
        """Return each sequence's likeliest path."""
        return past_zeros(self._path, self._exact)

    def _smoothed(self, prepared: Prepared) -> tuple[Array, Array]:
        moves = {}

        def pick(own: Trellis) -> Array:
            moves[own.tile.first] = own.moves
            # Less than this may be all that a raised zero left of an impossible state.
            return own.resp.T if prepared is self._exact else (own.resp * (own.resp > 1e-30)).T

        out = self._fill(prepared, Pass.smooth, pick, self._model.k)
        return out, np.sum([moves[first] for first in sorted(moves)], 0)

    def _path(self, prepared: Prepared) -> tuple[Array, Array]:
        """Each part of a shared sequence is first traced as if the sequence ended there, and then
        from the next part, until it meets its earlier self.
        """
        shared = []

        def trace(one: Pass, span: Span) -> Iterator[Trellis]:
            if span.own.stop < len(span.tiles):
                shared.append((span.tiles[span.own.stop].first, span, one))
            return one.decode(span, OPEN)

        path = self._fill(prepared, trace, lambda own: own.path, algebra=BEST)
        moves = np.zeros(prepared[-1].shape)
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
        prepared: Prepared,
        method: Callable[[Pass, Span], Iterator[Trellis]],
        pick: Callable[[Trellis], Array],
        *shape: int,
        algebra: int | None = None,
    ) -> Array:
        out = np.empty((self._rows.n_rows, *shape), np.intp if algebra == BEST else float)

        def work(spans: list[Span]) -> None:
            one = self._model.begin_pass(prepared, algebra)
            for own in (own for span in spans for own in method(one, span)):
                steps = own.tile.steps
                out[steps], self.impossible[steps] = pick(own), own.impossible()

        self._workers.map(work, self._model.shares(self._rows))
        return out


def _retrace(tiles: Iterator[Trellis], path: Array) -> bool:
    """Correct the path, last tile first, and say whether it met its earlier self."""
    for own in tiles:
        has_met, path[own.tile.steps] = own.path[0] == path[own.tile.first], own.path
        if has_met:
            return True
    return False
