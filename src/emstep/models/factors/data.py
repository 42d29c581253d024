"""A factor model's data: complete rows as their sufficient statistics, and the other rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.executors.threads import Workers
from emstep.families.normal.moments import Moments
from emstep.families.spaces import ratio
from emstep.models.rows import Rows, widened
from emstep.models.samples import Samples
from emstep.trees import add

_TILE_CELLS = 2**17
_MAX_CHUNKS = 8


@dataclass(frozen=True)
class Spread:
    """The count, mean and covariance of some rows, the last as root @ root.T.

    With fewer rows than columns the root is narrow, so a wide table needs no (d, d) array.
    """

    count: float
    mean: Array
    root: Array

    @staticmethod
    def of(rows: Rows, each: Callable[..., Any] = map) -> "Spread":
        """Sum up complete rows. `each` maps a function over their chunks."""
        if rows.n_rows <= rows.blocks[0].shape[1]:
            mean, centred = _centred(rows)
            return Spread(rows.total, mean, np.ascontiguousarray(centred.T / np.sqrt(rows.total)))
        return Spread.from_moments(reduce(add, each(_moments, chunks_of(rows))))

    @staticmethod
    def from_moments(moments: Moments) -> "Spread":
        count = float(moments.count[0])
        return Spread(count, moments.mean[0], _root(moments.scatter[0] / (count or 1)))

    def __add__(self, other: "Spread") -> "Spread":
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        own, others, gap = self.count / count, other.count / count, other.mean - self.mean
        between = np.sqrt(own * others) * gap[:, None]
        root = np.hstack([np.sqrt(own) * self.root, np.sqrt(others) * other.root, between])
        if root.shape[1] > 3 * len(root):
            root = _root(root @ root.T)
        return Spread(count, self.mean + others * gap, root)

    @cached_property
    def token(self) -> object:
        """Stands for this spread in a cache, which must not keep the user's rows alive."""
        return object()

    @cached_property
    def variances(self) -> Array:
        return np.asarray(np.einsum("ar,ar->a", self.root, self.root))

    def root_about(self, mean: Array) -> Array:
        """Return a root of the mean square distance from `mean`."""
        gap = self.mean - mean
        return np.column_stack([self.root, gap]) if gap.any() else self.root


class Condensed:
    """What one pass learns: each column's mean and variance, and the complete rows' `spread`."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        spread, columns, n_with_gaps = reduce(add, samples.each(_survey))
        self.spread: Spread = spread
        self.mean, self.variances = columns.mean[:, 0], columns.scatter[:, 0] / columns.count
        self.is_complete: bool = not n_with_gaps

    @cached_property
    def chunks(self) -> list[Rows | Spread] | None:
        """What an E-step must read, or None if that is the batches once more."""
        if self.is_complete:
            return [self.spread]
        if self.samples.batches:
            return None
        rows = self.samples.held
        others = chunks_of(rows.take(np.flatnonzero(np.isnan(rows.blocks[0]).any(1))))
        return [self.spread, *others] if self.spread.count else [*others]


def has_gaps(rows: Rows) -> bool:
    return bool(np.isnan(rows.blocks[0].max()))


def tiles_of(rows: Rows) -> list[Rows]:
    return rows.pieces(_tile_size(rows))


def chunks_of(rows: Rows) -> list[Rows]:
    return rows.pieces(max(_tile_size(rows), -(-rows.n_rows // _MAX_CHUNKS)))


def _tile_size(rows: Rows) -> int:
    d: int = rows.blocks[0].shape[1]
    return max(min(_TILE_CELLS // d, 4096), 2 * d)


def _survey(rows: Rows, workers: Workers) -> tuple[Spread, Moments, int]:
    """Return the complete rows' spread, each column's moments, and the number of other rows."""
    if not has_gaps(rows):
        spread = Spread.of(rows, workers.map)
        counts = np.full(len(spread.mean), float(spread.count))
        return spread, _by_column(counts, spread.mean, counts * spread.variances), 0
    columns = reduce(Moments.__add__, workers.map(_column_moments, tiles_of(rows)))
    complete, d = rows.take(np.flatnonzero(~np.isnan(rows.blocks[0]).any(1))), len(columns.count)
    spread = (
        Spread.of(complete, workers.map)
        if complete.n_rows
        else Spread(0, np.zeros(d), np.zeros((d, 0)))
    )
    return spread, columns, rows.n_rows - complete.n_rows


def _column_moments(tile: Rows) -> Moments:
    block, weights = widened(tile.blocks[0]), tile.unit_weights()
    origin, seen = np.nan_to_num(np.fmax.reduce(block)), ~np.isnan(block)
    centred, counts = np.where(seen, block - origin, 0), weights @ seen
    offset = ratio(weights @ centred, counts, 0.0)
    return _by_column(counts, origin + offset, weights @ np.square((centred - offset) * seen))


def _by_column(counts: Array, means: Array, scatters: Array) -> Moments:
    """Return moments in which each column is a component of its own."""
    return Moments(counts, means[:, None], scatters[:, None], np.zeros((len(counts), 1)))


def _centred(rows: Rows) -> tuple[Array, Array]:
    """Return the mean, and the rows less it, times the roots of their weights."""
    block = widened(rows.blocks[0])
    centred = block - block[0]  # So a constant column has a variance of exactly 0.
    offset = rows.unit_weights() @ centred / (rows.total or 1)
    centred -= offset
    if rows.weights is not None:
        centred *= np.sqrt(rows.weights)[:, None]
    return block[0] + offset, centred


def _moments(rows: Rows) -> Moments:
    def of_tile(tile: Rows) -> Moments:
        mean, centred = _centred(tile)
        scatter = np.dot(centred.T, centred)
        return Moments(np.array([float(tile.total)]), mean[None], scatter[None], 0 * mean[None])

    return reduce(Moments.__add__, map(of_tile, tiles_of(rows)))


def _root(covariance: Array) -> Array:
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:  # Some columns are constant, or follow from the others.
        spread = np.sqrt(np.maximum(covariance.diagonal(), 0))
        units = np.where(spread > 0, spread, 1)
        sizes, axes = np.linalg.eigh(covariance / units / units[:, None])
        return np.asarray(spread[:, None] * axes * np.sqrt(np.maximum(sizes, 0)))
