"""The multivariate normal distribution."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.base import Columns, Ellipsoids, Family, centred_columns, standardise
from emstep.families.normal import covariances, flaws, held, options, structures
from emstep.families.normal.density import Normals, TiedNormals, Work
from emstep.families.normal.floor import Floor
from emstep.families.normal.moments import Moments, as_matrices, diagonal, each
from emstep.families.part import Entry, Params
from emstep.families.spaces import Domain, Space, checked
from emstep.kernels.covariances import normal_q
from emstep.kernels.draws import colour, standard_normals

MAX_CORRELATED = 2000
_TIED_FROM = 1500  # k d², past which sharing a row's products saves more than it costs.


class Gaussian(Family):
    """Normal columns. The parameters are `mean`, (k, d), and `covariance`, (k, d, d).

    Args:
        columns: The columns that it describes; by default all that no other family takes.
        covariance: "full", "tied", "diag", "spherical", or an mclust code: "EII" to "VVV", "E" or
            "V". A list of these is chosen from by the model's criterion, and "auto" means all.
        min_variance: No variance, in any direction, falls below it.
        name: The prefix of its keys in `params_`.
    """

    _recent: tuple[tuple[Array, Array, Normals | None], ...] = ()

    def __init__(
        self,
        columns: Columns = None,
        covariance: str | Sequence[str] = "full",
        *,
        min_variance: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(columns, name=name)
        structures.codes_of(covariance)
        if not min_variance >= 0:
            raise ValueError(f"The least variance must be 0 or more, not {min_variance!r}.")
        self.covariance, self.min_variance = covariance, min_variance

    @property
    def code(self) -> str:
        """The mclust code of the structure; of the freest one, if there is a choice."""
        return structures.codes_of(self.covariance)[0]

    @property
    def ties_components(self) -> bool:
        return "E" in self.code

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_recent"}

    def learn(self, table: Table) -> None:
        if self.code[2] != "I" and len(self.columns) > MAX_CORRELATED:
            raise DataError(
                f"{len(self.columns):,} columns pass the limit of {MAX_CORRELATED:,} with "
                "correlations. Use diagonal covariances, or factor analysis."
            )
        floor = Floor.of(block := table.numbers(self.columns), correlated=self.code[2] != "I")
        for a in floor.too_fine:
            reason = "and the column's values are too small to compute with. Change its unit"
            table.refuse(abs(block[:, a]) > 0, [self.columns[a]], reason)
        self._rule = covariances.Covariances(self.code, floor, self.min_variance)

    def learnt(self) -> dict[str, Any]:
        floor = self._rule.floor
        return {"floor": floor.variances, "constant": floor.constant, "dependent": floor.dependent}

    def recall(self, learnt: dict[str, Any]) -> None:
        places = range(len(self.columns))
        variances = checked(learnt["floor"], "floor", Domain.POSITIVE, len(places))
        marked = ([places.index(a) for a in learnt[key]] for key in ("constant", "dependent"))
        floor = Floor(variances, *marked)
        self._rule = covariances.Covariances(self.code, floor, self.min_variance)

    def saved_as(self, key: str) -> tuple[str, Space]:
        if key == "covariance" and self.code[2] == "I":
            return "variance", Space(Domain.POSITIVE, (len(self.columns),))
        return super().saved_as(key)

    def variants(self) -> list[Self]:
        if self.covariance != "auto" and isinstance(self.covariance, str):
            return [self]
        codes = structures.codes_of(self.covariance)
        if self.covariance == "auto" and len(self.columns) == 1:
            codes = "VVV", "EEE"
        variants = [copy.copy(self) for _ in codes]
        for variant, code in zip(variants, codes, strict=True):
            floor = replace(self._rule.floor, dependent=[]) if code[2] == "I" else self._rule.floor
            variant.covariance, variant._rule = code, replace(self._rule, code=code, floor=floor)
        return variants

    def notes(self) -> list[str]:
        floor = self._rule.floor
        causes = [(a, "is constant") for a in floor.constant if self.code[1] != "I"]
        causes += [(a, "is a linear function of the columns before it") for a in floor.dependent]
        return [
            f"Column {self.columns[a]!r} {cause}, so its own variance is held at "
            f"{max(floor.variances[a], self.min_variance):.3g} in every component. It has no say "
            "in the clusters, and shifts the log-likelihood by a constant."
            for a, cause in causes
        ]

    def declare(self) -> dict[str, Space]:
        d = len(self.columns)
        return {"mean": Space(Domain.REAL, (d,)), "covariance": Space(Domain.COVARIANCE, (d, d))}

    def entries(self) -> list[Entry]:
        columns = range(len(self.columns))
        pairs = combinations(columns, 2) if self.code[2] != "I" else ()
        return [
            *(Entry("mean", (a,), "mean", self.describe((a,))) for a in columns),
            *(Entry("covariance", (a, a), "variance", self.describe((a,))) for a in columns),
            *(Entry("covariance", pair, "covariance", self.describe(pair)) for pair in pairs),
        ]

    def read(self, table: Table) -> Any:
        return table.unjoined(self.columns)

    def width(self, k: int) -> int:
        return 1 + len(self.columns)

    def effort(self, k: int) -> int:
        d = len(self.columns)
        return (k + 2) * (2 * d if self.code[2] == "I" else d * (d + 3) // 2) // 20

    def initial(self, rows: Array, weights: Array) -> Params:
        _, mean, variance = centred_columns(rows, weights)
        variance = np.maximum(variance, np.maximum(self._rule.floor.variances, self.min_variance))
        if self.code[1] == "I":
            variance[:] = variance.mean()
        stack = variance[None] if self.code[2] == "I" else as_matrices(variance[None])
        return {"mean": mean[None], "covariance": stack}

    def prepare(self, params: Params) -> Normals | None:
        return self._normals(params)

    def _normals(self, params: Params) -> Normals | None:
        """Factorise once: a step asks again for Q, and so does each call of a fitted model."""
        mean, covariance = params["mean"], params["covariance"]
        for known_mean, known_covariance, normals in self._recent:
            if known_mean is mean and known_covariance is covariance:
                return normals
        k, d = mean.shape
        kind = TiedNormals if self.code == "EEE" and k * d * d > _TIED_FROM and k > 2 else Normals
        if kind is TiedNormals and (covariance != covariance[0]).any():
            kind = Normals  # A start need not be tied.
        normals = kind.of(mean, covariance)
        self._recent = (mean, covariance, normals), *self._recent[:1]
        return normals

    def evaluate(self, rows: Array, prepared: Normals) -> tuple[Array, tuple[Normals, Work]]:
        table, work = prepared.evaluate(rows)
        return table, (prepared, work)

    def statistics(self, work: tuple[Normals, Work], resp: Array) -> Array:
        return work[0].sums(work[1], resp)

    def summarize(self, sums: Array, prepared: Normals) -> Moments:
        return prepared.moments(sums)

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
        return None if stack is None else self.hold(params | {"covariance": stack}, fixed)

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
        if self.code not in ("VVV", "VVI"):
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
        pooled = stats.scatter.sum(0) / max(stats.count.sum(), 1e-300)
        share = each(len(self.columns) / (stats.count + len(self.columns)), stats.scatter)
        scatter = (1 - share) * stats.scatter + share * each(stats.count, stats.scatter) * pooled
        return replace(stats, scatter=scatter)

    def coordinates(self, rows: Array) -> Array:
        if self.code[1] != "I":
            return standardise(rows)
        points, _, variance = centred_columns(rows, np.ones(len(rows)))  # Spheres keep the units.
        return np.asarray(points / max(np.sqrt(variance.max()), 1e-300))

    def hidden_divergence(self, old_work: Any, new_work: Any) -> Array | float:
        old, new = old_work[1].gaps, new_work[1].gaps
        return np.asarray(old.divergence(new)) if old else 0.0

    def ellipsoids(self, params: Params, places: Sequence[int]) -> Ellipsoids:
        at, scale = np.array(places), params["covariance"]
        scale = scale[:, at] if scale.ndim == 2 else scale[:, at[:, None], at]
        own = self.export(params | {"covariance": scale})
        df = own.get("df", np.full(len(scale), 1e12))
        return Ellipsoids(own["mean"][:, at], own["covariance"], df)

    def export(self, params: Params) -> Params:
        return params | {"covariance": as_matrices(params["covariance"])}

    def accept(self, key: str, value: Array, k: int) -> Array:
        if key == "mean":
            return super().accept(key, value, k)
        code, d = self.code, len(self.columns)
        if code[2] == "I" and (variances := options.as_variances(code, value, k, d)) is not None:
            if not Space(Domain.POSITIVE, (d,)).contains(variances):
                raise ValueError(f"must be {Domain.COVARIANCE.value}")
            return variances
        stack = super().accept(key, options.as_stack(code, value, k, d), k)
        return diagonal(stack).copy() if code[2] == "I" else (stack + stack.mT) / 2

    def accept_fixed(self, key: str, value: Array, k: int) -> Array:
        accepted = self.accept(key, value, k)
        if key != "covariance":
            return accepted
        if value.ndim == 3 and accepted.ndim == 2 and np.nan_to_num(np.triu(value, 1)).any():
            raise ValueError(f"has a covariance other than 0, which {self.covariance!r} forbids")
        return options.spread_fixed(self.code, accepted)

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        mean, covariance = params["mean"], params["covariance"]
        rows = standard_normals(rng, len(components), mean.shape[1])
        is_diagonal = covariance.ndim == 2
        roots = np.sqrt(covariance)[:, :, None] if is_diagonal else np.linalg.cholesky(covariance)
        colour(rows, np.ascontiguousarray(components, np.intp), np.ascontiguousarray(mean), roots)
        return rows

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        normals, filled = self._normals(params), np.array(rows)
        if normals and (gaps := normals.evaluate(rows)[1].gaps):
            filled[gaps.empty] = (gaps.means() * resp[:, np.nonzero(gaps.empty)[0]]).sum(0)
        return filled
