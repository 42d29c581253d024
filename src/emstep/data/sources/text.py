"""Delimited text too long for memory. It is parsed once, into temporary files."""

import gzip
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from emstep.data.cells import FrameCells
from emstep.data.files import ReadOptions
from emstep.data.files.delimited import read_blocks
from emstep.data.files.frame import Reading
from emstep.data.files.grid import Grid
from emstep.data.files.source import damage_reported
from emstep.data.sources.base import Batch, blamed
from emstep.data.sources.file import FileSource

WHOLE_BYTES = 2**28
BLOCK_BYTES = 2**25
_PACKING = 4  # About how much gzip shrinks a table.


def is_long_text(path: Path) -> bool:
    if not path.is_file():
        return False
    with blamed(path), _opened(path) as file:
        size = path.stat().st_size * (_PACKING if isinstance(file, gzip.GzipFile) else 1)
        with damage_reported("text"):
            return size > WHOLE_BYTES and b"\0" not in file.read(4096)


class LongText(FileSource):
    def __init__(self, path: Path, options: ReadOptions | None) -> None:
        self._path, self._folder = path, tempfile.TemporaryDirectory(prefix="emstep-")
        self._firsts, self.n_rows, notes = [], 0, list[str]()
        options = options or ReadOptions()
        with blamed(path):
            grids = _Stored(read_blocks(_blocks(path), options, notes), Path(self._folder.name))
            self._reading = reading = Reading(grids, options, notes)
            for frame in reading.frames():
                # Each block has categories of its own.
                text = dict.fromkeys(frame.select_dtypes("category").columns, "str")
                frame.astype(text).to_parquet(
                    self._file(self.n_rows), compression=None, use_dictionary=list(text)
                )
                self._firsts.append(self.n_rows)
                self.n_rows += len(frame)
        self.names, self.notes = list(reading.names), list(dict.fromkeys(notes))
        self.separator, self.decimal = reading.separator, reading.decimal

    @property
    def is_large(self) -> bool:
        return True

    def read(self) -> Iterator[Batch]:
        for first in self._firsts:
            frame = pd.read_parquet(self._file(first), columns=[str(name) for name in self.names])
            yield Batch(FrameCells(frame), first, (str(self._path),))

    def cells(self, as_text: bool) -> Iterator[pa.Table]:
        return self._reading.cells(as_text)

    def _file(self, first: int) -> Path:
        return Path(self._folder.name, f"{first}.parquet")


class _Stored:
    """Grids on disk. They are mapped, so a look at one column reads no other."""

    def __init__(self, grids: Iterable[Grid], folder: Path) -> None:
        self._paths = []
        for number, grid in enumerate(grids):
            self._like = replace(grid, columns=[], index=grid.index[:0].copy(deep=True))
            if len(grid.index):
                columns = [*grid.columns, grid.index.to_numpy()]
                table = pa.table(columns, [""] * len(columns))
                self._paths.append(path := str(folder / f"{number}.arrow"))
                with pa.OSFile(path, "wb") as sink, pa.ipc.new_file(sink, table.schema) as file:
                    file.write_table(table)

    def __iter__(self) -> Iterator[Grid]:
        for path in self._paths:
            with pa.memory_map(path) as file:
                *columns, lines = pa.ipc.open_file(file).read_all().columns
            first, last = lines[0].as_py(), lines[-1].as_py()
            index = range(first, last + 1) if last - first < len(lines) else lines.to_numpy()
            yield replace(self._like, columns=columns, index=pd.Index(index, name="line"))


def _opened(path: Path) -> Any:
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_packed else path.open("rb")


def _blocks(path: Path) -> Iterator[bytes]:
    """Give whole lines, and never end inside quotes."""
    with damage_reported("text"), _opened(path) as file:
        rest = b""
        while more := file.read(BLOCK_BYTES):
            block = rest + more
            ending = b"\n" if b"\n" in block else b"\r"
            end = last = block.rfind(ending) + 1
            quotes = block.count(b'"', 0, end)
            while quotes % 2 and end:
                earlier = block.rfind(ending, 0, end - 1) + 1
                quotes, end = quotes - block.count(b'"', earlier, end), earlier
            end = end or last  # Else a lone quote is part of a cell, as in 5".
            rest = block[end:]
            if end:
                yield block[:end]
        if rest:
            yield rest
