"""Fits to a Parquet folder: memory, passes and time, and a pass against its two halves.

    python benchmarks/streaming.py [ROWS]

Each fit runs in a process of its own, whose peak resident memory is the figure shown.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from common import clusters, header, row, timed
from pyarrow.parquet import ParquetFile

from emstep import GaussianMixture
from emstep.data.sources import open_source
from emstep.data.sources.parquet import Parquet
from emstep.estimators.inputs.feed import Feed
from emstep.executors.batches import InBatches
from emstep.executors.threads import InMemory, Workers

FILE_ROWS, COLUMNS, K = 1_000_000, 6, 5


def write(folder, files, spacing):
    """Every file is a new draw from one simulated mixture, with means `spacing` apart."""
    means = spacing / np.sqrt(2) * np.eye(K, COLUMNS)
    for number in files:
        rng = np.random.default_rng(number)
        x = means[rng.choice(K, FILE_ROWS, p=[0.3, 0.25, 0.2, 0.15, 0.1])]
        frame = pd.DataFrame(x + rng.normal(size=x.shape)).add_prefix("x")
        frame.to_parquet(Path(folder, f"{number}.parquet"), use_dictionary=False)


def fit(folder):
    GaussianMixture(2).fit(clusters(20_000, COLUMNS, 2, 3)[0])  # Loads the compiled code.
    reads, read = [], Parquet.read
    Parquet.read = lambda self: reads.append(0) or read(self)
    seconds, model = timed(lambda: GaussianMixture(K).fit(folder))
    assert model.status_ == "converged"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return model, seconds, len(reads), peak / (2**20 if sys.platform == "darwin" else 2**10)


def halves(folder, k, n_jobs):
    """Time reading alone, computing alone on batches in memory, and the two together.

    The last figure is the processor time of the computing.
    """
    fitted = GaussianMixture(k, n_init=1, max_iter=2, n_jobs=n_jobs)
    model = fitted.fit(pd.read_parquet(Path(folder, "0.parquet"))[:20_000])._model
    prepared = model.prepare(fitted._outcome.params)
    batches = Feed.open(fitted, folder, {}).batches(fitted._reader(k))

    def one_pass(executor):
        return executor.total(lambda rows: model.e_step(prepared, rows))

    def clocks(job):
        began = time.process_time()
        seconds, result = timed(job, 3)
        return np.array([seconds, (time.process_time() - began) / 3]), result

    if n_jobs == 1:
        reading, n = clocks(lambda: sum(batches.step(batch).n_rows for batch in batches.read()))
    else:
        reading, n = clocks(lambda: batches.total(lambda rows, _: rows.n_rows))
    held = [batches.step(batch) for batch in islice(batches.read(), 30)]
    with Workers(n_jobs) as workers:
        computing = clocks(lambda: one_pass(InMemory(held, workers)))[0]
    computing *= n / sum(rows.n_rows for rows in held)
    together, (value, _) = timed(lambda: one_pass(InBatches(batches)), 3)
    assert abs(value / n - fitted.score(folder)) < 1e-9
    return reading[0], computing[0], together, computing[1]


def decoding(folder):
    """Return the processor time of PyArrow's own reading, with no check and no copy."""
    began = time.process_time()
    for path in Path(folder).iterdir():
        with ParquetFile(path, buffer_size=2**14, pre_buffer=False) as file:
            for _ in file.iter_batches(2**16, use_threads=False):
                pass
    return time.process_time() - began


def overlap(folder):
    warnings.filterwarnings("ignore", "The fit stopped at max_iter")
    times = "reading, s", "computing, s", "streamed, s"
    header("k", "threads for each half", *times, "over the longer half", "PyArrow's limit")
    bare = min(decoding(folder) for _ in range(3))
    for k, n_jobs in (K, 1), (K, 2), (10, 2), (15, 2), (40, 2):
        *seconds, work = halves(folder, k, n_jobs)
        longer, least = max(seconds[:2]), (bare + work) / os.cpu_count()
        ratios = (f"{value / longer:.2f}×" for value in (seconds[2], max(least, longer)))
        row(k, n_jobs, *(f"{value:.2f}" for value in seconds), *ratios)
    print(f"\nPyArrow's decoding alone: {bare:.2f} s of a core.")


def main(n_rows):
    count, spawn = max(n_rows // FILE_ROWS, 12), multiprocessing.get_context("spawn")
    header("clusters", "rows", "seconds", "ns a row", "reads of all rows", "n_passes_", "peak MB")
    for name, spacing in ("6 σ apart", 6), ("2.5 σ apart", 2.5):
        with tempfile.TemporaryDirectory() as folder:
            for first, last in (0, count // 4), (count // 4, count):
                write(folder, range(first, last), spacing)
                with ProcessPoolExecutor(1, spawn) as process:
                    model, seconds, reads, peak = process.submit(fit, folder).result()
                n = open_source(folder).n_rows
                figures = f"{seconds:.1f}", f"{1e9 * seconds / n:.0f}", reads
                row(name, f"{n:,}", *figures, f"{model.n_passes_:.1f}", f"{peak:.0f}")
            if spacing < 6:
                print()
                overlap(folder)


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if len(sys.argv) > 1 else 12_000_000)
