"""Time FactorAnalysis against scikit-learn's on simulated tables.

The peer runs with each of its two solvers, at its default tolerance, and the quicker one counts.

Run: python benchmarks/factors.py
"""

import timeit
import warnings
from typing import Any

import numpy as np
from sklearn.decomposition import FactorAnalysis as Peer

from emstep import FactorAnalysis

SHAPES = [
    (300, 9, 3),
    (2_000, 25, 5),
    (50_000, 50, 5),
    (500_000, 10, 2),
    (3_000, 300, 10),
    (100, 2_000, 5),
]


def simulate(n: int, d: int, q: int) -> np.ndarray:
    """Each column loads mainly on one factor, as in a questionnaire."""
    rng = np.random.default_rng(0)
    loadings = rng.uniform(0.5, 0.8, (d, 1)) * (np.arange(d)[:, None] % q == np.arange(q))
    loadings += rng.normal(0, 0.1, (d, q))
    noise = rng.normal(size=(n, d)) * rng.uniform(0.5, 0.9, d)
    return rng.normal(size=(n, q)) @ loadings.T + noise


def seconds(model: Any, X: np.ndarray) -> float:
    first = timeit.timeit(lambda: model.fit(X), number=1)
    repeats = min(int(1 / first), 30)
    return min([first, *timeit.repeat(lambda: model.fit(X), number=1, repeat=repeats)])


def main() -> None:
    warnings.simplefilter("ignore")
    FactorAnalysis(2).fit(simulate(100, 30, 2))  # Load the compiled leaves.
    print("| rows, columns, factors | emstep, ms | scikit-learn | ratio | log-likelihood gain |")
    print("|---" * 5 + "|")
    for n, d, q in SHAPES:
        X, model = simulate(n, d, q), FactorAnalysis(q)
        peers = [Peer(q, svd_method=method) for method in ("lapack", "randomized")]
        ours, theirs = seconds(model, X), min(seconds(peer, X) for peer in peers)
        gain = model.log_likelihood_ - max(peer.loglike_[-1] for peer in peers)
        assert gain > -1e-3, gain
        assert np.allclose(model.params_["uniqueness"], peers[0].noise_variance_, atol=0.05)
        print(
            f"| {n:,}, {d:,}, {q} | {1e3 * ours:.1f} | {1e3 * theirs:.1f} | "
            f"{theirs / ours:.1f}× | {gain:+.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
