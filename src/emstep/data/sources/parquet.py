"""A Parquet file, or a folder of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from emstep.data.files import ReadOptions
from emstep.data.files.columns import Columns
from emstep.data.files.contents import as_arrow
from emstep.data.files.frame import check_names
from emstep.data.files.grid import Grid, Row
from emstep.data.files.source import PARQUET, begins_with, damage_reported
from emstep.data.sources.base import blamed
from emstep.data.sources.stated import Stated, kinds_of
from emstep.errors import DataError

_SUFFIXES = (".parquet", ".parq", ".pq")


class Parquet(Stated):
    """A folder named key=value adds a column."""

    def __init__(self, path: Path) -> None:
        self._files = _files_in(path) if path.is_dir() else [path]
        self._counts: list[int] = []
        kinds: dict[str, str] = {}
        for name in self._files:
            with _opened(name) as file:
                check_names(file.schema_arrow.names)
                kinds = _agreed(kinds, kinds_of(file.schema_arrow), self._files[0])
                self._counts.append(file.metadata.num_rows)
        self._keys = _folder_keys(path, self._files, kinds)
        super().__init__(path, kinds | kinds_of(self._keys.schema), sum(self._counts))
        self._step = self.batch_rows if self.is_large else self.n_rows

    def _batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, Path, int]]:
        written = [self._written[name] for name in names]
        keys = [name for name in written if name in self._keys.column_names]
        stored = [name for name in written if name not in keys]
        is_shared = not self.is_large or pa.cpu_count() > 2  # Two cores are busy with the pass.
        for number, path in enumerate(self._files):
            with _opened(path) as file:
                row = 0
                for cells in file.iter_batches(self._step, columns=stored, use_threads=is_shared):
                    cells.validate(full=True)
                    columns = [
                        pa.repeat(self._keys[own][number], len(cells))
                        if own in keys
                        else cells[own]
                        for own in written
                    ]
                    yield pa.record_batch(columns, names), path, row
                    row += len(cells)
                if row != self._counts[number]:
                    raise DataError("The file is damaged, or changed while it was being read.")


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
        p
        for p in _walk(folder, folder.resolve())
        if p.suffix in _SUFFIXES or begins_with(p, PARQUET)
    ]
    if not files:
        raise DataError(f"{folder}: The folder holds no Parquet file.")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(30), str(path)))


def _walk(folder: Path, root: Path) -> Iterator[Path]:
    """Give the files that are not hidden. What cannot be looked into may hold rows, and stops."""
    try:
        for path in (path for path in folder.iterdir() if path.name[0] not in "._"):
            if not path.exists():
                raise DataError(f"{path}: This is a link to {path.readlink()}, which is not there.")
            if path.is_file():
                yield path
            elif path.is_dir() and not (path.is_symlink() and _is_walked(path.resolve(), root)):
                yield from _walk(path, root)
    except OSError as error:
        raise DataError(f"{error.filename}: It cannot be opened: {error.strerror}.") from error


def _is_walked(folder: Path, root: Path) -> bool:
    is_inside = folder.is_relative_to(root)
    return is_inside and not any(part[0] in "._" for part in folder.relative_to(root).parts)


def _folder_keys(root: Path, files: list[Path], stored: dict[str, str]) -> pa.Table:
    """Return the key=value pairs in the folders' names, with a row for each file."""
    folders = [path.relative_to(root).parts[:-1] for path in files]
    pairs = [dict(unquote(p).split("=", 1) for p in parts if "=" in p) for parts in folders]
    keys = pd.DataFrame(pairs).replace("__HIVE_DEFAULT_PARTITION__", None).fillna("")
    names = [str(name) for name in keys if name not in stored]
    grid = Grid.of(names, [Row(0, [*row]) for row in keys[names].to_numpy()], "file", None)
    # As in the columns of a text file that are not measured, 01 is a code and 1 a number.
    columns = Columns([grid], names, ReadOptions(decimal=".", columns=()), [])
    return as_arrow(columns.convert(grid))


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
