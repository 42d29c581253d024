"""The sufficient statistics of normal components."""

from dataclasses import dataclass

import numpy as np

from emstep.arrays import Array
from emstep.families.spaces import ratio


@dataclass(slots=True)
class Moments:
    """Weighted moments about each component's own mean, which keeps them accurate when added.

    Here and in this package, a stack of covariances or scatters has shape (k, d, d), or (k, d)
    if it is diagonal.
    """

    count: Array  # (k,)
    mean: Array  # (k, d)
    scatter: Array
    noise: Array  # (k, d): a bound on the rounding error in the scatter's diagonal.
    unplaced: float = 0.0  # Imagined rows that are in the scatter, but have no say in the mean.

    @property
    def rows(self) -> Array:
        """How many rows the scatter is of."""
        return self.count + self.unplaced if self.unplaced else self.count

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        share = ratio(other.count, count, 0.0)
        gap = other.mean - self.mean
        # Move from the heavier mean: the lighter one may be far away, and then digits are lost.
        mean = np.where(
            (share < 0.5)[:, None],
            self.mean + share[:, None] * gap,
            other.mean - ratio(self.count, count, 0.0)[:, None] * gap,
        )
        scatter = self._outer(gap, self.count * share)
        scatter += self.scatter
        scatter += other.scatter
        noise, unplaced = self.noise + other.noise, self.unplaced + other.unplaced
        return Moments(count, mean, scatter, noise, unplaced)

    def __mul__(self, factor: float) -> "Moments":
        sums = factor * self.scatter, factor * self.noise, factor * self.unplaced
        return Moments(factor * self.count, self.mean, *sums)

    def scatter_about(self, mean: Array) -> Array:
        return np.asarray(self.scatter + self._outer(self.mean - mean, self.count))

    def _outer(self, gap: Array, weight: Array) -> Array:
        if self.scatter.ndim == 2:
            return np.asarray(weight[:, None] * gap * gap)
        outer: Array = gap[:, :, None] * gap[:, None, :]
        outer *= weight[:, None, None]
        return outer


def diagonal(stack: Array) -> Array:
    """Return the (k, d) variances in a stack."""
    return stack if stack.ndim == 2 else stack.diagonal(axis1=1, axis2=2)


def as_matrices(stack: Array) -> Array:
    """Return a stack in the shape (k, d, d)."""
    return stack if stack.ndim == 3 else np.where(np.eye(stack.shape[1]), stack[:, None, :], 0.0)


def each(values: Array, stack: Array) -> Array:
    """Shape one value for each component so that it broadcasts against a stack."""
    return values[:, None] if stack.ndim == 2 else values[:, None, None]


def groups_of(origins: Array) -> list[Array]:
    """List the components whose sums share each origin."""
    groups: dict[bytes, list[int]] = {}
    for j, origin in enumerate(origins):
        groups.setdefault(origin.tobytes(), []).append(j)
    return list(map(np.array, groups.values()))
