"""Step 2: the units' assignments to classes, and the table of their errors."""

import numpy as np

from emstep.arrays import Array
from emstep.errors import DataError
from emstep.executors.threads import Workers
from emstep.inference.classes.classification import Classification
from emstep.inference.differences import unit_scores
from emstep.inference.information import Information
from emstep.models.mixture.model import normalised
from emstep.models.rows import Rows

USE_ML = "BCH's negative weights outweigh the others in some class. Use method='ml'."


class Assignment:
    """Each unit goes to its likeliest class, or is shared out as its posterior is.

    Attributes:
        shares: (units, k), how each unit is assigned.
        weights: (units,).
        joint: (k, k), the expected number of units by true class (rows) and assigned class.
    """

    def __init__(self, classes: Classification, is_modal: bool) -> None:
        self._resp, self.weights = classes.resp, classes.weights
        self.shares = classes.assignments(is_modal)
        self.joint = np.maximum(classes.joint(self.shares), 1e-100)
        self.k = len(self.joint)
        if np.linalg.svd(error_rates(self.joint))[1][-1] < 1e-6:
            raise DataError(
                "The assignments cannot tell some class from the others, so they cannot be "
                "corrected. Use fewer classes" + ", or assignment='proportional'." * is_modal
            )

    def indirect(
        self, information: Information, sensitivity: Array, rows: Rows, workers: Workers
    ) -> Array:
        """Return how the units move some estimates by way of the joint table, (units, estimates).

        The estimates have this (k, k, estimates) `sensitivity` to it. A unit enters it directly,
        and through step 1, whose `information` is given. The rule of assignment moves too, but the
        correction is right for any rule.
        """
        model, probe = information.summit.problem.model, information.summit.ahead
        rows, kinds = rows.distinct()
        assigned = np.array([np.bincount(kinds, self.weights * own) for own in self.shares.T]).T
        here, *there = workers.map(
            lambda params: normalised(model.log_joint(params, rows))[0] @ assigned,
            [probe.params, *map(probe.moved, range(len(probe)))],
        )
        changes = np.subtract(there, here).reshape(len(probe), -1) / probe.shares[:, None]
        by_scores = information.inverse @ changes @ sensitivity.reshape(self.k**2, -1)
        scores = unit_scores(model, probe, rows, workers)
        total = np.vstack([own @ by_scores for own in scores])[kinds]
        for resp, by_assignment in zip(self._resp.T, sensitivity, strict=True):
            total += (resp[:, None] * self.shares) @ by_assignment
        return total


def error_rates(joint: Array) -> Array:
    """Return the chance of each assigned class (columns), given the true one."""
    return np.asarray(joint / joint.sum(1, keepdims=True))
