"""Time FactorAnalysis against scikit-learn's on simulated tables.

The peer gets its quicker solver and thread count. It runs at its default tolerance, and then at
the loosest that reaches the same likelihood.

Run: python benchmarks/factors.py
"""

import timeit
import warnings
from typing import Any

import numpy as np
from sklearn.decomposition import FactorAnalysis as Peer
from threadpoolctl import threadpool_limits

from emstep import FactorAnalysis

SHAPES = [
    (300, 9, 3),
    (2_000, 25, 5),
    (50_000, 50, 5),
    (300_000, 10, 2),
    (2_000, 200, 10),
    (100, 2_000, 5),
]


def simulate(n: int, d: int, q: int) -> np.ndarray:
    """Each column loads mainly on one factor, as in a questionnaire."""
    rng = np.random.default_rng(0)
    loadings = rng.uniform(0.5, 0.8, (d, 1)) * (np.arange(d)[:, None] % q == np.arange(q))
    loadings += rng.normal(0, 0.1, (d, q))
    noise = rng.normal(size=(n, d)) * rng.uniform(0.5, 0.9, d)
    return rng.normal(size=(n, q)) @ loadings.T + noise


def seconds(model: Any, X: np.ndarray, threads: int | None = None) -> float:
    with threadpool_limits(threads):
        first = timeit.timeit(lambda: model.fit(X), number=1)
        repeats = min(int(0.5 / first), 30)
        return min([first, *timeit.repeat(lambda: model.fit(X), number=1, repeat=repeats)])


def compare(X: np.ndarray, q: int) -> str:
    model = FactorAnalysis(q)
    peers = [Peer(q, svd_method=method) for method in ("lapack", "randomized")]
    ours, times = seconds(model, X), [seconds(peer, X, 1) for peer in peers]
    peer = peers[np.argmin(times)]
    theirs, threads = min((min(times), 1), (seconds(peer, X), None), key=lambda run: run[0])
    gain = model.log_likelihood_ - peer.loglike_[-1]
    assert gain > -1e-3, gain
    assert np.allclose(model.params_["uniqueness"], peer.noise_variance_, atol=0.05)
    matched = theirs
    while model.log_likelihood_ - peer.loglike_[-1] > 2e-3 and peer.tol > 1e-8:
        matched = seconds(peer.set_params(tol=peer.tol / 4), X, threads)
    return (
        f"{1e3 * ours:.1f} | {1e3 * theirs:.1f} | {theirs / ours:.1f}× | {gain:+.3f} | "
        f"{1e3 * matched:.1f} | {matched / ours:.1f}×"
    )


def main() -> None:
    warnings.simplefilter("ignore")
    FactorAnalysis(2).fit(simulate(100, 30, 2))  # Load the compiled leaves.
    print(
        "| rows, columns, factors | emstep, ms | scikit-learn | ratio | log-likelihood gain "
        "| scikit-learn to within 0.002 | ratio |\n" + "|---" * 7 + "|"
    )
    for n, d, q in SHAPES:
        print(f"| {n:,}, {d:,}, {q} | {compare(simulate(n, d, q), q)} |", flush=True)


if __name__ == "__main__":
    main()
