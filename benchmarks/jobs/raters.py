"""Raters."""

import time
from functools import partial

import numpy as np
import pandas as pd
from crowdkit.aggregation import DawidSkene as Peer

from emstep import DawidSkene
from jobs import Job, Timed

COLUMNS = "task", "worker", "label"
STEPS = 20


def simulate(n, n_raters, k):
    """Return n ratings, five for each item, and the items' true labels."""
    rng = np.random.default_rng(0)
    skill = rng.beta(4, 2, (n_raters, 1, 1))
    confusion = skill * np.eye(k) + (1 - skill) * rng.dirichlet(np.full(k, 2.0), (n_raters, k))
    task, worker = rng.permutation(n) // 5, rng.integers(n_raters, size=n)
    truth = rng.integers(k, size=n // 5)
    label = (confusion[worker, truth[task]].cumsum(1)[:, :-1] < rng.random((n, 1))).sum(1)
    return pd.DataFrame(dict(zip(COLUMNS, (task, worker, label), strict=True))), truth


def size(n, n_raters, k):
    return f"{n:,} ratings, {n_raters:,} raters, {k} labels"


def peer_log_likelihood(peer, ratings):
    joined = ratings.join(np.log(peer.errors_), on=["worker", "label"])
    joint = joined.groupby("task")[list(peer.priors_.index)].sum() + np.log(peer.priors_)
    return np.logaddexp.reduce(joint.to_numpy(), axis=1).sum()


def our_fit(ratings):
    return partial(DawidSkene(*COLUMNS).fit, ratings)


def fit_job(*shape, as_text=False, larger=None):
    ratings, truth = simulate(*shape)
    ratings = ratings.astype(str) if as_text else ratings

    def check(ours, peer):
        if ours.prior_ is None:
            gain = ours.log_likelihood_ - peer_log_likelihood(peer, ratings)
            assert gain > -1e-3, gain
            return f"{gain:,.2f} lower"
        # Raters with few ratings get a prior, which gives up likelihood for better labels.
        own = (ours.predict(ratings) == truth).mean()
        other = (peer.labels_.sort_index() == truth).mean()
        assert own >= other, (own, other)
        return f"{other:.1%} of labels right, against our {own:.1%}"

    name, peers = "default fit" + ", text" * as_text, {"crowd-kit": lambda: Peer().fit(ratings)}
    grown = larger and (lambda: our_fit(simulate(*larger)[0]))
    return Job(name, size(*shape), our_fit(ratings), peers, check=check, larger=grown)


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def use_jobs(*shape):
    ratings = simulate(*shape)[0]
    model, peer = DawidSkene(*COLUMNS).fit(ratings), Peer(n_iter=1).fit(ratings)
    plain = DawidSkene(*COLUMNS, n_init=1, accelerate=False, tol=0)

    def our_pass():
        few, many = (seconds(lambda: plain.set_params(max_iter=m).fit(ratings)) for m in (0, STEPS))
        return Timed((many - few) / STEPS, None)

    def their_pass():
        peer._m_step(ratings, peer._e_step(ratings, peer.priors_, peer.errors_))

    yield Job("a pass", size(*shape), our_pass, {"crowd-kit": their_pass})

    # crowd-kit has no public way to label new items, so its E-step gets our parameters.
    k, params = shape[2], model.params_
    errors = pd.DataFrame(params["confusion"].reshape(k, -1).T, peer.errors_.sort_index().index)
    priors = pd.Series(params["weights"])

    def check(ours, theirs):
        np.testing.assert_allclose(ours, theirs.sort_index(), atol=1e-6)

    for some, name in (ratings[:1], "one rating"), (ratings, size(*shape)):
        peers = {"crowd-kit": partial(peer._e_step, some, priors, errors)}
        yield Job("predict_proba", name, partial(model.predict_proba, some), peers, check=check)


def jobs():
    yield fit_job(100, 4, 2)
    yield fit_job(10_000, 50, 3)
    yield fit_job(1_000_000, 1000, 2)
    yield fit_job(100_000, 2000, 3, as_text=True)
    yield fit_job(100_000, 30, 20, larger=(1_000_000, 30, 20))
    yield fit_job(300_000, 100_000, 3)
    yield from use_jobs(1_000_000, 1000, 5)
