"""Positive times, some of them right-censored, whose logarithms have a location and a scale."""

from collections.abc import Hashable

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.families.base import Columns
from emstep.families.exponential import read_events
from emstep.families.linear.predicted import Predicted

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class LogTimes(Predicted):
    unbounded = "all of its rows are censored"

    def __init__(
        self, columns: Columns = None, event: Hashable | None = None, *, name: str | None = None
    ) -> None:
        super().__init__(columns, name=name)
        self.event = event

    def responses(self, table: Table) -> tuple[Array, Array, Array]:
        times = table.numbers(self.columns).astype(np.float64)
        events = read_events(table, self.event, times).astype(np.float64)
        table.refuse(
            (times < 0) | ((times == 0) & (events > 0)), self.columns, "which is not above 0"
        )
        logs = np.log(np.where(times > 0, times, np.nan))  # Censoring at 0 says nothing.
        return logs, events, -events * (logs + LOG_ROOT_TWO_PI * (self.law == "gaussian"))
