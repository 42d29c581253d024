"""Cells of text under their names, as delimited files and worksheets both give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import pandas as pd
import pyarrow as pa


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the spaces round them."""


@dataclass(frozen=True)
class Grid:
    names: list[str] | None
    """None where the file has no header."""
    columns: list[pa.ChunkedArray]
    """Strings, with null for a cell that holds nothing at all."""
    index: pd.Index
    separator: str | None
    """None for a worksheet."""
    has_typed_points: bool = False
    """Whether a worksheet has text such as 1.234, which unlike its numbers may mean thousands."""


def columns_of(rows: Sequence[Row], width: int) -> list[pa.ChunkedArray]:
    """Transpose rows, padding them to at least `width` cells."""
    return [
        pa.chunked_array([[cell or None for cell in cells[1:]]], pa.string())
        for cells in zip_longest([""] * width, *(row.cells for row in rows))
    ]
