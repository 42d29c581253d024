"""Chunks in memory, shared out among threads."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import scipy.linalg  # noqa: F401  Its BLAS must be loaded to be limited.
from threadpoolctl import ThreadpoolController

from emstep.trees import add


def count_threads(n_jobs: int | None) -> int:
    """Read `n_jobs`: None or -1 is every usable core, -2 all but one, and so on."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if n_jobs is None or n_jobs < 0:
        return max((usable or 1) + 1 + (n_jobs or -1), 1)
    return n_jobs


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class Workers:
    """A pool of threads for one job. While any is open, BLAS keeps to one thread."""

    _lock: ClassVar[threading.Lock] = threading.Lock()
    _open: ClassVar[int] = 0
    _blas_limit: ClassVar[Any] = None

    def __init__(self, n_jobs: int | None = None) -> None:
        self._n_jobs = n_jobs
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        with Workers._lock:
            if not Workers._open:
                Workers._blas_limit = _blas().limit(limits=1)
            Workers._open += 1
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._pool:
                self._pool.shutdown()
        finally:
            with Workers._lock:
                Workers._open -= 1
                if not Workers._open:
                    Workers._blas_limit.restore_original_limits()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Return `function(item)` for each item. The calling thread works too."""
        helpers = len(items) > 1 and count_threads(self._n_jobs) - 1
        if not helpers:
            return [function(item) for item in items]
        results: list[Any] = [None] * len(items)
        waiting = list(range(len(items)))[::-1]
        error_rules = np.geterr()

        def work() -> None:
            try:
                with np.errstate(**error_rules):
                    while (index := _pop(waiting)) is not None:
                        results[index] = function(items[index])
            finally:
                waiting.clear()  # After an error or Ctrl-C, the other threads stop too.

        self._pool = self._pool or ThreadPoolExecutor(helpers, "emstep")
        futures = [self._pool.submit(work) for _ in range(min(helpers, len(items) - 1))]
        work()
        for future in futures:
            future.result()
        return results


def _pop(stack: list[int]) -> int | None:
    try:
        return stack.pop()
    except IndexError:
        return None


@dataclass(frozen=True)
class InMemory:
    """An executor over chunks that are cut alike for any number of threads."""

    chunks: Sequence[Any]
    workers: Workers

    def total(self, function: Callable[[Any], Any]) -> Any:
        if len(self.chunks) == 1:
            return function(self.chunks[0])
        # Results are added as soon as their turn comes: for a wide model each is many megabytes.
        lock, early, added = threading.Lock(), dict[int, Any](), 0
        total: Any = None

        def work(index: int) -> None:
            nonlocal total, added
            early[index] = function(self.chunks[index])
            with lock:
                while added in early:
                    total = add(total, early.pop(added)) if added else early.pop(added)
                    added += 1

        self.workers.map(work, range(len(self.chunks)))
        return total
