"""The M-step for a stack of covariances: a structure, a floor and any fixed entries."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from emstep.arrays import Array
from emstep.families.normal import held, structures
from emstep.families.normal.density import q_terms
from emstep.families.normal.floor import Floor, is_above, lift
from emstep.families.normal.moments import diagonal, each
from emstep.kernels.quadratic import is_clear

_UNCOUPLED = ("VVV", "VVI", "EEE", "EEI")  # No entry of these constrains another entry.
_EMPTY = 1e-100
_CONDITION = 1e-11  # A Cholesky factor cannot resolve a smaller part of a variance.


@dataclass(frozen=True)
class Covariances:
    code: str
    floor: Floor
    min_variance: float = 0.0

    def m_step(
        self, scatter: Array, counts: Array, noise: Array, previous: Array, fixed: Array | None
    ) -> Array:
        """Raise Q from `previous`, given the scatter about the new means."""
        if fixed is not None and not np.isnan(fixed).any():
            return fixed
        scatter, counts = _filled(scatter, counts, previous)
        regular = self._regular(scatter, counts, noise)
        best = structures.estimate(self.code, regular, counts, previous)
        if fixed is None and regular is scatter and self._is_clear(best, noise, counts):
            return best
        floor = np.maximum(self._floor(scatter, counts, noise), self.min_variance)
        if not is_above(best, floor):
            best = self._lift(best, scatter, counts, floor, previous)
        if fixed is not None:
            best = self._hold(best, previous, fixed)
        # The floor moves a little with the rounding error, so the previous value may be better.
        gains = q_terms(best, scatter, counts) - q_terms(previous, scatter, counts)
        if self.code in ("VVV", "VVI", "VII"):
            return np.where(each(gains, best) >= 0, best, previous)
        return best if gains.sum() >= 0 else previous

    def project(self, stack: Array, anchor: Array, fixed: Array | None) -> Array | None:
        counts, noise = _exact(*stack.shape[:2])
        if not (self.code in ("VVV", "VVI") and self._is_clear(stack, noise, counts)):
            if not is_above(stack, noise):
                return None
            stack = structures.estimate(self.code, stack, counts, anchor)
            if not self._is_clear(stack, noise, counts):
                floor = np.maximum(self._floor(stack, counts, noise), self.min_variance)
                stack = self._lift(stack, stack, counts, floor, anchor)
        return stack if fixed is None else held.completed(stack, fixed)

    def collapsed(self, scatter: Array, counts: Array, noise: Array, previous: Array) -> Array:
        """Mark the components that only the floor keeps from shrinking without limit."""
        scatter, counts = _filled(scatter, counts, previous)
        best = structures.estimate(
            self.code, self._regular(scatter, counts, noise), counts, previous
        )
        best = best / 1.5  # A slice of one rounded value can come to rest just above the floor.
        if self._is_clear(best, noise, counts):
            return np.zeros(len(counts), bool)
        raised = lift(best, self._floor(scatter, counts, noise))[1]
        return np.asarray(raised > (self.code[1] != "I") * self.floor.n_redundant)

    def n_parameters(self, k: int, fixed: Array | None) -> int:
        if fixed is None:
            return structures.count_parameters(self.code, k, len(self.floor.variances))
        free = np.isnan(fixed if self.code[0] == "V" else fixed[:1])
        if self.code[1] == "I":
            return int(free[:, 0].sum())
        return int((free if free.ndim == 2 else np.triu(free)).sum())

    def _is_clear(self, stack: Array, noise: Array, counts: Array) -> bool:
        """A quick test that is true only above every floor."""
        k, d = noise.shape
        return is_clear(stack.reshape(k, d, -1), self._least[k > 1], noise, counts, _CONDITION)

    @cached_property
    def _least(self) -> list[Array]:
        """The least variances of one component, and of several."""
        return [self.floor.for_components(k) + self.min_variance for k in (1, 2)]

    def _floor(self, scatter: Array, counts: Array, noise: Array) -> Array:
        """Return the data's floor, or the rounding error of a variance if that is more: (k, d)."""
        floor = self.floor.for_components(len(counts))
        noise = noise + _CONDITION * diagonal(scatter) * (scatter.ndim == 3)
        if self.code[0] == "E" and self.code[1] != "V":
            noise, counts = noise.sum(0), np.full(len(counts), counts.sum())
        least = floor.min() if self.code[1] == "I" else floor
        return np.asarray(np.maximum(noise / counts[:, None], least))

    def _regular(self, scatter: Array, counts: Array, noise: Array) -> Array:
        """Give a flat scatter some volume, for the structures that divide by it."""
        if self.code in _UNCOUPLED or self._is_clear(
            scatter / each(counts, scatter), noise, counts
        ):
            return scatter
        return lift(scatter, 1e-3 * counts[:, None] * self._floor(scatter, counts, noise))[0]

    def _lift(
        self, best: Array, scatter: Array, counts: Array, floor: Array, previous: Array
    ) -> Array:
        if self.code in _UNCOUPLED:
            return lift(best, floor)[0]
        if self.code[1] == "I":
            return np.asarray(np.maximum(best, floor.max(1, keepdims=True)))
        lifted = lift(scatter, floor * counts[:, None])[0]
        return structures.estimate(self.code, lifted, counts, previous)

    @staticmethod
    def _hold(best: Array, previous: Array, fixed: Array) -> Array:
        if best.ndim == 2:
            return np.where(np.isnan(fixed), best, fixed)
        return np.array(list(map(held.better_covariance, best, previous, fixed)))


@lru_cache(64)
def _exact(k: int, d: int) -> tuple[Array, Array]:
    """Return the counts and the noise with which covariances stand for their own scatter."""
    return np.ones(k), np.zeros((k, d))


def _filled(scatter: Array, counts: Array, previous: Array) -> tuple[Array, Array]:
    """Give a component with no rows a trace of its previous covariance, so that it keeps it."""
    if min(counts.tolist()) > _EMPTY:
        return scatter, counts
    empty = counts <= _EMPTY
    return np.where(each(empty, scatter), _EMPTY * previous, scatter), np.maximum(counts, _EMPTY)
