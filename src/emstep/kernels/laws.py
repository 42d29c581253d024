"""How a response depends on its linear predictor.

A law takes the predictor, or if it has a scale the standardised residual z, with the cell's `size`:
its trials, or 1 unless it is censored. It returns the log density up to a constant for the row, its
slope by the predictor, and minus its second derivative.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from emstep.arrays import Array
from emstep.kernels.compiler import inner, leaf
from emstep.kernels.elementary import exp, log, log1p

POISSON, BINOMIAL, NORMAL, CENSORED_NORMAL, EXTREME_VALUE = range(5)  # The last three have a scale.
LARGEST_EXPONENT = 300.0  # Sums and products of such powers of e are still finite.

Terms: TypeAlias = tuple[float, float, float]

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_PIVOT = 5.0


def _tail_series() -> Array:
    """Fit (1 + z) exp(z²/2) P(Z > z), which is smooth in (z − pivot) / (z + pivot) for z ≥ 0."""

    def smooth(t: Array) -> Any:
        z = _PIVOT * (1 + t) / (1 - t)
        return (1 + z) * erfcx(z / np.sqrt(2)) / 2

    return np.array(Chebyshev.interpolate(smooth, 23).convert(kind=Polynomial).coef)


_TAIL_SERIES = _tail_series()


@inner
def _poisson(predictor: float, response: float, size: float) -> Terms:
    predictor = min(predictor, LARGEST_EXPONENT)
    mean = exp(predictor)
    return response * predictor - mean, response - mean, mean


@inner
def _binomial(predictor: float, response: float, size: float) -> Terms:
    """Work with the less likely outcome, whose small probability does not round away."""
    odds = exp(-min(abs(predictor), LARGEST_EXPONENT))
    likelier = 1 / (1 + odds)
    surprises = response - size if predictor > 0 else response
    expected = size * odds * likelier
    slope = surprises + expected if predictor > 0 else surprises - expected
    return surprises * predictor - size * log1p(odds), slope, expected * likelier


@inner
def _normal(z: float, response: float, size: float) -> Terms:
    return -0.5 * z * z - _LOG_ROOT_TWO_PI, z, 1.0


@inner
def _six_terms(t: float, first: int) -> Any:
    c = _TAIL_SERIES[first:]
    return c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * c[5]))))


@inner
def _censored_normal(z: float, response: float, size: float) -> Terms:
    t = (abs(z) - _PIVOT) / (abs(z) + _PIVOT)
    shift = t**6  # Written out in parts, since an inner loop would stop the rows from vectorising.
    series = _six_terms(t, 0) + shift * (
        _six_terms(t, 6) + shift * (_six_terms(t, 12) + shift * _six_terms(t, 18))
    )
    tail, exponent = series / (1 + abs(z)), -0.5 * z * z
    # Above 0, the density and the survival are both taken over exp(exponent), which may underflow.
    density = 1.0 if z > 0 else exp(exponent)
    survival = tail if z > 0 else 1 - tail * density
    hazard = density / (np.sqrt(2 * np.pi) * survival)
    log_survival = log(survival) + (exponent if z > 0 else 0.0)
    weight = hazard * (hazard - z) if z < 1e4 else 1.0
    return _normal(z, response, size) if size > 0 else (log_survival, hazard, weight)


@inner
def _extreme_value(z: float, response: float, size: float) -> Terms:
    hazard = exp(min(z, LARGEST_EXPONENT))
    return size * z - hazard, hazard - size, hazard


@inner
def _sweep(law: Any, argument: Array, cells: Array, out: Array, n: int) -> None:
    for i in range(n):
        seen = cells[1, i]
        density, slope, weight = law(argument[i], cells[0, i], cells[2, i])
        out[0, i], out[1, i], out[2, i] = seen * density, seen * slope, seen * weight


@leaf()
def apply_law(law: int, argument: Array, cells: Array, out: Array, n: int) -> None:
    """Fill `out`, (3, n or more), with the law's terms, or with 0 where a cell is empty.

    The rows of `cells` are the responses, whether they are there, and their sizes.
    """
    if law == POISSON:
        _sweep(_poisson, argument, cells, out, n)
    elif law == BINOMIAL:
        _sweep(_binomial, argument, cells, out, n)
    elif law == NORMAL:
        _sweep(_normal, argument, cells, out, n)
    elif law == CENSORED_NORMAL:
        _sweep(_censored_normal, argument, cells, out, n)
    else:
        _sweep(_extreme_value, argument, cells, out, n)
