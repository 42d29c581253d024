"""Factor analysis.

scikit-learn runs at the loosest tolerance that comes within 0.002 of our likelihood, unless the row
says otherwise, and with each of its solvers, except where the randomized one is far the slower.
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.decomposition import FactorAnalysis as Peer

from emstep import FactorAnalysis
from jobs import Job


def simulate(n, d, q):
    """Each column loads mainly on one factor, as in a questionnaire."""
    rng = np.random.default_rng(0)
    loadings = rng.uniform(0.5, 0.8, (d, 1)) * (np.arange(d)[:, None] % q == np.arange(q))
    loadings += rng.normal(0, 0.1, (d, q))
    noise = rng.normal(size=(n, d)) * rng.uniform(0.5, 0.9, d)
    return rng.normal(size=(n, q)) @ loadings.T + noise


def size(n, d, q):
    return f"{n:,} × {d:,}, {q} factor{'s' * (q > 1)}"


def matching_tolerance(X, q):
    target = FactorAnalysis(q).fit(X).log_likelihood_ - 2e-3
    path = np.array(Peer(q, tol=1e-4, svd_method="lapack").fit(X).loglike_)
    enough = max(np.argmax(path >= target) if path[-1] >= target else len(path) - 1, 1)
    return 1.01 * max(path[enough] - path[enough - 1], 1e-6)


def no_worse(ours, peer):
    gain = ours.log_likelihood_ - peer.loglike_[-1]
    assert gain > -1e-3, gain
    return f"{max(gain, 0):.3f} lower"


def fit_job(n, d, q, solvers=("lapack", "randomized"), *, is_matched=True, grows=False):
    X = simulate(n, d, q)
    options = {"tol": matching_tolerance(X, q)} if is_matched else {}
    peers = {
        f"scikit-learn, {solver}": partial(Peer(q, svd_method=solver, **options).fit, X)
        for solver in solvers
    }
    name = "default fit" if is_matched else "default fit, peer's tolerance"
    grown = (lambda: partial(FactorAnalysis(q).fit, np.tile(X, (10, 1)))) if grows else None
    ours = partial(FactorAnalysis(q).fit, X)
    return Job(name, size(n, d, q), ours, peers, check=no_worse, larger=grown)


def choice_job(n, d, q, sizes):
    X = simulate(n, d, q)

    def bic(peer):
        k = peer.n_components
        return (d * (k + 2) - k * (k - 1) / 2) * np.log(n) - 2 * peer.loglike_[-1]

    def theirs():
        return min((Peer(k, svd_method="lapack").fit(X) for k in sizes), key=bic)

    name, ours = f"choose {sizes[0]} to {sizes[-1]} factors", partial(FactorAnalysis(sizes).fit, X)
    return Job(name, size(n, d, q), ours, {"scikit-learn, its tolerance": theirs}, check=no_worse)


def use_job(method, model, X):
    peer, params = Peer(model.n_factors_), model.params_
    peer.mean_, peer.components_ = params["mean"], params["loadings"].T
    peer.noise_variance_, peer.n_features_in_ = params["uniqueness"], X.shape[1]
    peers = {"scikit-learn": partial(getattr(peer, method), X)}
    ours, check = partial(getattr(model, method), X), partial(np.testing.assert_allclose, atol=1e-9)
    return Job(method, size(*X.shape, model.n_factors_), ours, peers, check=check)


def jobs():
    yield fit_job(100, 6, 1)
    yield fit_job(300, 9, 3)
    yield fit_job(300, 9, 3, is_matched=False)
    yield fit_job(10_000, 25, 5)
    yield fit_job(2000, 300, 10)
    yield fit_job(100, 2000, 5)
    yield fit_job(1_000_000, 6, 1, ["lapack"], is_matched=False, grows=True)
    for shape in (100, 6, 1), (100, 2000, 5):
        X, model = simulate(*shape), FactorAnalysis(shape[2], n_init=1, max_iter=0)
        whole = "the default fit", partial(FactorAnalysis(shape[2]).fit, X)
        yield Job("one start, no steps", size(*shape), partial(model.fit, X), baseline=whole)
    yield choice_job(2000, 25, 5, range(1, 9))

    X = simulate(1_000_000, 20, 4)
    model = FactorAnalysis(4).fit(X)
    yield use_job("transform", model, X[:1])
    yield use_job("transform", model, X)
    yield use_job("score_samples", model, X[:1])
    yield use_job("score_samples", model, X)
    draws = "NumPy's normal draws", partial(np.random.default_rng(0).standard_normal, (10**6, 24))
    yield Job("sample", size(*X.shape, 4), partial(model.sample, len(X)), baseline=draws)
    fit, table = FactorAnalysis(4).fit, pd.DataFrame(X)
    on_array = "an array", partial(fit, X)
    yield Job("default fit, pandas", size(*X.shape, 4), partial(fit, table), baseline=on_array)

    X = X[:100_000]
    gaps = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    for name, work in ("default fit", fit), ("impute", model.impute):
        complete = "no empty cells", partial(work, X)
        yield Job(name, f"{size(*X.shape, 4)}, 10% empty", partial(work, gaps), baseline=complete)
