"""Starts and moves for a mixture of any families: each is a partition, turned into parameters."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count, cycle

import numpy as np

from emstep.arrays import Array, Random
from emstep.models.composite import AllParams
from emstep.models.mixture.model import MixtureModel, normalised
from emstep.models.mixture.trades import MANY, Trades, shortfall
from emstep.models.rows import Rows

START_KINDS = (
    *("kmeans", "whitened kmeans", "handfuls", "shells", "k-means++", "handfuls", "whitened cells"),
    *("random", "whitened kmeans", "handfuls", "random_from_data", "k-means++", "whitened cells"),
)
_MOST_FOR_TREES = 8  # Columns in which a k-d tree finds neighbours quickly.
_WIDE = 100  # Columns in which geometry alone shows clear clusters.
_GLANCE = 2000  # Units that are enough to see clear clusters in.


class MixtureProposer(Trades):
    """A failed proposal is None."""

    def __init__(self, model: MixtureModel, rows: Rows, kinds: Sequence[str] = START_KINDS) -> None:
        super().__init__(model, rows)
        self.kinds = kinds

    @cached_property
    def neutral(self) -> AllParams:
        return self.model.neutral(self.pooled)

    def starts(self, rng: Random) -> Iterator[AllParams | None]:
        k = self.model.k
        if self.rows.labels is not None:
            yield self.fitted(np.full((k, self.rows.n_units), 0.1 / self.rows.total))
        for number, kind in enumerate(cycle(self.kinds)):
            kind = "handfuls" if kind == "shells" and number >= len(self.kinds) else kind
            own = self._glance[1] if number == 0 else self
            yield own.fitted(own._partition(kind, k, rng))

    def moves(self, params: AllParams, rng: Random) -> Iterator[AllParams | None]:
        """Take one component away and put one elsewhere, the most promising moves first."""
        k, table = self.model.k, self.model.log_joint(params, self.rows)
        resp, scores = normalised(table)
        if not self.model.emissions.are_alike:
            while True:
                yield self.fitted(resp[rng.permutation(k)] + self.cloud.noise(k, rng))
        spare = self.by_need(resp)
        crowded, sides = self.by_gain_of_split(resp, scores, rng)
        pairs = sorted(np.ndindex(min(k, 4), min(k, 4)), key=sum)
        best = [(int(spare[a]), int(crowded[b])) for a, b in pairs if spare[a] != crowded[b]]
        for turn in count():
            gone, cut = best[turn] if turn < min(len(best), k // 2) else self._any_pair(resp, rng)
            if turn >= k // 2:
                sides[cut] = self._any_side(table[cut], resp[cut], rng)
            yield self.fitted(_split(_without(table, gone), cut, gone, sides[cut]))
            if turn % 3 == 0:
                yield self.reseeded(table, spare[turn // 3 % k], rng, worst=turn == 0)
            if turn == 0 and (start := self.clumped(table, spare[0])):
                yield start
            if turn % 12 == 0 and k > 2 and len(self.cloud.points) > 1:
                yield self.fitted(self.cloud.within(resp).clusters(k, rng))
            if turn % 3 == 1:
                yield self.fitted(normalised(table * rng.uniform(0.2, 1))[0] * self._jitter(rng))

    def leaves_no_move(self, params: AllParams, rng: Random) -> bool:
        """Say whether a fit's clusters are clear. A glance may show that, if it misses no rows."""
        model, total = self.model, self.rows.total
        if not self.is_plain or (fewest := params[-1]["weights"].min() * total) < 5:
            return False
        (resp, scores), (units, glance) = self.posterior(params), self._glance
        has_outliers = shortfall(scores, self.weights) > fewest
        if has_outliers or fewest * glance.rows.total < 50 * total:
            units, glance = slice(None), self
        seen = resp[:, units], scores[units], rng
        is_scant = total < 1.5 * model.n_parameters or model.k >= MANY
        is_geometric = is_scant or len(glance.cloud.points) >= _WIDE
        if is_geometric and not has_outliers and glance.lie_apart(*seen):
            return True
        is_firm = not is_scant and (
            glance.none_pays(*seen) or (glance is not self and self.none_pays(resp, scores, rng))
        )
        return is_firm and (self.is_continuous or not self._is_on_boundary(params, resp))

    def _is_on_boundary(self, params: AllParams, resp: Array) -> bool:
        """A chance of 0 or 1 shuts units out for good, though they might be better off inside.

        It shows against a start from the same units, which keeps away from such chances.
        """
        triples = zip(self.model.emissions.slots, params, self.fitted(resp) or params, strict=False)
        return any(
            (abs(blurred[key] - value) > 10 * np.minimum(abs(value), abs(1 - value))).any()
            for slot, own, blurred in triples
            if not slot.part.is_continuous
            for key, value in own.items()
        )

    def inherit(self, table: Array, rng: Random) -> Iterator[AllParams | None]:
        """Make starts from the log joint table of a fit whose k is within 1 of this one."""
        (resp, scores), change = normalised(table), self.model.k - len(table)
        if change == 0:
            yield self.fitted(resp)
        elif change == -1:
            for gone in self.by_need(resp)[:2]:
                yield self.fitted(normalised(np.delete(table, gone, 0))[0])
        elif change == 1:
            crowded, sides = self.by_gain_of_split(resp, scores, rng)
            for cut in crowded[:2]:
                yield self.fitted(_split(np.vstack([resp, 0 * resp[0]]), cut, -1, sides[cut]))
            yield self.reseeded(np.vstack([table, table[0]]), len(table), rng, worst=True)

    def partings(
        self, params: AllParams, pair: tuple[int, int], rng: Random
    ) -> Iterator[AllParams | None]:
        """Merge two components and split them again, in a few ways."""
        table = self.model.log_joint(params, self.rows)
        for _ in range(4):
            resp = _without(table, pair[1])
            side = self._any_side(table[pair[0]], resp[pair[0]], rng)
            yield self.fitted(_split(resp, *pair, side))

    def reseeded(self, table: Array, gone: int, rng: Random, *, worst: bool) -> AllParams | None:
        """Move a component to the worst-fitted units, or to those around a random unit."""
        resp, scores = _without(table, gone), normalised(table)[1]
        size = 2 * len(self.cloud.points) + 4
        if worst:
            # Of the worst units, the one whose neighbours are worst too is no lone outlier.
            around = [self.cloud.near(unit, size) for unit in np.argsort(scores)[:12:3]]
            chosen = min(around, key=lambda units: np.median(scores[units]))
        else:
            size = int(size * (self.cloud.n / len(table) / size) ** rng.uniform(0, 0.8)) + 1
            chosen = self.cloud.near(int(rng.integers(self.cloud.n)), size)
        resp[:, chosen] *= 0.1
        resp[gone, chosen] = 0.9
        return self.fitted(resp)

    def clumped(self, table: Array, gone: int) -> AllParams | None:
        """Move a component to a tight cluster inside another, if there seems to be one."""
        cloud, is_continuous = self.cloud, self.is_continuous and self.rows.bounds is None
        if not is_continuous or cloud.n < _GLANCE or len(cloud.points) > _MOST_FOR_TREES:
            return None
        gain, chosen = cloud.clump(normalised(table)[1])
        if gain < 1.6 * np.log(cloud.n):
            return None
        resp = _without(table, gone)
        # As if they were many, lest the start be blurred as that of a few rows is.
        resp[gone, chosen] = cloud.n / len(table) / len(chosen)
        return self.fitted(resp)

    def fitted(self, resp: Array) -> AllParams | None:
        return self.model.from_responsibilities(resp, self.rows, self.neutral)

    @cached_property
    def _glance(self) -> tuple[Array | slice, "MixtureProposer"]:
        """Some of the units and their proposer, for the first start and the test of a fit."""
        model, rows = self.model, self.rows
        width = sum(len(slot.part.columns) for slot in model.emissions.slots)
        size = max(_GLANCE, 200 * model.k, 8 * model.n_parameters // width)
        is_plain = self.is_plain and type(model) is MixtureModel and rows.weights is None
        if not is_plain or rows.n_units < 2 * size:
            return slice(None), self
        units = np.sort(np.random.default_rng(0).choice(rows.n_units, size, replace=False))
        return units, MixtureProposer(model, rows.take(units))

    def _partition(self, kind: str, k: int, rng: Random) -> Array:
        cloud, whiten = self.cloud, kind.startswith("whitened")
        match kind.removeprefix("whitened "):
            case "kmeans":
                return cloud.clusters(k, rng, whiten=whiten)
            case "k-means++":
                return cloud.clusters(k, rng, rounds=0)
            case "cells" | "random_from_data":
                return cloud.cells(k, rng, whiten=whiten)
            case "handfuls":
                return cloud.handfuls(k, rng)
            case "shells":
                return cloud.bands(k, np.square(cloud.whitened).sum(0))
        return cloud.noise(k, rng)

    def _any_pair(self, resp: Array, rng: Random) -> tuple[int, int]:
        """Draw a component to remove, and one to split: as often as not, a neighbour of it."""
        gone = int(rng.integers(len(resp)))
        odds = resp @ (resp[gone] if rng.random() < 0.5 else self.cloud.weights) + 1e-9
        odds[gone] = 0
        return gone, int(rng.choice(len(odds), p=odds / odds.sum()))

    def _any_side(self, log_joint: Array, resp: Array, rng: Random) -> Array:
        """Cut one component by a plane, or into a core and the rows around it."""
        if (draw := rng.random()) < 0.7:
            return np.asarray(self.cloud.sides(resp[None], rng, rounds=2 * (draw < 0.25))[0])
        heights = np.maximum(log_joint, -1e9)
        return np.asarray(heights > resp @ heights / (resp.sum() + 1e-300))

    def _jitter(self, rng: Random) -> Array:
        return rng.uniform(0, 2, (self.model.k, self.cloud.n))


def _without(table: Array, gone: int) -> Array:
    """Return the responsibilities with one component's rows given to the others."""
    table = table.copy()
    table[gone] = -np.inf
    return normalised(table)[0]


def _split(resp: Array, cut: int, into: int, side: Array) -> Array:
    resp[into] = resp[cut] * side
    resp[cut] -= resp[into]
    return resp
