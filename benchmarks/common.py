"""Timing and tables for the benchmarks."""

import time
from statistics import geometric_mean

import numpy as np


def timed(job, repeats=1):
    """Return the least seconds that `job` took, and its result."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - began)
    return min(seconds), result


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def conclude(ratios):
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}×, least {min(ratios):.1f}×.\n")


def clusters(n, d, k, spacing, seed=0):
    """Draw from k normals whose means lie about `spacing` standard deviations apart."""
    rng = np.random.default_rng(seed)
    if d == 1:
        means = spacing * np.arange(k)[:, None]
    else:
        means = rng.normal(size=(k, d)) * spacing * k ** (1 / d) / np.sqrt(4 * d)
    components = rng.choice(k, n, p=rng.dirichlet(np.full(k, 8)))
    spreads = rng.uniform(0.8, 1.25, (k, d))
    return means[components] + rng.normal(size=(n, d)) * spreads[components], means
