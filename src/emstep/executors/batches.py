"""Data that comes a batch at a time."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, pairwise, repeat
from threading import Semaphore
from typing import Any, TypeAlias

import numpy as np

from emstep.executors.threads import Workers, count_threads
from emstep.trees import add

_MOST_THREADS = 16  # Each holds a batch.
_END = object()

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
        return summed(self.each(job))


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
        """Threads take turns to read, and each goes on with its own batch while it is in cache."""
        n_threads = min(count_threads(self.n_jobs), _MOST_THREADS)
        batches, room, error_rules = self.read(), Semaphore(n_threads), np.geterr()

        def run(turn: Semaphore, next_turn: Semaphore) -> Any:
            turn.acquire()
            try:
                batch = next(batches, _END)
            finally:
                next_turn.release()
            with np.errstate(**error_rules):
                if batch is _END or (batch := self.step(batch)) is None:
                    return batch
                with room:
                    return job(batch, alone)

        turns = pairwise(chain([Semaphore()], map(Semaphore, repeat(0))))
        with Workers(1) as alone, ThreadPoolExecutor(max(n_threads, 2), "emstep") as pool:
            waiting = deque(pool.submit(run, *next(turns)) for _ in range(n_threads + 2))
            while (result := waiting.popleft().result()) is not _END:
                waiting.append(pool.submit(run, *next(turns)))
                if result is not None:
                    yield result


def summed(results: Iterable[Any]) -> Any:
    """Add in order those that are not None, as they come. With none such, return None."""
    given = (result for result in results if result is not None)
    return reduce(add, given, next(given, None))


def unless_none(function: Callable[..., Any], batch: Any, *more: Any) -> Any:
    return None if batch is None else function(batch, *more)


@dataclass(frozen=True)
class InBatches:
    """An executor whose chunks are batches."""

    batches: Batches

    def total(self, function: Callable[[Any], Any]) -> Any:
        return self.batches.total(lambda batch, _: function(batch))
