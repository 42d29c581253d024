"""A factor model and its rows, as the engine's search takes them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from emstep.arrays import Array, Random
from emstep.engine.problem import Problem
from emstep.engine.task import Stage, Task
from emstep.executors.threads import InMemory
from emstep.families.normal.density import factorise
from emstep.kernels.quadratic import LOG_2PI
from emstep.models.composite import AllParams
from emstep.models.factors.law import Law
from emstep.models.factors.model import FactorModel
from emstep.models.factors.part import Factors, holds
from emstep.models.factors.rotation import towards
from emstep.models.factors.spread import Spread, chunks_of, tiles_of
from emstep.models.factors.steps import better_loadings, principal_axes
from emstep.models.rows import Rows, widened
from emstep.models.samples import Samples

_CLEAR_GAP = 3.0  # The least ratio of the weakest factor's signal to that of the next one.
_CLEAR_SHARE = 0.15  # The least share of its column's conditional variance in any uniqueness.


class Condensed:
    """The data after its first pass: a `Spread` of the complete rows, and the other rows."""

    def __init__(self, samples: Samples) -> None:
        rows, self.samples = samples.whole, samples
        empty = np.isnan(rows.blocks[0])
        self.is_complete = not empty.any()
        self.chunks: list[Rows | Spread] = []
        if self.is_complete:
            self.chunks.append(spread := Spread.of(rows, samples.workers.map))
            self.mean, self.variances = spread.mean, spread.variances
            return
        if not (has_gaps := empty.any(1)).all():
            self.chunks.append(Spread.of(rows.take(np.flatnonzero(~has_gaps)), samples.workers.map))
        self.chunks += chunks_of(rows.take(np.flatnonzero(has_gaps)))
        origin = widened(rows.blocks[0][empty.argmin(0), np.arange(empty.shape[1])])
        self.mean = origin + _column_means(rows, origin, 1)
        self.variances = _column_means(rows, self.mean, 2)


class FactorTask(Task):
    """A start is a guess at the uniquenesses, with the best loadings."""

    def __init__(self, model: FactorModel, data: Condensed) -> None:
        self.model, self._data = model, data
        self._part: Factors = model.slots[0].part
        self._fixed = model.slots[0].fixed
        self.size, self.n_parameters = self._part.n_factors, model.n_parameters
        samples = data.samples
        self.whole = Problem(model, InMemory(data.chunks, samples.workers), samples.meter)

    @cached_property
    def stages(self) -> list[Stage]:
        samples, d = self._data.samples, len(self._part.columns)
        if self._data.is_complete:
            return [Stage(self.whole, 10 * d * min(d, samples.whole.n_rows) * self.size)]
        return [
            Stage(
                self.whole if rows is samples.whole else samples.problem(self.model, rows),
                rows.n_rows * d * (10 + d / 4),
            )
            for rows in samples.ladder(50 * d)
        ]

    def complete(self, given: AllParams, rng: Random) -> AllParams:
        """Return a valid start with the `given` parameters, and the others fitted to those."""
        start = given[0]
        if start.keys() != self._part.spaces.keys():
            uniqueness = start["uniqueness"][0] if "uniqueness" in start else self._residuals
            start = self._start(uniqueness, rng)[0] | start
        return [self._part.hold(start, self._fixed)]

    def starts(self, rng: Random) -> Iterator[AllParams]:
        yield self._start(self._residuals, rng)
        while True:
            shares = rng.random(len(self._residuals)) ** rng.integers(1, 4)
            yield self._start(shares * self._part.spread**2, rng, scatter=1.0)

    def moves(self, params: AllParams, rng: Random) -> Iterator[AllParams]:
        """Rival optima differ in which columns a factor all but copies. So change those."""
        law, variances = self.model.law(params), self._part.spread**2
        is_copied = law.own_shares < 2 * _CLEAR_SHARE
        for column in rng.permutation(len(variances)):
            is_freed = is_copied & (rng.random(len(variances)) < 0.75)
            uniqueness = np.where(is_freed, variances, law.uniqueness)
            uniqueness[column] = 1e-3 * variances[column]
            yield self._start(uniqueness, rng)

    def is_clear(self, params: AllParams) -> bool:
        """Say whether the factors stand too far out from what is left to have rivals."""
        if holds(self._fixed, "loadings"):
            return False
        if self._part.isotropic:
            return True
        law = self.model.law(params)
        if law.own_shares.min() < _CLEAR_SHARE:
            return False
        spread = self._spread if self._data.is_complete else self._completed(params)
        return _stands_out(law, spread)

    def ruggedness(self, params: AllParams) -> float:
        """Near a zero uniqueness the optima are many and narrow, so the search must try longer."""
        return 3 if self.model.law(params).own_shares.min() < _CLEAR_SHARE else 1

    @cached_property
    def _spread(self) -> Spread:
        """The data's, with each empty cell taken as independent of the others."""
        if isinstance(first := self._data.chunks[0], Spread) and self._data.is_complete:
            return first
        return self._completed(independent(self._part, self._data))

    @cached_property
    def _residuals(self) -> Array:
        """Each column's variance given the others, shrunk as in Jöreskog's start."""
        part, d = self._part, len(self._part.columns)
        root = self._spread.root / part.spread[:, None]
        if self._data.samples.whole.n_rows <= d or part.isotropic:
            return np.asarray(part.spread**2 * part.varies / 2)
        precision = factorise((root @ root.T + 1e-6 * np.eye(d))[None])[0][0]  # type: ignore[index]
        return np.asarray((1 - self.size / d / 2) * part.spread**2 / precision.diagonal())

    def _completed(self, params: AllParams) -> Spread:
        spread: Spread = self.stages[0].problem.evaluate(params).stats[0]
        return spread

    def _start(self, uniqueness: Array, rng: Random, scatter: float = 0.0) -> AllParams:
        part, spread = self._part, self._spread
        guess = rng.standard_normal((len(part.spread), self.size)) * part.spread[:, None]
        params = part.hold(part.pack(spread.mean, guess, uniqueness), self._fixed)
        uniqueness = np.maximum(params["uniqueness"][0], part.floor)
        # A factor with no loadings at all would keep none under the textbook step.
        loadings = better_loadings(spread.root, guess, uniqueness)
        loadings = np.where(loadings.any(0), loadings, guess / 100)
        if holds(self._fixed, "loadings"):
            pattern = self._fixed["loadings"][0]
            target = np.where(
                np.isnan(pattern), part.spread[:, None] / 2 + scatter * guess, pattern
            )
            loadings = towards(loadings, target, part.spread)
        return [part.hold(params | {"loadings": loadings[None]}, self._fixed)]


def independent(part: Factors, data: Condensed) -> AllParams:
    """Return the best parameters with no loadings."""
    return [part.pack(data.mean, np.zeros((len(data.mean), part.n_factors)), data.variances)]


def _stands_out(law: Law, spread: Spread) -> bool:
    """Compare the weakest factor with the next one, and with all the misfit beyond chance."""
    (d, q), n = law.loadings.shape, spread.count
    rest = law.solve(spread.root) * law.noise
    following = principal_axes(rest, rest[:, [np.square(rest).sum(0).argmax()]], 1)[1][0]
    if law.strengths[-1] ** 2 < _CLEAR_GAP * (following - 1 + _CLEAR_SHARE):
        return False
    if min(n / 2, spread.root.shape[1]) < d:  # Too few rows to measure the misfit.
        return bool(following < 1.5 * (1 + np.sqrt(d / n)) ** 2)
    log_volume = np.linalg.slogdet(spread.root @ spread.root.T)[1]
    misfit = -2 * law.log_likelihood(spread) / n - log_volume - d * (1 + LOG_2PI)
    chance = ((d - q) ** 2 - d - q) / 2 / (n - d / 2)
    signals = np.square(law.loadings @ law.turn[-1]) / law.uniqueness
    return bool(_CLEAR_GAP * (misfit - chance) < np.log1p(signals).sum() - np.log1p(signals.sum()))


def _column_means(rows: Rows, origin: Array, power: int) -> Array:
    """Return the mean of (cell - origin) ** power over each column's cells that are not empty."""
    sums = np.zeros((2, len(origin)))
    for tile in tiles_of(rows):
        cells = (tile.blocks[0] - origin) ** power
        seen = ~np.isnan(cells)
        sums += tile.unit_weights() @ np.where(seen, cells, 0), tile.unit_weights() @ seen
    return np.asarray(sums[0] / sums[1])
