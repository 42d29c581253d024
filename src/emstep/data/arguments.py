"""Arguments with an entry for each row of a table: a column's name, or an array beside it."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from emstep.data.cells import FrameCells
from emstep.data.table import Table
from emstep.errors import DataError


def names_a_column(value: Any) -> bool:
    return isinstance(value, (str, int, np.integer))


def column_for(table: Table, value: Any, option: str) -> tuple[Table, Hashable]:
    """Return a table that holds the argument, and the name of its column there."""
    if names_a_column(value):
        table.position(value)
        return table if option == "labels" else table.verbatim(), value
    column = value if isinstance(value, (pd.Series, list)) else np.asarray(value)
    check_length(np.shape(column), table.n_rows, option)
    check_order(table, value, option)
    frame = pd.Series(column).to_frame(option)
    return Table(frame.set_axis(table.cells.frame.index) if table.is_named else frame), option


def check_length(shape: tuple[int, ...], n_rows: int, option: str) -> None:
    if shape != (n_rows,):
        raise DataError(
            f"{option} has shape {shape}, but needs one entry for each of the {n_rows} rows."
        )


def check_order(table: Table, other: Any, option: str) -> None:
    """Refuse the table's rows in another order, where pandas would align them and we would not."""
    if isinstance(table.cells, FrameCells) and isinstance(other, (pd.Series, pd.DataFrame)):
        index = table.cells.frame.index
        is_comparable = index.nlevels == other.index.nlevels and not index.equals(other.index)
        if is_comparable and index.isin(other.index).all() and other.index.isin(index).all():
            raise DataError(
                f"{option} has the data's index in another order, but rows are matched by "
                "position. Reindex it like the data, or if its order is right drop its index."
            )
