"""Fits to a Parquet folder: memory, passes and time, and a pass against its two halves.

    python benchmarks/streaming.py [ROWS]

Each fit runs in a process of its own, whose peak resident memory is the figure shown.
"""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
from common import clusters, header, row, timed

from emstep import GaussianMixture
from emstep.data.sources import open_source
from emstep.estimators.feed import Feed
from emstep.executors.batches import InBatches, Streamed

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
    reads, each = [], Streamed.each
    Streamed.each = lambda self, job: reads.append(0) or each(self, job)
    seconds, model = timed(lambda: GaussianMixture(K).fit(folder))
    assert model.status_ == "converged"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return model, seconds, len(reads), peak / (2**20 if sys.platform == "darwin" else 2**10)


def halves(folder, fitted, n_jobs):
    """Time reading alone, computing alone on batches in memory, and the two together."""
    pyarrow.set_cpu_count(n_jobs)
    model = fitted._model
    prepared = model.prepare(fitted._outcome.params)
    batches = Feed.open(fitted.set_params(n_jobs=n_jobs), folder, {}).batches(fitted._reader(K))

    def one_pass(batches):
        return InBatches(batches, model.chunks).total(lambda rows: model.e_step(prepared, rows))

    reading = timed(lambda: [batches.step(batch).n_rows for batch in batches.read()], 3)[0]
    held = [batches.step(batch) for batch in islice(batches.read(), 30)]
    computing = timed(lambda: one_pass(Streamed(lambda: iter(held), n_jobs)), 3)[0]
    computing *= fitted.n_rows_ / sum(rows.n_rows for rows in held)
    together, (value, _) = timed(lambda: one_pass(batches), 3)
    assert abs(value - fitted.log_likelihood_) < 0.01
    return reading, computing, together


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
                header(
                    "threads for each half", "reading, s", "computing, s", "streamed, s", "ratio"
                )
                for n_jobs in 1, 2:
                    *alone, together = halves(folder, model, n_jobs)
                    times = (f"{seconds:.2f}" for seconds in (*alone, together))
                    row(n_jobs, *times, f"{together / max(alone):.2f}×")


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if len(sys.argv) > 1 else 12_000_000)
