"""Fits to a Parquet folder: memory, passes and time, and a pass against its two halves.

    python benchmarks/streaming.py [ROWS]

Each fit runs in a process of its own, whose peak resident memory is the figure shown.
"""

import multiprocessing
import resource
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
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
from emstep.models.rows import Rows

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


def decoded(path, size):
    """PyArrow's own reading, with none of emstep's."""
    with ParquetFile(path, buffer_size=2**14, pre_buffer=False) as file:
        yield from file.iter_batches(size, use_threads=False)


def halves(folder, k, n_jobs):
    """Time reading alone, computing alone on batches in memory, the two together, and a bare loop.

    That loop gives each thread whole files, in the batch size that suits it best, and hands the
    numbers straight to the E-step. The four take turns, so that they meet the same noise.
    """
    fitted = GaussianMixture(k, n_init=1, max_iter=2, n_jobs=n_jobs)
    model = fitted.fit(pd.read_parquet(Path(folder, "0.parquet"))[:20_000])._model
    e_step = partial(model.e_step, model.prepare(fitted._outcome.params))
    batches = Feed.open(fitted, folder, {}).batches(fitted._reader(k))
    held = [batches.step(batch) for batch in islice(batches.read(), 30)]
    n = open_source(folder).n_rows

    def bare(path):
        blocks = (own.to_tensor(row_major=False).to_numpy() for own in decoded(path, 20_000))
        return sum(e_step(Rows((block,)))[0] for block in blocks)

    with Workers(n_jobs) as workers:
        jobs = [
            lambda: batches.total(lambda rows, _: rows.n_rows),
            lambda: InMemory(held, workers).total(e_step),
            lambda: InBatches(batches).total(e_step)[0],
            lambda: workers.total(bare, list(Path(folder).iterdir())),
        ]
        rounds = [[timed(job) for job in jobs] for _ in range(4)]
    for _, value in rounds[0][2:]:
        assert abs(value / n - fitted.score(folder)) < 1e-9
    seconds = np.min([[took for took, _ in own] for own in rounds], 0)
    return seconds * [1, n / sum(rows.n_rows for rows in held), 1, 1]


def overlap(folder):
    warnings.filterwarnings("ignore", "The fit stopped at max_iter")
    times = "reading, s", "computing, s", "streamed, s"
    header("k", "threads for each half", *times, "over the longer half", "a bare loop")
    for k, n_jobs in (K, 1), (K, 2), (10, 2), (15, 2), (40, 2):
        *seconds, bare = halves(folder, k, n_jobs)
        ratios = [f"{value / max(seconds[:2]):.2f}×" for value in (seconds[2], bare)]
        row(k, n_jobs, *(f"{s:.2f}" for s in seconds), ratios[0], ratios[1] * (n_jobs > 1))
    paths = list(Path(folder).iterdir())
    decoding = timed(lambda: [sum(map(len, decoded(path, 2**16))) for path in paths], 3)[0]
    print(f"\nPyArrow's decoding alone: {decoding:.2f} s of a core.")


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
