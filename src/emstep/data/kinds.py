"""The kinds of data that users give: into cells, and from a result back into the same kind."""

import os
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from emstep.data.cells import ArrayCells, ArrowCells, Cells, FrameCells
from emstep.errors import DataError


def as_cells(data: Any, first: int = 0) -> Cells:
    """The rows of an array are numbered from `first` on."""
    if isinstance(data, Cells) or isinstance(data := _opened(data), Cells):
        return data
    is_array = isinstance(data, np.ndarray)
    return ArrayCells(data, range(first, first + len(data))) if is_array else FrameCells(data)


def _opened(data: Any) -> Any:
    """Return a 2-D array, a pandas table or Arrow's cells."""
    if not isinstance(data, (np.ndarray, pd.DataFrame)):
        from emstep.data.sources import open_source

        if source := open_source(data):
            return source.gather()
    if isinstance(data, (str, os.PathLike)):
        from emstep.data.files import read_table

        return read_table(os.fspath(data))
    if isinstance(data, (pd.DataFrame, pd.Series)):
        return pd.DataFrame(data) if isinstance(data, pd.Series) else data
    if isinstance(data, dict):
        return pd.DataFrame(data)
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    if not isinstance(data, (np.ndarray, list, tuple)):
        import narwhals

        frame = narwhals.from_native(data, eager_only=True, pass_through=True)
        if isinstance(frame, narwhals.DataFrame):
            kinds = frame.schema
            if narwhals.Object in kinds.values():  # Arrow would hold their addresses.
                return frame.to_pandas()
            if long := [
                name for name in kinds if kinds[name] == narwhals.Int128
            ]:  # Arrow lacks it.
                frame = frame.with_columns(narwhals.col(long).cast(narwhals.Decimal(38, 0)))
            return ArrowCells(frame.to_arrow())
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise DataError("The rows of the data differ in length.") from error
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.asarray(data, object)  # Keep the numbers in a list of mixed rows as numbers.
    if not array.dtype.isnative:  # As from a FITS file. pandas cannot select its rows.
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim not in (1, 2):
        kind = f"an array of shape {array.shape}" if array.ndim else f"a {type(data).__name__}"
        raise DataError(f"The data must be a dense table of rows and columns, not {kind}.")
    return array[:, None] if array.ndim == 1 else array


def like(original: Any, frame: pd.DataFrame) -> Any:
    """Return `frame` as the kind of table that the user gave."""
    if isinstance(original, pd.Series):
        return pd.Series(frame.iloc[:, 0], name=original.name)
    if isinstance(original, np.ndarray) and original.dtype.names:
        return frame.to_records(index=False).view(type=type(original))
    if isinstance(original, (np.ndarray, list, tuple)):
        return frame.to_numpy(copy=True).reshape(np.shape(original))
    if isinstance(original, pd.DataFrame):
        return frame.set_axis(original.columns, axis=1)
    import narwhals

    source = narwhals.from_native(original, eager_only=True, pass_through=True)
    if not isinstance(source, narwhals.DataFrame):
        return frame
    arrow = pyarrow.Table.from_pandas(frame.set_axis(source.columns, axis=1), preserve_index=False)
    return narwhals.from_arrow(arrow, backend=source.implementation).to_native()
