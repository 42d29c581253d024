"""A noise component."""

from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.part import Params
from emstep.families.point_mass import Parameterless
from emstep.families.spaces import Domain, checked


class Uniform(Parameterless):
    """A flat density over the box that holds the training data: a component for noise.

    A new row outside that box gets the same density, so that it too counts as noise.

    Args:
        columns: The columns. By default, all that no other family takes.
        name: The prefix of its keys in `params_`.

    Attributes:
        low: Once fitted, each column's least value.
        high: Each column's greatest value.
    """

    def learn(self, table: Table) -> None:
        block = table.numbers(self.columns)
        self.low = np.fmin.reduce(block).astype(np.float64)
        self.high = np.fmax.reduce(block).astype(np.float64)
        for a in np.flatnonzero(~(self.high > self.low)):
            raise DataError(f"Column {self.columns[a]!r} is constant, so Uniform has no range.")

    def learnt(self) -> dict[str, Any]:
        return {"low": self.low, "high": self.high}

    def recall(self, learnt: dict[str, Any]) -> None:
        d = len(self.columns)
        self.low, self.high = (checked(learnt[key], key, Domain.REAL, d) for key in ("low", "high"))
        checked(self.high - self.low, "high - low", Domain.POSITIVE, d)

    def read(self, table: Table) -> Array:
        seen = ~np.isnan(table.numbers(self.columns))
        return np.asarray(seen @ -np.log(self.high - self.low)[:, None])

    def coordinates(self, rows: Array) -> Array:
        return np.zeros(rows.shape)

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        return rng.uniform(self.low, self.high, (len(components), len(self.columns)))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        return np.outer(resp.sum(0), (self.low + self.high) / 2)
