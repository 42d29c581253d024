"""Stray rows in a table: finding them, taking them out of the fit, and saying so."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.estimators.inputs.feed import Feed, Piece
from emstep.families.base import Family
from emstep.families.gaussian import Gaussian
from emstep.models.strays import Strays
from emstep.models.strays.fences import Fences


class Found(NamedTuple):
    """The strays of the whole data."""

    positions: Array
    log_likelihood: float  # What the extra components add.
    sentences: list[str]


class _Examples(NamedTuple):
    """The rows of one extra component in one piece."""

    n_rows: int
    names: list[str]
    cells: list[str]


@dataclass(frozen=True)
class Aside:
    """The extra components, and the `columns` that they cover."""

    columns: list[Hashable]
    strays: Strays

    @staticmethod
    def find(feed: Feed, families: Sequence[Family]) -> "Aside | None":
        """Examine the normal columns, and those of other families in which a value stands out."""
        table, units = feed.digest.table, feed.digest.units
        find = partial(Strays.find, weights=units.weights, weights_repeat=not units.is_survey)
        columns = [name for f in families if type(f) is Gaussian for name in f.columns]
        strays = find(table.numbers(columns)) if columns else None
        if not (strays and len(strays.points)):
            uncensored = [family for family in families if family.event is None]
            responses = [f.columns[0] for f in uncensored if _has_wild_response(f, table)]
            if skewed := [name for f in uncensored if f.is_skewed for name in f.columns]:
                highest = Fences.around(table.numbers(skewed), len(skewed)).bounds[1]
                skewed = list(compress(skewed, np.isfinite(highest)))
            if responses or skewed:
                columns += responses + skewed
                strays = find(table.numbers(columns), n_skewed=len(skewed), ties_are_usual=True)
        if not strays:
            return None
        if feed.batching:  # A digest shows which rows are stray, but not how many.
            counts = np.sum(list(feed.each(Aside(columns, strays)._counts)), 0)
            strays = replace(strays, shares=counts[1:] / counts.sum())
        return Aside(columns, strays)

    def marks(self, table: Table) -> Array:
        return np.asarray(self._numbers(table) >= 0)

    def log_likelihoods(self, table: Table) -> Array:
        return self.strays.log_likelihoods(table.numbers(self.columns))

    def emptied(self, table: Table) -> Table:
        marks = self.marks(table)
        return table.emptied(marks, self.columns) if marks.any() else table

    def found_in(self, feed: Feed) -> Found:
        positions, totals, examples = zip(*feed.each(self._inspect), strict=True)
        sentences = [
            self._describe(number, own)
            for number, own in enumerate(zip(*examples, strict=True))
            if any(some.n_rows for some in own)
        ]
        return Found(np.concatenate(positions), float(sum(totals)), sentences)

    def _numbers(self, table: Table) -> Array:
        return self.strays.mark(table.numbers(self.columns))

    def _counts(self, piece: Piece) -> Array:
        size = len(self.strays.points) + 2
        return np.bincount(self._numbers(piece.table) + 1, piece.units.weights, size)

    def _inspect(self, piece: Piece) -> tuple[Array, float, list[_Examples]]:
        table, weights = piece.table, piece.units.weights
        numbers, values = self._numbers(table), self.log_likelihoods(table)
        examples = [
            self._examples(piece, np.flatnonzero(numbers == number))
            for number in range(len(self.strays.points) + 1)
        ]
        total = values.sum() if weights is None else values @ weights
        return piece.positions(np.flatnonzero(numbers >= 0)), float(total), examples

    def _examples(self, piece: Piece, rows: Array) -> _Examples:
        where = f" of {' or '.join(piece.origins[:3])}" if piece.origins else ""
        block = piece.table.numbers(self.columns)[rows[:100]]
        far = np.argwhere(self.strays.fences.beyond(block))
        cells = [f"{self.columns[a]!r} = {block[i, a]:g}" for i, a in far]
        return _Examples(len(rows), [piece.table.row_name(row) + where for row in rows[:5]], cells)

    def _describe(self, number: int, examples: tuple[_Examples, ...]) -> str:
        if number < len(self.strays.points):
            point = zip(self.columns, self.strays.points[number], strict=True)
            cause = "exactly at " + ", ".join(f"{name!r} = {value:g}" for name, value in point)
        else:
            cells = dict.fromkeys(cell for own in examples for cell in own.cells)
            cause = f"far from all others, with {', '.join(list(cells)[:4])}"
        n = sum(own.n_rows for own in examples)
        names = ", ".join([name for own in examples for name in own.names][:5]) + ", ..." * (n > 5)
        count = "1 row was" if n == 1 else f"{n:,} rows were"
        return f"{count} set aside in an extra component: {cause} ({names})."


def _has_wild_response(family: Family, table: Table) -> bool:
    """Say whether a normal regression has far responses that its covariates cannot explain."""
    if not (family.formula and family.is_continuous):
        return False
    response = table.numbers(family.columns)
    if not (far := Fences.around(response).beyond(response)[:, 0]).any():
        return False
    for name in family.inputs:
        own, others = (column := table.column(name))[far], column[~far]
        if column.dtype.kind in "iuf":
            margin = (others.max() - others.min()) / 2
            is_usual = own.between(others.min() - margin, others.max() + margin)
        else:
            is_usual = own.isin(others)
        if not is_usual.all():
            return False
    return True
