"""The sufficient statistics of a factor model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.moments import Moments
from emstep.models.rows import Rows, widened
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

    @property
    def variances(self) -> Array:
        return np.asarray(np.einsum("ar,ar->a", self.root, self.root))

    def root_about(self, mean: Array) -> Array:
        """Return a root of the mean square distance from `mean`."""
        gap = self.mean - mean
        return np.column_stack([self.root, gap]) if gap.any() else self.root


def tiles_of(rows: Rows) -> list[Rows]:
    return rows.pieces(_tile_size(rows))


def chunks_of(rows: Rows) -> list[Rows]:
    return rows.pieces(max(_tile_size(rows), -(-rows.n_rows // _MAX_CHUNKS)))


def _tile_size(rows: Rows) -> int:
    d: int = rows.blocks[0].shape[1]
    return max(min(_TILE_CELLS // d, 4096), 2 * d)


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
