"""How often the default fit reaches the best optimum known, on simulated problems of many kinds.

`reach.py [KIND...] [--seeds 0 1] [--record]`. The best values, as -BIC / 2, are in reach.json. They
are the highest that any version or seed has reached, and `--record` adds this run's to them.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import clusters, header, row

from emstep import (
    Bernoulli,
    Categorical,
    Gaussian,
    GaussianMixture,
    HiddenMarkov,
    Mixture,
    Poisson,
    Regression,
    Weibull,
)

BEST = Path(__file__).with_suffix(".json")
SHAPES = (100, 2, 3), (400, 3, 4), (1000, 1, 3), (600, 5, 3), (2000, 2, 6), (60, 2, 2), (200, 4, 5)


def ellipsoids(n, d, k, spacing, seed):
    """Draw clusters of unequal sizes, each stretched and turned in its own way."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(k, d)) * spacing * k ** (1 / d) / np.sqrt(4 * d)
    roots = np.linalg.qr(rng.normal(size=(k, d, d)))[0] * rng.lognormal(0, 0.5, (k, 1, d))
    z = rng.choice(k, n, p=rng.dirichlet(np.full(k, 3)))
    return means[z] + np.einsum("nab,nb->na", roots[z], rng.normal(size=(n, d)))


def normals(seed, spacing, shapes=SHAPES):
    n, d, k = shapes[seed % len(shapes)]
    is_round = seed // len(shapes) % 2
    shape = n, d, k, spacing, seed
    return clusters(*shape)[0] if is_round else ellipsoids(*shape), k


def answers(seed, n, d, k):
    rng = np.random.default_rng(seed)
    return 1.0 * (rng.random((n, d)) < rng.random((k, d))[rng.integers(k, size=n)])


def apart(seed):
    data, k = normals(seed, (8, 12, 20)[seed % 3])
    return data, GaussianMixture(k, covariance_type="diag" if seed % 5 == 4 else "full")


def wrong_k(seed):
    data, k = normals(seed + 1000, (8, 14)[seed % 2])
    return data, GaussianMixture(max(k + (-1, 1, -2)[seed % 3], 2))


def overlapping(seed):
    data, k = normals(seed + 2000, 3 + seed % 3)
    return data, GaussianMixture(k, covariance_type=("full", "full", "diag", "tied")[seed % 4])


def not_normal(seed):
    """The clusters are bent, skewed or heavy-tailed, as real ones are."""
    rng, (n, d, k) = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    noise = rng.normal(size=(n, d))
    match seed % 4:
        case 0:
            noise[:, -1] += noise[:, 0] ** 2 / 2
        case 1:
            noise = np.exp(noise / 2) * 1.5
        case 2:
            noise /= np.sqrt(rng.chisquare(4, (n, 1)) / 4)
        case _:
            noise = rng.uniform(-2, 2, (n, d))
    means = clusters(1, d, k, (5, 7, 10)[seed % 3], seed)[1]
    z = rng.choice(k, n, p=rng.dirichlet(np.full(k, 3)))
    return means[z] + noise * rng.lognormal(0, 0.3, (k, d))[z], GaussianMixture(k)


def larger(seed):
    shapes = (10_000, 3, 6), (3000, 10, 4), (5000, 2, 12), (40_000, 2, 4), (4000, 6, 8)
    data, k = normals(seed + 3000, (4, 7, 12)[seed % 3], shapes)
    return data, GaussianMixture(k)


def wide_or_many(seed):
    n, d, k = ((3000, 100, 5), (4000, 8, 60), (1500, 40, 3), (6000, 3, 100))[seed % 4]
    data = clusters(n, d, k, (9, 14, 20)[seed % 3], seed)[0]
    return data, GaussianMixture(k, covariance_type="full" if d == 40 else "diag")


def few_rows(seed):
    rng, (d, *sizes) = np.random.default_rng(seed), ((10, 45, 15), (6, 30, 10, 9))[seed % 2]
    means = np.linalg.qr(rng.normal(size=(d, d)))[0][: len(sizes)] * (6 + seed % 3)
    return rng.normal(np.repeat(means, sizes, 0)), GaussianMixture(len(sizes))


def tight_inside(seed):
    rng, n, d = np.random.default_rng(seed), (10_000, 30_000, 100_000)[seed % 3], 2 + seed % 2
    data = clusters(n, d, 2, 8, seed)[0]
    data[: n // 1000] = data[-1] + rng.normal(0, 0.02, (n // 1000, d))
    return rng.permutation(data), GaussianMixture(3)


def classes(seed):
    shapes = (100, 10, 3), (900, 9, 4), (3000, 20, 3), (500, 30, 5), (2000, 60, 4), (300, 6, 2)
    n, d, k = shapes[seed % 6]
    return answers(seed, n, d, k), Mixture(k + (seed % 5 == 4), Bernoulli())


def others(seed):
    rng, n, k = np.random.default_rng(seed), (150, 400)[seed % 2], 2 + seed // 10 % 2
    z, (x, w), lines = rng.integers(k, size=n), rng.normal(size=(2, n)), rng.normal(0, 1.5, (k, 2))
    height, frame = lines[z, 0] + lines[z, 1] * x, pd.DataFrame({"x": x, "w": w})
    match seed % 5:
        case 0:
            y, family = rng.normal(height, 0.5), Regression("y ~ x")
        case 1:
            y = rng.binomial(6, 1 / (1 + np.exp(-height)))
            family = Regression("y ~ x", family="binomial", trials=6)
        case 2:
            y = rng.weibull(rng.uniform(0.8, 4, k)[z]) * np.exp(lines[z, 0] / 2)
            family = Weibull("y")
        case 3:
            y, family = rng.poisson(np.exp(1 + lines[z, 0])), Poisson("y")
        case _:
            y = rng.poisson(np.exp(1 + height / 3))
            family = Regression("y ~ x + w", family="poisson")
    return frame.assign(y=y), Mixture(k, [family])


def logistic(seed):
    rng, n = np.random.default_rng(seed), (150, 400)[seed % 2]
    z, (x, w), lines = rng.integers(2, size=n), rng.normal(size=(2, n)), rng.normal(0, 1.5, (2, 2))
    y = rng.binomial(1, 1 / (1 + np.exp(-lines[z, 0] - lines[z, 1] * x)))
    family = Regression("y ~ x + w", family="binomial")
    return pd.DataFrame({"x": x, "w": w, "y": y}), Mixture(2, [family])


def chains(seed):
    """Sticky, cyclic, bursting and forking chains. Except in the first, states share emissions."""
    rng, k, n = np.random.default_rng(seed), 3 + seed % 5, 1500
    stay, onward = np.eye(k), np.roll(np.eye(k), 1, 1)
    bursts, forks = onward + 30 * np.diag(stay[0]), onward + stay[rng.integers(k, size=k)]
    odds = 0.02 / k + (stay, onward, bursts, forks)[seed % 4]
    states = [0]
    for costs in rng.exponential(size=(n - 1, k)):
        states.append((costs / odds[states[-1]]).argmin())
    levels = (rng.permutation(k) % (3 if seed % 4 else k))[states, None]
    match seed % 3:
        case 0:
            data, family = rng.normal(2 * levels), Gaussian()
        case 1:
            data, family = rng.poisson((1 + levels) ** 2), Poisson()
        case _:
            data, family = levels + rng.binomial(2, 0.3, (n, 1)), Categorical()
    return data, HiddenMarkov(k, family)


def choose_k(seed):
    return normals(seed + 4000, (4, 5, 7, 12)[seed % 4])[0], GaussianMixture(range(1, 10))


def choose_awkward(seed):
    """Stripes, rings of one centre, rare clusters, and clusters that are not normal."""
    rng, n, k = np.random.default_rng(seed), (600, 3000)[seed // 4 % 2], 2 + seed // 8 % 3
    z, data = rng.integers(k, size=(n, 1)), rng.normal(size=(n, 2))
    match seed % 4:
        case 0:
            data = (data * [12, 0.5] + z * [0, 3]) @ rng.normal(size=(2, 2))
        case 1:
            data = data * 3.0**z + [150, 0] * rng.integers(1 + seed // 12, size=(n, 1))
        case 2:
            data += z * [8, 0]
            data[:12] = data[:12] % 1 + [3, 5]
        case _:
            data = not_normal(seed + seed // 4)[0]
    return data, GaussianMixture(range(1, 10))


def choose_classes(seed):
    return answers(seed, 900, 9 + 3 * (seed % 2), 3 + seed % 3), Mixture(range(1, 8), Bernoulli())


def choose_structure(seed):
    data = normals(seed + 5000, (5, 7, 12)[seed % 3], [(100, 2, 3), (300, 3, 3), (200, 4, 4)])[0]
    return data, GaussianMixture(range(1, 10), covariance_type="auto")


COUNTS = {apart: 84, wrong_k: 42, overlapping: 56, not_normal: 42, larger: 20, wide_or_many: 12}
COUNTS |= {few_rows: 24, tight_inside: 12, classes: 30, others: 30, logistic: 6, chains: 48}
COUNTS |= {choose_k: 56, choose_awkward: 24, choose_classes: 12, choose_structure: 18}


def score(data, model, seed):
    """A degenerate fit ranks below every sound one."""
    model.set_params(random_state=seed, n_jobs=1).fit(data)
    return round(-model.bic_ / 2 - 1e4 * (model.status_ == "degenerate"), 4), model.n_passes_


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--record", action="store_true")
    asked, known = parser.parse_args(), json.loads(BEST.read_text())
    warnings.simplefilter("ignore")
    header("problems", "fits", "short by 0.01", "short by 1", "passes a fit", "ms a fit")
    for kind, count in COUNTS.items():
        if asked.kinds and kind.__name__ not in asked.kinds:
            continue
        score(*kind(0), 0)  # It may compile.
        began = time.process_time()
        fits = [[score(*kind(number), seed) for number in range(count)] for seed in asked.seeds]
        seconds, (values, passes) = time.process_time() - began, np.moveaxis(fits, 2, 0)
        best = np.fmax(values.max(0), known.get(kind.__name__, np.nan))
        known[kind.__name__], short = best.tolist(), best - values
        costs = f"{passes.mean():,.0f}", f"{1e3 * seconds / short.size:,.0f}"
        row(
            kind.__name__.replace("_", " "),
            short.size,
            sum(short.flat > 0.01),
            sum(short.flat > 1),
            *costs,
        )
    if asked.record:
        BEST.write_text(json.dumps(known) + "\n")


if __name__ == "__main__":
    main()
