"""Starts and moves for a mixture of any families: each is a partition, turned into parameters."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, count, cycle, islice

import numpy as np

from emstep.arrays import Array, Random
from emstep.models.composite import AllParams
from emstep.models.mixture.model import MixtureModel, normalised
from emstep.models.mixture.trades import MANY, Trades, shortfall
from emstep.models.rows import Rows

START_KINDS = (
    *("kmeans", "whitened kmeans", "handfuls", "shells", "k-means++", "whitened cells", "random"),
    *("whitened kmeans", "handfuls", "k-means++", "cells"),
)
_MOVES_PER_START = 4  # In a heat.
_MOST_FOR_CLUMPS = 8  # Columns in which a space-filling curve keeps neighbours together.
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
        if self.rows.labels is not None:
            yield self.fitted(np.full((self.model.k, self.rows.n_units), 0.1 / self.rows.total))
        glance = self._glance[1]
        yield glance.fitted(glance._partition(self.kinds[0], rng))
        yield from map(self.fitted, self._partitions(1, rng))

    def moves(self, params: AllParams, rng: Random) -> Iterator[AllParams | None]:
        return map(self.fitted, self._rearranged(params, rng))

    def attempts(self, params: AllParams, rng: Random) -> Iterator[Array]:
        """Give the responsibilities of moves, and of a fresh start after every few."""
        moves = self._rearranged(params, rng)
        for partition in self._partitions(2, rng):  # The first two kinds have had a race.
            yield from islice(moves, _MOVES_PER_START)
            yield partition

    def _rearranged(self, params: AllParams, rng: Random) -> Iterator[Array]:
        """Take one component away and put one elsewhere, the most promising moves first."""
        k, table, cloud = self.model.k, self.model.log_joint(params, self.rows), self.cloud
        resp, scores = normalised(table)
        while not self.model.emissions.are_alike:
            yield resp[rng.permutation(k)] + cloud.noise(k, rng)
        spare = self.by_need(resp)
        crowded, sides = self.by_gain_of_split(resp, scores, rng)
        ranks = sorted(np.ndindex(min(k, 4), min(k, 4)), key=sum)
        pairs = [(int(spare[a]), int(crowded[b])) for a, b in ranks if spare[a] != crowded[b]]
        for turn, (gone, cut) in enumerate(pairs[: k // 2]):
            yield _split(_without(table, gone), cut, gone, sides[cut])
            if turn == 0:
                yield self._to_worst(table, spare[0], scores)
                if (clumped := self._to_clump(table, spare[0], scores)) is not None:
                    yield clumped
                if k > 2 and len(cloud.points) > 1:
                    yield cloud.within(resp).clusters(k, rng)
        yield from self._at_random(table, spare, rng)

    def _at_random(self, table: Array, spare: Array, rng: Random) -> Iterator[Array]:
        """Each of these seldom wins. `spare` lists the components, the least needed first."""
        (resp, scores), k = normalised(table), self.model.k
        for turn in count():
            gone, cut = self._any_pair(resp, rng)
            side = self._any_side(table[cut], resp[cut], rng)
            yield _split(_without(table, gone), cut, gone, side)
            for units in self._handful(resp, rng), self._slab(scores, rng):
                yield _seeded(table, spare[min(int(rng.exponential()), k - 1)], units)
            if turn % 2:  # Units near a border are drawn afresh, which EM is too timid to do.
                shaken = table * rng.uniform(0.1, 0.7) + rng.gumbel(size=table.shape)
                yield normalised(3 * shaken)[0]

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
            yield self.fitted(self._to_worst(np.vstack([table, table[0]]), len(table), scores))

    def partings(
        self, params: AllParams, pair: tuple[int, int], rng: Random
    ) -> Iterator[AllParams | None]:
        """Merge two components and split them again, in a few ways."""
        table = self.model.log_joint(params, self.rows)
        for _ in range(4):
            resp = _without(table, pair[1])
            side = self._any_side(table[pair[0]], resp[pair[0]], rng)
            yield self.fitted(_split(resp, *pair, side))

    def reseeded(self, params: AllParams, *, at_clump: bool) -> AllParams | None:
        """Move the least needed component to a tight clump, or to the worst-fitted units."""
        resp, scores = normalised(table := self.model.log_joint(params, self.rows))
        move = self._to_clump if at_clump else self._to_worst
        moved = move(table, self.by_need(resp)[0], scores)
        return None if moved is None else self.fitted(moved)

    def _to_clump(self, table: Array, gone: int, scores: Array) -> Array | None:
        """Move a component to a tight cluster inside another, if there seems to be one."""
        cloud, is_continuous = self.cloud, self.is_continuous and self.rows.bounds is None
        if not is_continuous or cloud.n < _GLANCE or len(cloud.points) > _MOST_FOR_CLUMPS:
            return None
        gain, chosen = cloud.clump(scores)
        if gain < 1.6 * np.log(cloud.n):
            return None
        resp = _without(table, gone)
        # As if they were many, lest the start be blurred as that of a few rows is.
        resp[gone, chosen] = cloud.n / len(table) / len(chosen)
        return resp

    def _to_worst(self, table: Array, gone: int, scores: Array) -> Array:
        """Of the worst units, the one whose neighbours are worst too is no lone outlier."""
        size = 2 * len(self.cloud.points) + 4
        around = [self.cloud.near(unit, size) for unit in np.argsort(scores)[:12:3]]
        return _seeded(table, gone, min(around, key=lambda units: np.median(scores[units])))

    def _handful(self, resp: Array, rng: Random) -> Array:
        """Draw a few units of one component. They lie near some plane, and more may lie there."""
        d, n = self.cloud.points.shape
        own = resp[resp[:, rng.integers(n)].argmax()]
        return np.argsort(-own * rng.random(n))[: d + 1 + rng.integers(d + 2)]

    def _slab(self, scores: Array, rng: Random) -> Array:
        """Draw the units of a ball that is more or less flat, and often where they fit badly."""
        d, n = self.cloud.points.shape
        centres = rng.integers(n, size=int(n ** max(rng.uniform(-0.6, 0.9), 0)))  # Often one.
        size = (d + 2) * max(n / self.model.k / 2 / (d + 2), 2) ** rng.random()
        normal = rng.normal(0, 30 ** rng.random() / np.sqrt(d), d)
        return self.cloud.near(centres[scores[centres].argmin()], int(size), normal)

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

    def _partitions(self, first: int, rng: Random) -> Iterator[Array]:
        """Go round the kinds. Shells are always the same, so they come only once."""
        kinds = chain(self.kinds, cycle(kind for kind in self.kinds if kind != "shells"))
        return (self._partition(kind, rng) for kind in islice(kinds, first, None))

    def _partition(self, kind: str, rng: Random) -> Array:
        k, cloud, whiten = self.model.k, self.cloud, kind.startswith("whitened")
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


def _without(table: Array, gone: int) -> Array:
    """Return the responsibilities with one component's rows given to the others."""
    table = table.copy()
    table[gone] = -np.inf
    return normalised(table)[0]


def _seeded(table: Array, gone: int, units: Array) -> Array:
    resp = _without(table, gone)
    resp[:, units] *= 0.1
    resp[gone, units] = 0.9
    return resp


def _split(resp: Array, cut: int, into: int, side: Array) -> Array:
    resp[into] = resp[cut] * side
    resp[cut] -= resp[into]
    return resp
