"""Step 2: the units' assignments to classes, and the table of their errors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from emstep.arrays import Array
from emstep.errors import DataError
from emstep.executors.threads import Workers
from emstep.inference.classes.classification import Classification
from emstep.inference.differences import unit_scores
from emstep.inference.information import Information
from emstep.models.composite import AllParams
from emstep.models.mixture.model import MixtureModel, normalised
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
        self._classes, self.weights = classes, classes.weights
        self.shares = classes.assignments(is_modal)
        self.joint = np.maximum(classes.joint(self.shares), 1e-100)
        self.k = len(self.joint)
        if np.linalg.svd(error_rates(self.joint))[1][-1] < 1e-6:
            raise DataError(
                "The assignments cannot tell some class from the others, so they cannot be "
                "corrected. Use fewer classes" + ", or assignment='proportional'." * is_modal
            )

    def influences(
        self,
        information: Information,
        direct: Array,
        sensitivity: Array,
        rows: Rows,
        workers: Workers,
    ) -> Iterator[Array]:
        """Yield how the units move some estimates, a piece at a time.

        A unit moves them by its `direct` influence, through the joint table, to which they have
        this (k, k, estimates) `sensitivity`, and through step 1, whose `information` is given. The
        rule of assignment moves too, but the correction is right for any rule.
        """
        model, probe = information.summit.problem.model, information.summit.ahead
        sensitivity = sensitivity.reshape(self.k**2, -1)
        points = [probe.params, *map(probe.moved, range(len(probe)))]
        here, *there = workers.map(lambda params: self._joint_at(model, params, rows), points)
        changes = np.subtract(there, here).reshape(len(probe), -1) / probe.shares[:, None]
        first, by_scores = 0, information.inverse @ changes @ sensitivity
        for scores in unit_scores(model, probe, rows, workers):
            units = slice(first, first := first + len(scores))
            counts = self._classes.resp[units, :, None] * self.shares[units, None]
            yield direct[units] + counts.reshape(len(scores), -1) @ sensitivity + scores @ by_scores

    def _joint_at(self, model: MixtureModel, params: AllParams, rows: Rows) -> Array:
        resp = normalised(model.log_joint(params, rows))[0]
        return replace(self._classes, resp=resp.T).joint(self.shares)


def error_rates(joint: Array) -> Array:
    """Return the chance of each assigned class (columns), given the true one."""
    return np.asarray(joint / joint.sum(1, keepdims=True))
