"""A block of numbers whose columns stay where a table keeps them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from emstep.arrays import Array


@dataclass(frozen=True)
class Apart:
    """Contiguous float64 columns of one length. A run of rows is a view; all else makes an array.

    Joining a batch's columns would take longer than decoding them from Parquet.
    """

    columns: Sequence[Array]
    shifts: Array  # How many floats each column lies past the first.
    rows: range

    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float64)

    @staticmethod
    def of(columns: Sequence[Any]) -> "Apart | None":
        """Return None unless every column is such an array."""
        if not all(c is not None and c.dtype == np.float64 and _is_dense(c) for c in columns):
            return None
        addresses = np.array([column.ctypes.data for column in columns], np.intp)
        return Apart(columns, (addresses - addresses[0]) // 8, range(len(columns[0])))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def first_repeated(self) -> Array:
        """Return the first column in the shape of the block, for a leaf that adds the `shifts`."""
        return np.ndarray(self.shape, np.float64, self.columns[0], 8 * self.rows.start, (8, 0))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Array | slice) -> Any:
        if isinstance(rows, slice) and rows.step is None:
            return replace(self, rows=self.rows[rows])
        return np.array([column[rows] for column in self._views()]).T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._views(), dtype).T

    def __reduce__(self) -> tuple[Any, ...]:
        return Apart.of, (self._views(),)  # A copy has addresses of its own.

    def _views(self) -> list[Array]:
        return [column[self.rows.start : self.rows.stop] for column in self.columns]


def _is_dense(column: Array) -> bool:
    return column.flags.c_contiguous and column.flags.aligned
