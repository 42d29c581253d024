"""A family that the library has never heard of needs its own file and its export, and no more."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import emstep
from emstep import Domain, ExponentialFamily, HiddenMarkov, Mixture, Space
from emstep.families.spaces import ratio


class Rayleigh(ExponentialFamily):
    """Distances beyond an `origin`. The parameter is `power`, their mean square."""

    def __init__(self, columns=None, origin=0.0, *, name=None):
        super().__init__(columns, name=name)
        self.origin = origin

    def declare(self):
        return {"power": Space(Domain.POSITIVE, (len(self.columns),))}

    def features(self, rows):
        seen = ~np.isnan(x := rows.T - self.origin)
        x = np.where(seen, x, 0.5)
        return np.vstack([seen, seen * x**2, np.log(2 * np.maximum(x, 1e-300)).sum(0)])

    def coefficients(self, params):
        power = params["power"]
        return np.hstack([-np.log(power), -1 / power, np.ones((len(power), 1))])

    def m_step(self, stats, params):
        counts, squares = np.split(stats[:, :-1], 2, axis=1)
        return {"power": ratio(squares, counts, params["power"])}

    def sample(self, params, components, given, rng):
        return self.origin + rng.rayleigh(np.sqrt(params["power"][components] / 2))

    def impute(self, params, rows, resp, table):
        return self.origin + resp.T @ np.sqrt(np.pi * params["power"] / 4)


POWERS = np.array([[2.0, 800.0], [200.0, 8.0]])
STATES = np.tile(np.repeat([0, 1], [30, 20]), 12)
DATA = pd.DataFrame(5 + np.random.default_rng(0).rayleigh(np.sqrt(POWERS[STATES] / 2)))
DATA = DATA.set_axis(["x", "y"], axis=1).assign(x=lambda own: own.x.where(own.index % 9 > 0))


@pytest.fixture(scope="module", params=[Mixture, HiddenMarkov])
def model(request):
    return request.param(range(1, 4), Rayleigh(origin=5), verify=True).fit(DATA)


def laws(model):
    return stats.rayleigh(5, np.sqrt(model.params_["rayleigh.power"][:, None] / 2))


def test_it_is_fitted_with_scipys_likelihood():
    model = Mixture(2, Rayleigh(origin=5)).fit(DATA)
    joint = model.params_["weights"] @ np.nanprod(laws(model).pdf(DATA), 2)
    assert model.log_likelihood_ == pytest.approx(np.log(joint).sum())
    assert model.n_parameters_ == 5


def test_it_has_estimates_with_errors(model):
    found = model.estimates().query("parameter == 'power'")
    assert found["column"].tolist() == ["x", "y", "x", "y"]
    assert (abs(found["estimate"] - POWERS.ravel()) < 4 * found["std_error"]).all()
    # With the components all but known, a mean of n exponential squares has this error.
    counts = DATA.groupby(STATES).count().to_numpy().ravel()
    np.testing.assert_allclose(found["std_error"], found["estimate"] / counts**0.5, rtol=0.1)


def test_it_samples_and_imputes(model):
    drawn, components = model.sample(4000)
    squares = ((drawn - 5) ** 2).groupby(components).mean()
    np.testing.assert_allclose(squares, model.params_["rayleigh.power"], rtol=0.15)
    means, empty = model.predict_proba(DATA) @ laws(model).mean()[:, 0, 0], DATA.x.isna()
    np.testing.assert_allclose(model.impute(DATA).x[empty], means[empty])


def test_it_is_summarised_plotted_and_reported(model, tmp_path):
    assert "Rayleigh(['x', 'y'], origin=5)" in model.summary()
    assert "power" in model.summary()
    axes = model.plot(kind="density").axes[0]
    grid, heights = max((line.get_data() for line in axes.lines), key=lambda own: sum(own[1]))
    shares = model.predict_proba(DATA).mean(0)
    wanted = shares @ laws(model).pdf(grid[:, None])[:, :, 0]
    np.testing.assert_allclose(heights, wanted, rtol=0.02, atol=1e-9)
    model.report(tmp_path / "fit.html")
    assert "power" in (tmp_path / "fit.html").read_text()


def test_it_is_saved_and_loaded_once_exported(model, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="Rayleigh is not one of emstep's own"):
        model.save(path := tmp_path / "model.json")
    monkeypatch.setattr(emstep, "Rayleigh", Rayleigh, raising=False)
    monkeypatch.setattr(emstep, "__all__", [*emstep.__all__, "Rayleigh"])
    model.save(path)
    loaded = emstep.load(path)
    assert repr(loaded.families_) == repr(model.families_)
    np.testing.assert_array_equal(loaded.predict_proba(DATA), model.predict_proba(DATA))
