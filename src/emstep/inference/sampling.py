"""How the units were drawn, which the sandwich and the bootstrap must follow."""

from dataclasses import dataclass, replace

import numpy as np

from emstep.arrays import Array, Random
from emstep.errors import DataError
from emstep.models.rows import Rows


@dataclass(frozen=True)
class Survey:
    """Clusters drawn with replacement within strata. Without `cluster` each unit is one.

    `clusters` has the cluster of each unit that has a weight, and `strata` the stratum of each
    cluster. A cluster whose weights are all zero was drawn too, and counts.
    """

    clusters: Array
    strata: Array

    @staticmethod
    def of(clusters: Array | None, strata: Array | None, weights: Array) -> "Survey":
        """Take an entry for each unit. One number in two strata is two clusters."""
        strata = np.zeros(len(weights), np.intp) if strata is None else strata
        clusters = np.arange(len(weights)) if clusters is None else clusters
        names = clusters * (strata.max() + 1) + strata
        _, firsts, clusters = np.unique(names, return_index=True, return_inverse=True)
        survey = Survey(clusters[weights > 0], strata[firsts])
        if survey.sizes.min() < 2:
            raise DataError(
                f"The stratum of row {np.argmax(strata == survey.sizes.argmin())} has a single "
                "cluster, so nothing shows how its clusters vary. Merge it with a like stratum."
            )
        return survey

    @property
    def sizes(self) -> Array:
        """The number of clusters in each stratum."""
        return np.bincount(self.strata)

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.strata) - len(self.sizes)

    def redrawn(self, rng: Random) -> Array:
        """Return a factor for each unit's weight, from n − 1 of each stratum's n clusters."""
        sizes, order = self.sizes, np.argsort(self.strata, kind="stable")
        own = np.repeat(np.arange(len(sizes)), sizes - 1)
        drawn = order[(sizes.cumsum() - sizes)[own] + rng.integers(sizes[own])]
        factors = np.bincount(drawn, minlength=len(order)) * (sizes / (sizes - 1))[self.strata]
        return np.asarray(factors[self.clusters])


def resampled(rows: Rows, survey: Survey | None, rng: Random) -> Rows:
    """Return a bootstrap sample, as the units that were drawn and their weights."""
    weights = rows.unit_weights()
    if survey:
        weights = weights * survey.redrawn(rng)
    else:
        weights = rng.multinomial(round(rows.total), weights / rows.total).astype(np.float64)
    drawn = np.flatnonzero(weights)
    return replace(rows.take(drawn), weights=weights[drawn])
