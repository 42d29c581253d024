"""Confidence intervals that stay inside a parameter's range."""

from statistics import NormalDist

import numpy as np
import scipy

from emstep.arrays import Array
from emstep.families.spaces import Domain
from emstep.inference.survey import Survey


def quantile(level: float, survey: Survey | None) -> float:
    """Return how many standard errors a symmetric interval reaches each way."""
    if not survey:
        return NormalDist().inv_cdf((1 + level) / 2)
    return float(scipy.special.stdtrit(survey.degrees_of_freedom, (1 + level) / 2))


def intervals(
    values: Array, errors: Array, reach: float, domains: Array, origins: Array, seen: Array
) -> Array:
    """Return (2, values) limits. Symmetric ones would `reach` so many errors each way.

    A probability or a rate gets the values that lie so many of their own errors from the estimate,
    as in Wilson's interval. Only the `seen` share of its variance, which complete data would leave
    too, is that of a count and changes with the value. The rest comes from not knowing the
    components, and does not vanish near a bound, as the logit or the logarithm would have it.
    """
    signs, widths, values = np.array([[-1.0], [1.0]]), reach * errors, values - origins
    is_share = (domains == Domain.PROBABILITY) | (domains == Domain.SIMPLEX)
    is_rate, counted = domains == Domain.NON_NEGATIVE, seen * widths**2

    def solved(square: Array | float, linear: Array) -> Array:
        root = np.sqrt(linear**2 + 4 * square * widths**2)
        return np.asarray(np.maximum(values + (linear + signs * root) / (2 * square), 0))

    with np.errstate(all="ignore"):
        pull = counted / (values * (1 - values))
        shares = np.minimum(solved(1 + pull, pull * (1 - 2 * values)), 1)
        rates = solved(1, np.minimum(counted / values, reach * widths))
        positive = values * np.exp(signs * widths / values)
    kinds = [is_share, is_rate, domains == Domain.POSITIVE]
    return np.asarray(
        origins + np.select(kinds, [shares, rates, positive], values + signs * widths)
    )
