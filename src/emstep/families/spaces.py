"""Where a parameter may lie, and what follows: its count, its checks and its repair."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.kernels.shares import keep_inside, share_out

_TINY = 1e-300


class Domain(Enum):
    """The values that a parameter may take. Each member's value is how a message describes it."""

    REAL = "finite"
    POSITIVE = "above 0"
    NON_NEGATIVE = "0 or more"
    PROBABILITY = "from 0 to 1"
    SIMPLEX = "probabilities that sum to 1"  # Along the last axis.
    COVARIANCE = "symmetric and positive definite"


@dataclass(frozen=True)
class Space:
    """Where one parameter array may lie. A family declares one for each of its parameters.

    Attributes:
        domain: The values that an entry may take.
        shape: The array's shape after its leading axis of components.
        shared: Marks the entries that are equal in all components. It broadcasts against `shape`.
        used: Marks the entries that are not padding. It broadcasts against `shape`.
    """

    domain: Domain
    shape: tuple[int, ...] = ()
    shared: bool | Array = False
    used: bool | Array = True

    def free(self, k: int, fixed: Array | None) -> Array:
        """Mark the entries that are estimated, each shared one once."""
        free = np.full((k, *self.shape), self.used)
        if self.shared is not False:
            free[1:] &= np.logical_not(self.shared)
        return free if fixed is None else free & np.isnan(fixed)

    def count(self, k: int, fixed: Array | None) -> int:
        """Return the number of free parameters in k components."""
        free = self.free(k, fixed)
        sums = np.count_nonzero(free.any(-1)) if self.domain is Domain.SIMPLEX else 0
        return int(np.count_nonzero(free) - sums)

    def hold(self, value: Array, fixed: Array) -> Array:
        """Put the fixed entries into `value`. In a simplex the others share what is left."""
        free = np.isnan(fixed)
        if self.domain is Domain.SIMPLEX:
            left = np.maximum(1 - np.nansum(fixed, -1, keepdims=True), 0)
            share = np.where(free & self.used, value + _TINY, 0)
            value = left * ratio(share, share.sum(-1, keepdims=True), 0)
        return np.where(free, value, fixed)

    def repair(self, value: Array, anchor: Array) -> Array:
        """Take the entries of `value` that left the domain from `anchor` instead."""
        if (most := self._most) is None:
            return value
        flat = (inside := np.empty(value.shape)).ravel()
        keep_inside(value.ravel(), anchor.ravel(), most, flat)
        if self.domain is Domain.SIMPLEX:
            share_out(flat, flat, value.shape[-1], 0.0, flat)
        return inside

    @cached_property
    def _most(self) -> float | None:
        """The upper end of a domain that begins at 0."""
        ends = {Domain.REAL: None, Domain.COVARIANCE: None, Domain.PROBABILITY: 1.0}
        return ends.get(self.domain, np.inf)

    def scales(self, value: Array) -> Array:
        """Return the standard deviation that one row leaves in each entry, roughly."""
        if self.domain is Domain.POSITIVE:
            return value
        if self.domain is Domain.PROBABILITY:
            return np.asarray(np.sqrt(value * (1 - value) + 1e-8))
        return np.ones(value.shape) if self.domain is Domain.REAL else np.sqrt(value + 1e-8)

    def contains(self, value: Array) -> bool:
        """Say whether the entries that are not NaN can lie in the domain."""
        given = value[~np.isnan(value)]
        if not np.isfinite(given).all():
            return False
        if self.domain is Domain.SIMPLEX:
            total, whole = np.nansum(value, -1), ~(np.isnan(value) & self.used).any(-1)
            sums_fit = np.where(whole, abs(total - 1), total - 1) < 1e-5
            return bool((given >= 0).all() and sums_fit.all())
        if self.domain is Domain.COVARIANCE:
            variances = np.diagonal(value, axis1=1, axis2=2)
            if (variances <= 0).any():
                return False
            roots = np.sqrt(np.where(np.isnan(variances), 1.0, variances))
            correlation = value / roots[:, :, None] / roots[:, None, :]
            empty = np.isnan(value)
            is_off = abs(correlation - correlation.mT) > 1e-6 + 1e-5 * abs(correlation.mT)
            is_skew = (is_off | (empty != empty.mT)).any()
            complete = correlation[~empty.any((1, 2))]
            return not is_skew and bool((np.linalg.eigvalsh(complete) > 0).all())
        if self.domain is Domain.PROBABILITY and (given > 1).any():
            return False
        positive = given > 0 if self.domain is Domain.POSITIVE else given >= 0
        return self.domain is Domain.REAL or bool(positive.all())


def checked(value: Any, name: str, domain: Domain, *shape: int) -> Array:
    """Return saved numbers as an array, if they have this shape and lie in the domain."""
    array = np.array(value, np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but needs shape {shape}")
    if np.isnan(array).any() or not Space(domain).contains(array):
        raise ValueError(f"{name} must be {domain.value}")
    return array


def ratio(top: Array, bottom: Array, otherwise: Array | float) -> Array:
    """Divide, but where nothing was counted in `bottom`, give `otherwise`."""
    if bottom.min() > 0:
        return top / bottom
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), otherwise)


def safe_log(value: Array) -> Array:
    """Take logarithms with a large finite value at 0, so that 0 times log(0) is 0."""
    return np.log(np.maximum(value, _TINY))
