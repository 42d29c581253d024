"""Delimited text too long for memory. It is parsed once, into temporary files."""

import gzip
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emstep.data.cells import FrameCells
from emstep.data.files import ReadOptions
from emstep.data.files.delimited import read_delimited
from emstep.data.files.frame import build_contents
from emstep.data.files.labels import to_labels
from emstep.data.files.source import damage_reported
from emstep.data.sources.base import Batch, Source, blamed
from emstep.errors import DataError

WHOLE_BYTES = 2**28
BLOCK_BYTES = 2**25
_PACKING = 4  # About how much gzip shrinks a table.
_MOST_LABELS = 100_000  # A column with more is one of names, whose spellings stay as they are.


def is_long_text(path: Path) -> bool:
    if not path.is_file():
        return False
    with blamed(path), _opened(path) as file:
        size = path.stat().st_size * (_PACKING if isinstance(file, gzip.GzipFile) else 1)
        with damage_reported("text"):
            return size > WHOLE_BYTES and b"\0" not in file.read(4096)


class LongText(Source):
    """The first block settles the separator, the names, and which columns are text."""

    def __init__(self, path: Path, options: ReadOptions | None) -> None:
        self._path, self._folder = path, tempfile.TemporaryDirectory(prefix="emstep-")
        self._firsts, self.n_rows, notes = [], 0, list[str]()
        counts: dict[str, Counter[str]] = {}
        options = options or ReadOptions()
        with blamed(path):
            for frame in _frames(path, options, notes):
                frame.to_parquet(self._file(self.n_rows), compression=None)
                self._firsts.append(self.n_rows)
                self.names, self.n_rows = list(frame), self.n_rows + len(frame)
                for name in frame.select_dtypes("category").columns:
                    if len(seen := counts.setdefault(name, Counter())) <= _MOST_LABELS:
                        seen.update(dict(frame[name].value_counts()))
        self._spellings = {
            name: _spellings(name, seen, options.for_column(name), notes)
            for name, seen in counts.items()
            if 0 < len(seen) <= _MOST_LABELS
        }
        self.notes = list(dict.fromkeys(notes))

    @property
    def is_large(self) -> bool:
        return True

    def read(self) -> Iterator[Batch]:
        for first in self._firsts:
            frame = pd.read_parquet(self._file(first), columns=[str(name) for name in self.names])
            for name in self._spellings.keys() & self.names:
                frame[name] = frame[name].map(self._spellings[name]).astype("str")
            yield Batch(FrameCells(frame), first, (str(self._path),))

    def _file(self, first: int) -> Path:
        return Path(self._folder.name, f"{first}.parquet")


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
        yield rest


def _frames(path: Path, options: ReadOptions, notes: list[str]) -> Iterator[pd.DataFrame]:
    """Read each block as a file of its own, with what the earlier ones settled."""
    lines, names, first = 0, None, None
    numeric: set[str] = set()
    for block in _blocks(path):
        if block.strip():
            grid = _grid(block, lines, options, notes)
            names = grid.names if first is None else names
            frame = build_contents(replace(grid, names=names), options, notes).frame
            first = frame.iloc[:0] if first is None else first
            _check_like(frame, first, numeric, options)
            text = [*options.text, *frame.select_dtypes("category").columns]
            numeric |= {name for name in frame.columns if name not in text and frame[name].count()}
            separator = {"\t": "tab", " ": "space"}.get(grid.separator, grid.separator)
            options = replace(options, header=0, separator=separator, text=sorted(set(text)))
            yield frame
        lines += block.count(b"\n") or block.count(b"\r")


def _grid(block: bytes, lines: int, options: ReadOptions, notes: list[str]) -> Any:
    """Parse a block, and number its lines as the file does."""
    try:
        grid = read_delimited(block, options, notes)
    except DataError as error:
        moved = re.sub(r"(?<=^Line )\d+", lambda line: str(int(line[0]) + lines), str(error))
        raise DataError(moved) from None
    return replace(grid, index=grid.index + lines)


def _check_like(
    frame: pd.DataFrame, first: pd.DataFrame, numeric: set[str], options: ReadOptions
) -> None:
    if list(frame) != list(first):
        raise DataError(f"From line {frame.index[0]} on, the columns differ from those above.")
    for name in frame.select_dtypes("category").columns:
        if name in numeric and options.uses(name) and len(words := frame[name].dropna()):
            raise DataError(
                f"Column {name!r}, line {words.index[0]}: from {words.iloc[0]!r:.60} on, it holds "
                "text, but numbers above. Give the column to --text if it holds categories."
            )


def _spellings(
    name: str, counts: Counter[str], options: ReadOptions, notes: list[str]
) -> dict[str, Any]:
    """Give each answer one spelling in all blocks."""
    written = [label for label, _ in counts.most_common()]
    cells = pa.DictionaryArray.from_arrays(np.arange(len(written)), pa.array(written, pa.string()))
    return dict(zip(written, to_labels(name, cells, options, notes), strict=True))
