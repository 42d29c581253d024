"""Genetic linkage: 197 animals in four classes with chances (2 + θ, 1 − θ, 1 − θ, θ) / 4.

The first class is two, with chances 1/2 and θ/4, and which of them an animal is in is hidden.
"""

from math import log

import emstep


class Linkage:
    def e_step(self, theta, counts):
        chances = (2 + theta) / 4, (1 - theta) / 4, (1 - theta) / 4, theta / 4
        log_likelihood = sum(n * log(p) for n, p in zip(counts, chances, strict=True))
        hidden = counts[0] * theta / (2 + theta)
        return log_likelihood, (hidden + counts[3], counts[1] + counts[2])

    def m_step(self, stats, theta):
        return stats[0] / (stats[0] + stats[1])

    def q(self, theta, stats):
        return stats[0] * log(theta) + stats[1] * log(1 - theta)


counts = (125, 18, 20, 34)
emstep.check_model(Linkage(), counts, start=0.5)
fit = emstep.em(Linkage(), counts, start=0.5, tol=1e-10)
print(f"θ = {fit.params:.6f}, standard error {fit.std_errors():.4f}")
print(fit.identifiability())
