"""Data that is read a batch at a time: Parquet, long text files, mapped arrays and Dask."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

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
    """Return a source for a folder, an array, or a file that is too large for `read_table`."""
    return None if path == "-" else cast("FileSource | None", _open_file(path, options))


def _open_file(name: Any, options: "ReadOptions | None") -> Source | None:
    """Without `options`, a file's cells are taken as they are, like a table in memory."""
    from emstep.data.files.source import NPY, PARQUET, begins_with
    from emstep.data.sources.text import LongText, is_long_text

    path = Path(name).expanduser()
    if begins_with(path, NPY):
        from emstep.data.sources.npy import Npy, mapped

        return Npy(path).tidied(options) if options else mapped(path)
    try:
        is_parquet = path.is_dir() or begins_with(path, PARQUET)
        if not is_parquet and not is_long_text(path):
            return None
    except OSError:
        return None  # The reader of whole files says what is wrong.
    if not is_parquet:
        return LongText(path, options)
    from emstep.data.sources.parquet import Parquet

    source = Parquet(path)
    if not options:
        return source
    return source.tidied(options) if source.is_large or path.is_dir() else None
