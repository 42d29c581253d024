"""From a grid of text to a DataFrame, without the rows and columns that are not data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from emstep.data.files.columns import convert_columns
from emstep.data.files.grid import Grid
from emstep.data.files.numbers import cast_plain
from emstep.data.files.options import ReadOptions
from emstep.errors import DataError

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def build_frame(grid: Grid, options: ReadOptions, notes: list[str]) -> pd.DataFrame:
    if len(grid.index) == 0:
        raise DataError("The file has column names but no rows.")
    grid, names = _name_columns(grid, notes)
    check_names(names)
    if _ends_in_totals(grid, names, options):
        notes.append(f"Left out {grid.index.name} {grid.index[-1]}, which holds totals.")
        grid = _without_last_row(grid)
    if skipped := grid.index[-1] - grid.index[0] + 1 - len(grid.index):
        notes.append(
            f"Passed over {skipped:,} {grid.index.name}(s) that are empty or continue a cell."
        )
    return pd.DataFrame(convert_columns(grid, names, options, notes), grid.index, copy=False)


def check_names(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(
                f"{count} columns are named {name!r}. Rename them, or if these are not the "
                "column names, give their line to --header (0 for none)."
            )


def _name_columns(grid: Grid, notes: list[str]) -> tuple[Grid, list[str]]:
    """Name every column, and drop the unnamed ones that are empty or only number the rows."""
    written = grid.names or []
    names: list[str] = []
    columns = []
    for at, cells in enumerate(grid.columns):
        name = " ".join(unicodedata.normalize("NFC", "".join(written[at : at + 1])).split())
        if not name and not pc.max(pc.utf8_length(pc.utf8_trim_whitespace(cells))).as_py():
            continue
        if written and not names and name in ("", "Unnamed: 0"):
            numbers = cast_plain(pc.utf8_trim_whitespace(cells))
            whole = numbers is not None and numbers.type == "int64"
            if (
                whole
                and pc.count_distinct(numbers).as_py() == len(cells)
                and any(written[at + 1 :])
            ):
                notes.append("Left out an unnamed first column of row numbers.")
                continue
        if written and not name:
            notes.append(f"Column {at + 1} has no name, and is called 'column_{at + 1}'.")
        names.append(name or f"column_{at + 1}")
        columns.append(cells)
    return replace(grid, columns=columns), names


def _ends_in_totals(grid: Grid, names: list[str], options: ReadOptions) -> bool:
    """Whether the last row says "Total", and one of its numbers is the sum of those above."""
    last = [cells[-1].as_py() or "" for cells in grid.columns]
    if len(grid.index) < 3 or not any(_TOTAL.fullmatch(cell.strip()) for cell in last):
        return False
    columns = convert_columns(grid, names, replace(options, columns=()), [])
    return any(
        isinstance(values, np.ndarray)
        and values[-1] != 0
        and np.isfinite(values[-1])
        and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-4, atol=0)
        for values in columns.values()
    )


def _without_last_row(grid: Grid) -> Grid:
    return replace(grid, columns=[cells[:-1] for cells in grid.columns], index=grid.index[:-1])
