"""The categorical columns of a mixture, taken together."""

from collections.abc import Hashable

import numpy as np

from emstep.arrays import Array
from emstep.models.composite import AllParams
from emstep.models.mixture.model import MixtureModel
from emstep.models.rows import Rows


class Questions:
    """`names` and `sizes` give each column and its number of categories."""

    def __init__(self, model: MixtureModel) -> None:
        if not model.emissions.are_alike:
            raise ValueError("G² and bivariate residuals need the same families in every class.")
        self.model, slots = model, enumerate(model.emissions.slots)
        self._parts = {at: slot.part for at, slot in slots if slot.part.is_choice}
        self.names: list[Hashable] = [c for part in self._parts.values() for c in part.columns]
        self.sizes = [len(own) for part in self._parts.values() for own in part.categories]

    def answers(self, rows: Rows) -> Array:
        """Return (rows, columns) categories numbered from 0, with -1 where a cell is empty."""
        return np.hstack([part.places(rows.blocks[at]) for at, part in self._parts.items()])

    def chances(self, params: AllParams) -> Array:
        """Return the (k, categories of all columns) probabilities."""
        return np.hstack(
            [
                part.chances(params[at])[:, a, : len(categories)]
                for at, part in self._parts.items()
                for a, categories in enumerate(part.categories)
            ]
        )
