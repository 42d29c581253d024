"""EM for normal components: their E-step, M-step and Q."""

from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.base import Family
from emstep.families.normal import flaws, held
from emstep.families.normal.covariances import Covariances
from emstep.families.normal.density import Normals, TiedNormals, Work
from emstep.families.normal.moments import Moments, diagonal, each
from emstep.families.part import Params
from emstep.kernels.covariances import normal_q

_TIED_FROM = 1500  # k d², past which sharing a row's products saves more than it costs.


class NormalPart(Family):
    """A `mean` and a `covariance`, under the `_rule` that a subclass learns from its columns."""

    _rule: Covariances
    _recent: tuple[tuple[Array, Array, Normals | None], ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_recent"}

    def prepare(self, params: Params) -> Normals | None:
        return self._normals(params)

    def _normals(self, params: Params) -> Normals | None:
        """Factorise once: a step asks again for Q, and so does each call of a fitted model."""
        mean, covariance = params["mean"], params["covariance"]
        for known_mean, known_covariance, normals in self._recent:
            if known_mean is mean and known_covariance is covariance:
                return normals
        k, d = mean.shape
        may_share = k * d * d > _TIED_FROM and k > 2 and self._rule.code == "EEE"
        is_tied = may_share and (covariance == covariance[0]).all()  # A start need not be.
        normals = (TiedNormals if is_tied else Normals).of(mean, covariance)
        self._recent = (mean, covariance, normals), *self._recent[:1]
        return normals

    def evaluate(self, rows: Array, prepared: Normals) -> tuple[Array, tuple[Normals, Work]]:
        table, work = prepared.evaluate(rows)
        return table, (prepared, work)

    def work(self, rows: Array, prepared: Normals) -> Any:
        return prepared, prepared.work(rows)

    def statistics(self, work: tuple[Normals, Work], resp: Array) -> Array:
        return work[0].sums(work[1], resp)

    def summarize(self, sums: Array, prepared: Normals) -> Moments:
        return prepared.moments(sums)

    def hidden_divergence(self, old_work: Any, new_work: Any) -> Array | float:
        old, new = old_work[1].gaps, new_work[1].gaps
        return np.asarray(old.divergence(new)) if old else 0.0

    def m_step(self, stats: Moments, params: Params) -> Params:
        return self.constrained_m_step(stats, params, {})

    def constrained_m_step(self, stats: Moments, params: Params, fixed: Params) -> Params:
        mean, scatter, previous = stats.mean, stats.scatter, params["covariance"]
        if np.count_nonzero(stats.count) < len(mean):
            mean = np.where(stats.count[:, None] > 0, mean, params["mean"])
        if "mean" in fixed:
            mean = held.best_mean(mean, previous, fixed["mean"])
            scatter = stats.scatter_about(mean)
        pinned = fixed.get("covariance")
        covariance = self._rule.m_step(scatter, stats.rows, stats.noise, previous, pinned)
        return {"mean": mean, "covariance": covariance}

    def q(self, params: Params, stats: Moments) -> float:
        if not (normals := self._normals(params)):
            return -np.inf
        gap = stats.mean - params["mean"]
        stacks = normals.precision.reshape(len(gap), -1), stats.scatter.reshape(len(gap), -1)
        return normal_q(*stacks, gap, normals.log_peak, stats.count, stats.rows)

    def gradient(self, params: Params, stats: Moments) -> Params:
        covariance = params["covariance"]
        pull = stats.count[:, None] * (stats.mean - params["mean"])
        excess = stats.scatter_about(params["mean"]) - each(stats.rows, covariance) * covariance
        if covariance.ndim == 2:
            return {"mean": pull / covariance, "covariance": excess / covariance / covariance / 2}
        normals = self._normals(params)
        precision = normals.precision if normals else np.full(covariance.shape, np.nan)
        return {
            "mean": (precision @ pull[:, :, None])[:, :, 0],
            "covariance": precision @ excess @ precision / 2,
        }

    def project(self, params: Params, anchor: Params, fixed: Params) -> Params | None:
        stack = self._rule.project(
            params["covariance"], anchor["covariance"], fixed.get("covariance")
        )
        near = None if stack is None else params | {"covariance": stack}
        return self.hold(near, fixed) if near and fixed else near

    def scales(self, params: Params) -> Params:
        covariance = params["covariance"]
        spread = np.sqrt(diagonal(covariance))
        sizes = covariance if covariance.ndim == 2 else spread[:, :, None] * spread[:, None, :]
        return {"mean": spread, "covariance": 1.5 * sizes}

    def n_parameters(self, k: int, fixed: Params) -> int:
        means = self.spaces["mean"].count(k, fixed.get("mean"))
        return means + self._rule.n_parameters(k, fixed.get("covariance"))

    def flaw(self, params: Params, stats: Moments, fixed: Params) -> str | None:
        if "covariance" in fixed and not np.isnan(diagonal(fixed["covariance"])).all():
            return None  # The rules would take a variance that the user chose for a collapse.
        return flaws.flaw(self._rule, params["mean"], params["covariance"], stats)

    def relaxed(self, params: Params, counts: Array) -> Params | None:
        if self._rule.code not in ("VVV", "VVI"):
            return None
        stack = flaws.unflattened(params["covariance"], counts, self._rule.floor.variances)
        return None if stack is None else params | {"covariance": stack}

    def rounding(self, params: Params, stats: Moments) -> float:
        if not (normals := self._normals(params)):
            return 0.0
        sharpness = diagonal(normals.precision)
        # The mean itself is stored with an error that matters when it dwarfs the spread.
        error = 1e-15 * abs(stats.mean)
        reach = error + abs(stats.mean - params["mean"]) + np.sqrt(diagonal(params["covariance"]))
        noise = stats.noise + stats.count[:, None] * error * reach
        # The law of empty cells inverts a part of the precision, whose error counts in the square.
        condition = (sharpness * diagonal(params["covariance"])).max(1)
        return float(np.vdot(sharpness, noise) + 1e-26 * stats.count @ condition**3)

    def prior_centre(self, pooled: Params) -> Params:
        """Leave the means free, and give each covariance its share of the data's volume.

        Rows at the data's centre would charge the distance between clusters to each variance.
        """
        k, d = pooled["mean"].shape
        return {"covariance": pooled["covariance"] / k ** (2 / d)}

    def prior_statistics(self, centre: Params, rows: float) -> Moments:
        zeros = np.zeros(centre["covariance"].shape[:2])
        counts, mean = np.full(len(zeros), rows * ("mean" in centre)), centre.get("mean", zeros)
        return Moments(counts, mean, rows * centre["covariance"], zeros, rows - counts[0])

    def temper(self, stats: Moments) -> Moments:
        """Shrink each scatter towards the pooled one, by about one row for each column."""
        count, d = each(stats.count, stats.scatter), len(self.columns)
        pooled = stats.scatter.sum(0) * (d / max(count.sum(), 1e-300))
        scatter = (stats.scatter + pooled) * (count / (count + d))
        return Moments(stats.count, stats.mean, scatter, stats.noise)
