"""A Parquet file, or a folder of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from emstep.data.cells import ArrowCells, Cells, FrameCells
from emstep.data.files import ReadOptions
from emstep.data.files.frame import check_names
from emstep.data.files.source import damage_reported, is_parquet
from emstep.data.sources.base import Batch, Source, blamed
from emstep.data.table import Table
from emstep.errors import DataError

_SUFFIXES = (".parquet", ".parq", ".pq")
_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")


class Parquet(Source):
    """Cells keep the types that the files state. A folder named key=value adds a column."""

    def __init__(self, path: Path, options: ReadOptions | None) -> None:
        self._files, self._options = _files_in(path) if path.is_dir() else [path], options
        self._keys = _folder_keys(path, self._files)
        self._counts: list[int] = []
        kinds: dict[str, str] = {}
        for name in self._files:
            with _opened(name) as file:
                check_names(file.schema_arrow.names)
                kinds = _agreed(kinds, _kinds(file.schema_arrow), self._files[0])
                self._counts.append(file.metadata.num_rows)
        self._stored = set(kinds)
        self.names = [*kinds, *(key for key in self._keys if key not in kinds)]
        self._has_codes = options and any(options.for_column(str(n)).missing for n in self.names)
        self.n_rows = sum(self._counts)
        self._step = self.batch_rows if self.is_large else self.n_rows
        if not self.n_rows:
            raise DataError(f"{path}: The file has no rows.")

    def read(self) -> Iterator[Batch]:
        first = 0
        for number, name in enumerate(self._files):
            with _opened(name) as file:
                row, stored = 0, [column for column in self.names if column in self._stored]
                for cells in file.iter_batches(
                    self._step, columns=stored, use_threads=not self.is_large
                ):
                    yield Batch(self._cells(cells, number, row), first + row, (str(name),))
                    row += cells.num_rows
                if row != self._counts[number]:
                    raise DataError("The file is damaged, or changed while it was being read.")
            first += row

    def _cells(self, arrow: pa.RecordBatch, number: int, row: int) -> Cells:
        arrow.validate(full=True)
        cells = ArrowCells(arrow, row + 1)
        if cells.columns == self.names and not self._has_codes:
            return cells
        frame = cells.frame
        for name in self.names:
            if name not in self._stored:
                frame[name] = self._keys[name].iloc[number]
            if self._options and (codes := self._options.for_column(str(name)).missing):
                frame[name] = Table(frame, list(codes)).column(name)
        return FrameCells(frame[self.names])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # With a buffer, a row group is read a page at a time. A small one spares the pages a copy.
    settings = {"buffer_size": 2**14, "pre_buffer": False, "page_checksum_verification": True}
    with (
        blamed(path),
        damage_reported("Parquet"),
        pyarrow.parquet.ParquetFile(path, **settings) as file,
    ):
        yield file


def _files_in(folder: Path) -> list[Path]:
    """Return the data files, with part 2 before part 10."""
    files = [
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(p[0] in "._" for p in path.relative_to(folder).parts)
    ]
    if not (files := [path for path in files if path.suffix in _SUFFIXES or is_parquet(path)]):
        raise DataError(f"{folder}: The folder holds no Parquet file.")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(30), str(path)))


def _folder_keys(root: Path, files: list[Path]) -> pd.DataFrame:
    """Return the key=value pairs in the folders' names, with a row for each file."""
    folders = [path.relative_to(root).parts[:-1] for path in files]
    pairs = [dict(unquote(p).split("=", 1) for p in parts if "=" in p) for parts in folders]
    keys = pd.DataFrame(pairs).replace("__HIVE_DEFAULT_PARTITION__", None)
    for name in keys:
        with suppress(ValueError):
            keys[name] = pd.to_numeric(keys[name])
    return keys


def _kinds(schema: pa.Schema) -> dict[str, str]:
    """Name each column's type, without the widths and encodings that change no value."""
    kinds = {}
    for field in schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if not field.name.startswith(_UNNAMED_INDEX):
            name = re.sub(r"^(u|large_|half)|(_view|\d+|\[.*|\(.*)$", "", str(kind))
            kinds[field.name] = "float" if name == "double" else name
    return kinds


def _agreed(known: dict[str, str], own: dict[str, str], first: Path) -> dict[str, str]:
    """Refuse a file whose columns differ from the earlier ones. An empty one has any type."""
    for name in known | own if known else ():
        if name not in own or name not in known:
            here, there = ("missing", "in") if name in known else ("present", "not in")
            raise DataError(f"Column {name!r} is {here} here, but is {there} {first}.")
        if len({known[name], own[name]} - {"null"}) > 1:
            raise DataError(
                f"Column {name!r} has the type {own[name]}, but {known[name]} in earlier files."
            )
    return {name: own[name] if kind == "null" else kind for name, kind in (known or own).items()}
