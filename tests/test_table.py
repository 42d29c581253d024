"""Every kind of table gives the same numbers, and the same complaints."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from emstep import Categorical, DataError, FitWarning, Gaussian, GaussianMixture, LogNormal, Mixture
from emstep.data.table import Table

KINDS = [pd.DataFrame, pa.table, pl.DataFrame]


@pytest.mark.parametrize("n", [5, 40_000])
@pytest.mark.parametrize("kind", KINDS)
def test_columns_of_any_numeric_type_become_one_block(kind, n):
    rng = np.random.default_rng(n)
    columns = {
        "double": rng.normal(size=n),
        "single": rng.normal(size=n).astype(np.float32),
        "small": rng.integers(0, 9, n, np.uint8),
        "flag": rng.random(n) < 0.5,
    }
    table = Table(kind(columns))
    names = ["small", "double", "flag", "single"]
    assert np.array_equal(table.numbers(names), np.column_stack([columns[a] for a in names]))
    assert table.numbers(["single"]).dtype == np.float32
    emptied = Table(kind(columns), missing={"small": 3}).numbers(["small"])[:, 0]
    assert np.array_equal(np.isnan(emptied), columns["small"] == 3)


@pytest.mark.parametrize("n", [5, 40_000])
@pytest.mark.parametrize("kind", KINDS)
def test_an_infinite_cell_is_named(kind, n):
    columns = {"count": np.arange(n), "size": np.where(np.arange(n) == n - 2, -np.inf, 1.0)}
    with pytest.raises(DataError, match=f"Column 'size', row {n - 2} holds -inf"):
        Table(kind(columns)).numbers(["count", "size"])


@pytest.mark.parametrize("kind", KINDS[1:])
def test_nulls_decimals_and_dates_in_arrow(kind):
    day = datetime.date(2020, 1, 2)
    table = Table(kind({"count": [1, None], "price": [None, Decimal("1.25")], "day": [day, day]}))
    expected = [[1, np.nan], [np.nan, 1.25]]
    assert np.array_equal(table.numbers(["count", "price"]), expected, equal_nan=True)
    with pytest.raises(DataError, match=r"Column 'day', row 0 .* not a real number"):
        table.numbers(["day"])


def test_polars_categories_keep_their_values_and_order():
    sizes = pl.Series(["large", "small", None], dtype=pl.Enum(["small", "large"]))
    table = Table(pl.DataFrame({"size": sizes, "kind": sizes.cast(str).cast(pl.Categorical)}))
    codes, values = table.factorize("size")
    assert (codes.tolist(), values) == ([1, 0, -1], ["small", "large"])
    codes, values = table.factorize("kind")
    assert [values[code] for code in codes[:2]] == ["large", "small"]


def test_a_long_table_over_one_array_is_not_copied():
    rows = np.random.default_rng(0).normal(size=(40_000, 3))
    assert np.shares_memory(Table(pd.DataFrame(rows, copy=False)).numbers([0, 1, 2]), rows)


@pytest.mark.parametrize("kind", [*KINDS, lambda columns: np.column_stack([*columns.values()])])
@pytest.mark.parametrize("family", [Gaussian, LogNormal])
def test_a_long_table_is_predicted_as_it_is_in_parts(kind, family, monkeypatch):
    monkeypatch.setattr("emstep.data.table._RUN_CELLS", 1)
    n = 2**17 + 5
    rows = np.random.default_rng(0).normal(9, size=(n, 2)) + 3 * (np.arange(n) % 2)[:, None]
    model = Mixture(2, [family()], n_init=1).fit(rows[:500])
    expected = np.concatenate([model.predict_proba(part) for part in np.array_split(rows, 3)])
    assert np.allclose(model.predict_proba(kind({"a": rows[:, 0], "b": rows[:, 1]})), expected)
    rows[[50_000, 70_000, n - 1], 1] = np.inf
    with pytest.raises(DataError, match="row 50000 holds inf"):
        model.predict(kind({"a": rows[:, 0], "b": rows[:, 1]}))


@pytest.mark.parametrize("covariance", ["full", "diag", "tied"])
def test_columns_that_lie_apart_are_read_where_they_are(covariance):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(9001, 25)) + 3 * (np.arange(9001) % 3)[:, None]
    model = GaussianMixture(3, covariance_type=covariance, n_init=1).fit(rows[:900])
    rows[rng.integers(9001, size=50), rng.integers(25, size=50)] = np.nan
    columns = {f"x{a}": rows[:, a].copy() for a in range(25)}
    frame = pl.DataFrame(columns)[3:]
    block = Table(frame).unjoined(frame.columns)
    assert np.shares_memory(block.columns[7], frame["x7"].to_numpy())
    for same in block, pickle.loads(pickle.dumps(block)):
        np.testing.assert_array_equal(same[10:4000][[5, 2]], rows[[18, 15]])
        np.testing.assert_array_equal(same[10:4000][7:20], rows[20:33])
    np.testing.assert_allclose(model.score_samples(frame), model.score_samples(rows[3:]))
    np.testing.assert_allclose(model.impute(frame).to_numpy(), model.impute(rows[3:]))


@pytest.mark.parametrize("kind", [pl.Int64, pl.UInt64, pl.Int128, pl.Decimal(30, 0)])
def test_long_identifiers_stay_exact_beside_a_null(kind):
    ids = [2**60 + 1, 2**60 + 2, None]
    table = Table(pl.DataFrame({"id": pl.Series(ids).cast(kind)}))
    codes, values = table.factorize("id")
    assert (codes.tolist(), values) == ([0, 1, -1], ids[:2])


@pytest.mark.parametrize("kind", ["float16", "float32", "Float32", "float32[pyarrow]"])
def test_a_missing_code_is_rounded_as_its_column_was(kind):
    table = Table(pd.DataFrame({"x": [-99.9, 1.0]}).astype(kind), missing=-99.9)
    assert np.array_equal(table.numbers(["x"]), [[np.nan], [1]], equal_nan=True)


def test_objects_in_polars_are_read_as_their_values():
    table = Table(pl.DataFrame({"x": pl.Series([1.5, 2], dtype=pl.Object)}))
    assert table.numbers(["x"]).tolist() == [[1.5], [2]]


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}])
def test_nested_cells_are_left_out_or_named(cell):
    frame = pl.DataFrame({"x": np.linspace(0, 1, 20), "nested": [cell] * 20})
    with pytest.warns(FitWarning, match="'nested' is left out"):
        Mixture(1).fit(frame)
    with pytest.raises(DataError, match=r"'nested', row 0 .* not a single value"):
        Mixture(1, Categorical("nested")).fit(frame)


def test_records_are_imputed_as_records():
    records = np.rec.fromarrays([[1.0, 2.0, 6.0, np.nan]], names="x")
    assert Mixture(1, Gaussian()).fit(records).impute(records).x == pytest.approx([1, 2, 6, 3])


def test_booleans_that_a_file_holds_as_words_are_numbers():
    words = pd.DataFrame({"flag": ["TRUE", "False", None], "x": ["1.5", "true", "2"]})
    assert np.array_equal(Table(words).numbers(["flag"]), [[1], [0], [np.nan]], equal_nan=True)
    with pytest.raises(DataError, match="'x', row 1 holds 'true'"):
        Table(words).numbers(["x"])


@pytest.mark.parametrize("names", [[1.0, np.nan], pd.MultiIndex.from_product([["a"], [1, np.nan]])])
def test_a_column_may_be_named_nan(names):
    rows = np.random.default_rng(0).normal(size=(200, 2)) + 4 * (np.arange(200) % 2)[:, None]
    model = pickle.loads(pickle.dumps(GaussianMixture(2).fit(pd.DataFrame(rows, columns=names))))
    swapped = pd.DataFrame(rows, columns=names).iloc[:, ::-1]
    assert model.score(swapped) == pytest.approx(model.log_likelihood_ / 200)


def test_a_series_in_another_order_than_the_table_is_refused():
    frame = pd.DataFrame({"x": [4.0, 1, 2], "w": [2, 1, 1]})
    ordered = frame.sort_values("x")
    with pytest.raises(DataError, match="sample_weight has the data's index in another order"):
        Mixture(1, Gaussian("x")).fit(ordered, sample_weight=frame["w"])
    for table in ordered, pl.from_pandas(ordered), ordered.set_axis(list("abc")):
        model = Mixture(1, Gaussian("x")).fit(table, sample_weight=ordered["w"])
        assert model.params_["gaussian.mean"].item() == pytest.approx(11 / 4)
