"""The three coins. Coin A (heads with chance a) picks coin B (b) or C (c); only that toss is seen.

Give a path to draw the pictures of docs/algorithm.md there.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import emstep


class ThreeCoins:
    def e_step(self, params, tosses):
        a, b, c = params
        by_b = a * np.where(tosses, b, 1 - b)
        by_c = (1 - a) * np.where(tosses, c, 1 - c)
        posterior = np.array([by_b, by_c]) / (by_b + by_c)
        return np.log(by_b + by_c).sum(), (posterior @ tosses, posterior @ (1 - tosses))

    def m_step(self, stats, params):
        heads, tails = stats
        uses = heads + tails
        return uses[0] / uses.sum(), *(heads / uses)

    def q(self, params, stats):
        (heads, tails), picks, p = stats, np.array([params[0], 1 - params[0]]), np.array(params[1:])
        return heads @ np.log(picks * p) + tails @ np.log(picks * (1 - p))


def as_mixture(tosses, a, b, c):
    start = {"weights": [a, 1 - a], "bernoulli.p": [[b], [c]]}
    model = emstep.Mixture(2, [emstep.Bernoulli()], start=start).fit(tosses)
    return (model.params_["weights"][0], *model.params_["bernoulli.p"][:, 0]), model.log_likelihood_


def draw_bound(axes, tosses, a, b, c):
    """With b and c held, Q(a) − H(old a) lies under L, and touches it at the old a."""
    coins, grid = ThreeCoins(), np.linspace(0.06, 0.8, 200)
    level, stats = coins.e_step((a, b, c), tosses)
    new = coins.m_step(stats, (a, b, c))[0]

    def likelihood(value):
        return coins.e_step((value, b, c), tosses)[0]

    def bound(value):
        return coins.q((value, b, c), stats) - coins.q((a, b, c), stats) + level

    axes.plot(grid, list(map(likelihood, grid)), color="#0072B2", label="L")
    axes.plot(grid, list(map(bound, grid)), "--", color="#D55E00", label="lower bound, Q − H(θ′)")
    axes.plot([a, new], [level, level], ":", color="grey")
    axes.plot([a, new, new], [level, bound(new), likelihood(new)], "ko", markersize=4)
    for name, low, high in ("ΔQ", level, bound(new)), ("−ΔH", bound(new), likelihood(new)):
        axes.annotate("", (new, low), (new, high), arrowprops={"arrowstyle": "<->"})
        axes.text(new + 0.01, (low + high) / 2, name, va="center")
    axes.set(title=f"One step in a, with b = {b} and c = {c}", xlabel="a", ylabel="log-likelihood")
    axes.set_ylim(level - 1.2, likelihood(grid[-1]) + 0.5)
    axes.legend(loc="upper left", frameon=False)


def draw_steps(axes):
    """With one toss EM is done in a step, so toss the chosen coin five times."""
    heads = np.repeat(np.arange(6), [9, 17, 19, 21, 22, 12])
    start = {"weights": [0.4, 0.6], "binomial.p": [[0.45], [0.65]]}
    options = {"start": start, "accelerate": False, "verify": True}
    trace = emstep.Mixture(2, [emstep.Binomial(trials=5)], **options).fit(heads).trace_[:8]
    axes.bar(trace.index, trace.delta_q, color="#D55E00", label="ΔQ ≥ 0")
    axes.bar(trace.index, trace.delta_h, color="#56B4E9", label="ΔH ≤ 0")
    axes.plot(trace.index, trace.delta_l, "ko", markersize=4, label="ΔL = ΔQ − ΔH")
    axes.set(title="Five tosses of the chosen coin", xlabel="step", ylabel="change")
    axes.legend(frameon=False)


if __name__ == "__main__":
    few = emstep.Mixture(2, [emstep.Bernoulli()]).fit(np.array([1, 1, 0, 0, 1]))
    print(f"Five tosses: L = {few.log_likelihood_:.6f}")

    tosses = np.array([1, 1, 0, 1, 0, 0, 1, 0, 1, 1])  # Li Hang, Statistical Learning Methods.
    for start in (0.4, 0.6, 0.7), (0.5, 0.5, 0.5):
        own = emstep.em(ThreeCoins(), tosses, start=start)
        ends = {
            "own model": (own.params, own.log_likelihood),
            "mixture": as_mixture(tosses, *start),
        }
        for name, (params, value) in ends.items():
            print(f"From {start}, {name}: {np.round(params, 4)}, L = {value:.6f}")

    if sys.argv[1:]:
        figure = Figure((10, 3.8), layout="constrained")
        left, right = figure.subplots(1, 2)
        draw_bound(left, tosses, 0.15, 0.75, 0.2)
        draw_steps(right)
        figure.savefig(sys.argv[1], dpi=110)
