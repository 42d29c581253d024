"""The default fit, search included, beside scikit-learn on small and on large data."""

import sys
import warnings

import numpy as np
from common import clusters, conclude, header, row, timed
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import emstep

APART, OVERLAPPING = 12, 3
SMALL = [
    (n, d, k, spacing)
    for n, d, k in [
        (200, 1, 2),
        (200, 2, 3),
        (500, 4, 3),
        (2000, 2, 5),
        (3000, 10, 4),
        (10_000, 3, 6),
    ]
    for spacing in (APART, OVERLAPPING)
]
LARGE = [
    (1_000_000, 1, 2, 2),
    (1_000_000, 1, 3, OVERLAPPING),
    (1_000_000, 2, 5, OVERLAPPING),
    (1_000_000, 3, 4, APART),
    (1_000_000, 8, 6, OVERLAPPING),
    (4_000_000, 2, 3, OVERLAPPING),
]


def scikit(data, k, **options):
    """Return the seconds at the better thread count, and the fit."""
    runs = []
    for threads in 1, None:
        with threadpool_limits(threads):
            runs.append(timed(lambda: GaussianMixture(k, random_state=0, **options).fit(data)))
    return min(runs, key=lambda run: run[0])


def is_sound(model, data):
    """Run no steps from scikit-learn's answer, to hear whether it is collapsed or spurious."""
    start = {"weights_init": model.weights_, "means_init": model.means_}
    again = emstep.GaussianMixture(
        len(model.means_), precisions_init=model.precisions_, max_iter=0, **start
    )
    return again.fit(data).status_ != "degenerate"


def small(seed):
    header("rows, columns, k", "spacing", "emstep (ms)", "scikit-learn (ms)", "ratio", "L ahead by")
    ratios = []
    for n, d, k, spacing in SMALL:
        data = clusters(n, d, k, spacing, seed)[0]
        seconds, ours = timed(lambda: emstep.GaussianMixture(k).fit(data), 3)
        took, theirs = scikit(data, k, n_init=10, tol=1e-7)
        ratios.append(took / seconds)
        lead = ours.log_likelihood_ - theirs.score(data) * n
        shown = f"{lead:.3f}" + ("" if is_sound(theirs, data) else " (theirs is spurious)")
        row(
            f"{n:,}, {d}, {k}",
            spacing,
            f"{1e3 * seconds:.0f}",
            f"{1e3 * took:.0f}",
            f"{ratios[-1]:.1f}×",
            shown,
        )
    conclude(ratios)


def large(seed):
    names = "emstep (s)", "scikit-learn (s)", "ratio", "emstep short by", "scikit-learn short by"
    header("rows, columns, k", "spacing", *names)
    ratios = []
    for n, d, k, spacing in LARGE:
        data, means = clusters(n, d, k, spacing, seed)
        seconds, ours = timed(lambda: emstep.GaussianMixture(k).fit(data), 2)
        took, theirs = scikit(data, k)
        # The maximum: the better of two far tighter runs, from the truth and from the fit.
        starts = {"gaussian.mean": means, "gaussian.covariance": np.eye(d)}, ours.params_
        best = max(
            emstep.GaussianMixture(k, start=s, tol=1e-6).fit(data).log_likelihood_ for s in starts
        )
        ratios.append(took / seconds)
        short = f"{best - ours.log_likelihood_:.4f}", f"{best - theirs.score(data) * n:.1f}"
        row(
            f"{n:,}, {d}, {k}",
            spacing,
            f"{seconds:.2f}",
            f"{took:.2f}",
            f"{ratios[-1]:.1f}×",
            *short,
        )
    conclude(ratios)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    emstep.GaussianMixture(2).fit(clusters(100, 2, 2, APART)[0])
    for part in small, large:
        if part.__name__ in (sys.argv[1:2] or [part.__name__]):
            part(int(sys.argv[2]) if sys.argv[2:] else 1)
