"""Normal components that have a high likelihood and no meaning."""

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.covariances import Covariances
from emstep.families.normal.density import factorise
from emstep.families.normal.floor import is_above
from emstep.families.normal.moments import Moments, diagonal

_FLAT = 30  # Times less variance, in some direction, than the other components.
_APART = 6.0  # Standard deviations.
_FEWEST = 8  # Rows of a flat component that may be a real cluster.


def flaw(rule: Covariances, mean: Array, covariance: Array, stats: Moments) -> str | None:
    """Say why these components are no sound optimum, if they are not."""
    marks = rule.collapsed(stats.scatter_about(mean), stats.rows, stats.noise, covariance)
    if marks.any():
        return (
            f"a component of {_rows(stats.count[marks].min())} has collapsed onto tied or too few "
            "values, where the likelihood has no upper bound; its variance is held at the "
            "precision of the data"
        )
    marks = spurious(covariance, stats.rows)
    for j in np.flatnonzero(marks).tolist():
        marks[j] = not _lies_apart(j, mean, covariance, stats.rows)
    if marks.any():
        return (
            f"a component of {_rows(stats.count[marks].min())} is far flatter than the others, "
            "as a few rows can be by chance"
        )
    return None


def spurious(covariance: Array, counts: Array) -> Array:
    """Mark components of few rows that are far flatter, in some direction, than all the others.

    Any few rows lie near some plane, so such a component has a high likelihood and no meaning.
    """
    k, d = covariance.shape[:2]
    marks = np.zeros(k, bool)
    enough = 2 * (d if covariance.ndim == 3 else 1) + 1
    for j in np.flatnonzero(counts < 3 * enough) if k > 1 else ():
        widened = (_FLAT if counts[j] < enough else 100) * covariance[j : j + 1]
        excesses = (widened - other for at, other in enumerate(covariance) if at != j)
        marks[j] = not any(is_above(excess, np.zeros((1, d))) for excess in excesses)
    return marks


def _lies_apart(j: int, mean: Array, covariance: Array, counts: Array) -> bool:
    """Say whether a component is a cluster far from all others, however flat its few rows are.

    Its mean is judged by each other one's covariance, less what chance adds to the distance.
    """
    if counts[j] < _FEWEST or not (factors := factorise(covariance)):
        return False
    d, offsets, counts = mean.shape[1], mean - mean[j], np.maximum(counts, 1)
    if covariance.ndim == 2:
        squared, lost = (offsets * offsets / covariance).sum(1), 3
    else:
        squared, lost = np.einsum("ka,kab,kb->k", offsets, factors[0], offsets), d + 2
    unbiased = squared * (1 - lost / counts) - d / counts - d / counts[j]
    return bool((np.delete(unbiased, j) > _APART**2).all())


def unflattened(stack: Array, counts: Array, floor: Array) -> Array | None:
    """Give flat components the pooled spread, unless one is a mere point or a few rows."""
    pooled = np.tensordot(counts / counts.sum(), stack, 1)
    if stack.ndim == 2:
        sizes = stack / pooled
    else:
        whitener = np.linalg.inv(root := np.linalg.cholesky(pooled))
        sizes, axes = np.linalg.eigh(whitener @ stack @ whitener.T)
    is_flat = sizes.min(1) < 1 / _FLAT
    is_cluster = (counts >= _FEWEST) & (diagonal(stack) > 4 * floor).any(1)
    if not is_flat.any() or not is_cluster[is_flat].all():
        return None
    sizes[is_flat] = np.maximum(sizes[is_flat], 1)
    if stack.ndim == 2:
        return np.asarray(sizes * pooled)
    roots = root @ axes * np.sqrt(sizes)[:, None]
    return np.asarray(roots @ roots.mT)


def _rows(count: float) -> str:
    return "1 row" if (number := f"{count:.3g}") == "1" else f"{number} rows"
