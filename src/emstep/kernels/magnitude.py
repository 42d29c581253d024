"""The check of a block's range, in one sweep."""

from emstep.arrays import Array
from emstep.kernels.compiler import leaf


@leaf()
def count_beyond(cells: Array, limit: float, copy: Array) -> int:
    """Count the cells of a vector whose size exceeds the limit. NaN does not.

    They are written to `copy` on the way, unless it is empty.
    """
    count, is_copied = 0, len(copy) > 0
    for i in range(len(cells)):
        count += abs(cells[i]) > limit
        if is_copied:
            copy[i] = cells[i]
    return count
