"""Some rows of one column of text, with the ways in which they have been read."""

from functools import cached_property

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.numbers import parse
from emstep.data.files.options import ReadOptions
from emstep.data.files.strings import distinct, holds


class Block:
    """Some rows of a column. It keeps its readings, so a file of one block is parsed once."""

    def __init__(self, cells: pa.ChunkedArray, index: pd.Index, options: ReadOptions) -> None:
        self.cells, self._index, self._options = cells, index, options
        self._by_mark: dict[str, pa.ChunkedArray | None] = {}

    @cached_property
    def has_marks(self) -> bool:
        return holds(self.cells, ".,")

    @cached_property
    def labels(self) -> pa.DictionaryArray:
        return distinct(self.cells)

    def numbers(self, mark: str) -> pa.ChunkedArray | None:
        if (mark := mark if self.has_marks else ".") not in self._by_mark:
            self._by_mark[mark] = parse(self.cells, mark, self._options.missing)
        return self._by_mark[mark]

    def first(self, flags: pa.Array) -> tuple[str, str] | None:
        """Return the place and text of the first flagged cell."""
        if (at := pc.index(flags, True).as_py()) < 0:
            return None
        return f"{self._index.name} {self._index[at]}", self.cells[at].as_py().strip()[:60]
