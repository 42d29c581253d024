"""The least variance that the data can vouch for, which bounds the likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.structures import assemble, principal
from emstep.kernels.quadratic import is_clear

_SAMPLE = 2048
_SMALLEST = 1e-120


@dataclass(frozen=True)
class Floor:
    """A variance for each column, and the columns that have none of their own.

    Every component lies on the floor in one direction for each `constant` or `dependent` column.
    That is the data's doing, and no collapse.
    """

    variances: Array
    constant: list[int]
    dependent: list[int]
    too_fine: Sequence[int] = ()  # Columns so small that their squares would underflow.

    @staticmethod
    def of(block: Array, correlated: bool) -> "Floor":
        """Take the floor from each column's rounding step and its floating-point precision."""
        n, d = block.shape
        size = max(_SAMPLE, 4 * d)
        rows = np.random.default_rng(0).choice(n, size, replace=False) if n > size else slice(None)
        sample = np.asarray(block[rows], np.float64)
        described = _describe(sample)
        for a in np.flatnonzero(described[0] == 0) if n > size else ():
            # Constant in the sample, but perhaps not in all rows.
            described[:, a] = _describe(block[:, [a]])[:, 0]
        step, local, variance, largest, tied = described
        precision = np.finfo(block.dtype).eps * largest
        too_fine = np.flatnonzero((largest > 0) & (largest < _SMALLEST)).tolist()
        constant = variance <= (4 * precision) ** 2
        floor = np.minimum(step**2 / 12, variance / 10)
        dependent: list[int] = []
        if correlated and d > 1:
            # Whole numbers beside exact ones may be exact too, and then closely predictable.
            floor *= 1 if tied.all() else 1e-2
            complete = sample[~np.isnan(sample).any(1)]
            if len(complete) > d + 1:
                negligible = np.maximum(1e-4 * local, 4 * precision)
                dependent, room = _regress(complete, constant, negligible, floor)
                floor *= min(1, room / 10) * (1e-3 if dependent else 1)
                floor[dependent] = (10 * negligible[dependent]) ** 2
        floor = np.maximum(floor, precision**2 / 12)
        floor[constant] = (1e-6 * np.where(largest > 0, largest, 1)[constant]) ** 2
        flat = np.flatnonzero(constant).tolist()
        return Floor(np.maximum(floor, 1e-280), flat, dependent, too_fine)

    def for_components(self, k: int) -> Array:
        """One component cannot collapse onto rounded values, so it has next to no floor."""
        if k > 1:
            return self.variances
        lowered = 1e-9 * self.variances
        lowered[self.constant + self.dependent] = self.variances[self.constant + self.dependent]
        return lowered

    @property
    def n_redundant(self) -> int:
        return len(self.constant) + len(self.dependent)


def is_above(stack: Array, floor: Array) -> bool:
    """Say whether every covariance exceeds diag(floor), of shape (k, d), in every direction."""
    k, d = stack.shape[:2]
    return is_clear(stack.reshape(k, d, -1), np.zeros(d), floor, np.ones(k), 0.0)


def lift(stack: Array, floor: Array) -> tuple[Array, Array]:
    """Raise covariances to the floor, which maximises Q under that constraint.

    Also returns in how many directions each was raised.
    """
    if stack.ndim == 2:
        return np.maximum(stack, floor), (stack <= floor).sum(1)
    # In units of the floor, and with the floor added, since a flat matrix has no root.
    roots = np.sqrt(floor)
    units = roots[:, :, None] * roots[:, None, :]
    axes, sizes = principal(stack / units + np.eye(stack.shape[1]))
    return stack + assemble(axes, np.maximum(2 - sizes, 0)) * units, (sizes <= 2).sum(1)


def _describe(rows: Array) -> Array:
    """Return each column's step, spread within a cluster, variance and size, and if it ties."""
    values = np.array(rows.T, np.float64, order="C")
    values.sort()  # NaN goes last, here and among the gaps.
    each, n_seen = np.arange(len(values)), (values == values).sum(1)
    largest = np.fmax(np.fmax(-values[:, 0], values[each, n_seen - 1]), 0)
    gaps = np.full(values.shape, np.nan)
    np.subtract(values[:, 1:], values[:, :-1], gaps[:, :-1])
    gaps[gaps == 0] = np.nan
    gaps.sort()
    n_gaps = (gaps == gaps).sum(1)
    local = gaps[each, (n_gaps - 1) // 2] * n_gaps / 3
    values[n_gaps == 0] = 0
    variance = np.nanvar(values, 1) if n_seen.min() < len(rows) else values.var(1)
    tied = n_gaps < np.maximum(n_seen / 2, 1)
    return np.array([np.fmax(gaps[:, 0], 0), np.fmax(local, 0), variance, largest, tied])


def _regress(
    rows: Array, constant: Array, negligible: Array, floor: Array
) -> tuple[list[int], float]:
    """Find the columns that earlier ones predict to within `negligible`.

    Also returns by what factor the covariance of the others exceeds the floor.
    """
    kept = np.flatnonzero(~constant).tolist()
    dependent: list[int] = []
    root = np.asarray(np.linalg.qr((rows - rows.mean(0)) / np.sqrt(len(rows)), mode="r"))
    while kept:
        triangle = root if len(kept) == len(root) else np.asarray(np.linalg.qr(root[:, kept], "r"))
        predicted = abs(triangle.diagonal()) <= negligible[kept]
        if not predicted.any():
            return dependent, 1 / np.square(np.linalg.inv(triangle).T * np.sqrt(floor[kept])).sum()
        dependent.append(kept.pop(predicted.argmax()))
    return dependent, np.inf
