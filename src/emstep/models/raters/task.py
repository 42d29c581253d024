"""A rater model and its ratings, as the engine's search takes them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from emstep.arrays import Array, Random
from emstep.engine.task import Stage, Task
from emstep.families.spaces import ratio
from emstep.models.composite import AllParams
from emstep.models.raters.model import RaterModel
from emstep.models.rows import Rows
from emstep.models.samples import Samples

_TEMPER = 0.01  # Imagined ratings in each row of a start. EM never leaves an exact zero.


class RaterTask(Task):
    """Every start comes from the items' votes, so that each class begins as its own label.

    There is one stage: a sample of items would say little about most raters.
    """

    def __init__(self, model: RaterModel, samples: Samples) -> None:
        self.model, self._rows = model, samples.held
        self.size, self.n_parameters = model.k, model.n_parameters
        self.whole = samples.problem(model)

    @cached_property
    def stages(self) -> list[Stage]:
        return [Stage(self.whole, self._rows.n_rows * (4 + self.size))]

    def complete(self, given: AllParams, rng: Random) -> AllParams:
        """Return a valid start with the `given` parameters, and the others from the votes."""
        start = [own | chosen for own, chosen in zip(next(self.starts(rng)), given, strict=True)]
        return self.model.project(start, start) or start

    def starts(self, rng: Random) -> Iterator[AllParams]:
        """Give the plain vote shares, and then votes in which the raters have unequal say."""
        yield self._fitted(vote_shares(self.model, self._rows))
        while True:
            say = rng.exponential(size=len(self.model.slots[0].part.raters)) ** 2
            yield self._fitted(vote_shares(self.model, self._rows, say))

    def moves(self, params: AllParams, rng: Random) -> Iterator[AllParams]:
        return self.starts(rng)

    def is_clear(self, params: AllParams) -> bool:
        """Where a higher optimum exists, it fits noise or gives a class another meaning."""
        return True

    def _fitted(self, resp: Array) -> AllParams:
        counts, average = self.model.counts(resp, self._rows), self._average
        stats = [counts + _TEMPER * average[0]["confusion"], resp.sum(1) + _TEMPER]
        return self.model.m_step(stats, average)

    @cached_property
    def _average(self) -> AllParams:
        return average_rater(self.model, self._rows)


def vote_shares(model: RaterModel, rows: Rows, say: Array | None = None) -> Array:
    votes = model.votes(rows, say)
    return ratio(votes, votes.sum(0), 0.0)


def average_rater(model: RaterModel, rows: Rows) -> AllParams:
    """Return equal weights, and for every rater the confusion of all raters against the votes."""
    counts = model.counts(vote_shares(model, rows), rows)
    pooled = counts.sum(1, keepdims=True) + 1
    confusion = np.broadcast_to(pooled / pooled.sum(2, keepdims=True), counts.shape)
    return [{"confusion": confusion}, {"weights": np.full(model.k, 1 / model.k)}]
