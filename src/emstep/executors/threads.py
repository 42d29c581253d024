"""Chunks in memory, shared out among threads."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from emstep.executors.memory import reuse_memory
from emstep.trees import add


def count_threads(n_jobs: int | None) -> int:
    """Read `n_jobs`: None or -1 is every usable core, -2 all but one, and so on."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if n_jobs is None or n_jobs < 0:
        return max((usable or 1) + 1 + (n_jobs or -1), 1)
    return n_jobs


@cache
def _blas(has_scipy: bool) -> Any:
    return ThreadpoolController().select(user_api="blas")


class Workers:
    """A pool of threads for one job. While any is open, BLAS keeps to one thread.

    SciPy brings a second BLAS, and is imported late. Code that uses it imports `scipy.linalg` first
    and then opens a `Workers`, which may lie inside another.
    """

    _lock: ClassVar[threading.Lock] = threading.Lock()
    _open: ClassVar[int] = 0
    _blas_limits: ClassVar[dict[bool, Any]] = {}

    def __init__(self, n_jobs: int | None = None) -> None:
        self._n_jobs = n_jobs
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        reuse_memory()
        with Workers._lock:
            has_scipy = "scipy.linalg.cython_blas" in sys.modules
            if has_scipy not in Workers._blas_limits:
                Workers._blas_limits[has_scipy] = _blas(has_scipy).limit(limits=1)
            Workers._open += 1
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._pool:
                self._pool.shutdown()
        finally:
            with Workers._lock:
                Workers._open -= 1
                while not Workers._open and Workers._blas_limits:
                    Workers._blas_limits.popitem()[1].restore_original_limits()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Return `function(item)` for each item."""
        if len(items) == 1:
            return [function(items[0])]
        results: list[Any] = [None] * len(items)
        self._share(lambda index, item: results.__setitem__(index, function(item)), items)
        return results

    def total(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Any:
        """Return the sum of those results that are not None, added in the order of the items."""
        # Results are added as soon as their turn comes: for a wide model each is many megabytes.
        lock, early, added = threading.Lock(), dict[int, Any](), 0
        total: Any = None

        def work(index: int, item: Any) -> None:
            nonlocal total, added
            early[index] = function(item)
            with lock:
                while added in early:
                    if (result := early.pop(added)) is not None:
                        total = result if total is None else add(total, result)
                    added += 1

        self._share(work, items)
        return total

    def _share(self, work: Callable[[int, Any], None], items: Sequence[Any]) -> None:
        """Let each thread, the calling one too, fetch its own next item until none is left."""
        lock, waiting, error_rules = threading.Lock(), enumerate(items), np.geterr()
        errors: dict[int, Exception] = {}

        def fetch() -> Any:
            with lock:
                return next(waiting, None)

        def keep_working() -> None:
            nonlocal waiting
            try:
                with np.errstate(**error_rules):
                    for index, item in iter(fetch, None):
                        try:
                            work(index, item)
                        except Exception as error:
                            errors[index] = error
                            return
            finally:
                waiting = enumerate(())  # After an error or Ctrl-C, the other threads stop too.

        futures, n_threads = [], count_threads(self._n_jobs)
        for _ in range(1, min(n_threads, len(items))):
            self._pool = self._pool or ThreadPoolExecutor(n_threads - 1, "emstep")
            futures.append(self._pool.submit(keep_working))
        keep_working()
        for future in futures:
            future.result()
        if errors:  # The first item's, as with one thread.
            raise errors[min(errors)]


def workers_for(n_rows: int, n_jobs: int | None) -> AbstractContextManager[Workers]:
    """For a few rows BLAS is left alone: holding it would be a quarter of their time."""
    return Workers(n_jobs) if n_rows > 8 else nullcontext(Workers(1))


@dataclass(frozen=True)
class InMemory:
    """An executor over chunks that are cut alike for any number of threads."""

    chunks: Sequence[Any]
    workers: Workers

    def total(self, function: Callable[[Any], Any]) -> Any:
        if len(self.chunks) == 1:
            return function(self.chunks[0])
        return self.workers.total(function, self.chunks)
