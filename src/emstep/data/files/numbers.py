"""Numbers as people write them."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Numbers = NDArray[np.float64] | NDArray[np.int64]

NO_NUMBER = frozenset({"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "."})
"""What means an empty cell among numbers, in lower case. "None" and "-" might mean zero."""

_SPACERS = " '\u2019\u00a0\u2009\u202f"


def _pattern(mark: str, grouper: str) -> str:
    # Groups of two come before the last group of three in India.
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{grouper}{_SPACERS}][0-9]{{3}})+"
    indian = rf"[1-9][0-9]?(?:[{grouper}][0-9]{{2}})+[{grouper}][0-9]{{3}}"
    digits = rf"(?:{grouped}|{indian}|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return rf"^[-+−]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
"""A whole cell that is a number, by decimal mark. Both `re` and Arrow can match them."""

_EITHER = re.compile("|".join(PATTERNS.values()))


def looks_numeric(cell: str) -> bool:
    return _EITHER.match(cell) is not None


def cast_plain(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Convert cells that are all written as a program writes numbers, or give None."""
    # A cast that fails is slow, so a few cells go first.
    probe = cells.slice(0, 50)
    try:
        pc.cast(probe, pa.float64())
        with suppress(pa.ArrowInvalid):
            pc.cast(probe, pa.int64())
            return pc.cast(cells, pa.int64())
        return pc.cast(cells, pa.float64())
    except pa.ArrowInvalid:
        return None


def all_match(cells: pa.ChunkedArray, mark: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, PATTERNS[mark]), min_count=0).as_py())


def cast_written(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray | None:
    """Convert cells that all match the pattern for a decimal mark, or give None."""
    # A few cells settle most columns.
    if not all_match(cells.slice(0, 50), mark) or not all_match(cells, mark):
        return None
    grouper = "," if mark == "." else "."
    cells = pc.replace_substring_regex(cells, f"[{grouper}{_SPACERS}]", "")
    return cast_plain(pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-"))


def to_numbers(column: pa.ChunkedArray, missing: Sequence[str]) -> Numbers:
    """Give int64 for whole numbers without gaps, and otherwise float64 with NaN."""
    if column.null_count:
        column = column.cast(pa.float64(), safe=False).fill_null(np.nan)
    # Arrow's own conversion is read-only. Joining the chunks makes a new buffer to write in.
    joined = pa.concat_arrays(column.chunks)
    values: Numbers = np.frombuffer(joined.buffers()[1], column.type.to_pandas_dtype(), len(joined))
    codes = [float(code) for code in missing if re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+", code)]
    if codes and (coded := np.isin(values, codes)).any():
        return np.where(coded, np.nan, values)
    return values
