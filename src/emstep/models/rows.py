"""Checked numeric data, as a model's E-step takes it."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.data.apart import Apart
from emstep.kernels.hashing import mix_into

_PROBE = 2048
_MANY = 300_000


@dataclass(frozen=True)
class Rows:
    """One block for each family, row by row, in independent units.

    A unit is a row, or with `bounds` the run of rows bounds[u]:bounds[u + 1]. `weights` and
    `labels` (-1 where unknown) have an entry for each unit.
    """

    blocks: tuple[Array, ...]
    weights: Array | None = None
    labels: Array | None = None
    bounds: Array | None = None

    @property
    def n_rows(self) -> int:
        return len(self.blocks[0])

    @property
    def n_units(self) -> int:
        return self.n_rows if self.bounds is None else len(self.bounds) - 1

    @property
    def total(self) -> float:
        """The number of units, with their repeats."""
        return self.n_units if self.weights is None else float(self.weights.sum())

    def unit_weights(self) -> Array:
        return np.ones(self.n_units) if self.weights is None else self.weights

    def to_rows(self, values: Array) -> Array:
        """Repeat each unit's entry, along the last axis, for each of its rows."""
        return values if self.bounds is None else np.repeat(values, np.diff(self.bounds), -1)

    def to_units(self, values: Array) -> Array:
        """Add up each unit's rows, along the last axis."""
        return values if self.bounds is None else np.add.reduceat(values, self.bounds[:-1], -1)

    def pieces(self, size: int) -> list[Self]:
        """Cut into views of about equal length, at most `size` rows unless a unit is longer."""
        count = -(-self.n_rows // size)
        if count == 1:
            return [self]
        step = -(-self.n_rows // (count * 8)) * 8
        cuts = [*range(0, self.n_rows, step), self.n_rows]
        if self.bounds is not None:
            cuts = np.unique(self.bounds.searchsorted(cuts)).tolist()
        return [self._cut(first, last) for first, last in pairwise(cuts)]

    def take(self, units: Array) -> Self:
        rows, bounds = units, None
        if self.bounds is not None:
            sizes = np.diff(self.bounds)[units]
            bounds = np.append(0, np.cumsum(sizes))
            rows = np.repeat(self.bounds[units] - bounds[:-1], sizes) + np.arange(bounds[-1])
        return self._select(rows, units, bounds)

    def sample(self, size: int, rng: Random) -> Self:
        """Draw units at random, about `size` rows in all, in proportion to their weights."""
        count = max(size * self.n_units // self.n_rows, min(self.n_units, 200))
        if self.weights is None:
            return self.take(np.sort(rng.choice(self.n_units, count, replace=False)))
        drawn = rng.choice(self.n_units, count, p=self.weights / self.total)
        units, repeats = np.unique(drawn, return_counts=True)
        return replace(self.take(units), weights=repeats.astype(np.float64))

    def without_repeats(self) -> Self:
        """Turn repeated rows into weights, where a sample shows that this pays."""
        if self.bounds is not None:
            return self
        probe = self.take(np.arange(0, self.n_rows, -(-self.n_rows // _PROBE)))
        repeats = probe.n_rows - len(pd.unique(probe.fingerprints()))
        # The share of rows that repeat an earlier one grows about as the number of rows.
        # On many rows most passes are over samples, so hashing them all must save more.
        least = 0.3 if self.n_rows < _MANY else 2.0
        if repeats * self.n_rows < least * probe.n_rows**2 or repeats < 3:
            return self
        examples, kinds = self.distinct()
        return replace(examples, weights=np.bincount(kinds, self.weights).astype(np.float64))

    def distinct(self) -> tuple[Self, Array]:
        """Return one unit of each kind, and the kind of each unit. No two groups are alike."""
        if self.bounds is not None:
            return self, np.arange(self.n_units)
        kinds, hashes = pd.factorize(self.fingerprints())
        examples = np.empty(len(hashes), np.intp)
        examples[kinds] = np.arange(self.n_rows)
        return self.take(examples), kinds

    def fingerprints(self) -> Array:
        """Return a 64-bit hash of each row and its label."""
        hashes = []
        for piece in self.pieces(2048):
            hashes.append(np.zeros(piece.n_rows, np.uint64))
            for block in piece.blocks + (() if piece.labels is None else (piece.labels[:, None],)):
                mix_into(np.asarray(block, np.float64), hashes[-1])
        return np.concatenate(hashes)

    def _cut(self, first: int, last: int) -> Self:
        units = slice(first, last)
        if self.bounds is None:
            return self._select(units, units, None)
        bounds = self.bounds[first : last + 1]
        return self._select(slice(bounds[0], bounds[-1]), units, bounds - bounds[0])

    def _select(self, rows: Array | slice, units: Array | slice, bounds: Array | None) -> Self:
        return type(self)(
            tuple([_rows_of(block, rows) for block in self.blocks]),
            None if self.weights is None else self.weights[units],
            None if self.labels is None else self.labels[units],
            bounds,
        )


def _rows_of(block: Array, rows: Array | slice) -> Array:
    """Keep the block's order in memory, which its family chose."""
    if (
        isinstance(rows, slice)
        or rows.dtype == bool
        or isinstance(block, Apart)
        or not block.flags.forc
    ):
        return block[rows]
    return block.take(rows, 0) if block.flags.c_contiguous else block.T.take(rows, 1).T


def widened(block: Array) -> Array:
    """Return a tile of a block for arithmetic: float32 data is kept as it is until here."""
    return block.astype(np.float64) if block.dtype == np.float32 else block
