"""A Dask DataFrame or array."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pandas as pd

from emstep.data.kinds import as_cells
from emstep.data.sources.base import Batch, Source, slices
from emstep.errors import DataError
from emstep.executors.cluster import Partitions


class Partitioned(Source):
    """Nothing is computed until `n_rows` is asked for. From then on the partitions are kept."""

    is_on_cluster = True

    def __init__(self, collection: Any) -> None:
        if not hasattr(collection, "ndim") or collection.ndim not in (1, 2):
            raise DataError("A Dask collection must be a DataFrame, or an array of 1 or 2 axes.")
        self.is_named = not hasattr(collection, "rechunk")
        if collection.ndim == 1:
            collection = collection.to_frame() if self.is_named else collection[:, None]
        self._collection, self._parts = collection, Partitions.of(collection)
        self._numbers = list(range(len(self._parts.parts)))
        self.names = list(collection.columns if self.is_named else range(collection.shape[1]))

    @property
    def is_large(self) -> bool:
        return True  # Whatever its size, the user has said where it is to be.

    @cached_property
    def n_rows(self) -> int:  # type: ignore[override]
        # Under keys of their own, which no earlier call can be releasing just now.
        self._parts = self._parts.map(lambda part: part).kept()
        self._sizes = list(self._parts.each(lambda part, _: len(part)))
        # Without the empty ones, a partition's place is that of its batch.
        self._numbers = [number for number, size in enumerate(self._sizes) if size]
        self._parts = Partitions([self._parts.parts[number] for number in self._numbers])
        self._sizes = [size for size in self._sizes if size]
        return sum(self._sizes)

    @property
    def sizes(self) -> Sequence[float]:
        """The partitions' numbers of rows, with NaN for those that Dask does not know."""
        unknown = [np.nan] * len(self._parts.parts)
        sizes = unknown if self.is_named else self._collection.chunks[0]
        return list(getattr(self, "_sizes", sizes))

    def only(self, names: Any) -> Self:
        return self  # Its partitions have been read already.

    def read(self) -> Iterator[Batch]:
        return self.batches(None, {}).each(lambda batch, _: batch)

    def batches(self, n_jobs: int | None, arrays: dict[str, Any]) -> Partitions:
        sizes = [0 if size != size else int(size) for size in self.sizes]
        places = zip(self._numbers, accumulate(sizes, initial=0), sizes, strict=False)
        more = [(number, at, slices(arrays, at, n)) for number, at, n in places]
        return self._parts.map_with(_batch, more)


def _batch(part: Any, number: int, first: int, arrays: dict[str, Any]) -> Batch | None:
    # A table's index may begin anew in each partition.
    origins = (f"partition {number}",) if isinstance(part, pd.DataFrame) else ()
    return Batch(as_cells(part, first), first, origins, arrays) if len(part) else None
