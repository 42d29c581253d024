"""Data that is read a batch at a time: Parquet, long text files, mapped arrays and Dask."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from emstep.data.sources.base import Batch, Source
from emstep.executors.choice import is_on_dask

if TYPE_CHECKING:
    from emstep.data.files import ReadOptions
    from emstep.data.sources.file import FileSource

__all__ = ["Batch", "Source", "large_source", "open_source"]


def open_source(data: Any) -> Source | None:
    """Return the data as a source, or None if it is of a kind that is only ever held whole."""
    if isinstance(data, Source):
        return data
    if is_on_dask(data):
        from emstep.data.sources.partitioned import Partitioned

        return Partitioned(data)
    if isinstance(data, np.memmap) and data.ndim in (1, 2):
        from emstep.data.sources.mapped import Mapped

        return mapped if (mapped := Mapped(data)).is_large else None
    return _open_file(data, None) if isinstance(data, (str, os.PathLike)) else None


def large_source(path: str | Path, options: "ReadOptions") -> "FileSource | None":
    """Return a source for a folder, or for a file that is too large for `read_table`."""
    return None if path == "-" else _open_file(path, options)


def _open_file(name: Any, options: "ReadOptions | None") -> "FileSource | None":
    """Without `options`, Parquet is taken as it is, like a table in memory."""
    from emstep.data.files.source import is_parquet
    from emstep.data.sources.text import LongText, is_long_text

    path = Path(name).expanduser()
    try:
        is_stated = path.is_dir() or is_parquet(path)
        if not is_stated and not is_long_text(path):
            return None
    except OSError:
        return None  # The reader of whole files says what is wrong.
    if not is_stated:
        return LongText(path, options)
    from emstep.data.sources.parquet import Parquet

    source = Parquet(path)
    if options:
        if not source.is_large and not path.is_dir():
            return None
        source.tidy(options)
    return source
