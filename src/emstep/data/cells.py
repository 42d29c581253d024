"""The storage behind a table: an array, or pandas' or Arrow's columns, read where they lie.

A pandas form takes longer to make than a pass over a batch, so it waits until it is needed.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emstep.arrays import Array

_LONG, _FEW = 2**15, 6  # So many rows, or so few columns, are quicker to join one by one.
_PLAIN = {pa.type_for_alias(f"{kind}{size}").id for kind in "iu" for size in (1, 2, 4, 8)}
_PLAIN |= {pa.float32().id, pa.float64().id}


class Cells(ABC):
    """A column is plain if it holds NumPy's numbers, with NaN in any empty cell."""

    columns: Sequence[Hashable]
    shape: tuple[int, ...]
    is_named = True

    @property
    @abstractmethod
    def frame(self) -> pd.DataFrame:
        """All of it as a pandas table, whose index names the rows."""

    @abstractmethod
    def plain(self, position: int) -> Array | None:
        """Return a column if it is plain."""

    def block(self, positions: list[int] | None) -> Array | None:
        """Return these plain columns, or all, as floats, if that is quicker than one by one."""
        return None

    @cached_property
    def view(self) -> Array | None:
        """All of it as floats, if that needs no copy."""
        return None

    def series(self, position: int) -> "pd.Series[Any]":
        return self.frame[self.columns[position]]

    def cut(self, rows: slice) -> "Cells":
        """Return a run of rows, without a copy."""
        return _Cut(self, rows)


class ArrayCells(Cells):
    """Columns are named by position, and so are rows unless they are given an `index`."""

    is_named = False

    def __init__(self, array: Array, index: Any = None) -> None:
        self._array, self._index = array, range(len(array)) if index is None else index
        self.columns, self.shape = range(array.shape[1]), array.shape

    @cached_property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._array, self._index, copy=False)

    def plain(self, position: int) -> Array | None:
        return self._array[:, position] if _is_plain(self._array.dtype) else None

    def block(self, positions: list[int] | None) -> Array | None:
        if not _is_plain(kind := self._array.dtype):
            return None
        chosen = self._array if positions is None else self._array[:, positions]
        return np.asarray(chosen, float_type({kind}))

    def series(self, position: int) -> "pd.Series[Any]":
        return pd.Series(self._array[:, position], self._index, copy=False)

    def cut(self, rows: slice) -> Cells:
        return ArrayCells(self._array[rows], self._index[rows])


class FrameCells(Cells):
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame, self.columns, self.shape = frame, list(frame.columns), frame.shape
        self._plain: dict[int, Array | None] = {}

    @property
    def frame(self) -> pd.DataFrame:
        return self._frame

    def plain(self, position: int) -> Array | None:
        if position not in self._plain:  # Every cut asks again.
            series = self.series(position)
            self._plain[position] = series.to_numpy() if _is_plain(series.dtype) else None
        return self._plain[position]

    def block(self, positions: list[int] | None) -> Array | None:
        if self.shape[0] < _LONG and len(positions or self.columns) <= _FEW:
            return None
        chosen = self._frame if positions is None else self._frame.iloc[:, positions]
        if not all(map(_is_plain, types := set(chosen.dtypes))):
            return None
        if len(chosen) >= _LONG and not _is_one_array(chosen):
            return None
        return np.asarray(chosen, float_type(types))

    @cached_property
    def view(self) -> Array | None:
        is_float = set(self._frame.dtypes) <= {np.dtype(float), np.dtype(np.float32)}
        return np.asarray(self._frame) if is_float and _is_one_array(self._frame) else None


class ArrowCells(Cells):
    """An Arrow table or batch. Its rows are numbered from `first` on."""

    def __init__(self, arrow: Any, first: int = 0) -> None:
        self._arrow, self._first = arrow, first
        self.columns, self.shape = arrow.schema.names, arrow.shape

    @cached_property
    def frame(self) -> pd.DataFrame:
        frame: pd.DataFrame = self._arrow.to_pandas(
            ignore_metadata=True, date_as_object=False, split_blocks=True, use_threads=False
        )
        for name, column in zip(self.columns, self._arrow.columns, strict=True):
            is_decimal = pa.types.is_decimal(column.type)
            if is_decimal and column.type.scale > 0:
                frame[name] = frame[name].astype(float)
            elif is_decimal or (column.null_count and pa.types.is_integer(column.type)):
                with suppress(pa.ArrowInvalid):  # Too long, and so they stay decimals.
                    frame[name] = _whole_numbers(column.cast("int64") if is_decimal else column)
        frame.index = pd.RangeIndex(self._first, self._first + len(frame))
        return frame

    def plain(self, position: int) -> Array | None:
        column = self._arrow.column(position)
        return column.to_numpy(zero_copy_only=False) if column.type.id in _PLAIN else None

    def cut(self, rows: slice) -> Cells:
        own = range(self.shape[0])[rows]
        return ArrowCells(self._arrow.slice(own.start, len(own)), self._first + own.start)


class _Cut(Cells):
    def __init__(self, whole: Cells, rows: slice) -> None:
        self._whole, self._rows = whole, rows
        self.columns, self.shape = whole.columns, (len(range(whole.shape[0])[rows]), whole.shape[1])

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self._whole.frame.iloc[self._rows]

    def plain(self, position: int) -> Array | None:
        column = self._whole.plain(position)
        return None if column is None else column[self._rows]

    def block(self, positions: list[int] | None) -> Array | None:
        view = self._whole.view if positions is None else None
        return None if view is None else view[self._rows]


def float_type(types: set[Any]) -> type:
    """Single precision is kept, since a copy would double the data."""
    return np.float32 if types == {np.dtype(np.float32)} else np.float64


def _whole_numbers(column: Any) -> Any:
    """As floats, long identifiers would lose digits."""
    if not column.null_count:
        return column.to_numpy()
    series = pd.Series(pd.arrays.ArrowExtensionArray(column))
    return series.convert_dtypes(dtype_backend="numpy_nullable").array


def _is_plain(kind: Any) -> bool:
    return isinstance(kind, np.dtype) and kind.kind in "biuf"


def _is_one_array(frame: pd.DataFrame) -> bool:
    return np.may_share_memory(np.asarray(frame.iloc[:1]), np.asarray(frame.iloc[:, :1]))
