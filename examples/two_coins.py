"""Two coins: one is picked by a fair draw and tossed ten times, and only the heads are noted.

The model gives its posteriors too, so every step measures ΔL, ΔQ and ΔH by separate routes.
"""

import numpy as np
from scipy.special import rel_entr
from scipy.stats import binom

import emstep

TOSSES = 10


class TwoCoins:
    def e_step(self, p, heads):
        joint = self.joint(p, heads)
        posterior = joint / joint.sum(0)
        return np.log(joint.sum(0)).sum(), (posterior @ heads, posterior @ (TOSSES - heads))

    def m_step(self, stats, p):
        heads, tails = stats
        return heads / (heads + tails)

    def q(self, p, stats):
        heads, tails = stats
        return heads @ np.log(p) + tails @ np.log(1 - p)

    def delta_h(self, old, new, heads):
        before, after = self.joint(old, heads), self.joint(new, heads)
        return -rel_entr(before / before.sum(0), after / after.sum(0)).sum()

    def joint(self, p, heads):
        return 0.5 * binom.pmf(heads, TOSSES, p[:, None])


heads, start = np.array([5, 9, 8, 4, 7]), np.array([0.6, 0.5])
emstep.check_model(TwoCoins(), heads, start)
fit = emstep.em(TwoCoins(), heads, start, accelerate=False, verify=True)
print(fit.trace[["log_likelihood", "delta_l", "delta_q", "delta_h"]].head().round(5))
for coin, p, error in zip("AB", fit.params, fit.std_errors(), strict=True):
    print(f"Coin {coin}: heads with chance {p:.3f} ± {error:.3f}")
