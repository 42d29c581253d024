"""A pandas table as aligned text."""

import pandas as pd

from emstep.report.summary import align

_MOST_ROWS = 60


def tabulate(frame: pd.DataFrame) -> str:
    """Show the index and the numbers, those that are not whole to three decimals."""
    rows = [
        [str(name), *(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)]
        for name, *cells in frame.head(_MOST_ROWS).itertuples()
    ]
    header = [str(frame.index.name or ""), *map(str, frame.columns)]
    hidden = f"\n... and {len(frame) - _MOST_ROWS:,} more rows."
    return align([header, *rows], labels=1) + hidden * (len(frame) > _MOST_ROWS)
