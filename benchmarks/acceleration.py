"""Passes that plain EM, SQUAREM, Anderson's scheme and the default need on overlapping mixtures.

All start from the same point, and are counted until they are within 0.001 of their limit.
"""

import warnings
from itertools import product

import numpy as np
from common import clusters, header, row

import emstep
from emstep.engine import run
from emstep.engine.acceleration import Accelerator
from emstep.engine.problem import Problem
from emstep.trees import flatten, unflatten

TOL = 1e-3


class Squarem:
    """Scheme 3 of Varadhan and Roland (2008), with their growing bound on the step length."""

    def __init__(self, problem):
        self.problem, self.origin, self.bound = problem, None, 4.0

    def jump(self, old, update):
        middle, origin = flatten(old.params, update), self.origin
        self.origin = middle if origin is None else None
        if origin is None:
            return None
        scales = flatten(self.problem.model.scales(update), update)
        first, bend = middle - origin, flatten(update, update) - 2 * middle + origin
        length = np.linalg.norm(first / scales) / (np.linalg.norm(bend / scales) + 1e-300)
        length = np.clip(length, 1, self.bound)
        far = self.problem.attempt(
            unflatten(origin + 2 * length * first + length**2 * bend, update), update
        )
        new = far and self.problem.evaluate(self.problem.m_step(far))
        works = new and new.objective >= old.objective
        if length == self.bound:
            self.bound = 4 * self.bound if works else max(self.bound / 4, 1)
        return new if works else None


def count(data, start, scheme, until_bfgs):
    """Return the passes to within TOL of the limit, all passes to the stop, and the limit."""
    seen, evaluate = [], Problem.evaluate

    def recorded(problem, params):
        point = evaluate(problem, params)
        seen.append(point.log_likelihood)
        return point

    Problem.evaluate, run.Accelerator, run._CRAWL = recorded, scheme, until_bfgs
    options = {"accelerate": bool(scheme), "max_iter": 50_000}
    model = emstep.GaussianMixture(len(start["weights"]), start=start, **options).fit(data)
    Problem.evaluate = evaluate
    return (
        1 + np.argmax(np.array(seen) > model.log_likelihood_ - TOL),
        len(seen),
        model.log_likelihood_,
    )


warnings.simplefilter("ignore")
SCHEMES = {
    "plain EM": (None, np.inf),
    "SQUAREM": (Squarem, np.inf),
    "Anderson": (Accelerator, np.inf),
    "Anderson, then BFGS: the default": (Accelerator, run._CRAWL),
}
results = []
for d, k, seed in product([1, 2, 5], [2, 3, 4], range(6)):
    data = clusters(5000, d, k, spacing=2, seed=seed)[0]
    start = emstep.GaussianMixture(k, n_init=1, max_iter=0).fit(data).params_
    results.append([count(data, start, *scheme) for scheme in SCHEMES.values()])
within, stop, limit = np.transpose(results)

print(f"Medians over {len(results)} mixtures.\n")
header(
    "scheme",
    "passes to within 0.001",
    "saving",
    "passes to its own stop",
    "saving",
    "fewest on",
    "lower, higher optimum",
)
for at, name in enumerate(SCHEMES):
    counts = [
        (f"{np.median(n[at]):.0f}", f"{np.median(n[0] / n[at]):.1f}×") for n in (within, stop)
    ]
    gap = limit[at] - limit[0]
    row(
        name,
        *counts[0],
        *counts[1],
        (within.argmin(0) == at).sum(),
        f"{(gap < -0.01).sum()}, {(gap > 0.01).sum()}",
    )
