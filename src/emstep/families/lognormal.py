"""Positive values whose logarithms are normal."""

from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.linear.least_squares import LeastSquares
from emstep.families.linear.predicted import bounded_exp
from emstep.families.linear.times import LogTimes
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space
from emstep.kernels import laws


class LogNormal(LogTimes, LeastSquares):
    """Independent columns of values above 0 whose logarithms are normal.

    The parameters are the `mean` and `variance` of the logarithm, both of shape (k, d).

    Args:
        columns: The columns. By default, all that no other family takes.
        event: A column that is 1 where a row was observed, and 0 where it is right-censored.
        name: The prefix of its keys in `params_`.
    """

    scale_name = "log"

    @property
    def law(self) -> int:
        return laws.NORMAL if self.event is None else laws.CENSORED_NORMAL

    def declare(self) -> dict[str, Space]:
        shape = (len(self.columns),)
        return {"mean": Space(Domain.REAL, shape), "variance": Space(Domain.POSITIVE, shape)}

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        return rng.lognormal(params["mean"][components], np.sqrt(params["variance"][components]))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        return np.asarray(resp.T @ bounded_exp(params["mean"] + params["variance"] / 2))
