"""Whether whole numbers are counts, or measurements that were rounded.

Normal components take a count's skew for further clusters, and independent counts do the same with
a measurement's correlations. Both show only within clusters, so a rough clustering comes first.
"""

from collections.abc import Hashable

import numpy as np
import scipy

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.engine.problem import Meter
from emstep.engine.run import Settings
from emstep.engine.selection import Selection
from emstep.executors.threads import Workers
from emstep.families.centring import centred_columns, standardise
from emstep.families.gaussian import Gaussian
from emstep.families.proportions import Proportions
from emstep.models.composite import Slot
from emstep.models.mixture.model import MixtureModel, normalised
from emstep.models.mixture.task import MixtureTask
from emstep.models.rows import Rows
from emstep.models.samples import Samples

_ROWS, _CELLS = 2000, 2**21
_SIZES = 1, 2, 3, 4, 6, 9
_AXES = 6
_HEAP = 0.5  # Of a cluster.
_MARGIN = 2.0  # In log-likelihood. Where the rows cannot tell, a number is a measurement.


def measurements_among(
    table: Table,
    names: list[Hashable],
    lowest: dict[Hashable, int],
    weights: Array | None,
    is_poisson: bool,
) -> list[Hashable]:
    """Return those of `lowest` that fit better in a normal block of `names` than as counts."""
    # The families must not change with the seed, with k, or with the order of the columns.
    rng, names = np.random.default_rng(0), sorted(names, key=str)
    cells = _sample(table, names, weights, rng) - [lowest.get(name, 0) for name in names]
    if not len(seen := np.flatnonzero(np.isfinite(cells).any(0))):
        return []
    cells, is_doubtful = cells[:, seen], np.array([names[at] in lowest for at in seen])
    spread = cells + is_doubtful * rng.random(cells.shape)  # No cluster can collapse on a tie.
    roots = np.sqrt(spread, out=spread.copy(), where=is_doubtful)
    skews = [abs((standardise(own) ** 3).sum(0)) for own in (roots, spread)]
    resp = _clusters(np.where(skews[0] < skews[1], roots, spread), rng)
    gains, residuals = _within(resp, cells, is_doubtful, is_poisson)
    is_count, n_cells = np.zeros(len(gains), bool), np.isfinite(cells).sum(0)
    while True:
        rest = np.flatnonzero(~is_count)
        lost = _worth_of_correlations(residuals[:, :, rest], n_cells[rest])
        if not len(leaving := rest[gains[rest] > lost + _MARGIN]):
            return [names[at] for at in seen[is_doubtful & ~is_count]]
        is_count[leaving] = True


def log_chances(counts: Array, mean: Array, variance: Array) -> Array:
    """Return those of the negative binomial with these moments, or the nearest that it has."""
    size = mean**2 / np.maximum(variance - mean, 1e-3 * mean)
    gammaln = scipy.special.gammaln
    ways = gammaln(counts + size) - gammaln(size) - gammaln(counts + 1)
    return np.asarray(ways + counts * np.log(mean / (mean + size)) - size * np.log1p(mean / size))


def _sample(table: Table, names: list[Hashable], weights: Array | None, rng: Random) -> Array:
    """Draw rows as if each were repeated by its weight. Strays are emptied, as a fit may do."""
    ends = np.cumsum(weights := np.ones(table.n_rows) if weights is None else weights)
    size = max(round(ends[-1]), int(np.count_nonzero(weights)))
    size = min(size, _ROWS, max(_CELLS // len(names), 200))
    rows = ends.searchsorted((np.arange(size) + rng.random(size)) * ends[-1] / size)
    cells = np.array(table.select(rows).numbers(names), np.float64)
    for column in cells.T:
        if len(seen := column[~np.isnan(column)]):
            low, high = np.quantile(seen, [0.02, 0.98])
            column[abs(column - (low + high) / 2) > 5 * (high - low + (high == low))] = np.nan
    return cells[np.lexsort(cells.T)]  # The order of the rows then has no say.


def _clusters(points: Array, rng: Random) -> Array:
    """Return the (k, n) responsibilities of a quick normal mixture."""
    if points.shape[1] > _AXES:
        points = standardise(points)
        axes = points.T @ rng.normal(size=(len(points), _AXES))
        for _ in range(6):  # Subspace iteration, towards the principal axes.
            axes = np.linalg.qr(points.T @ (points @ axes))[0]
        points = points @ axes
    family, rows = Gaussian(range(points.shape[1])).bind(Table(points)), Rows((points,))
    with Workers(1) as workers:
        samples = Samples(rows, rng, workers, Meter())
        models = [
            MixtureModel([Slot(family, k), Slot(Proportions("weights"), k)], k) for k in _SIZES
        ]
        tasks = [MixtureTask(model, samples) for model in models if 10 * model.k <= len(points) + 9]
        selection = Selection(tasks, Settings(1.0, 20), rng, "bic", len(points), (0.0, 0))
        selection.run(1, lambda *_: 1.0)
    best = selection.ranking[0]
    return normalised(models[best].log_joint(selection.entries[best].outcome.params, rows))[0]


def _within(resp: Array, cells: Array, is_doubtful: Array, is_poisson: bool) -> tuple[Array, Array]:
    """Return what each column gains by itself as a count, and (k, n, d) residuals."""
    gains, residuals = np.where(is_doubtful, 0.0, -np.inf), []
    for shares in resp:
        weights = shares[:, None] * ~np.isnan(cells) + 1e-200
        centred, mean, variance = centred_columns(cells, shares + 1e-200)
        # Spread over its unit, a whole number has a density that compares with a probability.
        widened = variance + is_doubtful / 12 + 1e-300
        residuals.append(centred * np.sqrt(weights / widened))
        # A normal component would collapse on a heap at 0. One of whole rows is set aside.
        is_heap = ((cells == 0) * weights).sum(0) > _HEAP * weights.sum(0) + 5
        gains[is_doubtful & is_heap & ~is_heap.all()] = np.inf
        counts, mean = np.nan_to_num(cells[:, is_doubtful]), mean[is_doubtful].clip(1e-3)
        as_count = log_chances(counts, mean, mean if is_poisson else variance[is_doubtful])
        as_normal = -0.5 * (1 + np.log(2 * np.pi * widened[is_doubtful]))
        gains[is_doubtful] += (weights[:, is_doubtful] * (as_count - as_normal)).sum(0)
    return gains, np.array(residuals)


def _worth_of_correlations(residuals: Array, n_cells: Array) -> Array:
    """Return how much likelihood each column owes to the others, beyond what chance gives it."""
    k, n, d = residuals.shape
    if 2 * d > n:  # Too few rows to measure them, or to fit them.
        return np.full(d, -k * (d - 1) / 2)
    products = (stacked := residuals.reshape(k * n, d)).T @ stacked
    np.fill_diagonal(products, n_cells + 1e-6)  # That includes the spread over each unit.
    inflation = np.linalg.inv(products).diagonal() * n_cells
    return np.asarray((n_cells * np.log(inflation) - k * (d - 1)) / 2)
