"""Time a Baum-Welch pass against hmmlearn's "scaling" form, and measure memory on a long sequence.

Run: python benchmarks/hidden_markov.py
"""

import subprocess
import sys
import warnings

import numpy as np
from common import conclude, header, row, timed

from emstep import Gaussian, HiddenMarkov

CASES = {
    "one long sequence": (2, 1, [400_000]),
    "one long sequence, 3 columns": (4, 3, [300_000]),
    "5,000 short sequences": (4, 1, [20] * 5000),
    "24 states": (24, 1, [60_000]),
}


def simulate(k, d, lengths):
    """Return simulated rows, and a start some way from the parameters that made them."""
    truth = {
        "initial": np.full(k, 1 / k),
        "transition": 0.9 * np.eye(k) + 0.1 / k,
        "gaussian.mean": 2.0 * np.arange(k)[:, None] * np.ones(d) / np.sqrt(d),
        "gaussian.covariance": np.ones((k, d)),
    }
    X = ours(truth, truth["gaussian.mean"], None, 0).sample(lengths=lengths)[0]
    blurred = {"transition": 0.5 * np.eye(k) + 0.5 / k, "gaussian.covariance": np.full((k, d), 2.0)}
    return X, truth | blurred


def ours(start, X, lengths, steps):
    family = Gaussian(covariance="diag")
    model = HiddenMarkov(
        len(start["initial"]), family, start=start, accelerate=False, tol=0, max_iter=steps
    )
    return model.fit(X, lengths=lengths)


def theirs(start, X, lengths, steps):
    from hmmlearn.hmm import GaussianHMM

    model = GaussianHMM(
        len(start["initial"]),
        covars_prior=0,
        n_iter=steps,
        tol=-np.inf,
        init_params="",
        implementation="scaling",
    )
    model.startprob_, model.transmat_ = start["initial"], start["transition"]
    model.means_, model.covars_ = start["gaussian.mean"], start["gaussian.covariance"]
    return model.fit(X, lengths)


def compare(name, k, d, lengths, steps=10):
    X, start = simulate(k, d, lengths)
    our_seconds, our_fit = timed(lambda: ours(start, X, lengths, steps), 3)
    their_seconds, their_fit = timed(lambda: theirs(start, X, lengths, steps), 2)
    np.testing.assert_allclose(our_fit.log_likelihood_, their_fit.score(X, lengths), rtol=1e-9)
    np.testing.assert_allclose(our_fit.params_["transition"], their_fit.transmat_, atol=1e-7)
    our_pass, their_pass = our_seconds / our_fit.n_passes_, their_seconds / steps
    times = f"{1000 * our_pass:.1f}", f"{1000 * their_pass:.1f}"
    row(name, f"{len(X):,}", k, *times, f"{their_pass / our_pass:.1f}×")
    return their_pass / our_pass


def fit_ten_million():
    import resource

    rng, n = np.random.default_rng(0), 10_000_000
    X = rng.normal(size=n) + np.repeat(3.0 * rng.integers(4, size=n // 50), 50)
    seconds, model = timed(lambda: HiddenMarkov(4, Gaussian()).fit(X))
    model.predict(X)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Ten million steps, 4 states: the default fit is {model.status_} in {seconds:.1f} s.")
    print(f"The process peaks at {peak:.2f} GiB, with the data and a Viterbi path.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["memory"]:
        fit_ten_million()
    else:
        header("case", "steps", "states", "emstep, ms", "hmmlearn, ms", "ratio")
        conclude([compare(name, *case) for name, case in CASES.items()])
        subprocess.run([sys.executable, __file__, "memory"], check=True)
