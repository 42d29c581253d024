"""Any table that a user brings, as named columns whose faults can be pointed at."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.apart import Apart
from emstep.data.cells import float_type
from emstep.data.kinds import as_cells
from emstep.errors import DataError
from emstep.executors.threads import Workers

LARGEST = 1e150  # Squares of larger numbers overflow.
_NESTED = "which is not a single value"
_RUN_CELLS = 2**19
_LONG = 2**12


class Table:
    """Wraps an array, whose columns are named by position, or a pandas, Polars or Arrow table.

    Cells equal to one of the `missing` codes count as empty. The user's data is never written to.
    It `is_vetted` if it is known to hold no number beyond `LARGEST`.
    """

    def __init__(self, data: Any, missing: Any = None, *, is_vetted: bool = False) -> None:
        self.cells = as_cells(data)
        self._missing, self._is_vetted = missing, is_vetted
        self._blocks: dict[tuple[Hashable, ...], Array] = {}
        self._factors: dict[Hashable, tuple[Array, list[Any]]] = {}
        self.n_rows, width = self.cells.shape
        self.is_named = self.cells.is_named
        self.names: list[Hashable] = list(self.cells.columns)
        self._positions = dict(zip(self.names, range(width), strict=True))
        if len(self._positions) < width:
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise DataError(f"More than one column is named {twice!r}.")
        if not self.n_rows or not width:
            raise DataError(f"The data has no {'columns' if self.n_rows else 'rows'}.")

    def position(self, name: Hashable) -> int:
        if name not in self._positions:
            # A pivot leaves NaN in names, and it equals nothing.
            if "nan" in (text := repr(name)) and text in (texts := list(map(repr, self.names))):
                return texts.index(text)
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
        if series.dtype.kind == "f":  # A code was rounded as the cells were.
            kind: Any = series.dtype
            numbers = np.array(numbers, getattr(kind, "numpy_dtype", kind)).tolist()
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
            self if isinstance(self._missing, dict) or self._missing is None else Table(self.cells)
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
                self.refuse(abs(block) > LARGEST, names, "which is too large to compute with")
            self._blocks[tuple(names)] = block
        if not gaps:
            self.refuse(np.isnan(block), names, "but this column must have a value in every row")
        return block

    def unjoined(self, names: Sequence[Hashable]) -> Array | Apart:
        """Return what `numbers` would, but leave long columns that lie apart where they are."""
        from emstep.kernels.magnitude import count_beyond

        if self.n_rows < _LONG or tuple(names) in self._blocks:
            return self.numbers(names)
        block = Apart.of([self._plain(name) for name in names])
        unchecked = block.columns if block and not self._is_vetted else ()
        if not block or any(count_beyond(own, LARGEST, np.empty(0)) for own in unchecked):
            return self.numbers(names)
        return block

    def view(self, names: Sequence[Hashable]) -> Array | None:
        """Return what `numbers` would, but unchecked, or None if it must be put together."""
        positions = None if list(names) == self.names else list(map(self.position, names))
        return self.cells.block(positions) if self._missing is None else None

    def factorize(self, name: Hashable) -> tuple[Array, list[Any]]:
        """Return a column's distinct values in order, after each row's place among them or -1."""
        if name not in self._factors:
            column = self.column(name)
            if column.dtype.kind == "f":
                self.refuse(
                    np.isinf(column.to_numpy(float, na_value=0)), [name], "which is not finite"
                )
            try:
                codes, values = pd.factorize(column, sort=True)
            except TypeError:
                self.refuse(~column.map(pd.api.types.is_scalar).to_numpy(bool), [name], _NESTED)
                raise
            if values.dtype.kind == "O":  # Text with nothing in it is an empty cell.
                kept = np.array([not isinstance(v, str) or bool(v.strip()) for v in values], bool)
                codes, values = (
                    np.append(np.where(kept, kept.cumsum() - 1, -1), -1)[codes],
                    values[kept],
                )
            self._factors[name] = codes, values.tolist()
        return self._factors[name]

    def blank_columns(self, names: Sequence[Hashable]) -> list[Hashable]:
        """Return those of the columns in which every cell is empty."""
        if self._missing is None and len(names) > 100:  # Most have a value in the first row.
            is_empty = self.cells.cut(slice(1)).frame.isna().to_numpy()[0].tolist()
            names = [name for name in names if is_empty[self.position(name)]]
        return [name for name in names if not self.has_values(name)]

    def has_values(self, name: Hashable) -> bool:
        """Say whether any cell of a column is not empty."""
        if (plain := self._plain(name)) is not None:
            return bool(plain[0] == plain[0] or (plain == plain).any())
        column = self.column(name)
        return bool(pd.notna(column.iloc[0]) is True or column.notna().any())

    def refuse(self, bad: Array, names: Sequence[Hashable], reason: str) -> None:
        """Raise for the first true cell of `bad`, of shape (rows, len(names)), if there is one."""
        if bad.any():
            row, position = np.argwhere(bad.reshape(self.n_rows, -1))[0]
            self._fail(names[position], row, reason)

    def select(self, rows: Array | slice) -> "Table":
        """Return some rows, which keep their names."""
        cells = self.cells.cut(rows) if isinstance(rows, slice) else self.cells.frame.iloc[rows]
        return Table(cells, self._missing)

    def in_runs(
        self,
        names: Sequence[Hashable],
        workers: Workers,
        visit: Callable[[slice, "Table", Workers], None],
    ) -> None:
        """Call `visit(rows, their table, workers)` for all rows at once, or, if these columns are
        long and plain, for runs that stay in the cache of the one thread that reads each.
        """
        step = max(_RUN_CELLS // len(names), 2**15)
        if self.n_rows < 4 * step or any(self._plain(name) is None for name in names):
            visit(slice(None), self, workers)
        else:
            runs = [slice(first, first + step) for first in range(0, self.n_rows, step)]
            workers.map(lambda at: visit(at, self.select(at), Workers(1)), runs)

    def emptied(self, rows: Array, names: Sequence[Hashable]) -> "Table":
        """Return a copy in which these columns are empty in the marked rows."""
        frame = self.to_frame({name: self.column(name).mask(rows) for name in names})
        return Table(frame, self._missing)

    def renamed(self, names: Sequence[Hashable]) -> "Table":
        return Table(self.cells.frame.set_axis(list(names), axis=1), self._missing)

    def row_name(self, row: int) -> str:
        """Name a row as the user knows it: by a table's index, or else by position from 0."""
        index = self.cells.frame.index
        if list(index.names) == ["file", "row"]:
            return "row {1} of {0}".format(*index[row])
        return f"{'line' if index.name == 'line' else 'row'} {index[row]}"

    def to_frame(self, replaced: Mapping[Hashable, Any] | None = None) -> pd.DataFrame:
        """Return a copy as a pandas table, with the `replaced` columns in place of its own."""
        frame = self.cells.frame
        if not replaced:
            return frame.copy()
        columns = (replaced[a] if a in replaced else frame[a].copy() for a in self.names)
        joined = pd.DataFrame(dict(enumerate(columns)), frame.index, copy=False)
        return joined.set_axis(frame.columns, axis=1)

    def _raw(self, name: Hashable) -> "pd.Series[Any]":
        series = self.cells.series(self.position(name))
        return series.infer_objects() if series.dtype == object else series

    def _plain(self, name: Hashable) -> Array | None:
        return None if self._codes(name) else self.cells.plain(self.position(name))

    def _codes(self, name: Hashable) -> list[Any]:
        codes = self._missing.get(name) if isinstance(self._missing, dict) else self._missing
        if codes is None:
            return []
        return list(codes) if pd.api.types.is_list_like(codes) else [codes]

    def _floats(self, names: Sequence[Hashable]) -> tuple[Array, int]:
        """Return the columns as a block, and how many of its cells are too large."""
        from emstep.kernels.magnitude import count_beyond  # Reading a file needs no Numba.

        if (block := self.view(names)) is not None:
            runs = () if self._is_vetted else [block.ravel("K")] if block.flags.forc else block.T
            return block, sum(count_beyond(run, LARGEST, np.empty(0, run.dtype)) for run in runs)
        columns = [self._parse(name) for name in names]
        kind = float_type({column.dtype for column in columns})
        block, count = np.empty((len(names), self.n_rows), kind), 0
        for column, copy in zip(columns, block, strict=True):
            count += count_beyond(np.asarray(column, kind), LARGEST, copy)
        return block.T, count

    def _parse(self, name: Hashable) -> Array:
        if (plain := self._plain(name)) is not None:
            return plain
        series = self.column(name)
        if series.dtype.kind in "mMc":
            self._fail(name, 0, "which is not a real number")
        if series.dtype.kind not in "biuf":
            parsed = pd.to_numeric(series.astype(object), errors="coerce")
            if parsed.isna().all():  # A file holds booleans as words.
                parsed = series.astype(str).str.lower().map({"false": 0.0, "true": 1.0})
            is_word = parsed.isna() & series.notna()
            self.refuse(is_word.to_numpy(), [name], "which is not a number")
            series = parsed
        return series.to_numpy(float_type({series.dtype}), na_value=np.nan)

    def _fail(self, name: Hashable, row: int, reason: str) -> NoReturn:
        value = self._raw(name).iloc[row]
        value = value.item() if isinstance(value, np.generic) else value
        shown = "is empty" if pd.isna(value) is True else f"holds {value!r:.80}"
        raise DataError(f"Column {name!r}, {self.row_name(row)} {shown}, {reason}.")
