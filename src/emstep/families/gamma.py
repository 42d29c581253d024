"""Positive, skewed measurements."""

from typing import Any

import numpy as np
from scipy.special import digamma, gammaln, zeta

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import ExponentialFamily
from emstep.families.cells import laid_out
from emstep.families.centring import standardise
from emstep.families.normal.flaws import spurious
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space, ratio

_MOST_SHAPE = 1e9  # Beyond it, rounding error swamps the spread that the sums show.
_NEWTON_ROUNDS = 3  # Each doubles the digits, and the last reaches rounding error.


class Gamma(ExponentialFamily):
    """Independent columns of values above 0.

    The parameters are `mean` and `shape`, both of shape (k, d). The variance is mean² / shape.

    Args:
        columns: The columns. By default, all that no other family takes.
        name: The prefix of its keys in `params_`.
    """

    is_skewed = True

    def declare(self) -> dict[str, Space]:
        return dict.fromkeys(("mean", "shape"), Space(Domain.POSITIVE, (len(self.columns),)))

    def read(self, table: Table) -> Array:
        """Return the features: the values, which cells are there, and the logarithms."""
        cells, d = table.numbers(self.columns), len(self.columns)
        table.refuse(cells <= 0, self.columns, "but a Gamma column takes only values above 0")
        features, values, seen = laid_out(cells, d)
        logs = np.subtract(1, seen, out=features[2 * d :])  # An empty cell adds log(1).
        logs += values
        np.log(logs, out=logs)
        return features.T

    def coefficients(self, params: Params) -> Array:
        shape, rate = params["shape"], params["shape"] / params["mean"]
        return np.concatenate([-rate, shape * np.log(rate) - gammaln(shape), shape - 1], 1)

    def expected_features(self, params: Params) -> Array:
        mean, shape = params["mean"], params["shape"]
        mean_log = digamma(shape) + np.log(mean / shape)
        return np.concatenate([mean, np.ones(mean.shape), mean_log], 1)

    def m_step(self, stats: Array, params: Params) -> Params:
        return self.constrained_m_step(stats, params, {})

    def constrained_m_step(self, stats: Array, params: Params, fixed: Params) -> Params:
        total, count, logs = stats.reshape(len(stats), 3, -1).swapaxes(0, 1)
        seen = (count > 1e-200) & (total > 0)
        count = np.where(seen, count, 0)
        average = ratio(total, count, params["mean"])
        mean = self.hold(params | {"mean": average}, fixed)["mean"]
        spread = np.log(mean) - ratio(logs, count, 0.0) + (average / mean - 1)
        shape = np.where(seen, _shape_for(spread), params["shape"])
        return self.hold({"mean": mean, "shape": shape}, fixed)

    def gradient(self, params: Params, stats: Array) -> Params:
        (total, count, logs), mean, shape = np.split(stats, 3, 1), params["mean"], params["shape"]
        excess = total / mean - count
        by_shape = count * (np.log(shape / mean) - digamma(shape)) + logs - excess
        return {"mean": shape * excess / mean, "shape": by_shape}

    def project(self, params: Params, anchor: Params, fixed: Params) -> Params | None:
        shape = np.minimum(params["shape"], _MOST_SHAPE)
        return super().project(params | {"shape": shape}, anchor, fixed)

    def scales(self, params: Params) -> Params:
        return {"mean": params["mean"] / np.sqrt(params["shape"]), "shape": 1.5 * params["shape"]}

    def flaw(self, params: Params, stats: Array, fixed: Params) -> str | None:
        free = np.isnan(fixed.get("shape", np.nan))
        counts = np.split(stats, 3, axis=1)[1].max(1)
        if (marks := (free & (params["shape"] >= _MOST_SHAPE)).any(1)).any():
            return (
                f"a component of {counts[marks].min():.3g} rows has collapsed onto tied or too few "
                "values, where the likelihood has no upper bound"
            )
        if free.all() and (marks := spurious(1 / params["shape"], counts)).any():
            return (
                f"a component of {counts[marks].min():.3g} rows is far narrower than the others, "
                "as a few rows can be by chance"
            )
        return None

    def temper(self, stats: Array) -> Array:
        """Shrink each spread towards the pooled one, by about one row."""
        total, count, logs = np.split(stats + 1e-9 * stats.mean(0), 3, axis=1)
        tight = count * np.log(ratio(total, count, 1.0))  # What `logs` is if all values tie.
        pooled = ratio((tight - logs).sum(0), count.sum(0), 0.0)
        spread = (tight - logs + pooled) / (count + 1)
        return np.concatenate([total, count, tight - count * spread], 1)

    def coordinates(self, rows: Array) -> Array:
        _, seen, logs = np.split(rows, 3, axis=1)
        return standardise(np.where(seen, logs, np.nan))

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        mean, shape = params["mean"][components], params["shape"][components]
        return np.maximum(rng.gamma(shape, mean / shape), np.finfo(float).tiny)

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        return np.asarray(resp.T @ params["mean"])


def _shape_for(spread: Array) -> Array:
    """Solve log(shape) − digamma(shape) = spread, by Newton's method in 1 / shape."""
    spread = np.clip(spread, 0.25 / _MOST_SHAPE, 1e100)
    shape = (1 + spread) / (2 + spread) / spread  # Exact as the spread tends to 0 or infinity.
    for _ in range(_NEWTON_ROUNDS):
        error = np.log(shape) - digamma(shape) - spread
        shape = shape / (1 - error / (shape * zeta(2, shape) - 1))
    return np.asarray(np.minimum(shape, _MOST_SHAPE))
