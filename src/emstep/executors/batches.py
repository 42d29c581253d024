"""Data that comes a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

from emstep.executors.threads import InMemory, Workers
from emstep.trees import add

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
    """Batches that `read` gives anew for each pass. The next is read while a job runs."""

    read: Callable[[], Iterator[Any]]
    workers: Workers

    def map(self, function: Callable[[Any], Any]) -> "Streamed":
        return replace(self, read=lambda: (function(b) for b in self.read() if b is not None))

    def regrouped(self, plan: Plan, join: Callable[[list[Any]], Any]) -> "Streamed":
        def read() -> Iterator[Any]:
            batches = self.read()
            at, batch = 0, next(batches)
            for slices in plan:
                parts = []
                for number, rows in slices:
                    while at < number:
                        at, batch = at + 1, next(batches)
                    parts.append(batch[rows])
                yield join(parts)

        return replace(self, read=read)

    def each(self, job: Job) -> Iterator[Any]:
        batches = (batch for batch in self.read() if batch is not None)
        with ThreadPoolExecutor(1, "emstep-reader") as reader:
            ahead = reader.submit(next, batches, None)
            while (batch := ahead.result()) is not None:
                ahead = reader.submit(next, batches, None)
                yield job(batch, self.workers)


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
