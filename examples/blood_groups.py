"""Allele frequencies from ABO blood groups, where group A hides the genotypes AA and AO.

The frequencies sum to one. emstep sees that, and measures their errors under that constraint.
The counts are made up.
"""

from math import log

import emstep


class BloodGroups:
    def e_step(self, frequencies, people):
        a, b, o = frequencies["A"], frequencies["B"], frequencies["O"]
        chances = {"A": a * (a + 2 * o), "B": b * (b + 2 * o), "AB": 2 * a * b, "O": o * o}
        aa, bb = people["A"] * a / (a + 2 * o), people["B"] * b / (b + 2 * o)
        alleles = {
            "A": people["A"] + aa + people["AB"],
            "B": people["B"] + bb + people["AB"],
            "O": people["A"] - aa + people["B"] - bb + 2 * people["O"],
        }
        return sum(people[group] * log(chances[group]) for group in people), alleles

    def m_step(self, alleles, frequencies):
        return {allele: count / sum(alleles.values()) for allele, count in alleles.items()}

    def q(self, frequencies, alleles):
        return sum(count * log(frequencies[allele]) for allele, count in alleles.items())


people = {"A": 420, "B": 100, "AB": 40, "O": 440}
start = dict.fromkeys("ABO", 1 / 3)
emstep.check_model(BloodGroups(), people, start)
fit = emstep.em(BloodGroups(), people, start)
for allele, error in fit.std_errors().items():
    print(f"{allele}: {fit.params[allele]:.4f} ± {error:.4f}")
