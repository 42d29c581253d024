"""How often 95% intervals cover the truth: `python benchmarks/coverage.py [replicates]`.

Each simulated data set is fitted with defaults. The first component is the heavier one, and the
states are matched by their means. An interval that is withheld counts as a miss.
"""

import sys

import numpy as np
from common import header, row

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


def main(replicates):
    header("model, 1,000 rows", "parameters", "data sets", "coverage", "least", "most")
    for simulate in gaussian_mixture, latent_classes, hidden_markov:
        hits = []
        for seed in range(replicates):
            table, truth = simulate(np.random.default_rng(seed))
            hits.append((table["lower"] <= truth) & (truth <= table["upper"]))
        shares = np.mean(hits, 0)
        cells = (f"{share:.1%}" for share in (shares.mean(), shares.min(), shares.max()))
        row(simulate.__name__.replace("_", " "), len(shares), f"{replicates:,}", *cells)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
