"""Regressions, membership, and the families that take Newton steps, on simulated data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, log_softmax, logsumexp

from emstep import (
    DataError,
    FitWarning,
    Gaussian,
    LogNormal,
    Mixture,
    NegativeBinomial,
    Poisson,
    Regression,
    StudentT,
    Weibull,
)
from emstep.data.table import Table
from emstep.families.membership import Membership
from emstep.trees import flatten, unflatten


def simulate(n=400, seed=0):
    rng = np.random.default_rng(seed)
    x, z, trials = rng.normal(size=n), rng.normal(size=n), rng.integers(5, 30, n)
    second = rng.random(n) < expit(z - 0.5)
    line = np.where(second, 2 - 0.5 * x, -0.5 + 0.7 * x) + 0.3 * z
    y, limit = rng.normal(line, np.where(second, 0.3, 0.5)), rng.normal(2.5, 1, n)
    time, end = np.where(second, 9, 1) * rng.weibull(3, n), rng.uniform(0, 25, n)
    return pd.DataFrame(
        {"x": x, "z": z, "trials": trials, "y": y, "capped": np.minimum(y, limit)}
        | {"seen": y < limit, "count": rng.poisson(np.exp(line + 1))}
        | {"wins": rng.binomial(trials, expit(line)), "time": np.minimum(time, end)}
        | {"died": time < end, "visits": rng.negative_binomial(4, np.where(second, 0.1, 0.7))}
    )


DATA = simulate()
pytestmark = pytest.mark.filterwarnings("error::emstep.FitWarning")


def line(params, data):
    return params["coefficient"] @ np.array([np.ones(len(data)), data.x, data.z])


def censored(law, values, events):
    return np.where(events, law.logpdf(values), law.logsf(values))


def normal(p, d):
    return stats.norm(line(p, d), np.sqrt(p["variance"])[:, None])


def lognormal(p):
    return stats.lognorm(np.sqrt(p["variance"]), scale=np.exp(p["mean"]))


# Each family with its (k, n) log densities by SciPy.
CASES = {
    "gaussian": (Regression("y ~ x + z"), lambda p, d: normal(p, d).logpdf(d.y)),
    "shared": (Regression("y ~ x + z", shared="z"), lambda p, d: normal(p, d).logpdf(d.y)),
    "censored": (
        Regression("capped ~ x + z", event="seen"),
        lambda p, d: censored(normal(p, d), d.capped, d.seen),
    ),
    "poisson": (
        Regression("count ~ x + z", "poisson"),
        lambda p, d: stats.poisson.logpmf(d["count"], np.exp(line(p, d))),
    ),
    "binomial": (
        Regression("wins ~ x + z", "binomial", "trials", shared=["z"]),
        lambda p, d: stats.binom.logpmf(d.wins, d.trials, expit(line(p, d))),
    ),
    "negative binomial": (
        NegativeBinomial("visits"),
        lambda p, d: stats.nbinom.logpmf(d.visits, p["size"], p["size"] / (p["size"] + p["mean"])),
    ),
    "weibull": (
        Weibull("time", "died"),
        lambda p, d: censored(stats.weibull_min(p["shape"], scale=p["scale"]), d.time, d.died),
    ),
    "lognormal": (LogNormal("time"), lambda p, d: lognormal(p).logpdf(d.time)),
    "censored lognormal": (
        LogNormal("time", "died"),
        lambda p, d: censored(lognormal(p), d.time, d.died),
    ),
}
REGRESSIONS = list(CASES)[:5]


def own_params(model, name=None):
    prefix = f"{name or model.families_[0].name}."
    return {k.removeprefix(prefix): v for k, v in model.params_.items() if k.startswith(prefix)}


def slopes(function, params, step=1e-5):
    at = flatten(params, params)
    ends = [
        [function(unflatten(at + sign * way, params)) for way in step * np.eye(len(at))]
        for sign in (1, -1)
    ]
    return np.subtract(*ends) / (2 * step)


@pytest.mark.parametrize("case", CASES)
def test_the_fit_is_a_maximum_of_scipys_likelihood(case):
    family, densities = CASES[case]
    model = Mixture(2, family, membership="~ z", verify=True, tol=1e-9).fit(DATA)
    params = own_params(model) | {"odds": model.params_["membership.coefficient"]}

    def likelihood(p):
        weights = log_softmax(p["odds"] @ [np.ones(len(DATA)), DATA.z], 0)
        return logsumexp(densities(p, DATA) + weights, 0).sum()

    assert model.status_ == "converged"
    assert model.log_likelihood_ == pytest.approx(likelihood(params), abs=1e-8)
    assert not params["odds"][0].any()
    assert params["odds"][1] == pytest.approx([-0.5, 1], abs=0.45)
    gradient = unflatten(slopes(likelihood, params), params)
    if is_shared := bool(getattr(family, "shared", None)):
        assert np.ptp(params["coefficient"][:, 2]) == 0
        gradient["coefficient"][:, 2] = gradient["coefficient"][:, 2].sum()
    assert abs(flatten(gradient, params)).max() < 2e-3
    assert model.n_parameters_ == len(flatten(params, params)) - 2 - is_shared


@pytest.mark.parametrize(
    "case", [*(c for c in CASES if c not in ("gaussian", "shared", "lognormal")), None]
)
def test_gradient_and_information_are_the_derivatives_of_q(case):
    rng, table = np.random.default_rng(1), Table(DATA.assign(x=DATA.x + 1))
    family = (CASES[case][0] if case else Membership("x + z")).bind(table)
    rows, resp = family.read(table), rng.random((3, len(DATA)))
    params = {key: rng.uniform(0.5, 1.5, (3, *own.shape)) for key, own in family.spaces.items()}

    def evaluate(p):
        densities, work = family.evaluate(rows, prepared := family.prepare(p))
        return np.vdot(densities, resp), family.summarize(family.statistics(work, resp), prepared)

    def gradient(p):
        return flatten(family.gradient(p, evaluate(p)[1]), p)

    assert gradient(params) == pytest.approx(slopes(lambda p: evaluate(p)[0], params), rel=1e-5)
    information = family.information(params, evaluate(params)[1])
    np.testing.assert_allclose(information, -slopes(gradient, params), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("case", REGRESSIONS)
def test_offsets_and_units_of_covariates_do_not_matter(case):
    model = Mixture(2, CASES[case][0], membership="z", verify=True)
    plain = model.fit(DATA).log_likelihood_, own_params(model)["coefficient"][:, 1:]
    model.fit(DATA.assign(x=1e-12 * DATA.x, z=1e6 * (DATA.z + 1e8)))
    assert model.log_likelihood_ == pytest.approx(plain[0], abs=1e-3)
    moved = own_params(model)["coefficient"][:, 1:] * [1e-12, 1e6]
    np.testing.assert_allclose(moved, plain[1], atol=2e-3)


@pytest.mark.parametrize("case", ["gaussian", "censored", "weibull", "censored lognormal"])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_of_the_response_do_not_matter(case, unit):
    family = CASES[case][0]
    name, events = family.columns[0], DATA[family.event].sum() if family.event else len(DATA)
    moved = DATA.assign(**{name: unit * (DATA[name] + 1e8 * (case in REGRESSIONS))})
    first, second = (Mixture(2, family, verify=True).fit(data) for data in (DATA, moved))
    expected = first.log_likelihood_ - events * np.log(unit)
    assert second.log_likelihood_ == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_weights_are_repeats_and_an_empty_response_adds_nothing(case):
    family = CASES[case][0]
    repeats = np.arange(len(DATA)) % 3 + 1
    gaps = DATA.head(30).assign(**{family.columns[0]: np.nan})
    longer = pd.concat([gaps, DATA.loc[DATA.index.repeat(repeats)][::-1]])
    weighted = Mixture(2, family).fit(DATA, sample_weight=repeats)
    model = Mixture(2, family).fit(longer)
    assert model.log_likelihood_ == pytest.approx(weighted.log_likelihood_, abs=2e-3)
    # The mean of many draws for a row is what `impute` gives it.
    row = gaps.head(1)
    drawn = pickle.loads(pickle.dumps(model)).sample(X=row.iloc[np.zeros(20_000, int)])[0]
    filled = model.impute(row)[family.columns[0]].item()
    assert abs(drawn.mean().item() - filled) < 4 * drawn.sem().item()


@pytest.mark.parametrize("family", [Weibull, LogNormal, NegativeBinomial])
def test_columns_are_independent(family):
    data = pd.DataFrame(
        {"a": 3 * DATA.visits + 1.0, "b": (5 * DATA["count"] + 1).where(DATA.x < 1)}
    )
    apart = Mixture(2, [family("a"), family("b")]).fit(data).log_likelihood_
    assert Mixture(2, family()).fit(data).log_likelihood_ == pytest.approx(apart, abs=2e-3)


def test_a_row_with_no_response_needs_no_covariates():
    whole = DATA.assign(g=np.where(DATA.z > 0, "up", "down"))
    data = whole.assign(**{name: whole[name].where(whole.index > 4) for name in ("y", "x", "g")})
    model = Mixture(2, Regression("y ~ x * g"))
    without = model.fit(whole[5:]).log_likelihood_
    assert model.fit(data).log_likelihood_ == pytest.approx(without, abs=2e-3)
    assert model.predict_proba(data)[0] == pytest.approx(model.params_["weights"])
    with pytest.raises(DataError, match="'x', row 0 is empty"):
        model.impute(data)


@pytest.mark.parametrize("family", [Regression("y ~ z", shared="z"), StudentT("y", True)])
def test_unlike_components_cannot_share(family):
    with pytest.raises(ValueError, match="cannot share"):
        Mixture(components=[family, family]).fit(DATA)


def test_a_group_draws_its_component_once():
    data = DATA.assign(unit=np.arange(len(DATA)) % 100)
    data["z"] = data.groupby("unit").z.transform("first")
    model = Mixture(2, Poisson("count"), membership="z").fit(data, group="unit")
    rates, odds = model.params_["poisson.rate"], model.params_["membership.coefficient"]
    table = stats.poisson.logpmf(data["count"], rates).reshape(2, -1, 100).sum(1)
    table += log_softmax(odds @ [np.ones(100), data.z[:100]], 0)
    assert model.log_likelihood_ == pytest.approx(logsumexp(table, 0).sum())


def test_a_fixed_slope_is_an_offset():
    rng = np.random.default_rng(0)
    exposure = 1e150 * rng.uniform(0.1, 1, 50)
    data = pd.DataFrame({"exposure": exposure, "n": rng.poisson(2e-149 * exposure)})
    fixed = {"regression.coefficient": [[np.nan, 1]]}
    model = Mixture(1, Regression("n ~ log(exposure)", "poisson"), fixed=fixed).fit(data)
    expected = [np.log(data.n.sum() / exposure.sum()), 1]
    assert own_params(model)["coefficient"][0] == pytest.approx(expected, abs=1e-5)
    assert model.n_parameters_ == 1


def test_a_fixed_shape_of_one_is_exponential():
    model = Mixture(1, Weibull("time", "died"), fixed={"weibull.shape": 1}).fit(DATA)
    assert own_params(model)["scale"].item() == pytest.approx(DATA.time.sum() / DATA.died.sum())


def test_fixed_log_odds_leave_the_count():
    fixed = {"membership.coefficient": [[np.nan, np.nan], [np.nan, 0]]}
    held = Mixture(2, Gaussian("y"), membership="z", fixed=fixed).fit(DATA)
    plain = Mixture(2, Gaussian("y")).fit(DATA)
    assert held.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=2e-3)
    assert held.n_parameters_ == plain.n_parameters_


def test_the_prior_is_imagined_rows():
    prior = {"regression": {"rows": 50, "coefficient": [[0, 0]], "variance": [2]}}
    model = Mixture(1, Regression("y ~ x"), prior=prior, verify=True).fit(DATA)
    slope, intercept = np.polyfit(DATA.x, DATA.y, 1) * 400 / 450
    fitted = intercept + slope * DATA.x
    variance = (np.sum((DATA.y - fitted) ** 2) + 50 * (2 + np.mean(fitted**2))) / 450
    assert own_params(model)["coefficient"][0] == pytest.approx([intercept, slope])
    assert own_params(model)["variance"][0] == pytest.approx(variance)
    with pytest.raises(ValueError, match="no conjugate prior"):
        Mixture(1, CASES["poisson"][0], prior=1).fit(DATA)


@pytest.mark.parametrize(
    ("case", "start"),
    [
        ("poisson", {"regression.coefficient": [[-30, 10, 10]]}),
        ("binomial", {"regression.coefficient": [[50, -40, 0]]}),
        ("censored", {"regression.coefficient": [[1e4, 0, 0]], "regression.variance": 1e-2}),
        ("weibull", {"weibull.scale": 1e-2, "weibull.shape": 20}),
        ("weibull", {"weibull.scale": 1e9, "weibull.shape": 0.01}),
        ("negative binomial", {"negativebinomial.mean": 1e6, "negativebinomial.size": 1e9}),
    ],
)
def test_a_far_start_reaches_the_maximum(case, start):
    best = Mixture(1, CASES[case][0]).fit(DATA).log_likelihood_
    model = Mixture(1, CASES[case][0], start=start, accelerate=False).fit(DATA)
    assert model.log_likelihood_ == pytest.approx(best, abs=1e-3)


def test_a_gross_outlier_of_a_covariate_does_not_stall_the_steps():
    data = pd.DataFrame({"x": DATA.x, "high": DATA.x + DATA.z > 0})
    best = optimize.minimize(
        lambda b: np.logaddexp(0, (b[0] + b[1] * data.x) * (1 - 2 * data.high)).sum(), [0, 0]
    )
    data.loc[len(data)] = 1e6, True
    model = Mixture(1, Regression("high ~ x", "binomial")).fit(data)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize("event", [None, "seen"])
def test_lines_with_next_to_no_noise(event):
    rng, x = np.random.default_rng(0), np.arange(200.0)
    y = np.where(x % 3, 10 * x, 500 - 3 * x) + rng.normal(0, 1e-5, 200)
    data = pd.DataFrame({"x": x, "y": y, "seen": 1})
    model = Mixture(2, Regression("y ~ x", event=event), verify=True).fit(data)
    assert model.status_ == "converged"
    assert np.sqrt(own_params(model)["variance"]) == pytest.approx([1e-5, 1e-5], rel=0.2)


@pytest.mark.parametrize(
    "family",
    [Regression("y ~ x"), Regression("y ~ x", event="seen"), LogNormal("c"), Weibull("c", "seen")],
)
def test_an_exact_fit_is_degenerate(family):
    with pytest.warns(FitWarning, match="fits them exactly"):
        model = Mixture(1, family).fit(DATA.assign(y=3 * DATA.x + 1, c=2.5, seen=1))
    assert model.status_ == "degenerate"
    assert np.isfinite(model.log_likelihood_)


def test_a_line_through_a_few_rows_does_not_win():
    data = simulate(40).assign(y=lambda d: d.x + d.z)
    model = Mixture(2, Regression("y ~ x")).fit(data)
    assert model.status_ == "converged"
    assert own_params(model)["variance"].min() > 1e-3


def test_separation_ends_at_the_limit_and_is_told():
    with pytest.warns(FitWarning, match="coefficient of x, as when the covariates separate"):
        model = Mixture(1, Regression("up ~ x", "binomial")).fit(DATA.assign(up=DATA.x > 0))
    assert model.log_likelihood_ > -1e-3
    data = DATA.assign(g=np.where(DATA["count"] + (DATA.x > 0) == 0, "b", "a"))
    with pytest.warns(FitWarning, match=r"on the coefficient of g\[b\], as when"):
        model = Mixture(1, Regression("count ~ g", "poisson")).fit(data)
    rest = data["count"][data.g == "a"]
    assert model.log_likelihood_ == pytest.approx(
        stats.poisson.logpmf(rest, rest.mean()).sum(), abs=1e-3
    )


def two_logistic_curves(seed, n):
    rng = np.random.default_rng(seed)
    x, truth, which = rng.normal(size=(n, 2)), rng.normal(0, 2, (2, 3)), rng.integers(2, size=n)
    odds = truth[which, 0] + np.vecdot(x, truth[which, 1:])
    frame = pd.DataFrame(x, columns=["a", "b"])
    return frame.assign(y=rng.random(n) < expit(odds)), truth


@pytest.mark.parametrize("seed", [0, 1])
def test_a_step_that_gains_by_chance_loses_to_a_finite_optimum(seed):
    (frame, truth), family = two_logistic_curves(1, 300), Regression("y ~ a + b", "binomial")
    start = {"weights": 0.5, "regression.coefficient": truth}
    near = Mixture(2, family, start=start).fit(frame)
    model = Mixture(2, family, random_state=seed).fit(frame)
    assert model.log_likelihood_ == pytest.approx(near.log_likelihood_, abs=0.01)
    assert abs(model.params_["regression.coefficient"]).max() < 10


def test_a_negative_binomial_reaches_its_poisson_limit():
    counts = np.random.default_rng(0).binomial(10, 0.5, 100_000)
    model = Mixture(1, NegativeBinomial()).fit(counts)
    limit = stats.poisson.logpmf(counts, counts.mean()).sum()
    assert limit - 1e-3 < model.log_likelihood_ < limit + 1e-6
    assert len(model.trace_) <= 4  # Each is a whole pass, for data in a file too.


@pytest.mark.parametrize("family", [Weibull, LogNormal])
def test_a_component_that_never_fails(family):
    times = np.linspace(1, 2, 100)
    data = pd.DataFrame({"t": [*times, *[100.0] * 50], "died": [1] * 100 + [0] * 50})
    with pytest.warns(FitWarning, match="all of its rows are censored"):
        model = Mixture(2, family("t", "died")).fit(data)
    limit = Mixture(1, family()).fit(times).log_likelihood_ + 100 * np.log(2 / 3) - 50 * np.log(3)
    assert model.status_ == "converged"
    assert model.log_likelihood_ == pytest.approx(limit, abs=2e-3)
    with pytest.raises(DataError, match="'t' has no event"):
        Mixture(1, family("t", "died")).fit(data.assign(died=0))


@pytest.mark.parametrize(
    ("case", "column", "value"),
    [
        ("poisson", "count", -1),
        ("binomial", "wins", 99),
        ("negative binomial", "visits", 0.5),
        ("weibull", "died", 2),
        ("lognormal", "time", 0),
        ("censored", "seen", np.nan),
    ],
)
def test_a_bad_cell_is_pointed_at(case, column, value):
    data = DATA.astype(float)
    data.loc[7, column] = value
    with pytest.raises(DataError, match=f"'{column}', row 7"):
        Mixture(1, CASES[case][0]).fit(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "x + z"}, "needs a response"),
        ({"formula": "y ~ log(y)"}, "predict itself"),
        ({"family": "gamma"}, "family must be"),
        ({"trials": 3}, "trials belongs"),
        ({"family": "poisson", "event": "seen"}, "event marks"),
        ({"shared": "z"}, "shared term z is not in the formula"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Regression(**{"formula": "y ~ x"} | options)


def test_a_variance_may_fall_a_trillionfold_in_one_step():
    x = np.arange(30.0)
    y = 1 + 2 * x + np.random.default_rng(0).normal(size=30)
    line, (squares,), *_ = np.polyfit(x, y, 1, full=True)
    start = {"weights": [1], "regression.coefficient": [line[::-1]], "regression.variance": [1e12]}
    model = Mixture(1, [Regression("y ~ x")], start=start, accelerate=False, tol=0, max_iter=1)
    with pytest.warns(FitWarning, match="max_iter"):
        model.fit(pd.DataFrame({"x": x, "y": y}))
    assert model.params_["regression.variance"] == pytest.approx(squares / 30, rel=1e-9)
