"""Time DawidSkene against crowd-kit on a million simulated ratings.

Run: python benchmarks/raters.py (needs crowd-kit)
"""

import time
import timeit
import warnings

import numpy as np
import pandas as pd
from crowdkit.aggregation import DawidSkene as Peer

from emstep import DawidSkene

RATINGS = 1_000_000
SHAPES = [(200_000, 1_000, 2, False), (200_000, 1_000, 5, False), (100_000, 5_000, 3, True)]


def simulate(n_items: int, n_raters: int, k: int, as_text: bool) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    skill = rng.beta(4, 2, (n_raters, 1, 1))
    confusion = skill * np.eye(k) + (1 - skill) * rng.dirichlet(np.full(k, 2.0), (n_raters, k))
    task, worker = rng.permutation(RATINGS) % n_items, rng.integers(n_raters, size=RATINGS)
    chances = confusion[worker, rng.integers(k, size=n_items)[task]]
    label = (chances.cumsum(1)[:, :-1] < rng.random((RATINGS, 1))).sum(1)
    ratings = pd.DataFrame({"task": task, "worker": worker, "label": label})
    return ratings.astype(str) if as_text else ratings


def peer_log_likelihood(peer: Peer, ratings: pd.DataFrame) -> float:
    joined = ratings.join(np.log(peer.errors_), on=["worker", "label"])
    joint = joined.groupby("task")[list(peer.priors_.index)].sum() + np.log(peer.priors_)
    return float(np.logaddexp.reduce(joint.to_numpy(), axis=1).sum())


def pass_seconds(ratings: pd.DataFrame, peer: Peer) -> tuple[float, float]:
    """Time one E-step with its M-step: ours from two run lengths, and the peer's directly."""

    def run(steps: int) -> float:
        model = DawidSkene(*ratings, n_init=1, accelerate=False, tol=0, max_iter=steps)
        return min(timeit.repeat(lambda: model.fit(ratings), number=1, repeat=2))

    began = time.perf_counter()
    peer._m_step(ratings, peer._e_step(ratings, peer.priors_, peer.errors_))
    theirs = time.perf_counter() - began
    return (run(51) - run(1)) / 50, theirs


def compare(ratings: pd.DataFrame) -> str:
    model = DawidSkene(*ratings)
    ours = min(timeit.repeat(lambda: model.fit(ratings), number=1, repeat=3))
    began = time.perf_counter()
    peer = Peer().fit(ratings)
    theirs = time.perf_counter() - began
    gain = model.log_likelihood_ - peer_log_likelihood(peer, ratings)
    agreement = (model.predict(ratings) == peer.labels_.sort_index()).mean()
    assert gain > -1e-3, gain
    assert agreement > 0.98, agreement
    our_pass, their_pass = pass_seconds(ratings, peer)
    return (
        f"{ours:.3f} ({model.n_passes_:g}) | {theirs:.2f} ({len(peer.loss_history_)}) | "
        f"{theirs / ours:.0f}× | {1e3 * our_pass:.1f} | {1e3 * their_pass:.0f} | "
        f"{their_pass / our_pass:.0f}× | {gain:+.1f}"
    )


def main() -> None:
    warnings.simplefilter("ignore")  # The timed runs stop at max_iter on purpose.
    print(
        "| items, raters, labels | fit, s (passes) | crowd-kit | ratio "
        "| pass, ms | crowd-kit | ratio | log-likelihood gain |\n" + "|---" * 8 + "|"
    )
    for shape in SHAPES:
        name = f"{shape[0]:,}, {shape[1]:,}, {shape[2]}" + ", as text" * shape[3]
        print(f"| {name} | {compare(simulate(*shape))} |", flush=True)


if __name__ == "__main__":
    main()
