"""What families share whose cells each take one of a few values."""

from abc import abstractmethod
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.families.base import Family
from emstep.families.part import Params
from emstep.families.spaces import safe_log
from emstep.kernels import lookup

_MOST_CODES = 256  # For the columns that share a code.
_ALL_CODES = 2**13  # Every tile fills a table of the codes, so many columns must share less.


class Items(Family):
    """Independent columns of `categories`. The statistics are their counts, shaped as `chances`.

    A block holds codes that each stand for several cells, as `kernels.lookup` describes.
    """

    is_continuous, is_choice = False, True

    @abstractmethod
    def chances(self, params: Params) -> Array:
        """Return each category's probability, (k, d, most categories), padded with zeros."""

    @abstractmethod
    def axes(self, shares: Array) -> tuple[Array, Array | float]:
        """Return the (m, 2) columns and categories that starts look at, and a length for each."""

    def take_categories(self, categories: list[list[Any]]) -> None:
        """Keep each column's values, and share out the codes."""
        self.categories = categories
        sizes = np.array([len(values) for values in categories])
        self._used = np.arange(sizes.max()) < sizes[:, None]
        self._unpadded = np.flatnonzero(self._used)
        self._layout = _layout(sizes)
        self._empty_row = np.unique(self._layout[:, 2]).astype(np.int32)

    def blank(self, table: Table) -> Array:
        """Return the block of a table whose cells are all empty."""
        return np.repeat(self._empty_row[None], table.n_rows, 0)

    def add_cells(self, block: Array, cells: Array, lowest: Any = 0, first: int = 0) -> bool:
        """Enter the columns from `first` on, whose categories are numbered from `lowest`.

        Return whether every cell was such a number, or NaN.
        """
        d = cells.shape[1]
        layout, lowest = self._layout[first : first + d], np.full(d, lowest, np.float64)
        return lookup.add_cells(np.asarray(cells, np.float64), lowest, layout, block)

    def places(self, block: Array) -> Array:
        """Return each cell's place among its column's categories, (n, d), or -1 if it is empty."""
        return lookup.unpack(block, self._layout)

    def width(self, k: int) -> int:
        return len(self._empty_row)

    def effort(self, k: int) -> int:
        return len(self._empty_row) * (1 + k // 8)

    def initial(self, rows: Array, weights: Array) -> Params:
        counts = self.summarize(self.statistics(rows, weights[None]), None) + 0.5 * self._used
        unseen = {key: np.zeros((1, *space.shape)) for key, space in self.spaces.items()}
        return self.m_step(counts, unseen)

    def coordinates(self, rows: Array) -> Array:
        counts = self.summarize(self.statistics(rows, np.ones((1, len(rows)))), None)[0]
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        shown, lengths = self.axes(shares)
        values = (np.array([[0], [1]]) - shares[*shown.T]) * lengths
        return lookup.spell_out(self.places(rows).T, shown, values.T.copy()).T

    def prepare(self, params: Params) -> Array:
        chances = self.chances(params)
        return safe_log(chances.reshape(len(chances), -1).take(self._unpadded, 1))

    def evaluate(self, rows: Array, prepared: Array) -> tuple[Array, Array]:
        return lookup.sum_lookups(rows, self._layout, prepared), rows

    def statistics(self, work: Array, resp: Array) -> Array:
        return lookup.count_codes(work, self._layout, np.ascontiguousarray(resp))

    def summarize(self, sums: Array, prepared: Any) -> Array:
        if sums.shape[1] == self._used.size:
            return sums.reshape(len(sums), *self._used.shape)
        counts = np.zeros((len(sums), *self._used.shape))
        counts[:, self._used] = sums
        return counts


def _layout(sizes: Array) -> Array:
    """Let columns in turn share a code, for as long as it has room."""
    room = min(_MOST_CODES, max(_ALL_CODES // len(sizes), 27))
    layout, group, least, stride = [], 0, 0, 1
    for size in sizes.tolist():
        if stride > 1 and stride * (size + 1) > room:
            group, least, stride = group + 1, least + stride, 1
        layout.append((size, group, least, stride))
        stride *= size + 1
    return np.array(layout, np.intp)
