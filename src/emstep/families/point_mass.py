"""All the probability on one value, as in zero inflation."""

from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import Columns, Family
from emstep.families.part import Params
from emstep.families.spaces import Space


class Parameterless(Family):
    """A family with nothing to estimate, whose block is each row's log density, (n, 1)."""

    def declare(self) -> dict[str, Space]:
        return {}

    def width(self, k: int) -> int:
        return 1

    def initial(self, rows: Array, weights: Array) -> Params:
        return {}

    def evaluate(self, rows: Array, prepared: Any) -> tuple[Array, None]:
        return rows[:, :1].T.copy(), None

    def statistics(self, work: None, resp: Array) -> Array:
        return np.zeros(0)

    def m_step(self, stats: Array, params: Params) -> Params:
        return {}

    def q(self, params: Params, stats: Array) -> float:
        return 0.0

    def prior_statistics(self, centre: Params, rows: float) -> Array:
        return np.zeros(0)


class PointMass(Parameterless):
    """Columns that always hold one value. It has no parameters, and serves in unlike components.

    Args:
        columns: The columns. By default, all that no other family takes.
        value: One number or text, or a list with one for each column.
        name: The prefix of its keys in `params_`.
    """

    is_continuous = False

    def __init__(self, columns: Columns = None, value: Any = 0, *, name: str | None = None) -> None:
        super().__init__(columns, name=name)
        listed = value if isinstance(value, (list, tuple, np.ndarray, pd.Series)) else [value]
        if not all(pd.api.types.is_scalar(own) and pd.notna(own) for own in listed):
            raise ValueError(f"value must be a value, or one for each column, not {value!r:.60}.")
        self.value = value

    def atoms(self, table: Table) -> Array:
        equal, seen = self._compare(table)
        return np.asarray((equal == seen).all(1) & seen.any(1))

    def read(self, table: Table) -> Array:
        equal, seen = self._compare(table)
        return np.where((equal == seen).all(1, keepdims=True), 0.0, -np.inf)

    def coordinates(self, rows: Array) -> Array:
        return np.exp(rows)

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> pd.DataFrame:
        return pd.DataFrame(dict(enumerate(self._point())), index=range(len(components)))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Any:
        point = self._point()
        if any(isinstance(value, str) for value in point):
            return pd.DataFrame([point] * len(rows))
        return np.outer(resp.sum(0), point)

    def _point(self) -> list[Any]:
        point = list(self.value) if np.ndim(self.value) else [self.value] * len(self.columns)
        if len(point) != len(self.columns):
            raise ValueError(f"{self!r} needs one value, or one for each of its columns.")
        return point

    def _compare(self, table: Table) -> tuple[Array, Array]:
        """Mark the cells that hold the value, and those that are not empty."""
        equal, seen = np.empty((2, table.n_rows, len(self.columns)), bool)
        for a, (name, value) in enumerate(zip(self.columns, self._point(), strict=True)):
            if isinstance(value, str):
                equal[:, a] = table.column(name).isin([value])
            else:
                cells = table.numbers([name])[:, 0]
                equal[:, a] = cells == cells.dtype.type(value)  # 0.1 is another number in float32.
            seen[:, a] = table.column(name).notna()
        return equal, seen
