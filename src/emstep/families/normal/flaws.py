"""Normal components that have a high likelihood and no meaning."""

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.covariances import Covariances
from emstep.families.normal.density import factorise
from emstep.families.normal.floor import is_above
from emstep.families.normal.moments import Moments, diagonal

_FLAT = 30  # Times less variance, in some direction, than the other components.
_CHANCE = 1.5  # Times d log n: about the most that a flat component gains by chance.
_APART = 6.0  # Standard deviations.
_FEWEST = 7.5  # A flat component of eight rows may be a real cluster.


def flaw(rule: Covariances, mean: Array, covariance: Array, stats: Moments) -> str | None:
    """Say why these components are no sound optimum, if they are not."""
    marks = rule.collapsed(stats.scatter_about(mean), stats.rows, stats.noise, covariance)
    if marks.any():
        return (
            f"a component of {_rows(stats.count[marks].min())} has collapsed onto tied or too few "
            "values, where the likelihood has no upper bound; its variance is held at the "
            "precision of the data"
        )
    if (marks := _by_chance(mean, covariance, stats.rows)).any():
        return (
            f"a component of {_rows(stats.count[marks].min())} is far flatter than the others, "
            "as a few rows can be by chance"
        )
    return None


def spurious(covariance: Array, counts: Array) -> Array:
    """Mark components of few rows that are far flatter, in some direction, than all the others.

    Any few rows lie near some plane, so such a component has a high likelihood and no meaning.
    """
    marks, enough = np.zeros(len(counts), bool), 2 * _freedom(covariance) + 1
    for j in np.flatnonzero(counts < 3 * enough).tolist():
        marks[j] = _is_flat(j, covariance, _FLAT if counts[j] < enough else 100)
    return marks


def _by_chance(mean: Array, covariance: Array, counts: Array) -> Array:
    """Mark the spurious components that do not lie apart, and flat ones that gain little.

    Among many rows, some dozens lie near a plane too.
    """
    marks, n = spurious(covariance, counts), counts.sum()
    for j in np.flatnonzero(marks | (counts**2 < 4 * n)).tolist():
        if marks[j] or _is_flat(j, covariance, _FLAT):
            chance = _CHANCE * _freedom(covariance) * np.log(n)
            is_suspect = marks[j] or _gain(j, mean, covariance, counts) < chance
            marks[j] = is_suspect and not _lies_apart(j, mean, covariance, counts)
    return marks


def _freedom(covariance: Array) -> int:
    return int(covariance.shape[1]) if covariance.ndim == 3 else 1


def _is_flat(j: int, covariance: Array, factor: float) -> bool:
    (k, d), widened = covariance.shape[:2], factor * covariance[j : j + 1]
    excesses = (widened - other for at, other in enumerate(covariance) if at != j)
    return k > 1 and not any(is_above(excess, np.zeros((1, d))) for excess in excesses)


def _gain(j: int, mean: Array, covariance: Array, counts: Array) -> float:
    """Return about what a component adds to L, as a bump on the density of the others."""
    if not (factors := factorise(covariance)):
        return 0.0
    precision, log_peak, _ = factors
    spread = precision.reshape(len(mean), -1) @ covariance[j].ravel()
    heights = (
        np.log(counts + 1e-300) + log_peak - (_squared(mean - mean[j], precision) + spread) / 2
    )
    odds = np.exp(np.clip(heights[j] - np.logaddexp.reduce(np.delete(heights, j)), -30, 300))
    return float(counts[j] * ((1 + 1 / odds) * np.log1p(odds) - 1))


def _lies_apart(j: int, mean: Array, covariance: Array, counts: Array) -> bool:
    """Say whether a component is a cluster far from all others, however flat its few rows are.

    Its mean is judged by each other one's covariance, or by the pooled one if that has few rows
    too, less what chance adds to the distance.
    """
    counts, freedom, d = np.maximum(counts, 1), _freedom(covariance), mean.shape[1]
    is_vague, stack = counts < 2 * freedom + 1, covariance.copy()
    stack[is_vague] = np.tensordot(counts / counts.sum(), covariance, 1)
    if counts[j] < _FEWEST or not (factors := factorise(stack)):
        return False
    kept = 1 - (freedom + 2) / np.where(is_vague, counts.sum() - len(counts) + 1, counts)
    unbiased = _squared(mean - mean[j], factors[0]) * kept - d / counts - d / counts[j]
    return bool((np.delete(unbiased, j) > _APART**2).all())


def _squared(offsets: Array, precision: Array) -> Array:
    pulls = offsets * precision if precision.ndim == 2 else np.vecdot(precision, offsets[:, None])
    return np.asarray(np.vecdot(offsets, pulls))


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
