"""Stray rows in a table: finding them, taking them out of the fit, and saying so."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.estimators.units import Units
from emstep.models.strays import Strays


@dataclass(frozen=True)
class Aside:
    """The extra components over the Gaussian `columns`."""

    columns: list[Hashable]
    strays: Strays

    @staticmethod
    def find(table: Table, columns: list[Hashable], units: Units) -> "Aside | None":
        if not columns:
            return None
        strays = Strays.find(table.numbers(columns), units.weights, not units.is_survey)
        return Aside(columns, strays) if strays else None

    def marks(self, table: Table) -> Array:
        return np.asarray(self.strays.mark(table.numbers(self.columns)) >= 0)

    def log_likelihoods(self, table: Table) -> Array:
        return self.strays.log_likelihoods(table.numbers(self.columns))

    def describe(self, table: Table) -> list[str]:
        block = table.numbers(self.columns)
        marks, (low, high) = self.strays.mark(block), self.strays.fences
        sentences = []
        for number in np.unique(marks[marks >= 0]):
            rows = np.flatnonzero(marks == number)
            if number < len(self.strays.points):
                point = zip(self.columns, self.strays.points[number], strict=True)
                cause = "exactly at " + ", ".join(f"{name!r} = {value:g}" for name, value in point)
            else:
                cells = np.argwhere((block[rows] < low) | (block[rows] > high))
                shown = {f"{self.columns[a]!r} = {block[rows[i], a]:g}": 0 for i, a in cells[:100]}
                cause = f"far from all others, with {', '.join(list(shown)[:4])}"
            names = ", ".join(map(table.row_name, rows[:5])) + ", ..." * (len(rows) > 5)
            count = "1 row was" if len(rows) == 1 else f"{len(rows):,} rows were"
            sentences.append(f"{count} set aside in an extra component: {cause} ({names}).")
        return sentences
