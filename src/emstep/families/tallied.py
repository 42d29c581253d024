"""What families share whose parameter is a set of probabilities."""

import numpy as np

from emstep.arrays import Array
from emstep.families.base import Family
from emstep.families.part import Params
from emstep.families.spaces import ratio, safe_log


class Tallied(Family):
    """Probabilities `p` that sum to 1 along their last axis. The statistics are their counts."""

    is_continuous = False

    def m_step(self, stats: Array, params: Params) -> Params:
        return {"p": ratio(stats, stats.sum(-1, keepdims=True), params["p"])}

    def q(self, params: Params, stats: Array) -> float:
        return float(np.vdot(stats, safe_log(params["p"])))

    def gradient(self, params: Params, stats: Array) -> Params:
        return {"p": ratio(stats, params["p"], 0.0)}

    def prior_statistics(self, centre: Params, rows: float) -> Array:
        """Count an imagined row as one draw."""
        return rows * centre["p"]

    def temper(self, stats: Array) -> Array:
        # The second term keeps a category that a sample lacks possible for the whole data.
        return np.asarray(stats + 0.02 * stats.mean(0) + 1e-3 * self.spaces["p"].used)
