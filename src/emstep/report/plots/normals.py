"""A few columns of a block of normal or t columns, which may have thousands."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.families.part import Params
from emstep.models.composite import Slot


class Marginal(NamedTuple):
    mean: Array  # (k, d)
    scale: Array  # (k, d, d)
    df: Array  # (k,), and all but infinite for a normal.

    @staticmethod
    def of(slot: Slot, params: Params, names: Sequence[Hashable]) -> "Marginal":
        at, scale = [slot.part.columns.index(name) for name in names], params["covariance"]
        scale = scale[:, at] if scale.ndim == 2 else scale[:, np.c_[at], at]
        own = slot.part.export(params | {"covariance": scale})
        return Marginal(own["mean"][:, at], own["covariance"], own.get("df", np.full(slot.k, 1e12)))
