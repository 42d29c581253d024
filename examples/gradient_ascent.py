"""EM against gradient ascent and L-BFGS, on one model from one start.

The model is a mixture of two normals. A pass over the data gives L and the expected statistics,
and from those come both EM's update and the gradient, so a pass costs every method the same.

Run: python examples/gradient_ascent.py [figure.png]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.special import expit, log_expit

import emstep

# The gradient methods get coordinates without bounds, and data of mean 0 and variance 1.
START = np.array([0.0, -0.5, 0.5, 0.0, 0.0])  # Log odds of the weights, means, log deviations.
STEP_SIZES = [0.1, 0.25, 0.5, 1.0, 2.0]  # Times the gradient of L / n.
MOST_PASSES, CLOSE = 2000, 1e-3


class TwoNormals:
    """Keeps L from every pass, those at trial points included."""

    def __init__(self):
        self.history = []

    def e_step(self, params, x):
        odds, means, log_sds = params[0], params[1:3, None], params[3:, None]
        log_joint = log_expit([[-odds], [odds]]) - log_sds - np.log(2 * np.pi) / 2
        log_joint = log_joint - ((x - means) / np.exp(log_sds)) ** 2 / 2
        scores = np.logaddexp(*log_joint)
        self.history.append(scores.sum())
        return scores.sum(), np.array([x**0, x, x * x]) @ np.exp(log_joint - scores).T

    def m_step(self, stats, params):
        counts, sums, squares = stats
        means = sums / counts
        log_sds = np.log(squares / counts - means**2) / 2
        return np.r_[np.log(counts[1] / counts[0]), means, log_sds]

    def project(self, params, anchor):
        """Tell the accelerator that every point is valid."""
        return params

    def loss(self, params, x):
        """Return −L / n and its gradient. That of L is that of Q, by Fisher's identity."""
        value, (counts, sums, squares) = self.e_step(params, x)
        means, variances = params[1:3], np.exp(2 * params[3:])
        gradient = np.r_[
            counts[1] - len(x) * expit(params[0]),
            (sums - counts * means) / variances,
            (squares - 2 * means * sums + counts * means**2) / variances - counts,
        ]
        return -value / len(x), -gradient / len(x)


def ascend(model, x, step_size):
    params = START
    for _ in range(MOST_PASSES):
        params = params - step_size * model.loss(params, x)[1]


def histories(x):
    """Return each method's L, pass by pass."""
    tight = {"ftol": 0, "gtol": 1e-9}
    methods = {
        "plain EM": lambda model: emstep.em(model, x, START, accelerate=False, tol=1e-4),
        "accelerated EM": lambda model: emstep.em(model, x, START, tol=1e-4),
        "L-BFGS": lambda model: minimize(model.loss, START, x, "L-BFGS-B", True, options=tight),
    }
    for size in STEP_SIZES:
        methods[f"gradient, step {size:g}"] = lambda model, size=size: ascend(model, x, size)
    found = {}
    for name, method in methods.items():
        with np.errstate(all="ignore"):  # Too long a step overflows.
            method(model := TwoNormals())
        values = np.array(model.history[:MOST_PASSES])
        # All but gradient ascent stay where they are when a trial point proves worse.
        found[name] = values if "gradient" in name else np.fmax.accumulate(values)
    return found


def falls(values):
    return np.flatnonzero(~(np.diff(values) > -CLOSE))


def verdict(values, best):
    close = np.flatnonzero(values > best - CLOSE)
    if len(close):
        return str(close[0] + 1)
    return "unstable" if len(falls(values)) else f"over {MOST_PASSES}"


rng = np.random.default_rng(0)
data_sets = {
    "Old Faithful's waits": pd.read_csv(Path(__file__).parent / "faithful.csv")["waiting"],
    "Simulated, overlapping": rng.normal(2 * (rng.random(1000) < 0.3)),
}
figure = Figure(figsize=(10, 7), layout="constrained")
colours = ["black", "crimson", "darkorange", "#c6dbef", "#82b8dc", "#2f7ebc", "#7a68b5", "#b5b5b5"]
table = {}
for (title, data), axes in zip(data_sets.items(), figure.subplots(2, 2).T, strict=True):
    found = histories(np.asarray((data - data.mean()) / np.std(data)))
    best, first = max(np.nanmax(values) for values in found.values()), found["plain EM"][0]
    table[title] = {name: verdict(values, best) for name, values in found.items()}
    for order, (name, values) in enumerate(found.items()):
        style = {"color": colours[order], "zorder": 20 - order, "lw": 2 if order < 3 else 1}
        shown = values[: falls(values).min(initial=MOST_PASSES) + 20]
        axes[0].plot(np.arange(len(shown)) + 1, shown, label=name, **style)
        axes[1].plot(np.arange(len(shown)) + 1, np.maximum(best - shown, 1e-9), **style)
    axes[0].set(title=title, xscale="log", ylabel="L", ylim=(first - 10, best + 3))
    axes[1].set(xscale="log", yscale="log", xlabel="passes", ylim=(CLOSE, 300))
    axes[1].set(ylabel="distance of L from its maximum")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)

print(f"Passes to come within {CLOSE:g} of the maximum of L:")
print(pd.DataFrame(table).to_string())
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=100)
