"""Batches that are the partitions of a Dask collection."""

import importlib
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import Any

import dask
import numpy as np

from emstep.executors.batches import Batches, Job, Plan, summed, unless_none
from emstep.executors.memory import reuse_memory_on_dask
from emstep.executors.threads import Workers

_FAN_IN = 64  # Results are added on the workers until no more than this many are left.
_TOGETHER = 8  # The most partitions in a task, for which they must all be in memory.
_dask: Any = dask


@dataclass(frozen=True)
class Partitions(Batches):
    """They run on the user's client, or on Dask's default scheduler if there is none.

    Dask knows how each was made, and so makes it again if its worker is lost.
    """

    parts: Sequence[Any]  # Delayed objects.
    futures: Sequence[Any] = ()  # The same, once they are kept on a cluster.
    _spent: list[Any] = field(default_factory=list)  # The last pass's futures.

    @staticmethod
    def of(data: Any) -> "Partitions":
        """Take a DataFrame, an array or a bag, or a list of delayed objects or futures."""
        if isinstance(data, (list, tuple)):
            return Partitions([_dask.delayed(part) for part in data])
        if hasattr(data, "rechunk"):
            data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
            return Partitions(list(np.ravel(data.to_delayed())))
        return Partitions(data.to_delayed())

    def map(self, function: Callable[[Any], Any]) -> "Partitions":
        return self.map_with(function, [()] * len(self.parts))

    def map_with(self, function: Callable[..., Any], more: Sequence[Any]) -> "Partitions":
        """`map`, with further arguments for each partition."""
        pairs = zip(self.parts, more, strict=True)
        return Partitions([_task(partial(_applied, function, own), p) for p, own in pairs])

    def regrouped(self, plan: Plan, join: Callable[[list[Any]], Any]) -> "Partitions":
        def cut(number: int, rows: slice) -> Any:
            return _task(lambda batch: batch[rows], self.parts[number])

        # Not as a list, inside which Dask would let go of the futures that the parts rest on.
        cuts = ([cut(*own) for own in slices] for slices in plan)
        return Partitions([_task(lambda *parts: join(list(parts)), *own) for own in cuts])

    def kept(self) -> "Partitions":
        parts = _dask.persist(*self.parts)
        if not _client():
            return Partitions(parts)
        from distributed import futures_of

        return Partitions(parts, [futures_of(part)[0] for part in parts])  # type: ignore[no-untyped-call]

    def each(self, job: Job) -> Iterator[Any]:
        results = _dask.compute(*self.map(partial(_run, job)).parts)
        return (result for result in results if result is not None)

    def as_array(self, sizes: Sequence[float], shape: tuple[int, ...], dtype: Any) -> Any:
        """Return partitions that are arrays of these lengths, end to end, as a lazy array."""
        arrays: Any = importlib.import_module("dask.array")
        empty = np.empty((0, *shape), dtype)
        parts = [_task(lambda part: empty if part is None else part, own) for own in self.parts]
        pairs = zip(parts, sizes, strict=True)
        return arrays.concatenate([arrays.from_delayed(p, (n, *shape), dtype) for p, n in pairs])

    def total(self, job: Job) -> Any:
        if not self.futures:
            return super().total(job)
        from distributed import LocalCluster

        # Futures spare each pass the making and the optimising of a graph.
        client, run = self.futures[0].client, partial(_run_each, job)
        groups = [[self.futures[at] for at in group] for group in self._groups]
        sums = client.map(run, groups, key=_key(), pure=False)
        while len(sums) > _FAN_IN:
            some = [sums[first : first + _FAN_IN] for first in range(0, len(sums), _FAN_IN)]
            sums = client.map(_sum_groups, some, key=_key(), pure=False)
        # A client waits 10 ms after each message, so releasing futures must not precede a pass.
        self._spent[:] = sums
        is_local = isinstance(client.cluster, LocalCluster)  # Other workers may be out of reach.
        results = client.gather(sums, direct=is_local or None)
        placed = dict(zip(chain(*self._groups), chain(*results), strict=False))
        return summed(placed[at] for at in sorted(placed))

    @cached_property
    def _groups(self) -> list[list[int]]:
        """The partitions of each task. A task takes milliseconds, so a worker's few share some."""
        from distributed import wait

        if len(self.futures) > _FAN_IN:  # They are added where they lie, and so must keep in order.
            return [[at] for at in range(len(self.futures))]
        wait(self.futures)  # type: ignore[no-untyped-call]
        client, by_holder = self.futures[0].client, defaultdict(list)
        holders, threads = client.who_has(self.futures), client.nthreads()
        for at, future in enumerate(self.futures):
            by_holder[min(holders.get(future.key, ()), default=None)].append(at)
        groups = []
        for holder, own in by_holder.items():
            count = threads.get(holder, len(own))
            count *= -(-len(own) // (count * _TOGETHER))
            groups += [own[first::count] for first in range(min(count, len(own)))]
        return groups


def _client() -> Any:
    try:
        from distributed import get_client

        return get_client()
    except (ImportError, ValueError):
        return None


def _key() -> str:
    return f"emstep-{uuid.uuid4().hex}"


def _task(function: Callable[..., Any], *parts: Any) -> Any:
    return _dask.delayed(function, name=_key(), traverse=False)(*parts, dask_key_name=_key())


def _applied(function: Callable[..., Any], more: Sequence[Any], batch: Any) -> Any:
    return unless_none(function, batch, *more)


def _run(job: Job, batch: Any) -> Any:
    reuse_memory_on_dask()
    with Workers(1) as workers, np.errstate(all="ignore"):  # Dask has the threads.
        return job(batch, workers)


def _run_each(job: Job, batches: Sequence[Any]) -> list[Any]:
    with Workers(1):  # BLAS is then held once for them all.
        return [unless_none(partial(_run, job), batch) for batch in batches]


def _sum_groups(groups: Sequence[list[Any]]) -> list[Any]:
    return [summed(chain(*groups))]
