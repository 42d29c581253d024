"""What every source of batches has."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from emstep.data.cells import Cells, FrameCells
from emstep.errors import DataError
from emstep.executors.batches import Batches, Streamed

WHOLE_CELLS = 2**24  # Data of no more cells than this is held in memory.
BATCH_CELLS = 2**21


@dataclass(frozen=True)
class Batch:
    """Rows from position `first` on, with their entries of the `arrays` among the arguments."""

    cells: Cells
    first: int = 0
    origins: tuple[str, ...] = ()  # The files that it came from.
    arrays: dict[str, Any] = field(default_factory=dict)

    @property
    def frame(self) -> pd.DataFrame:
        return self.cells.frame

    def __len__(self) -> int:
        return self.cells.shape[0]

    def __getitem__(self, rows: Any) -> "Batch":
        first = self.first + (rows.start if isinstance(rows, slice) else 0)
        arrays = {name: values[rows] for name, values in self.arrays.items()}
        return replace(self, cells=FrameCells(self.frame.iloc[rows]), first=first, arrays=arrays)

    @staticmethod
    def joined(parts: Sequence["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]
        origins = tuple(dict.fromkeys(name for part in parts for name in part.origins))
        arrays = {
            name: pd.concat([pd.Series(part.arrays[name]) for part in parts]).to_numpy()
            for name in parts[0].arrays
        }
        cells = FrameCells(pd.concat([part.frame for part in parts]))
        return Batch(cells, parts[0].first, origins, arrays)


@contextmanager
def blamed(*origins: Any) -> Iterator[None]:
    """Name the file in a complaint about the data."""
    try:
        yield
    except DataError as error:
        if not origins:
            raise
        names = " or ".join(map(str, origins[:3])) + " or a later file" * (len(origins) > 3)
        raise DataError(f"{names}: {error}") from error


class Source(ABC):
    """A table that can be read any number of times, in batches that are cut alike each time."""

    names: list[Hashable]
    n_rows: int
    notes: Sequence[str] = ()
    is_on_cluster = False
    is_named = True  # If not, it is an array, whose frames' columns are named by position.

    @abstractmethod
    def read(self) -> Iterator[Batch]:
        """Give the rows in order, with the columns in `names`."""

    def batches(self, n_jobs: int | None, arrays: dict[str, Any]) -> Batches:
        """Return the batches, each with its slices of the `arrays`."""

        def supplied(batch: Batch) -> Batch:
            return replace(batch, arrays=slices(arrays, batch.first, len(batch)))

        batches = Streamed(self.read, n_jobs)
        return batches.map(supplied) if arrays else batches

    @property
    def is_large(self) -> bool:
        return self.n_rows * len(self.names) > WHOLE_CELLS

    @property
    def batch_rows(self) -> int:
        return max(BATCH_CELLS // max(len(self.names), 4), 1)

    def only(self, names: Sequence[Hashable]) -> Self:
        """Return the source with these columns alone. Its batches may end at other rows."""
        for name in (name for name in names if name not in self.names):
            shown = ", ".join(map(repr, self.names[:30]))
            raise DataError(f"There is no column {name!r}. The columns are {shown}.")
        narrow = copy.copy(self)
        narrow.names = list(dict.fromkeys(names))
        return narrow

    def gather(self) -> Any:
        """Return all rows in memory."""
        if not self.n_rows:
            raise DataError("The data has no rows.")
        batches = list(self.read())
        if len({batch.origins for batch in batches}) > 1:  # Each file numbers its rows from 1.
            files = [batch.origins[0] for batch in batches]
            return pd.concat([batch.frame for batch in batches], keys=files, names=["file", "row"])
        frame = Batch.joined(batches).frame
        return frame if self.is_named else frame.to_numpy()


def slices(arrays: dict[str, Any], first: int, count: int) -> dict[str, Any]:
    return {name: values[first : first + count] for name, values in arrays.items()}
