"""What standard errors cost for about 100 parameters on 100,000 rows, in default fits."""

import numpy as np
import pandas as pd
from common import clusters, header, row, timed

from emstep import Bernoulli, Categorical, Gaussian, HiddenMarkov, Mixture, Regression

N = 100_000


def cases():
    rng = np.random.default_rng(0)
    yield "Gaussian, 5 apart", Mixture(5, Gaussian()), clusters(N, 5, 5, 8)[0]
    yield "Gaussian, 5 overlapping", Mixture(5, Gaussian()), clusters(N, 5, 5, 3)[0]
    yield "Gaussian, 2 in 9 columns", Mixture(2, Gaussian()), clusters(N, 9, 2, 4)[0]
    yield (
        "Gaussian, 10 diagonal",
        Mixture(10, Gaussian(covariance="diag")),
        clusters(N, 5, 10, 5)[0],
    )
    z = rng.integers(4, size=N)
    items = rng.random((N, 25)) < rng.uniform(0.1, 0.9, (4, 25))[z]
    yield "4 classes, 25 binary items", Mixture(4, Bernoulli()), items
    limits = rng.dirichlet([3] * 3, (4, 12)).cumsum(2)[z]
    answers = (rng.random((N, 12, 1)) > limits).sum(2)
    yield "4 classes, 12 items of 3 levels", Mixture(4, Categorical()), answers
    x = pd.DataFrame(rng.normal(size=(N, 22))).add_prefix("x")
    y = (x * rng.normal(size=(4, 22))[z]).sum(axis=1) + rng.normal(size=N)
    yield "4 regressions", Mixture(4, Regression("y ~ " + " + ".join(x))), x.assign(y=y)
    states = np.cumsum(rng.integers(1, 4, N) * (rng.random(N) < 0.1)) % 4
    steps = rng.normal(size=(N, 5)) + rng.normal(size=(4, 5))[states]
    yield "hidden Markov, 4 states", HiddenMarkov(4, Gaussian()), steps


def measure(name, model, data):
    model.fit(data[:2000]).estimates(method="observed")  # Loads the compiled leaves.
    fit = timed(lambda: model.fit(data), 2)[0]
    errors, table = timed(lambda: model.estimates(data), 2)
    cells = f"{fit:.2f}", f"{errors:.2f}", f"{errors / fit:.1f}"
    if isinstance(model, HiddenMarkov):
        return row(name, model.n_parameters_, *cells, "")
    # The model is right, so the sandwich must agree, from the rows' own scores.
    seconds, sandwich = timed(lambda: model.estimates(data, method="sandwich"))
    assert np.allclose(sandwich["std_error"], table["std_error"], rtol=0.15)
    return row(name, model.n_parameters_, *cells, f"{seconds / fit:.1f}")


if __name__ == "__main__":
    header("model", "parameters", "fit, s", "errors, s", "errors ÷ fit", "sandwich ÷ fit")
    for case in cases():
        measure(*case)
