"""A file's table, both as it is understood and as it was written."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa


class Contents(NamedTuple):
    frame: pd.DataFrame
    cells: Callable[[bool], Iterator[pa.Table]]
    """The same rows with no code emptied and no spelling changed, in parts. Given True, numbers
    that the file holds as text stay text."""
    separator: str | None = None
    decimal: str = "."


def as_arrow(columns: Any) -> pa.Table:
    """Turn a DataFrame, or a dict of columns, into plain Arrow columns with null for NaN."""
    return pa.table({name: _plain(pd.Series(values)) for name, values in columns.items()})


def _plain(values: "pd.Series[Any]") -> pa.Array:
    if values.dtype.kind in "biuf":
        return pa.array(values, from_pandas=True)
    codes, distinct = values.factorize()
    texts = pa.array(list(map(str, distinct)), pa.string())
    return texts.take(pa.array(codes, mask=codes < 0))
