"""The maximum of a quadratic, with some parameters held and some equal across blocks."""

from typing import NamedTuple

import numpy as np
import scipy

from emstep.arrays import Array

_LEAST_SHARE = 1e-13  # A curvature below this share of the largest is rounding error.
_FLAT = 1e-3  # With less curvature than this, the data puts no bound on an estimate.


class Quadratic(NamedTuple):
    """Independent axes along which a quadratic may move, in each of b blocks of m parameters."""

    slopes: Array  # (b, axes)
    curvatures: Array  # (b, axes)
    axes: Array  # (b, m, axes): unit vectors in the working coordinates, or 0 as padding.
    moves: Array  # (b, m, axes): the same vectors as changes of the parameters.

    @staticmethod
    def of(
        gradient: Array, curvature: Array, jacobian: Array, free: Array, shared: Array
    ) -> "Quadratic":
        """Take derivatives in well-scaled working coordinates, which change by `jacobian` @ δ.

        `free` and `shared`, (b, m), mark parameters. Sharing joins the blocks into one.
        """
        if shared.any():
            selection = _ties(free, shared)[None]
            gradient = gradient.reshape(1, -1)
            curvature, jacobian = (scipy.linalg.block_diag(*m)[None] for m in (curvature, jacobian))
        elif free.all():
            sizes, axes = np.linalg.eigh(curvature)
            return Quadratic(_along(gradient, axes), sizes, axes, np.linalg.solve(jacobian, axes))
        else:
            places = np.cumsum(free, 1)[:, :, None] - 1
            selection = (places == np.arange(max(places.max() + 1, 1))) & free[:, :, None]
        # An orthonormal basis of the allowed moves keeps large offsets out of the curvature.
        basis, triangle = np.linalg.qr(jacobian @ selection)
        used = np.any(selection, axis=1, keepdims=True)
        basis, padding = basis * used, ~used * np.eye(used.shape[2])
        reduced = basis.mT @ curvature @ basis
        apart = 1e-300 + 2 * abs(reduced).sum((1, 2), keepdims=True)  # So no axis mixes with it.
        sizes, turn = np.linalg.eigh(reduced + apart * padding)
        axes, moves = basis @ turn, selection @ np.linalg.solve(triangle + padding, turn)
        return Quadratic(_along(gradient, axes), sizes, axes, moves)

    def step(self, least_reach: float = np.inf, position: Array | None = None) -> Array:
        """Return a change of the parameters that goes uphill along every axis, of shape (b, m).

        It goes no further along one than `least_reach`, or than `position` already lies.
        """
        sizes = abs(self.curvatures)
        sizes = np.maximum(sizes, _LEAST_SHARE * sizes.max(1, keepdims=True) + 1e-200)
        reach = np.maximum(least_reach, self._distances(position))
        lengths = self.slopes / np.maximum(sizes, abs(self.slopes) / reach)
        return np.asarray((self.moves @ lengths[:, :, None])[:, :, 0])

    def flat_moves(self, position: Array | None) -> Array:
        """Return how far each parameter moves along an axis that has next to no curvature."""
        sizes = abs(self.curvatures)
        # An outlying covariate flattens an axis too, but leaves the estimate well apart from 0.
        flat = (sizes < _FLAT) & (sizes * self._distances(position) ** 2 < 1)
        return np.asarray((abs(self.moves) * flat[:, None]).max(2))

    def _distances(self, position: Array | None) -> Array:
        if position is None:
            return np.zeros(self.slopes.shape)
        return abs(_along(position.reshape(len(self.axes), -1), self.axes))


def _along(vectors: Array, axes: Array) -> Array:
    return np.asarray((vectors[:, None, :] @ axes)[:, 0])


def _ties(free: Array, shared: Array) -> Array:
    """Return a 0/1 matrix from unknowns to the flattened parameters, with intercepts first."""
    b, m = free.shape
    unknowns = np.arange(m) * b + np.where(shared, 0, np.arange(b)[:, None])
    listed = np.unique(unknowns[free]) if free.any() else [-1]
    return np.asarray((unknowns.reshape(-1, 1) == listed) & free.reshape(-1, 1))
