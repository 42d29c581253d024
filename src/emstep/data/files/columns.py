"""Deciding for each column of text whether it holds numbers, and with which decimal mark."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.block import Block
from emstep.data.files.grid import Grid
from emstep.data.files.labels import Spellings
from emstep.data.files.misfits import Misfits
from emstep.data.files.numbers import PATTERNS, Numbers, parse, to_numbers
from emstep.data.files.options import ReadOptions
from emstep.data.files.strings import any_match, holds, matches
from emstep.errors import DataError
from emstep.executors.threads import Workers

Column = Numbers | pd.Categorical

_EITHER_WAY = r"^\s*[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"
_PADDED = r"^\s*(0[0-9]|\+[0-9]{6})"
_COMPOUND = r"[.,][0-9]*[1-9]0+\s*$|[0-9][eE][0-9]"  # Person 1.10 is not 1.1, nor well 1E2 10E1.
_LARGEST_EXACT = 2**53
_CELLS_FOR_THREADS = 100_000


class Columns:
    """Everything is decided on all of a file's blocks, before any of them is converted."""

    def __init__(
        self, blocks: Iterable[Grid], names: list[str], options: ReadOptions, notes: list[str]
    ) -> None:
        """`blocks` is read more than once."""
        self._drafts = drafts = [_Draft(name, options.for_column(name)) for name in names]
        for grid in blocks:
            self._each(_Draft.try_marks, grid)
        shown = {draft.marks[0] for draft in drafts if len(draft.marks) == 1}
        self.decimal = options.decimal or ("," if shown == {","} else ".")
        for draft in drafts:
            draft.choose_mark(shown, grid)
        for grid in blocks if not all(draft.marks for draft in drafts) else ():
            self._each(_Draft.count_text, grid)
        for draft in drafts:
            draft.choose_spellings()
            notes += draft.notes

    def convert(self, grid: Grid) -> dict[str, Column]:
        columns = self._each(_Draft.convert, grid)
        for draft in self._drafts:
            del draft.block  # Its readings would double the memory that the table takes.
        return {draft.name: own for draft, own in zip(self._drafts, columns, strict=True)}

    def _each(self, step: Callable[["_Draft"], Any], grid: Grid) -> list[Any]:
        for draft, cells in zip(self._drafts, grid.columns, strict=True):
            if not hasattr(draft, "block") or draft.block.cells is not cells:
                draft.block = Block(cells, grid.index, draft.options)
        is_large = len(grid.index) * len(self._drafts) > _CELLS_FOR_THREADS
        with Workers(None if is_large else 1) as workers:
            return workers.map(step, self._drafts)


class _Draft:
    """One column. What its cells mean can depend on the decimal mark that the others show."""

    block: Block

    def __init__(self, name: str, options: ReadOptions) -> None:
        self.name, self.options, self.notes = name, options, list[str]()
        self.marks = [] if options.is_text(name) else list(options.decimal or PATTERNS)
        """The decimal marks that fit every cell. With none, the column is text."""
        self._misfits = Misfits(name, options)
        self._may_be_spoilt = bool(self.marks) and options.measures(name)
        self._spellings = Spellings(name, options)
        self._doubt: tuple[str, str] | None = None
        self._whole = set(self.marks)  # The marks that give whole numbers without gaps.
        self._is_first, self._has_fractions, self._has_long = True, False, False

    def try_marks(self) -> None:
        if self.marks and self._holds_codes():
            self.marks, self._may_be_spoilt = [], False
        block, self._is_first = self.block, False
        fits = {mark: own for mark in self.marks if (own := block.numbers(mark)) is not None}
        self.marks = list(fits)
        self._whole = {m for m in fits if m in self._whole and self._is_whole(fits[m])}
        if len(fits) > 1 and block.has_marks and not self._doubt:
            self._doubt = block.first(matches(block.cells, _EITHER_WAY))
        if fits and not self._has_fractions:
            self._has_fractions = block.has_marks or holds(block.cells, "eE")
            self._has_long |= not self._has_fractions and _is_long(block.cells, fits[self.marks[0]])

    def choose_mark(self, shown: set[str], grid: Grid) -> None:
        """`shown` is the decimal marks that the file's columns leave no doubt about."""
        if len(self.marks) > 1 and self._doubt:
            self.marks = self._settle_doubt(*self._doubt, shown, grid)
        if not self.marks:
            return
        self._may_be_spoilt = False
        if self._has_long and not self._has_fractions and not self._whole:
            self.marks = []  # As floats, these identifiers would merge.
            self.notes.append(
                f"Column {self.name!r} is kept as text: its whole numbers are too long to hold."
            )

    def count_text(self) -> None:
        if self._may_be_spoilt:
            self._misfits.count(self.block)
        if not self.marks:
            self._spellings.count(self.block.labels)

    def choose_spellings(self) -> None:
        if self._may_be_spoilt:
            self._misfits.refuse(list(self._spellings.counts))
        self._spellings.choose(self.notes)

    def convert(self) -> Column:
        if not self.marks:
            return self._spellings.apply(self.block.labels)
        if (numbers := self.block.numbers(self.marks[0])) is None:
            raise DataError("The file changed while it was being read.")
        values = to_numbers(numbers, self.options.missing)
        return values if self.marks[0] in self._whole else values.astype(float, copy=False)

    def _holds_codes(self) -> bool:
        """Whether the cells are codes such as 007, which keep their zeros."""
        if not self.options.measures(self.name):
            is_key = self.name in self.options.identifiers
            return any_match(self.block.cells, f"{_PADDED}|{_COMPOUND}" if is_key else _PADDED)
        # Serial numbers are all distinct, and padded to one width.
        first = self.block.cells[: 1000 if self._is_first else 0]
        if self.options.columns is not None or len(first) < 10 or holds(first, ".,"):
            return False
        is_padded = any_match(first, "^0[0-9]{2}") and not any_match(first, "[^0-9]")
        is_even = is_padded and len(pc.unique(pc.binary_length(first))) == 1
        return is_even and len(pc.unique(first)) == len(first)

    def _is_whole(self, numbers: pa.ChunkedArray) -> bool:
        if numbers.null_count or not pa.types.is_integer(numbers.type):
            return False
        return not self.options.missing or to_numbers(numbers, self.options.missing).dtype == "i8"

    def _settle_doubt(self, place: str, value: str, shown: set[str], grid: Grid) -> list[str]:
        """Settle cells such as 1.234. Give no mark for an unused column that cannot be settled."""
        if (mark := _likely_mark(value, shown, grid)) is None:
            if not self.options.measures(self.name):
                return []
            raise DataError(
                f"Column {self.name!r}, {place}: in {value!r} the mark may start decimals or group "
                "thousands. Give --decimal . or --decimal ,"
            )
        is_usual = mark == "." and "." in value and grid.separator in (",", None)
        if self.options.uses(self.name) and not is_usual:
            number: Any = parse(pa.chunked_array([[value]]), mark)
            self.notes.append(
                f"In column {self.name!r}, {value!r} is read as {number[0]}; see --decimal."
            )
        return [mark]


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


def _is_long(cells: pa.ChunkedArray, numbers: pa.ChunkedArray) -> bool:
    """Whether some whole number has more digits than a float holds."""
    ends = pc.min_max(numbers).as_py().values()
    return max(abs(end or 0) for end in ends) >= _LARGEST_EXACT and any_match(cells, "[0-9]{16}")
