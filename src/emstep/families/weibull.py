"""Times whose hazard is a power of the time."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.linear.predicted import bounded_exp
from emstep.families.linear.times import LogTimes
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space
from emstep.kernels import laws


class Weibull(LogTimes):
    """Independent times that outlast t with probability exp(−(t / scale) ** shape).

    The parameters are `scale` and `shape`, both of shape (k, d).

    Args:
        columns: The columns. By default, all that no other family takes.
        event: A column that is 1 where a row was observed, and 0 where it is right-censored.
        name: The prefix of its keys in `params_`.
    """

    law = laws.EXTREME_VALUE

    def declare(self) -> dict[str, Space]:
        space = Space(Domain.POSITIVE, (len(self.columns),))
        return {"scale": space, "shape": space}

    def to_linear(self, params: Params) -> Array:
        return self.blocks({"scale": np.log(params["scale"]), "shape": params["shape"] ** -2})

    def from_linear(self, blocks: Array) -> Params:
        return self.from_blocks(np.column_stack([np.exp(blocks[:, 0]), blocks[:, 1] ** -0.5]))

    def jacobian(self, params: Params) -> Array:
        scale, shape = self.blocks(params).T
        return np.asarray(np.column_stack([shape / scale, -1 / shape])[:, None] * np.eye(2))

    def scales(self, params: Params) -> Params:
        return {"scale": params["scale"] / params["shape"], "shape": params["shape"]}

    def limits(self, params: Params) -> tuple[Array, Array]:
        """A step that raised the shape by more than half would carry the scale past its mark."""
        value = self.blocks(params)
        high = value * [4, 1.5]
        high[:, 1] = np.minimum(high[:, 1], self.each(self._floor, value) ** -0.5)
        return value / 4, np.minimum(high, 1e150)

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        return np.asarray(params["scale"][components] * rng.weibull(params["shape"][components]))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        return np.asarray(
            resp.T @ (params["scale"] * bounded_exp(gammaln(1 + 1 / params["shape"])))
        )
