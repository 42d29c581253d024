"""The one reader of data files: delimited text, workbooks, Parquet, SPSS and Stata."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from emstep.data.files.contents import Contents
from emstep.data.files.delimited import read_blocks
from emstep.data.files.frame import Reading
from emstep.data.files.options import ReadOptions
from emstep.data.files.source import NPY, PARQUET, begins_with, read_bytes
from emstep.data.files.typed import read_labelled, read_parquet
from emstep.errors import DataError

__all__ = ["Contents", "ReadOptions", "read_file", "read_table"]

_DEFAULTS = ReadOptions()
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Before Stata 13 a file opens with its release, its byte order and a 1.
_STATA = (b"<stata_dta>", *(bytes([n, order, 1]) for n in range(104, 116) for order in (1, 2)))


def read_table(source: str | Path, options: ReadOptions = _DEFAULTS) -> pd.DataFrame:
    """Read a file, or standard input for "-", or raise a DataError that says why not.

    Columns are float64, int64 or categorical. The index holds each row's position in the file,
    from 1, and `attrs["notes"]` says in sentences what was done to the file's contents.
    """
    return read_file(source, options).frame


def read_file(source: str | Path, options: ReadOptions = _DEFAULTS) -> Contents:
    """Like `read_table`, but keep what it takes to write the rows out again."""
    notes: list[str] = []
    try:
        contents = _read(source, options, notes)
    except DataError as error:
        raise DataError(f"{'Standard input' if source == '-' else source}: {error}") from error
    contents.frame.attrs["notes"] = notes
    return contents


def _read(source: str | Path, options: ReadOptions, notes: list[str]) -> Contents:
    # The first bytes tell the format: a pipe has no name, and names are often wrong.
    if source != "-" and begins_with(path := Path(source).expanduser(), PARQUET):
        return read_parquet(path, options, notes)
    if (content := read_bytes(source)).startswith(PARQUET):
        return read_parquet(pa.BufferReader(content), options, notes)
    if content.startswith(NPY):
        raise DataError("A NumPy array is mapped, so it cannot be piped in or gzipped.")
    if content.startswith((b"$FL2", b"$FL3")):
        return read_labelled(content, "SPSS", options, notes)
    if content.startswith(_STATA):
        return read_labelled(content, "Stata", options, notes)
    if content.startswith(_WORKBOOK):
        from emstep.data.files.workbook import read_workbook

        grid = read_workbook(content, options, notes)
    else:
        grid = next(read_blocks([content], options, notes))
    reading = Reading([grid], options, notes)
    return Contents(next(reading.frames()), reading.cells, reading.separator, reading.decimal)
