"""Finding the column names among the first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile
from statistics import mode
from typing import NamedTuple

from emstep.data.files.grid import Row
from emstep.data.files.limits import check_limit
from emstep.data.files.numbers import gaps_among_numbers, looks_numeric
from emstep.data.files.options import ReadOptions
from emstep.errors import DataError

HEAD_ROWS = 100
_ROWS_TO_JUDGE = 10  # Fewer cannot show that an answer is rare.


class Header(NamedTuple):
    names: list[str] | None
    first_line: int
    """Where the data starts."""


def find_header(head: Sequence[Row], options: ReadOptions, unit: str, notes: list[str]) -> Header:
    """`head` is the file's first rows that are not empty, and `unit` is "line" or "row"."""
    check_limit("columns", max((len(row.cells) for row in head), default=0))
    if options.header:
        names = next((row.cells for row in head if row.line == options.header), None)
        if names is None:
            raise DataError(f"--header names {unit} {options.header}, which is empty.")
        return Header(names, options.header + 1)
    if not head:
        raise DataError("The file is empty.")
    if options.header == 0:
        return Header(None, head[0].line)

    shape = _Shape(head, options.missing)
    start = shape.title_length()
    first = head[start]
    named = shape.is_header(start)
    if named is None:
        raise DataError(
            f"Cannot tell whether {unit} {first.line} ({_preview(first)}) holds the column names. "
            f"Give --header {first.line} if it does, else the {unit} that does, or --header 0 "
            "if there are no names."
        )
    if start:
        notes.append(f"Skipped the title above {unit} {first.line} ({_preview(head[0])}).")
    if not named:
        notes.append("The file has no header, so the columns are named by position.")
        return Header(None, first.line)
    return Header(first.cells, first.line + 1)


class _Shape:
    """What a row of data looks like, judged by the later half of the head, below any title."""

    def __init__(self, head: Sequence[Row], missing: Sequence[str]) -> None:
        self.head = head
        self.gaps = gaps_among_numbers(missing)
        body = [row.cells for row in head[len(head) // 2 :]]
        self.width = mode(len(cells) for cells in body)
        self.filled = {at for cells in body for at, cell in enumerate(cells) if cell}
        self.numeric = set()
        for at in self.filled:
            values = [cells[at] for cells in body if at < len(cells) and self._holds(cells[at])]
            if values and 2 * sum(map(looks_numeric, values)) >= len(values):
                self.numeric.add(at)

    def title_length(self) -> int:
        """Count the rows above the table. None of them may look like data."""
        lead = list(takewhile(lambda row: not self._is_data(row), self.head))
        # Export details can have any shape, but an empty row sets them off from the names.
        for at in range(len(lead) - 1, 0, -1):
            names_all = all(self._cell(lead[at], column) for column in sorted(self.filled)[1:])
            if names_all and self._is_set_off(at) and self._is_new(at):
                is_long = len(self.head) - at > _ROWS_TO_JUDGE
                if self._has_only_words(lead[at]) or (is_long and self._tops_answers(at)):
                    return at
        count = len(list(takewhile(self._may_be_title, lead[: len(self.head) - 1])))
        for at in range(count, 0, -1):
            too_short = all(len(row.cells) == 1 < self.width for row in lead[:at])
            if too_short or not self.numeric or self._has_only_words(self.head[at]):
                return at
        return 0

    def is_header(self, start: int) -> bool | None:
        """Whether the table's first row holds names, or None if that cannot be told."""
        row, *below = self.head[start:]
        numbers, words = self._split(row)
        if words:
            return True if not numbers or _counts_up(numbers) else None
        recurs = {
            at: any(self._cell(other, at) == cell for other in below)
            for at, cell in enumerate(row.cells)
            if self._holds(cell)
        }
        if not self.numeric:
            repeats = bool(recurs) and all(recurs.values())
            return None if repeats or self._names_may_follow(start) else True
        if any(not seen for at, seen in recurs.items() if at not in self.numeric):
            # Only a column of row numbers is expected to have no name.
            return True if not numbers and self.numeric == {0} and not row.cells[0] else None
        # pandas names columns 0, 1, 2, and people name them by years.
        like_names = numbers == ["0"] or (
            _counts_up(numbers) and re.fullmatch(r"0|(19|20)\d\d", numbers[0]) is not None
        )
        return None if like_names and not all(recurs.values()) else False

    def _names_may_follow(self, start: int) -> bool:
        """Whether, in a table of text, the next row looks as much like names as this one."""
        n_below = len(self.head) - start - 2
        if n_below < 1 or (n_below < _ROWS_TO_JUDGE and not self._is_set_off(start + 1)):
            return False
        return self._tops_answers(start + 1)

    def _tops_answers(self, at: int) -> bool:
        """Whether all cells down to this row occur once, while most rows below repeat an answer."""
        rows = [[cell.casefold() for cell in row.cells if self._holds(cell)] for row in self.head]
        counts = Counter(cell for cells in rows for cell in set(cells))
        is_lone = [bool(cells) and all(counts[cell] == 1 for cell in cells) for cells in rows]
        below = is_lone[at + 1 :]
        return not self.numeric and all(is_lone[: at + 1]) and 4 * sum(below) <= len(below)

    def _is_set_off(self, at: int) -> bool:
        """Whether an empty row comes just before, where the lines are not all spaced out."""
        step = min(after.line - before.line for before, after in pairwise(self.head))
        return self.head[at].line - self.head[at - 1].line > step

    def _may_be_title(self, row: Row) -> bool:
        filled = [at for at, cell in enumerate(row.cells) if cell]
        if self.numeric:
            sparse = 2 * len(filled) <= len(self.filled)
            return sparse or len(row.cells) != self.width or row.cells[0].startswith("#")
        return len(self.filled) > 1 and filled == [min(self.filled)]

    def _is_data(self, row: Row) -> bool:
        numbers, words = self._split(row)
        return bool(numbers) and not words and 2 * len(row.cells) > self.width

    def _has_only_words(self, row: Row) -> bool:
        numbers, words = self._split(row)
        return not numbers and 2 * len(words) > len(self.numeric)

    def _is_new(self, at: int) -> bool:
        below = {cell for row in self.head[at + 1 :] for cell in row.cells if cell}
        return below.isdisjoint(self.head[at].cells)

    def _split(self, row: Row) -> tuple[list[str], list[str]]:
        """The numbers and the words that a row has in the numeric columns."""
        cells = [c for at, c in enumerate(row.cells) if at in self.numeric and self._holds(c)]
        return [c for c in cells if looks_numeric(c)], [c for c in cells if not looks_numeric(c)]

    def _holds(self, cell: str) -> bool:
        # "Na" is sodium.
        return cell == "Na" or cell.lower() not in self.gaps

    @staticmethod
    def _cell(row: Row, at: int) -> str:
        return row.cells[at] if at < len(row.cells) else ""


def _counts_up(cells: list[str]) -> bool:
    if len(cells) < 2 or not re.fullmatch(r"\d{1,4}", cells[0]):
        return False
    return cells == [str(int(cells[0]) + step) for step in range(len(cells))]


def _preview(row: Row) -> str:
    return repr(", ".join(filter(None, row.cells))[:60])
