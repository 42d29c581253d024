"""A factor model and its rows, as the engine's search takes them."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.engine.problem import Problem
from emstep.engine.task import Candidate, Stage
from emstep.executors.threads import InMemory
from emstep.families.normal.density import factorise
from emstep.kernels.profile import climb
from emstep.kernels.quadratic import LOG_2PI
from emstep.models.composite import AllParams
from emstep.models.factors.data import Condensed, Spread
from emstep.models.factors.law import Law
from emstep.models.factors.model import FactorModel
from emstep.models.factors.part import FEW, Factors, holds
from emstep.models.factors.rotation import towards
from emstep.models.factors.steps import better_loadings, principal_axes

_CLEAR_GAP = 3.0  # The least ratio of the weakest factor's signal to that of the next one.
_CLEAR_SHARE = 0.15  # The least share of its column's conditional variance in any uniqueness.


class FactorTask(Candidate):
    """A start is a guess at the uniquenesses, with the best loadings."""

    def __init__(self, model: FactorModel, data: Condensed) -> None:
        self.model, self._data = model, data
        self._part: Factors = model.slots[0].part
        self._fixed = model.slots[0].fixed
        self.size, self.n_parameters = self._part.n_factors, model.n_parameters
        samples, chunks = data.samples, data.chunks
        if chunks is None:
            self.whole = samples.problem(model)
        else:
            self.whole = Problem(model, InMemory(chunks, samples.workers), samples.meter)

    @cached_property
    def stages(self) -> list[Stage]:
        samples, d = self._data.samples, len(self._part.columns)
        if self._data.is_complete:
            return [Stage(self.whole, 10 * d * min(d, samples.n_rows) * self.size)]
        ladder, effort = samples.ladder(50 * d), d * (10 + d / 4)
        stages = [
            Stage(samples.problem(self.model, rows), rows.n_rows * effort)
            for rows in (ladder if samples.batches else ladder[:-1])
        ]
        return [*stages, Stage(self.whole, samples.n_rows * effort)]

    def complete(self, given: Mapping[str, Any], rng: Random) -> AllParams:
        """Return a valid start with the `given` parameters, and the others fitted to those."""
        start = self.model.accept(given, "start")[0]
        if start.keys() != self._part.spaces.keys():
            uniqueness = start["uniqueness"][0] if "uniqueness" in start else self._residuals
            start = self._with_loadings(uniqueness, rng)[0] | start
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

    def inherit(self, other: "FactorTask", params: AllParams, rng: Random) -> Iterator[AllParams]:
        """A neighbour's uniquenesses are no better a start than the first of `starts`."""
        return iter(())

    def entropy(self, params: AllParams) -> float:
        """There are no classes to be unsure of."""
        return 0.0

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
        """Rivals lie near a zero uniqueness, and are many and narrow. So the search tries long."""
        return 3

    @cached_property
    def _spread(self) -> Spread:
        """The data's, with each empty cell taken as independent of the others."""
        if self._data.is_complete:
            return self._data.spread
        return self._completed(independent(self._part, self._data))

    @cached_property
    def _residuals(self) -> Array:
        """Each column's variance given the others, shrunk as in Jöreskog's start."""
        part, d = self._part, len(self._part.columns)
        root = self._spread.root / part.spread[:, None]
        if self._data.samples.n_rows <= d or part.isotropic:
            return np.asarray(part.spread**2 * part.varies / 2)
        precision = factorise((root @ root.T + 1e-6 * np.eye(d))[None])[0][0]  # type: ignore[index]
        return np.asarray((1 - self.size / d / 2) * part.spread**2 / precision.diagonal())

    def _completed(self, params: AllParams) -> Spread:
        spread: Spread = self.stages[0].problem.evaluate(params).stats[0]
        return spread

    def _start(self, uniqueness: Array, rng: Random, scatter: float = 0.0) -> AllParams:
        """On a few columns the M-step needs no loadings, and so makes a start by itself."""
        part, spread = self._part, self._spread
        if self._fixed or part.textbook or part.isotropic or len(uniqueness) > FEW:
            return self._with_loadings(uniqueness, rng, scatter)
        uniqueness = np.maximum(uniqueness, part.floor)
        return [part.pack(spread.mean, *climb(spread.root, uniqueness, part.floor, self.size))]

    def _with_loadings(self, uniqueness: Array, rng: Random, scatter: float = 0.0) -> AllParams:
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
    rest = law.solve(spread.root)
    rest *= law.noise
    following = principal_axes(rest, rest[:, [np.einsum("ar,ar->r", rest, rest).argmax()]])[1][0]
    if law.strengths[-1] ** 2 < _CLEAR_GAP * (following - 1 + _CLEAR_SHARE):
        return False
    if min(n / 2, spread.root.shape[1]) < d:  # Too few rows to measure the misfit.
        return bool(following < 1.5 * (1 + np.sqrt(d / n)) ** 2)
    log_volume = np.linalg.slogdet(spread.root @ spread.root.T)[1]
    misfit = -2 * law.log_likelihood(spread) / n - log_volume - d * (1 + LOG_2PI)
    chance = ((d - q) ** 2 - d - q) / 2 / (n - d / 2)
    signals = np.square(law.loadings @ law.turn[-1]) / law.uniqueness
    return bool(_CLEAR_GAP * (misfit - chance) < np.log1p(signals).sum() - np.log1p(signals.sum()))
