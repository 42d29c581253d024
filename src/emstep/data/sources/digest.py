"""A few rows that stand for a large table when its families are chosen and bound.

They are a random sample, and with it what a sample would miss: the rows with each column's most
extreme numbers, and the first rows with each of its distinct values.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.cells import FrameCells
from emstep.data.sources.base import Batch
from emstep.data.table import LARGEST, Table

_CELLS = 2**21
_EXTREMES = 64  # On each side: enough to tell strays from a heavy tail.
_MOST_VALUES = 100_000
_POSITION = "position"


class Digest:
    """`of` runs where a batch is, and `add` collects what it gives."""

    def __init__(self, n_rows: int, width: int, missing: Any, ignored: list[Any]) -> None:
        self._share = min(np.clip(_CELLS // width, 5_000, 100_000) / n_rows, 1)
        self._extremes = int(np.clip(_CELLS // width**2, 1, _EXTREMES))
        self._missing, self._ignored = missing, ignored
        self._samples: list[Batch] = []
        self._notable: list[Batch] = []
        self.has_huge_numbers = False
        self._origins: dict[int, str] = {}  # By each batch's first position.

    def of(self, batch: Batch, counted: Array | None) -> tuple[Batch, Batch]:
        """Return a batch's sample and its notable rows, among those that are `counted`."""
        positions = np.arange(batch.first, batch.first + len(batch))
        batch = replace(batch, arrays=batch.arrays | {_POSITION: positions})
        batch = batch if counted is None else batch[counted]
        rng = np.random.default_rng(batch.first)
        count = rng.binomial(len(batch), self._share)
        return batch[np.sort(rng.choice(len(batch), count, False))], self._notable_in(batch)

    def add(self, sample: Batch, notable: Batch) -> None:
        self._samples.append(sample)
        self._origins[sample.first] = " or ".join(sample.origins)
        self._notable.append(notable)
        floats = notable.frame.select_dtypes("number", "timedelta").to_numpy(
            np.float64, na_value=np.nan
        )
        self.has_huge_numbers |= bool((abs(floats) > LARGEST).any())
        if sum(map(len, self._notable[1:])) > max(len(self._notable[0]), 20_000):
            self._notable = [self._notable_in(Batch.joined(self._notable))]

    def rows(self) -> tuple[Batch, Array]:
        """Return the rows, each once and in their order, and how much each counts in a frequency.

        A row that the sample lacks stands only for itself, and a sampled one for many.
        """
        batch = Batch.joined([*self._samples, self._notable_in(Batch.joined(self._notable))])
        positions, firsts = np.unique(batch.arrays.pop(_POSITION), return_index=True)
        is_sampled = firsts < sum(map(len, self._samples))
        return self._located(batch[firsts], positions), np.where(is_sampled, 1, self._share)

    def _located(self, batch: Batch, positions: Array) -> Batch:
        """Each file numbers its rows from 1, so a complaint about a row must name its file."""
        if len(set(self._origins.values())) == 1:
            return batch
        batches = np.searchsorted(list(self._origins), positions, "right") - 1
        files = np.array(list(self._origins.values()), object)[batches]
        index = pd.MultiIndex.from_arrays([files, batch.frame.index], names=["file", "row"])
        return replace(batch, cells=FrameCells(batch.frame.set_axis(index)))

    def _notable_in(self, batch: Batch) -> Batch:
        table = Table(batch.frame, self._missing)
        columns = [table.column(name) for name in table.names if name not in self._ignored]
        columns += [pd.Series(batch.arrays["labels"])] if "labels" in batch.arrays else []
        rows = [np.zeros(1, np.intp)]
        for column in columns:
            if column.dtype.kind in "iuf":
                values = column.to_numpy(np.float64, na_value=np.nan)
                rows += [_lowest(values, self._extremes), _lowest(-values, self._extremes)]
            rows.append(_first_of_each(column))
        return batch[np.unique(np.concatenate(rows))]


def _lowest(values: Array, count: int) -> Array:
    # A bound from a few of the values spares the selection most of its work.
    few = np.sort(values[:: len(values) // (32 * count) + 1])
    bound = few[min(count, len(few)) - 1]
    rows = np.flatnonzero(values <= (bound if bound == bound else np.inf))
    return rows if len(rows) <= count else rows[np.argpartition(values[rows], count)[:count]]


def _first_of_each(column: "pd.Series[Any]") -> Array:
    """Return the first rows with each value: several, for a formula's slopes within a level."""
    head = column.iloc[:2000]
    if column.dtype.kind in "mM" or (column.dtype.kind == "f" and head.nunique() > 1900):
        return np.zeros(1, np.intp)  # Measurements, and no categories.
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # Lists, which no family takes.
        return np.zeros(1, np.intp)
    ranks = pd.Series(codes).groupby(codes, sort=False).cumcount().to_numpy()
    return np.flatnonzero(
        (ranks < np.clip(2000 // (len(values) + 1), 1, 8)) & (codes <= _MOST_VALUES)
    )
