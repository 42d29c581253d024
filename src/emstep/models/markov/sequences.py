"""Sequences of steps, cut into tiles for a pass, and into windows for a sample."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from emstep.arrays import Array, Random
from emstep.models.rows import Rows

WINDOW = 125
_JOINED = 16  # The least number of sequences in a sample of a one-way chain.


class Tile(NamedTuple):
    """Steps from `first` on. Its outer sequences may reach into the neighbouring tiles."""

    rows: Rows
    first: int
    bounds: Array
    weights: Array  # Of its sequences.

    @property
    def steps(self) -> slice:
        return slice(self.first, self.first + self.rows.n_rows)


def stretches(rows: Rows, size: int, first: int = 0) -> Iterator[list[Tile]]:
    """Cut sequences into tiles of about `size` steps, in lists that sequences link up."""
    if rows.n_rows <= size:
        yield [Tile(rows, first, bounds_of(rows), rows.unit_weights())]
        return
    for piece in rows.pieces(size):
        n, bounds, weights = piece.n_rows, bounds_of(piece), piece.unit_weights()
        count, tiles = max(n // size, 1), []
        cuts = [n * i // count for i in range(count + 1)]
        lows, highs = bounds.searchsorted(cuts, "right") - 1, bounds.searchsorted(cuts[1:])
        for (start, stop), low, high in zip(pairwise(cuts), lows, highs, strict=False):
            own = bounds[low : high + 1] - start
            own[0], own[-1] = 0, stop - start
            steps = Rows(tuple([block[start:stop] for block in piece.blocks]))
            tiles.append(Tile(steps, first + start, own, weights[low:high]))
            if bounds[high] == stop:
                yield tiles
                tiles = []
        first += n


def bounds_of(rows: Rows) -> Array:
    assert rows.bounds is not None
    return rows.bounds


class Sequences(Rows):
    """Rows whose units are sequences. Long ones are cut into windows before a sample is drawn."""

    @property
    def is_cut(self) -> bool:
        """Say whether a sample's units may open in the middle of a sequence."""
        return bool(np.diff(bounds_of(self)).max() >= 2 * WINDOW)

    def windows(self, length: int = WINDOW) -> Self:
        """Return the same rows, with each sequence cut into equal units of at least `length`."""
        bounds = bounds_of(self)
        lengths = np.diff(bounds)
        counts = np.maximum(lengths // length, 1)
        owners = np.repeat(np.arange(self.n_units), counts)
        places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        firsts = bounds[owners] + places * lengths[owners] // counts[owners]
        return replace(self, bounds=np.append(firsts, self.n_rows))

    def sample(self, size: int, rng: Random) -> Self:
        windows = self.windows()
        return windows.take(_spread(windows.n_units, size / self.n_rows, rng))


class OneWaySequences(Sequences):
    """For a chain that cannot return to some states, whose order windows alone would not show.

    A sample joins up short windows from all along a sequence, the first included.
    """

    @property
    def is_cut(self) -> bool:
        return False

    def sample(self, size: int, rng: Random) -> Self:
        some = self.take(
            _spread(self.n_units, max(size / self.n_rows, _JOINED / self.n_units), rng)
        )
        windows = some.windows(WINDOW // 8)
        openings = bounds_of(windows).searchsorted(bounds_of(some)[:-1])
        chosen = np.union1d(_spread(windows.n_units, size / some.n_rows, rng), openings)
        joined = windows.take(chosen)
        bounds = bounds_of(joined)[np.append(chosen.searchsorted(openings), len(chosen))]
        return replace(joined, bounds=bounds)


def _spread(n: int, share: float, rng: Random) -> Array:
    """Draw a share of n units, one from each of equal runs of them, so that no era is missed."""
    count = min(int(np.ceil(n * share)), n)
    edges = np.arange(count + 1) * n // count
    return np.asarray(rng.integers(edges[:-1], edges[1:]))
