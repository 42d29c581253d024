"""A file that is read in blocks must give what it gives when it is read whole."""

import datetime
import io
import json
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from emstep import DataError, Mixture
from emstep.cli.main import app
from emstep.data.files import ReadOptions, read_file
from emstep.data.sources import base, large_source, text

N, LONG = 1200, 1_500_000_000_000_000_001


@pytest.fixture(autouse=True)
def _little_memory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(base, "BATCH_CELLS", 10_000)
    monkeypatch.setattr(text, "WHOLE_BYTES", 0)
    monkeypatch.setattr(text, "BLOCK_BYTES", 2000)


@pytest.fixture
def read(tmp_path):
    def in_blocks(lines, **options):
        (path := tmp_path / "long.csv").write_text("\n".join(lines) + "\n")
        source = large_source(path, ReadOptions(**options))
        assert len(list(source.read())) > 1
        return source.gather()

    return in_blocks


def test_a_code_stays_one_in_blocks_that_hold_no_other(read):
    regions = ["EU", "US"] * 300 + ["NA"] * 900
    assert read(["x,region", *(f"1.5,{own}" for own in regions)])["region"].tolist() == regions


def test_totals_are_those_of_all_blocks(read):
    lines = ["kind,x", *(f"a,{at}" for at in range(N))]
    assert read([*lines, f"Total,{N * (N - 1) // 2}"])["x"].tolist() == list(range(N))


def test_leading_zeros_in_a_late_block_make_identifiers_text(read):
    codes = [f"{at:04d}" for at in range(1599, 399, -1)]
    assert read(["x,g", *(f"1,{own}" for own in codes)], identifiers=["g"])["g"].tolist() == codes


@pytest.mark.parametrize("order", [1, -1])
def test_one_block_settles_the_decimal_mark_of_all(read, order):
    frame = read(["x;y", *["1,5;2,125", *[";2,125"] * N][::order]])
    assert frame["y"].tolist() == [2.125] * (N + 1)


def test_empty_lines_at_the_ends_of_blocks_are_steps(read):
    values = read(["x", *["1.5", "2.5", "", "", ""] * N, "3.5"], series=True)["x"]
    np.testing.assert_array_equal(values, [1.5, 2.5, np.nan, np.nan, np.nan] * N + [3.5])


def test_a_change_of_encoding_is_named(tmp_path):
    lines = "é,1\n" + "a,2\n" * N
    (path := tmp_path / "long.csv").write_bytes(f"c,x\n{lines}".encode() + lines.encode("cp1252"))
    with pytest.raises(DataError, match="The encoding changes"):
        large_source(path, ReadOptions())


CELLS = {
    "number": [["1", "27"], ["1.5", "3"], ["1.125", "2.250"], ["", "NA"], ["-9", "4"], [""]],
    "comma": [["1", "27"], ["1,5", "3"], ["1,125", "2,250"], ["1.125"], [""]],
    "code": [["EU", "US"], ["NA"], ["NA", "N/A"], [""], ["eu", "EU ", "Asia"]],
    "answer": [["Male", "male"], ["male"], ["Male", "two\nlines"], ["NA"], ["Total"]],
    "identifier": [["12", "13"], ["007"], [str(LONG), str(LONG + 1)], ["", "5"], ["A1", "9"]],
    "spoilt": [["1", "2.5"], ["1", "2.5"], ["3,5"], ["oops"], [f"{n} mm" for n in range(30)]],
}


def simulated(rng):
    """Return a file whose columns change their kind of cell twice, and options for it."""
    n, separator, columns = rng.randint(300, 500), rng.choice(",;\t"), {}
    if rng.random() < 0.3:
        columns[""] = rng.choice([[at % 250 for at in range(n)], range(n), range(n, 0, -1)])
    columns["x"] = [f"{rng.randint(1, 99)}000000" for _ in range(n)]
    for name in rng.sample(sorted(CELLS), rng.randint(0, 3)):
        pools, cuts = rng.choices(CELLS[name], k=3), sorted(rng.sample(range(110, n), 2))
        columns[name] = [rng.choice(pools[(at >= cuts[0]) + (at >= cuts[1])]) for at in range(n)]
    frame = pd.DataFrame(columns).astype(str)
    if rng.random() < 0.3:
        total = str(sum(map(int, columns["x"])) * rng.choice([1, 1, 2]))
        frame.loc[n] = [total if name == "x" else rng.choice(["Total", ""]) for name in frame]
    lines = frame.to_csv(sep=separator, index=False).split("\n")
    for at in sorted(rng.sample(range(110, n), rng.choice([0, 0, 40])), reverse=True):
        lines.insert(at, "")
    if rng.random() < 0.1:
        lines[rng.randrange(110, n)] += separator + rng.choice(["", "more"])
    options = ReadOptions(
        missing=rng.choice([(), ["-9"]]),
        identifiers=rng.choice([(), ["identifier"]]),
        columns=rng.choice([None, None, ["x", "Number", "code"]]),
        series=rng.random() < 0.5,
    )
    return rng.choice(["\n", "\r\n", "\r"]).join(lines), options


@pytest.mark.parametrize("seed", range(60))
def test_blocks_equal_the_whole(tmp_path, monkeypatch, seed):
    content, options = simulated(rng := random.Random(seed))
    (path := tmp_path / "long.csv").write_bytes(content.encode())
    head = sum(map(len, content.splitlines(keepends=True)[:210]))
    monkeypatch.setattr(text, "BLOCK_BYTES", head // 2 + rng.randrange(200))
    outcomes = []
    for reader in read_file, large_source:
        try:
            outcomes.append(reader(path, options))
        except DataError as error:
            outcomes.append(str(error))
    whole, source = outcomes
    if isinstance(whole, str):
        assert source == whole
        return
    as_text = dict.fromkeys(whole.frame.select_dtypes("category"), "str")
    pd.testing.assert_frame_equal(source.gather(), whole.frame.astype(as_text), check_exact=True)
    assert (source.notes, source.decimal) == (whole.frame.attrs["notes"], whole.decimal)
    assert pa.concat_tables(source.cells(False)).equals(next(whole.cells(False)))


def command(capfd, line):
    try:
        status = app(line.split())
    except SystemExit as stop:
        status = stop.code
    out, err = capfd.readouterr()
    assert not status, err
    return out


def test_commands_write_long_text_as_it_was(tmp_path, capfd):
    lines = [f"{at};{at % 7},50;{['Male', 'male', '-9'][at % 3]}" for at in range(N)]
    (tmp_path / "long.csv").write_text("\n".join([";x;sex", *lines]))
    command(capfd, "fit long.csv -k 1 --missing -9 --save model.json")
    written = command(capfd, "predict model.json long.csv").splitlines()
    assert written[1:] == [f"{line};0;1" for line in lines]


@pytest.mark.parametrize("cells", [1000, 10**6])
def test_commands_read_and_write_parquet_of_any_size_alike(monkeypatch, capfd, cells):
    monkeypatch.setattr(base, "WHOLE_CELLS", cells)
    table = pa.table(
        {
            "x": [None, *np.random.default_rng(0).normal(size=N - 1)],
            "sex": ["male"] * 400 + ["Male"] * 500 + ["female", "N/A"] * 150,
            "flag": [True, False] * (N // 2 - 1) + [True, None],
            "order": [*range(LONG, LONG + N - 1), None],
            "price": [Decimal(LONG + at) / 100 for at in range(N)],
            "day": [datetime.date(2021, 3, 4)] * N,
        }
    )
    pyarrow.parquet.write_table(table, "data.parquet")
    fitted = command(capfd, "fit data.parquet -k 1 --columns x,sex,flag --json --save model.json")
    assert '"categories": [["Male", "female"], ["False", "True"]]' in fitted
    first = command(capfd, "predict model.json data.parquet").splitlines()[1]
    assert first == f",male,true,{LONG},15000000000000000.01,2021-03-04,0,1"
    for use, kept in ("predict", table.column_names), ("impute", ["order", "price", "day"]):
        command(capfd, f"{use} model.json data.parquet -o {use}.parquet")
        assert pyarrow.parquet.read_table(f"{use}.parquet", columns=kept).equals(table.select(kept))
    flags = pyarrow.parquet.read_table("impute.parquet")["flag"].to_pylist()
    assert flags == [True, False] * (N // 2 - 1) + [True, True]


@pytest.mark.parametrize("cells", [1000, 10**6])
def test_impute_keeps_a_type_that_holds_the_new_values(monkeypatch, capfd, cells):
    monkeypatch.setattr(base, "WHOLE_CELLS", cells)
    monkeypatch.setattr(base, "BATCH_CELLS", 1000)
    day = datetime.date(2021, 3, 4)
    table = pa.table(
        {
            "single": pa.array([1.5, 2.5] * (N // 2 - 1) + [2, None], pa.float32()),
            "grade": pa.array([3, 3, 7] * (N // 3 - 1) + [3, 7, None], pa.int8()),
            "whole": pa.array([1, 2] * (N // 2), pa.int16()),
            "count": pa.array([1, 2] * (N // 2 - 1) + [None, None], pa.int16()),
            "day": [day, day, day.replace(day=5)] * (N // 3 - 1) + [day, day, None],
            "sex": ["male", "male", "Male", "female"] * (N // 4 - 1) + ["male"] * 3 + [None],
        }
    )
    pyarrow.parquet.write_table(table, "data.parquet")
    families = "--family gaussian:single,whole --family poisson:count"
    command(capfd, f"fit data.parquet -k 1 {families} --family categorical:grade,day,sex --save m")
    command(capfd, "impute m data.parquet -o out.parquet")
    filled = pyarrow.parquet.read_table("out.parquet")
    assert filled.schema == table.schema.set(3, pa.field("count", pa.float64()))
    assert filled[:-2].to_pylist() == table[:-2].to_pylist()
    last = filled[-1:].to_pylist()[0]
    assert (last["grade"], last["count"], last["day"], last["sex"]) == (3, 1.5, day, "male")


def test_parts_of_unlike_widths_are_written_in_the_widest(tmp_path, capfd):
    (folder := tmp_path / "parts").mkdir()
    parts = [
        {"x": np.float32([0.5, 1.5]), "id": np.int8([1, 2]), "note": [None, None]},
        {"x": [0.1, 2.3], "id": [2**40, 4], "note": ["a", "b"]},
    ]
    for number, part in enumerate(parts):
        pyarrow.parquet.write_table(pa.table(part), folder / f"{number}.parquet")
    command(capfd, "fit parts -k 1 --family gaussian:x --save model.json")
    command(capfd, "predict model.json parts -o out.parquet")
    written = pyarrow.parquet.read_table("out.parquet").to_pydict()
    assert all(written[name] == [*parts[0][name], *parts[1][name]] for name in parts[0])


def test_streamed_booleans_count_as_numbers(monkeypatch, capfd):
    monkeypatch.setattr(base, "WHOLE_CELLS", 1000)
    pd.DataFrame({"won": [True, False, False, False] * N}).to_parquet("data.parquet")
    found = json.loads(command(capfd, "fit data.parquet -k 1 --family bernoulli:won --json"))
    assert found["log_likelihood"] == pytest.approx(N * np.log(0.25 * 0.75**3))


@pytest.mark.parametrize("cells", [1000, 10**6])
def test_long_decimal_identifiers_stay_apart(monkeypatch, capfd, cells):
    monkeypatch.setattr(base, "WHOLE_CELLS", cells)
    groups = [Decimal(LONG + at // 4) for at in range(N)]
    x = np.random.default_rng(0).normal(size=N)
    pyarrow.parquet.write_table(pa.table({"x": x, "g": groups}), "data.parquet")
    found = json.loads(command(capfd, "fit data.parquet -k 1 --group g --json"))
    assert found["bic"] + 2 * found["log_likelihood"] == pytest.approx(2 * np.log(N / 4))


def test_folder_keys_keep_their_leading_zeros(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2, 4], "site": ["01", "02", "10"], "year": [2020, 2020, 2021]})
    frame.to_parquet(tmp_path, partition_cols=["site", "year"], index=False)
    found = large_source(tmp_path, ReadOptions()).gather()
    assert found.to_dict("list") == frame.to_dict("list")
    assert Mixture(1).fit(frame.loc[[0, 1, 2] * 9]).predict(tmp_path).tolist() == [0, 0, 0]


def test_links_in_a_folder_are_followed_or_named(tmp_path):
    for folder in "data/part", "elsewhere":
        (tmp_path / folder).mkdir(parents=True)
        pd.DataFrame({"x": [1.5, 2.5]}).to_parquet(tmp_path / folder / "0.parquet")
    (tmp_path / "data/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/latest").symlink_to("part")
    assert Mixture(1).fit("data").n_rows_ == 4
    (tmp_path / "data/1.parquet").symlink_to("absent")
    with pytest.raises(DataError, match=r"1\.parquet: This is a link to absent"):
        Mixture(1).fit("data")


@pytest.mark.parametrize("cells", [100, 10**6])
@pytest.mark.parametrize("kind", ["<f8", ">f4", "records"])
def test_commands_map_a_saved_array(monkeypatch, capfd, cells, kind):
    monkeypatch.setattr(base, "WHOLE_CELLS", cells)
    rows = np.random.default_rng(0).normal(size=(6000, 2)) + 5 * (np.arange(6000) % 2)[:, None]
    rows = rows.astype(np.float32).astype(float)
    rows[[7, 5900], 1] = np.nan
    expected, coded = Mixture(2).fit(rows), np.nan_to_num(rows, nan=-9)
    np.save(
        "x.npy", pd.DataFrame(coded).to_records(False) if kind == "records" else coded.astype(kind)
    )
    found = json.loads(command(capfd, "fit x.npy -k 2 --missing -9 --json --save model.json"))
    for value in found["log_likelihood"], Mixture(2, missing=-9).fit("x.npy").log_likelihood_:
        assert value == pytest.approx(expected.log_likelihood_, abs=0.01)
    written = pd.read_csv(io.StringIO(command(capfd, "predict model.json x.npy")))
    np.testing.assert_allclose(written.iloc[:, :2], coded, rtol=1e-6)
    assert pd.crosstab(written["component"], expected.predict(rows)).max().sum() == len(rows)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}, []], object), "objects"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.zeros((0, 2)), r"shape \(0, 2\)"),
        (np.zeros((3, 2), complex), "not a readable NumPy file"),
    ],
)
def test_a_saved_array_that_is_no_table_is_named(array, message):
    np.save("x.npy", array)
    with pytest.raises(DataError, match=rf"x\.npy: .*{message}"):
        large_source("x.npy", ReadOptions())
