"""The commands give what the library gives, and end well whatever they are given."""

import csv
import io
import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from click.testing import CliRunner
from scipy import stats
from test_files import CLEAN, FORMS

import emstep
from emstep import Categorical, Gaussian, HiddenMarkov, Mixture, PointMass, Poisson, Regression
from emstep.cli.main import app

pytestmark = pytest.mark.filterwarnings("ignore::emstep.FitWarning")

ROOT = Path(__file__).parents[1]
SAVED = ROOT / "tests" / "saved"
TABLE = pd.read_csv(SAVED / "simulated.csv")
PROGRAM = [sys.executable, "-c", "from emstep.cli.main import run; run()"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAVED / "simulated.csv", "data.csv")
    return tmp_path


def run(line, status=0, stdin=None):
    result = CliRunner().invoke(app, shlex.split(line), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def fit(line, stdin=None):
    return json.loads(run(f"fit {line} --json", stdin=stdin).stdout)


def rows(line):
    return pd.read_csv(io.StringIO(run(line).stdout))


def cells(text, separator=","):
    return list(csv.reader(io.StringIO(text), delimiter=separator))


G = ["g0", "g1", "g2"]
ONE = {"n_init": 1}
SAME = {
    "--columns g0,g1,site -k 1-2 --criterion aic --covariance diag --seed 3": (
        Mixture(
            range(1, 3),
            [Gaussian(G[:2], "diag"), Categorical("site")],
            criterion="aic",
            random_state=3,
            **ONE,
        ),
        {},
    ),
    "-k 2 --family poisson:count --columns g0 --weights weight --labels known --prior 1": (
        Mixture(2, [Poisson("count"), Gaussian("g0")], prior=1, **ONE),
        {"sample_weight": "weight", "labels": "known"},
    ),
    "-k 2 --columns g0 --membership 'x + site' --survey-weights weight --cluster person": (
        Mixture(2, Gaussian("g0"), membership="x + site", **ONE),
        {"survey_weight": "weight", "cluster": "person"},
    ),
    "-k 2 --regression 'wins ~ x:site:family=binomial:trials=tries' --group person": (
        Mixture(2, Regression("wins ~ x:site", "binomial", "tries"), **ONE),
        {"group": "person"},
    ),
    "--unlike pointmass:count:value=1 --unlike Poisson:count": (
        Mixture(components=[PointMass("count", 1), Poisson("count")], **ONE),
        {},
    ),
    "-k 2 --family weibull:time:event=event --missing 0": (
        Mixture(2, emstep.Weibull("time", "event"), **ONE),
        {},
    ),
    """--columns g0 --start '{"weights": [0.5, 0.5], "gaussian.mean": [0, 1]}' --plain --tol 0
    --max-iter 3 --fixed '{"gaussian.covariance": [1, null]}' --verify""": (
        Mixture(
            2,
            Gaussian("g0"),
            start={"weights": [0.5, 0.5], "gaussian.mean": [0, 1]},
            fixed={"gaussian.covariance": [1, np.nan]},
            accelerate=False,
            tol=0,
            max_iter=3,
            **ONE,
        ),
        {},
    ),
    "-k 2 --sequence person --family poisson --columns count,other": (
        HiddenMarkov(2, Poisson(["count", "other"]), **ONE),
        {"sequence": "person"},
    ),
    "--item person --rater rater --rating verdict": (
        emstep.DawidSkene("person", "rater", "verdict", **ONE),
        {},
    ),
    "--model factors --columns g0,g1,g2,g3 --noise isotropic -k 1-2 --rotation varimax": (
        emstep.FactorAnalysis(
            range(1, 3), [*G, "g3"], noise="isotropic", rotation="varimax", **ONE
        ),
        {},
    ),
}


@pytest.mark.parametrize("options", SAME)
def test_every_model_gives_what_the_library_gives(options):
    model, arguments = SAME[options]
    model.fit(TABLE, **arguments)
    found = fit(f"data.csv {options} --n-init 1 --trace --save model.json")
    assert found["log_likelihood"] == pytest.approx(model.log_likelihood_, abs=1e-7)
    assert found["bic"] == pytest.approx(model.bic_, abs=1e-7)
    assert (found["n_rows"], found["n_parameters"]) == (120, model.n_parameters_)
    assert (found["status"], len(found["trace"])) == (model.status_, len(model.trace_))
    for key, value in model.params_.items():
        np.testing.assert_allclose(found["params"][key], value, rtol=1e-6, atol=1e-9)
    written = rows("predict model.json data.csv")
    method = getattr(model, "predict_proba", None) or model.transform
    chances = written.filter(regex="^(probability|factor)_")
    np.testing.assert_allclose(chances, method(TABLE, **arguments), rtol=1e-6, atol=1e-9)


def test_every_form_of_a_file_gives_the_clean_log_likelihood():
    clean = CLEAN.set_axis(list("abcdef"), axis=1)
    expected = Mixture(2, **ONE).fit(CLEAN).log_likelihood_
    for form, write in FORMS.items():
        content = write(CLEAN)
        Path(form.replace("/", " ")).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
    coded = clean.assign(f=clean["f"].map({"female": 1, "male": 2}), a=clean["a"].fillna(-9))
    labels = {"variable_value_labels": {"f": {1: "female", 2: "male"}}}
    pyreadstat.write_sav(coded, "spss", missing_ranges={"a": [-9]}, **labels)
    pyreadstat.write_dta(coded.assign(a=clean["a"]), "stata", **labels)
    for name in *FORMS, "spss", "stata", "-":
        found = fit(f"'{name.replace('/', ' ')}' -k 2 --n-init 1", stdin=Path("gzip").read_bytes())
        assert found["log_likelihood"] == pytest.approx(expected, abs=1e-6), name
        assert found["n_rows"] == 344, name


def test_a_survey_workbook_with_gaps_and_weights_takes_one_command():
    survey = TABLE[["colour", "flag", "site", "weight"]].replace({"site": {"Île": "3"}})
    survey.fillna("3").to_excel("survey.xlsx", index=False, startrow=2)
    found = fit("survey.xlsx -k 1 --missing 3 --survey-weights weight --report report.html")
    survey = survey.replace({"site": {"3": None}})
    expected = Mixture(1).fit(survey, survey_weight="weight")  # Weights of 3 are not codes.
    assert found["log_likelihood"] == pytest.approx(expected.log_likelihood_)
    assert "survey.xlsx" in Path("report.html").read_text("utf-8")


def test_rows_and_columns_are_shown_and_each_warning_once():
    TABLE[["stray", "x"]].assign(id=range(120)).to_csv("data.csv", index=False)
    result = run("fit data.csv -k 2 --max-iter 1")
    assert "Using 120 rows (lines 2 to 121) and 2 columns: stray, x. Not used: id." in result.stderr
    for warning in "'id' is left out", "was set aside", "stopped at max_iter":
        assert result.stderr.count(warning) == 1
        assert warning not in " ".join(result.stdout.split())
    assert "has not converged" in result.stdout


def test_a_named_column_is_never_taken_for_an_identifier():
    data = TABLE[["count"]].assign(id=range(120), name=[f"n{at}" for at in range(120)])
    data.assign(person=[f"{at * 83:05}" for at in range(120)]).to_csv("data.csv", index=False)
    assert fit("data.csv -k 1 --columns count,id,name")["columns"] == ["count", "id", "name"]
    assert "gaussian.mean" in fit("data.csv -k 1 --columns person")["params"]
    assert fit("data.csv -k 1 --family poisson")["columns"] == ["count"]


@pytest.mark.parametrize("command", ["predict", "impute"])
def test_rows_of_empty_cells_give_the_clean_result(command):
    lines = TABLE[["g0", "g1"]].to_csv(index=False).splitlines()
    Path("clean.csv").write_text("\n".join(lines))
    Path("spaced.csv").write_text("\n".join([*lines[:9], ",", *lines[9:], ","]))
    fit("clean.csv -k 2 --n-init 1 --save model.json")
    clean, spaced = (run(f"{command} model.json {name}.csv") for name in ("clean", "spaced"))
    assert spaced.stdout == clean.stdout
    assert "Passed over 1 line" in spaced.stderr


@pytest.mark.parametrize("family", ["bernoulli", "categorical"])
@pytest.mark.parametrize("words", [("FALSE", "TRUE"), ("false", "true"), (False, True)])
def test_truths_are_filled_in_as_they_are_written(family, words):
    frame = pd.DataFrame({"x": range(6), "b": [words[0], words[1], words[1], None, words[1], None]})
    frame.to_parquet("truths") if words[1] is True else frame.to_csv("truths", index=False)
    fit(f"truths -k 1 --family {family}:b --save model.json")
    written = [b for _, b in cells(run("impute model.json truths").stdout)[1:]]
    assert written[0].lower() == "false"
    assert set(written[1:]) == {"true" if words[1] is True else words[1]}


@pytest.mark.parametrize("keys", [("1.1", "1.10"), ("1E2", "10E1"), ("001A6Vm9r", "001A6Vm9R")])
def test_identifiers_that_look_alike_stay_apart(keys):
    frame = pd.DataFrame({"x": TABLE["x"][:10], "person": [*keys] * 5})
    frame.to_csv("people.csv", index=False)
    found = fit("people.csv -k 1 --group person --save model.json")
    assert found["bic"] == pytest.approx(-2 * found["log_likelihood"] + 2 * np.log(2))
    run("predict model.json people.csv -o out.parquet")
    assert pd.read_parquet("out.parquet")["person"].tolist() == frame["person"].tolist()


def test_a_model_reads_its_own_output():
    Path("tests.csv").write_text("x,result\n1.5,+ve\n2.5,-ve\n3.5,\n4.5,-ve\n5.5,-ve\n")
    fit("tests.csv -k 1 --save model.json")
    run("impute model.json tests.csv -o filled.csv")
    assert rows("predict model.json filled.csv")["result"].tolist() == ["'+ve", *["'-ve"] * 4]


@pytest.mark.parametrize("end", ["\n", "\r\r\n"])
def test_a_blank_line_in_a_series_is_a_step(end):
    series = TABLE[["count"]].astype("Int64").mask(TABLE.index.to_series() % 9 == 4, axis=0)
    lines = ["count", *("" if pd.isna(value) else str(value) for value in series["count"])]
    Path("series.csv").write_text(end.join(lines), newline="")
    found = fit("series.csv --model markov -k 2 --family poisson --n-init 1 --save model.json")
    expected = HiddenMarkov(2, Poisson(), **ONE).fit(series)
    assert found["log_likelihood"] == pytest.approx(expected.log_likelihood_)
    assert "13 empty line(s)" in found["notes"][0]
    filled = rows("impute model.json series.csv")
    np.testing.assert_allclose(filled["count"], expected.impute(series)["count"])


AWKWARD = [
    ["id", "=name", "x", "kind", "component"],
    ["007", "=1+1", "-1,50", "Male", "a;b"],
    ["010", "@SUM(A1)", "+2,0", "male", 'say "hi"'],
    ["12345678901234567890", "-2+3", "-9", "female", "two\nlines"],
    ["0", "+cmd|' /C calc'!A0", "NA", "", "-"],
    ["1e3", "\x1b[31m", "1,25", "female", "-3"],
]


@pytest.fixture
def awkward():
    with open("awkward.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(AWKWARD)
    run("fit awkward.csv -k 1 --columns x,kind --missing x=-9 --save model.json")


def test_cells_pass_through_as_written_and_formulas_stay_text(awkward):
    found = cells(run("predict model.json awkward.csv").stdout, ";")
    assert found[0][5:] == ["component_2", "probability_0"]
    guarded = [[row[0], "'" * (row[1][0] != "\x1b") + row[1], *row[2:]] for row in AWKWARD]
    assert [row[:5] for row in found] == guarded


def test_a_workbook_holds_no_formula_and_keeps_its_numbers(awkward):
    run("predict model.json awkward.csv -o out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}
    ids, names, numbers, *_ = ([cell.value for cell in column] for column in sheet.columns)
    assert ids == [row[0] for row in AWKWARD]
    assert names[:5] == [row[1] for row in AWKWARD[:5]]
    assert numbers[1:] == [-1.5, 2, -9, None, 1.25]


def test_impute_fills_the_gaps_and_the_saved_codes_and_nothing_else(awkward):
    found = cells(run("impute model.json awkward.csv").stdout, ";")
    assert [row[2] for row in found[1:3] + found[5:]] == ["-1,50", "+2,0", "1,25"]
    assert [float(row[2].replace(",", ".")) for row in found[3:5]] == pytest.approx([1.75 / 3] * 2)
    assert [row[3] for row in found[1:4]] == ["Male", "male", "female"]
    assert found[4][3] in ("Male", "female")
    run("impute model.json awkward.csv -o out.parquet")
    assert pd.read_parquet("out.parquet")["x"].tolist()[:3] == pytest.approx([-1.5, 2, 1.75 / 3])


def test_names_cannot_steer_a_terminal():
    Path("data.csv").write_text("\x1b[2Jx,kind\n1.5,\x1b]0;a\x07\n2.5,b\n4,b\n")
    result = run("fit data.csv -k 1 --save model.json")
    assert "\x1b" not in result.stdout + result.stderr
    assert "\x1b" not in run("fit data.csv --columns y", 2).stderr
    terminal, end = pty.openpty()
    subprocess.run([*PROGRAM, "predict", "model.json", "data.csv"], stdout=end, check=True)
    # Where Colorama is installed, Numba starts it, and it resets the colours at exit.
    shown = os.read(terminal, 10_000).decode().removesuffix("\x1b[0m")
    os.close(terminal), os.close(end)
    assert "\x1b" not in shown
    assert len({len(line) for line in shown.splitlines()}) == 1


def test_new_data_is_read_with_the_models_spellings():
    shouted = TABLE.assign(site=TABLE["site"].str.upper())
    shouted.to_csv("data.csv", index=False)
    expected = emstep.load(SAVED / "regressions.json").predict(TABLE)
    assert rows(f"predict {SAVED}/regressions.json data.csv")["component"].tolist() == list(
        expected
    )


def test_row_numbers_and_the_names_as_written_pass_through():
    TABLE[G].set_axis(TABLE.index + 500).rename(columns=str.upper).to_csv("data.csv")
    filled = rows(f"impute {SAVED}/gaussian-mixture.json data.csv").set_index("Unnamed: 0")
    assert (list(filled), filled.index[0]) == (["G0", "G1", "G2"], 500)
    np.testing.assert_allclose(
        filled, emstep.load(SAVED / "gaussian-mixture.json").impute(TABLE[G])
    )


def test_labels_name_the_components_and_strays_are_marked():
    written = rows(f"predict {SAVED}/heavy-tails.json data.csv")
    assert list(written)[-3:] == ["component", "probability_high", "probability_low"]
    assert (written["component"] == TABLE["known"])[TABLE["known"].notna()].all()
    TABLE.drop(columns="known").to_csv("new.csv", index=False)
    assert set(rows(f"predict {SAVED}/heavy-tails.json new.csv")["component"]) == {"high", "low"}
    assert rows(f"predict {SAVED}/set-aside.json data.csv")["component"][7] == -1


def test_a_model_of_an_array_takes_columns_by_position():
    model = emstep.GaussianMixture(2, **ONE).fit(TABLE[G].to_numpy())
    model.save("model.json")
    TABLE[G].to_csv("data.csv", index=False)
    assert rows("predict model.json data.csv")["component"].tolist() == list(
        model.predict(TABLE[G])
    )
    np.testing.assert_allclose(rows("impute model.json data.csv"), model.impute(TABLE[G]))
    assert rows("sample model.json -n 4").shape == (4, 4)


def test_samples_follow_the_model_and_the_seed():
    line = f"sample {SAVED}/counts.json -n 2000 --seed 5"
    drawn, rates = rows(line), emstep.load(SAVED / "counts.json").params_["poisson.rate"]
    for j, counts in drawn.groupby("component")["count"]:
        assert stats.ttest_1samp(counts, rates[j, 0]).pvalue > 1e-4
    assert drawn.equals(rows(line))
    assert not drawn.equals(rows(line + "1"))
    TABLE[["x", "site", "time", "event", "tries", "g0"]].to_csv("given.csv", index=False)
    drawn = rows(f"sample {SAVED}/regressions.json --given given.csv")
    assert drawn["wins"].le(TABLE["tries"]).all()
    assert list(rows(f"sample {SAVED}/hidden-markov.json")) == ["count", "stray", "state"]
    assert list(rows(f"sample {SAVED}/factor-analysis.json"))[-1] == "factor_0"


@pytest.mark.parametrize("options", ["--weights weight", "--sequence person"])
def test_a_file_read_in_batches_gives_the_same(options, monkeypatch):
    line = f"data.csv -k 1 --columns g0,g1,site {options} --save model.json"
    uses = [f"{command} model.json data.csv" for command in ("predict", "impute")]
    expected, tables = fit(line), list(map(rows, uses))
    monkeypatch.setattr("emstep.data.sources.text.WHOLE_BYTES", 0)
    monkeypatch.setattr("emstep.data.sources.text.BLOCK_BYTES", 4000)
    for use, table in zip(uses, tables, strict=True):
        pd.testing.assert_frame_equal(rows(use), table)
    assert fit(line)["log_likelihood"] == pytest.approx(expected["log_likelihood"], abs=1e-2)
    assert "(lines" not in run(uses[0]).stderr


def test_a_fit_can_start_from_an_earlier_one():
    first = run("fit data.csv -k 2 --columns g0,site --json --save model.json").stdout
    Path("first.json").write_text(first)
    for start in "first.json", "model.json":
        found = fit(f"data.csv --columns g0,site --start {start} --max-iter 0")
        assert found["log_likelihood"] == pytest.approx(json.loads(first)["log_likelihood"])


def test_a_saved_model_names_no_checkpoint():
    fit("data.csv -k 2 --columns g0 --checkpoint progress --save model.json")
    assert emstep.load("model.json").checkpoint is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv", "absent.csv: The file cannot be opened"),
        ("fit data.csv -k 3-1", "-k takes a number"),
        ("fit data.csv -k 1-999999999", "from 1 to 10,000"),
        ("fit data.csv -k 500", "more components"),
        ("fit data.csv --columns g9", "no column 'g9'"),
        ("fit data.csv --missing g9=1", "no column 'g9'"),
        ("fit data.csv --family poisson:x", "Column 'x', line 2 holds"),
        ("fit data.csv --family normal:x", "no family 'normal'.*gaussian"),
        ("fit data.csv --family poisson:count:mean=1", "no option 'mean'"),
        ("fit data.csv --family binomial:wins:trials=[]", "wrong kind"),
        ("fit data.csv --regression 'y ~ eval(x)'", "Cannot read the formula"),
        ("fit data.csv --model raters", "no column 'item'"),
        ("fit data.csv --sequence person --weights weight", "--weights does not go with"),
        ("fit data.csv --model factors --covariance diag", "--covariance does not go with"),
        ("fit data.csv --columns site --covariance diag", "has none"),
        ("fit data.csv --start {", "not JSON"),
        ("fit data.csv --start absent.json", "absent.json: No such file"),
        ("""fit data.csv --start '{"gaussian.mean": [0, 1]}'""", "give one number to -k"),
        ("fit data.csv --save data.csv", "is an input"),
        ("fit . --save data.csv", "is an input"),
        ("fit data.csv --report link.csv", "is an input"),
        ("fit absent.csv --save absent/model.json", "folder does not exist"),
        ("fit data.csv --save a --report ./a", "a file of its own"),
        ("fit data.csv --report .", "is a folder"),
        ("predict data.csv model.json", "data.csv cannot be loaded"),
        ("predict model.json data.csv -o ./data.csv", "is an input"),
        ("predict model.json data.csv -o model.json", "is an input"),
        ("predict model.json data.csv -o out.sav", "not as .sav"),
        ("predict model.json data.csv --sequence person", "does not go with"),
        (f"predict model.json {ROOT}/examples/faithful.csv", "no column 'count'"),
        (f"impute {SAVED}/dawid-skene.json data.csv", "cannot impute"),
        (f"sample {SAVED}/regressions.json", "needs --given"),
        ("sample model.json -n 99999999999", "-n must be from 1 to"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(line, message, folder):
    shutil.copy(SAVED / "counts.json", "model.json")
    os.symlink("data.csv", "link.csv")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = run(line, 2)
    assert re.fullmatch(f"emstep: .*{message}.*\n", result.stderr)
    assert not result.stdout
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_output_spares_a_file_on_standard_input():
    with open("data.csv") as data:
        line = [*PROGRAM, "predict", SAVED / "counts.json", "-", "-o", "data.csv"]
        result = subprocess.run(line, stdin=data, capture_output=True, text=True, check=False)
    assert (result.returncode, "is an input" in result.stderr) == (2, True)


def test_a_closed_pipe_is_no_error_to_report():
    line = [*PROGRAM, "sample", SAVED / "counts.json", "-n", "200000"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"count,")
        process.stdout.close()
        assert process.stderr.read() == b"Simulated 200,000 rows.\n"
    assert process.returncode == 141


def test_ctrl_c_prints_the_best_fit_so_far():
    options = "fit data.csv -k 3 --columns x --tol 0 --max-iter 99999999 --n-init 1 --json --save m"
    with subprocess.Popen(
        [*PROGRAM, *options.split(), "--checkpoint", "progress"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            assert process.stderr.readline().startswith(b"Fitting")
            process.send_signal(signal.SIGINT)
            out, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, json.loads(out)["status"]) == (130, "interrupted")
    assert b"Traceback" not in errors
    assert (Path("m").exists(), Path("progress").exists()) == (False, True)


def test_a_terminated_command_leaves_no_temporary_file():
    pd.concat([TABLE] * 100).to_csv("long.csv", index=False)
    fit("data.csv -k 1 --columns x --save model.json")
    streaming = "from emstep.data.sources import text; text.WHOLE_BYTES = 0; " + PROGRAM[-1]
    command = [*PROGRAM[:-1], streaming, "predict", "model.json", "long.csv"]
    environment = os.environ | {"TMPDIR": os.getcwd()}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        process.stdout.readline()  # It soon waits for the pipe to be read.
        assert list(Path().glob("emstep-*"))
        process.terminate()
        process.communicate(timeout=60)
    assert (process.returncode, list(Path().glob("emstep-*"))) == (143, [])


@pytest.mark.parametrize(
    ("line", "absent"),
    [
        ("fit --help", "numpy pandas"),
        (
            "fit data.csv -k 1 --columns x",
            "dask matplotlib jinja2 formulaic msgspec pyreadstat sklearn",
        ),
    ],
)
def test_a_command_imports_only_what_it_needs(line, absent):
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], *line.split()]
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {name.split(".")[0] for name in re.findall(r"\| +([\w.]+)$", errors, re.MULTILINE)}
    assert "click" in imported
    assert imported.isdisjoint(absent.split())
    assert "scipy.stats" not in errors


@pytest.mark.parametrize("command", ["", "fit", "predict", "impute", "sample"])
def test_the_examples_in_the_help_use_real_options(command):
    examples = re.findall(r"^ +(?:.*\| )?emstep (\w+ .*)$", run(f"{command} --help").stdout, re.M)
    assert examples
    for example in examples:
        if "--help" not in example:
            assert "cannot be opened" in (said := run(example.split(" |")[0], 2).stderr) or (
                "No such file" in said
            )
