"""What `plot()` draws, read back from the figures and checked against SciPy."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import stats

import emstep
from emstep import Gaussian, HiddenMarkov, Mixture, Poisson, Regression

pytestmark = pytest.mark.filterwarnings("ignore::emstep.FitWarning")
FAITHFUL = pd.read_csv(Path(__file__).parents[1] / "examples" / "faithful.csv")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def notes(figure):
    return " ".join(figure.get_supxlabel().split())


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (Gaussian(), lambda m, c: stats.norm(m[0], c[0, 0] ** 0.5).pdf),
        (emstep.StudentT(), lambda m, c, df: stats.t(df, m[0], c[0, 0] ** 0.5).pdf),
        (emstep.Gamma(), lambda m, shape: stats.gamma(shape[0], scale=m[0] / shape[0]).pdf),
        (emstep.LogNormal(), lambda m, v: stats.lognorm(v[0] ** 0.5, scale=np.exp(m[0])).pdf),
        (emstep.Weibull(), lambda s, shape: stats.weibull_min(shape[0], scale=s[0]).pdf),
        (emstep.Exponential(), lambda rate: stats.expon(scale=1 / rate[0]).pdf),
        (Poisson(), lambda rate: stats.poisson(rate[0]).pmf),
        (emstep.NegativeBinomial(), lambda m, s: stats.nbinom(s[0], s[0] / (s + m)[0]).pmf),
        (emstep.Binomial(trials=200), lambda p: stats.binom(200, p[0]).pmf),
    ],
)
def test_the_density_is_the_columns_marginal(family, law, rng):
    data = 1 + rng.negative_binomial(9, np.repeat([0.5, 0.15], 100)[:, None], (200, 2))
    model = Mixture(2, family, n_init=1).fit(data)
    weights, *params = model.params_.values()
    for shown in model, pickle.loads(pickle.dumps(model)):
        (axes,) = shown.plot(columns=0).axes
        x, y = axes.lines[0].get_data()
        truth = sum(w * law(*own)(x) for w, *own in zip(weights, *params, strict=True))
        assert y == pytest.approx(truth, rel=1e-5)
        assert x[0] < np.quantile(data[:, 0], 0.25) < np.quantile(data[:, 0], 0.75) < x[-1]
        assert bool(axes.patches) == (shown is model)


def test_the_histogram_counts_weights_as_repeats_and_has_no_comb():
    tally = pd.DataFrame({"x": np.arange(100) / 10, "n": np.arange(100) // 50 * 40 + 10})
    model = Mixture(1, Gaussian("x"))
    bars = model.fit(tally, sample_weight="n").plot().axes[0].patches[0].get_data()
    again = (
        model.fit(tally.loc[tally.index.repeat(tally["n"])]).plot().axes[0].patches[0].get_data()
    )
    assert bars.values == pytest.approx(again.values)
    assert bars.values @ np.diff(bars.edges) == pytest.approx(1)
    assert np.ptp(bars.values[bars.edges[1:] < 5]) < 1e-12


def test_strays_and_point_masses_are_told_of_and_kept_out_of_the_histogram(rng):
    figure = Mixture(1).fit(np.append(rng.normal(size=200), 9999)).plot()
    assert figure.axes[0].get_xlim()[1] < 5
    assert "1 row set aside" in notes(figure)
    model = Mixture(components=[emstep.PointMass(0), emstep.Gamma(0)])
    figure = model.fit(np.append(rng.gamma(5, size=300), np.zeros(100))).plot()
    bars = figure.axes[0].patches[0].get_data()
    assert bars.values @ np.diff(bars.edges) == pytest.approx(0.75)
    assert "25% of the rows, exactly at 0" in notes(figure)


def test_a_rare_far_component_is_inside_the_axis(rng):
    data = np.append(rng.normal(size=4000), rng.normal(40, 1, 20))
    assert Mixture(2, set_aside=False).fit(data).plot().axes[0].get_xlim()[1] > 40


def test_censored_times_are_drawn_as_survival(rng):
    times = rng.exponential(5, 200)
    data = {"t": np.minimum(times, limits := rng.uniform(1, 12, 200)), "died": 1 * (times < limits)}
    model = Mixture(1, emstep.Exponential("t", event="died")).fit(data)
    axes = model.plot().axes[0]
    x, y = axes.lines[0].get_data()
    assert y == pytest.approx(np.exp(-model.params_["exponential.rate"][0, 0] * x))
    curve = stats.ecdf(stats.CensoredData.right_censored(data["t"], times >= limits)).sf
    steps = axes.patches[0].get_data()
    assert steps.values == pytest.approx(curve.evaluate(steps.edges[:-1]))


@pytest.mark.parametrize("family", [Gaussian(), emstep.StudentT()])
def test_an_ellipse_holds_what_it_says(family, rng):
    model = Mixture(1, family).fit(
        stats.multivariate_t([1, 50], [[1, 6], [6, 90]], 4).rvs(500, rng)
    )
    figure = model.plot()
    assert "95%" in notes(figure)
    inside = figure.axes[0].lines[0].get_path().contains_points(model.sample(40_000)[0])
    assert inside.mean() == pytest.approx(0.95, abs=0.005)


def test_profiles_are_the_probabilities(rng):
    answers = rng.random((600, 4)) < np.repeat([[0.9, 0.8, 0.2, 0.9], [0.1] * 4], [400, 200], 0)
    model = Mixture(2, emstep.Bernoulli()).fit(pd.DataFrame(answers, columns=[*"abcd"]))
    panels = model.plot().axes
    widths = [[bar.get_width() for bar in axes.patches] for axes in panels]
    assert widths == pytest.approx(model.params_["bernoulli.p"])
    assert [label.get_text() for label in panels[0].get_yticklabels()] == [*"abcd"]
    assert len(model.plot(columns=["b", "d"]).axes[0].patches) == 2


def test_lines_and_weights_follow_their_formulas(rng):
    data = pd.DataFrame({"x": rng.uniform(1, 9, 300), "g": rng.choice(["a", "b", "b", "b"], 300)})
    is_high = data["x"] + rng.logistic(size=300) > 5
    data["y"] = np.log(data["x"]) + (data["g"] == "b") + 9 * is_high + rng.normal(size=300)
    model = Mixture(2, Regression("y ~ log(x) + g"), membership="x").fit(data)
    figure = model.plot()
    assert "g = b" in notes(figure)
    for drawn, own in zip(
        figure.axes[0].lines, model.params_["regression.coefficient"], strict=True
    ):
        x, y = drawn.get_data()
        assert y == pytest.approx(own[0] + own[1] * np.log(x) + own[2])
    x, y = model.plot(kind="membership").axes[0].lines[1].get_data()
    odds = model.params_["membership.coefficient"][1]
    assert y == pytest.approx(stats.logistic.cdf(odds[0] + odds[1] * x))
    assert "profile" in pickle.loads(pickle.dumps(model)).plot().get_suptitle()


def test_states_are_drawn_sequence_by_sequence(rng):
    data = pd.DataFrame({"id": [0, 1] * 50, "n": rng.poisson([3, 60] * 35 + [3] * 30)})
    model = HiddenMarkov(2, Poisson("n")).fit(data, sequence="id")
    steps, counts = model.plot().axes[0].collections[1].get_offsets().T
    assert steps.tolist() == list(range(51, 86))
    assert counts.tolist() == data["n"][1:70:2].tolist()
    image = model.plot(kind="transitions").axes[0].images[0].get_array()
    assert np.array_equal(image, model.params_["transition"])
    yearly = data[["n"]].assign(year=range(1900, 2000))
    assert HiddenMarkov(2, Poisson("n")).fit(yearly).plot().axes[-1].get_xlabel() == "year"


def test_confusions_and_loadings_are_the_models_tables(rng):
    labels = np.repeat(rng.random(100) < 0.6, 3) ^ (rng.random(300) < 0.2)
    ratings = {"item": np.arange(300) // 3, "rater": [*"abc"] * 100, "label": labels}
    raters = emstep.DawidSkene().fit(ratings)
    image = raters.plot(columns="b").axes[0].images[0].get_array()
    assert np.array_equal(image, raters.confusion_matrix("b"))
    factors = emstep.FactorAnalysis(1).fit(rng.normal(size=(99, 1)) + rng.normal(size=(99, 4)))
    assert np.array_equal(
        factors.plot().axes[0].images[0].get_array(), factors.factor_table().iloc[:, :1]
    )


def test_the_criterion_and_the_ascent_are_the_fits_records():
    model = Mixture(range(1, 4), criterion="aic", accelerate=False).fit(FAITHFUL)
    drawn = model.plot(kind="criterion").axes[0].lines[0].get_ydata()
    assert np.array_equal(drawn, model.selection_["aic"])
    heights, gains = model.plot(kind="ascent").axes
    assert heights.lines[0].get_ydata()[-1] == pytest.approx(model.log_likelihood_)
    assert gains.lines[0].get_ydata()[0] == model.trace_["delta_q"].iloc[0]
    assert gains.lines[1].get_ydata()[0] == -model.trace_["delta_h"].iloc[0]


def test_the_work_of_drawing_does_not_grow_with_the_rows(rng):
    model = Mixture(2).fit(FAITHFUL)
    figure = model.plot(model.sample(1_000_000)[0])
    assert sum(len(points.get_offsets()) for points in figure.axes[0].collections) == 4000
    assert "4,000 of 1,000,000 rows" in notes(figure)


def test_dollar_signs_are_not_mathematics(rng):
    name = r"$\nosuch{$ per $"
    data = pd.DataFrame({name: rng.normal(size=60), "kind": rng.choice([name, "_b"], 60)})
    model = Mixture(2).fit(data, labels=[name] + [None] * 59)
    for kind in "density", "profiles":
        figure = model.plot(kind=kind)
        figure.savefig(io.BytesIO(), format="svg")  # Reading the name as mathematics would raise.
        assert any(text.get_text() == name for text in figure.findobj(Text))
        assert figure.canvas.manager is None  # It is not one of pyplot's.


@pytest.mark.parametrize(("kind", "k"), [("ellipses", 3), ("profiles", 3), ("profiles", 7)])
def test_long_names_stay_on_the_page_and_clear_of_each_other(rng, kind, k):
    data = pd.DataFrame(1e4 * rng.normal(size=(200, 3))).add_prefix("a rather long name ")
    figure = Mixture(k, Gaussian(covariance="tied"), n_init=1, max_iter=2).fit(data).plot(kind=kind)
    figure.savefig(io.BytesIO(), format="png")
    boxes = [own.get_tightbbox() for own in (*figure.axes, *figure.texts, *figure.legends)]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_doubtful_fit_says_so_in_its_picture():
    assert "did not converge" in notes(
        Mixture(3, n_init=1, max_iter=0).fit(FAITHFUL).plot(kind="ascent")
    )


def test_rows_that_changed_since_the_fit_are_not_drawn():
    model = Mixture(2).fit(data := FAITHFUL.copy())
    data["component"] = model.predict(data)
    assert model.plot().axes[0].collections
    data.iloc[:, 0] *= 60
    with pytest.warns(emstep.FitWarning, match="No rows are shown"):
        assert not model.plot().axes[0].collections


def test_a_picture_that_does_not_apply_is_refused_with_those_that_do():
    model = Mixture(2).fit(FAITHFUL)
    with pytest.raises(ValueError, match="one of ellipses, density, profiles, ascent"):
        model.plot(kind="states")
    with pytest.raises(ValueError, match="cannot show 'height'"):
        model.plot(columns="height")


def test_a_crowd_of_components_gets_every_ellipse_and_no_numbers():
    means = 9.0 * np.indices((8, 8)).reshape(2, -1).T
    x = np.random.default_rng(0).normal(means.repeat(10, 0))
    model = Mixture(64, Gaussian(covariance="EII"), start={"gaussian.mean": means}).fit(x)
    (axes,) = model.plot().axes
    centres = [ring[:-1].mean(0) for ring in axes.collections[0].get_segments()]
    np.testing.assert_allclose(centres, model.params_["gaussian.mean"], atol=1e-9)
    assert not axes.texts
    assert sum(len(points.get_offsets()) for points in axes.collections[1:]) == len(x)


def test_a_regression_is_drawn_where_rows_are_empty():
    x = np.linspace(0, 1, 50)
    data = pd.DataFrame({"x": x, "y": 2 * x + np.cos(np.arange(50)) / 9})
    data.iloc[3] = np.nan
    (axes,) = Mixture(1, Regression("y ~ x")).fit(data).plot().axes
    assert axes.lines[0].get_xdata()[[0, -1]].tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
def test_show_hands_the_figure_to_pyplot():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure = Mixture(1, Gaussian()).fit(np.arange(9.0)[:, None]).plot()
    figure.show()
    assert pyplot.gcf() is figure
    pyplot.close(figure)
