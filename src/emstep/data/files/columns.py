"""Deciding for each column of text whether it holds numbers, and with which decimal mark."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.grid import Grid
from emstep.data.files.labels import encode, to_labels
from emstep.data.files.numbers import (
    NO_NUMBER,
    PATTERNS,
    Numbers,
    all_match,
    cast_plain,
    cast_written,
    to_numbers,
)
from emstep.data.files.options import ReadOptions
from emstep.errors import DataError

Column = Numbers | pd.Categorical

_EITHER_WAY = r"^[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_WITH_UNIT = r"^(-?[$€£¥] ?-?[0-9][0-9., ]*|-?[0-9][0-9., ]*[\pL%°$€£¥][\pL/²³]{0,5})$"
_LARGEST_EXACT = 2**53


@dataclass(frozen=True)
class _Reading:
    """One column's possible meanings."""

    by_mark: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    """Its numbers under each decimal mark that fits every cell."""
    labels: pa.DictionaryArray | None = None
    """Its distinct cells, where no mark fits."""
    is_serial: bool = False


def convert_columns(
    grid: Grid, names: list[str], options: ReadOptions, notes: list[str]
) -> tuple[dict[str, Column], str]:
    """Return the columns, and the file's decimal mark."""

    def finish(name: str, cells: pa.ChunkedArray, reading: _Reading) -> Column:
        own = options.for_column(name)
        try:
            numbers = _settle(name, cells, reading, shown, grid, own, notes_on[name])
        except DataError:
            if options.measures(name):
                raise
            numbers = None
        if numbers is not None:
            return to_numbers(numbers, own.missing)
        labels = encode(cells) if reading.labels is None else reading.labels
        return to_labels(name, labels, own, notes_on[name])

    notes_on: dict[str, list[str]] = {name: [] for name in names}
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        # Arrow releases the interpreter lock, but on a small file threads only cost time.
        each: Callable[..., Iterator[Any]] = pool.map if len(grid.index) > 20_000 else map
        readings = list(each(partial(_read, options=options), names, grid.columns))
        shown = {mark for one in readings if len(one.by_mark) == 1 for mark in one.by_mark}
        columns = dict(zip(names, each(finish, names, grid.columns, readings), strict=True))
    notes.extend(chain.from_iterable(notes_on.values()))
    return columns, options.decimal or ("," if shown == {","} else ".")


def _read(name: str, cells: pa.ChunkedArray, options: ReadOptions) -> _Reading:
    options = options.for_column(name)
    if options.is_text(name):
        return _Reading()
    if not options.measures(name) and _any_match(cells, r"^\s*(0[0-9]|\+[0-9]{6})"):
        # A code such as 007 that is only passed through keeps its zeros.
        return _Reading()
    plain = cast_plain(cells)
    if plain is None:
        # Text has few distinct cells, and those are quicker to judge than all of them.
        if not _any_match(_blank_gaps(cells.slice(0, 200), options), "|".join(PATTERNS.values())):
            labels = encode(cells)
            distinct = _blank_gaps(labels.dictionary, options)
            if not any(all_match(distinct, mark) for mark in PATTERNS):
                return _Reading(labels=labels)
        cells = _blank_gaps(cells, options)
        plain = cast_plain(cells)
    if plain is not None and pa.types.is_integer(plain.type):
        if options.columns is None and _are_serial_numbers(cells.slice(0, 1000)):
            return _Reading(is_serial=True)
        return _Reading(dict.fromkeys(PATTERNS, plain))
    by_mark = {
        mark: plain if mark == "." and plain is not None else cast_written(cells, mark)
        for mark in ([options.decimal] if options.decimal else PATTERNS)
    }
    return _Reading({mark: numbers for mark, numbers in by_mark.items() if numbers is not None})


def _are_serial_numbers(cells: pa.ChunkedArray) -> bool:
    """Whether whole numbers are all distinct, and padded with zeros to one width."""
    if len(cells) < 10 or not _any_match(cells, r"^0[0-9]{2}"):
        return False
    is_even = pc.count_distinct(pc.utf8_length(cells)).as_py() == 1
    return bool(is_even and pc.count_distinct(cells).as_py() == len(cells))


def _settle(
    name: str,
    cells: pa.ChunkedArray,
    reading: _Reading,
    shown: set[str],
    grid: Grid,
    options: ReadOptions,
    notes: list[str],
) -> pa.ChunkedArray | None:
    """Give the column's numbers, or None if it is text. `shown` is the marks that others use."""
    if not reading.by_mark:
        if options.measures(name) and not (options.is_text(name) or reading.is_serial):
            labels = encode(cells) if reading.labels is None else reading.labels
            _refuse_spoilt_numbers(name, labels, grid.index, options)
        return None
    numbers, *other = reading.by_mark.values()
    if other and other[0] is not numbers and not other[0].equals(numbers):
        at = pc.index(pc.match_substring_regex(pc.utf8_trim_whitespace(cells), _EITHER_WAY), True)
        if at.as_py() >= 0:
            value = cells[at.as_py()].as_py().strip()
            mark = _likely_mark(value, shown, grid)
            if mark is None:
                raise DataError(
                    f"{_place(name, grid.index, at.as_py())}: in {value!r} the mark may start "
                    "decimals or group thousands. Give --decimal . or --decimal ,"
                )
            numbers = reading.by_mark[mark]
            usual = mark == "." and "." in value and grid.separator in (",", None)
            if options.uses(name) and not usual:
                meaning = numbers[at.as_py()].as_py()
                notes.append(f"In column {name!r}, {value!r} is read as {meaning}; see --decimal.")
    if _loses_digits(cells, numbers):
        notes.append(f"Column {name!r} is kept as text: its whole numbers are too long to hold.")
        return None
    return numbers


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
    if pa.types.is_integer(numbers.type) and not numbers.null_count:
        return False
    if _any_match(cells.slice(0, 50), "[0-9][.,eE]"):
        return False
    too_long = (pc.max(pc.abs(numbers)).as_py() or 0) > _LARGEST_EXACT
    return too_long and _any_match(cells, "[0-9]{16}") and not _any_match(cells, "[0-9][.,eE]")


def _refuse_spoilt_numbers(
    name: str, labels: pa.DictionaryArray, index: pd.Index, options: ReadOptions
) -> None:
    """Stop where a column would be numeric but for some words, so that it never turns to text."""
    distinct = _blank_gaps(labels.dictionary, options)
    if not _any_match(distinct, "[0-9]"):
        return
    matches = {mark: pc.match_substring_regex(distinct, PATTERNS[mark]) for mark in PATTERNS}
    is_number = pc.or_(*matches.values())

    def first(flags: pa.Array) -> tuple[int, str]:
        at = pc.index(flags.take(labels.indices), True).as_py()
        return at, f"{_place(name, index, at)}: {labels[at].as_py().strip()[:60]!r}"

    def rows(flags: pa.Array) -> int:
        return _count(flags.take(labels.indices))

    is_word = pc.invert(is_number)
    if not _count(is_word):
        mark = options.decimal or max(matches, key=lambda mark: rows(matches[mark]))
        raise DataError(
            f"{first(pc.invert(matches[mark]))[1]} is not a number with the decimal mark {mark!r}. "
            "Correct the cell, or give --decimal, or --text if the column holds categories."
        )
    if rows(is_number) >= rows(is_word) or _count(is_number) > _count(is_word):
        at, place = first(is_word)
        names_hint = " If the column names are there, give --header." if at == 0 else ""
        raise DataError(
            f"{place} is not a number. Correct the cell, or give it to --missing if it means "
            f"empty, or give the column to --text if it holds categories.{names_hint}"
        )
    has_unit = pc.match_substring_regex(distinct, _WITH_UNIT)
    if _count(has_unit) > max(10, len(distinct) / 2):
        raise DataError(
            f"{first(has_unit)[1]} is a number with a unit. Remove the units, or give the column "
            "to --text if it holds categories."
        )


def _blank_gaps(cells: pa.ChunkedArray, options: ReadOptions) -> pa.ChunkedArray:
    """Trim the cells, and make null those that mean no number."""
    cells = pc.utf8_trim_whitespace(cells)
    gaps = pa.array(["", *NO_NUMBER, *(code.lower() for code in options.missing)])
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), gaps), None, cells)


def _any_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return _count(pc.match_substring_regex(cells, pattern)) > 0


def _count(flags: pa.Array) -> int:
    return int(pc.sum(flags, min_count=0).as_py())


def _place(name: str, index: pd.Index, at: int) -> str:
    return f"Column {name!r}, {index.name} {index[at]}"
