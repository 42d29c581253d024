"""Gaussian mixtures: steps, prediction, sampling and imputation."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars
from common import clusters
from sklearn.mixture import GaussianMixture
from stepmix.stepmix import StepMix

import emstep
from jobs import Job

SIZES = [(100, 4, 3), (10_000, 4, 3), (1_000_000, 4, 3), (5_000, 300, 3), (20_000, 3, 500)]
OURS = partial(emstep.GaussianMixture, accelerate=False)
THEIRS = partial(GaussianMixture, reg_covar=0, init_params="random_from_data")


def stepper(kind, means, steps, covariance="full"):
    k, d = means.shape
    unit = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "diag": np.ones((k, d))}
    start = {"weights_init": np.full(k, 1 / k), "means_init": means + 0.1}
    start["precisions_init"] = unit.get(covariance, np.ones(k))
    return kind(k, covariance_type=covariance, tol=0, max_iter=steps, **start)


def same_means(ours, theirs):
    np.testing.assert_allclose(ours.means_, theirs.means_, atol=1e-3)


def same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


def size(n, d, k):
    return f"{n:,} × {d}, k = {k}"


def with_gaps(data, share):
    return np.where(np.random.default_rng(1).random(data.shape) < share, np.nan, data)


def steps_job(n, d, k, covariance, steps):
    def ours(n):
        data, means = clusters(n, d, k, 6)
        return partial(stepper(OURS, means, steps, covariance).fit, data)

    data, means = clusters(n, d, k, 6)
    peers = {"scikit-learn": partial(stepper(THEIRS, means, steps, covariance).fit, data)}
    name, larger = f"{steps} steps, {covariance}", partial(ours, 10 * n)
    return Job(name, size(n, d, k), ours(n), peers, check=same_means, larger=larger)


def uses(n, d, k):
    """Each method of a fitted model. A million rows get the model of 10,000."""
    data, means = clusters(n, d, k, 6)
    ours, theirs = (stepper(kind, means, 1).fit(data[:20_000]) for kind in (OURS, THEIRS))
    for method in ["predict", "predict_proba", "score_samples"][: 3 if n == 10**6 else 1]:
        own, peer = getattr(ours, method), getattr(theirs, method)
        larger = (lambda: partial(own, np.tile(data, (10, 1)))) if n == 10**6 else None
        peers = {"scikit-learn": partial(peer, data)}
        yield Job(method, size(n, d, k), partial(own, data), peers, check=same, larger=larger)
    if n < 10**6 and n != 100:
        peers = {"scikit-learn": partial(theirs.predict, data[:1])}
        yield Job("predict", size(1, d, k), partial(ours.predict, data[:1]), peers, check=same)

    def same_law(own, peer):
        assert own[0].shape == peer[0].shape
        assert (abs(own[0].mean(0) - peer[0].mean(0)) < 8 * peer[0].std(0) / n**0.5).all()

    peers = {"scikit-learn": partial(theirs.sample, n)}
    larger = (lambda: partial(ours.sample, 10 * n)) if n == 10**6 else None
    yield Job("sample", size(n, d, k), partial(ours.sample, n), peers, None, same_law, larger)


def structures(n, d, k):
    """The dearest of mclust's structures, whose M-steps turn axes."""
    data, means = clusters(n, d, k, 6)
    full = "full covariances", partial(stepper(OURS, means, 20).fit, data)
    for code in "VEV", "EVE":
        model = stepper(OURS, means, 20).set_params(covariance_type=code)
        yield Job(f"20 steps, {code}", size(n, d, k), partial(model.fit, data), baseline=full)


def gaps(n, d, k, share):
    data, means = clusters(n, d, k, 6)
    data = with_gaps(data, share)
    patterns = len(np.unique(np.packbits(np.isnan(data[:100_000]), 1), axis=0))
    label, model = f"{size(n, d, k)}, {patterns:,} patterns", stepper(OURS, means, 5)
    whole = "no empty cell", partial(stepper(OURS, means, 5).fit, clusters(n, d, k, 6)[0])
    yield Job(f"5 steps, {share:.0%} empty", label, partial(model.fit, data), baseline=whole)
    model.fit(data[:20_000])
    larger = (lambda: partial(model.impute, np.tile(data, (10, 1)))) if n == 100_000 else None
    predict = "predict_proba", partial(model.predict_proba, data)
    yield Job("impute", label, partial(model.impute, data), baseline=predict, larger=larger)
    if n == 100_000:  # StepMix takes empty cells only with diagonal covariances.
        options = {"measurement": "gaussian_diag_nan", "progress_bar": 0, "random_state": 0}
        peer = StepMix(k, max_iter=5, abs_tol=0, rel_tol=0, **options)
        own = partial(stepper(OURS, means, 5, "diag").fit, data)
        yield Job("5 steps, diag", label, own, {"StepMix": partial(peer.fit, data)})


def interfaces(folder):
    data, means = clusters(*(shape := (1_000_000, 8, 6)), 6)
    frame = pd.DataFrame({f"x{a}": column.copy() for a, column in enumerate(data.T)})
    frame.to_parquet(path := Path(folder, "rows.parquet"))
    forms = {
        "column order": np.asfortranarray(data),
        "float32": data.astype(np.float32),
        "pandas": frame,
        "Polars": polars.from_pandas(frame),
        "Parquet": path,
    }
    for name, form in forms.items():
        own, plain = stepper(OURS, means, 20), stepper(OURS, means, 20)
        read = partial(pd.read_parquet, path) if name == "Parquet" else lambda: None
        words = "pandas.read_parquet, then an array" if name == "Parquet" else "an array"
        for job, method in ("20 steps", "fit"), ("predict", "predict"):
            baseline = words, lambda: (read(), getattr(plain, method)(data))[1]
            check = same_means if method == "fit" else lambda a, b: same((a != b).mean() < 1e-4, 1)
            work = partial(getattr(own, method), form)
            yield Job(f"{job}, {name}", size(*shape), work, baseline=baseline, check=check)
            own.fit(form), plain.fit(data)


def jobs():
    for n, d, k in SIZES:
        yield steps_job(n, d, k, "full", 20 if n * d * k < 10**6 else 5)
    for covariance in "tied", "diag", "spherical":
        yield steps_job(20_000, 300, 8, covariance, 5)
    yield from structures(30_000, 30, 5)
    for shape in SIZES:
        yield from uses(*shape)
    yield from uses(100_000, 40, 4)
    for shape in (100, 4, 3, 0.1), (100_000, 20, 4, 0.2), (10**6, 4, 3, 0.1), (3000, 300, 3, 0.1):
        yield from gaps(*shape)
    with tempfile.TemporaryDirectory() as folder:
        yield from interfaces(folder)
