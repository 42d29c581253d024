"""Data that is read a batch at a time: Parquet, long text files, mapped arrays and Dask."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from emstep.data.sources.base import Batch, Source
from emstep.executors.choice import is_on_dask

if TYPE_CHECKING:
    from emstep.data.files import ReadOptions

__all__ = ["Batch", "Source", "large_source", "open_source"]


def open_source(data: Any, options: "ReadOptions | None" = None) -> Source | None:
    """Return the data as a source, or None if it is of a kind that is only ever held whole."""
    if isinstance(data, Source):
        return data
    if is_on_dask(data):
        from emstep.data.sources.partitioned import Partitioned

        return Partitioned(data)
    if isinstance(data, np.memmap) and data.ndim in (1, 2):
        from emstep.data.sources.mapped import Mapped

        return mapped if (mapped := Mapped(data)).is_large else None
    if not isinstance(data, (str, os.PathLike)):
        return None
    from emstep.data.files.source import is_parquet
    from emstep.data.sources.text import LongText, is_long_text

    path = Path(data).expanduser()
    try:
        if path.is_dir() or is_parquet(path):
            from emstep.data.sources.parquet import Parquet

            return Parquet(path, options)
        is_long = is_long_text(path)
    except OSError:
        return None  # The reader of whole files says what is wrong.
    return LongText(path, options) if is_long else None


def large_source(path: str | Path, options: "ReadOptions") -> Source | None:
    """Return a source for a folder, or for a file that is too large for `read_table`."""
    source = None if path == "-" else open_source(path, options)
    return source if source and (source.is_large or Path(path).expanduser().is_dir()) else None
