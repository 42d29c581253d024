"""Yes-or-no columns."""

from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.binomial import best_chance, slope_in_chance
from emstep.families.items import Items
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space, safe_log


class Bernoulli(Items):
    """Independent columns of 0 and 1, or of False and True.

    The parameter is `p`, the probability of a 1, of shape (k, d).

    Args:
        columns: The columns. By default, all that no other family takes.
        name: The prefix of its keys in `params_`.
    """

    def learn(self, table: Table) -> None:
        self.recall({})

    def recall(self, learnt: dict[str, Any]) -> None:
        self.take_categories([[0, 1]] * len(self.columns))

    def declare(self) -> dict[str, Space]:
        return {"p": Space(Domain.PROBABILITY, (len(self.columns),))}

    def chances(self, params: Params) -> Array:
        chances = np.empty((*params["p"].shape, 2))
        chances[..., 0], chances[..., 1] = 1 - params["p"], params["p"]
        return chances

    def read(self, table: Table) -> Array:
        block, cells = self.blank(table), table.numbers(self.columns)
        if not self.add_cells(block, cells):
            wrong = (cells != 0) & (cells != 1) & ~np.isnan(cells)
            table.refuse(wrong, self.columns, "but a Bernoulli column takes only 0 and 1")
        return block

    def m_step(self, stats: Array, params: Params) -> Params:
        return {"p": best_chance(stats[..., 1], stats[..., 0], params["p"])}

    def q(self, params: Params, stats: Array) -> float:
        return float(np.vdot(stats, safe_log(self.chances(params))))

    def gradient(self, params: Params, stats: Array) -> Params:
        return {"p": slope_in_chance(stats[..., 1], stats[..., 0], params["p"])}

    def prior_statistics(self, centre: Params, rows: float) -> Array:
        return rows * self.chances(centre)

    def temper(self, stats: Array) -> Array:
        return np.asarray(stats + 1e-3 * stats.mean(0))

    def axes(self, shares: Array) -> tuple[Array, Array]:
        ones = np.column_stack([np.arange(len(shares)), np.ones(len(shares), np.intp)])
        return ones, 1 / np.sqrt(shares.prod(1) + 1e-300)

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        p = params["p"].take(components, 0)
        return np.less(rng.random(p.shape), p, out=np.empty(p.shape, np.int64))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> pd.DataFrame:
        """Return the likelier value."""
        return pd.DataFrame(resp.T @ params["p"] > 0.5, dtype=np.float64)
