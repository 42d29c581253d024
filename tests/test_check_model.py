"""Own models: `check_model` on right and wrong ones, and the standard errors of `em`."""

import pickle
from collections import UserDict
from dataclasses import dataclass
from math import log
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

import emstep
from emstep import AscentError, check_model, em
from emstep.families.normal.structures import CODES

RNG = np.random.default_rng(0)
X = np.concatenate([RNG.normal(0, 1, 1200), RNG.normal(3, 0.7, 800)])
START = {"w": np.array([0.4, 0.6]), "mean": np.array([-1.0, 2.0]), "var": np.array([1.0, 2.0])}
COUNTS = (125, 18, 20, 34)


class Blind:
    """Two normal components, with no `q`."""

    def joint(self, p, x):
        return np.log(p["w"])[:, None] + norm.logpdf(
            x, p["mean"][:, None], p["var"][:, None] ** 0.5
        )

    def posterior(self, p, x):
        joint = self.joint(p, x)
        return np.exp(joint - np.logaddexp(*joint))

    def e_step(self, p, x):
        r = self.posterior(p, x)
        return np.logaddexp(*self.joint(p, x)).sum(), (r.sum(1), r @ x, r @ x**2)

    def m_step(self, stats, p):
        n, first, second = stats
        return {"w": n / n.sum(), "mean": first / n, "var": second / n - (first / n) ** 2}


class Normals(Blind):
    def q(self, p, stats):
        n, first, second = stats
        squares = second - 2 * p["mean"] * first + n * p["mean"] ** 2
        return np.sum(n * np.log(p["w"] / np.sqrt(p["var"])) - squares / p["var"] / 2)


def changing(change, base=Normals, **members):
    """Return a model whose M-step ends with `change(new, counts, old)`."""

    def m_step(self, stats, p):
        new = base.m_step(self, stats, p)
        return new | change(new, stats[0], p)

    return type("Changed", (base,), {"m_step": m_step, **members})()


def with_posterior(posterior, base=Normals):
    return type("Changed", (base,), {"posterior": posterior})()


def softmax(table):
    return np.exp(table - logsumexp(table, 0))


def unbiased(new, n, old):
    return {"var": new["var"] * n / (n - 1)}


def damped(new, n, old):
    return {key: (new[key] + old[key]) / 2 for key in new}


def pooled(new, n, old):
    return {"var": np.full(2, new["var"] @ new["w"])}


class Linkage:
    def e_step(self, theta, y):
        value = y[0] * log(2 + theta) + (y[1] + y[2]) * log(1 - theta) + y[3] * log(theta)
        return value, (y[0] * theta / (2 + theta) + y[3], y[1] + y[2])

    def m_step(self, stats, theta):
        return stats[0] / sum(stats)


class LinkageWithQ(Linkage):
    def q(self, theta, stats):
        return stats[0] * log(theta) + stats[1] * log(1 - theta)


class LinkageWithPrior(LinkageWithQ):
    def log_prior(self, theta):
        return 3 * log(theta) + 5 * log(1 - theta)

    def m_step(self, stats, theta):
        return (stats[0] + 3) / (sum(stats) + 8)


class ForgetsPrior(LinkageWithPrior):
    m_step = Linkage.m_step


class WrongLikelihood(Normals):
    def e_step(self, p, x):
        value, stats = super().e_step(p, x)
        return value + 0.5 * np.log(p["var"]).sum(), stats


class WrongQ(Normals):
    def q(self, p, stats):
        return super().q(p, stats) - np.log(p["var"]).sum()


class ShiftsData(Normals):
    def e_step(self, p, x):
        x += 1e-3
        return super().e_step(p, x)


BUGS = {
    "divisor off by one": ("M-step", changing(unbiased)),
    "weights over n + 1": ("M-step", changing(lambda new, n, _: {"w": n / (n.sum() + 1)})),
    "weights smoothed": ("M-step", changing(lambda new, n, _: {"w": (n + 1) / (n.sum() + 2)})),
    "deviation for variance": ("M-step", changing(lambda new, *_: {"var": new["var"] ** 0.5})),
    "ridge": ("M-step", changing(lambda new, *_: {"var": new["var"] + 1e-3})),
    "variance forgotten": ("M-step", changing(lambda new, n, old: {"var": old["var"]})),
    "negative variance": ("M-step", changing(lambda new, *_: {"var": -new["var"]})),
    "half a step, undeclared": ("M-step", changing(damped)),
    "tempered posterior": ("E-step", with_posterior(lambda m, *a: softmax(0.999 * m.joint(*a)))),
    "posterior without weights": (
        "E-step",
        with_posterior(lambda m, p, x: softmax(m.joint(p | {"w": np.ones(2)}, x))),
    ),
    "posterior not normalised": ("E-step", with_posterior(lambda m, *a: np.exp(m.joint(*a)))),
    "hard assignment": ("E-step", with_posterior(lambda m, *a: softmax(1e9 * m.joint(*a)))),
    "posterior clipped": (
        "E-step",
        with_posterior(lambda m, *a: softmax(m.joint(*a)).clip(1e-4, 1 - 1e-4)),
    ),
    "likelihood of another model": ("E-step", WrongLikelihood()),
    "data changed": ("E-step", ShiftsData()),
    "wrong q": ("method q", WrongQ()),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_blamed_on_its_step_alone(bug):
    culprit, model = BUGS[bug]
    with pytest.raises(AscentError) as caught:
        check_model(model, X.copy(), START)
    named = [step for step in ("E-step", "M-step", "method q") if step in str(caught.value)]
    assert named == [culprit]


def test_the_inequalities_alone_would_miss_a_subtle_bug():
    em(changing(unbiased), X, START, accelerate=False, tol=1e9, max_iter=10)
    with pytest.raises(AscentError, match=r"M-step.*params\['var'\]"):
        check_model(changing(unbiased), X, START)


def test_an_m_step_must_heed_the_prior():
    with pytest.raises(AscentError, match="M-step"):
        check_model(ForgetsPrior(), COUNTS, 0.5)


@pytest.mark.parametrize(
    "model",
    [changing(unbiased, Blind), with_posterior(lambda m, *a: softmax(0.99 * m.joint(*a)), Blind)],
)
def test_a_bug_is_found_without_q(model):
    with pytest.raises(AscentError, match="E-step or the M-step"):
        check_model(model, X, START)


def test_a_partial_step_must_still_lead_to_the_maximum():
    model = changing(lambda new, n, old: damped(new | unbiased(new, n, old), n, old))
    model.only_raises_q = True
    with pytest.raises(AscentError, match="M-step"):
        check_model(model, X, START)


def hold_weights(self, p, anchor):
    return p | {"w": START["w"]}


def floor_variances(self, p, anchor):
    return p | {"var": np.maximum(p["var"], 0.9), "w": p["w"] / p["w"].sum()}


RIGHT = {
    "plain": Normals(),
    "no q": Blind(),
    "one variance": changing(pooled),
    "one variance, no q": changing(pooled, Blind),
    "half a step": changing(damped, only_raises_q=True),
    "weights held": changing(lambda new, n, old: {"w": old["w"]}, project=hold_weights),
    "floor": changing(lambda new, *_: floor_variances(0, new, 0), project=floor_variances),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_model_passes(name):
    check_model(RIGHT[name], X, START)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_verdict_does_not_depend_on_units(unit):
    start = START | {"mean": unit * START["mean"], "var": unit**2 * START["var"]}
    check_model(Normals(), chunks=np.split(unit * X, 2), start=start)
    with pytest.raises(AscentError, match="M-step"):
        check_model(changing(unbiased), unit * X, start)


@pytest.mark.parametrize("model", [Linkage(), LinkageWithQ()])
def test_linkage(model):
    check_model(model, COUNTS, 0.5)
    fit = em(model, COUNTS, 0.5, tol=1e-10)
    theta = fit.params
    assert theta == pytest.approx(0.626821, abs=1e-6)
    information = 125 / (2 + theta) ** 2 + 38 / (1 - theta) ** 2 + 34 / theta**2
    assert isinstance(fit.std_errors(), float)
    assert fit.std_errors() == pytest.approx(information**-0.5, rel=1e-5)
    assert fit.identifiability().missing_information == pytest.approx(0.1328, abs=1e-4)


def test_a_prior_adds_its_information():
    check_model(LinkageWithPrior(), COUNTS, 0.5)
    fit = em(LinkageWithPrior(), COUNTS, 0.5, tol=1e-10)
    information = 125 / (2 + fit.params) ** 2 + 43 / (1 - fit.params) ** 2 + 37 / fit.params**2
    assert fit.std_errors() == pytest.approx(information**-0.5, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "covariance", "fixed"),
    [
        ("plain", "full", None),
        ("no q", "full", None),
        ("half a step", "full", None),
        ("one variance", "tied", None),
        ("one variance, no q", "tied", None),
        ("weights held", "full", {"weights": START["w"]}),
    ],
)
def test_errors_agree_with_the_built_in_model(name, covariance, fixed):
    errors = em(RIGHT[name], X, START | {"var": np.ones(2)}).std_errors()
    start = {"weights": START["w"], "gaussian.mean": START["mean"], "gaussian.covariance": 1}
    model = emstep.Mixture(2, emstep.Gaussian(covariance=covariance), start=start, fixed=fixed)
    table = model.fit(X[:, None]).estimates().groupby("parameter")["std_error"]
    for key, parameter in {"w": "weights", "mean": "mean", "var": "variance"}.items():
        np.testing.assert_allclose(errors[key], table.get_group(parameter), rtol=1e-4)


@pytest.mark.parametrize("base", [Blind, Normals])
def test_what_the_m_step_holds_gets_no_error(base):
    model = changing(lambda new, n, old: {"w": old["w"], "var": np.maximum(new["var"], 1.5)}, base)
    errors = em(model, X, START).std_errors()
    assert np.isnan(errors["w"]).all()
    assert np.isnan(errors["var"][0])
    assert (errors["mean"] > 0).all()


@dataclass
class Alleles:
    a: float
    b: float
    o: float


class BloodGroups:
    def e_step(self, f, n):
        chances = f.a * (f.a + 2 * f.o), f.b * (f.b + 2 * f.o), 2 * f.a * f.b, f.o**2
        aa, bb = n[0] * f.a / (f.a + 2 * f.o), n[1] * f.b / (f.b + 2 * f.o)
        stats = np.array([n[0] + aa + n[2], n[1] + bb + n[2], n[0] - aa + n[1] - bb + 2 * n[3]])
        return n @ np.log(chances), stats

    def m_step(self, stats, f):
        return Alleles(*stats / stats.sum())


class BloodGroupsWithQ(BloodGroups):
    def q(self, f, stats):
        return stats @ np.log([f.a, f.b, f.o])


class ProjectedBloodGroups(BloodGroupsWithQ):
    def project(self, f, anchor):
        values = np.array([f.a, f.b, f.o])
        return Alleles(*values / values.sum()) if values.min() > 0 else None


@pytest.mark.parametrize("model", [BloodGroups(), BloodGroupsWithQ(), ProjectedBloodGroups()])
def test_frequencies_that_sum_to_one(model):
    people, start = np.array([420, 100, 40, 440]), Alleles(0.3, 0.3, 0.4)
    check_model(model, people, start)
    fit = em(model, people, start, tol=1e-10)
    a, b, o = fit.params.a, fit.params.b, fit.params.o
    # With o = 1 − a − b the likelihood is a product of powers of five linear forms.
    powers = np.array([460, 140, 880, 420, 100]) / np.square([a, b, o, a + 2 * o, b + 2 * o])
    forms = np.array([[1, 0], [0, 1], [-1, -1], [-1, -2], [-2, -1]])
    covariance = forms[:3] @ np.linalg.inv(forms.T * powers @ forms) @ forms[:3].T
    errors = fit.std_errors()
    np.testing.assert_allclose([errors.a, errors.b, errors.o], covariance.diagonal() ** 0.5, 1e-5)
    assert (fit.identifiability().rank, fit.identifiability().n_parameters) == (2, 2)


class Proportions:
    """Two independent binomial samples, of which nothing is hidden."""

    def e_step(self, p, heads):
        return self.q(p, heads), heads

    def m_step(self, heads, p):
        return heads / 100

    def q(self, p, heads):
        return heads @ np.log(p) + (100 - heads) @ np.log(1 - p)


@pytest.mark.parametrize("heads", [(30.0, 70.0), (30.0, 30.0)])
def test_a_sum_of_one_or_a_tie_by_chance_is_no_constraint(heads):
    fit = em(Proportions(), np.array(heads), np.full(2, 0.5))
    np.testing.assert_allclose(fit.std_errors(), 0.0021**0.5, 1e-5)
    assert fit.identifiability().n_parameters == 2


class Multinormal:
    def e_step(self, p, x):
        return multivariate_normal(*p).logpdf(x).sum(), (len(x), x.sum(0), x.T @ x)

    def m_step(self, stats, p):
        n, first, second = stats
        return first / n, second / n - np.outer(first, first) / n**2


def test_a_covariance_matrix_stays_symmetric():
    x = np.random.default_rng(1).normal(size=(200, 3)) @ np.triu(np.ones((3, 3)))
    check_model(Multinormal(), x, start := (np.zeros(3), np.eye(3)))
    fit = em(Multinormal(), x, start)
    variances = fit.params[1].diagonal()
    np.testing.assert_allclose(fit.std_errors()[0] ** 2, variances / 200, 1e-4)
    wishart = np.outer(variances, variances) + fit.params[1] ** 2
    np.testing.assert_allclose(fit.std_errors()[1] ** 2, wishart / 200, 1e-4)


class ThreeCoins:
    def e_step(self, p, tosses):
        a, b, c = p
        joint = np.array([[a * (1 - b), a * b], [(1 - a) * (1 - c), (1 - a) * c]])
        return tosses @ np.log(joint.sum(0)), joint / joint.sum(0) * tosses

    def m_step(self, n, p):
        return n[0].sum() / n.sum(), n[0, 1] / n[0].sum(), n[1, 1] / n[1].sum()


class ThreeCoinsWithQ(ThreeCoins):
    def q(self, p, n):
        a, b, c = p
        return np.sum(n * np.log([[a * (1 - b), a * b], [(1 - a) * (1 - c), (1 - a) * c]]))


@pytest.mark.parametrize("model", [ThreeCoins(), ThreeCoinsWithQ()])
@pytest.mark.parametrize("start", [(0.4, 0.6, 0.7), (0.5, 0.5, 0.5)])
def test_three_coins_get_no_errors(model, start):
    check_model(model, np.array([4, 6]), start)
    fit = em(model, np.array([4, 6]), start)
    assert np.isnan(fit.std_errors()).all()
    assert (fit.identifiability().rank, fit.identifiability().n_parameters) == (1, 3)


def test_chunks_starts_and_pickles():
    worse = START | {"mean": np.zeros(2), "var": np.ones(2), "w": np.full(2, 0.5)}
    fit = em(Normals(), chunks=np.split(X, 4), starts=[worse, START])
    with pytest.raises(ValueError, match="before pickling"):
        pickle.loads(pickle.dumps(fit)).std_errors()
    errors = fit.std_errors()["mean"]
    np.testing.assert_allclose(errors, em(Normals(), X, START).std_errors()["mean"], 1e-5)
    saved = pickle.dumps(fit)
    assert len(saved) < X.nbytes / 2
    np.testing.assert_array_equal(pickle.loads(saved).std_errors()["mean"], errors)


def simulated_table():
    rng = np.random.default_rng(2)
    z, x = rng.integers(2, size=300), rng.normal(size=300)
    columns = {
        "x": x,
        "u": np.where(rng.random(300) < 0.1, np.nan, 3 * z + rng.normal(size=300) + x),
        "v": x - 2 * z + rng.normal(size=300),
        "w": x + rng.standard_t(4, 300),
        "time": rng.gamma(2, 1 + 3 * z),
        "seen": rng.random(300) < 0.8,
        "count": rng.negative_binomial(3, 0.6 - 0.4 * z),
        "hits": rng.binomial(6, 0.2 + 0.5 * z),
        "kind": rng.choice(list("abc"), 300),
        "item": np.arange(300) // 3,
        "rater": np.arange(300) % 3,
    }
    return pd.DataFrame(columns)


FAMILIES = [
    *(("Gaussian", ["u", "v"], code) for code in CODES),
    ("StudentT", ["u", "w"]),
    ("Bernoulli", "seen"),
    ("Binomial", "hits", 6),
    ("Categorical", "kind"),
    ("Multinomial", ["hits", "count"]),
    ("Poisson", "count"),
    ("NegativeBinomial", "count"),
    ("Gamma", "time"),
    ("LogNormal", "time"),
    *((name, "time", "seen") for name in ("Exponential", "LogNormal", "Weibull")),
    ("Regression", "v ~ x"),
    ("Regression", "count ~ x", "poisson"),
]
ESTIMATORS = {
    "membership": lambda: emstep.Mixture(2, emstep.Gaussian("v"), membership="x"),
    "prior": lambda: emstep.Mixture(2, [emstep.Gaussian("v"), emstep.Poisson("count")], prior=2),
    "fixed": lambda: emstep.Mixture(
        2, emstep.Gaussian(["x", "v"]), fixed={"gaussian.mean": [[0, np.nan], [np.nan, np.nan]]}
    ),
    "floor": lambda: emstep.Mixture(2, emstep.Gaussian(["x", "v"], min_variance=1.0)),
    "shared": lambda: emstep.Mixture(2, emstep.Regression("v ~ x", shared="x")),
    "unlike": lambda: emstep.Mixture(
        components=[[emstep.PointMass("count")], [emstep.Poisson("count")]]
    ),
    "noise": lambda: emstep.Mixture(components=[[emstep.Uniform("w")], [emstep.Gaussian("w")]]),
    "markov": lambda: emstep.HiddenMarkov(2, [emstep.Gaussian(["u", "v"]), emstep.Poisson("hits")]),
    "raters": lambda: emstep.DawidSkene("item", "rater", "kind"),
    "factors": lambda: emstep.FactorAnalysis(1, ["x", "u", "v", "w"]),
}


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_every_family_passes(family):
    check_model(emstep.Mixture(2, getattr(emstep, family[0])(*family[1:])), simulated_table())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_model_passes(name):
    check_model(estimator := ESTIMATORS[name](), simulated_table())
    assert not hasattr(estimator, "log_likelihood_")


def test_a_bug_in_a_new_family_is_found():
    class OffByOne(emstep.Poisson):
        def m_step(self, stats, params):
            return {"rate": stats[:, :1] / (stats[:, 1:2] - 1)}

    with pytest.raises(AscentError, match=r"M-step.*offbyone\.rate"):
        check_model(emstep.Mixture(2, OffByOne("count")), simulated_table())


class Boxed:
    """`Normals`, with the parameters held in something other than a dict."""

    def __init__(self, box, unbox):
        self.box, self.unbox = box, unbox

    def e_step(self, p, x):
        return Normals().e_step(self.unbox(p), x)

    def m_step(self, stats, p):
        return self.box(Normals().m_step(stats, self.unbox(p)))

    def q(self, p, stats):
        return Normals().q(self.unbox(p), stats)


BOXES = {
    "namespace": Boxed(lambda p: SimpleNamespace(**p), vars),
    "frame": Boxed(pd.DataFrame, lambda p: {key: p[key].to_numpy() for key in p}),
    "series": Boxed(
        lambda p: pd.Series({f"{key}{j}": p[key][j] for key in p for j in (0, 1)}),
        lambda p: {key: p[[f"{key}0", f"{key}1"]].to_numpy() for key in START},
    ),
}


@pytest.mark.parametrize("name", BOXES)
def test_other_containers_get_acceleration_and_errors(name):
    model, plain = BOXES[name], em(Normals(), X, START)
    fit = em(model, X, model.box(dict(reversed(START.items()))))
    assert fit.n_passes <= plain.n_passes + 2 < em(Normals(), X, START, accelerate=False).n_passes
    for key, errors in model.unbox(fit.std_errors()).items():
        np.testing.assert_allclose(errors, plain.std_errors()[key], rtol=1e-4)


def test_a_container_that_hides_its_numbers_is_reported():
    model = Boxed(UserDict, dict)
    with pytest.warns(emstep.FitWarning, match="inside UserDict"):
        em(model, X, UserDict(START))


@pytest.mark.filterwarnings("ignore::emstep.FitWarning")
@pytest.mark.parametrize("code", ["EEV", "VEV", "VVE", "EVV"])
def test_nearly_collinear_columns_raise_no_false_alarm_and_hide_no_bug(code):
    class Biased(emstep.Gaussian):
        def m_step(self, stats, params):
            best = super().m_step(stats, params)
            return best | {"mean": best["mean"] + [0, 0, 0.01]}

    for seed in 1, 3:
        rng = np.random.default_rng(seed)
        x = 3 * rng.integers(2, size=(300, 1)) + rng.normal(size=(300, 3))
        x[:, 1] = x[:, 0] + 1e-4 * rng.normal(size=300)
        check_model(emstep.Mixture(2, emstep.Gaussian(covariance=code)), x)
    with pytest.raises(AscentError, match="M-step"):
        check_model(emstep.Mixture(2, Biased(covariance=code)), x)
