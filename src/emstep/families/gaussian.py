"""The multivariate normal distribution, as users and their tables meet it."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.base import Columns, Ellipsoids
from emstep.families.centring import centred_columns, standardise
from emstep.families.normal import covariances, options, structures
from emstep.families.normal.floor import Floor
from emstep.families.normal.moments import as_matrices, diagonal
from emstep.families.normal.part import NormalPart
from emstep.families.part import Entry, Params
from emstep.families.spaces import Domain, Space, checked
from emstep.kernels.draws import colour, standard_normals

MAX_CORRELATED = 2000


class Gaussian(NormalPart):
    """Normal columns. The parameters are `mean`, (k, d), and `covariance`, (k, d, d).

    Args:
        columns: The columns that it describes; by default all that no other family takes.
        covariance: "full", "tied", "diag", "spherical", or an mclust code: "EII" to "VVV", "E" or
            "V". A list of these is chosen from by the model's criterion, and "auto" means all.
        min_variance: No variance, in any direction, falls below it.
        name: The prefix of its keys in `params_`.
    """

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

    def coordinates(self, rows: Array) -> Array:
        if self.code[1] != "I":
            return standardise(rows)
        points, _, variance = centred_columns(rows, np.ones(len(rows)))  # Spheres keep the units.
        return np.asarray(points / max(np.sqrt(variance.max()), 1e-300))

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
