"""Choosing the character between cells.

Python's sniffer is misled by titles. CleverCSV's splits one column at its decimal commas, and is
slow to import and on wide files. Neither reports a tie.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

from emstep.data.files.header import HEAD_ROWS
from emstep.data.files.numbers import looks_numeric
from emstep.data.files.options import ReadOptions
from emstep.errors import DataError

ONE_COLUMN = "\x1f"
"""Stands in as the separator of a file that has none."""

_HOLDS_SOMETHING = re.compile(r'[^\s"]')
_LOOSE_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_EVEN = 0.7
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}


def given_separator(written: str) -> str:
    separator = _NAMED.get(written, written)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise DataError(f"--separator must be one character, 'tab' or 'space', not {written!r}.")
    return separator


def find_separator(text: Iterable[str], options: ReadOptions) -> str:
    """Choose the mark that splits the first lines most evenly."""
    lines = list(islice(filter(_HOLDS_SOMETHING.search, text), HEAD_ROWS))
    try:
        # The comma comes last, so it loses a tie: it is also common inside cells.
        evenness = {mark: _evenness(lines, mark) for mark in "\t;|,"}
    except csv.Error as error:
        raise DataError(f"A quote is not closed, or a cell is too long: {error}.") from error
    if any(evenness[mark] > _EVEN and _outweighs_commas(mark, lines) for mark in "\t;|"):
        del evenness[","]  # Or else one odd line would let it win.
    best = max(evenness, key=evenness.__getitem__)
    if not evenness[best]:
        return " " if _is_aligned_numbers(lines) else ONE_COLUMN
    if best == "," and _commas_are_in_numbers([line.strip() for line in lines], options):
        return ONE_COLUMN
    return best


def _evenness(lines: Sequence[str], mark: str) -> float:
    """The share of rows that have the commonest width above one, or 0 if the mark is rare."""
    widths = [len(cells) for cells in csv.reader(lines, delimiter=mark, skipinitialspace=True)]
    split = Counter(width for width in widths if width > 1)
    if not split:
        return 0
    later = widths[len(widths) // 2 :]
    if 2 * sum(width > 1 for width in later) <= len(later) and split[widths[0]] < 2:
        return 0
    return max(split.values()) / len(widths)


def _outweighs_commas(mark: str, lines: Sequence[str]) -> bool:
    """Whether the names have as many of this mark as commas, or all commas are within numbers."""
    in_names = lines[0].count(mark) >= max(lines[0].count(","), 1)
    return in_names or not any(map(_LOOSE_COMMA.search, lines[len(lines) // 2 :]))


def _is_aligned_numbers(lines: Sequence[str]) -> bool:
    """Whether spaces stand between numbers, as they do not in 4 Mar 2021 or in 1 000."""
    later = [line.strip() for line in lines[len(lines) // 2 :]]
    spaced = all((True, True) in pairwise(map(looks_numeric, line.split())) for line in later)
    return spaced and not all(map(looks_numeric, later))


def _commas_are_in_numbers(lines: Sequence[str], options: ReadOptions) -> bool:
    """Whether lines such as 1,5 are one column of numbers, rather than two."""
    with_comma = [line for line in lines if "," in line]
    if not all(map(looks_numeric, with_comma)) or (options.header and "," in lines[0]):
        return False
    has_one_name = "," not in lines[0] and re.search(r"[^\W\d]", lines[0]) is not None
    if has_one_name or options.decimal == ",":
        return True
    raise DataError(
        f"A line such as {with_comma[0]!r} may be one number or several columns. "
        "Give --decimal , for one number, or --separator , for columns."
    )
