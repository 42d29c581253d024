"""The multivariate t distribution: a normal one whose precision each row scales at random."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from scipy.linalg import block_diag
from scipy.special import digamma, gammaln, zeta

from emstep.arrays import Array, Random
from emstep.families.base import Columns, Family
from emstep.families.gaussian import Gaussian
from emstep.families.normal.density import Normals, Work
from emstep.families.normal.held import best_mean
from emstep.families.normal.moments import Moments
from emstep.families.part import Entry, Params
from emstep.families.spaces import Domain, Space
from emstep.kernels.student import log_kernels, tail_sums

# Inside a fit, "df" holds the tail, 1 / df. The likelihood is smooth in it down to the normal
# distribution at 0, so Newton's method and acceleration get there in a few steps.
_LEAST_TAIL, _FIRST_TAIL, _MOST_TAIL = 1e-7, 0.1, 10.0
_SERIES = Polynomial([0, -1 / 4, 0, 1 / 24, 0, -1 / 20, 0, 17 / 112, 0, -31 / 36])
_SERIES_TERMS = np.array([np.pad(_SERIES.deriv(m).coef, (0, m)) for m in range(3)])


@dataclass(slots=True)
class _Stats:
    moments: Moments  # Each row is weighted by its expected precision.
    count: Array
    slope: Array  # Q's first and second derivatives in the tail.
    curvature: Array

    def about(self, mean: Array) -> Moments:
        """Return moments that have this `mean`, and give a normal component the same Q there."""
        moments = self.moments
        return replace(moments, count=self.count, mean=mean, scatter=moments.scatter_about(mean))


class _Work(NamedTuple):
    normals: Normals
    work: Work
    tail: Array  # (k,)
    peaks: Array  # From `_peaks`, for each row or one for all: (3, k, n or 1).
    n_seen: Array  # (n,): each row's cells that are not empty.
    stretch: Array  # (k, n): the squared Mahalanobis distance times the tail.
    log_stretch: Array  # log(1 + stretch)


class StudentT(Gaussian):
    """Correlated columns with heavy tails: the multivariate t distribution.

    The parameters are `mean` (k, d), `covariance` (k, d, d) and `df` (k,), which lies from 0.1 to
    1e7. `covariance` is the scale matrix: the columns' own is df / (df − 2) times it.

    Args:
        columns: The columns. By default, all that no other family takes.
        shared_df: Whether all components have the same `df`.
        name: The prefix of its keys in `params_`.
    """

    may_overshoot = True
    work = Family.work  # Its weights come from the densities.

    def __init__(
        self, columns: Columns = None, shared_df: bool = False, *, name: str | None = None
    ) -> None:
        super().__init__(columns, name=name)
        self.shared_df = shared_df

    @property
    def ties_components(self) -> bool:
        return bool(self.shared_df)

    def declare(self) -> dict[str, Space]:
        return super().declare() | {"df": Space(Domain.POSITIVE, shared=bool(self.shared_df))}

    def entries(self) -> list[Entry]:
        names = {"variance": "squared scale", "covariance": "cross scale"}
        listed = [e._replace(parameter=names.get(e.parameter, "mean")) for e in super().entries()]
        return [*listed, Entry("df", (), "df", "")]

    def effort(self, k: int) -> int:
        return super().effort(k) + 6 * k

    def initial(self, rows: Array, weights: Array) -> Params:
        return super().initial(_fenced(rows, weights), weights) | {"df": np.full(1, _FIRST_TAIL)}

    def coordinates(self, rows: Array) -> Array:
        return super().coordinates(_fenced(rows, np.ones(len(rows))))

    def prepare(self, params: Params) -> Any:
        normals, tail = super().prepare(params), np.ascontiguousarray(params["df"])
        if normals is None or not tail.min() > 0:
            return None
        return normals, tail, _peaks(tail[:, None], len(self.columns))

    def evaluate(self, rows: Array, prepared: Any) -> tuple[Array, Any]:
        normals, tail, peaks = prepared
        table, work = normals.evaluate(rows)
        log_peak, n_seen = normals.log_peak[:, None], np.full(1, rows.shape[1])
        if gaps := work.gaps:
            log_peak, n_seen = log_peak + gaps.peak_change, n_seen - gaps.empty.sum(1)
        peaks, n_seen = peaks[:, :, n_seen], np.full(len(rows), n_seen, np.float64)
        stretch = np.subtract(log_peak, table, out=table)
        table, log_stretch = log_kernels(stretch, tail, n_seen)
        table += log_peak + peaks[0]
        return table, _Work(normals, work, tail, peaks, n_seen, stretch, log_stretch)

    def statistics(self, work: Any, resp: Array) -> Any:
        normals, normal_work, tail, peaks, n_seen, stretch, log_stretch = work
        resp, counts = np.ascontiguousarray(resp), resp.sum(1)
        weights, derivatives = tail_sums(stretch, log_stretch, tail, n_seen, resp)
        derivatives += np.vecdot(peaks[1:], resp if normal_work.gaps else counts[:, None])
        return normals.sums(normal_work, weights, resp), counts, *derivatives

    def summarize(self, sums: Any, prepared: Any) -> Any:
        return _Stats(prepared[0].moments(sums[0]), *sums[1:])

    def hidden_divergence(self, old_work: Any, new_work: Any) -> float:
        """Q is taken over the component alone."""
        return 0.0

    def constrained_m_step(self, stats: Any, params: Params, fixed: Params) -> Params:
        """Take an EM step in the mean and scale, and a Newton step in the tail."""
        mean = self._best_mean(stats.moments, params, fixed)
        normal = super().constrained_m_step(stats.about(mean), params, fixed)
        tail, slope, curvature = params["df"], stats.slope, stats.curvature
        if self.shared_df:
            slope, curvature = slope.sum(), curvature.sum()
        reach = 0.1 + tail / 2  # Q is not concave far from its maximum.
        step = slope / np.maximum(-curvature, abs(slope) / reach + 1e-300)
        return self.hold(normal | {"df": np.clip(tail + step, _LEAST_TAIL, _MOST_TAIL)}, fixed)

    def _best_mean(self, moments: Moments, params: Params, fixed: Params) -> Array:
        mean = np.where(moments.count[:, None] > 0, moments.mean, params["mean"])
        return best_mean(mean, params["covariance"], fixed["mean"]) if "mean" in fixed else mean

    def gradient(self, params: Params, stats: Any) -> Params:
        return {
            "mean": super().gradient(params, stats.moments)["mean"],
            "covariance": super().gradient(params, stats.about(params["mean"]))["covariance"],
            "df": stats.slope,
        }

    def information(self, params: Params, stats: _Stats) -> Array:
        """Return the curvature of Q that the M-step works with, over the flattened `params`."""
        precisions = np.linalg.inv(params["covariance"])
        means = stats.moments.count[:, None, None] * precisions
        scales = [n / 2 * np.kron(p, p) for n, p in zip(stats.count, precisions, strict=True)]
        return np.asarray(block_diag(*means, *scales, np.diag(abs(stats.curvature))))

    def q(self, params: Params, stats: Any) -> float:
        """Return Q as far as it depends on the mean and scale, which is all of a log prior."""
        return super().q(params, stats.about(params["mean"]))

    def project(self, params: Params, anchor: Params, fixed: Params) -> Params | None:
        tail = np.clip(params["df"], _LEAST_TAIL, _MOST_TAIL)
        return super().project(params | {"df": tail}, anchor, fixed)

    def scales(self, params: Params) -> Params:
        return super().scales(params) | {"df": 0.7 + params["df"]}

    def n_parameters(self, k: int, fixed: Params) -> int:
        return super().n_parameters(k, fixed) + self.spaces["df"].count(k, fixed.get("df"))

    def flaw(self, params: Params, stats: Any, fixed: Params) -> str | None:
        return super().flaw(params, stats.about(params["mean"]), fixed)

    def rounding(self, params: Params, stats: Any) -> float:
        return super().rounding(params, stats.moments)

    def prior_statistics(self, centre: Params, rows: float) -> Any:
        """The normal prior, on the mean and scale. The df has none."""
        moments = super().prior_statistics(centre, rows)
        return _Stats(moments, moments.count, *np.zeros((2, len(moments.count))))

    def temper(self, stats: Any) -> Any:
        """A hard partition cuts the tails off, so it gets no say in the df."""
        return replace(stats, moments=super().temper(stats.moments), slope=0 * stats.slope)

    def export(self, params: Params) -> Params:
        return super().export(params) | {"df": 1 / params["df"]}

    def saved_as(self, key: str) -> tuple[str, Space]:
        return ("inverse_df", self.spaces[key]) if key == "df" else super().saved_as(key)

    def accept(self, key: str, value: Array, k: int) -> Array:
        if key != "df":
            return super().accept(key, value, k)
        return 1 / Family.accept(self, key, np.minimum(value, 1 / _LEAST_TAIL), k)

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        normal = super().sample(params | {"mean": 0 * params["mean"]}, components, given, rng)
        tail = params["df"][components, None]
        spread = 1 / np.sqrt(rng.gamma(0.5 / tail, 2 * tail))
        return np.asarray(params["mean"][components] + normal * spread)


def _fenced(rows: Array, weights: Array) -> Array:
    """Pull in the far tails, which would otherwise set the scale of starts and priors."""
    fenced = rows.copy()
    for column in fenced.T:
        if (seen := ~np.isnan(column)).any():
            low, high = np.quantile(
                column[seen], [0.1, 0.9], weights=weights[seen], method="inverted_cdf"
            )
            if high > low:
                column.clip(2 * low - high, 2 * high - low, out=column)
    return fenced


def _peaks(tail: Array, d: int) -> Array:
    """Return the log of a t density over the normal one at their centre, in 0 to d dimensions.

    The shape is (3, k, d + 1): the values, and their first two derivatives in the tail.
    """
    half = 0.5 / tail[:, 0]
    first = digamma(half + 0.5) - digamma(half) - 0.5 / half
    second = zeta(2, half + 0.5) - zeta(2, half) + 0.5 / half**2
    exact = [
        gammaln(half + 0.5) - gammaln(half) - np.log(half) / 2,
        -2 * half**2 * first,
        4 * half**3 * (2 * first + half * second),
    ]
    series = _SERIES_TERMS @ tail.T ** np.arange(len(_SERIES))[:, None]
    peaks = np.zeros((3, len(tail), d + 1))
    peaks[:, :, 1] = np.where(half > 20, series, exact)  # The exact forms cancel at a large df.
    m = np.arange(d - 1)  # Two dimensions more multiply the ratio by 1 + m * tail.
    peaks[:, :, 2:] = np.log1p(m * tail), m / (1 + m * tail), -((m / (1 + m * tail)) ** 2)
    for parity in range(2):
        peaks[:, :, parity::2] = peaks[:, :, parity::2].cumsum(2)
    return peaks
