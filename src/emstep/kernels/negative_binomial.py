"""The negative binomial log density and its derivatives, exact up to the Poisson limit."""

import math

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf

_SERIES_FROM = 15.0


@leaf()
def _stirling(x: float) -> tuple[float, float, float]:
    """Return log Γ(x) − (x − ½) log x + x up to a constant, ψ(x) − log x, and ψ′(x) − 1/x."""
    far, product, first, second = x, 1.0, 0.0, 0.0
    while far < _SERIES_FROM:
        product, first, second = product * far, first - 1 / far, second + 1 / (far * far)
        far += 1
    t = 1 / far
    u = t * t
    value = t * (1 / 12 - u * (1 / 360 - u * (1 / 1260 - u * (1 / 1680 - u / 1188))))
    first -= t / 2 + u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u / 132))))
    second += u * (1 / 2 + t * (1 / 6 - u * (1 / 30 - u * (1 / 42 - u * (1 / 30 - u * 5 / 66)))))
    if far > x:
        log_far, log_x = math.log(far), math.log(x)
        value += (far - 0.5) * log_far - (x - 0.5) * log_x - (far - x) - math.log(product)
        first += log_far - log_x
        second += t - 1 / x
    return value, first, second


@leaf()
def log_densities(counts: Array, mean: float, size: float, out: Array) -> None:
    """Fill `out`, (3, n), for counts y, and with zeros where y is NaN.

    Its rows are the log density plus log y!, and its first and minus its second derivative by
    log(size). Differences of log Γ would lose every digit of these when the size is large.
    """
    value_0, first_0, second_0 = _stirling(size)
    log_mean = math.log(mean)
    for i in range(counts.size):
        y = counts[i]
        if np.isnan(y):
            out[:, i] = 0.0
            continue
        value, first, second = _stirling(y + size)
        excess = (y - mean) / (size + mean)
        log_ratio = math.log1p(excess) if excess > -0.5 else math.log((y + size) / (size + mean))
        out[0, i] = (
            (y + size) * log_ratio
            + y * (log_mean - 1)
            - 0.5 * math.log1p(y / size)
            + (value - value_0)
        )
        out[1, i] = size * ((log_ratio - excess) + (first - first_0))
        out[2, i] = -size * size * (second - second_0 + excess * excess / (y + size)) - out[1, i]
