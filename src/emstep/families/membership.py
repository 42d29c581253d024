"""Mixing weights that depend on covariates, by multinomial logistic regression."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.linear.design import Design
from emstep.families.linear.formula import columns_of, parse_terms, split_response
from emstep.families.linear.newton import Derivatives, NewtonFamily
from emstep.families.part import Entry, Params
from emstep.families.spaces import Domain, Space
from emstep.kernels.softmax import NO_WEIGHTS, softmax


class Contrasts(Space):
    """Differences from component 0, whose own entries are 0."""

    def free(self, k: int, fixed: Array | None) -> Array:
        free = super().free(k, fixed)
        free[0] = False
        return free


class Membership(NewtonFamily):
    """Stands in for the weights. `coefficient`, (k, p), gives the log odds against component 0.

    It models no column: its log densities are the log weights of each row.
    """

    unbounded = "the covariates settle which component some rows are in"

    def __init__(self, formula: str) -> None:
        super().__init__()
        response, terms = split_response(formula)
        if response is not None:
            raise ValueError(f"membership takes terms only, as in 'age + sex', not {formula!r}.")
        self.formula, self._terms = formula, parse_terms(terms)

    @property
    def inputs(self) -> list[Hashable]:
        return columns_of(self._terms)

    def learn(self, table: Table) -> None:
        self._design = Design.of(self._terms, table)

    def learnt(self) -> dict[str, Any]:
        return self._design.learnt()

    def recall(self, learnt: dict[str, Any]) -> None:
        self._design = Design.recall(self._terms, learnt)

    def declare(self) -> dict[str, Space]:
        return {"coefficient": Contrasts(Domain.REAL, (self._design.size,))}

    def entries(self) -> list[Entry]:
        predictors = enumerate(self._design.predictors)
        return [Entry("coefficient", (a,), "log odds", own.name) for a, own in predictors]

    def read(self, table: Table) -> Array:
        """Return whether each row counts, and its predictors."""
        return np.vstack([np.ones(table.n_rows), self._design.read(table)]).T

    def count_once(self, block: Array, first_rows: Array) -> None:
        """Let only the first row of each group count, since a group draws its component once."""
        block[:, 0] = 0
        block[first_rows, 0] = 1

    def width(self, k: int) -> int:
        return k * (1 + self._design.size)

    def effort(self, k: int) -> int:
        return 10 * k + (k * self._design.size) ** 2 // 8

    def initial(self, rows: Array, weights: Array) -> Params:
        return {"coefficient": np.zeros((1, self._design.size))}

    def coordinates(self, rows: Array) -> Array:
        return np.empty((len(rows), 0))

    def prepare(self, params: Params) -> Array:
        return np.asarray(params["coefficient"] @ self._design.transform.T)

    def evaluate(self, rows: Array, prepared: Array) -> tuple[Array, tuple[Array, Array]]:
        block, k = np.ascontiguousarray(rows.T), len(prepared)
        table, totals = np.dot(prepared, block[1:]), np.empty(len(rows))
        softmax(weights := table.copy(), np.zeros(k), NO_WEIGHTS, totals, np.zeros(k))
        table -= totals
        table *= block[0]
        return table, (block, weights)

    def weights(self, params: Params, rows: Array) -> Array:
        """Return each row's mixing weights, (k, n)."""
        return self.evaluate(rows, self.prepare(params))[1][1]

    def statistics(self, work: tuple[Array, Array], resp: Array) -> Derivatives:
        block, weights = work
        resp, predictors = resp * block[0], block[1:]
        (k, n), p, totals = weights.shape, len(predictors), resp.sum(0)
        gradient = np.dot(resp - weights * totals, predictors.T)
        weighted = (weights[:, None] * (predictors * np.sqrt(totals))).reshape(-1, n)
        curvature = -np.dot(weighted, weighted.T).reshape(k, p, k, p)
        # The weights sum to 1, so each diagonal block follows from the others without cancelling.
        own = np.arange(k)
        curvature[own, :, own] = 0
        curvature[own, :, own] = -curvature.sum(2)
        return Derivatives(
            gradient.reshape(1, -1), curvature.reshape(1, k * p, -1), totals.sum(keepdims=True)
        )

    def blocks(self, params: Params) -> Array:
        """All the components are one block."""
        return params["coefficient"].reshape(1, -1).copy()

    def jacobian(self, params: Params) -> Array:
        return np.kron(np.eye(len(params["coefficient"])), self._design.transform)[None]

    def position(self, params: Params) -> Array:
        return self._design.slopes(params["coefficient"])

    def scales(self, params: Params) -> Params:
        return {"coefficient": np.tile(2 * self._design.scales(), (len(params["coefficient"]), 1))}

    def hold(self, params: Params, fixed: Params) -> Params:
        pivoted = self._design.pivoted(params["coefficient"], fixed["coefficient"])
        return super().hold({"coefficient": pivoted}, fixed)

    def reorder(self, params: Params, order: Array) -> Params:
        return {"coefficient": params["coefficient"][order] - params["coefficient"][order[0]]}

    def accept(self, key: str, value: Array, k: int) -> Array:
        value = super().accept(key, value, k)
        return np.asarray(value - np.nan_to_num(value[0]))

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        return np.empty((len(components), 0))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        return np.empty((len(rows), 0))
