"""The loop, the proof and the stopping rule, through `em` on models written by hand."""

import math
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import poisson

import emstep
from emstep.executors.threads import InMemory, Workers
from emstep.trees import add, flatten, unflatten

COUNTS = np.array([125, 18, 20, 34])
DEATHS = np.column_stack([np.arange(10), [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]])


class Linkage:
    def e_step(self, theta, y):
        value = y[0] * math.log(2 + theta) + (y[1] + y[2]) * math.log(1 - theta)
        return value + y[3] * math.log(theta), (y[0] * theta / (2 + theta) + y[3], y[1] + y[2])

    def m_step(self, stats, theta):
        return stats[0] / sum(stats)


class LinkageWithQ(Linkage):
    def q(self, theta, stats):
        return stats[0] * math.log(theta) + stats[1] * math.log(1 - theta)

    def delta_h(self, old, new, y):
        p, r = old / (2 + old), new / (2 + new)
        return y[0] * (p * math.log(r / p) + (1 - p) * math.log((1 - r) / (1 - p)))


@dataclass(frozen=True)
class Rates:
    weights: np.ndarray
    rates: np.ndarray


class TwoPoissons:
    """Plain EM needs thousands of steps on the counts of Hasselblad (1969)."""

    def e_step(self, params, table):
        joint = np.log(params.weights) + poisson.logpmf(table[:, :1], params.rates)
        scores = logsumexp(joint, 1)
        resp = np.exp(joint.T - scores) * table[:, 1]
        return scores @ table[:, 1], {"rows": resp.sum(1), "total": resp @ table[:, 0]}

    def m_step(self, stats, params):
        return Rates(stats["rows"] / stats["rows"].sum(), stats["total"] / stats["rows"])


START = Rates(np.array([0.3, 0.7]), np.array([1.0, 2.5]))


@pytest.fixture(scope="module")
def maximum():
    def loss(x):
        return -TwoPoissons().e_step(Rates(np.array([x[0], 1 - x[0]]), x[1:]), DEATHS)[0]

    options = {"xatol": 1e-8, "fatol": 1e-10}
    return -minimize(loss, [0.35, 1.25, 2.65], method="Nelder-Mead", options=options).fun


@pytest.mark.parametrize("accelerate", [False, True])
def test_linkage_reaches_the_root_of_its_score(accelerate):
    fit = emstep.em(Linkage(), COUNTS, start=0.5, accelerate=accelerate)
    assert fit.params == pytest.approx((15 + math.sqrt(53809)) / 394, abs=1e-6)
    assert fit.status == "converged"
    assert fit.log_likelihood == Linkage().e_step(fit.params, COUNTS)[0]


def test_plain_steps_are_the_textbook_ones_and_max_iter_warns():
    theta = 0.1
    for _ in range(3):
        theta = Linkage().m_step(Linkage().e_step(theta, COUNTS)[1], theta)
    with pytest.warns(emstep.FitWarning, match="max_iter"):
        fit = emstep.em(Linkage(), COUNTS, start=0.1, accelerate=False, tol=0, max_iter=3)
    assert (fit.params, fit.status, fit.n_passes, len(fit.trace)) == (theta, "max_iter", 4, 3)


def test_verify_measures_delta_h_from_the_posteriors():
    trace = emstep.em(LinkageWithQ(), COUNTS, start=0.1, accelerate=False, verify=True).trace
    first = Linkage().m_step(Linkage().e_step(0.1, COUNTS)[1], 0.1)
    assert trace.delta_h[1] == LinkageWithQ().delta_h(0.1, first, COUNTS)
    np.testing.assert_allclose(trace.delta_l, trace.delta_q - trace.delta_h, atol=1e-10)


class Overshoots(LinkageWithQ):
    def m_step(self, stats, theta):
        return 0.95


class WrongPosterior(LinkageWithQ):
    def e_step(self, theta, y):
        return super().e_step(theta, y)[0], (y[0] + y[3], y[1] + y[2])


class WrongDeltaH(LinkageWithQ):
    def delta_h(self, old, new, y):
        return 0.9 * super().delta_h(old, new, y)


class WithoutQ(Linkage):
    m_step = Overshoots.m_step


class LeavesTheSpace(TwoPoissons):
    def m_step(self, stats, params):
        return Rates(params.weights, -params.rates)


@pytest.mark.parametrize(
    ("model", "verify", "message"),
    [
        (Overshoots(), False, "M-step lowered Q"),
        (WrongPosterior(), False, "H rose.*E-step is wrong"),
        (WrongDeltaH(), True, "differs from ΔQ − ΔH"),
        (WithoutQ(), False, "lowered the log-likelihood"),
    ],
)
def test_a_broken_proof_names_the_half_that_failed(model, verify, message):
    with pytest.raises(emstep.AscentError, match=message):
        emstep.em(model, COUNTS, start=0.6, verify=verify)


def test_an_m_step_that_leaves_the_space_is_an_error():
    with pytest.raises(emstep.AscentError, match="outside the model's space"):
        emstep.em(LeavesTheSpace(), DEATHS, start=START)


def test_the_prior_counts_in_the_objective_and_not_in_the_likelihood():
    class WithPrior(LinkageWithQ):
        def log_prior(self, theta):
            return 50 * math.log(1 - theta)

        def m_step(self, stats, theta):
            return stats[0] / (sum(stats) + 50)

    fit = emstep.em(WithPrior(), COUNTS, start=0.63)
    assert fit.params == pytest.approx(max(np.roots([247, 85, -68])), abs=1e-6)
    assert fit.trace.log_likelihood.iloc[-1] < Linkage().e_step(0.63, COUNTS)[0]
    assert (fit.trace.delta_l > -1e-12).all()


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("tol", [1e-1, 1e-3, 1e-6])
def test_a_crawl_stops_within_tol_of_the_limit(maximum, accelerate, tol):
    fit = emstep.em(TwoPoissons(), DEATHS, start=START, accelerate=accelerate, tol=tol)
    assert maximum - fit.log_likelihood < tol


def test_acceleration_saves_passes_and_never_descends():
    plain = emstep.em(TwoPoissons(), DEATHS, start=START, accelerate=False)
    quick = emstep.em(TwoPoissons(), DEATHS, start=START)
    assert quick.n_passes * 8 < plain.n_passes
    assert (np.diff(quick.trace.objective) > -1e-10).all()
    assert set(quick.trace.kind) == {"em", "jump"}


@pytest.mark.parametrize("accelerate", [False, True])
def test_a_plateau_does_not_end_the_run(maximum, accelerate):
    start = Rates(np.array([0.5, 0.5]), np.array([2.156, 2.157]))
    fit = emstep.em(TwoPoissons(), DEATHS, start=start, accelerate=accelerate)
    assert maximum - fit.log_likelihood < 1e-3


def test_jumps_stay_in_a_space_whose_likelihood_goes_on_beyond_it():
    class KnownComponents:
        def e_step(self, weight, densities):
            mixed = weight * densities[0] + (1 - weight) * densities[1]
            return np.log(mixed).sum(), (weight * densities[0] / mixed).mean()

        def m_step(self, stats, weight):
            return stats

    fit = emstep.em(KnownComponents(), np.array([[0.9, 1.05], [1.0, 1.0]]), start=0.5)
    assert 0 <= fit.params < 1e-3


def test_chunks_give_the_fit_of_the_whole(maximum):
    fits = [
        emstep.em(TwoPoissons(), chunks=np.split(DEATHS, 5), start=START, n_jobs=n) for n in (1, 3)
    ]
    assert fits[0].log_likelihood == fits[1].log_likelihood == pytest.approx(maximum, abs=1e-3)


def test_the_callers_start_is_not_changed():
    class InPlace(TwoPoissons):
        def m_step(self, stats, params):
            new = super().m_step(stats, params)
            params.weights[:], params.rates[:] = new.weights, new.rates
            return params

    start = Rates(np.array([0.3, 0.7]), np.array([1.0, 2.5]))
    fit = emstep.em(InPlace(), DEATHS, start=start)
    assert start.rates.tolist() == [1.0, 2.5]
    assert fit.n_passes < 500
    assert fit.log_likelihood == TwoPoissons().e_step(fit.params, DEATHS)[0]


def test_trees_keep_their_structure_and_their_other_leaves():
    tree = {"a": (1.5, np.ones((2, 2))), "k": 3, "rates": START, "name": "x"}
    doubled = unflatten(2 * flatten(tree, tree), tree)
    assert (doubled["a"][0], doubled["k"], doubled["name"]) == (3.0, 3, "x")
    np.testing.assert_array_equal(doubled["rates"].rates, add(START, START).rates)


def test_a_start_with_equal_components_is_not_called_a_maximum():
    with pytest.warns(emstep.FitWarning, match="parameters are equal"):
        fit = emstep.em(TwoPoissons(), DEATHS, start=Rates(np.full(2, 0.5), np.full(2, 2.0)))
    assert fit.status == "degenerate"


def test_a_pass_holds_few_chunks_results_at_once():
    tracemalloc.start()
    with Workers(1) as workers:
        total = InMemory(range(64), workers).total(lambda chunk: np.full(100_000, float(chunk)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (total == 63 * 64 / 2).all()
    assert peak < 5 * total.nbytes
