"""From a grid of text to a DataFrame, without the rows and columns that are not data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emstep.data.files.columns import Columns
from emstep.data.files.contents import as_arrow
from emstep.data.files.grid import Grid
from emstep.data.files.numbers import parse
from emstep.data.files.options import ReadOptions
from emstep.errors import DataError

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class Reading:
    """How a file's blocks are read. A short file is one block, and so reads as a long one does."""

    def __init__(self, blocks: Iterable[Grid], options: ReadOptions, notes: list[str]) -> None:
        """`blocks` is read more than once. They have the same names, and as many columns."""
        self._blocks, self._options, self.n_rows = blocks, options, 0
        start = None
        for last in blocks:
            start = start or next(iter(last.index), None)
            self.n_rows += len(last.index)
        if not self.n_rows:
            raise DataError("The file has column names but no rows.")
        self.separator = last.separator
        self._numbering = self._find_row_numbers(last.names or [], notes)
        self._kept = self._name_columns(last, notes)
        check_names(written := list(self._kept.values()))
        self.names = as_wanted(written, options, notes)
        self._totals: int | None = None  # Their line.
        self._step: int | None = None  # From line to line, if the empty ones count.
        has_skipped = last.index[-1] - start >= self.n_rows
        if self._ends_in_totals(last):
            notes.append(f"Left out {last.index.name} {last.index[-1]}, which holds totals.")
            self._totals, self.n_rows = last.index[-1], self.n_rows - 1
        if has_skipped:
            self._settle_empty_rows(notes)
        # Blocks in memory are cut once, so that `Columns` meets the cells that it has parsed.
        self._rows: Iterable[Grid] = list(self) if isinstance(blocks, list) else self
        self._columns = Columns(self._rows, self.names, options, notes)
        self.decimal = self._columns.decimal

    def __iter__(self) -> Iterator[Grid]:
        """Give the rows and columns that are data."""
        return (replace(g, columns=[g.columns[at] for at in self._kept]) for g in self._lines())

    def frames(self) -> Iterator[pd.DataFrame]:
        for grid in self._rows:
            yield pd.DataFrame(self._columns.convert(grid), grid.index, copy=False)

    def cells(self, as_text: bool) -> Iterator[pa.Table]:
        """Give the rows as they were written."""
        for grid in self._lines():
            data = replace(grid, columns=[grid.columns[at] for at in self._kept])
            table = pa.table(data.columns, list(self._kept.values()))
            table = table if as_text else as_arrow(self._untouched.convert(data))
            if self._numbering is not None:
                table = table.add_column(0, "", parse(grid.columns[self._numbering], "."))
            yield table

    @cached_property
    def _untouched(self) -> Columns:
        options = replace(self._options, columns=(), missing=(), missing_in={}, known={})
        return Columns(self, list(self._kept.values()), options, [])

    def _lines(self) -> Iterator[Grid]:
        """Give the blocks without the totals, and with the empty lines that count."""
        start = None
        for grid in self._blocks:
            columns, index = grid.columns, grid.index
            if index[-1] == self._totals:
                columns, index = [own[:-1] for own in columns], index[:-1]
            if len(index) and self._step:
                whole = pd.RangeIndex(start or index[0], index[-1] + 1, self._step, name=index.name)
                places = pa.array(places := index.get_indexer(whole), mask=places < 0)
                columns, index = [own.take(places) for own in columns], whole
                start = index[-1] + self._step
            if len(index):
                yield replace(grid, columns=columns, index=index)

    def _is_empty(self, at: int) -> bool:
        is_space = (pc.utf8_is_space(grid.columns[at]) for grid in self._blocks)
        return not any(pc.any(pc.invert(flags)).as_py() for flags in is_space)

    def _find_row_numbers(self, names: list[str], notes: list[str]) -> int | None:
        """Find an unnamed first column of distinct whole numbers, as pandas and R write."""
        at = next((at for at, name in enumerate(names) if name or not self._is_empty(at)), 0)
        if not any(names[at + 1 :]) or names[at] not in ("", "Unnamed: 0"):
            return None
        highest, is_rising = None, True
        for grid in self._blocks:
            numbers = parse(grid.columns[at], ".")
            if numbers is None or numbers.type != "int64" or numbers.null_count:
                return None
            values = numbers.to_numpy()
            is_rising &= (highest is None or highest < values[0]) and _rises(values)
            highest = values[-1]
        if not is_rising:  # Only then must they all be held.
            values = np.concatenate([parse(grid.columns[at], ".") for grid in self._blocks])
            if not _rises(np.sort(values)):
                return None
        notes.append("Left out an unnamed first column of row numbers.")
        return at

    def _name_columns(self, grid: Grid, notes: list[str]) -> dict[int, str]:
        """Name every column by its position, but for row numbers and unnamed empty ones."""
        names = {}
        for at, written in zip_longest(range(len(grid.columns)), grid.names or ()):
            name = " ".join(unicodedata.normalize("NFC", written or "").split())
            if at == self._numbering or (not name and self._is_empty(at)):
                continue
            if not name and grid.names:
                notes.append(f"Column {at + 1} has no name, and is called 'column_{at + 1}'.")
            names[at] = name or f"column_{at + 1}"
        return names

    def _ends_in_totals(self, last: Grid) -> bool:
        """Whether the last row says "Total", and one of its numbers is the sum of those above."""
        cells = [last.columns[at][-1].as_py() or "" for at in self._kept]
        if self.n_rows < 3 or not any(_TOTAL.fullmatch(cell.strip()) for cell in cells):
            return False
        columns, sums = Columns(self, self.names, replace(self._options, columns=()), []), []
        for grid in self:
            numbers = [own for own in columns.convert(grid).values() if isinstance(own, np.ndarray)]
            sums.append([np.nansum(own, dtype=float) for own in numbers])
        return any(
            np.isfinite(own[-1]) and np.isclose(total - own[-1], own[-1], rtol=1e-4, atol=0)
            for own, total in zip(numbers, np.sum(sums, axis=0), strict=True)
            if own[-1] != 0
        )

    def _settle_empty_rows(self, notes: list[str]) -> None:
        """Say how many rows were skipped, or in a series of one column count them as gaps."""
        before: list[int] = []
        jumps: dict[int, int] = {}  # Each distance between rows, and the first line it starts at.
        skipped = 0
        for grid in self._lines():
            lines, unit = np.concatenate([before, grid.index]).astype(int), grid.index.name
            sizes, firsts = np.unique(np.diff(lines), return_index=True)
            jumps = dict(zip(sizes.tolist(), lines[firsts].tolist(), strict=True)) | jumps
            skipped, before = skipped + lines[-1] - lines[0] + 1 - len(lines), [lines[-1]]
        if not skipped:
            return
        step, series = min(jumps), self._options.series  # Above 1 if the line ends are doubled.
        gaps = (skipped + self.n_rows - 1) // step + 1 - self.n_rows
        if series and len(self.names) == 1 and gaps and not any(size % step for size in jumps):
            first = min(line for size, line in jumps.items() if size > step) + step
            notes.append(
                f"{gaps:,} empty {unit}(s), the first at {first}, count as steps in time "
                "with no value. Delete them if no time passed."
            )
            self._step, self.n_rows = step, self.n_rows + gaps
            return
        advice = " They are no steps in time: write NA in a step with no values." * series
        notes.append(
            f"Passed over {skipped:,} {unit}(s) that are empty or continue a cell.{advice}"
        )


def check_names(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(
                f"{count} columns are named {name!r}. Rename them, or if these are not the "
                "column names, give their line to --header (0 for none)."
            )


def as_wanted(names: list[str], options: ReadOptions, notes: list[str]) -> list[str]:
    """Give a wanted name to the one column that has it but for letter case, spaces and dashes."""
    names, wanted = list(names), set(options.columns or ())
    for name in sorted(wanted - set(names)):
        alike = [own for own in names if own not in wanted and _loosely(own) == _loosely(name)]
        if len(alike) == 1:
            notes.append(f"Column {alike[0]!r} is taken for {name!r}.")
            names[names.index(alike[0])] = name
    return names


def _loosely(name: str) -> str:
    return re.sub(r"[-\s_]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def _rises(values: NDArray[np.int64]) -> bool:
    return bool((values[1:] > values[:-1]).all())
