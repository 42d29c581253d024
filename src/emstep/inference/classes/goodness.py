"""How well latent classes reproduce the table of categorical answers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from emstep.arrays import Array
from emstep.engine.problem import Meter, Problem
from emstep.errors import DataError
from emstep.executors.threads import InMemory, Workers
from emstep.families.proportions import Proportions
from emstep.inference.classes.questions import Questions
from emstep.inference.differences import log_likelihoods
from emstep.inference.sample import converged
from emstep.models.composite import AllParams, Composite, Prepared, Slot
from emstep.models.rows import Rows

_MOST_COMPLETIONS = 2_000_000
_LEAST_MEAN_COUNT = 5  # In a sparser table G² is far from chi-squared.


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


def goodness(questions: Questions, params: AllParams, rows: Rows) -> GoodnessOfFit:
    patterns, kinds = rows.distinct()
    codes, counts = questions.answers(patterns), np.bincount(kinds, rows.unit_weights())
    fitted = log_likelihoods(questions.model, params, patterns)
    n, n_cells = counts.sum(), math.prod(questions.sizes)
    if (codes < 0).any():
        best, chi_squared = _saturated(codes, counts, questions.sizes), math.nan
    else:
        best = scipy.special.xlogy(counts, counts / n).sum()
        chi_squared = float(counts**2 @ np.exp(np.minimum(-fitted, 600)) / n - n)
    g_squared = max(2 * float(best - counts @ fitted), 0.0)
    df = n_cells - 1 - questions.model.n_parameters
    n_whole = int(counts[(codes >= 0).all(1)].sum())
    is_fair = df > 0 and n_whole >= _LEAST_MEAN_COUNT * n_cells
    p_value = float(scipy.special.chdtrc(df, g_squared)) if is_fair else math.nan
    return GoodnessOfFit(g_squared, chi_squared, df, p_value)


class _Saturated(Composite):
    """A probability for each cell of the table. A row with gaps may lie in any of several."""

    def e_step(self, params: Prepared, data: tuple[Any, Array]) -> tuple[float, list[Array]]:
        (cells, counts), p = data, np.exp(params[0])
        chances = cells @ p
        return float(counts @ np.log(chances)), [p * (counts / chances @ cells)]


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
    data = scipy.sparse.csr_array((np.ones(len(cells)), (patterns, cells))), counts
    size = data[0].shape[1]
    model = _Saturated([Slot(Proportions("p"), size)])
    with Workers(1) as workers:
        problem = Problem(model, InMemory([data], workers), Meter())
        return converged(problem, [{"p": np.full(size, 1 / size)}]).log_likelihood
