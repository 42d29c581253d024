"""The check of a block's range, in one sweep."""

from emstep.arrays import Array
from emstep.kernels.compiler import leaf


@leaf()
def count_beyond(cells: Array, limit: float) -> int:
    """Count the cells of a vector whose size exceeds the limit. NaN does not."""
    count = 0
    for i in range(len(cells)):
        count += abs(cells[i]) > limit
    return count
