"""One battery for every family, against likelihoods written with SciPy alone."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import emstep
from emstep import DataError, FitWarning, Mixture
from emstep.data.table import Table
from emstep.families.normal.structures import CODES

XY = ["x", "y"]


@dataclass(frozen=True)
class Case:
    """A mixture of two components.

    `params(free)` builds its parameters from unconstrained numbers, which `free(*shape)` deals out;
    zeros give the truth. `density(own, frame)` is one component's log density of the cells that are
    there. `held` lists entries to fix.
    """

    family: emstep.Family
    params: Callable
    density: Callable
    held: list
    columns: list = field(default_factory=XY.copy)
    has_prior: bool = True

    def build(self, theta=None):
        """Return the parameters under their public keys, and how many numbers they took."""
        used = 0

        def free(*shape):
            nonlocal used
            used += (size := int(np.prod(shape)))
            return np.zeros(shape) if theta is None else theta[used - size : used].reshape(shape)

        own = {f"{self.family.name}.{key}": value for key, value in self.params(free).items()}
        return {"weights": simplex([0.6, 0.4], free(1)), **own}, used

    def scores(self, params, frame):
        cells = {name: frame[name].to_numpy(float) for name in frame}
        own = [{key.split(".")[-1]: value[j] for key, value in params.items()} for j in (0, 1)]
        return np.logaddexp(*(np.log(p["weights"]) + self.density(p, cells) for p in own))

    def at(self, params, frame):
        return Mixture(2, self.family, start=params, max_iter=0).fit(frame)


def positive(truth, free):
    return np.array(truth) * np.exp(free(*np.shape(truth)))


def probability(truth, free):
    return special.expit(special.logit(truth) + free(*np.shape(truth)))


def simplex(truth, numbers):
    shares = np.array(truth)
    shares[..., 1:] *= np.exp(numbers)
    return shares / shares.sum(-1, keepdims=True)


def normal_params(code, free):
    def each(letter, first, second):
        truth = {"I": [0.0], "E": [first], "V": [first, second]}[letter]
        return np.broadcast_to(truth + (free(len(truth)) if letter != "I" else np.zeros(1)), 2)

    volume, shape, angle = map(each, code, (0.2, 0.7, 0.5), (-0.5, 0.4, -0.6))
    axes = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).T
    variances = np.exp(volume[:, None] + shape[:, None] * [1, -1])
    covariance = axes * variances[:, None] @ axes.mT
    return {"mean": np.array([[0, 1], [4, -2]]) + free(2, 2), "covariance": covariance}


def by_cell(density):
    """Make a row's log density from that of each cell, which gets its own column's parameters."""

    def total(own, cells):
        values = 0
        for a, name in enumerate(XY):
            column = {key: value[a] for key, value in own.items() if key != "weights"}
            seen = ~np.isnan(cells[name])
            values += np.where(seen, density(np.where(seen, cells[name], 1), column, cells), 0)
        return values

    return total


def by_pattern(density, columns=XY):
    """Make a row's log density from that of the cells that are there, `seen`."""

    def total(own, cells):
        rows = np.column_stack([cells[name] for name in columns])
        patterns, values = ~np.isnan(rows) @ 2 ** np.arange(len(columns)), np.zeros(len(rows))
        for pattern in np.unique(patterns[patterns > 0]):
            members = patterns == pattern
            seen = ~np.isnan(rows[members.argmax()])
            values[members] = density(rows[members][:, seen], own, seen)
        return values

    return total


def censored(law, x, cells, *arguments):
    return np.where(cells["event"] == 1, law.logpdf(x, *arguments), law.logsf(x, *arguments))


def weibull(event):
    def params(free):
        return {
            "scale": positive([[1, 9], [8, 2]], free),
            "shape": positive([[0.8, 3], [4, 1.5]], free),
        }

    def density(x, p, cells):
        return censored(stats.weibull_min, x, cells, p["shape"], 0, p["scale"])

    held = [("scale", (0, 1)), ("shape", (1, 0))]
    return Case(emstep.Weibull(XY, event), params, by_cell(density), held, has_prior=False)


def lognormal(event):
    def params(free):
        variance = positive([[0.5, 0.2], [0.1, 0.6]], free)
        return {"mean": np.array([[0, 2], [2, 0.5]]) + free(2, 2), "variance": variance}

    def density(x, p, cells):
        return censored(stats.lognorm, x, cells, np.sqrt(p["variance"]), 0, np.exp(p["mean"]))

    held = [("mean", (0, 1)), ("variance", (1, 0))]
    return Case(emstep.LogNormal(XY, event), params, by_cell(density), held, has_prior=not event)


def regression(law, **options):
    def params(free):
        slopes = 0.6 + free(1).repeat(2) if "shared" in options else np.add([0.6, -0.4], free(2))
        own = {"coefficient": np.column_stack([np.add([-1, 2], free(2)), slopes])}
        return own | {"variance": positive([0.3, 0.6], free)} if law == "gaussian" else own

    def density(p, cells):
        y, line = np.nan_to_num(cells["y"]), p["coefficient"] @ [cells["z"] ** 0, cells["z"]]
        if law == "gaussian":
            values = censored(stats.norm, y, cells, line, np.sqrt(p["variance"]))
        elif law == "poisson":
            values = stats.poisson.logpmf(y, np.exp(line))
        else:
            values = stats.binom.logpmf(y, cells["trials"], special.expit(line))
        return np.where(np.isnan(cells["y"]), 0, values)

    held = [("coefficient", (0, 1))] + [("variance", (1,))] * (law == "gaussian")
    has_prior = law == "gaussian" and "event" not in options
    return Case(emstep.Regression("y ~ z", law, **options), params, density, held, ["y"], has_prior)


def gaussian(code):
    def density(x, p, seen):
        return stats.multivariate_normal.logpdf(x, p["mean"][seen], p["covariance"][seen][:, seen])

    held = [("mean", (0, 1))]
    held += [("covariance", (1, 0, 0))] * (code in ("VVV", "VVI", "VII", "EEE", "EEI", "EII"))
    family = emstep.Gaussian(XY, code)
    return Case(family, lambda free: normal_params(code, free), by_pattern(density), held)


def student(shared):
    def params(free):
        df = positive([4.0], free).repeat(2) if shared else positive([3.0, 6.0], free)
        return normal_params("VVV", free) | {"df": df}

    def density(x, p, seen):
        scale = p["covariance"][seen][:, seen]
        return stats.multivariate_t.logpdf(x, p["mean"][seen], scale, p["df"])

    held = [("mean", (0, 1)), ("covariance", (1, 1, 1)), ("df", (0,))]
    return Case(emstep.StudentT(XY, shared), params, by_pattern(density), held)


def multinomial(x, p, seen):
    shares = p["p"][seen] / p["p"][seen].sum()
    return stats.multinomial.logpmf(x, x.sum(1), shares) if seen.sum() > 1 else 0


ITEMS = list("abcde")
CASES = {
    **{code: gaussian(code) for code in CODES},
    "t": student(False),
    "t shared": student(True),
    "poisson": Case(
        emstep.Poisson(XY),
        lambda free: {"rate": positive([[1, 8], [7, 2]], free)},
        by_cell(lambda x, p, _: stats.poisson.logpmf(x, p["rate"])),
        [("rate", (0, 1))],
    ),
    "binomial": Case(
        emstep.Binomial(XY, "trials"),
        lambda free: {"p": probability([[0.2, 0.7], [0.8, 0.3]], free)},
        by_cell(lambda x, p, cells: stats.binom.logpmf(x, cells["trials"], p["p"])),
        [("p", (1, 0))],
    ),
    "bernoulli": Case(
        emstep.Bernoulli(ITEMS),
        lambda free: {
            "p": probability([[0.2, 0.8, 0.15, 0.75, 0.2], [0.85, 0.2] * 2 + [0.8]], free)
        },
        by_pattern(
            lambda x, p, seen: np.log(np.where(x, p["p"][seen], 1 - p["p"][seen])).sum(1), ITEMS
        ),
        [("p", (1, 0))],
        ITEMS,
    ),
    "categorical": Case(
        emstep.Categorical(ITEMS[:3]),
        lambda free: {"p": simplex([[[0.7, 0.2, 0.1]] * 3, [[0.1, 0.2, 0.7]] * 3], free(2, 3, 2))},
        by_pattern(lambda x, p, seen: np.log(p["p"][seen, x.astype(int)]).sum(1), ITEMS[:3]),
        [("p", (0, 1, 2))],
        ITEMS[:3],
    ),
    "multinomial": Case(
        emstep.Multinomial(ITEMS[:3]),
        lambda free: {"p": simplex([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]], free(2, 2))},
        by_pattern(multinomial, ITEMS[:3]),
        [("p", (0, 1))],
        ITEMS[:3],
    ),
    "exponential": Case(
        emstep.Exponential(XY),
        lambda free: {"rate": positive([[0.1, 3], [2, 0.2]], free)},
        by_cell(lambda x, p, _: stats.expon.logpdf(x, 0, 1 / p["rate"])),
        [("rate", (0, 1))],
    ),
    "gamma": Case(
        emstep.Gamma(XY),
        lambda free: {
            "mean": positive([[1, 20], [8, 3]], free),
            "shape": positive([[0.7, 5], [30, 2]], free),
        },
        by_cell(lambda x, p, _: stats.gamma.logpdf(x, p["shape"], 0, p["mean"] / p["shape"])),
        [("mean", (0, 1)), ("shape", (1, 0))],
    ),
    "negative binomial": Case(
        emstep.NegativeBinomial(XY),
        lambda free: {
            "mean": positive([[2, 30], [20, 3]], free),
            "size": positive([[2, 5], [4, 1]], free),
        },
        by_cell(
            lambda x, p, _: stats.nbinom.logpmf(x, p["size"], p["size"] / (p["size"] + p["mean"]))
        ),
        [("mean", (0, 1)), ("size", (1, 0))],
        has_prior=False,
    ),
    "censored exponential": Case(
        emstep.Exponential(XY, "event"),
        lambda free: {"rate": positive([[0.1, 3], [2, 0.2]], free)},
        by_cell(lambda x, p, cells: censored(stats.expon, x, cells, 0, 1 / p["rate"])),
        [("rate", (0, 1))],
    ),
    "weibull": weibull(None),
    "censored weibull": weibull("event"),
    "lognormal": lognormal(None),
    "censored lognormal": lognormal("event"),
    "gaussian regression": regression("gaussian"),
    "shared regression": regression("gaussian", shared="z"),
    "censored regression": regression("gaussian", event="event"),
    "poisson regression": regression("poisson"),
    "binomial regression": regression("binomial", trials="trials"),
}
every_case = pytest.mark.parametrize("name", CASES)
# For what does not touch the covariance's structure, a few of the structures suffice.
most_cases = pytest.mark.parametrize("name", [n for n in CASES if n not in CODES or "VV" in n[:2]])


@cache
def drawn(name, n=400):
    """Return the model's own samples at the true parameters, and their components."""
    case, rng = CASES[name], np.random.default_rng(1)
    given = pd.DataFrame({"trials": rng.integers(3, 12, n), "z": rng.normal(size=n), "event": 1})
    # Any valid rows make a fitted model, when it starts at the truth and takes no step.
    cells = rng.uniform(
        0.1, {"bernoulli": 2, "multinomial": 6}.get(name, 3), (n, len(case.columns))
    )
    seed = given.copy()
    seed[case.columns] = cells if case.family.is_continuous else np.floor(cells)
    frame, components = case.at(case.build()[0], seed).sample(X=given)
    return given.join(frame), components


@cache
def with_gaps(name):
    frame, rng = drawn(name)[0].copy(), np.random.default_rng(2)
    columns = CASES[name].columns
    frame[columns] = frame[columns].mask(rng.random((len(frame), len(columns))) < 0.15)
    if "event" in CASES[name].family.inputs:
        frame["event"] = (rng.random(len(frame)) < 0.8).astype(int)
    return frame


def holding(case, held):
    """Return the option `fixed` that holds each (key, index, value)."""
    fixed = {key: np.full(case.build()[0][key].shape, np.nan) for key, _, _ in held}
    for key, at, value in held:
        fixed[key][at] = value
    return fixed


def direct_maximum(case, frame, fixed=(), start=0.0):
    """Maximise the SciPy likelihood, with each (key, index, value) of `fixed` as a constraint."""

    def violations(theta):
        params = case.build(theta)[0]
        return [params[key][at] - value for key, at, value in fixed]

    found = optimize.minimize(
        lambda theta: -case.scores(case.build(theta)[0], frame).mean(),
        np.zeros(case.build()[1]) + start,
        method="SLSQP",
        bounds=[(-3, 3)] * case.build()[1],
        constraints={"type": "eq", "fun": violations} if fixed else (),
        options={"ftol": 1e-9},
    )
    assert found.success
    return -found.fun * len(frame)


@every_case
def test_density_is_scipys_with_and_without_gaps(name):
    case, frame = CASES[name], with_gaps(name)
    truth = case.build()[0]
    model = case.at(truth, frame)
    np.testing.assert_allclose(model.score_samples(frame), case.scores(truth, frame), atol=1e-10)
    assert model.n_parameters_ == case.build()[1]


@every_case
@pytest.mark.filterwarnings("ignore:.*max_iter")
def test_every_plain_step_obeys_the_proof(name):
    options = {"n_init": 1, "accelerate": False, "verify": True, "max_iter": 12}
    trace = Mixture(2, CASES[name].family, **options).fit(with_gaps(name)).trace_
    assert (trace["delta_q"] >= -1e-9).all()
    assert (trace["delta_h"] <= 1e-9).all()
    assert trace["log_likelihood"].iloc[-1] > trace["log_likelihood"].iloc[0]


@every_case
def test_default_fit_recovers_the_truth_from_its_own_samples(name):
    case, (frame, components) = CASES[name], drawn(name, 2000)
    truth, count = case.build()
    model = Mixture(2, case.family).fit(frame)
    assert model.status_ == "converged"
    # Twice the gain over the truth is chi-squared only if the samples come from the truth.
    assert (
        0
        < 2 * (model.log_likelihood_ - case.scores(truth, frame).sum())
        < stats.chi2.isf(1e-4, count)
    )
    assert (model.predict(frame) == components).mean() > 0.8


@every_case
def test_fit_with_gaps_and_fixed_entries_is_the_direct_maximum(name):
    case, frame = CASES[name], with_gaps(name)
    truth, count = case.build()
    held = [(f"{case.family.name}.{key}", at) for key, at in case.held]
    held = [(key, at, 1.1 * truth[key][at]) for key, at in held]
    model = Mixture(2, case.family, fixed=holding(case, held), verify=True).fit(frame)
    assert model.log_likelihood_ == pytest.approx(direct_maximum(case, frame, held), abs=2e-3)
    assert model.log_likelihood_ == pytest.approx(case.scores(model.params_, frame).sum())
    assert model.n_parameters_ == count - len(held)
    assert [model.params_[key][at] for key, at, _ in held] == pytest.approx([h[2] for h in held])


def test_a_censored_weibull_fit_passes_a_lower_maximum():
    """One event column censors both x and y here, though only x was cut. That misfit gives the
    likelihood two maxima 2.6 apart, and an optimiser that starts from the truth finds the lower.
    """
    case, frame = CASES["censored weibull"], drawn("censored weibull")[0].copy()
    rng = np.random.default_rng(2)
    frame[XY] = frame[XY].mask(rng.random((len(frame), 2)) < 0.15)
    limits = frame["x"].quantile(rng.uniform(0.4, 1, len(frame))).to_numpy()
    frame = frame.assign(event=frame["x"] <= limits, x=frame["x"].clip(upper=limits))
    held = [("weibull.scale", (0, 1), 9.9), ("weibull.shape", (1, 0), 4.4)]
    model = Mixture(2, case.family, fixed=holding(case, held)).fit(frame)
    assert model.log_likelihood_ == pytest.approx(case.scores(model.params_, frame).sum())
    assert model.log_likelihood_ > direct_maximum(case, frame, held) + 2
    starts = np.random.default_rng(0).normal(0, 0.7, (4, case.build()[1]))
    best = max(direct_maximum(case, frame, held, start) for start in starts)
    assert model.log_likelihood_ == pytest.approx(best, abs=2e-3)


@pytest.mark.parametrize("family", [emstep.Weibull, emstep.LogNormal])
@pytest.mark.parametrize("share", [0.1, 0.6])
def test_censoring_at_a_fixed_time_gives_scipys_fit(family, share):
    law = stats.weibull_min if family is emstep.Weibull else stats.lognorm
    times = law.rvs(1.4, scale=7, size=300, random_state=0)
    is_cut = times > (end := np.quantile(times, share))
    frame = pd.DataFrame({"t": np.minimum(times, end), "event": ~is_cut})
    fit = law(*law.fit(stats.CensoredData.right_censored(frame["t"], is_cut), floc=0))
    best = fit.logpdf(times[~is_cut]).sum() + is_cut.sum() * fit.logsf(end)
    model = Mixture(1, family("t", "event")).fit(frame)
    assert model.log_likelihood_ == pytest.approx(best, abs=1e-3)


@every_case
def test_weights_equal_repeats(name):
    case, frame = CASES[name], with_gaps(name)
    repeats = np.random.default_rng(3).integers(0, 4, len(frame))
    model = Mixture(2, case.family, start=case.build()[0], tol=1e-7)
    expanded = frame.loc[frame.index.repeat(repeats)].sample(frac=1, random_state=0)
    wanted, bic = model.fit(expanded).params_, model.bic(expanded)
    model.fit(frame, sample_weight=repeats)
    assert model.bic(frame, sample_weight=repeats) == pytest.approx(bic, abs=1e-5)
    for key, value in model.params_.items():
        np.testing.assert_allclose(value, wanted[key], rtol=1e-3, atol=1e-4)


@most_cases
def test_labels_and_groups_enter_the_likelihood(name):
    case, frame, components = CASES[name], with_gaps(name), drawn(name)[1]
    groups = np.argsort(np.argsort(components, kind="stable")) // 2 * 2 + components
    labels = np.where(groups % 5 == 0, 1 - components, np.nan)  # The smaller component first.
    model = Mixture(2, case.family, verify=True, n_init=2).fit(frame, labels=labels, group=groups)
    params, joint = model.params_, []
    for j in range(2):
        alone = {key: value[[j, j]] for key, value in params.items()} | {"weights": [0.5, 0.5]}
        scores = np.where(labels == 1 - j, -np.inf, case.scores(alone, frame))
        joint.append(
            pd.Series(scores).groupby(groups).agg(np.add.reduce) + np.log(params["weights"][j])
        )
    assert model.log_likelihood_ == pytest.approx(np.logaddexp(*joint).sum())
    assert (model.predict(frame, group=groups) == 1 - components).mean() > 0.85


@every_case
def test_prior_shrinks_the_components_together_or_is_refused(name):
    case, frame = CASES[name], with_gaps(name)
    if not case.has_prior:
        with pytest.raises(ValueError, match="no conjugate prior"):
            Mixture(2, case.family, prior=5).fit(frame)
        return
    plain, shrunk = (
        Mixture(2, case.family, start=case.build()[0], prior=prior, verify=True).fit(frame)
        for prior in (None, 5)
    )
    assert shrunk.log_likelihood_ == pytest.approx(case.scores(shrunk.params_, frame).sum())
    assert shrunk.log_likelihood_ < plain.log_likelihood_
    key = list(plain.params_)[1]
    if isinstance(case.family, emstep.Gaussian):  # By default its prior leaves the means free.
        centre = {case.family.name: {"rows": 5, "mean": frame[XY].mean().to_numpy()}}
        shrunk = Mixture(2, case.family, start=case.build()[0], prior=centre).fit(frame)
    assert np.ptp(shrunk.params_[key], axis=0).sum() < np.ptp(plain.params_[key], axis=0).sum()


def test_a_t_with_light_tails_takes_the_normal_prior():
    frame = drawn("VVV")[0][XY]
    normal = Mixture(2, emstep.Gaussian(), prior=50).fit(frame).params_
    t = Mixture(2, emstep.StudentT(), prior=50, fixed={"studentt.df": 1e7}).fit(frame).params_
    np.testing.assert_allclose(t["studentt.covariance"], normal["gaussian.covariance"], rtol=2e-3)


@pytest.mark.parametrize(
    "name", ["bernoulli", "gamma", "censored exponential", "lognormal", "gaussian regression"]
)
def test_gradient_is_that_of_q_away_from_the_e_step(name):
    case, table, rng = CASES[name], Table(with_gaps(name)), np.random.default_rng(0)
    family = case.family.bind(table)
    params = {key.split(".")[1]: v for key, v in case.build()[0].items() if key != "weights"}
    work = family.evaluate(family.read(table), prepared := family.prepare(params))[1]
    stats = family.summarize(family.statistics(work, rng.random((2, table.n_rows))), prepared)
    params = {key: value * rng.uniform(0.8, 1, value.shape) for key, value in params.items()}
    for key, slope in family.gradient(params, stats).items():
        way = 1e-6 * rng.normal(size=slope.shape)
        up, down = (family.q(params | {key: params[key] + s * way}, stats) for s in (1, -1))
        assert (up - down) / 2 == pytest.approx(np.vdot(slope, way), rel=1e-5)


@most_cases
def test_impute_fills_only_the_gaps_and_survives_pickling(name):
    case, frame = CASES[name], with_gaps(name)
    model = pickle.loads(pickle.dumps(case.at(case.build()[0], frame)))
    before, filled = frame.copy(), model.impute(frame)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame, check_dtype=False)
    assert filled.notna().all(axis=None)
    assert np.isfinite(model.score_samples(filled)).all()


@pytest.mark.parametrize("name", [name for name in CASES if name != "multinomial"])
def test_impute_gives_the_conditional_mean_or_the_likeliest_value(name):
    case, frame = CASES[name], drawn(name)[0]
    truth, column = case.build()[0], case.columns[-1]
    if not case.family.is_continuous:
        grid = np.arange({"bernoulli": 2, "categorical": 3}.get(name, 500))
    elif frame[column].min() > 0:
        grid = np.exp(np.linspace(-15, 7, 3000))
    else:
        grid = np.sinh(np.linspace(-10, 10, 3000))
    odds = np.exp(case.scores(truth, frame.iloc[[0] * len(grid)].assign(**{column: grid})))
    wanted = np.average(grid, weights=odds * np.gradient(grid))
    wanted = odds.argmax() if name in ("bernoulli", "categorical") else wanted
    filled = case.at(truth, frame).impute(frame[:1].assign(**{column: np.nan}))
    assert filled[column][0] == pytest.approx(wanted, rel=1e-4)


def test_multinomial_imputes_in_proportion_to_the_cells_that_are_there():
    model = Mixture(1, emstep.Multinomial()).fit([[5, 3, 2], [10, 6, 4], [5, 3, 2]])
    filled = model.impute(np.array([[np.nan, 6, 4], [np.nan] * 3, [1, np.nan, np.nan]]))
    np.testing.assert_allclose(filled, [[10, 6, 4], [5, 3, 2], [1, 0.6, 0.4]])


def test_multinomial_draws_keep_the_totals_of_given_rows():
    rows = np.array([[5, 3, 2], [100, 60, 40], [0, 0, 1]])
    model = Mixture(1, emstep.Multinomial()).fit(rows)
    assert model.sample(X=rows)[0].sum(1).tolist() == [10, 200, 1]
    assert model.sample(2)[0].sum(1).tolist() == [10, 10]


def quantiles(law, n):
    return law.ppf((np.arange(n) + 0.5) / n)


@pytest.mark.parametrize("d", [1, 2, 5, 30])
@pytest.mark.parametrize("df", [0.3, 5, 39, 41, 1e4])
def test_t_density_in_any_dimension(d, df):
    rows = np.random.default_rng(0).normal(size=(200, d))
    fixed = {"studentt.mean": 0, "studentt.covariance": 1, "studentt.df": df}
    scores = Mixture(1, emstep.StudentT(), fixed=fixed).fit(rows).score_samples(rows)
    np.testing.assert_allclose(scores, stats.multivariate_t.logpdf(rows, np.zeros(d), df=df))


def test_a_t_step_counts_the_square_of_a_row_whose_weight_is_tiny():
    d = k = 14
    rng, means, df = np.random.default_rng(0), 300 * np.eye(d), np.array([5.0] + [30.0] * (k - 1))
    rows = rng.normal(size=(60 * k, d)) + np.repeat(means, 60, 0)
    rows[5] *= 1e13
    start = {"studentt.mean": means, "studentt.covariance": 1, "weights": np.full(k, 1 / k)}
    model = Mixture(k, emstep.StudentT(), start=start, fixed={"studentt.df": df}, max_iter=1)
    with pytest.warns(FitWarning, match="max_iter"):
        found = model.fit(rows).params_["studentt.covariance"][0]
    weights = (5 + d) / (5 + np.square(rows[:60] - means[0]).sum(1))
    centred = rows[:60] - np.average(rows[:60], 0, weights)
    np.testing.assert_allclose(found, centred.T * weights @ centred / 60, atol=1e-8)


@pytest.mark.parametrize("df", [0.5, 1, 4, 30])
def test_t_reaches_scipys_fit_in_few_steps_and_keeps_its_tails(df):
    x = quantiles(stats.t(df, 5, 2), 1000)
    model = Mixture(1, emstep.StudentT()).fit(x)
    best = stats.t.logpdf(x, *stats.t.fit(x, df, loc=5, scale=2)).sum()
    assert model.log_likelihood_ == pytest.approx(best, abs=1e-3)
    assert len(model.trace_) < 40
    assert not len(model.set_aside_)


def test_t_becomes_normal_on_light_tails():
    rows = np.random.default_rng(0).random((2000, 3))
    model = Mixture(1, emstep.StudentT(), verify=True).fit(rows)
    assert model.log_likelihood_ == pytest.approx(Mixture(1).fit(rows).log_likelihood_, abs=1e-3)
    assert model.params_["studentt.df"] > 1e6
    assert len(model.trace_) < 15


@pytest.mark.parametrize("name", ["t", "t shared"])
def test_t_gradient_is_that_of_the_likelihood(name):
    case, frame = CASES[name], with_gaps(name)
    fitted = case.at(case.build()[0], frame)
    model, params, rows = fitted._model, fitted._outcome.params, fitted._observations(frame)
    gradient = model.slots[0].part.gradient(params[0], model.e_step(params, rows)[1][0])
    for key, value in params[0].items():
        way = 1e-6 * np.random.default_rng(0).normal(size=value.shape)
        way = way + way.mT if key == "covariance" else way
        up, down = (
            model.e_step([params[0] | {key: value + sign * way}, params[1]], rows)[0]
            for sign in (1, -1)
        )
        assert (up - down) / 2 == pytest.approx(np.vdot(gradient[key], way), rel=1e-5)


@pytest.mark.parametrize("shape", [0.02, 1, 50, 1e6])
def test_gamma_is_scipys_fit_at_any_shape(shape):
    x = quantiles(stats.gamma(shape), 200)
    params = Mixture(1, emstep.Gamma()).fit(x).params_
    assert params["gamma.shape"].item() == pytest.approx(stats.gamma.fit(x, floc=0)[0], rel=1e-6)
    assert params["gamma.mean"].item() == pytest.approx(x.mean())


@pytest.mark.parametrize(
    ("family", "tied", "start"),
    [
        (emstep.Gamma(), 9, {"gamma.mean": [2, 9], "gamma.shape": [2, 500]}),
        (emstep.Exponential(), 0, {"exponential.rate": [0.5, 100]}),
        (emstep.StudentT(), 9, {"studentt.mean": [2, 9], "studentt.covariance": [[[2]], [[0.1]]]}),
    ],
)
def test_collapse_onto_tied_values_is_reported(family, tied, start):
    x = np.append(quantiles(stats.gamma(2), 100), [tied] * 8)
    with pytest.warns(FitWarning, match="collapsed"):
        model = Mixture(2, family, start=start, verify=True).fit(x)
    assert model.status_ == "degenerate"
    assert Mixture([1, 2], family).fit(x).status_ == "converged"


@pytest.mark.parametrize("name", ["gamma", "exponential", "t"])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_do_not_matter(name, unit):
    family, frame = CASES[name].family, with_gaps(name)[XY]
    plain, scaled = (Mixture(2, family).fit(frame * [size, 1]) for size in (1, unit))
    shift = frame["x"].count() * np.log(unit)
    assert scaled.log_likelihood_ + shift == pytest.approx(plain.log_likelihood_, abs=2e-3)


def test_a_rate_fixed_at_zero_is_a_cured_share():
    times = np.append(quantiles(stats.expon(scale=2), 300), [50] * 100)
    frame = pd.DataFrame({"time": times, "died": times < 50})
    fixed = {"exponential.rate": [np.nan, 0]}
    params = Mixture(2, emstep.Exponential("time", "died"), fixed=fixed).fit(frame).params_
    assert params["weights"] == pytest.approx([0.75, 0.25], abs=1e-4)
    assert params["exponential.rate"][0] == pytest.approx(1 / times[:300].mean(), rel=1e-3)


@pytest.mark.parametrize(
    ("family", "value"),
    [
        (emstep.Poisson("x"), -1),
        (emstep.Poisson("x"), 1.5),
        (emstep.Bernoulli("x"), 2),
        (emstep.Binomial("x", 3), 4),
        (emstep.Binomial("x", "y"), 2),
        (emstep.Multinomial(XY), -2),
        (emstep.Gamma("x"), 0),
        (emstep.Exponential("x"), -0.5),
        (emstep.Exponential("y", event="x"), 2),
        (emstep.StudentT("x"), np.inf),
        (emstep.Gaussian("x"), "tall"),
    ],
    ids=str,
)
def test_a_bad_cell_is_named(family, value):
    frame = pd.DataFrame({"x": [1, 1, value, 1], "y": 1}, index=list("pqrs"))
    with pytest.raises(DataError, match=f"Column 'x', row r holds '?{value}"):
        Mixture(1, family).fit(frame)


@pytest.mark.parametrize("value", [{"x": 1}, {1}, [[1]], [1, None], np.nan], ids=str)
def test_a_point_mass_needs_plain_values(value):
    with pytest.raises(ValueError, match="value must be"):
        emstep.PointMass(value=value)


def test_levels_give_the_categories_and_their_order(tmp_path):
    frame = pd.DataFrame({"x": ["low", "high", "low", "low"], "y": [2, 0, 2, 0]})
    family = emstep.Categorical(levels={"x": ["low", "mid", "high"]})
    Mixture(1, family).fit(frame).save(tmp_path / "model.json")
    model = emstep.load(tmp_path / "model.json")
    assert model.families_[0].categories == [["low", "mid", "high"], [0, 2]]
    np.testing.assert_allclose(model.params_["categorical.p"], [[[0.75, 0, 0.25], [0.5, 0.5, 0]]])
    with pytest.raises(DataError, match="Column 'y', row 0 holds 2"):
        Mixture(1, emstep.Categorical("y", levels=[0, 1])).fit(frame)
    for levels in "low", [], ["low", "low"], ["low", None], {"low"}, {"z": [1]}:
        with pytest.raises(ValueError, match="levels"):
            Mixture(1, emstep.Categorical("x", levels=levels)).fit(frame)


def test_categories_match_regardless_of_case_and_spaces_unless_in_doubt():
    known = pd.DataFrame({"x": ["Yes", "Yes", "Yes", "No", "No", "ab", "AB", "AB"]})
    model = Mixture(1, emstep.Categorical()).fit(known)
    scores = model.score_samples(pd.DataFrame({"x": [" YES ", "no", "ab", "AB"]}))
    assert np.exp(scores) == pytest.approx(np.array([3, 2, 1, 2]) / 8)
    with pytest.raises(DataError, match="row 0 holds 'Ab'"):
        model.predict(pd.DataFrame({"x": ["Ab"]}))


@pytest.mark.parametrize("family", [emstep.NegativeBinomial, emstep.StudentT])
def test_a_bootstrap_that_reaches_the_poisson_or_normal_limit_reads_as_a_boundary(family):
    rng = np.random.default_rng(int(family is emstep.NegativeBinomial))
    x = rng.poisson(5, 300) if family is emstep.NegativeBinomial else rng.standard_t(20, 300)
    model = Mixture(1, family()).fit(x)
    table = model.estimates(method="bootstrap", n_boot=40)
    mean, last = table.iloc[1], table.iloc[-1]
    assert last["lower"] < last["estimate"] < 200
    assert (last["note"], np.isnan(last["std_error"])) == ("boundary", True)
    assert mean["std_error"] == pytest.approx(x.std() / np.sqrt(300), rel=0.3)
