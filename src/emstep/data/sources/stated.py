"""Files that state their columns' types, and so need no parsing."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.cells import ArrowCells
from emstep.data.files import ReadOptions
from emstep.data.files.frame import as_wanted
from emstep.data.files.labels import Spellings
from emstep.data.files.typed import UNNAMED_INDEX, as_stated
from emstep.data.sources.base import Batch, blamed
from emstep.data.sources.file import FileSource
from emstep.errors import DataError

_NUMERIC = ("int", "float", "decimal", "null")


class Stated(FileSource):
    def __init__(self, path: Path, kinds: dict[str, str], n_rows: int) -> None:
        if not n_rows:
            raise DataError(f"{path}: The file has no rows.")
        self._kinds, self.names, self.n_rows = kinds, list(kinds), n_rows
        self._written = {name: name for name in kinds}  # By the name that is wanted.
        self._options, self._spellings = ReadOptions(), dict[str, Spellings]()

    @abstractmethod
    def _batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, Path, int]]:
        """Give these columns in batches, each with its file and its first row there."""

    def tidied(self, options: ReadOptions) -> Self:
        """From now on, give the columns in use as `read_table` does."""
        self.notes = notes = list[str]()
        names = as_wanted(list(self._kinds), options, notes)
        self._written = dict(zip(names, self._kinds, strict=True))
        self.names, self._options = list(names), options
        self._spellings = {
            name: Spellings(name, options.for_column(name))
            for name, own in self._written.items()
            if options.uses(name) and (options.is_text(name) or self._kinds[own] not in _NUMERIC)
        }
        for batch, path, _ in self._batches(list(self._spellings)) if self._spellings else ():
            with blamed(path):
                for name, spellings in self._spellings.items():
                    spellings.count(self._stated(name, batch[name]))
        for name, spellings in list(self._spellings.items()):
            spellings.choose(notes)
            if self._is_string(name) and not spellings.changes and not self._has_codes(name):
                del self._spellings[name]
        return self

    def read(self) -> Iterator[Batch]:
        first, names = 0, list(map(str, self.names))
        for batch, path, row in self._batches(names):
            for at, name in enumerate(names):
                if name in self._spellings or self._has_codes(name):
                    batch = batch.set_column(at, name, self._tidy_column(name, batch[name]))
            yield Batch(ArrowCells(batch, row + 1), first, (str(path),))
            first += len(batch)

    def cells(self, as_text: bool) -> Iterator[pa.Table]:
        for batch, _, _ in self._batches(list(self._written)):
            # The files may differ in how they store the same values.
            types = [
                pa.string() if kind == "string" else _value_type(field.type)
                for kind, field in zip(self._kinds.values(), batch.schema, strict=True)
            ]
            yield pa.table(list(map(pc.cast, batch.columns, types)), list(self._kinds))

    def _has_codes(self, name: str) -> bool:
        return self._options.uses(name) and bool(self._options.for_column(name).missing)

    def _is_string(self, name: str) -> bool:
        return self._kinds[self._written[name]] == "string"

    def _stated(self, name: str, cells: pa.Array) -> Any:
        return as_stated(name, pa.chunked_array([cells]), {}, self._options.for_column(name), [])

    def _tidy_column(self, name: str, cells: pa.Array) -> pa.Array:
        if name in self._spellings:
            labels = self._spellings[name].apply(self._stated(name, cells))
            return pa.array(labels).cast(pa.string())
        if not isinstance(values := self._stated(name, cells), np.ndarray):  # Too long for floats.
            values = Spellings.of(name, values, self._options.for_column(name), []).apply(values)
        return pc.if_else(pd.isna(values), pa.scalar(None, cells.type), cells)


def _value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def kinds_of(schema: pa.Schema) -> dict[str, str]:
    """Name each column's type, without the widths and encodings that change no value."""
    kinds = {}
    for field in schema:
        kind = _value_type(field.type)
        if not field.name.startswith(UNNAMED_INDEX):
            name = re.sub(r"^(u|large_|half)|(_view|\d+|\[.*|\d*\(.*)$", "", str(kind))
            kinds[field.name] = "float" if name == "double" else name
    return kinds
