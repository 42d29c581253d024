"""Latent classes against StepMix, and the size of the bootstrap test, on simulated data.

Run: python benchmarks/latent_class.py (needs stepmix)
     python benchmarks/latent_class.py 1000 (the size of the test on that many data sets; minutes)
"""

import contextlib
import io
import sys
import warnings

import numpy as np
import pandas as pd
from common import header, row, timed
from joblib import Parallel, delayed
from scipy.stats import binomtest

from emstep import Bernoulli, Categorical, Mixture

N_BOOT = 19  # With the data itself that makes 20, so that p can be exactly 0.05.


def answers(n, d, k, categories=2, seed=0):
    """Draw items whose usual answer, given with chance 0.8, depends on the class."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(k, size=n)
    usual = ((np.arange(d) % k == np.arange(k)[:, None]) + np.arange(d)) % categories
    shift = (rng.random((n, d)) > 0.8) * rng.integers(1, categories, (n, d))
    return (usual[classes] + shift) % categories, classes


def stepmix(k, measurement="binary", **options):
    from stepmix import StepMix

    return StepMix(k, measurement=measurement, progress_bar=0, random_state=0, **options)


def pass_seconds(X, family, k=4):
    def run(steps):
        model = Mixture(k, family, n_init=1, accelerate=False, tol=0, max_iter=steps)
        return timed(lambda: model.fit(X), 3)[0]

    return (run(201) - run(1)) / 200


def passes():
    header("100,000 rows, 20 items, k = 4", "pass, ms", "StepMix", "ratio")
    for family, categories in (Bernoulli(), 2), (Categorical(), 2), (Categorical(), 4):
        X = answers(100_000, 20, 4, categories)[0]
        # StepMix is spared the encoding of categories, which it would repeat in every step.
        encoded, options = X.astype(float), {}
        if categories > 2:
            encoded = np.eye(categories)[X].reshape(len(X), -1)
            counts = {"max_n_outcomes": categories, "total_outcomes": encoded.shape[1]}
            options = {"measurement_params": {"integer_codes": False, **counts}}
        peer = stepmix(4, "binary" if categories == 2 else "categorical", max_iter=2, **options)
        peer.fit(encoded)

        def step(peer=peer, encoded=encoded):
            value, log_resp = peer._e_step(encoded)
            peer._m_step(encoded, np.exp(log_resp))
            return value * len(encoded)

        p = peer.get_parameters()["measurement"]["pis"].reshape(4, 20, -1)
        p = np.concatenate([1 - p, p], 2) if p.shape[2] < 2 and family.name != "bernoulli" else p
        start = {"weights": peer.weights_, f"{family.name}.p": p}
        once = Mixture(4, family, start=start, accelerate=False, max_iter=1).fit(X)
        step()
        assert np.isclose(once.log_likelihood_, step(), rtol=1e-8)
        ours, theirs = pass_seconds(X, family), timed(step, 5)[0]
        name = f"{type(family).__name__}, {categories} categories"
        row(name, f"{1e3 * ours:.2f}", f"{1e3 * theirs:.1f}", f"{theirs / ours:.0f}×")


def repeats():
    header("the same 1,024 patterns in", "pass, ms", "default fit, s", "passes")
    patterns = np.arange(1024)[:, None] >> np.arange(10) & 1
    for n in 10_000, 100_000, 1_000_000:
        X = np.vstack([patterns, answers(n - 1024, 10, 4)[0]]).astype(np.float64)
        model = Mixture(4, Bernoulli())
        seconds = timed(lambda X=X, model=model: model.fit(X), 2)[0]
        rows = model._observations(X).without_repeats()
        one = timed(lambda m=model, rows=rows: m._model.e_step(m._outcome.params, rows), 200)[0]
        row(f"{n:,} rows", f"{1e3 * one:.3f}", f"{seconds:.3f}", f"{model.n_passes_:.0f}")


def peer_test(X, k, n_init):
    from stepmix.bootstrap import blrt

    small, large = stepmix(k, n_init=n_init), stepmix(k + 1, n_init=n_init)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        p_value = blrt(small, large, X, n_repetitions=N_BOOT)
    return 2 * len(X) * (large.score(X) - small.score(X)), p_value


def bootstrap_tests():
    names = "seconds", "StepMix", "ratio", "2ΔL", "StepMix", "p", "StepMix"
    header(f"bootstrap test, {N_BOOT} replicates", "starts, ours and StepMix's", *names)
    for k in 2, 3:
        X = answers(1000, 9, 3)[0].astype(float)
        peers = {n: timed(lambda n=n, X=X, k=k: peer_test(X, k, n)) for n in (1, 3)}
        for n_init, n_peer in (1, 1), (3, 3), ("auto", 1), ("auto", 3):
            model = Mixture(k, Bernoulli(), n_init=n_init)
            ours, test = timed(
                lambda m=model, X=X: m.fit(X).likelihood_ratio_test(n_boot=N_BOOT), 2
            )
            theirs, (statistic, p_value) = peers[n_peer]
            assert n_init != "auto" or test.statistic > statistic - 0.01
            row(
                f"1,000 rows of 3 classes, {k} against {k + 1}",
                f"{n_init}, {n_peer}",
                *(f"{ours:.2f}", f"{theirs:.1f}", f"{theirs / ours:.0f}×"),
                *(f"{value:.2f}" for value in (test.statistic, statistic, test.p_value, p_value)),
            )


def three_steps():
    header("three-step estimates, 2,000 rows", "largest difference from StepMix's")
    X, classes = answers(2000, 6, 3)
    rng = np.random.default_rng(1)
    extra = pd.DataFrame(
        {"z": rng.normal(0.5 * classes), "yes": rng.random(2000) < 0.3 + classes / 5}
    )
    model = Mixture(3, Bernoulli(), tol=1e-9).fit(X)
    names = {"beta": "log odds", "means": "means", "pis": "probabilities"}
    cases = [
        ("covariate", {"covariates": "z"}, "z", "beta"),
        ("gaussian_diag", {"outcomes": "z"}, "z", "means"),
        ("binary", {"outcomes": "yes"}, "yes", "pis"),
    ]
    for structural, what, column, key in cases:
        for method, assignment in ("ml", "modal"), ("bch", "modal"), ("bch", "soft"):
            options = {"correction": method.upper(), "assignment": assignment, "abs_tol": 1e-14}
            if structural == "covariate":
                options["structural_params"] = {"max_iter": 20, "tol": 1e-8}
            peer = stepmix(3, n_steps=3, structural=structural, max_iter=5000, **options)
            peer.fit(X, extra[[column]].to_numpy(float))
            order = (model.predict_proba(X).T @ peer.predict_proba_class(X)).argmax(1)
            theirs = peer.get_parameters()["structural"][key][order]
            theirs -= theirs[0] * (structural == "covariate")
            own = "modal" if assignment == "modal" else "proportional"
            table = model.three_step(**what, method=method, assignment=own, extra=extra).estimates
            ours = table.query("parameter != 'variance' and column != 'yes=False'")["estimate"]
            gap = abs(ours.to_numpy() - theirs.ravel()).max()
            assert gap < 1e-3, (structural, method, assignment, gap)
            row(f"{names[key]}, {method.upper()}, {own}", f"{gap:.0e}")


def null_p_value(seed):
    model = Mixture(2, Bernoulli(), random_state=seed, n_jobs=1)
    X = answers(300, 6, 2, seed=seed + 1_000_000)[0]
    return model.fit(X).likelihood_ratio_test(n_boot=N_BOOT).p_value


def size(count):
    header(f"2 classes against 3, {count:,} data sets of 2", "rejected", "95% interval")
    p_values = np.array(Parallel(-1)(map(delayed(null_p_value), range(count))))
    for level in 0.05, 0.1, 0.25, 0.5:
        rejected = int((p_values <= level).sum())
        low, high = binomtest(rejected, count).proportion_ci()
        row(f"level {level:.0%}", f"{rejected / count:.1%}", f"{low:.1%} to {high:.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The timed runs stop at max_iter on purpose.
    if sys.argv[1:]:
        size(int(sys.argv[1]))
    else:
        for table in passes, repeats, bootstrap_tests, three_steps:
            table()
            print()
