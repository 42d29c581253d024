"""Covariances that a user gives, for `start`, `fixed` or `prior`."""

import numpy as np

from emstep.arrays import Array
from emstep.families.normal import structures
from emstep.families.normal.moments import as_matrices


def as_stack(code: str, value: Array, k: int, d: int) -> Array:
    """Turn scikit-learn's shapes into (k, d, d): (d, d) tied, (k, d) diag and (k,) spherical.

    An entry that is NaN takes the value across the diagonal.
    """
    if (variances := as_variances(code, value, k, d)) is not None:
        return as_matrices(variances)
    if value.shape == (d, d):
        value = np.repeat(value[None], k, 0)
    return np.where(np.isnan(value), value.mT, value) if value.shape == (k, d, d) else value


def as_variances(code: str, value: Array, k: int, d: int) -> Array | None:
    """Return (k, d) variances, or None if the value has to be read as matrices."""
    if value.ndim == 0 or (value.shape == (k,) and code[1] == "I"):
        return value.reshape(-1, 1) * np.ones((k, d))
    return value if value.shape == (k, d) and code[2] == "I" else None


def spread_fixed(code: str, fixed: Array) -> Array:
    """Spread fixed entries over those that the structure makes equal, or refuse them."""
    if code in ("VVV", "VVI"):
        return fixed
    if not np.isnan(fixed).any():
        nearest = structures.estimate(code, fixed, np.ones(len(fixed)), fixed)
        if (abs(nearest - fixed) > 1e-6 * abs(fixed).max()).any():
            raise ValueError(f"does not have the structure {code}")
        return fixed
    if np.isnan(fixed).all():
        return fixed
    axes = {"EEE": (0,), "EEI": (0,), "VII": (1,), "EII": (0, 1)}.get(code)
    if axes is None:
        raise ValueError(
            f"can be fixed only as a whole, since {code} ties its entries to each other"
        )
    common = np.broadcast_to(np.fmax.reduce(fixed, axes, keepdims=True), fixed.shape)
    if (abs(fixed - common) > 1e-9 * abs(common)).any():
        raise ValueError(f"differs in entries that {code} makes equal")
    return common.copy()
