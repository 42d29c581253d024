"""What `summary()` says, checked against closed forms and the model's own attributes."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len
from sklearn.exceptions import NotFittedError

from emstep import (
    Bernoulli,
    Categorical,
    DawidSkene,
    FactorAnalysis,
    Gamma,
    Gaussian,
    GaussianMixture,
    HiddenMarkov,
    LogNormal,
    Mixture,
    PointMass,
    Poisson,
    Regression,
)

pytestmark = pytest.mark.filterwarnings("ignore::emstep.FitWarning")
FAITHFUL = pd.read_csv(Path(__file__).parents[1] / "examples" / "faithful.csv")


def words(model):
    return " ".join(model.summary().split())


def numbers(model, start):
    """Return the numbers in the table's line that begins with these words."""
    lines = (" ".join(line.split()) for line in model.summary().splitlines())
    line = next(line for line in lines if line.startswith(start + " "))
    return [float(n) for n in re.findall(r"-?\d+\.?\d*(?:e[-+]\d+)?", line[len(start) :])]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (1e15, 0), (0.01, 1e6)])
def test_one_normal_shows_its_closed_forms_in_any_units(scale, offset):
    x = offset + scale * np.random.default_rng(0).normal(3, 2, 400)
    model = Mixture(1).fit(pd.DataFrame({"x": x}))
    for start, value, error in [
        ("mean x", x.mean(), x.std() / 20),
        ("std. dev. x", x.std(), x.std() / 800**0.5),
    ]:
        shown = numbers(model, start)
        assert shown[0] == pytest.approx(value, abs=error / 15, rel=0)
        assert shown[1] == pytest.approx(error, rel=0.05, abs=0)


def test_it_states_rows_columns_convergence_search_and_identifiability():
    model = Mixture(range(1, 3), Gaussian(list(FAITHFUL))).fit(FAITHFUL.assign(note="a"))
    text, covariance = words(model), model.params_["gaussian.covariance"]
    assert isinstance(model.summary(), str)
    assert model.summary().isascii()
    assert "2 components, fitted to 272 rows" in text
    assert f"Columns modelled: {', '.join(FAITHFUL)}. Columns left out of the model: note." in text
    assert "Log-likelihood -1130.264, 11 parameters" in text
    assert f"Converged in {len(model.trace_)} steps" in text
    assert re.search(r"\d+ of \d+ runs reached the best value", text)
    assert "is identified at this fit" in text
    assert "2 * -1130.26 11" in text
    assert "a larger one may do better" in text
    correlations = covariance[:, 0, 1] / np.sqrt(covariance[:, 0, 0] * covariance[:, 1, 1])
    assert numbers(model, f"correlation {', '.join(FAITHFUL)}") == pytest.approx(
        correlations, abs=0.005
    )


def test_doubts_come_before_the_estimates():
    coins = Mixture(2, Bernoulli()).fit(np.array([1, 1, 0, 1, 0, 0, 1, 0, 1, 1]))
    stopped = Mixture(3, n_init=1, max_iter=2).fit(FAITHFUL)
    stray = Mixture(1).fit(np.append(np.random.default_rng(0).normal(size=199), 9999))
    for model, doubt in (coins, "not identified"), (stopped, "max_iter"), (stray, "set aside"):
        assert doubt in words(model).partition("Components")[0]
    assert "has not converged" in words(stopped)
    assert "Identifiability was not checked" in words(stopped)
    assert numbers(stray, "weight")[0] == 0.995
    assert "leave out the 0.5% set aside" in words(stray)


def test_an_online_model_claims_no_search_and_no_ending():
    text = words(Mixture(2).partial_fit(FAITHFUL[:150]).partial_fit(FAITHFUL[150:]))
    assert "online EM" in text
    assert not re.search("max_iter|runs reached|Converged|Stopped", text)


def test_a_vanishing_probability_reads_as_zero_and_a_small_one_does_not():
    table = pd.DataFrame({"a": ["x", "y", "z"], "n": [5e4, 5e4, 1]})
    assert numbers(Mixture(1, Categorical("a")).fit(table, sample_weight="n"), "a=z")[0] == 1e-5
    start = {"weights": [0.5, 0.5], "bernoulli.p": [[1e-93], [0.9]]}
    model = Mixture(2, Bernoulli("b"), start=start, max_iter=0).fit({"b": [0, 1, 1, 0]})
    assert 0 < model.params_["bernoulli.p"][0, 0] < 1e-90
    assert numbers(model, "probability b") == [0, 0.9]


def test_weights_are_explained_and_set_the_kind_of_error():
    data = FAITHFUL.assign(w=np.arange(272) % 3)
    assert "272, which count as 271 rows" in words(Mixture(2).fit(data, sample_weight="w"))
    survey = Mixture(2).fit(data, survey_weight="w")
    for phrase in "including 91 with weight 0", "column 'w'", "ignores the survey", "sandwich":
        assert phrase in words(survey)
    assert numbers(survey, "weight")[1] == pytest.approx(
        survey.estimates()["std_error"][0], rel=0.05
    )


def test_each_error_stands_by_its_own_parameter_among_unlike_components():
    rng = np.random.default_rng(0)
    data = {"x": np.concatenate([np.zeros(50), rng.gamma(9, 1, 100), rng.normal(80, 6, 100)])}
    model = Mixture(components=[PointMass("x"), Gamma("x"), LogNormal("x")]).fit(data)
    truth = model.estimates().set_index("parameter").loc["shape", ["estimate", "std_error"]]
    assert numbers(model, "shape x") == pytest.approx(truth.tolist(), rel=0.05)
    assert "PointMass(['x']) in component 0" in words(model)


def test_regressions_and_membership_name_their_scales():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    data = {"x": x, "y": rng.poisson(np.exp(x / 3 + 3 * (x + rng.logistic(size=300) > 0)))}
    model = Mixture(2, Regression("y ~ x", "poisson"), membership="x").fit(data)
    assert numbers(model, "weight average") == pytest.approx(model.params_["weights"], abs=5e-4)
    for phrase in "logarithm of its mean", "log odds Intercept 0 (fixed)", "taken as given: x":
        assert phrase in words(model)


def test_transitions_run_from_rows_to_columns():
    counts = np.random.default_rng(0).poisson(np.tile([2] * 9 + [40] * 3 + [400] * 2, 20))
    model = HiddenMarkov(3, Poisson()).fit(counts)
    assert "3 states, fitted to 280 steps in 1 sequence" in words(model)
    assert "component" not in words(model)
    assert numbers(model, "from state 0")[:3:2] == pytest.approx([8 / 9, 1 / 9], abs=2e-3)
    assert numbers(model, "mean stay in steps")[:2] == pytest.approx([9, 3], abs=0.05)


def test_raters_and_factors_show_their_own_tables():
    rng = np.random.default_rng(0)
    truth = np.repeat(rng.random(300) < 0.6, 3)
    is_wrong = rng.random(900) < np.tile([0.1, 0.2, 0.3], 300)
    ratings = {
        "item": np.arange(900) // 3,
        "rater": ["ra", "rb", "rc"] * 300,
        "label": truth ^ is_wrong,
    }
    raters = DawidSkene().fit(ratings)
    assert "900 ratings of 300 items by 3 raters" in words(raters)
    shown = np.take(numbers(raters, "rc"), [0, 1, 2, 4])
    assert shown == pytest.approx(raters.rater_table().loc["rc"].to_numpy(), abs=5e-4)
    data = pd.DataFrame(rng.normal(size=(200, 1)) + rng.normal(size=(200, 4)), columns=[*"abcd"])
    factors = FactorAnalysis(1).fit(data)
    assert numbers(factors, "c") == pytest.approx(
        factors.factor_table().loc["c"].tolist(), abs=5e-4
    )


@pytest.mark.parametrize(("k", "d"), [(30, 2), (2, 300), (30, 300)])
def test_a_large_model_stays_readable(k, d):
    rng = np.random.default_rng(0)
    data = np.repeat(50 * rng.normal(size=(k, d)), 20, 0) + rng.normal(size=(20 * k, d))
    lines = GaussianMixture(k, covariance_type="diag", n_init=1).fit(data).summary().splitlines()
    assert len(lines) < 200
    assert max(map(len, lines)) <= 100
    assert any("Not shown" in line for line in lines) == (d == 300)


def test_names_stay_text_and_aligned():
    names = ["\x1b[2Jred\n", "<img src=x onerror=f()>", "体重", "{{ 7 * 7 }}"]
    model = Mixture(1, Gaussian(covariance="diag"))
    model.fit(pd.DataFrame(np.random.default_rng(0).normal(size=(50, 4)), columns=names))
    text, html = model.summary(), model._repr_html_()
    assert "\x1b" not in text + html
    assert "\\x1b[2Jred\\n" in text
    assert (
        len(
            {
                cell_len(line.rpartition("(")[0])
                for line in text.splitlines()
                if re.search(r"\d\)$", line)
            }
        )
        == 1
    )
    assert "<img" not in html
    assert "&lt;img src=x" in html
    assert "{{ 7 * 7 }}" in html
    assert html == text._repr_html_() == model._repr_mimebundle_()["text/html"]


def test_an_unpickled_model_says_what_it_knew():
    model = Mixture(2).fit(FAITHFUL)
    assert "Identifiability was not checked" in words(pickle.loads(pickle.dumps(model)))
    summary = model.summary()
    assert (
        pickle.loads(pickle.dumps(model)).summary()
        == summary
        == pickle.loads(pickle.dumps(summary))
    )


def test_an_unfitted_model_keeps_the_diagram_of_scikit_learn():
    assert "sk-" in Mixture(2)._repr_html_()
    assert "sk-" in Mixture(2)._repr_mimebundle_()["text/html"]
    with pytest.raises(NotFittedError):
        Mixture(2).summary()


def test_importing_a_model_loads_no_drawing_library():
    code = (
        "import sys; from emstep import Mixture; print({'matplotlib', 'jinja2'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
