"""How well latent classes reproduce the table of categorical answers, whole and in pairs."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import chdtrc, xlogy

from emstep.arrays import Array
from emstep.engine.problem import Meter, Problem
from emstep.engine.run import Run, Settings
from emstep.errors import DataError
from emstep.executors.threads import InMemory, Workers
from emstep.families.bernoulli import Bernoulli
from emstep.families.categorical import Categorical
from emstep.families.spaces import ratio, safe_log
from emstep.models.composite import AllParams
from emstep.models.mixture import MixtureModel, normalised
from emstep.models.rows import Rows

_MOST_COMPLETIONS = 2_000_000
_MOST_CATEGORIES = 2000
_LEAST_MEAN_COUNT = 5  # In a sparser table G² is far from chi-squared.
_TILE = 2048


@dataclass(frozen=True)
class GoodnessOfFit:
    """The model against the saturated one, which gives each pattern of answers its own chance.

    Attributes:
        g_squared: Twice the difference in log-likelihood.
        chi_squared: Pearson's statistic, or NaN if any cell is empty.
        df: The number of possible patterns, less 1, less the model's parameters.
        p_value: Of G². With no bootstrap it is NaN under five rows for each possible pattern.
    """

    g_squared: float
    chi_squared: float
    df: int
    p_value: float

    def __str__(self) -> str:
        tail = f"p = {self.p_value:.3g}"
        if math.isnan(self.p_value):
            tail = "too sparse a table for p without n_boot" if self.df > 0 else "so no test"
        return f"G² = {self.g_squared:.3f} on {self.df:,} degrees of freedom, {tail}"


class Items:
    """The Categorical and Bernoulli columns of a mixture."""

    def __init__(self, model: MixtureModel) -> None:
        if not model.emissions.are_alike:
            raise ValueError("G² and bivariate residuals need the same families in every class.")
        self._model = model
        self._parts = {
            index: slot.part
            for index, slot in enumerate(model.slots)
            if isinstance(slot.part, (Bernoulli, Categorical))
        }
        self.names: list[Hashable] = [c for part in self._parts.values() for c in part.columns]
        self.sizes: list[int] = [size for part in self._parts.values() for size in _sizes(part)]

    def goodness(self, params: AllParams, rows: Rows) -> GoodnessOfFit:
        codes = self._codes(rows)
        _, firsts, inverse = np.unique(codes, return_index=True, return_inverse=True, axis=0)
        codes, counts = codes[firsts], np.bincount(inverse.ravel(), rows.unit_weights())
        fitted = normalised(self._model.log_joint(params, rows.take(firsts)))[1]
        n, n_cells = counts.sum(), math.prod(self.sizes)
        if (codes < 0).any():
            best, chi_squared = _saturated(codes, counts, self.sizes), math.nan
        else:
            best = xlogy(counts, counts / n).sum()
            chi_squared = float(counts**2 @ np.exp(np.minimum(-fitted, 600)) / n - n)
        g_squared = max(2 * float(best - counts @ fitted), 0.0)
        df = n_cells - 1 - self._model.n_parameters
        n_whole = int(counts[(codes >= 0).all(1)].sum())
        is_fair = df > 0 and n_whole >= _LEAST_MEAN_COUNT * n_cells
        p_value = float(chdtrc(df, g_squared)) if is_fair else math.nan
        return GoodnessOfFit(g_squared, chi_squared, df, p_value)

    def pairs(self) -> pd.DataFrame:
        """List the pairs of columns in the order of `pair_statistics`."""
        if len(self.names) < 2 or sum(self.sizes) > _MOST_CATEGORIES:
            raise ValueError(
                "Bivariate residuals need two or more Categorical or Bernoulli columns, with at "
                f"most {_MOST_CATEGORIES:,} categories in all."
            )
        pairs = combinations(zip(self.names, self.sizes, strict=True), 2)
        listed = [(first, second, (a - 1) * (b - 1)) for (first, a), (second, b) in pairs]
        return pd.DataFrame(listed, columns=["first", "second", "df"])

    def pair_statistics(self, params: AllParams, rows: Rows) -> Array:
        """Return Pearson's statistic for each pair's table, over the rows that answer both.

        Observed less expected is taken as the covariance within the classes. For complete data
        that is the same at the maximum, and it stays centred where cells are missing at random.
        """
        chances, owners = self._chances(params), np.repeat(np.arange(len(self.sizes)), self.sizes)
        firsts = np.cumsum(self.sizes) - self.sizes
        categories = np.arange(len(owners)) - firsts[owners]
        excess, expected = np.zeros((2, len(owners), len(owners)))
        for tile in rows.pieces(_TILE):
            resp = normalised(self._model.log_joint(params, tile))[0] * tile.unit_weights()
            codes = self._codes(tile)[:, owners]
            marks, seen = codes == categories, codes >= 0
            for own, p in zip(np.sqrt(tile.to_rows(resp))[:, :, None], chances, strict=True):
                fitted = own * seen * p
                residuals = own * marks - fitted
                excess += residuals.T @ residuals
                expected += fitted.T @ fitted
        terms = np.add.reduceat(ratio(excess**2, expected, 0.0), firsts, 0)
        return np.asarray(np.add.reduceat(terms, firsts, 1)[np.triu_indices(len(firsts), 1)])

    def _codes(self, rows: Rows) -> Array:
        """Return (rows, columns) categories numbered from 0, with -1 where a cell is empty."""
        return np.hstack([part.places(rows.blocks[at]) for at, part in self._parts.items()])

    def _chances(self, params: AllParams) -> Array:
        """Return the (k, categories of all columns) probabilities."""
        chances = []
        for index, part in self._parts.items():
            p = params[index]["p"]
            p = p if isinstance(part, Categorical) else np.stack([1 - p, p], 2)
            chances.append(p[:, np.arange(p.shape[2]) < np.c_[_sizes(part)]])
        return np.hstack(chances)


def _sizes(part: Bernoulli | Categorical) -> list[int]:
    return (
        [*map(len, part.categories)] if isinstance(part, Categorical) else [2] * len(part.columns)
    )


class _Saturated:
    """A probability for each cell of the table. A row with gaps may lie in any of several."""

    def e_step(self, p: Array, data: tuple[csr_array, Array]) -> tuple[float, Array]:
        cells, counts = data
        chances = cells @ p
        return float(counts @ np.log(chances)), p * (counts / chances @ cells)

    def m_step(self, stats: Array, p: Array) -> Array:
        return np.asarray(stats / stats.sum())

    def q(self, p: Array, stats: Array) -> float:
        return float(stats @ safe_log(p))

    def project(self, p: Array, anchor: Array) -> Array:
        return self.m_step(np.where(p > 0, p, anchor), anchor)


def _saturated(codes: Array, counts: Array, sizes: list[int]) -> float:
    """Return the saturated log-likelihood, with the empty cells missing at random."""
    if (codes < 0).any(1).all():
        raise DataError("No row answers every item, so the whole table is not there to test.")
    answers = (codes >= 0).any(1)
    codes, counts = codes[answers], counts[answers]
    if np.where(codes < 0, sizes, 1.0).prod(1).sum() > _MOST_COMPLETIONS:
        raise DataError(
            f"The empty cells can be filled in more than {_MOST_COMPLETIONS:,} ways, too many to "
            "fit the saturated model that G² needs. bivariate_residuals() has no such limit."
        )
    patterns, cells = np.arange(len(codes)), np.zeros(len(codes), np.intp)
    for column, size in zip(codes.T, sizes, strict=True):
        own = column[patterns, None]
        at, category = np.nonzero((own < 0) | (own == np.arange(size)))
        patterns, cells = patterns[at], pd.factorize(cells[at] * size + category)[0]
    data = csr_array((np.ones(len(cells)), (patterns, cells))), counts
    start = np.full(data[0].shape[1], 1 / data[0].shape[1])
    with Workers(1) as workers:
        run = Run(Problem(_Saturated(), InMemory([data], workers), Meter()), start, Settings())
        run.advance(Settings.tol)
    return run.point.log_likelihood
