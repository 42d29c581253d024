"""Probabilities estimated from expected counts, such as a mixture's weights."""

import numpy as np

from emstep.arrays import Array
from emstep.families.base import Family
from emstep.families.part import Params, Part
from emstep.families.spaces import Domain, Space, ratio, safe_log
from emstep.kernels.shares import share_out


class _Shares(Part):
    """One array named `key` that sums to 1 along its last axis. Its statistics are counts."""

    key = "p"
    least = 0.0  # What an M-step leaves to an entry that was possible.

    def m_step(self, stats: Array, params: Params) -> Params:
        before, shares = params[self.key], np.empty(stats.shape)
        share_out(stats.ravel(), before.ravel(), stats.shape[-1], self.least, shares.ravel())
        return {self.key: shares}

    def q(self, params: Params, stats: Array) -> float:
        return float(np.vdot(stats, safe_log(params[self.key])))

    def gradient(self, params: Params, stats: Array) -> Params:
        return {self.key: ratio(stats, params[self.key], 0.0)}


class Tallied(_Shares, Family):
    """A family whose parameter is such a set of probabilities."""

    is_continuous = False

    def prior_statistics(self, centre: Params, rows: float) -> Array:
        """Count an imagined row as one draw."""
        return rows * centre["p"]

    def temper(self, stats: Array) -> Array:
        # The second term keeps a category that a sample lacks possible for the whole data.
        return np.asarray(stats + 0.02 * stats.mean(0) + 1e-3 * self.spaces["p"].used)


class Proportions(_Shares):
    """The probabilities of the hidden variable."""

    def __init__(self, key: str, shape: tuple[int, ...] = ()) -> None:
        self.key, self.shape = key, shape

    def declare(self) -> dict[str, Space]:
        return {self.key: Space(Domain.SIMPLEX, self.shape)}

    def prepare(self, params: Params) -> Array:
        """Return the logarithms."""
        return safe_log(params[self.key])

    def accept(self, key: str, value: Array, k: int) -> Array:
        """Scale weights up that leave a share out, as those of a fit with stray rows do."""
        is_short = key == "weights" and value.shape == (k,) and 0.1 <= value.sum() < 1 - 1e-9
        return super().accept(key, value / value.sum() if is_short else value, k)

    def prior_statistics(self, centre: Params, rows: float) -> Array:
        """Spread `rows` for each category in the proportions of `centre`: a Dirichlet prior."""
        proportions = centre[self.key]
        return np.asarray(rows * proportions.shape[-1] * proportions)
