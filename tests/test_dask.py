"""Fits on a cluster of worker processes must give what the same data gives in memory."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream
from large_tables import chains, mixed
from numpy.testing import assert_allclose

import emstep
from emstep import Categorical, DataError, Gaussian, GaussianMixture, HiddenMarkov, Mixture, Poisson
from emstep.executors import cluster

FAMILIES = [Gaussian(["x", "y"]), Categorical("kind"), Poisson("count")]


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # Its health check.
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **settings) as local,
        Client(local) as client,
    ):
        yield client


def both(make, held, spread, **arguments):
    expected, model = make().fit(held, **arguments), make().fit(spread, **arguments)
    assert model.status_ == "converged"
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=0.01)
    assert model.bic(spread, **arguments) == pytest.approx(expected.bic_, abs=0.02)
    for method in model.predict, model.predict_proba, model.score_samples:
        lazy = method(spread, **arguments)
        assert isinstance(lazy, da.Array)
        assert_allclose(lazy.compute(), method(held, **arguments), atol=1e-9)
    return model


def test_mixed_columns_with_an_empty_partition(client):
    frame = mixed(40_000)
    spread = dd.from_pandas(frame, npartitions=4).map_partitions(lambda part: part.loc[10_000:])
    both(lambda: Mixture(3, FAMILIES), frame[10_000:], spread)


def test_an_array_is_prepared_once_and_only_sums_come_back(client, monkeypatch):
    monkeypatch.setattr(cluster, "_FAN_IN", 2)
    x = np.random.default_rng(0).normal(size=(60_000, 2)) + 4.0 * (np.arange(60_000) > 2e4)[:, None]
    spread = da.from_array(x, chunks=(20_000, 1))
    both(lambda: GaussianMixture(2), x, spread)

    def cost(steps):
        model = GaussianMixture(2, n_init=1, accelerate=False, tol=0, max_iter=steps)
        with get_task_stream() as tasks, pytest.warns(emstep.FitWarning):
            model.fit(spread)
        return np.array([len(tasks.data), sum(task["nbytes"] for task in tasks.data)])

    n_tasks, n_bytes = (cost(6) - cost(1)) / 5
    assert n_tasks <= 6
    assert n_bytes < x.nbytes / 50


def test_a_worker_s_partitions_share_a_task_and_add_in_their_order(client):
    batches = cluster.Partitions.of(client.scatter(list("abcdefghij"), hash=False)).kept()
    assert batches.total(lambda letter, _: letter) == "abcdefghij"
    with get_task_stream() as tasks:
        batches.total(lambda letter, _: letter)
    assert 1 <= len(tasks.data) <= 3


def test_groups_and_sequences_span_partitions(client):
    frame = chains([700, 1500, 2, 798])
    spread = dd.from_pandas(frame, npartitions=5)
    both(lambda: HiddenMarkov(2, Gaussian("x")), frame, spread, sequence="who")
    both(lambda: HiddenMarkov(2, Gaussian("x")), frame, spread)
    frame["who"] = frame.index // 7
    both(lambda: Mixture(2, Gaussian("x")), frame, dd.from_pandas(frame, 3), group="who")


def test_prediction_computes_nothing_until_asked(client):
    def fail(part):
        raise RuntimeError("computed")

    frame = mixed(1000)
    spread = dd.from_pandas(frame, npartitions=2).map_partitions(fail, meta=frame[:0])
    lazy = Mixture(2, FAMILIES).fit(frame).predict_proba(spread)
    with pytest.raises(RuntimeError, match="computed"):
        lazy.compute()


def test_bad_data_is_named(client):
    frame = mixed(1000)
    frame.loc[900, "count"] = -2
    with pytest.raises(DataError, match="'count', row 900 of partition 2 holds -2"):
        Mixture(2, FAMILIES).fit(dd.from_pandas(frame, npartitions=3))


def test_an_own_model(client):
    class Censored:
        """Exponential times, of which those that reach 2 are cut off there."""

        def e_step(self, rate, times):
            value = (times < 2).sum() * np.log(rate) - rate * times.sum()
            return value, (len(times), times.sum() + (times == 2).sum() / rate)

        def m_step(self, stats, rate):
            return stats[0] / stats[1]

    times = np.minimum(np.random.default_rng(0).exponential(size=3000), 2)
    delayed = [dask.delayed(part) for part in np.split(times, 3)]
    for data in {"data": da.from_array(times, 1000)}, {"chunks": delayed}:
        fit = emstep.em(Censored(), start=3.0, **data)
        assert fit.params == pytest.approx((times < 2).sum() / times.sum())
    assert fit.std_errors() == pytest.approx(fit.params / np.sqrt((times < 2).sum()), rel=1e-3)


def test_a_worker_killed_in_mid_fit_changes_nothing(client, monkeypatch):
    spread = dd.from_pandas(mixed(30_000), npartitions=4)
    expected = Mixture(3, FAMILIES).fit(spread)
    total, passes, killed = cluster.Partitions.total, [], []

    def total_with_a_kill(self, job):
        passes.append(job)
        if len(passes) == 3:
            (holder,) = client.who_has(self.futures[:1])[self.futures[0].key][:1]
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], signal.SIGKILL)
        return total(self, job)

    monkeypatch.setattr(cluster.Partitions, "total", total_with_a_kill)
    model = Mixture(3, FAMILIES).fit(spread)
    assert killed
    assert model.log_likelihood_ == expected.log_likelihood_
    pd.testing.assert_frame_equal(model.trace_, expected.trace_)


def test_a_masked_cell_is_empty():
    rows = np.random.default_rng(0).normal(size=(600, 1))
    rows[::4] = -3
    model = GaussianMixture().fit(da.ma.masked_equal(da.from_array(rows, 200), -3))
    assert model.means_[0, 0] == pytest.approx(rows[rows != -3].mean(), abs=1e-3)


def test_an_error_names_the_partition():
    parts = [pd.DataFrame({"x": np.array(x, float)}) for x in ([], [0.5, 1.5], [2.5, np.inf])]
    with pytest.raises(DataError, match=r"partition 2.* holds inf"):
        GaussianMixture().fit(dd.from_map(lambda at: parts[at], range(3)))


def test_scattered_groups_are_joined_where_they_fit_in_memory(client):
    frame = mixed(900).assign(g=lambda own: np.arange(900) % 10 + 10 * (own.x > 2))[["x", "g"]]
    both(lambda: Mixture(2), frame, dd.from_pandas(frame, npartitions=3), group="g")
