"""Yes-or-no columns."""

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.families.base import Columns
from emstep.families.binomial import Binomial
from emstep.families.part import Params
from emstep.kernels.binary import fill_indicators


class Bernoulli(Binomial):
    """Independent columns of 0 and 1, or False and True. The parameter is `p`, (k, d)."""

    def __init__(self, columns: Columns = None, *, name: str | None = None) -> None:
        super().__init__(columns, 1, name=name)

    def read(self, table: Table) -> Array:
        block = table.numbers(self.columns)
        wrong = (block != 0) & (block != 1) & (block == block)
        table.refuse(wrong, self.columns, "but a Bernoulli column takes only 0 and 1")
        return block

    def features(self, rows: Array) -> Array:
        features = np.empty((2 * rows.shape[1] + 1, len(rows)))
        fill_indicators(rows, features)
        return features

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> pd.DataFrame:
        """Return the likelier value."""
        return pd.DataFrame(np.round(super().impute(params, rows, resp, table)))
