"""Factor analysis: each column is linear in a few standard normal factors, plus noise."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from emstep.arrays import Array
from emstep.models.composite import AllParams, Composite, Prepared
from emstep.models.factors.law import Law
from emstep.models.factors.spread import Spread, chunks_of, tiles_of
from emstep.models.rows import Rows, widened
from emstep.trees import add


class FactorModel(Composite):
    """One slot of `Factors`. Its hidden variables are the empty cells.

    So complete rows have the same statistics at any parameters, and a chunk may be their `Spread`.
    """

    def chunks(self, rows: Rows) -> list[Rows]:
        return chunks_of(rows)

    def law(self, params: AllParams | Prepared) -> Law:
        law: Law = self.ready(params)[0]
        return law

    def e_step(
        self, params: AllParams | Prepared, rows: Rows | Spread
    ) -> tuple[float, list[Spread]]:
        law = self.law(params)
        if isinstance(rows, Spread) or not _has_gaps(rows):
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
        for tile in filter(_has_gaps, tiles_of(rows)):
            before, after = (law.normals.evaluate(widened(tile.blocks[0]))[1].gaps for law in laws)
            divergence += before.divergence(after)[0] @ tile.unit_weights()  # type: ignore[union-attr, arg-type]
        return -float(divergence)

    def log_densities(self, params: AllParams, rows: Rows) -> Array:
        """Return the log density of each row's cells that are not empty."""
        law = self.law(params)
        return np.concatenate(
            [
                law.normals.evaluate(widened(tile.blocks[0]))[0][0]
                if _has_gaps(tile)
                else law.log_densities((tile.blocks[0] - law.mean).T)
                for tile in tiles_of(rows)
            ]
        )

    def filled(self, params: AllParams, rows: Rows) -> Iterator[Array]:
        """Give the rows tile by tile, with each empty cell at its conditional mean."""
        law = self.law(params)
        for tile in tiles_of(rows):
            block = np.array(tile.blocks[0], np.float64)
            if _has_gaps(tile) and (gaps := law.normals.evaluate(block)[1].gaps):
                block[gaps.empty] = gaps.means()[0]
            yield block


def _has_gaps(rows: Rows) -> bool:
    return bool(np.isnan(rows.blocks[0]).any())
