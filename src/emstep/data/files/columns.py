"""Deciding for each column of text whether it holds numbers, and with which decimal mark."""

from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.grid import Grid
from emstep.data.files.labels import Spellings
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
_MOST_DISTINCT = 1_000_000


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
                draft.block = _Block(cells, grid.index, draft.options)
        if len(grid.index) * len(self._drafts) <= _CELLS_FOR_THREADS:
            return list(map(step, self._drafts))
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return list(pool.map(step, self._drafts))


class _Block:
    """Some rows of a column. It keeps its readings, so a file of one block is parsed once."""

    def __init__(self, cells: pa.ChunkedArray, index: pd.Index, options: ReadOptions) -> None:
        self.cells, self._index, self._options = cells, index, options
        self._by_mark: dict[str, pa.ChunkedArray | None] = {}

    @cached_property
    def has_marks(self) -> bool:
        return holds(self.cells, ".,")

    @cached_property
    def labels(self) -> pa.DictionaryArray:
        return distinct(self.cells)

    def numbers(self, mark: str) -> pa.ChunkedArray | None:
        if (mark := mark if self.has_marks else ".") not in self._by_mark:
            self._by_mark[mark] = parse(self.cells, mark, self._options.missing)
        return self._by_mark[mark]

    def first(self, flags: pa.Array) -> tuple[str, str] | None:
        """Return the place and text of the first flagged cell."""
        if (at := pc.index(flags, True).as_py()) < 0:
            return None
        return f"{self._index.name} {self._index[at]}", self.cells[at].as_py().strip()[:60]


class _Draft:
    """One column. What its cells mean can depend on the decimal mark that the others show."""

    block: _Block

    def __init__(self, name: str, options: ReadOptions) -> None:
        self.name, self.options, self.notes = name, options, list[str]()
        self.marks = [] if options.is_text(name) else list(options.decimal or PATTERNS)
        """The decimal marks that fit every cell. With none, the column is text."""
        self._misfits = _Misfits(name, options)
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
            self._misfits.refuse()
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
            return any_match(self.block.cells, r"^\s*(0[0-9]|\+[0-9]{6})")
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


class _Misfits:
    """Stops where a column would be numeric but for some words, so it never turns to text."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        self._name, self._options, self._is_early = name, options, False
        self._has_digits = False
        # By the kind of cell. A mark stands for the cells that it does not fit.
        self._rows: Counter[str] = Counter()
        self._distinct: dict[str, pa.Array] = {}
        self._first: dict[str, str] = {}

    def count(self, block: _Block) -> None:
        labels = block.labels
        values = without_gaps(pc.utf8_trim_whitespace(labels.dictionary), self._options.missing)
        self._has_digits = self._has_digits or any_match(values, "[0-9]")
        kinds = {mark: pc.invert(matches(values, pattern)) for mark, pattern in PATTERNS.items()}
        is_word = pc.and_(*kinds.values())
        if not self._rows:
            self._is_early = is_word.take(labels.indices[:_TITLE_ROWS]).true_count > 0
        kinds |= {
            "word": is_word,
            "number": pc.invert(is_word),
            "unit": matches(values, _WITH_UNIT),
        }
        for kind, flags in kinds.items():
            self._rows[kind] += (rows := flags.take(labels.indices)).true_count
            if kind not in self._first and (first := block.first(rows)):
                self._first[kind] = f"Column {self._name!r}, {first[0]}: {first[1]!r}"
            if kind not in PATTERNS and len(seen := self._seen(kind)) < _MOST_DISTINCT:
                own = labels.dictionary.filter(flags)
                own = pc.unique(pa.concat_arrays([seen, own])) if len(seen) else own
                self._distinct[kind] = own[:_MOST_DISTINCT]

    def refuse(self) -> None:
        if not self._has_digits:
            return
        rows, first = self._rows, self._first
        n_words, n_numbers, n_units = map(len, map(self._seen, ("word", "number", "unit")))
        if not n_words:
            mark = self._options.decimal or min(PATTERNS, key=rows.__getitem__)
            raise DataError(
                f"{first[mark]} is not a number with the decimal mark {mark!r}. "
                "Correct the cell, or give --decimal, or --text if the column holds categories."
            )
        if rows["number"] >= rows["word"] or n_numbers > n_words:
            hint = " If the column names are there, give --header." * self._is_early
            raise DataError(
                f"{first['word']} is not a number. Correct the cell, or give it to --missing if "
                f"it means empty, or give the column to --text if it holds categories.{hint}"
            )
        if n_units > max(10, (n_words + n_numbers) / 2):
            raise DataError(
                f"{first['unit']} is a number with a unit. Remove the units, or give the column "
                "to --text if it holds categories."
            )

    def _seen(self, kind: str) -> pa.Array:
        return self._distinct.get(kind, pa.array([], pa.string()))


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
