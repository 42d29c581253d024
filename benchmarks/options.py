"""What a pass costs with empty cells, under each covariance structure, and at ten times the rows.

Also prediction beside scikit-learn.
"""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
from common import clusters, header, row, timed
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import emstep
from emstep.families.normal.structures import CODES

STEPS = 20


def plain(means, covariance="full", steps=STEPS):
    k, d = means.shape
    start = {"weights": 1 / k, "gaussian.mean": means, "gaussian.covariance": np.eye(d)}
    options = {"accelerate": False, "tol": 0, "max_iter": steps}
    return emstep.GaussianMixture(k, covariance_type=covariance, start=start, **options)


def pass_seconds(data, means, covariance="full"):
    """Time a step, with its M-step and its check, as the difference between two fits."""
    long, short = (timed(lambda: plain(means, covariance, n).fit(data), 5)[0] for n in (STEPS, 0))
    return (long - short) / STEPS


warnings.simplefilter("ignore")
header(
    "rows, columns, k",
    "complete pass (ms)",
    "10% empty",
    "10% empty, diagonal",
    "slowest structure",
)
for n, d, k in (100_000, 10, 3), (100_000, 10, 8), (200_000, 3, 4), (30_000, 30, 5):
    data, means = clusters(n, d, k, spacing=4)
    holed = np.where(np.random.default_rng(0).random(data.shape) < 0.1, np.nan, data)
    times = {code: pass_seconds(data, means, code) for code in CODES}
    gaps = [f"{pass_seconds(holed, means, code) / times[code]:.1f}×" for code in ("VVV", "VVI")]
    full = times.pop("VVV")
    slowest = max(times, key=times.get)
    row(f"{n:,}, {d}, {k}", f"{1e3 * full:.2f}", *gaps, f"{slowest} {times[slowest] / full:.2f}×")

print()
header(
    "rows (8 columns, k = 8)", "array (s)", "pandas table (s)", "peak memory beyond the data (MB)"
)
for n in 500_000, 5_000_000:
    data, means = clusters(n, 8, 8, spacing=4)
    seconds = [timed(lambda: plain(means).fit(X), 2)[0] for X in (data, pd.DataFrame(data))]
    tracemalloc.start()
    plain(means, steps=2).fit(data)
    row(f"{n:,}", *(f"{s:.2f}" for s in seconds), f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f}")
    tracemalloc.stop()

print()
METHODS = "predict", "predict_proba", "score_samples"
header("rows, columns, k", *(f"{name}, against scikit-learn" for name in METHODS))
for n, d, k in (1, 8, 8), (1_000_000, 2, 3), (1_000_000, 8, 8), (100_000, 40, 4):
    data, means = clusters(max(n, 5000), d, k, spacing=4)
    ours, theirs = (
        plain(means).fit(data[:5000]),
        GaussianMixture(k, means_init=means).fit(data[:5000]),
    )
    ratios, repeats = [], 200 if n == 1 else 3
    for name in METHODS:
        others = []
        for threads in 1, None:
            with threadpool_limits(threads):
                others.append(timed(lambda: getattr(theirs, name)(data[:n]), repeats)[0])
        ratios.append(min(others) / timed(lambda: getattr(ours, name)(data[:n]), repeats)[0])
    row(f"{n:,}, {d}, {k}", *(f"{ratio:.1f}×" for ratio in ratios))
