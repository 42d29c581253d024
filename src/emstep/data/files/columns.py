"""Deciding for each column of text whether it holds numbers, and with which decimal mark."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.grid import Grid
from emstep.data.files.labels import to_labels
from emstep.data.files.numbers import PATTERNS, Numbers, parse, to_numbers, without_gaps
from emstep.data.files.options import ReadOptions
from emstep.data.files.strings import any_match, distinct, holds, matches
from emstep.errors import DataError

Column = Numbers | pd.Categorical

_EITHER_WAY = r"^\s*[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"
_WITH_UNIT = r"^(-?[$€£¥] ?-?[0-9][0-9., ]*|-?[0-9][0-9., ]*[\pL%°$€£¥][\pL/²³]{0,5})$"
_LARGEST_EXACT = 2**53
_TITLE_ROWS = 10
_CELLS_FOR_THREADS = 100_000


def convert_columns(
    grid: Grid, names: list[str], options: ReadOptions, notes: list[str]
) -> tuple[dict[str, Column], str]:
    """Return the columns, and the file's decimal mark."""
    drafts = [
        _Draft(name, cells, grid, options.for_column(name))
        for name, cells in zip(names, grid.columns, strict=True)
    ]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        is_large = len(grid.index) * len(names) > _CELLS_FOR_THREADS
        each: Callable[..., Iterator[Any]] = pool.map if is_large else map
        shown = {marks[0] for marks in each(_Draft.try_marks, drafts) if len(marks) == 1}
        columns = dict(zip(names, each(lambda draft: draft.finish(shown), drafts), strict=True))
    notes.extend(note for draft in drafts for note in draft.notes)
    return columns, options.decimal or ("," if shown == {","} else ".")


@dataclass
class _Draft:
    """One column. What its cells mean can depend on the decimal mark that the others show."""

    name: str
    cells: pa.ChunkedArray
    grid: Grid
    options: ReadOptions
    by_mark: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_text: bool = False

    def try_marks(self) -> list[str]:
        """Read the numbers under each decimal mark that fits every cell, and return those marks."""
        self.is_text = self.options.is_text(self.name) or self._holds_codes()
        if self.is_text:
            return []
        has_marks = holds(self.cells, ".,")
        for mark in self.options.decimal or (PATTERNS if has_marks else "."):
            if (numbers := parse(self.cells, mark, self.options.missing)) is not None:
                self.by_mark |= dict.fromkeys(mark if has_marks else PATTERNS, numbers)
        return list(self.by_mark)

    def finish(self, shown: set[str]) -> Column:
        """`shown` is the decimal marks that the file's columns leave no doubt about."""
        numbers = self._choose(shown) if self.by_mark else None
        if numbers is not None and not _loses_digits(self.cells, numbers):
            return to_numbers(numbers, self.options.missing)
        labels = distinct(self.cells)
        if numbers is not None:
            self.notes.append(
                f"Column {self.name!r} is kept as text: its whole numbers are too long to hold."
            )
        elif self.options.measures(self.name) and not self.is_text:
            self._refuse_spoilt_numbers(labels)
        return to_labels(self.name, labels, self.options, self.notes)

    def _holds_codes(self) -> bool:
        """Whether the cells are codes such as 007, which keep their zeros."""
        if not self.options.measures(self.name):
            return any_match(self.cells, r"^\s*(0[0-9]|\+[0-9]{6})")
        # Serial numbers are all distinct, and padded to one width.
        first = self.cells[:1000]
        if self.options.columns is not None or len(first) < 10 or holds(first, ".,"):
            return False
        is_padded = any_match(first, "^0[0-9]{2}") and not any_match(first, "[^0-9]")
        is_even = is_padded and len(pc.unique(pc.binary_length(first))) == 1
        return is_even and len(pc.unique(first)) == len(first)

    def _choose(self, shown: set[str]) -> pa.ChunkedArray | None:
        """Settle cells such as 1.234. Give None for an unused column that cannot be settled."""
        numbers, *other = self.by_mark.values()
        if not other or other[0] is numbers:
            return numbers
        if (at := _first(matches(self.cells, _EITHER_WAY))) < 0:
            return numbers
        value = self.cells[at].as_py().strip()
        if (mark := _likely_mark(value, shown, self.grid)) is None:
            if not self.options.measures(self.name):
                return None
            raise DataError(
                f"{self._place(at)}: in {value!r} the mark may start decimals or group thousands. "
                "Give --decimal . or --decimal ,"
            )
        is_usual = mark == "." and "." in value and self.grid.separator in (",", None)
        if self.options.uses(self.name) and not is_usual:
            meaning = self.by_mark[mark][at].as_py()
            self.notes.append(
                f"In column {self.name!r}, {value!r} is read as {meaning}; see --decimal."
            )
        return self.by_mark[mark]

    def _refuse_spoilt_numbers(self, labels: pa.DictionaryArray) -> None:
        """Stop where a column would be numeric but for some words, so it never turns to text."""
        values = without_gaps(pc.utf8_trim_whitespace(labels.dictionary), self.options.missing)
        if not any_match(values, "[0-9]"):
            return

        def rows(flags: pa.Array) -> pa.Array:
            return flags.take(labels.indices)

        def quote(flags: pa.Array) -> str:
            at = _first(rows(flags))
            return f"{self._place(at)}: {labels[at].as_py().strip()[:60]!r}"

        fits = {mark: matches(values, pattern) for mark, pattern in PATTERNS.items()}
        is_number = pc.or_(*fits.values())
        is_word, has_unit = pc.invert(is_number), matches(values, _WITH_UNIT)
        if not is_word.true_count:
            mark = self.options.decimal or max(fits, key=lambda mark: rows(fits[mark]).true_count)
            raise DataError(
                f"{quote(pc.invert(fits[mark]))} is not a number with the decimal mark {mark!r}. "
                "Correct the cell, or give --decimal, or --text if the column holds categories."
            )
        most_rows = rows(is_number).true_count >= rows(is_word).true_count
        if most_rows or is_number.true_count > is_word.true_count:
            is_early = _first(rows(is_word)) < _TITLE_ROWS
            hint = " If the column names are there, give --header." * is_early
            raise DataError(
                f"{quote(is_word)} is not a number. Correct the cell, or give it to --missing if "
                f"it means empty, or give the column to --text if it holds categories.{hint}"
            )
        if has_unit.true_count > max(10, len(values) / 2):
            raise DataError(
                f"{quote(has_unit)} is a number with a unit. Remove the units, or give the column "
                "to --text if it holds categories."
            )

    def _place(self, at: int) -> str:
        return f"Column {self.name!r}, {self.grid.index.name} {self.grid.index[at]}"


def _likely_mark(value: str, shown: set[str], grid: Grid) -> str | None:
    """The decimal mark for a column of cells such as 1.234 or 1,234, where the file tells."""
    # A worksheet's own numbers arrive with a point, whatever was typed in its text cells.
    if (separator := grid.separator) is not None and shown:
        return next(iter(shown)) if len(shown) == 1 else None
    if "," in shown and grid.has_typed_points:
        return None
    if separator == "," or ("." in value and separator != ";"):
        return "."
    return None


def _loses_digits(cells: pa.ChunkedArray, numbers: pa.ChunkedArray) -> bool:
    """Whether these are identifiers that would merge as floats."""
    if (pa.types.is_integer(numbers.type) and not numbers.null_count) or holds(cells, ".,eE"):
        return False
    ends = pc.min_max(numbers).as_py().values()
    return max(abs(end or 0) for end in ends) > _LARGEST_EXACT and any_match(cells, "[0-9]{16}")


def _first(flags: pa.Array) -> int:
    """The position of the first true flag, or -1."""
    return int(pc.index(flags, True).as_py())
