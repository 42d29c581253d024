"""Keeping a tile's memory for the next tile.

If glibc hands it back to the system, every tile's arrays are mapped and cleared afresh, which
doubles the time of a pass.
"""

import ctypes
import os
import platform
from functools import cache

import numpy as np

_KEPT = 2**24  # Bytes.


@cache
def reuse_memory() -> None:
    """glibc keeps up to twice the largest block that it has seen freed; see mallopt(3)."""
    np.empty(_KEPT, np.uint8)


@cache
def reuse_memory_on_dask() -> None:
    """Dask turns that rule off, and has all beyond 64 kB handed back."""
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, set_option = -1, -3, ctypes.CDLL(None).mallopt
        set_option(trim_threshold, _KEPT)
        set_option(mmap_threshold, _KEPT // 4)
