"""What a normal component gains by being narrower than its column's rounding step.

On rounded values, the density times the step stands for a probability. For a narrow component
those add up to more than 1, so slices of single values would win any choice of k.
"""

from typing import NamedTuple

import numpy as np

from emstep.arrays import Array

_REACH = np.arange(-5, 6)  # Steps from the mean, which cover a deviation of up to one step.


class Lattice(NamedTuple):
    """The rounded columns, each with its step, one of its values and its share of filled cells."""

    columns: Array
    steps: Array
    origins: Array
    filled: Array

    @staticmethod
    def of(sample: Array) -> "Lattice":
        ordered = np.sort(sample, 0).astype(np.float64)
        gaps, filled = np.nan_to_num(np.diff(ordered, axis=0)), (ordered == ordered).sum(0)
        steps = np.where(gaps > 0, gaps, np.inf).min(0, initial=np.inf)
        is_regular = (abs(gaps / steps - np.round(gaps / steps)) < 0.05).all(0)
        has_ties = (gaps > 0).sum(0) < filled / 2
        at = np.flatnonzero(is_regular & has_ties & (steps < np.inf))
        return Lattice(at, steps[at], ordered[0, at], filled[at] / len(sample))

    def gain(self, means: Array, variances: Array, counts: Array) -> float:
        """Return what L would lose if each component's probabilities were scaled to add up to 1."""
        places = (means[:, self.columns] - self.origins) / self.steps
        variances = variances[:, self.columns] / self.steps**2
        offsets = (places - np.round(places))[..., None] - _REACH
        log_sums = np.logaddexp.reduce(-(offsets**2) / 2 / variances[..., None], -1)
        log_sums -= np.log(2 * np.pi * variances) / 2
        return float(counts @ np.where(variances < 1, np.maximum(log_sums, 0), 0) @ self.filled)
