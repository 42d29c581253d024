"""Families other than Gaussian.

All data is simulated. A fit of fixed steps is a whole `fit`, and both sides have the same start.
"""

import time
from functools import partial

import family_peers as peers
import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit, softmax

import emstep
from emstep import Bernoulli, Categorical, Mixture, Poisson, Regression
from jobs import Job, Timed

STEPS = 20
WORDS = np.array(["never", "seldom", "often", "always"])


def jobs():
    for part in latent_classes, measurements, without_peers, regressions, default_fits, uses:
        yield from part()


def same(ours, theirs):
    assert np.isclose(ours, theirs, rtol=1e-6), (ours, theirs)


def no_lower(ours, theirs):
    assert ours > theirs - 2e-3 - 1e-8 * abs(theirs), (ours, theirs)
    return f"L ahead by {max(ours - theirs, 0):.3f}"


def equal(ours, theirs):
    assert np.array_equal(ours, theirs)


def size(n, d, k):
    return f"{n:,} × {d}, k = {k}"


def stepped(family, steps, params):
    """Return a mixture that takes plain steps from `params`, with equal weights."""
    k = len(next(iter(params.values())))
    start = {f"{family.name}.{key}": value for key, value in params.items()}
    start["weights"] = np.full(k, 1 / k)
    return Mixture(k, family, start=start, accelerate=False, tol=0, max_iter=steps)


def fitting(model, X):
    return lambda: model.fit(X).log_likelihood_


def answers(n, d, k, levels=2, empty=0.0):
    """Return items with no more repeated rows than chance gives, and chances near the truth."""
    rng = np.random.default_rng(0)
    usual = rng.integers(levels, size=(k, d))
    X = usual[rng.integers(k, size=n)]
    X = np.where(rng.random((n, d)) < 0.6, rng.integers(levels, size=(n, d)), X).astype(float)
    if empty:
        X[rng.random((n, d)) < empty] = np.nan
    return X, 0.7 / levels + 0.3 * (usual[:, :, None] == np.arange(levels))


def class_steps(n, d, k, levels=2, empty=0.0, steps=STEPS):
    X, p = answers(n, d, k, levels, empty)
    X[:levels] = np.arange(levels)[:, None]  # So that every level is there.
    family, p = (Bernoulli(), p[:, :, 1]) if levels == 2 else (Categorical(), p)
    kind, rivals = type(family).__name__, {}
    if levels < 100:  # StepMix would need a column for each level.
        rivals["StepMix"] = peers.stepmix_steps(X, p, steps)
    if levels > 100 or n <= 100:  # Elsewhere pomegranate is the slower of the two.
        cells = X if levels == 2 else X.astype(int)
        rivals["pomegranate"] = peers.pomegranate_steps(cells, steps, kind, p)
    name = kind + f" of {levels:,} levels" * (levels > 2) + f", {empty:.0%} empty" * (empty > 0)
    ours = fitting(stepped(family, steps, {"p": p}), X)
    return Job(f"{steps} steps, {name}", size(n, d, k), ours, rivals, check=same)


def one_step(short, long, extra):
    """Time a step as the difference between two fits, `extra` steps apart."""

    def work():
        clock = [time.perf_counter()]
        for fit in long, short:
            result = fit()
            clock.append(time.perf_counter())
        return Timed((2 * clock[1] - clock[0] - clock[2]) / extra, result)

    return work


def class_pass(family, levels):
    X, p = answers(100_000, 20, 4, levels)
    p = p[:, :, 1] if isinstance(family, Bernoulli) else p
    ours = one_step(*(fitting(stepped(family, m, {"p": p}), X) for m in (1, 301)), 300)
    theirs = one_step(*(peers.stepmix_steps(X, p, m) for m in (1, 11)), 10)
    name = f"one step, {type(family).__name__} of {levels} levels"
    return Job(name, size(*X.shape, 4), ours, {"StepMix": theirs}, check=same)


def latent_classes():
    yield class_pass(Bernoulli(), 2)
    yield class_pass(Categorical(), 4)
    yield class_steps(100, 20, 4)
    yield class_steps(10_000, 20, 4)
    job = class_steps(100_000, 20, 4)
    job.larger = lambda: class_steps(1_000_000, 20, 4).ours
    yield job
    yield class_steps(1_000_000, 20, 4, steps=5)
    yield class_steps(50_000, 20, 4, empty=0.2)
    yield class_steps(10_000, 300, 8)
    yield class_steps(5_000, 40, 500, steps=10)
    yield class_steps(100_000, 20, 4, levels=4)
    yield class_steps(10_000, 3, 4, levels=1000, steps=2)


def hidden(n, d=5, k=3):
    """Return a generator, the (k, d) means of the components, and those of the (n, d) cells."""
    rng = np.random.default_rng(0)
    means = 3.0 * rng.permuted(np.tile(2.0 ** np.arange(k), (d, 1)), axis=1).T
    return rng, means, means[rng.integers(k, size=n)]


def measured(kind, n):
    """Return the data, our parameters near the truth, and pomegranate's."""
    rng, m, cells = hidden(n)
    ones = np.ones(m.shape)
    if kind == "Poisson":
        return rng.poisson(10 * cells).astype(float), {"rate": 11 * m}, [11 * m]
    if kind == "Exponential":
        return rng.exponential(cells), {"rate": 1 / m}, [m]
    if kind == "Gamma":
        return rng.gamma(4, cells / 4), {"mean": m, "shape": 3 * ones}, [3 * ones, 3 / m]
    params = {"mean": np.log(m), "variance": ones}
    return rng.lognormal(np.log(cells), 0.5), params, params.values()


def measured_steps(kind, n, steps=STEPS):
    X, params, theirs = measured(kind, n)
    options = {"covariance_type": "diag"} if kind == "LogNormal" else {}
    rivals = {"pomegranate": peers.pomegranate_steps(X, steps, kind, *theirs, **options)}
    ours = fitting(stepped(getattr(emstep, kind)(), steps, params), X)
    return Job(f"{steps} steps, {kind}", size(n, 5, 3), ours, rivals, check=same)


def measurements():
    yield measured_steps("Poisson", 100)
    yield measured_steps("Poisson", 10_000)
    yield measured_steps("Poisson", 1_000_000, steps=2)
    job = measured_steps("Poisson", 100_000)
    job.larger = lambda: measured_steps("Poisson", 1_000_000).ours
    yield job
    for kind in "Exponential", "Gamma", "LogNormal":
        yield measured_steps(kind, 100_000)


def against_scipy(name, family, X, plain, d=1, **params):
    baseline = peers.plain_em(*plain, list(params.values()), STEPS)
    ours = fitting(stepped(family, STEPS, params), X)
    return Job(f"{STEPS} steps, {name}", size(len(X), d, 3), ours, {}, baseline, no_lower)


def unlike_against_scipy(name, first, second, x, plain, **params):
    start = {f"{second.name}.{key}": value for key, value in params.items()}
    model = Mixture(components=[first, second], start=start | {"weights": [0.5, 0.5]})
    ours = fitting(model.set_params(accelerate=False, tol=0, max_iter=STEPS), x)
    baseline = peers.plain_em(*plain, list(params.values()), STEPS)
    return Job(f"{STEPS} steps, {name}", size(len(x), 1, 2), ours, {}, baseline, no_lower)


def without_peers(n=50_000):
    rng, means, cells = hidden(n)
    m, mean, ones = means[:, :1], cells[:, 0], np.ones((3, 1))

    trials = rng.integers(20, 2000, n)
    frame = pd.DataFrame({"x": rng.binomial(trials, mean / 20), "trials": trials})
    plain = peers.binomial(frame["x"].to_numpy(), trials)
    yield against_scipy("Binomial", emstep.Binomial("x", "trials"), frame, plain, p=m / 19)

    X, p = rng.poisson(5 * cells), means / means.sum(1, keepdims=True)
    yield against_scipy("Multinomial", emstep.Multinomial(), X, peers.multinomial(X), 5, p=p)

    x = rng.negative_binomial(20, 20 / (20 + 100 * mean**2))
    family, plain = emstep.NegativeBinomial(), peers.negative_binomial(x)
    yield against_scipy("NegativeBinomial", family, x, plain, mean=100 * m**2, size=18 * ones)

    X = cells + rng.normal(size=cells.shape) / np.sqrt(rng.gamma(2, 0.5, (n, 1)))
    params = {"mean": means, "covariance": np.array([np.eye(5)] * 3), "df": np.full(3, 5.0)}
    yield against_scipy("StudentT", emstep.StudentT(), X, peers.student(X), 5, **params)

    lives, ends = mean**2 * rng.weibull(3, n), rng.uniform(0, 300, n)
    times, events = np.minimum(lives, ends), lives < ends
    frame = pd.DataFrame({"t": times, "event": events})
    family, plain = emstep.Weibull("t", "event"), peers.weibull(times, events)
    yield against_scipy("censored Weibull", family, frame, plain, scale=m**2, shape=2.5 * ones)
    family, plain = emstep.LogNormal("t", "event"), peers.lognormal(times, events)
    params = {"mean": np.log(m**2), "variance": ones / 4}
    yield against_scipy("censored LogNormal", family, frame, plain, **params)

    x = rng.poisson(3, n) * (rng.random(n) < 0.7)
    parts = emstep.PointMass(), Poisson(), x, peers.zero_inflated(x)
    yield unlike_against_scipy("PointMass beside Poisson", *parts, rate=2.0)
    x = np.where(rng.random(n) < 0.9, rng.gamma(9, 1, n), rng.uniform(1, 100, n))
    parts = emstep.Uniform(), emstep.Gamma(), x, peers.gamma_in_noise(x)
    yield unlike_against_scipy("Uniform beside Gamma", *parts, mean=8.0, shape=5.0)


def lines(law, n, k=3):
    """Return a table with four covariates, a response and the true component."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 4))
    odds = softmax(x[:, :2] @ rng.normal(0, 0.5, (2, k)), 1)
    truth = (odds.cumsum(1)[:, :-1] < rng.random((n, 1))).sum(1)
    coefficients = np.column_stack([1.2 * np.arange(k) - 0.5, rng.normal(0, 0.4, (k, 4))])
    line = coefficients[truth, 0] + np.vecdot(x, coefficients[truth, 1:])
    if law == "gaussian":
        y = rng.normal(line, 0.4)
    else:
        y = rng.poisson(np.exp(line)) if law == "poisson" else rng.binomial(20, expit(line))
    return pd.DataFrame(x, columns=list("abcd")).assign(y=y, truth=truth + 1)


def regression(law):
    """Return our family, and the beginning of flexmix's arguments."""
    trials, response = (20, "cbind(y, 20 - y)") if law == "binomial" else (None, "y")
    arguments = f"{response} ~ a + b + c + d, data, model = FLXMRglm(family = '{law}')"
    return Regression("y ~ a + b + c + d", law, trials), arguments


def regression_steps(law, n, **options):
    """flexmix's first step fits the true partition, which is where we start."""
    frame, (family, arguments) = lines(law, n), regression(law)
    model = Mixture(3, family, n_init=1, **options).fit(frame, labels=frame["truth"] - 1)
    model.set_params(start=model.params_, accelerate=False, tol=0, max_iter=STEPS)
    arguments += ", concomitant = FLXPmultinom(~ a + b)" * bool(options)
    call = f"flexmix({arguments}, cluster = diag(3)[data$truth, ], control = fixed({STEPS}))"
    name = f"{STEPS} steps, {law} Regression" + " with membership" * bool(options)
    ours = fitting(model, frame)
    return Job(name, size(n, 4, 3), ours, {"flexmix": peers.flexmix(frame, call)}, check=no_lower)


def regressions():
    job = regression_steps("gaussian", 30_000)
    job.larger = lambda: regression_steps("gaussian", 300_000).ours
    yield job
    yield regression_steps("poisson", 30_000)
    yield regression_steps("binomial", 30_000)
    yield regression_steps("gaussian", 30_000, membership="a + b")


def survey(n):
    """Return a table of six text columns and two of numbers, and the same as StepMix needs it."""
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=n)
    usual = (classes[:, None] + np.arange(6)) % 4
    codes = np.where(rng.random((n, 6)) < 0.5, rng.integers(4, size=(n, 6)), usual)
    numbers = rng.normal(2 * classes, 1, (2, n))
    frame = pl.DataFrame({f"q{a}": pl.Series(WORDS).gather(own) for a, own in enumerate(codes.T)})
    return frame.with_columns(x=numbers[0], y=numbers[1]), np.column_stack([codes, numbers.T])


MIXED = {
    "items": {"model": "categorical", "n_columns": 6},
    "numbers": {"model": "gaussian_full", "n_columns": 2},
}


def default_classes(n, d, **options):
    X = answers(n, d, 3)[0]
    name = "default fit, Bernoulli" + "".join(f"; peer's {o} = {v}" for o, v in options.items())
    rivals = {"StepMix": peers.stepmix_fit(X, 3, **options)}
    return Job(name, size(n, d, 3), fitting(Mixture(3, Bernoulli()), X), rivals, check=no_lower)


def default_regression(law, n, starts=1):
    frame, (family, arguments) = lines(law, n), regression(law)
    call = f"stepFlexmix({arguments}, k = 3, nrep = {starts}, verbose = FALSE)"
    name = f"default fit, {law} Regression" + f"; peer's nrep = {starts}" * (starts > 1)
    ours, rivals = fitting(Mixture(3, family), frame), {"flexmix": peers.flexmix(frame, call)}
    return Job(name, size(n, 4, 3), ours, rivals, check=no_lower)


def choosing_classes(X, sizes):
    def theirs():
        return min(sizes, key=lambda k: peers.stepmix(k).fit(X).bic(X))

    model = Mixture(sizes, Bernoulli())
    return lambda: model.fit(X).n_components_, {"StepMix": theirs}


def default_fits():
    yield default_classes(100, 10)
    yield default_classes(100, 10, n_init=10)
    yield default_classes(10_000, 20)
    yield default_classes(10_000, 300)
    job = default_classes(100_000, 10, abs_tol=1e-6)  # Its default takes many times as long.
    job.name += "; repeated rows"
    job.larger = lambda: default_classes(1_000_000, 10).ours
    yield job

    frame, cells = survey(10_000)
    rivals = {"StepMix": peers.stepmix_fit(cells, 3, MIXED)}
    for library, table in ("pandas", frame.to_pandas()), ("Polars", frame):
        name, ours = f"default fit, text and numbers in {library}", fitting(Mixture(3), table)
        yield Job(name, size(10_000, 8, 3), ours, rivals, check=no_lower)

    yield default_regression("gaussian", 100)
    yield default_regression("gaussian", 100, starts=10)
    yield default_regression("gaussian", 10_000)
    yield default_regression("poisson", 10_000)

    contest = choosing_classes(answers(2000, 20, 3)[0], range(1, 7))
    yield Job("choosing k, Bernoulli", size(2000, 20, "1 to 6"), *contest, check=equal)


def like_means(ours, theirs):
    assert np.allclose(np.mean(ours[0], 0), np.mean(np.asarray(theirs[0]), 0), rtol=0.01, atol=0.01)


def uses(million=1_000_000):
    X, p = answers(million, 20, 4)
    model = stepped(Bernoulli(), 0, {"p": (p := p[:, :, 1] + np.arange(4)[:, None] / 97)})
    model, peer = model.fit(X[:1000]), peers.stepmix_at(p)
    for rows in X[:1], X:
        ours, rivals = partial(model.predict, rows), {"StepMix": partial(peer.predict_class, rows)}
        yield Job("predict, Bernoulli", size(*rows.shape, 4), ours, rivals, check=equal)
    ours, rivals = partial(model.sample, million), {"StepMix": partial(peer.sample, million)}
    yield Job("sample, Bernoulli", size(million, 20, 4), ours, rivals, check=like_means)

    gaps, peer = answers(200_000, 20, 4, empty=0.2)[0], peers.stepmix_at(p, gaps=True)
    plain = (
        "StepMix's posteriors in NumPy",
        lambda: filled(gaps, peer.predict_proba_class(gaps) @ p),
    )
    name, ours = "impute, Bernoulli, 20% empty", partial(model.impute, gaps)
    yield Job(name, size(*gaps.shape, 4), ours, {}, plain, equal)

    X, params, theirs = measured("Poisson", million)
    model, peer = (
        stepped(Poisson(), 0, params).fit(X[:99]),
        peers.pomegranate_at("Poisson", *theirs),
    )
    for rows in X[:1], X:
        ours, rivals = partial(model.predict, rows), {"pomegranate": partial(peer.predict, rows)}
        yield Job("predict, Poisson", size(*rows.shape, 3), ours, rivals, check=equal)
    ours, rivals = partial(model.sample, million), {"pomegranate": lambda: [peer.sample(million)]}
    yield Job("sample, Poisson", size(million, 5, 3), ours, rivals, check=like_means)
    yield from uses_of_a_table(million)


def filled(X, chances):
    return np.where(np.isnan(X), chances.round(), X)


def same_classes(ours, theirs):
    assert pd.crosstab(ours[:50_000], np.asarray(theirs)[:50_000]).max().sum() > 49_900


def uses_of_a_table(n):
    """StepMix is given the text already turned into codes, and returns codes."""
    frame, cells = survey(n)
    model, peer = Mixture(3).fit(frame[:5000]), peers.stepmix(3, MIXED).fit(cells[:5000])
    rivals = {"StepMix": partial(peer.predict_class, cells)}
    for library, table in ("pandas", frame.to_pandas()), ("Polars", frame):
        name, ours = f"predict, text and numbers in {library}", partial(model.predict, table)
        yield Job(name, size(n, 8, 3), ours, rivals, check=same_classes)
    rivals = {"StepMix": partial(peer.sample, n)}
    yield Job("sample, text and numbers", size(n, 8, 3), partial(model.sample, n), rivals)
