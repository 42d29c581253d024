"""How a response depends on its linear predictor.

Each law takes the predictor, or for a law with a scale the standardised residual, of shape
(k, d, n), and the cells. It returns the log densities up to a constant for each row, their slopes
by the predictor, and minus their second derivatives. An empty cell gives 0 in all three.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import erfcx, log_ndtr

from emstep.arrays import Array

_LARGEST_EXPONENT = 300.0  # Sums and products of such powers of e are still finite.


class Cells(NamedTuple):
    """A tile of a block, with the rows along the last axis and 0 where a cell is empty."""

    response: Array  # (d, n)
    seen: Array  # (d, n)
    size: Array  # (d, n): the trials, or 1 unless the cell is censored.
    constant: Array  # (1, n): what the log density adds, whatever the parameters.
    predictors: Array  # (p, n)


Terms: TypeAlias = tuple[Array, Array, Array]


def bounded_exp(values: Array) -> Array:
    return np.exp(np.minimum(values, _LARGEST_EXPONENT))


def _poisson(predictor: Array, cells: Cells) -> Terms:
    mean = bounded_exp(predictor)
    mean *= cells.size
    return (
        cells.response * np.minimum(predictor, _LARGEST_EXPONENT) - mean,
        cells.response - mean,
        mean,
    )


def _binomial(predictor: Array, cells: Cells) -> Terms:
    """Work with the less likely outcome, whose small probability does not round away."""
    distance = abs(predictor)
    odds = np.exp(-np.minimum(distance, _LARGEST_EXPONENT))
    likelier = 1 / (1 + odds)
    surprises = cells.response - cells.size * (predictor > 0)
    expected = cells.size * odds * likelier
    densities = surprises * predictor - cells.size * np.log1p(odds)
    return densities, surprises + np.where(predictor > 0, expected, -expected), expected * likelier


def _normal(residual: Array, cells: Cells) -> Terms:
    densities = np.square(residual)
    densities *= -0.5
    if not (censored := cells.seen > cells.size).any():
        return densities, residual, cells.seen[None]
    at: Any = (slice(None), *np.nonzero(censored))
    slopes, weights, tail = residual.copy(), np.ones(residual.shape) * cells.seen, residual[at]
    hazard = np.sqrt(2 / np.pi) / erfcx(np.maximum(tail, -30) / np.sqrt(2))
    densities[at], slopes[at] = log_ndtr(-tail), hazard
    weights[at] = np.where(tail < 1e4, hazard * (hazard - tail), 1)
    return densities, slopes, weights


def _extreme_value(residual: Array, cells: Cells) -> Terms:
    hazard = bounded_exp(residual)
    hazard *= cells.seen
    return cells.size * residual - hazard, hazard - cells.size, hazard


LAWS: dict[str, Callable[[Array, Cells], Terms]] = {
    "poisson": _poisson,
    "binomial": _binomial,
    "gaussian": _normal,
    "extreme value": _extreme_value,
}
