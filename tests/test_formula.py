"""Formulas: what they expand to, and what is refused."""

import numpy as np
import pandas as pd
import pytest

from emstep import DataError, Mixture, Regression


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 120
    numbers = {name: rng.uniform(1, 3, n) for name in ("y", "x", "z", "a b", "l", "x.1", "class")}
    levels = {"g": list("pqr"), "h": list("uv"), "code": [2, 5], "flag": [False, True]}
    return pd.DataFrame(numbers | {name: rng.choice(own, n) for name, own in levels.items()})


def fit(formula, frame):
    return Mixture(1, Regression(formula)).fit(frame)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("1", "Intercept"),
        ("x*z", "Intercept, x, z, x:z"),
        ("x*z - z - 1", "x, x:z"),
        ("(x + z + l)**2 - x:l", "Intercept, x, z, l, x:z, z:l"),
        ("x + x**2 + x^3 + I(x ** 2) + z**-0.5", "Intercept, x, x**2, x**3, z**-0.5"),
        ("log(`l`) + sqrt(`a b`) + log(x)**2", "Intercept, log(l), sqrt(a b), log(x)**2"),
        ("x.1 + class + flag", "Intercept, x.1, class, flag"),
        ("g + C(code)", "Intercept, g[q], g[r], C(code)[5]"),
        ("0 + g + h", "g[p], g[q], g[r], h[v]"),
        ("g*h", "Intercept, g[q], g[r], h[v], g[q]:h[v], g[r]:h[v]"),
        ("h/x", "Intercept, h[v], h[u]:x, h[v]:x"),
        ("h:C(code)", "Intercept, h[u]:C(code)[5], h[v]:C(code)[2], h[v]:C(code)[5]"),
    ],
)
def test_terms(frame, terms, names):
    assert ", ".join(fit(f"y ~ {terms}", frame).families_[0].terms) == names


def test_values_match_a_matrix_built_by_hand(frame):
    x, z, v = frame.x, frame.z, frame.h == "v"
    matrix = np.column_stack([x**0, np.log(x), v, z**2, np.sqrt(x), np.log(x) * v])
    model = fit("y ~ log(x)*h + z**2 + sqrt(x)", frame)
    expected = np.linalg.lstsq(matrix, frame.y)[0]
    np.testing.assert_allclose(model.params_["regression.coefficient"][0], expected, rtol=1e-8)


def test_positions_name_the_columns_of_an_array(frame):
    by_position = fit("[0] ~ [1] + log([2])", frame[["y", "x", "z"]].to_numpy())
    assert by_position.log_likelihood_ == pytest.approx(
        fit("y ~ x + log(z)", frame).log_likelihood_
    )


@pytest.mark.parametrize(
    "formula",
    [
        *("y ~ exp(x)", "y ~ np.log(x)", "y ~ log(x + 1)", "y ~ {x}", "y ~ I(x + z)", "y ~ 'x'"),
        *("y ~ x | z", "y ~ .", "y ~ 2:x", "y ~ x z", "y ~ x +", "y ~ (x", "y ~ x ~ z", "y ~ 0"),
        *("y ~", "log(y) ~ x", "y + z ~ x", "y ~ C(g)**2", "y ~ (x + z)**99", "y ~ x 1", "y ~ ()"),
    ],
)
def test_anything_else_is_refused(formula):
    with pytest.raises(ValueError, match="Cannot read the formula"):
        Regression(formula)


def test_a_formula_is_never_run(tmp_path, frame):
    call = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for terms in call, f"log({call})", f"`{call}`":
        with pytest.raises(ValueError, match=r"is not allowed|no column"):
            fit(f"y ~ {terms}", frame)
    assert not list(tmp_path.iterdir())


def test_levels_are_those_of_the_fit(frame):
    model = fit("y ~ g", frame)
    last = (frame.g == "r").to_numpy()
    np.testing.assert_allclose(model.score_samples(frame[last]), model.score_samples(frame)[last])
    with pytest.raises(DataError, match=r"'g', row 0 holds 's', a category"):
        model.predict(frame.assign(g="s"))


def test_a_pandas_category_keeps_its_order(frame):
    ordered = frame.assign(g=pd.Categorical(frame.g, ["r", "unused", "q", "p"]))
    assert fit("y ~ g", ordered).families_[0].terms == ["Intercept", "g[q]", "g[p]"]


@pytest.mark.parametrize(
    ("terms", "column", "value", "message"),
    [
        ("x", "x", np.nan, "'x', row 3 is empty"),
        ("g", "g", None, "'g', row 3 is empty"),
        ("log(x)", "x", 0.0, r"'x', row 3 holds 0.0, for which log\(x\)"),
        ("sqrt(x)", "x", -1.0, "'x', row 3 holds -1.0"),
        ("x**3", "x", 1e60, "'x', row 3 holds 1e.60, for which x..3 is too large"),
        ("w", "x", 1.0, "no column 'w'"),
    ],
)
def test_a_bad_covariate_is_pointed_at(frame, terms, column, value, message):
    frame = frame.copy()
    frame.loc[3, column] = value
    with pytest.raises(DataError, match=message):
        fit(f"y ~ {terms}", frame)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_collinear_terms_are_named(frame, offset):
    frame = frame.assign(w=2 * frame.x - frame.z, x=frame.x + offset, c=0.1 + offset)
    with pytest.raises(DataError, match=r"term w is a linear function .*Intercept, x, z"):
        fit("y ~ x + z + w", frame)
    with pytest.raises(DataError, match="term c is a linear function"):
        fit("y ~ c + x", frame)
    with pytest.raises(DataError, match="term z is a linear function"):
        fit("y ~ x + z", frame.head(2))


@pytest.mark.parametrize(
    "text", ["*".join("abcdefghijklmnopqrstuvwxyz"), ":".join(["(a+b+c+d)"] * 9)]
)
def test_a_formula_of_countless_terms_is_refused_unexpanded(text):
    with pytest.raises(ValueError, match="more than 5,000 terms"):
        Regression(f"y ~ {text}")
