"""The coverage of intervals and the size of the test of k: `coverage.py [data sets]`.

Each simulated data set is fitted with defaults. The first component is the heavier one, and the
states are matched by their means. An interval that is withheld counts as a miss.
"""

import sys

import numpy as np
from common import header, row
from joblib import Parallel, delayed
from scipy.stats import binomtest

from emstep import Bernoulli, Gaussian, HiddenMarkov, Mixture


def gaussian_mixture(rng):
    weights, means = np.array([0.65, 0.35]), np.array([[0, 0], [3, 2.0]])
    covariances = np.array([[[1, 0.4], [0.4, 1]], [[0.6, -0.2], [-0.2, 1.5]]])
    z = rng.choice(2, 1000, p=weights)
    x = means[z] + (np.linalg.cholesky(covariances)[z] @ rng.normal(size=(1000, 2, 1)))[:, :, 0]
    own = [[*mean, *c.diagonal(), c[0, 1]] for mean, c in zip(means, covariances, strict=True)]
    return Mixture(2, Gaussian(), n_jobs=1).fit(x).estimates(), np.append(weights, own)


def latent_classes(rng):
    weights = np.array([0.65, 0.35])
    p = np.array([[0.8, 0.7, 0.85, 0.75, 0.3, 0.6], [0.2, 0.3, 0.25, 0.15, 0.7, 0.35]])
    x = rng.random((1000, 6)) < p[rng.choice(2, 1000, p=weights)]
    return Mixture(2, Bernoulli(), n_jobs=1).fit(x).estimates(), np.append(weights, p)


def hidden_markov(rng):
    transition = np.array([[0.9, 0.1], [0.2, 0.8]])
    means, variances, states = np.array([0, 2.5]), np.array([1, 1.5]), [0]
    for draw in rng.random(999):
        states.append(int(draw < transition[states[-1], 1]))
    x = rng.normal(means[states], np.sqrt(variances[states]))
    model = HiddenMarkov(2, Gaussian(), n_jobs=1).fit(x[:, None])
    order = model.params_["gaussian.mean"][:, 0].argsort()
    truth = np.append(transition[order][:, order], np.column_stack([means, variances])[order])
    # One sequence shows its first state once, so that estimate lies on a boundary.
    return model.estimates().query("parameter != 'initial'"), truth


def coverage(replicates):
    header("model, 1,000 rows", "parameters", "data sets", "coverage", "least", "most")
    for simulate in gaussian_mixture, latent_classes, hidden_markov:
        hits = []
        for seed in range(replicates):
            table, truth = simulate(np.random.default_rng(seed))
            hits.append((table["lower"] <= truth) & (truth <= table["upper"]))
        shares = np.mean(hits, 0)
        cells = (f"{share:.1%}" for share in (shares.mean(), shares.min(), shares.max()))
        row(simulate.__name__.replace("_", " "), len(shares), f"{replicates:,}", *cells)


def null_p_value(seed):
    """With the data itself, 19 replicates make 20, so that p can be exactly 0.05."""
    rng = np.random.default_rng(seed)
    x = rng.random((300, 6)) < np.where(
        np.arange(6) % 2 == rng.integers(2, size=(300, 1)), 0.8, 0.2
    )
    model = Mixture(2, Bernoulli(), random_state=seed + 1_000_000, n_jobs=1).fit(x)
    return model.likelihood_ratio_test(n_boot=19).p_value


def size(count):
    header(f"2 classes against 3, {count:,} data sets of 2", "rejected", "95% interval")
    p_values = np.array(Parallel(-1)(map(delayed(null_p_value), range(count))))
    for level in 0.05, 0.1, 0.25, 0.5:
        rejected = int((p_values <= level).sum())
        low, high = binomtest(rejected, count).proportion_ci()
        row(f"level {level:.0%}", f"{rejected / count:.1%}", f"{low:.1%} to {high:.1%}")


if __name__ == "__main__":
    for table in coverage, size:
        table(int(sys.argv[1]) if sys.argv[1:] else 1000)
        print()
