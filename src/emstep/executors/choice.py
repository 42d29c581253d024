"""The executor for chunks that a user made."""

import sys
from typing import Any

from emstep.executors.base import Executor
from emstep.executors.batches import InBatches
from emstep.executors.threads import InMemory, Workers


def is_on_dask(data: Any) -> bool:
    """Say whether this is a Dask DataFrame, array or bag, without importing Dask."""
    return "dask" in sys.modules and hasattr(type(data), "to_delayed")


def executor_for(chunks: Any, workers: Workers) -> Executor:
    """`chunks` is a Dask collection, or a list of values, delayed objects or futures."""
    if is_on_dask(chunks) or type(chunks[0]).__module__.startswith(
        ("dask.delayed", "distributed.")
    ):
        from emstep.executors.cluster import Partitions

        return InBatches(Partitions.of(chunks).kept())
    return InMemory(chunks, workers)
