"""Numbers as people write them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emstep.data.files.strings import holds, matches, swap_marks

Numbers = NDArray[np.float64] | NDArray[np.int64]

# "None" and "-" are not among them, since they might mean zero.
_NO_NUMBER = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "."}
_PROBE = 50
_SPACERS = " '\u2019\u00a0\u2009\u202f"


def _pattern(mark: str, grouper: str) -> str:
    groups = "|".join(f"(?:[{own}][0-9]{{3}})+" for own in (grouper, _SPACERS))
    grouped = rf"[1-9][0-9]{{0,2}}(?:{groups})"
    # Groups of two come before the last group of three in India.
    indian = rf"[1-9][0-9]?(?:[{grouper}][0-9]{{2}})+[{grouper}][0-9]{{3}}"
    digits = rf"(?:{grouped}|{indian}|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return rf"^[-+−]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
"""A whole cell that is a number, by decimal mark. Both `re` and Arrow can match them."""

_PLAIN = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf)", re.IGNORECASE)
_EITHER = re.compile("|".join(PATTERNS.values()))


def looks_numeric(cell: str) -> bool:
    return _EITHER.match(cell) is not None


def gaps_among_numbers(codes: Sequence[str]) -> set[str]:
    """Return what means an empty cell, in lower case."""
    return _NO_NUMBER | {code.lower() for code in codes}


def parse(cells: pa.ChunkedArray, mark: str, codes: Sequence[str] = ()) -> pa.ChunkedArray | None:
    """Convert cells that are all empty or numbers with this decimal mark, or give None."""
    # A cast that fails is slow, and a few cells settle most columns.
    gaps = gaps_among_numbers(codes)
    for cell in map(str.strip, cells[:_PROBE].drop_null().to_pylist()):
        if not re.match(PATTERNS[mark], cell) and cell.lower() not in gaps:
            return None
    for tidy in _ever_tidier(cells, mark, codes):
        with suppress(pa.ArrowInvalid):
            return _cast(swap_marks(tidy) if mark == "," else tidy)
    return None


def without_gaps(cells: pa.ChunkedArray, codes: Sequence[str]) -> pa.ChunkedArray:
    """Make null the cells that mean no number."""
    gaps = pc.ascii_lower(pa.array([*gaps_among_numbers(codes), *codes]))
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), gaps), None, cells)


def to_numbers(column: pa.ChunkedArray, codes: Sequence[str]) -> Numbers:
    """Give int64 for whole numbers without gaps, and otherwise float64 with NaN."""
    # A code such as -9.99 is rounded as the column's own values were.
    stored = column.type.to_pandas_dtype() if pa.types.is_floating(column.type) else np.float64
    with np.errstate(over="ignore"):
        coded = np.array([code for code in codes if _PLAIN.fullmatch(code)], stored)
    if column.type != pa.int64():
        column = column.cast(pa.float64(), safe=False)
    values: Numbers = np.require(column.to_numpy(), requirements="W")
    if coded.size and (is_coded := np.isin(values, coded)).any():
        return np.where(is_coded, np.nan, values)
    return values


def _ever_tidier(
    cells: pa.ChunkedArray, mark: str, codes: Sequence[str]
) -> Iterator[pa.ChunkedArray]:
    """Each step costs more than the last, and fewer files need it."""
    yield cells
    yield without_gaps(cells, codes)
    yield (cells := without_gaps(pc.utf8_trim_whitespace(cells), codes))
    if pc.all(matches(cells, PATTERNS[mark])).as_py():
        grouper = "," if mark == "." else "."
        ungrouped = pc.replace_substring_regex(cells, f"[{grouper}{_SPACERS}]", "")
        yield pc.replace_substring(ungrouped, "\u2212", "-")


def _cast(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    pc.cast(cells[:_PROBE], pa.float64())
    if not holds(cells, ".xX"):  # As whole numbers, Arrow would take 0x10 too.
        with suppress(pa.ArrowInvalid):
            return pc.cast(cells, pa.int64())
    return pc.cast(cells, pa.float64())
