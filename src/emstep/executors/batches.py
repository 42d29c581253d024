"""Data that comes a batch at a time."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, count, islice, pairwise
from threading import Event, Semaphore
from typing import Any, TypeAlias

import numpy as np

from emstep.executors.threads import InMemory, Workers, count_threads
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
        """Return `join` of the slices in each entry of a plan that keeps their order."""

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
    """Batches that `read` gives anew for each pass. It reads on while threads do the jobs."""

    read: Callable[[], Iterator[Any]]
    n_jobs: int | None
    step: Callable[[Any], Any] = lambda batch: batch  # All that has been mapped.

    def map(self, function: Callable[[Any], Any]) -> "Streamed":
        return replace(self, step=lambda batch: unless_none(function, self.step(batch)))

    def regrouped(self, plan: Plan, join: Callable[[list[Any]], Any]) -> "Streamed":
        def read() -> Iterator[Any]:
            batches = map(self.step, self.read())
            at, batch = 0, next(batches)
            for slices in plan:
                parts = []
                for number, rows in slices:
                    while at < number:
                        at, batch = at + 1, next(batches)
                    parts.append(batch[rows])
                yield join(parts)

        return Streamed(read, self.n_jobs)

    def each(self, job: Job) -> Iterator[Any]:
        # Threads take turns to read, and each works on its own batch while that is in its cache.
        # One thread more than the jobs have keeps them busy while it reads.
        n_threads, error_rules = min(count_threads(self.n_jobs), _MOST_THREADS) + 1, np.geterr()
        batches, turns = self.read(), pairwise(Event() for _ in count())

        def run(mine: Event, following: Event) -> Any:
            mine.wait()
            try:
                batch = next(batches, _END)
            finally:
                following.set()
            with room, np.errstate(**error_rules):
                return _END if batch is _END else unless_none(job, self.step(batch), alone)

        room = Semaphore(n_threads - 1)
        with Workers(1) as alone, ThreadPoolExecutor(n_threads, "emstep") as pool:
            (first := next(turns))[0].set()
            begun = (pool.submit(run, *turn) for turn in chain([first], turns))
            waiting = deque(islice(begun, n_threads + 1))
            while (result := waiting.popleft().result()) is not _END:
                waiting.append(next(begun))
                if result is not None:
                    yield result


def unless_none(function: Callable[..., Any], batch: Any, *more: Any) -> Any:
    return None if batch is None else function(batch, *more)


@dataclass(frozen=True)
class InBatches:
    """An executor over batches, each of which is `cut` into chunks for threads."""

    batches: Batches
    cut: Callable[[Any], Sequence[Any]] = lambda batch: [batch]

    def total(self, function: Callable[[Any], Any]) -> Any:
        cut = self.cut
        return self.batches.total(
            lambda batch, workers: InMemory(cut(batch), workers).total(function)
        )
