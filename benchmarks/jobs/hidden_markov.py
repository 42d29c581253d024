"""Hidden Markov models.

hmmlearn runs in its quicker "scaling" form. pomegranate joins in on many short sequences, which it
takes as one batch, in single precision.
"""

import logging
import time
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from hmmlearn import hmm

from emstep import Categorical, Gaussian, HiddenMarkov, Poisson
from jobs import Job, Timed

STEPS, OUR_STEPS = 3, 20  # Reading the data is then a small part of either's time.
FAMILIES = {"normal": Gaussian(covariance="diag"), "Poisson": Poisson(), "symbols": Categorical()}
PEERS = {
    "normal": partial(hmm.GaussianHMM, covars_prior=0),
    "Poisson": hmm.PoissonHMM,
    "symbols": hmm.CategoricalHMM,
}
PEER_NAMES = {
    "initial": "startprob_",
    "transition": "transmat_",
    "gaussian.mean": "means_",
    "gaussian.covariance": "covars_",
    "poisson.rate": "lambdas_",
    "categorical.p": "emissionprob_",
}


@dataclass
class Case:
    """Simulated sequences of equal length. With `onward` the chain runs from left to right."""

    length: int
    k: int
    d: int = 1
    count: int = 1
    kind: str = "normal"
    onward: bool = False

    def __str__(self):
        steps = f"{self.count:,} × " * (self.count > 1) + f"{self.length:,} step"
        steps += "s" * (self.length > 1)
        columns = f"{self.d} {self.kind} columns" if self.d > 1 else self.kind
        return f"{steps}, {self.k} states, {columns}" + ", left to right" * self.onward

    @property
    def lengths(self):
        return [self.length] * self.count

    def params(self, stay):
        if self.onward:  # A sequence then spends about as long in each state.
            stay = 1 - (1 - stay) * 10 * self.k / max(self.length, 10 * self.k)
        k, d, levels = self.k, self.d, np.arange(self.k)[:, None]
        moves = np.eye(k, k, 1) + np.diag(np.arange(k) == k - 1) if self.onward else 1 / k
        chain = {
            "initial": np.eye(k)[0] if self.onward else np.full(k, 1 / k),
            "transition": stay * np.eye(k) + (1 - stay) * moves,
        }
        if self.kind == "Poisson":
            return chain | {"poisson.rate": (1.0 + levels) ** 2 * np.ones(d)}
        if self.kind == "symbols":
            return chain | {"categorical.p": np.random.default_rng(0).dirichlet(np.ones(20), k)}
        means = 2.0 * levels * np.ones(d) / np.sqrt(d)
        return chain | {"gaussian.mean": means, "gaussian.covariance": np.ones((k, d))}

    @cached_property
    def model(self):
        """The model that makes the data."""
        return self.ours(self.params(0.9), 0).fit(np.arange(20)[:, None] + np.zeros(self.d, int))

    @cached_property
    def X(self):
        return self.model.sample(lengths=self.lengths)[0]

    def ours(self, start, steps):
        family = FAMILIES[self.kind]
        return HiddenMarkov(self.k, family, start=start, accelerate=False, tol=0, max_iter=steps)

    def theirs(self, start):
        options = {"n_iter": STEPS, "tol": -np.inf, "init_params": "", "implementation": "scaling"}
        peer = PEERS[self.kind](self.k, **options)
        for key, value in start.items():
            setattr(peer, PEER_NAMES[key], value)
        peer.n_features = 20 if self.kind == "symbols" else self.d
        return peer


def per_pass(fit, passes):
    began = time.perf_counter()
    model = fit()
    return Timed((time.perf_counter() - began) / passes, model)


def our_pass(case, X):
    """A fit ends on an E-step, so it makes one pass more than it takes steps."""
    model = case.ours(case.params(0.5), OUR_STEPS)
    return lambda: per_pass(lambda: model.fit(X, lengths=case.lengths), OUR_STEPS + 1)


def pomegranate_pass(case):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.hmm import DenseHMM

    start = {key: torch.tensor(value).float() for key, value in case.params(0.5).items()}
    pairs = zip(start["gaussian.mean"], start["gaussian.covariance"], strict=True)
    states = [Normal(mean, variance, covariance_type="diag") for mean, variance in pairs]
    chain = {"edges": start["transition"], "starts": start["initial"]}
    ends = torch.ones(case.k)
    model = DenseHMM(states, **chain, ends=ends, max_iter=STEPS, tol=0.0)
    batch = torch.tensor(case.X).float().reshape(case.count, case.length, case.d)
    return Timed(per_pass(lambda: model.fit(batch), STEPS).seconds, None)


def pass_job(case, larger=None):
    def hmmlearn():
        return case.theirs(case.params(0.5)).fit(case.X, case.lengths).transmat_

    def check(_, transition):
        # pomegranate also fits the chance of ending in each state, so its model is another.
        if transition is not None:
            ours = case.ours(case.params(0.5), STEPS).fit(case.X, lengths=case.lengths).params_
            np.testing.assert_allclose(ours["transition"], transition, atol=1e-7)

    peers = {"hmmlearn": lambda: per_pass(hmmlearn, STEPS)}
    if case.count > 1 and not case.onward:
        peers["pomegranate"] = partial(pomegranate_pass, case)
    grown = larger and (lambda: our_pass(larger, larger.X))
    return Job("a pass", str(case), our_pass(case, case.X), peers, check=check, larger=grown)


def relapse_job(case):
    """The data runs through the states twice, which the chain cannot. Scaling then underflows."""
    X = np.vstack([case.X[::2], case.X[1::2]])

    def hmmlearn():
        return case.theirs(case.params(0.5)).set_params(implementation="log").fit(X).transmat_

    def check(_, transition):
        ours = case.ours(case.params(0.5), STEPS).fit(X).params_
        np.testing.assert_allclose(ours["transition"], transition, atol=1e-7)

    peers = {"hmmlearn, in logarithms": lambda: per_pass(hmmlearn, STEPS)}
    return Job("a pass, data that goes back", str(case), our_pass(case, X), peers, check=check)


def best_of(X, k, starts, **options):
    fits = [
        PEERS["normal"](k, random_state=seed, implementation="scaling", **options).fit(X)
        for seed in range(starts)
    ]
    return max(fits, key=lambda fit: fit.monitor_.history[-1])


def fit_job(name, case, sizes, starts=1, **options):
    X = case.X

    def theirs():
        fits = [best_of(X, k, starts, **options) for k in sizes]
        return fits[0] if len(fits) == 1 else min(fits, key=lambda fit: fit.bic(X))

    def check(ours, peer):
        gain = (peer.bic(X) - ours.bic_) / 2
        assert gain > -2e-3, gain
        return f"{starts} start{'s' * (starts > 1)}, {gain:,.2f} lower"

    ours = HiddenMarkov(sizes, FAMILIES["normal"])
    return Job(name, str(case), lambda: ours.fit(X), {"hmmlearn": theirs}, check=check)


def use_job(method, case, larger=None):
    ours, peer = getattr(case.model, method), case.theirs(case.params(0.9))

    def check(own, other):
        np.testing.assert_allclose(
            own, other / case.length if method == "score" else other, 0, 1e-8
        )

    peers = {"hmmlearn": partial(getattr(peer, method), case.X)}
    grown = larger and (lambda: partial(ours, larger.X))
    return Job(method, str(case), partial(ours, case.X), peers, check=check, larger=grown)


def sample_job(case):
    peer = case.theirs(case.params(0.9))

    def check(ours, theirs):
        np.testing.assert_allclose(ours[0].mean(), theirs[0].mean(), rtol=0.2)

    ours, peers = partial(case.model.sample, case.length), partial(peer.sample, case.length)
    return Job("sample", str(case), ours, {"hmmlearn": peers}, check=check)


def jobs():
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    yield pass_job(Case(400_000, 2), larger=Case(4_000_000, 2))
    yield pass_job(Case(300_000, 4, d=3))
    yield pass_job(Case(20, 4, count=5000))
    yield pass_job(Case(60_000, 24))
    yield pass_job(Case(5000, 100))
    yield pass_job(Case(10_000, 5, d=300))
    yield pass_job(Case(200_000, 3, kind="Poisson"))
    yield pass_job(Case(300_000, 4, kind="symbols"))
    yield pass_job(Case(100, 6, count=1000, onward=True))
    onward = Case(50_000, 3, onward=True)
    yield pass_job(onward)
    yield relapse_job(onward)

    careful = {"n_iter": 1000, "tol": 1e-4}
    yield fit_job("default fit", Case(100, 2), [2], 5, **careful)
    yield fit_job("default fit", Case(10_000, 3), [3], 3, **careful)
    yield fit_job("default fit, peer's defaults", Case(10_000, 3), [3])
    million = Case(1_000_000, 3)
    yield fit_job("default fit, peer's defaults", million, [3])
    yield fit_job("choose 1 to 5 states", Case(1000, 3), range(1, 6), 3, **careful)

    yield use_job("predict", Case(1, 3))
    yield use_job("predict", million, larger=Case(10_000_000, 3))
    yield use_job("predict", Case(10_000, 100))
    yield use_job("predict_proba", million)
    yield use_job("score", million)
    yield use_job("predict", onward)
    yield use_job("predict_proba", onward)
    yield sample_job(Case(10_000, 3))

    wide = Case(1_000_000, 4, d=3)
    gaps = np.where(np.random.default_rng(0).random(wide.X.shape) < 0.1, np.nan, wide.X)
    smoothing = "predict_proba", partial(wide.model.predict_proba, gaps)
    yield Job("impute", f"{wide}, 10% empty", partial(wide.model.impute, gaps), baseline=smoothing)
    table = pd.DataFrame(wide.X).assign(who=np.arange(wide.length) // 100)
    model = HiddenMarkov(4, FAMILIES["normal"])
    on_array = "an array", lambda: model.fit(wide.X, lengths=[100] * 10_000)
    on_table = partial(model.fit, table, sequence="who")
    yield Job("default fit, pandas", str(Case(100, 4, 3, 10_000)), on_table, baseline=on_array)
