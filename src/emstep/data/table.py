"""Any table that a user brings, as named columns whose faults can be pointed at."""

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow

from emstep.arrays import Array
from emstep.data.arrow import ArrowCells, as_pandas
from emstep.errors import DataError

_LARGEST = 1e150  # Squares of larger numbers overflow.
_LONG = 2**15  # From this many rows, columns are checked as they are copied, one by one.


class Table:
    """Wraps an array, whose columns are named by position, or a pandas, Polars or Arrow table.

    Cells equal to one of the `missing` codes count as empty. The user's data is never written to.
    """

    def __init__(self, data: Any, missing: Any = None) -> None:
        self._cells = _as_cells(data)
        self._missing = missing
        self._blocks: dict[tuple[Hashable, ...], Array] = {}
        self._factors: dict[Hashable, tuple[Array, list[Any]]] = {}
        self.n_rows, width = self._cells.shape
        self.is_named = not isinstance(self._cells, np.ndarray)
        self.names: list[Hashable] = list(self._cells.columns if self.is_named else range(width))
        self._positions = dict(zip(self.names, range(width), strict=True))
        if len(self._positions) < width:
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise DataError(f"More than one column is named {twice!r}.")
        if not self.n_rows or not width:
            raise DataError(f"The data has no {'columns' if self.n_rows else 'rows'}.")

    @property
    def _data(self) -> Any:
        return as_pandas(self._cells)

    def position(self, name: Hashable) -> int:
        if name not in self._positions:
            shown = ", ".join(map(repr, self.names[:30])) + ", ..." * (len(self.names) > 30)
            raise DataError(f"There is no column {name!r}. The columns are {shown}.")
        return self._positions[name]

    def column(self, name: Hashable) -> "pd.Series[Any]":
        """Return a column as it came, but with the missing codes emptied."""
        series = self._raw(name)
        if not (codes := self._codes(name)):
            return series
        # A code means the same whether it, or the cell, is a number or the text of one.
        numbers = pd.to_numeric(pd.Series(codes, dtype=object), errors="coerce").dropna().tolist()
        if series.dtype == np.float32:
            numbers = np.array(numbers, np.float32).tolist()
        if series.dtype.kind not in "biuf":
            texts = [*map(str, codes), *(f"{number:g}" for number in numbers)]
            is_text = isinstance(series.dtype, pd.StringDtype)
            numbers = texts if is_text else [*numbers, *codes, *texts]
        return series.mask(series.isin(numbers))

    def check_missing(self) -> None:
        """Refuse missing codes for a column that is not there."""
        for name in self._missing if isinstance(self._missing, dict) else ():
            self.position(name)

    def verbatim(self) -> "Table":
        """Return the table without the codes that were given for all columns.

        Those are for answers, and not for weights, identifiers or events.
        """
        return (
            self if isinstance(self._missing, dict) or self._missing is None else Table(self._cells)
        )

    def numbers(self, names: Sequence[Hashable], *, gaps: bool = True) -> Array:
        """Return the columns as floats of shape (rows, columns), with NaN in empty cells.

        It is a view of the user's data where it can be, so it may be float32 and in any order.
        """
        block = self._blocks.get(tuple(names))
        if block is None:
            block, n_beyond = self._floats(names)
            if n_beyond:
                self.refuse(np.isinf(block), names, "which is not finite")
                self.refuse(abs(block) > _LARGEST, names, "which is too large to compute with")
            self._blocks[tuple(names)] = block
        if not gaps:
            self.refuse(np.isnan(block), names, "but this column must have a value in every row")
        return block

    def factorize(self, name: Hashable) -> tuple[Array, list[Any]]:
        """Return a column's distinct values in order, after each row's place among them or -1."""
        if name not in self._factors:
            column = self.column(name)
            if column.dtype.kind == "f":
                self.refuse(
                    np.isinf(column.to_numpy(float, na_value=0)), [name], "which is not finite"
                )
            codes, values = pd.factorize(column, sort=True)
            if values.dtype.kind == "O":  # Text with nothing in it is an empty cell.
                kept = np.array([not isinstance(v, str) or bool(v.strip()) for v in values], bool)
                codes, values = (
                    np.append(np.where(kept, kept.cumsum() - 1, -1), -1)[codes],
                    values[kept],
                )
            self._factors[name] = codes, values.tolist()
        return self._factors[name]

    def has_values(self, name: Hashable) -> bool:
        """Say whether any cell of a column is not empty."""
        if self._missing is None and not self.is_named and self._data.dtype.kind in "biuf":
            column = self._data[:, self.position(name)]
            return bool(column[0] == column[0] or (column == column).any())
        column = self.column(name)
        return bool(pd.notna(column.iloc[0]) or column.notna().any())

    def refuse(self, bad: Array, names: Sequence[Hashable], reason: str) -> None:
        """Raise for the first true cell of `bad`, of shape (rows, len(names)), if there is one."""
        if bad.any():
            row, position = np.argwhere(bad.reshape(self.n_rows, -1))[0]
            self._fail(names[position], row, reason)

    def select(self, rows: Array | slice) -> "Table":
        """Return some rows, which keep their names."""
        return Table(pd.DataFrame(self._data, copy=False).iloc[rows], self._missing)

    def emptied(self, rows: Array, names: Sequence[Hashable]) -> "Table":
        """Return a copy in which these columns are empty in the marked rows."""
        frame = self.to_frame({name: self.column(name).mask(rows) for name in names})
        return Table(frame, self._missing)

    def renamed(self, names: Sequence[Hashable]) -> "Table":
        frame = pd.DataFrame(self._data, copy=False)
        return Table(frame.set_axis(list(names), axis=1), self._missing)

    def row_name(self, row: int) -> str:
        """Name a row as the user knows it: by a table's index, or else by position from 0."""
        if not self.is_named:
            return f"row {row}"
        index = self._data.index
        if list(index.names) == ["file", "row"]:
            return "row {1} of {0}".format(*index[row])
        return f"{'line' if index.name == 'line' else 'row'} {index[row]}"

    def argument(self, value: Any, name: str) -> tuple["Table", Hashable]:
        """Resolve an argument that is a column's name or an array, as a table and its column."""
        if names_a_column(value):
            self.position(value)
            return self if name == "labels" else self.verbatim(), value
        column = value if isinstance(value, (pd.Series, list)) else np.asarray(value)
        if np.shape(column) != (self.n_rows,):
            raise DataError(
                f"{name} has shape {np.shape(column)}, but needs one entry for each of the "
                f"{self.n_rows} rows."
            )
        frame = pd.Series(column).to_frame(name)
        return Table(frame.set_axis(self._data.index) if self.is_named else frame), name

    def to_frame(self, replaced: Mapping[Hashable, Any] | None = None) -> pd.DataFrame:
        """Return a copy as a pandas table, with the `replaced` columns in place of its own."""
        frame = pd.DataFrame(self._data, copy=False)
        if not replaced:
            return frame.copy()
        columns = (replaced[name] if name in replaced else frame[name] for name in self.names)
        return pd.DataFrame(dict(enumerate(columns)), frame.index).set_axis(frame.columns, axis=1)

    def _raw(self, name: Hashable) -> "pd.Series[Any]":
        position = self.position(name)
        series: pd.Series[Any] = (
            self._data[name] if self.is_named else pd.Series(self._data[:, position], copy=False)
        )
        return series.infer_objects() if series.dtype == object else series

    def _codes(self, name: Hashable) -> list[Any]:
        codes = self._missing.get(name) if isinstance(self._missing, dict) else self._missing
        if codes is None:
            return []
        return list(codes) if pd.api.types.is_list_like(codes) else [codes]

    def _floats(self, names: Sequence[Hashable]) -> tuple[Array, int]:
        """Return the columns as a block, and how many of its cells are too large."""
        from emstep.kernels.magnitude import count_beyond  # Reading a file needs no Numba.

        if (block := self._at_once(names)) is not None:
            runs = [block.ravel("K")] if block.flags.forc else block.T
            return block, sum(count_beyond(run, _LARGEST, np.empty(0, run.dtype)) for run in runs)
        columns = [self._parse(name) for name in names]
        kind = _float_type({column.dtype for column in columns})
        block, count = np.empty((len(names), self.n_rows), kind), 0
        for column, copy in zip(columns, block, strict=True):
            count += count_beyond(np.asarray(column, kind), _LARGEST, copy)
        return block.T, count

    def _at_once(self, names: Sequence[Hashable]) -> Array | None:
        """Return columns of plain numbers, if they are few or lie in one array already."""
        if self._missing is not None or isinstance(chosen := self._cells, ArrowCells):
            return None
        if list(names) != self.names:
            positions = [self.position(name) for name in names]
            chosen = chosen.iloc[:, positions] if self.is_named else chosen[:, positions]
        types = set(chosen.dtypes) if self.is_named else {chosen.dtype}
        if not all(map(_is_plain, types)):
            return None
        if self.is_named and self.n_rows >= _LONG and not _is_one_array(chosen):
            return None
        return np.asarray(chosen, _float_type(types))

    def _parse(self, name: Hashable) -> Array:
        is_arrow = isinstance(self._cells, ArrowCells) and not self._codes(name)
        if is_arrow and (plain := self._cells.plain(self.position(name))) is not None:
            return np.asarray(plain)
        series = self.column(name)
        if _is_plain(series.dtype):
            return series.to_numpy()
        if series.dtype.kind in "mMc":
            self._fail(name, 0, "which is not a real number")
        if series.dtype.kind not in "biuf":
            parsed = pd.to_numeric(series.astype(object), errors="coerce")
            self.refuse(
                (parsed.isna() & series.notna()).to_numpy(), [name], "which is not a number"
            )
            series = parsed
        return series.to_numpy(np.float64, na_value=np.nan)

    def _fail(self, name: Hashable, row: int, reason: str) -> NoReturn:
        value = self._raw(name).iloc[row]
        value = value.item() if isinstance(value, np.generic) else value
        shown = "is empty" if pd.isna(value) is True else f"holds {value!r:.80}"
        raise DataError(f"Column {name!r}, {self.row_name(row)} {shown}, {reason}.")


def _is_plain(kind: Any) -> bool:
    return isinstance(kind, np.dtype) and kind.kind in "biuf"


def _float_type(types: set[Any]) -> type:
    return np.float32 if types == {np.dtype(np.float32)} else np.float64


def _is_one_array(frame: pd.DataFrame) -> bool:
    return np.may_share_memory(np.asarray(frame.iloc[:1]), np.asarray(frame.iloc[:, :1]))


def names_a_column(value: Any) -> bool:
    return isinstance(value, (str, int, np.integer))


def like(original: Any, frame: pd.DataFrame) -> Any:
    """Return `frame` as the kind of table that the user gave."""
    if isinstance(original, pd.Series):
        return pd.Series(frame.iloc[:, 0], name=original.name)
    if isinstance(original, (np.ndarray, list, tuple)):
        return frame.to_numpy(copy=True).reshape(np.shape(original))
    if isinstance(original, pd.DataFrame):
        return frame.set_axis(original.columns, axis=1)
    import narwhals

    source = narwhals.from_native(original, eager_only=True, pass_through=True)
    if not isinstance(source, narwhals.DataFrame):
        return frame
    arrow = pyarrow.Table.from_pandas(frame.set_axis(source.columns, axis=1), preserve_index=False)
    return narwhals.from_arrow(arrow, backend=source.implementation).to_native()


def _as_cells(data: Any) -> Any:
    """Return a 2-D array, a pandas table or Arrow's cells."""
    if isinstance(data, ArrowCells):
        return data
    if not isinstance(data, (np.ndarray, pd.DataFrame)):
        from emstep.data.sources import open_source

        if source := open_source(data):
            return source.gather()
    if isinstance(data, (str, os.PathLike)):
        from emstep.data.files import read_table

        return read_table(os.fspath(data))
    if isinstance(data, (pd.DataFrame, pd.Series)):
        return pd.DataFrame(data) if isinstance(data, pd.Series) else data
    if isinstance(data, dict):
        return pd.DataFrame(data)
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    if not isinstance(data, (np.ndarray, list, tuple)):
        import narwhals

        frame = narwhals.from_native(data, eager_only=True, pass_through=True)
        if isinstance(frame, narwhals.DataFrame):
            return ArrowCells(frame.to_arrow())
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise DataError("The rows of the data differ in length.") from error
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.asarray(data, object)  # Keep the numbers in a list of mixed rows as numbers.
    if not array.dtype.isnative:  # As from a FITS file. pandas cannot select its rows.
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim not in (1, 2):
        kind = f"an array of shape {array.shape}" if array.ndim else f"a {type(data).__name__}"
        raise DataError(f"The data must be a dense table of rows and columns, not {kind}.")
    return array[:, None] if array.ndim == 1 else array
