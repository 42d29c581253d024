"""Cells of text under their names, as delimited files and worksheets both give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple, Self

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

    @classmethod
    def of(
        cls, names: list[str] | None, rows: Sequence[Row], unit: str, separator: str | None
    ) -> Self:
        """Turn rows into columns, one at least for each name. `unit` is "line" or "row"."""
        columns = [
            pa.chunked_array([[cell or None for cell in cells[1:]]], pa.string())
            for cells in zip_longest(names or (), *(row.cells for row in rows))
        ]
        index = pd.Index([row.line for row in rows], dtype="int64", name=unit)
        return cls(names, columns, index, separator)
