"""The one reader of data files."""

import sys
from pathlib import Path

import pandas as pd

from emstep.data.files.options import ReadOptions

__all__ = ["ReadOptions", "read_table"]


def read_table(source: str | Path, options: ReadOptions = ReadOptions()) -> pd.DataFrame:  # noqa: B008
    """Read a file, or standard input for "-"."""
    frame = pd.read_csv(sys.stdin if source == "-" else source)
    frame.index = pd.RangeIndex(2, len(frame) + 2, name="line")
    frame.attrs["notes"] = []
    return frame
