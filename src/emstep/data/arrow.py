"""Arrow's columns, read where they lie."""

from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from emstep.arrays import Array

_PLAIN = {
    pa.type_for_alias(name).id
    for name in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]
}


class ArrowCells:
    """An Arrow table or batch. Rows of a file are numbered from `first_row`.

    Its pandas form takes longer to make than a pass over a batch, so it waits until it is needed.
    """

    def __init__(self, arrow: Any, first_row: int | None = None) -> None:
        self._arrow, self._first_row = arrow, first_row
        self.columns, self.shape = arrow.schema.names, arrow.shape

    def plain(self, position: int) -> Array | None:
        """Return a column of numbers, with NaN in empty cells, or None for any other column."""
        column = self._arrow.column(position)
        return column.to_numpy(zero_copy_only=False) if column.type.id in _PLAIN else None

    @cached_property
    def frame(self) -> pd.DataFrame:
        frame: pd.DataFrame = self._arrow.to_pandas(
            ignore_metadata=True, date_as_object=False, split_blocks=True, use_threads=False
        )
        for field in self._arrow.schema:
            if pa.types.is_decimal(field.type):
                frame[field.name] = frame[field.name].astype(float)
        if (first := self._first_row) is not None:
            frame.index = pd.RangeIndex(first, first + len(frame), name="row")
        return frame


def as_pandas(cells: Any) -> Any:
    return cells.frame if isinstance(cells, ArrowCells) else cells
