"""Standard errors, tests of k, summaries, plots and reports, and a model of one's own."""

import contextlib
import io
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import clusters, timed
from family_peers import stepmix
from matplotlib.figure import Figure
from sklearn.base import clone

import emstep
from emstep import Bernoulli, Gaussian, Mixture
from jobs import Job, Timed

N_BOOT = 19  # With the data itself that makes 20, so that p can be exactly 0.05.
ITEMS = [f"item{a}" for a in range(9)]
R_SCRIPT = """
data <- read.csv(commandArgs(TRUE))
set.seed(0)
suppressMessages({ %s })
seconds <- system.time({ %s })[["elapsed"]]
cat("\\n", seconds, %s)
"""


def in_r(frame, before, call, result="0"):
    """Time `call`. It runs once, since R has one thread and a slow start."""

    @cache
    def work():
        with tempfile.TemporaryDirectory() as folder:
            pd.DataFrame(frame).to_csv(Path(folder, "data.csv"), index=False)
            Path(folder, "job.R").write_text(R_SCRIPT % (before, call, result))
            lines = subprocess.check_output(["Rscript", "job.R", "data.csv"], cwd=folder, text=True)
        seconds, *values = map(float, lines.splitlines()[-1].split())
        return Timed(seconds, np.array(values))

    return work


def mclust_fit(k):
    return (
        f"library(mclust); fit <- Mclust(data, {k}, 'VVV', verbose = FALSE, "
        "initialization = list(subset = seq_len(min(nrow(data), 500))));"
    )


def anew(model, name, /, *arguments, **options):
    """Call a method of a model that has forgotten its standard errors."""

    def work():
        for kept in "_estimates_", "_identifiability_":
            vars(model).pop(kept, None)
        return getattr(model, name)(*arguments, **options)

    return work


def the_fit(model):
    X, arguments = model._training
    return "the fit", cache(lambda: Timed(*timed(lambda: clone(model).fit(X, **arguments), 2)))


@cache
def normals(n, d, k, covariance="full", spacing=5):
    return Mixture(k, Gaussian(covariance=covariance)).fit(clusters(n, d, k, spacing)[0])


@cache
def lattice():
    """500 components, each of which overlaps its neighbours, fitted from the truth."""
    means = 6.0 * np.indices((25, 20)).reshape(2, -1).T
    start = {"weights": 1 / 500, "gaussian.mean": means, "gaussian.covariance": 1}
    X = np.random.default_rng(0).normal(means.repeat(60, 0))
    return Mixture(500, Gaussian(covariance="spherical"), start=start).fit(X)


def answers(n, d=9, k=3):
    """Items that are likely in one class each, with a covariate and an outcome."""
    rng = np.random.default_rng(0)
    z = rng.integers(k, size=n)
    items = rng.random((n, d)) < np.where(np.arange(d) % k == z[:, None], 0.8, 0.2)
    return pd.DataFrame(items * 1.0).add_prefix("item").assign(z=rng.normal(0.5 * z))


@cache
def classes(n, d=9, k=3):
    return Mixture(k, Bernoulli([f"item{a}" for a in range(d)])).fit(answers(n, d))


def lines(n):
    rng = np.random.default_rng(0)
    x, slopes = rng.normal(size=(n, 2)), np.array([[2, -1], [-1, 1.5]])[rng.integers(2, size=n)]
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(y=rng.normal(np.vecdot(x, slopes)))
    return Mixture(2, emstep.Regression("y ~ a + b")).fit(frame)


def chain(n):
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.integers(1, 3, n) * (rng.random(n) < 0.1)) % 3
    return emstep.HiddenMarkov(3, Gaussian()).fit(rng.normal(3.0 * states)[:, None])


def raters(n, n_raters):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=n // 5).repeat(5)
    labels = truth ^ (rng.random(n) < 0.2)
    table = {"item": np.arange(n) // 5, "rater": rng.integers(n_raters, size=n), "label": labels}
    return emstep.DawidSkene("item", "rater", "label").fit(pd.DataFrame(table))


def factors(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)))
    return emstep.FactorAnalysis(2).fit(X)


def agree(parameter, tolerance):
    """Compare the root mean square of some errors, which no order of the components changes."""

    def check(table, theirs):
        ours = table["std_error"][table["parameter"] == parameter].to_numpy()
        assert len(ours) == len(theirs)
        gap = abs(np.linalg.norm(ours) / np.linalg.norm(theirs) - 1)
        assert gap < tolerance, gap
        return f"errors differ by {gap:.1%}"

    return check


def as_observed(observed, table, theirs):
    """On many rows the observed information is the truth, which mclust's errors fall short of."""
    expected = observed["std_error"][observed["parameter"] == "mean"].to_numpy()
    agree("mean", 0.2)(table, expected)
    return f"its errors are {np.linalg.norm(theirs) / np.linalg.norm(expected):.0%} of the observed"


def refused(work):
    def attempt():
        with contextlib.suppress(ValueError):
            work()
            raise AssertionError("The model is within the limits.")

    return attempt


def information_jobs():
    def job(name, size, model, call="estimates", larger=None, **options):
        grown = larger and (lambda: anew(larger(), call, **options))
        size = f"{size}, {model.n_parameters_:,} parameters"
        return Job(name, size, anew(model, call, **options), baseline=the_fit(model), larger=grown)

    yield job("estimates, normal", "100 × 2", normals(100, 2, 2))
    model, million = normals(100_000, 4, 3), lambda: normals(1_000_000, 4, 3)
    yield job("estimates, normal", "100,000 × 4", model, larger=million)
    yield job("sandwich, normal", "100,000 × 4", model, larger=million, method="sandwich")
    yield job("estimates, normal, diagonal", "2,000 × 300", normals(2000, 300, 2, "diag", 8))
    yield job("estimates, 500 components", "30,000 × 2", lattice())
    yield job("identifiability, classes", "10,000 × 300", classes(10_000, 300), "identifiability")
    yield job("estimates, classes", "1,000,000 × 9", classes(1_000_000))
    yield job("estimates, chain", "10,000 steps", chain(10_000), larger=lambda: chain(100_000))
    yield job("estimates, raters", "100,000 ratings", raters(100_000, 100))
    yield job("estimates, factors", "1,000,000 × 10", factors(1_000_000, 10))
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(clusters(5_000_000, 4, 2, 8)[0]).add_prefix("x").to_parquet(Path(folder, "a"))
        model = Mixture(2, Gaussian(covariance="diag")).fit(Path(folder, "a"))
        yield job("estimates, Parquet in batches", "5,000,000 × 4", model)
    model = wide()
    size = f"2,000 × 300, {model.n_parameters_:,} parameters"
    yield Job("estimates, refused", size, refused(model.estimates), baseline=the_fit(model))
    for n in 100, 10_000:
        model = lines(n)
        before = (
            "library(flexmix); fit <- flexmix(y ~ a + b, data, cluster = data$start + 1, "
            "control = list(tolerance = 1e-10)); refit(flexmix(dist ~ speed, cars, k = 1))"
        )
        errors = "sapply(again@components[[1]], function(own) own[, 2])"
        frame = model._training[0].assign(start=model.predict(model._training[0]))
        peers = {"flexmix": in_r(frame, before, "again <- refit(fit)", errors)}
        check = agree("coefficient", 0.05)
        yield Job(
            "estimates, regressions", f"{n:,} × 3", anew(model, "estimates"), peers, check=check
        )


@cache
def wide():
    return Mixture(2, Gaussian(), n_init=1).fit(clusters(2000, 300, 2, 20)[0])


def bootstrap_jobs():
    for n, d, k, count in (100, 2, 2, 400), (10_000, 4, 3, 40):
        model = normals(n, d, k)
        call = f"drawn <- MclustBootstrap(fit, {count}, verbose = FALSE)"
        before = mclust_fit(k) + "fit$control <- emControl(tol = 1e-8); fit$z <- do.call(me, fit)$z"
        peer = in_r(model._training[0], before, call, "summary(drawn)$mean")
        ours, check = anew(model, "estimates", method="bootstrap", n_boot=count), agree("mean", 0.2)
        if n > 100:
            check = partial(as_observed, anew(model, "estimates")())
        size = f"{n:,} × {d}, {count} refits"
        yield Job("bootstrap, normal", size, ours, {"mclust": peer}, check=check)
    model, X = classes(2000), answers(2000)[ITEMS]
    peer = stepmix(3).fit(X)

    def peer_errors():
        return peer.bootstrap_stats(X, n_repetitions=20, progress_bar=False)["mm_std"].to_numpy()

    ours = anew(model, "estimates", method="bootstrap", n_boot=20)
    peers = {"StepMix": lambda: peer_errors().ravel()}
    yield Job("bootstrap, classes", "2,000 × 9, 20 refits", ours, peers, check=agree("p", 0.2))


def ratio_test_jobs():
    from stepmix.bootstrap import blrt

    def peer_test(X, k):
        small, large = stepmix(k), stepmix(k + 1)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            blrt(small, large, X, n_repetitions=N_BOOT)
        return len(X) * np.array([small.score(X), large.score(X)])

    def check(test, theirs):
        gains = test.log_likelihoods - theirs
        assert gains.min() > -0.01, gains
        return "one start; our log-likelihoods are {:z.2f} and {:z.2f} higher".format(*gains)

    for n, k in (100, 2), (1000, 3):
        model, X = classes(n, k=k), answers(n)[ITEMS]
        ours = anew(model, "likelihood_ratio_test", n_boot=N_BOOT)
        peers = {"StepMix": cache(lambda X=X, k=k: clocked(lambda: peer_test(X, k)))}
        size = f"{n:,} × 9, {N_BOOT} replicates"
        yield Job(f"bootstrap test, {k} against {k + 1}", size, ours, peers, check=check)


def clocked(work):
    return Timed(*timed(work))


def three_step_job(n, method, structural, key, larger=None, **what):
    """Both fit the classes too, since StepMix has no other way."""

    def ours(frame):
        model = Mixture(3, Bernoulli(ITEMS))
        return lambda: (model, model.fit(frame).three_step(**what, method=method).estimates)

    frame, options = answers(n), {"correction": method.upper(), "assignment": "modal"}
    if structural == "covariate":
        options["structural_params"] = {"max_iter": 20, "tol": 1e-8}
    peer = stepmix(3, n_steps=3, structural=structural, **options)

    def check(result, peer):
        model, table = result
        order = (model.predict_proba(frame).T @ peer.predict_proba_class(frame[ITEMS])).argmax(1)
        theirs = peer.get_parameters()["structural"][key][order]
        theirs -= theirs[0] * (structural == "covariate")
        gap = abs(table["estimate"] - theirs.ravel()).max()
        assert gap < 0.01, gap
        return f"within {gap:.0e}; it gives no errors"

    peers = {"StepMix": lambda: peer.fit(frame[ITEMS], frame[["z"]])}
    name = f"three steps, {next(iter(what))}, {method.upper()}"
    grown = larger and (lambda: ours(answers(larger)))
    return Job(name, f"{n:,} × 9", ours(frame), peers, check=check, larger=grown)


def to_png(draw):
    return lambda: draw().savefig(io.BytesIO(), format="png")


def bare_scatter(x, y):
    def draw():
        (figure := Figure((8, 5))).subplots().scatter(x[:4000], y[:4000], 4)
        return figure

    return "a bare scatter of up to 4,000 rows", cache(lambda: Timed(*timed(to_png(draw), 5)))


def bare_copy(figure, words=()):
    """The least that Matplotlib can do for this picture: no layout, colours or curves."""
    copy = Figure(figure.get_size_inches())
    for axes in figure.axes:
        points = np.vstack([own.get_offsets() for own in axes.collections])
        panel = copy.add_axes(axes.get_position())
        panel.locator_params(nbins=4)
        panel.scatter(*points.T, 4, linewidths=0)
    for text in words:
        copy.text(0, 0.5, text.get_text(), size=text.get_size())
    return copy


def words_of(figure):
    """All its text but the ticks' numbers, which bare axes have too."""
    labels = [own for axes in figure.axes for own in (axes.xaxis.label, axes.yaxis.label)]
    return [*figure.texts, *figure.legends[0].texts, *labels]


def mclust_plot(figure):
    """The same panels and as many points. Its `plot` draws every row, and each pair twice."""
    width, height = figure.canvas.get_width_height()
    down, across = figure.axes[0].get_gridspec().get_geometry()
    return (
        f"png('plot.png', {width}, {height}); par(mfrow = c({down}, {across}));"
        "some <- head(seq_len(nrow(data)), 4000);"
        "for (pair in combn(ncol(data), 2, simplify = FALSE)) coordProj(data[some, ], pair, "
        "fit$parameters, fit$z[some, ], what = 'classification'); dev.off()"
    )


def showing_jobs(folder):
    for n, d, k in (100, 2, 2), (10_000, 4, 3):
        model = normals(n, d, k)
        figure, size = model.plot(), f"{n:,} × {d}"
        call = mclust_plot(figure)
        peers = {"mclust": in_r(model._training[0], mclust_fit(k) + call, call)}
        yield Job("plot, normal", size, to_png(model.plot), peers)
        for what, words in ("points", ()), ("points and words", words_of(figure)):
            floor = f"the same {what} on bare axes", to_png(partial(bare_copy, figure, words))
            yield Job("plot, normal", size, to_png(model.plot), baseline=floor)
    bare = bare_scatter(*clusters(4000, 2, 3, 5)[0].T)
    yield Job("summary with errors, normal", "10,000 × 4", anew(model, "summary"), baseline=bare)
    models = {
        ("normal", "1,000,000 × 4"): lambda: normals(1_000_000, 4, 3),
        ("normal", "2,000 × 300"): wide,
        ("500 components", "30,000 × 2"): lattice,
        ("classes", "10,000 × 300"): lambda: classes(10_000, 300),
        ("regressions", "1,000,000 × 3"): lambda: lines(1_000_000),
        ("chain", "1,000,000 steps"): lambda: chain(1_000_000),
        ("raters", "1,000,000 ratings"): lambda: raters(1_000_000, 1000),
        ("factors", "10,000 × 300"): lambda: factors(10_000, 300),
    }
    for at, ((name, size), make) in enumerate(models.items()):
        model = make()
        if at < 3:
            yield Job(f"plot, {name}", size, to_png(model.plot), baseline=bare)
        if at in (1, 2):
            yield Job(f"summary, {name}", size, anew(model, "summary"), baseline=bare)
        yield Job(f"report, {name}", size, anew(model, "report", folder / "a.html"), baseline=bare)


class TwoRates:
    """A mixture of two exponentials, in plain NumPy."""

    def e_step(self, params, x):
        weights, rates = params
        joint = (weights * rates)[:, None] * np.exp(-rates[:, None] * x)
        resp = joint / (total := joint.sum(0))
        return np.log(total).sum(), (resp.sum(1), resp @ x)

    def m_step(self, stats, params):
        return stats[0] / stats[0].sum(), stats[0] / stats[1]


def own_job(n):
    rng, model = np.random.default_rng(0), TwoRates()
    x, start = (
        rng.exponential(1 + 3 * rng.integers(2, size=n)),
        (np.full(2, 0.5), np.array([2, 0.1])),
    )

    def plain_loop():
        params, last = start, -np.inf
        while (step := model.e_step(params, x))[0] > last + 1e-5:
            last, params = step[0], model.m_step(step[1], params)
        return step[0]

    def check(fit, theirs):
        assert fit.log_likelihood > theirs - 1e-3

    baseline = "a plain loop over the same steps", plain_loop
    return Job(
        "em", f"{n:,} rows", lambda: emstep.em(model, x, start), baseline=baseline, check=check
    )


def jobs():
    yield from information_jobs()
    yield from bootstrap_jobs()
    yield from ratio_test_jobs()
    yield three_step_job(10_000, "ml", "covariate", "beta", larger=100_000, covariates="z")
    for n in 10_000, 100_000:
        yield three_step_job(n, "bch", "gaussian_diag", "means", outcomes="z")
    with tempfile.TemporaryDirectory() as folder:
        yield from showing_jobs(Path(folder))
    yield from map(own_job, (100, 10_000, 1_000_000))
