"""Positive times, some of them right-censored, whose logarithms have a location and a scale."""

from collections.abc import Hashable

import numpy as np

from emstep.data.table import Table
from emstep.families.base import Columns
from emstep.families.cells import laid_out, read_events
from emstep.families.linear.predicted import Cells, Predicted


class LogTimes(Predicted):
    unbounded = "all of its rows are censored"

    def __init__(
        self, columns: Columns = None, event: Hashable | None = None, *, name: str | None = None
    ) -> None:
        super().__init__(columns, name=name)
        self.event = event

    def responses(self, table: Table) -> Cells:
        _, times, seen = laid_out(table.numbers(self.columns))
        events, is_zero = read_events(table, self.event, seen), times == 0
        wrong = (times < 0) | (is_zero & (events > 0))
        table.refuse(wrong.T, self.columns, "which is not above 0")
        times[is_zero], seen[is_zero] = 1, 0  # Censoring at 0 says no more than an empty cell.
        logs = np.log(times, out=times)
        return Cells(logs, seen, events, -np.einsum("an,an->n", events, logs))
