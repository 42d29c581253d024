"""An array that NumPy saved."""

from collections.abc import Hashable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from emstep.data.files.limits import check_limit
from emstep.data.files.source import damage_reported
from emstep.data.sources.base import blamed
from emstep.data.sources.mapped import Mapped
from emstep.data.sources.stated import Stated, kinds_of
from emstep.errors import DataError


def mapped(path: Path) -> Mapped:
    """An array of objects is refused, since reading it would run code."""
    with blamed(path), damage_reported("NumPy"):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        if array.ndim not in (1, 2) or not array.size:
            raise DataError(f"An array of shape {array.shape} is no table of rows and columns.")
    return Mapped(array)


class Npy(Stated):
    """As a command reads it: the columns of a plain array are named as if a header were missing."""

    def __init__(self, path: Path) -> None:
        self._path, self._array = path, mapped(path)
        with blamed(path):
            check_limit("columns", len(self._array.names))
        self._stored = {
            f"column_{own + 1}" if isinstance(own, int) else str(own): own
            for own in self._array.names
        }
        first = next(self._read(self._stored))[0]
        super().__init__(path, kinds_of(first.schema), self._array.n_rows)

    def _batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, Path, int]]:
        return self._read({name: self._stored[self._written[name]] for name in names})

    def _read(self, columns: dict[str, Hashable]) -> Iterator[tuple[pa.RecordBatch, Path, int]]:
        """`columns` gives the array's own name for each that is wanted."""
        with blamed(self._path), damage_reported("NumPy"):
            for batch in self._array.read():
                cells = [pa.array(batch.frame[own]) for own in columns.values()]
                yield pa.record_batch(cells, list(columns)), self._path, batch.first
