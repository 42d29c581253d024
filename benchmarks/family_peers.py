"""What the section `families` is held against: StepMix, pomegranate, flexmix and plain SciPy.

Each function here returns the work to time. A fit's work returns its log-likelihood.
"""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from jobs import Timed
from scipy import stats
from scipy.special import digamma, logsumexp, polygamma


def stepmix(k, measurement="binary", **options):
    from stepmix import StepMix

    return StepMix(k, measurement=measurement, progress_bar=0, random_state=0, **options)


def stepmix_fit(X, k, measurement="binary", **options):
    return lambda: stepmix(k, measurement, **options).fit(X).lower_bound_ * len(X)


def stepmix_at(p, gaps=False):
    """Return a StepMix of equal classes with chances `p`: (k, d), or (k, d, categories)."""
    kind, given, counts = "binary", {"pis": p.reshape(len(p), -1)}, {}
    if p.ndim == 3:  # It is spared the encoding, which it would repeat in every step.
        counts = {"max_n_outcomes": p.shape[2], "total_outcomes": p[0].size}
        kind, given, counts = "categorical", given | counts, counts | {"integer_codes": False}
    model = stepmix(len(p), kind + "_nan" * gaps, measurement_params=counts)
    weights, width = np.full(len(p), 1 / len(p)), p[0].size
    model.set_parameters({"weights": weights, "measurement": given, "measurement_in": width})
    model._check_initial_parameters(None)
    return model


def stepmix_steps(X, p, steps):
    """Its `fit` takes no start, so this runs the loop that `fit` runs, without the checks."""
    cells = X if p.ndim == 2 else np.eye(p.shape[2])[X.astype(int)].reshape(len(X), -1)
    gaps = bool(np.isnan(cells).any())

    def work():
        model = stepmix_at(p, gaps)
        for _ in range(steps):
            model._m_step(cells, np.exp(model._e_step(cells)[1]))
        return model._e_step(cells)[0] * len(X)

    return work


def pomegranate_at(kind, *arrays, steps=1, **options):
    import torch
    from pomegranate import distributions, gmm

    torch.set_default_dtype(torch.float64)
    parts = [
        getattr(distributions, kind)(*map(torch.tensor, own), check_data=False, **options)
        for own in zip(*arrays, strict=True)
    ]
    return gmm.GeneralMixtureModel(parts, max_iter=steps, tol=-np.inf, check_data=False)


def pomegranate_steps(X, steps, kind, *arrays, **options):
    """It leaves the Jacobian out of a log-normal density, so that is added."""
    jacobian = -np.log(X).sum() if kind == "LogNormal" else 0

    def work():
        model = pomegranate_at(kind, *arrays, steps=steps, **options).fit(X)
        return model.log_probability(X).sum().item() + jacobian

    return work


FLEXMIX = """
suppressMessages(library(flexmix))
data <- read.csv(commandArgs(TRUE))
set.seed(0)
fixed <- function(steps) list(iter.max = steps, tolerance = 1e-300, minprior = 0)
invisible(flexmix(dist ~ speed, cars, k = 2, control = fixed(2)))  # Loads what a fit needs.
seconds <- system.time(fit <- %s)[["elapsed"]]
cat(seconds, sprintf("%%.6f", fit@logLik))
"""


def flexmix(frame, call):
    """Time `call`, in R. It runs once, since R has one thread and a slow start."""

    @cache
    def work():
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(table := Path(folder, "data.csv"), index=False)
            (script := Path(folder, "fit.R")).write_text(FLEXMIX % call)
            printed = subprocess.check_output(["Rscript", script, table], text=True)
        return Timed(*map(float, printed.split()[-2:]))

    return work


def plain_em(density, update, params, steps):
    """Textbook EM, from `density(*params)`, (k, n), and `update(resp, *params)`."""

    def work():
        own = params
        joint = (table := density(*own)) - np.log(len(table))
        for _ in range(steps):
            resp = np.exp(joint - logsumexp(joint, 0))
            own = update(resp, *own)
            joint = density(*own) + np.log(resp.mean(1))[:, None]
        return logsumexp(joint, 0).sum()

    return "plain SciPy", work


def mean(resp, values):
    """Weighted means, (k, 1), of values that are (n,) or (k, n)."""
    return (np.vecdot(resp, values) / resp.sum(1))[:, None]


def binomial(x, trials):
    def density(p):
        return stats.binom.logpmf(x, trials, p)

    return density, lambda resp, _: [mean(resp, x) / mean(resp, trials)]


def multinomial(X):
    def density(p):
        return stats.multinomial.logpmf(X, X.sum(1), p[:, None])

    return density, lambda resp, _: [resp @ X / (resp @ X.sum(1))[:, None]]


def negative_binomial(x):
    def density(m, size):
        return stats.nbinom.logpmf(x, size, size / (size + m))

    def update(resp, _, size):
        m = mean(resp, x)
        slope = mean(resp, digamma(x + size)) - digamma(size) + np.log(size / (size + m))
        bend = mean(resp, polygamma(1, x + size)) - polygamma(1, size) + m / size / (size + m)
        return m, size * np.exp(-slope / (slope + size * bend))

    return density, update


def student(X):
    def density(means, scales, dfs):
        laws = map(stats.multivariate_t, means, scales, dfs)
        return np.array([law.logpdf(X) for law in laws])

    def one(resp, centre, scale, df):
        d, centred = len(centre), X - centre
        u = (df + d) / (df + np.vecdot(centred @ np.linalg.inv(scale), centred))
        centred = X - (centre := (resp * u) @ X / (resp @ u))
        pull = (
            1 + resp @ (np.log(u) - u) / resp.sum() + digamma((df + d) / 2) - np.log((df + d) / 2)
        )
        df -= (np.log(df / 2) - digamma(df / 2) + pull) / (1 / df - polygamma(1, df / 2) / 2)
        return centre, (centred.T * (resp * u)) @ centred / resp.sum(), df

    return density, lambda *all_of: list(zip(*map(one, *all_of), strict=True))


def _censored(law, times, events):
    table = np.empty((len(law.args[0]), len(times)))
    table[:, events], table[:, ~events] = law.logpdf(times[events]), law.logsf(times[~events])
    return table


def weibull(times, events):
    logs = np.log(times)

    def density(scale, shape):
        return _censored(stats.weibull_min(shape, scale=scale), times, events)

    def update(resp, _, shape):
        tilted = resp * np.exp(shape * logs)
        first, second = mean(tilted, logs), mean(tilted, logs**2)
        slope = 1 / shape + mean(resp * events, logs) - first
        shape = shape + slope / (shape**-2 + second - first**2)
        return (mean(resp, np.exp(shape * logs)) / mean(resp, events)) ** (1 / shape), shape

    return density, update


def lognormal(times, events):
    logs = np.log(times)

    def density(m, variance):
        return _censored(stats.lognorm(variance**0.5, scale=np.exp(m)), times, events)

    def update(resp, m, variance):
        z = (logs - m) / variance**0.5
        tail = z[:, ~events]
        z[:, ~events] = hazard = np.exp(stats.norm.logpdf(tail) - stats.norm.logsf(tail))
        squares = z**2
        squares[:, ~events] = 1 + tail * hazard
        shift = mean(resp, z)
        return m + shift * variance**0.5, variance * (mean(resp, squares) - shift**2)

    return density, update


def zero_inflated(x):
    def density(rate):
        return np.array([np.where(x == 0, 0, -np.inf), stats.poisson.logpmf(x, rate)])

    return density, lambda resp, _: [mean(resp, x)[1]]


def gamma_in_noise(x):
    def density(m, shape):
        flat = stats.uniform.logpdf(x, x.min(), np.ptp(x) * (1 + 1e-15))
        return np.array([flat, stats.gamma.logpdf(x, shape, 0, m / shape)])

    def update(resp, _, shape):
        m = mean(resp, x)[1]
        spread = np.log(m) - mean(resp, np.log(x))[1]
        for _ in range(4):
            error = np.log(shape) - digamma(shape) - spread
            shape = shape / (1 - error / (shape * polygamma(1, shape) - 1))
        return m, shape

    return density, update
