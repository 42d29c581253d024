"""The arguments that say which rows form a sequence."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.data.arguments import column_for
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.estimators.inputs.units import read_groups
from emstep.models.rows import Rows


@dataclass(frozen=True)
class Timeline:
    """Sequence s is the table's rows order[bounds[s]:bounds[s + 1]]. No `order` means theirs."""

    bounds: Array
    order: Array | None = None
    names: Any = None  # Of the sequences, if a column gave them.

    @staticmethod
    def read(table: Table, sequence: Any = None, lengths: Any = None) -> "Timeline":
        if sequence is None:
            return Timeline(bounds_from(lengths, table.n_rows))
        if lengths is not None:
            raise ValueError("Give either sequence or lengths, not both.")
        source, name = column_for(table, sequence, "sequence")
        groups = read_groups(source, name)
        bounds = np.append(0, np.bincount(groups).cumsum())
        order = np.argsort(groups, kind="stable") if (groups[1:] < groups[:-1]).any() else None
        firsts = bounds[:-1] if order is None else order[bounds[:-1]]
        return Timeline(bounds, order, source.column(name).iloc[firsts])

    def gather(self, rows: Rows) -> Rows:
        """Put a table's rows into sequences."""
        return replace(rows if self.order is None else rows.take(self.order), bounds=self.bounds)

    def scatter(self, values: Array) -> Array:
        """Put a value for each step back into the table's order."""
        if self.order is None:
            return values
        by_row = np.empty_like(values)
        by_row[self.order] = values
        return by_row


def bounds_from(lengths: Any, n_rows: int | None) -> Array:
    """Check `lengths`, against `n_rows` if that is known, and return where the sequences meet."""
    if lengths is None:
        return np.array([0, n_rows])
    sizes = np.atleast_1d(lengths)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iuf" or not len(sizes):
        raise DataError(f"lengths must be a list of whole numbers, not {lengths!r:.60}.")
    if len(wrong := np.flatnonzero(~(sizes >= 1) | (np.floor(sizes) != sizes) | (sizes > 1e12))):
        size = sizes[wrong[0]].item()
        reason = "a sequence cannot be empty" if size == 0 else "that is no number of rows"
        raise DataError(f"lengths[{wrong[0]}] is {size}, but {reason}.")
    bounds = np.append(0, sizes.astype(np.intp).cumsum())
    if n_rows not in (None, bounds[-1]):
        raise DataError(f"lengths add up to {bounds[-1]:,}, but there are {n_rows:,} rows.")
    return bounds
