"""A memory-mapped array."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from emstep.data.cells import FrameCells
from emstep.data.kinds import as_cells
from emstep.data.sources.base import Batch, Source


class Mapped(Source):
    def __init__(self, array: "np.memmap[Any, Any]") -> None:
        self._array, self.n_rows, self.is_named = array, len(array), bool(array.dtype.names)
        self.names = list(array.dtype.names or range(array.shape[1] if array.ndim > 1 else 1))
        self._step = self.batch_rows

    def read(self) -> Iterator[Batch]:
        for first in range(0, self.n_rows, self._step):
            cells = as_cells(np.array(self._array[first : first + self._step]), first)
            self._release()
            if self.is_named or list(cells.columns) != self.names:
                index = pd.RangeIndex(first, first + cells.shape[0])
                cells = FrameCells(cells.frame[self.names].set_axis(index))
            yield Batch(cells, first)

    def gather(self) -> Any:
        return np.asarray(self._array)

    def _release(self) -> None:
        """Give back the pages that were read, unless they may hold changes that the file lacks."""
        owner: Any = self._array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        is_shared = isinstance(owner, mmap.mmap) and self._array.mode != "c"
        if is_shared and hasattr(mmap, "MADV_DONTNEED"):
            owner.madvise(mmap.MADV_DONTNEED)
