"""Starts and moves for a mixture of any families: each is a partition, turned into parameters."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count, cycle

import numpy as np

from emstep.arrays import Array, Random
from emstep.models.composite import AllParams
from emstep.models.mixture.model import MixtureModel, normalised
from emstep.models.mixture.partitions import Cloud
from emstep.models.rows import Rows

START_KINDS = (
    *("kmeans", "whitened kmeans", "handfuls", "shells", "k-means++", "random"),
    *("whitened cells", "handfuls", "random_from_data", "kmeans", "random", "whitened cells"),
)
_MANY_ITEMS = 25  # With fewer discrete columns, a rival may part the rows as sharply by others.
_OVERHEAD = 1e5  # Nanoseconds of a pass for which a component is worth handling by itself.


class MixtureProposer:
    """Works on a sample small enough for (k, units) tables. A failed proposal is None."""

    def __init__(self, model: MixtureModel, rows: Rows, kinds: Sequence[str] = START_KINDS) -> None:
        self.model, self.rows, self.kinds = model, rows, kinds

    @cached_property
    def cloud(self) -> Cloud:
        return Cloud(self.model.emissions.coordinates(self.rows), self.rows.unit_weights())

    @cached_property
    def pooled(self) -> AllParams:
        return self.model.emissions.pooled(self.rows)

    @cached_property
    def neutral(self) -> AllParams:
        return self.model.neutral(self.pooled)

    def starts(self, rng: Random) -> Iterator[AllParams | None]:
        k = self.model.k
        if self.rows.labels is not None:
            yield self.fitted(np.full((k, self.rows.n_units), 0.1 / self.rows.total))
        for number, kind in enumerate(cycle(self.kinds)):
            kind = "handfuls" if kind == "shells" and number >= len(self.kinds) else kind
            yield self.fitted(self._partition(kind, k, rng))

    def moves(self, params: AllParams, rng: Random) -> Iterator[AllParams | None]:
        """Take one component away and put one elsewhere, the most promising moves first."""
        k, table = self.model.k, self.model.log_joint(params, self.rows)
        resp = normalised(table)[0]
        if not self.model.emissions.are_alike:
            while True:
                yield self.fitted(resp[rng.permutation(k)] + self.cloud.noise(k, rng))
        spare = self.by_need(resp)
        crowded, sides = self._by_gain_of_split(table, rng)
        pairs = sorted(np.ndindex(min(k, 4), min(k, 4)), key=sum)
        best = [(int(spare[a]), int(crowded[b])) for a, b in pairs if spare[a] != crowded[b]]
        for turn in count():
            gone, cut = best[turn] if turn < min(len(best), k // 2) else self._any_pair(resp, rng)
            if turn >= k // 2:
                sides[cut] = self._any_side(table[cut], resp[cut], rng)
            yield self.fitted(_split(_without(table, gone), cut, gone, sides[cut]))
            if turn % 3 == 0:
                yield self.reseeded(table, spare[turn // 3 % k], rng, worst=turn == 0)
            if turn % 12 == 0 and k > 2 and len(self.cloud.points) > 1:
                yield self.fitted(self.cloud.within(resp).clusters(k, rng))
            if turn % 3 == 1:
                yield self.fitted(normalised(table * rng.uniform(0.2, 1))[0] * self._jitter(rng))

    def leaves_no_move(self, params: AllParams, rng: Random) -> bool:
        """Say whether each component is a cluster: apart from the rest, and in one piece."""
        model, weights = self.model, self.cloud.weights
        is_plain = model.has_weights and model.emissions.are_alike and self.rows.labels is None
        is_plain &= not any(slot.fixed or slot.prior is not None for slot in model.slots)
        is_discrete = not all(slot.part.is_continuous for slot in model.emissions.slots)
        if not is_plain or (is_discrete and len(self.cloud.points) < _MANY_ITEMS):
            return False
        table = model.log_joint(params, self.rows)
        resp, size = normalised(table)[0], model.n_parameters / model.k
        counts = resp @ weights
        if counts.min() < 5 or (np.einsum("ji,ji,i->j", resp, resp, weights) < 0.99 * counts).any():
            return False
        # With few rows for its parameters, a component fits any rows too well to share them.
        if (is_discrete or counts.min() < 15 + size) and not self.cloud.are_apart(resp):
            return False
        gains = self._splits(table, resp, rng)[0]
        return bool((gains < 0.05 * counts + size + 1.5 * np.sqrt(counts)).all())

    def inherit(self, table: Array, rng: Random) -> Iterator[AllParams | None]:
        """Make starts from the log joint table of a fit whose k is within 1 of this one."""
        resp, change = normalised(table)[0], self.model.k - len(table)
        if change == 0:
            yield self.fitted(resp)
        elif change == -1:
            for gone in self.by_need(resp)[:2]:
                yield self.fitted(normalised(np.delete(table, gone, 0))[0])
        elif change == 1:
            crowded, sides = self._by_gain_of_split(table, rng)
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

    def fitted(self, resp: Array) -> AllParams | None:
        return self.model.from_responsibilities(resp, self.rows, self.neutral)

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

    def by_need(self, resp: Array) -> Array:
        """Order the components by the likelihood that is lost if the others take their weight."""
        weights, others = self.cloud.weights, np.maximum(1 - resp, 1e-15)
        regained = weights.sum() * np.log(others @ weights / weights.sum())
        return np.argsort(regained - np.log(others, out=others) @ weights)

    def _by_gain_of_split(self, table: Array, rng: Random) -> tuple[Array, Array]:
        """Cut every component in two. Return them, best gain first, and the cuts."""
        resp = normalised(table)[0]
        if len(table) > 2 and self.rows.labels is None:
            gains, sides = self._splits(table, resp, rng)
        else:
            gains, sides = resp @ self.cloud.weights, self.cloud.sides(resp, rng, rounds=3)
        return np.argsort(-gains), sides

    def _splits(self, table: Array, resp: Array, rng: Random) -> tuple[Array, Array]:
        """Return the gain of cutting each component across its longest axis, and the cuts."""
        model, weights = self.model, self.cloud.weights
        is_costly = (model.emissions.row_effort / len(table) + 10) * self.cloud.n > _OVERHEAD
        if not (is_costly and type(model) is MixtureModel and model.has_weights):
            sides = self.cloud.sides(resp, rng, rounds=3)
            return self._gains_of_split(table, resp, sides, self.rows), sides
        gains, sides = np.zeros(len(table)), np.zeros(table.shape, bool)
        for j, share in enumerate(resp @ weights / self.rows.total):
            if len(units := np.flatnonzero(resp[j] > 0.01)) > 1:
                own, alone = resp[j, units][None], table[j, units][None] - np.log(share)
                sides[j, units] = side = self.cloud.take(units).sides(own, rng, rounds=3)
                gains[j] = self._gains_of_split(alone, own, side, self.rows.take(units))[0]
        return gains, sides

    def _gains_of_split(self, table: Array, resp: Array, sides: Array, rows: Rows) -> Array:
        """Return about how much L would rise with each component cut in two along `sides`."""
        k, double = len(table), self.model.resized(2 * len(table))
        halves = np.vstack([resp * sides, resp * ~sides])
        params = double.from_responsibilities(halves, rows, double.neutral(self.pooled))
        if not params:
            return np.asarray(resp @ rows.unit_weights())
        split = double.log_joint(params, rows)
        gain = np.maximum(np.logaddexp(split[:k], split[k:]) - np.maximum(table, -1e9), -5)
        return np.asarray((resp * gain) @ rows.unit_weights())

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
