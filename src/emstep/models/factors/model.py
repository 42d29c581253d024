"""Factor analysis: each column is linear in a few standard normal factors, plus noise."""

from functools import reduce
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.kernels.draws import standard_normals
from emstep.models.composite import AllParams, Composite, Prepared
from emstep.models.factors.data import Spread, chunks_of, has_gaps, tiles_of
from emstep.models.factors.law import Law
from emstep.models.rows import Rows, widened
from emstep.trees import add

_SLICE_CELLS = 2**18


class FactorModel(Composite):
    """One slot of `Factors`. Its hidden variables are the empty cells.

    So complete rows have the same statistics at any parameters, and a chunk may be their `Spread`.
    """

    def chunks(self, rows: Rows) -> list[Any]:
        return [own if has_gaps(own) else Spread.of(own) for own in chunks_of(rows)]

    def law(self, params: AllParams | Prepared) -> Law:
        law: Law = self.ready(params)[0]
        return law

    def e_step(
        self, params: AllParams | Prepared, rows: Rows | Spread
    ) -> tuple[float, list[Spread]]:
        law = self.law(params)
        if isinstance(rows, Spread) or not has_gaps(rows):
            spread = rows if isinstance(rows, Spread) else Spread.of(rows)
            return law.log_likelihood(spread), [spread]

        def visit(tile: Rows) -> tuple[float, Array]:
            table, work = law.normals.evaluate(widened(tile.blocks[0]))
            weights = tile.unit_weights()
            return table[0] @ weights, law.normals.sums(work, weights[None])

        log_likelihood, sums = reduce(add, map(visit, tiles_of(rows)))
        return log_likelihood, [Spread.from_moments(law.normals.moments(sums))]

    def delta_h(
        self, old: AllParams | Prepared, new: AllParams | Prepared, rows: Rows | Spread
    ) -> float:
        if isinstance(rows, Spread):
            return 0.0
        laws, divergence = (self.law(old), self.law(new)), 0.0
        for tile in filter(has_gaps, tiles_of(rows)):
            before, after = (law.normals.evaluate(widened(tile.blocks[0]))[1].gaps for law in laws)
            divergence += before.divergence(after)[0] @ tile.unit_weights()  # type: ignore[union-attr, arg-type]
        return -float(divergence)

    def log_densities(self, params: AllParams, rows: Rows) -> Array:
        self.law(params).scores(rows.blocks[0], scores := np.empty(rows.n_rows), lambda: None)
        return scores

    def sample(self, params: AllParams, n: int, rng: Random) -> tuple[Array, Array]:
        """Return n random rows, and their factors."""
        law, noise = self.law(params), np.sqrt(params[0]["uniqueness"])
        factors, rows = (standard_normals(rng, n, size) for size in law.loadings.shape[::-1])
        for at in slices_of(rows):
            rows[at] = rows[at] * noise + (factors[at] @ law.loadings.T + law.mean)
        return rows, factors


def slices_of(block: Array) -> list[slice]:
    size = max(_SLICE_CELLS // block.shape[1], 64)
    return [slice(first, first + size) for first in range(0, len(block), size)]
