"""From a grid of text to a DataFrame, without the rows and columns that are not data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.columns import convert_columns
from emstep.data.files.contents import Contents, as_arrow
from emstep.data.files.grid import Grid
from emstep.data.files.numbers import parse
from emstep.data.files.options import ReadOptions
from emstep.errors import DataError

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def build_contents(grid: Grid, options: ReadOptions, notes: list[str]) -> Contents:
    if len(grid.index) == 0:
        raise DataError("The file has column names but no rows.")
    grid, numbering = _without_row_numbers(grid, notes)
    grid, written = _name_columns(grid, notes)
    check_names(written)
    names = as_wanted(written, options, notes)
    if _ends_in_totals(grid, names, options):
        notes.append(f"Left out {grid.index.name} {grid.index[-1]}, which holds totals.")
        grid = replace(grid, columns=[own[:-1] for own in grid.columns], index=grid.index[:-1])
    grid = _settle_empty_rows(grid, options, notes)
    columns, mark = convert_columns(grid, names, options, notes)

    def cells(as_text: bool) -> pa.Table:
        untouched = ReadOptions(decimal=options.decimal, columns=())
        table = (
            pa.table(grid.columns, written)
            if as_text
            else as_arrow(convert_columns(grid, written, untouched, [])[0])
        )
        if numbering is None:
            return table
        return table.add_column(0, "", pa.array(numbering.reindex(grid.index), from_pandas=True))

    return Contents(pd.DataFrame(columns, grid.index, copy=False), cells, grid.separator, mark)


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


def _without_row_numbers(grid: Grid, notes: list[str]) -> tuple[Grid, "pd.Series[Any] | None"]:
    """Take out an unnamed first column of distinct whole numbers, as pandas and R write."""
    names = grid.names or []
    at = next((at for at, name in enumerate(names) if name or not _is_empty(grid.columns[at])), 0)
    if not any(names[at + 1 :]) or names[at] not in ("", "Unnamed: 0"):
        return grid, None
    numbers = parse(grid.columns[at], ".")
    if (
        numbers is None
        or numbers.type != "int64"
        or pc.count_distinct(numbers).as_py() < len(numbers)
    ):
        return grid, None
    notes.append("Left out an unnamed first column of row numbers.")
    # Emptied and unnamed, it is dropped, and the other columns keep their positions.
    columns = [*grid.columns[:at], pa.chunked_array([], pa.string()), *grid.columns[at + 1 :]]
    rest = replace(grid, names=[*names[:at], "", *names[at + 1 :]], columns=columns)
    return rest, pd.Series(numbers.to_numpy(), grid.index)


def _name_columns(grid: Grid, notes: list[str]) -> tuple[Grid, list[str]]:
    """Name every column, and drop the unnamed ones that are empty."""
    names, columns = [], []
    for at, (written, cells) in enumerate(zip_longest(grid.names or (), grid.columns), 1):
        name = " ".join(unicodedata.normalize("NFC", written or "").split())
        if not name and _is_empty(cells):
            continue
        if not name and grid.names:
            notes.append(f"Column {at} has no name, and is called 'column_{at}'.")
        names.append(name or f"column_{at}")
        columns.append(cells)
    return replace(grid, columns=columns), names


def _is_empty(cells: pa.ChunkedArray) -> bool:
    return not pc.any(pc.invert(pc.utf8_is_space(cells))).as_py()


def _ends_in_totals(grid: Grid, names: list[str], options: ReadOptions) -> bool:
    """Whether the last row says "Total", and one of its numbers is the sum of those above."""
    last = [cells[-1].as_py() or "" for cells in grid.columns]
    if len(grid.index) < 3 or not any(_TOTAL.fullmatch(cell.strip()) for cell in last):
        return False
    columns = convert_columns(grid, names, replace(options, columns=()), [])[0]
    return any(
        isinstance(values, np.ndarray)
        and values[-1] != 0
        and np.isfinite(values[-1])
        and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-4, atol=0)
        for values in columns.values()
    )


def _settle_empty_rows(grid: Grid, options: ReadOptions, notes: list[str]) -> Grid:
    """Say how many rows were skipped, or in a series of one column put them back as gaps."""
    index, unit = grid.index, grid.index.name
    whole: pd.Index = pd.RangeIndex(index[0], index[-1] + 1, name=unit)
    if not (skipped := len(whole) - len(index)):
        return grid
    step = np.diff(index).min()  # Above 1 in a file whose line ends are doubled.
    if options.series and len(grid.columns) == 1 and not (np.diff(index) % step).any():
        places = index.get_indexer(whole := whole[::step])
        if (gaps := whole[places < 0]).size:
            notes.append(
                f"{len(gaps):,} empty {unit}(s), the first at {gaps[0]}, count as steps in time "
                "with no value. Delete them if no time passed."
            )
            cells = grid.columns[0].take(pa.array(places, mask=places < 0))
            return replace(grid, columns=[cells], index=whole)
    advice = " They are no steps in time: write NA in a step with no values." * options.series
    notes.append(f"Passed over {skipped:,} {unit}(s) that are empty or continue a cell.{advice}")
    return grid
