"""How well the posteriors tell the classes apart."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from emstep.arrays import Array
from emstep.families.spaces import ratio


@dataclass(frozen=True)
class Classification:
    """`resp` holds the (units, k) posteriors. `counted` is false for a unit that is in no class."""

    resp: Array
    weights: Array
    counted: Array

    def relative_entropy(self) -> float:
        k, weights = self.resp.shape[1], self.weights * self.counted
        if k == 1:
            return math.nan
        entropies = scipy.special.entr(self.resp).sum(1)
        return 1 - float(weights @ entropies / weights.sum() / math.log(k))

    def assignments(self, is_modal: bool = True) -> Array:
        """Return the share of each unit that is assigned to each class."""
        shares = np.eye(self.resp.shape[1])[self.resp.argmax(1)] if is_modal else self.resp
        return np.asarray(shares * self.counted[:, None])

    def joint(self, assignments: Array) -> Array:
        """Return the expected number of units by true class (rows) and assigned class."""
        return np.asarray((self.resp.T * self.weights) @ assignments)

    def table(self, by: str) -> pd.DataFrame:
        """Each row is a class, with its count and how that divides among the classes."""
        if by not in ("assigned", "true"):
            raise ValueError(f"by must be 'assigned' or 'true', not {by!r}.")
        joint = self.joint(self.assignments())
        joint, other = (joint, "assigned") if by == "true" else (joint.T, "true")
        frame = pd.DataFrame(ratio(joint, joint.sum(1, keepdims=True), math.nan))
        return frame.assign(count=joint.sum(1)).rename_axis(index=by, columns=other)
