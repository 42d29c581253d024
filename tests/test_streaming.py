"""Data in batches must give what the same data gives in memory."""

import gzip
import pickle
import threading
import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from large_tables import chains, mixed
from numpy.testing import assert_allclose, assert_array_equal

from emstep import (
    Categorical,
    DataError,
    DawidSkene,
    FactorAnalysis,
    FitWarning,
    Gaussian,
    GaussianMixture,
    HiddenMarkov,
    Mixture,
    Poisson,
    Regression,
    Uniform,
)
from emstep.data.files import ReadOptions, read_table
from emstep.data.sources import base, large_source, text
from emstep.engine.guide import Guide
from emstep.estimators.inputs.batchwise import frames_of
from emstep.executors.batches import Streamed

FAMILIES = [Gaussian(["x", "y"]), Categorical("kind"), Poisson("count")]


@pytest.fixture(autouse=True)
def _little_memory(monkeypatch):
    monkeypatch.setattr(base, "WHOLE_CELLS", 1000)
    monkeypatch.setattr(base, "BATCH_CELLS", 40_000)
    monkeypatch.setattr("emstep.data.table._LONG", 100)
    monkeypatch.setattr(text, "WHOLE_BYTES", 1000)
    monkeypatch.setattr(text, "BLOCK_BYTES", 30_000)


def stored(frame, folder, files=3):
    for number, (first, last) in enumerate(pairwise(np.linspace(0, len(frame), files + 1))):
        frame.iloc[int(first) : int(last)].to_parquet(folder / f"part.{number}.parquet")
    return folder


def both(make, frame, source, **arguments):
    held, streamed = make().fit(frame, **arguments), make().fit(source, **arguments)
    assert streamed.status_ == "converged"
    assert streamed.log_likelihood_ == pytest.approx(held.log_likelihood_, abs=0.01)
    assert streamed.bic_ == pytest.approx(held.bic_, abs=0.02)
    assert streamed.n_rows_ == len(frame)
    return held, streamed


def assert_same_use(model, frame, source, **arguments):
    for method in "predict", "predict_proba", "score_samples", "score", "bic":
        use = getattr(model, method)
        assert_allclose(use(source, **arguments), use(frame, **arguments), rtol=1e-9, atol=1e-9)


def test_sorted_mixed_columns_with_a_late_category(tmp_path):
    frame = mixed(130_000)
    _, model = both(lambda: Mixture(3, FAMILIES), frame, stored(frame, tmp_path))
    assert model.families_[1].categories == [["a", "b", "c", "d", "late"]]
    assert model._outcome.searched_share < 0.2
    assert_same_use(model, frame, tmp_path)
    assert len(pickle.dumps(model)) < 20_000


def test_a_mapped_array_is_never_held_whole(tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float64, (600_000, 4))
    array[:] = np.random.default_rng(0).normal(size=array.shape)
    array[400_000:] += 4
    _, model = both(lambda: GaussianMixture(2), np.array(array), array)
    assert not hasattr(model, "feature_names_in_")
    assert_same_use(model, np.array(array[::7]), array[::7])
    tracemalloc.start()
    model.score(array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 5


def test_changes_to_a_copy_on_write_map_survive(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(30_000, 1)))
    array = np.load(tmp_path / "x.npy", mmap_mode="c")
    array += 100
    assert GaussianMixture().fit(array).means_[0, 0] == pytest.approx(100, abs=0.1)
    assert array.min() > 90


def test_a_range_of_sizes_and_inferred_families(tmp_path):
    frame = mixed(110_000)[["x", "y", "kind"]].assign(serial=np.arange(110_000))
    with pytest.warns(FitWarning, match="'serial' is left out"):
        held, model = both(lambda: Mixture([2, 3]), frame, stored(frame, tmp_path))
    assert model.n_components_ == 3
    assert_allclose(model.selection_["icl"], held.selection_["icl"], rtol=1e-3)


@pytest.mark.parametrize("argument", ["sample_weight", "survey_weight", "labels", "group"])
@pytest.mark.parametrize("as_array", [False, True])
def test_arguments(tmp_path, argument, as_array):
    frame, rng = mixed(30_000), np.random.default_rng(1)
    weights = rng.poisson(2, len(frame)) * (frame.index >= 10_000)  # None in the first file.
    labels = np.where((frame["kind"] == "d") & (rng.random(len(frame)) < 0.01), "far", None)
    values = {"labels": labels, "group": frame.index // 7}.get(argument, weights)
    frame["extra"] = values
    given = {argument: np.asarray(values) if as_array else "extra"}
    k = 2 if values is weights else 3
    _, model = both(lambda: Mixture(k, FAMILIES), frame, stored(frame, tmp_path), **given)
    if argument == "group":
        assert_same_use(model, frame, tmp_path, **given)
    assert model.bic(tmp_path, **given) == pytest.approx(model.bic_)


@pytest.mark.parametrize("lengths", [[40_000], [5, 25_000, 3, 9_992, 5_000], [50] * 800])
def test_sequences_stay_whole(tmp_path, lengths):
    frame = chains(lengths)
    stored(frame, tmp_path, files=12)
    for given in {"sequence": "who"}, {"lengths": lengths if len(lengths) > 1 else None}:
        _, model = both(lambda: HiddenMarkov(2, Gaussian("x")), frame, tmp_path, **given)
        assert model.n_sequences_ == len(lengths)
        assert_same_use(model, frame, tmp_path, **given)


def test_scattered_groups_are_refused(tmp_path):
    frame = mixed(3000).assign(g=np.arange(3000) % 500)
    with pytest.raises(DataError, match=r"scattered.*Sort it by 'g'"):
        Mixture(2, FAMILIES).fit(stored(frame, tmp_path), group="g")


def test_strays_that_no_sample_holds(tmp_path):
    frame = mixed(250_000)[["x"]]
    frame.loc[[17, 249_990], "x"] = 9999.0
    with pytest.warns(FitWarning, match="2 rows were set aside"):
        _, model = both(lambda: GaussianMixture(3), frame, stored(frame, tmp_path))
    assert f"row 18 of {tmp_path}" in model.notes_[0]
    assert_array_equal(model.set_aside_, [17, 249_990])


def test_a_rare_cluster_in_the_last_batch(tmp_path):
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=(300_000, 2)), rng.normal(9, 0.5, size=(12, 2))]
    frame = pd.DataFrame(x, columns=["x", "y"])
    _, model = both(lambda: GaussianMixture(2), frame, stored(frame, tmp_path))
    assert model.weights_[1] * len(x) == pytest.approx(12, abs=0.1)


def test_late_levels_and_ranges(tmp_path):
    frame = mixed(220_000).dropna()
    stored(frame, tmp_path)
    _, model = both(lambda: Mixture(1, Regression("y ~ x + kind")), frame, tmp_path)
    noisy = Mixture(components=[Gaussian("x"), Uniform("x")], max_iter=0, n_init=1)
    noise = noisy.fit(tmp_path).families_[1]
    assert (noise.low[0], noise.high[0]) == (frame["x"].min(), frame["x"].max())
    assert model.n_parameters_ == 7


def test_overlapping_clusters_take_few_full_passes(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(160_000, 3)) + 1.6 * np.eye(3)[rng.choice(3, 160_000)]
    stored(pd.DataFrame(x).add_prefix("x"), tmp_path)
    guided = GaussianMixture(3).fit(tmp_path)
    monkeypatch.setattr(Guide, "leap", lambda self, stats, params, update: update)
    plain = GaussianMixture(3).fit(tmp_path)
    assert guided.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=0.01)
    assert guided.n_iter_ < 0.7 * plain.n_iter_


def test_the_number_of_threads_changes_nothing(tmp_path):
    stored(mixed(30_000), tmp_path)
    one, two = (Mixture(2, FAMILIES, n_jobs=n).fit(tmp_path) for n in (1, 2))
    assert one.log_likelihood_ == two.log_likelihood_


def announced(was_read):
    for number, event in enumerate(was_read):
        event.set()
        yield number


def test_the_next_batch_is_read_during_a_job():
    was_read = [threading.Event() for _ in range(3)]
    batches = Streamed(lambda: announced(was_read), 1)
    jobs = batches.each(lambda at, _: was_read[min(at + 1, 2)].wait(10))
    assert list(jobs) == [True] * 3


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


def overwrite_a_page(path):
    pd.read_parquet(path).to_parquet(path, write_page_checksum=True)
    content = path.read_bytes()
    path.write_bytes(content[:2000] + bytes(50) + content[2050:])


def rewrite(change):
    return lambda path: change(pd.read_parquet(path)).to_parquet(path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (cut_short, "damaged"),
        (overwrite_a_page, "damaged"),
        (rewrite(lambda frame: frame.drop(columns="y")), "'y' is missing here"),
        (rewrite(lambda frame: frame.assign(z=1)), "'z' is present here"),
        (rewrite(lambda frame: frame.astype({"x": str})), "'x' has the type string"),
        (rewrite(lambda frame: frame.assign(x=frame.x.mask(frame.index == 1500, 1e200))), "501"),
        (rewrite(lambda frame: frame.assign(y=frame.y.mask(frame.index == 1500, -np.inf))), "501"),
        (rewrite(lambda frame: frame.assign(count=-1)), "'count', row 1 "),
    ],
)
@pytest.mark.parametrize("cells", [1000, 10**6])
def test_an_error_names_the_file(tmp_path, monkeypatch, spoil, message, cells):
    monkeypatch.setattr(base, "WHOLE_CELLS", cells)
    spoil(stored(mixed(3000), tmp_path) / "part.1.parquet")
    with pytest.raises(DataError, match=r"part\.1\.parquet") as caught:
        Mixture(2, FAMILIES).fit(tmp_path)
    assert message in str(caught.value)


def test_folder_names_are_columns(tmp_path):
    frame = mixed(3000)
    frame.to_parquet(tmp_path, partition_cols=["kind"], index=False)
    (tmp_path / "_SUCCESS").touch()
    both(lambda: Mixture(3, FAMILIES), frame, tmp_path)


def test_missing_codes_go_by_column(tmp_path):
    stored(pd.DataFrame({"x": [9, 1, 2], "w": [9, 9, 1]}), tmp_path)
    frame = large_source(tmp_path, ReadOptions(missing=["9"], missing_in={"w": ()})).gather()
    assert frame.count().to_dict() == {"x": 2, "w": 3}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_long_text_reads_as_short_text_does(tmp_path, pack):
    frame, path = mixed(4000), tmp_path / "long.csv"
    frame.loc[3000:, "kind"] = frame["kind"][3000:].str.upper()
    frame["remark"] = np.where(frame.index % 3, "plain", "two\nlines; quoted")
    path.write_bytes(pack(frame.to_csv(sep=";", decimal=",", index=False).encode()))
    whole, source = read_table(path), large_source(path, ReadOptions())
    frames = list(frames_of(source))
    assert len(frames) > 3
    pd.testing.assert_frame_equal(
        pd.concat(frames), whole.astype({"kind": "str", "remark": "str"}), check_index_type=False
    )
    both(lambda: Mixture(3, FAMILIES), whole, path)


@pytest.mark.parametrize(("line", "message"), [("1.5,oops", "line 9002"), ("1,2,3", "Line 9002")])
def test_a_fault_in_long_text_names_its_line(tmp_path, line, message):
    path = tmp_path / "long.csv"
    path.write_text("x,y\n" + "1.25,2.5\n" * 9000 + line + "\n" + "3.5,4.5\n" * 100)
    with pytest.raises(DataError, match=rf"long\.csv.*{message}"):
        Mixture(2).fit(path)


def test_raters_and_factors_take_a_folder(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(900, 1)) + rng.normal(size=(900, 3)), columns=[*"abc"])
    frame = frame.assign(item=frame.index // 3, rater=frame.index % 3)
    frame["label"] = (frame["item"] + (rng.random(900) < 0.2)) % 2
    stored(frame, tmp_path)
    both(lambda: FactorAnalysis(1, columns=[*"abc"]), frame, tmp_path)
    both(lambda: DawidSkene("item", "rater", "label"), frame, tmp_path)


def test_a_sum_reads_the_next_batch_during_a_job_and_adds_in_order():
    was_read = [threading.Event() for _ in range(4)]

    def job(at, _):
        return str(at) if was_read[min(at + 1, 3)].wait(10) else "stalled"

    assert Streamed(lambda: announced(was_read), 2).total(job) == "0123"


def test_rare_counts_do_not_sway_the_choice_of_a_family(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", 400_000)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300_000), "claims": rng.poisson(0.6, 300_000)})
    _, model = both(lambda: Mixture(1), frame, stored(frame, tmp_path))
    assert model.params_["negativebinomial.mean"] == pytest.approx(frame["claims"].mean())


def test_a_batch_of_no_weight_is_predicted(tmp_path):
    frame = mixed(3000).assign(w=np.arange(3000) // 2000 + np.arange(3000) // 1000)
    model = Mixture(1, FAMILIES).fit(frame)
    assert_same_use(model, frame, stored(frame, tmp_path), sample_weight="w")


def test_a_mapped_array_may_be_big_endian(tmp_path):
    rows = np.random.default_rng(0).normal(size=(3000, 2)).astype(">f8")
    np.save(tmp_path / "x.npy", rows)
    model = GaussianMixture().fit(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert_allclose(model.means_[0], rows.mean(0))


@pytest.mark.parametrize("make", [lambda: GaussianMixture(2), lambda: FactorAnalysis(1)])
def test_a_huge_number_in_a_late_batch_is_named(tmp_path, make):
    rows = np.random.default_rng(0).normal(size=(150_000, 3))
    rows[123_456, 1] = 1e200
    np.save(tmp_path / "x.npy", rows)
    with pytest.raises(DataError, match=r"Column 1, row 123456 holds 1e\+200"):
        make().fit(np.load(tmp_path / "x.npy", mmap_mode="r"))


def test_groups_stay_whole_where_a_column_of_categories_cuts_the_batches(tmp_path):
    frame = mixed(30_000).astype({"kind": "category"}).assign(site=np.arange(30_000) // 7)
    frame.to_parquet(tmp_path / "x.parquet", row_group_size=11_000)
    both(lambda: Mixture(3, FAMILIES), frame, tmp_path / "x.parquet", group="site")
