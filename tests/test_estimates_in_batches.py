"""Standard errors from a source that is never loaded whole must be those from memory."""

import numpy as np
import pandas as pd
import pytest

from emstep import DataError, Gaussian, HiddenMarkov, Mixture, Poisson, StudentT
from emstep.data.sources import base
from emstep.estimators.common import evidence

CASES = {
    "plain": (Mixture(2, [Gaussian("x"), Poisson("count")]), {}),
    "prior": (Mixture(2, StudentT("x"), prior=50), {"sample_weight": "w"}),
    "membership": (Mixture(2, Gaussian("x"), membership="age"), {"group": "person"}),
    "weights": (Mixture(2, Gaussian("x")), {"survey_weight": "w", "strata": "region"}),
    "clusters": (
        Mixture(range(1, 3), Gaussian("x")),
        {"survey_weight": "w", "cluster": "village", "strata": "region", "group": "person"},
    ),
    "chain": (HiddenMarkov(2, Gaussian("x")), {"sequence": "village"}),
}


@pytest.fixture
def data():
    rng, person = np.random.default_rng(0), np.arange(1800) // 3
    age = rng.normal(size=600)[person]
    z = (rng.random(600) < 0.4)[person] | (age > 1)
    columns = {
        "x": 4 * z + rng.standard_t(6, 1800),
        "count": rng.poisson(2 + z),
        "w": rng.integers(0, 4, 600)[person] * ((person < 150) | (person > 370)),
    }
    return pd.DataFrame(columns).assign(
        age=age, person=person, village=person // 20, region=person // 20 % 3
    )


@pytest.fixture
def path(data, tmp_path, monkeypatch):
    data.to_parquet(tmp_path / "data.parquet")
    monkeypatch.setattr(base, "WHOLE_CELLS", 1000)
    monkeypatch.setattr(base, "BATCH_CELLS", 2000)
    monkeypatch.setattr(evidence, "_MOST_CELLS_TO_LOAD", 1000)
    return tmp_path / "data.parquet"


@pytest.mark.parametrize("name", CASES)
def test_batches_give_the_errors_of_the_whole(name, data, path):
    model, arguments = CASES[name]
    model.set_params(n_init=2, set_aside=False).fit(path, **arguments)
    for method in None, "sandwich":
        streamed, held = model.estimates(method=method), model.estimates(data, method=method)
        assert streamed["std_error"].count() >= 6
        pd.testing.assert_frame_equal(streamed, held, rtol=1e-4)


def test_what_needs_every_row_at_once_is_refused(path):
    model = Mixture(2, Gaussian("x"), n_init=1).fit(path)
    with pytest.raises(DataError, match="at most 1,000 cells"):
        model.estimates(method="bootstrap")
