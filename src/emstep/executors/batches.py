"""Data that comes a batch at a time."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from emstep.executors.threads import Workers, count_threads
from emstep.trees import add

_MOST_THREADS = 16  # Each holds a batch.

Job: TypeAlias = Callable[[Any, Workers], Any]  # It may share its batch out among the workers.
Plan: TypeAlias = Sequence[Sequence[tuple[int, slice]]]  # For each new batch, parts of old ones.


class Batches(ABC):
    """Batches in a fixed order. One that is None has no rows left, and is passed over."""

    @abstractmethod
    def map(self, function: Callable[[Any], Any]) -> "Batches":
        """Return batches that are `function` of these. Nothing is computed yet."""

    @abstractmethod
    def regrouped(self, plan: Plan, join: Callable[[list[Any]], Any]) -> "Batches":
        """Return `join` of the slices in each entry of a plan that keeps all rows, in order."""

    @abstractmethod
    def each(self, job: Job) -> Iterator[Any]:
        """Give the job's result for each batch, in order."""

    def kept(self) -> "Batches":
        """Return the same batches, computed once if there is room to keep them."""
        return self

    def total(self, job: Job) -> Any:
        return reduce(add, self.each(job))


@dataclass(frozen=True)
class Streamed(Batches):
    """Batches that `read` gives anew for each pass. Reading goes on while threads do the jobs."""

    read: Callable[[], Iterator[Any]]
    n_jobs: int | None
    step: Callable[[Any], Any] = lambda batch: batch  # All that has been mapped.

    def map(self, function: Callable[[Any], Any]) -> "Streamed":
        return replace(self, step=lambda batch: unless_none(function, self.step(batch)))

    def regrouped(self, plan: Plan, join: Callable[[list[Any]], Any]) -> "Streamed":
        def read() -> Iterator[Any]:
            # Only the sizes are used, since a file's batches may end elsewhere for other columns.
            batches, batch, at = map(self.step, self.read()), (), 0
            for slices in plan:
                parts, wanted = [], sum(rows.stop - rows.start for _, rows in slices)
                while wanted:
                    if at == len(batch):
                        batch, at = next(batches), 0
                    count = min(wanted, len(batch) - at)
                    parts.append(batch[at : at + count])
                    at, wanted = at + count, wanted - count
                yield join(parts)

        return Streamed(read, self.n_jobs)

    def each(self, job: Job) -> Iterator[Any]:
        return (result for result in self._results(job) if result is not None)

    def total(self, job: Job) -> Any:
        """Threads take turns to read, and each goes on with its own batch while it is in cache."""
        room = threading.Semaphore(self._n_threads)

        def run(batch: Any) -> Any:
            batch = self.step(batch)
            with room:
                return unless_none(job, batch, alone)

        with Workers(1) as alone, Workers(max(self._n_threads, 2)) as workers:
            return workers.total(run, self.read())

    @property
    def _n_threads(self) -> int:
        return min(count_threads(self.n_jobs), _MOST_THREADS)

    def _results(self, job: Job) -> Iterator[Any]:
        n_threads, error_rules = self._n_threads, np.geterr()

        def run(batch: Any) -> Any:
            with np.errstate(**error_rules):
                return unless_none(job, self.step(batch), alone)

        waiting: deque[Future[Any]] = deque()
        with Workers(1) as alone, ThreadPoolExecutor(n_threads, "emstep") as pool:
            for batch in self.read():
                waiting.append(pool.submit(run, batch))
                if len(waiting) > n_threads + 1:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)


def unless_none(function: Callable[..., Any], batch: Any, *more: Any) -> Any:
    return None if batch is None else function(batch, *more)


@dataclass(frozen=True)
class InBatches:
    """An executor whose chunks are batches."""

    batches: Batches

    def total(self, function: Callable[[Any], Any]) -> Any:
        return self.batches.total(lambda batch, _: function(batch))
