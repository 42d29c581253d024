"""Files, saved models and whole commands.

The readers that stand as baselines are told the separator, the decimal mark and the codes, and
check nothing. A command is the quickest of three fresh processes, or one if it is long, after a
first run has filled the caches.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.csv
import sklearn.mixture
from common import clusters

import emstep
from emstep.data.files import read_table, writing
from jobs import Job, Timed

SIZES = 100, 10_000, 1_000_000

# The frame of the benchmark sees only its own memory, so each process reports its peak.
PEAK = """
import atexit, sys
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
"""
PROGRAM = "from emstep.cli.main import run; run()"
IMPORTS = "import gc; gc.disable(); import pandas, numba; gc.freeze()"
SCRIPT = """
import pickle
import pandas as pd
command, data, saved, *out = sys.argv[1:]
table = pd.read_csv(data) if data.endswith(".csv") else pd.read_parquet(data)
if command == "fit":
    from sklearn.mixture import GaussianMixture
    model = GaussianMixture(3, random_state=0).fit(table)
    print(model.score(table) * len(table))
    with open(saved, "wb") as file:
        pickle.dump(model, file)
else:
    with open(saved, "rb") as file:
        chances = pickle.load(file).predict_proba(table)
    table["component"] = chances.argmax(1)
    table[[f"probability_{j}" for j in range(3)]] = chances
    (table.to_csv if data.endswith(".csv") else table.to_parquet)(out[0], index=False)
"""


def jobs():
    with tempfile.TemporaryDirectory() as name:
        for group in reading, saving, commands:
            yield from group(Path(name))


def numbers(n, d):
    rng = np.random.default_rng(0)
    return polars.DataFrame({f"x{at}": rng.normal(size=n).round(6) for at in range(d)})


def with_gaps(n, d):
    gap = polars.Series(np.random.default_rng(1).random(n) < 0.05)
    return polars.DataFrame(
        column.set(gap.shuffle(at), None) for at, column in enumerate(numbers(n, d))
    )


def answers(n, d):
    rng, towns = (
        np.random.default_rng(0),
        polars.Series(["Zürich", "Bern", "Genève", "Basel, Stadt"]),
    )
    return polars.DataFrame({f"q{at}": towns.gather(rng.integers(4, size=n)) for at in range(d)})


def same_table(ours, theirs):
    assert list(ours) == list(theirs)
    for name, cells in ours.reset_index(drop=True).items():
        assert cells.equals(theirs[name].astype(cells.dtype)) or (cells == theirs[name]).all()


def read_with_arrow(path, separator=",", decimal="."):
    parse = pyarrow.csv.ParseOptions(delimiter=separator)
    convert = pyarrow.csv.ConvertOptions(decimal_point=decimal, auto_dict_encode=True)
    return pyarrow.csv.read_csv(path, parse_options=parse, convert_options=convert).to_pandas()


def reading(folder):
    path = folder / "table"

    def job(name, n, d, baseline, larger=None):
        ours = partial(read_table, path)
        return Job(f"read {name}", f"{n:,} × {d}", ours, {}, baseline, same_table, larger)

    def larger(n):
        numbers(n, 10).write_csv(folder / "larger")
        return partial(read_table, folder / "larger")

    arrow = "PyArrow", partial(read_with_arrow, path)
    for n in SIZES:
        numbers(n, 10).write_csv(path)
        yield job("CSV", n, 10, arrow, partial(larger, 10 * n) if n == 10_000 else None)
    yield job("CSV", n, 10, ("Polars", lambda: polars.read_csv(path).to_pandas()))
    with_gaps(n, 10).write_csv(path, null_value="NA")
    yield job("CSV with NA", n, 10, arrow)
    numbers(n, 10).write_csv(path, separator=";", decimal_comma=True)
    yield job("CSV with decimal commas", n, 10, ("PyArrow", partial(arrow[1], ";", ",")))
    answers(n, 10).write_csv(path)
    yield job("CSV of text", n, 10, arrow)
    numbers(10_000, 300).write_csv(path)
    yield job("CSV", 10_000, 300, arrow)
    for n in SIZES:
        numbers(n, 10).write_parquet(path, compression="snappy")
        yield job("Parquet", n, 10, ("pandas", partial(pd.read_parquet, path)))
    for n in SIZES[:2]:
        path.write_bytes(writing.workbook(pa.table(numbers(n, 10))))
        baseline = "pandas with calamine", partial(pd.read_excel, path, engine="calamine")
        yield job("a workbook", n, 10, baseline)


def saving(folder):
    path, pickled = folder / "model.json", folder / "model.pickle"
    for d, k in (4, 3), (4, 500), (300, 4):
        rows, means = clusters(40 * k + 20 * d, d, k, 8)
        start = {"means_init": means, "max_iter": 1, "n_init": 1}
        ours = emstep.GaussianMixture(k, **start).fit(rows)
        theirs = sklearn.mixture.GaussianMixture(k, init_params="random", **start).fit(rows)

        def save_pickle():
            return pickled.write_bytes(pickle.dumps(theirs))

        def sizes(_, n_bytes):
            return f"{path.stat().st_size / 1e3:,.0f} kB against {n_bytes / 1e3:,.0f}"

        def same_model(loaded, _):
            np.testing.assert_equal(loaded.params_, ours.params_)

        size, save = f"{d} columns, k = {k}", partial(ours.save, path)
        save(), save_pickle()
        yield Job("save", size, save, baseline=("pickle", save_pickle), check=sizes)
        baseline = "pickle", lambda: pickle.loads(pickled.read_bytes())
        yield Job("load", size, partial(emstep.load, path), baseline=baseline, check=same_model)
    content = msgspec.json.decode(text := path.read_bytes())
    bare = "msgspec on the same JSON"
    yield Job("save", size, save, baseline=(bare, partial(msgspec.json.encode, content)))
    load = partial(emstep.load, path)
    yield Job("load", size, load, baseline=(bare, partial(msgspec.json.decode, text)))


def process(code, *arguments):
    """Return a function that runs Python, and gives what it printed and its peak in MB."""
    line = [sys.executable, "-c", PEAK + code, *map(str, arguments)]
    # An installed package has its bytecode.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def once():
        began = time.perf_counter()
        done = subprocess.run(line, capture_output=True, text=True, check=True, env=environment)
        peak = int(done.stderr.split("VmHWM:")[1].split()[0]) / 1024
        return Timed(time.perf_counter() - began, (done.stdout, peak))

    @cache
    def run():
        return first if (first := once()).seconds > 1.5 else min(first, once(), once())

    return run


def memory(ours, theirs):
    return f"{ours[1]:,.0f} MB against {theirs[1]:,.0f}"


def no_worse(ours, theirs):
    gain = json.loads(ours[0])["log_likelihood"] - float(theirs[0])
    assert gain > -1e-2
    return f"its L is {max(gain, 0):.2f} lower; {memory(ours, theirs)}"


def commands(folder):
    peer, model, pickled = "pandas and scikit-learn", folder / "model.json", folder / "model.pickle"
    small = folder / "small.csv"
    rows = polars.DataFrame(clusters(SIZES[-1], 4, 3, 8)[0].round(6), list("abcd"))
    rows[:10_000].write_csv(small)
    process(PROGRAM, "fit", small, "-k", 3, "--save", model)()
    process(PROGRAM, "predict", model, small)()
    process(SCRIPT, "fit", small, pickled)()
    floor = "importing pandas and Numba", process(IMPORTS)
    ours = process(PROGRAM, "fit", small, "-k", 3, "--json", "--save", folder / "a")
    yield Job("`emstep fit`, CSV", "10,000 × 4, k = 3", ours, baseline=floor)
    for kind, suffix, read in (
        ("CSV", "csv", polars.read_csv),
        ("Parquet", "parquet", polars.read_parquet),
    ):
        data, mine, other = (folder / f"{name}.{suffix}" for name in ("data", "mine", "other"))

        def same_classes(ours, theirs):
            found, expected = (read(path)["component"].to_numpy() for path in (mine, other))
            # The two models number their components differently.
            assert pd.crosstab(found, expected).max().sum() > 0.97 * len(expected)
            return memory(ours, theirs)

        for n in SIZES:
            getattr(rows[:n], f"write_{suffix}")(data)
            size = f"{n:,} × 4, k = 3"
            ours = process(PROGRAM, "fit", data, "-k", 3, "--json", "--save", folder / "a")
            theirs = process(SCRIPT, "fit", data, folder / "b")
            yield Job(f"`emstep fit`, {kind}", size, ours, {peer: theirs}, check=no_worse)
            ours = process(PROGRAM, "predict", model, data, "-o", mine)
            theirs = process(SCRIPT, "predict", data, pickled, other)
            yield Job(f"`emstep predict`, {kind}", size, ours, {peer: theirs}, check=same_classes)
