"""How the units of a survey were drawn, which the sandwich and the bootstrap must follow."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.errors import DataError


@dataclass(frozen=True)
class Survey:
    """Clusters drawn with replacement within strata. One whose weights are all zero counts too.

    Attributes:
        strata: The stratum of each cluster.
        is_clustered: False if each unit is a cluster by itself.
    """

    strata: Array
    is_clustered: bool

    @staticmethod
    def of(clusters: Array, strata: Array, is_clustered: bool) -> tuple["Survey", Array]:
        """Take an entry for each row, and also return the rows' clusters as the survey has them.

        One number in two strata is two clusters.
        """
        n_strata = strata.max() + 1
        clusters, names = pd.factorize(clusters * n_strata + strata)
        survey = Survey(names % n_strata, is_clustered)
        if survey.sizes.min() < 2:
            raise DataError(
                f"The stratum of row {np.argmax(strata == survey.sizes.argmin())} has a single "
                "cluster, so nothing shows how its clusters vary. Merge it with a like stratum."
            )
        return survey, clusters

    @cached_property
    def sizes(self) -> Array:
        """The number of clusters in each stratum."""
        return np.bincount(self.strata)

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.strata) - len(self.sizes)

    def redrawn(self, rng: Random) -> Array:
        """Return a factor for each cluster's weights, from n − 1 of each stratum's n clusters."""
        sizes, order = self.sizes, np.argsort(self.strata, kind="stable")
        own = np.repeat(np.arange(len(sizes)), sizes - 1)
        drawn = order[(sizes.cumsum() - sizes)[own] + rng.integers(sizes[own])]
        counts = np.bincount(drawn, minlength=len(order))
        return np.asarray(counts * (sizes / (sizes - 1))[self.strata])
