"""A pass on Dask against one on threads, and against Spark MLlib in local mode.

    python benchmarks/cluster.py [ROWS] [--spark-python PATH]

Spark runs in a process of its own, under a Python that has pyspark (by default, this one).
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import clusters, header, row, timed

COLUMNS, K, SPARK_ROWS = 6, 5, 1_000_000
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def pass_seconds(data, start, steps=20):
    """Return the median time between the passes of plain EM, and the log-likelihood."""
    import warnings
    from contextlib import nullcontext

    from emstep import GaussianMixture

    times = []
    model = GaussianMixture(K, start=start, accelerate=False, tol=0, max_iter=steps)
    model._progress = lambda: nullcontext(lambda *_: times.append(time.perf_counter()))
    with warnings.catch_warnings(action="ignore"):
        model.fit(data)
    return np.median(np.diff(times)) if steps else 0, model.log_likelihood_


def dask_table(x, start):
    import dask.array as da
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=CORES, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):

        def spread(rows, count):
            parts = client.scatter(np.array_split(rows, count), hash=False)
            shapes = [part.shape for part in np.array_split(rows, count)]
            pairs = zip(parts, shapes, strict=True)
            return da.concatenate([da.from_delayed(part, shape, float) for part, shape in pairs])

        header("rows", "partitions", "Dask, ms a pass", "threads, ms a pass", "ratio")
        for count in CORES, 4 * CORES, 8 * CORES, 16 * CORES:
            forms = spread(x, count), x  # They take turns, so that they meet the same noise.
            runs = np.array([[pass_seconds(own, start, 10) for own in forms] for _ in range(3)])
            assert np.ptp(runs[:, :, 1]) < 0.01
            dask, threads = 1e3 * np.median(runs[:, :, 0], 0)
            row(f"{len(x):,}", count, f"{dask:.0f}", f"{threads:.0f}", f"{dask / threads:.2f}×")
        # With next to no rows, what is left is the scheduler's work and the messages.
        for count in CORES, 200:
            seconds = pass_seconds(spread(x[:2000], count), start, 6)[0]
            row("2,000", count, f"{1e3 * seconds:.0f}", "", "")


def spark_table(x, python):
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(x).add_prefix("x").to_parquet(path := Path(folder, "x.parquet"))
        command = [python, __file__, "--as-spark", str(path)]
        local = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
        found = json.loads(subprocess.check_output(command, cwd=folder, env=local).splitlines()[-1])
    start = found["params"]
    assert np.isclose(pass_seconds(x, start, 0)[1], found["value"], rtol=1e-4)
    ours = pass_seconds(x, start)[0]
    print()
    header("rows", "Spark MLlib, ms a pass", "emstep, ms a pass", "ratio")
    row(
        f"{len(x):,}",
        f"{1e3 * found['seconds']:.0f}",
        f"{1e3 * ours:.1f}",
        f"{found['seconds'] / ours:.0f}×",
    )


def as_spark(path):
    """Time fits of 2 and of 8 steps to cached rows. The difference leaves out the set-up."""
    from pyspark.ml.clustering import GaussianMixture
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    settings = {"driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1"}
    settings |= {"ui.enabled": "false", "ui.showConsoleProgress": "false", "driver.memory": "4g"}
    builder = SparkSession.builder.master(f"local[{CORES}]")
    for key, value in settings.items():
        builder = builder.config(f"spark.{key}", value)
    with builder.getOrCreate() as spark:
        frame = spark.read.parquet(path).repartition(CORES)
        frame = VectorAssembler(inputCols=frame.columns, outputCol="features").transform(frame)
        frame = frame.select("features").cache()

        def fit(steps):
            return timed(lambda: GaussianMixture(k=K, tol=0, maxIter=steps, seed=1).fit(frame))

        # Spark reports the log-likelihood from before its last step.
        fit(3)
        (short, model), (long, _), (_, later) = fit(2), fit(8), fit(3)
        params = {
            "weights": list(model.weights),
            "gaussian.mean": [own.mean.toArray().tolist() for own in model.gaussians],
            "gaussian.covariance": [own.cov.toArray().tolist() for own in model.gaussians],
        }
        value = later.summary.logLikelihood
        print(json.dumps({"seconds": (long - short) / 6, "params": params, "value": value}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("rows", nargs="?", type=float, default=1e7)
    parser.add_argument("--spark-python", default=sys.executable)
    parser.add_argument("--as-spark", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.as_spark:
        as_spark(given.as_spark)
    else:
        x, means = clusters(int(given.rows), COLUMNS, K, 2)
        start = {"weights": [1 / K] * K, "gaussian.covariance": [np.eye(COLUMNS)] * K}
        dask_table(x, start | {"gaussian.mean": means})
        if subprocess.run(
            [given.spark_python, "-c", "import pyspark"], capture_output=True
        ).returncode:
            print("\nSpark is left out: that Python has no pyspark.")
        else:
            spark_table(x[:SPARK_ROWS], given.spark_python)
