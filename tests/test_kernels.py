"""Compiled leaves against NumPy and SciPy."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from emstep.families.normal.density import Normals
from emstep.families.normal.floor import lift
from emstep.families.normal.moments import as_matrices
from emstep.kernels.secant import secant_step
from emstep.kernels.softmax import softmax


@pytest.mark.parametrize("n", [1, 7, 513, 1500])
def test_softmax_is_exact_to_rounding(n):
    rng = np.random.default_rng(n)
    table = rng.normal(size=(5, n)) * rng.choice([0.1, 10, 1e4], n)
    table[1, ::3] = -np.inf
    offsets, weights = np.log(rng.dirichlet(np.ones(5))), rng.random(n)
    expected = logsumexp(table + offsets[:, None], 0)
    resp, scores, counts = table.copy(), np.empty(n), np.zeros(5)
    total = softmax(resp, offsets, weights, scores, counts)
    np.testing.assert_allclose(scores, expected, rtol=1e-14, atol=1e-14)
    np.testing.assert_allclose(
        resp, np.exp(table + offsets[:, None] - expected) * weights, atol=1e-11
    )
    np.testing.assert_allclose([total, *counts], [expected @ weights, *resp.sum(1)], rtol=1e-12)


def test_softmax_passes_on_impossible_rows_and_nan():
    table, scores = np.array([[-np.inf, np.nan, 0.0], [-np.inf, 0.0, 0.0]]), np.empty(3)
    softmax(table, np.zeros(2), np.empty(0), scores, np.zeros(2))
    np.testing.assert_allclose(scores, [-np.inf, np.nan, np.log(2)])


@pytest.mark.parametrize("is_diagonal", [False, True])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(1, 1, 1), (31, 2, 3), (33, 3, 4), (600, 4, 5), (1100, 11, 9), (70, 40, 2)]
)
def test_panels_of_any_shape_give_densities_and_moments(n, d, k, order, is_diagonal):
    rng = np.random.default_rng(d)
    rows, mean = np.array(rng.normal(size=(n, d)), order=order), rng.normal(size=(k, d))
    roots, weights = rng.normal(size=(k, d, 2 * d)), rng.random((k, n))
    stack = rng.uniform(0.5, 2, (k, d)) if is_diagonal else roots @ roots.mT
    normals = Normals.of(mean, stack)
    table, work = normals.evaluate(rows)
    moments = normals.moments(normals.sums(work, weights))
    for j, covariance in enumerate(as_matrices(stack)):
        np.testing.assert_allclose(table[j], multivariate_normal(mean[j], covariance).logpdf(rows))
        centred = rows - np.average(rows, 0, weights[j])
        scatter = centred.T * weights[j] @ centred
        expected = scatter.diagonal() if is_diagonal else scatter
        np.testing.assert_allclose(moments.scatter[j], expected, atol=1e-10)


@pytest.mark.parametrize("k", range(1, 19))
def test_moments_are_exact_where_most_weights_are_negligible(k):
    rng = np.random.default_rng(k)
    rows, weights = rng.normal(size=(1500, 14)), 1e-40 * rng.random((k, 1500))
    weights[rng.integers(k, size=1500), np.arange(1500)] = 1
    weights[0, :700] = 0.5  # More rows than one batch holds.
    weights[-1] *= 1e-100  # A faint component has moments too.
    normals = Normals.of(np.zeros((k, 14)), np.tile(np.eye(14), (k, 1, 1)))
    moments = normals.moments(normals.sums(normals.evaluate(rows)[1], weights))
    for count, scatter, own in zip(moments.count, moments.scatter, weights, strict=True):
        np.testing.assert_allclose(
            scatter / count, np.cov(rows.T, aweights=own, ddof=0), atol=1e-13
        )


def test_leaves_work_on_a_processor_without_wide_vectors_and_with_nowhere_to_cache():
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    program = (
        "import emstep; from emstep.kernels import lanes; assert lanes.NARROW == 4;"
        "print(emstep.GaussianMixture(2, n_init=1).fit('examples/faithful.csv').log_likelihood_)"
    )
    root = os.path.dirname(os.path.dirname(__file__))
    output = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | settings, cwd=root
    )
    assert float(output) == pytest.approx(-1130.26396, abs=1e-3)


def test_a_leaf_rounds_alike_when_compiled_and_when_read_from_the_cache(tmp_path):
    program = (
        "import numpy as np; from emstep.kernels.softmax import softmax;"
        "table, counts = np.random.default_rng(0).normal(size=(40, 123)), np.zeros(40);"
        "softmax(table, np.zeros(40), np.empty(0), np.empty(123), counts); print(counts.tolist())"
    )
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", program], env=settings) for _ in "12"
    )
    assert cold == warm


@pytest.mark.parametrize("d", [2, 7, 25])
def test_a_flat_covariance_is_lifted_to_the_floor_and_no_further(d):
    rng = np.random.default_rng(d)
    units = 10.0 ** rng.uniform(-8, 8, d)
    rows, floor = rng.normal(size=(d // 2, d)), rng.uniform(1e-4, 1e-3, d)
    sizes, axes = scipy.linalg.eigh(rows.T @ rows, np.diag(floor))
    expected = (floor[:, None] * axes * np.maximum(sizes, 1)) @ axes.T * floor
    lifted, raised = lift((rows * units).T @ (rows * units)[None], floor * units[None] ** 2)
    np.testing.assert_allclose(lifted[0] / np.outer(units, units), expected, atol=1e-10)
    assert raised == d - d // 2


@pytest.mark.parametrize("count", [2, 5, 6, 13])
def test_a_jump_blends_the_updates_of_least_residual_however_the_ring_has_turned(count):
    rng, history = np.random.default_rng(count), np.empty((5, 2, 1500))
    entries, scales = rng.normal(size=(count, 2, 1500)), rng.uniform(1, 9, 1500)
    entries[:, 0] /= 10  # So short a way cannot lead against EM's step.
    for at, entry in enumerate(entries):
        history[at % 5] = entry
    secant_step(history, count, scales, way := np.empty(1500))
    steps, changes = np.diff(entries[-5:], axis=0).swapaxes(0, 1)
    blend = np.linalg.lstsq((changes / scales).T, entries[-1, 1] / scales)[0]
    np.testing.assert_allclose(way, -blend @ steps, atol=1e-3)
