"""What a mixture would lose by giving up a component, and gain by having one more."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count

import numpy as np

from emstep.arrays import Array, Random
from emstep.executors.threads import Workers
from emstep.kernels.kmeans import squared_distances
from emstep.models.composite import AllParams
from emstep.models.mixture.model import MixtureModel
from emstep.models.mixture.partitions import Cloud, merging_costs
from emstep.models.rows import Rows

MANY = 25  # Columns or components at which clusters are judged by their geometry.
_NEIGHBOURS = 3
_OWN = 0.01  # A unit with less responsibility than this has no say in a component's cut.
# The cheapest merger must lose this many times the best gain. Among 700 optima of real and
# simulated data that were not the best, the highest ratio was 8.1, and far less if they lay apart.
_FIRM, _FIRM_IF_APART = 11, 3
_SHARED = 0.08  # If a component shares more of its rows than this, the ratio must grow in step.


class Trades:
    """Works on a sample small enough for (k, units) tables of log(weight * density)."""

    def __init__(self, model: MixtureModel, rows: Rows) -> None:
        self.model, self.rows, self.weights = model, rows, rows.unit_weights()
        self.is_continuous = all(slot.part.is_continuous for slot in model.emissions.slots)
        is_free = not any(slot.fixed or slot.prior is not None for slot in model.slots)
        are_alike = model.has_weights and model.emissions.are_alike and rows.labels is None
        self.is_plain = is_free and are_alike  # Any component may then take any other's place.
        self._size = model.n_parameters / model.k

    @cached_property
    def cloud(self) -> Cloud:
        return Cloud(self.model.emissions.coordinates(self.rows), self.weights)

    @cached_property
    def pooled(self) -> AllParams:
        return self.model.emissions.pooled(self.rows)

    def posterior(self, params: AllParams) -> tuple[Array, Array]:
        """Return the responsibilities and each unit's log-likelihood, with no second table."""
        resp, scores = np.empty((self.model.k, len(self.weights))), np.empty(len(self.weights))

        def keep(units: slice, own: Array, heights: Array) -> None:
            resp[:, units], scores[units] = own, heights

        self.model.posterior(params, self.rows, Workers(1), keep)
        return resp, scores

    def by_need(self, resp: Array) -> Array:
        """Order the components by the likelihood that is lost if the others take their weight."""
        others, total = np.maximum(1 - resp, 1e-15), self.weights.sum()
        regained = total * np.log(others @ self.weights / total)
        return np.argsort(regained - np.log(others, out=others) @ self.weights)

    def by_gain_of_split(self, resp: Array, scores: Array, rng: Random) -> tuple[Array, Array]:
        """Cut every component across its longest axis. Return them, best first, and the cuts."""
        if len(resp) >= MANY or (len(resp) > 2 and len(self.cloud.points) >= MANY):
            gains, sides = self._bisections(resp, rng)
        else:
            gains, sides = resp @ self.weights, self.cloud.sides(resp, rng, rounds=3)
            if len(resp) > 2 and self.rows.labels is None:
                gains = self._gains_of_split(resp, scores, sides)
        return np.argsort(-gains), sides

    def regions(self, resp: Array, scores: Array, rng: Random) -> Iterator[Array]:
        """Give a spare component and a crowded one with their neighbours, the likeliest first."""
        k, (centres, counts) = len(resp), self._centres(resp)
        spare = np.argsort(merging_costs(centres, counts).min(1))
        crowded, distances = self.by_gain_of_split(resp, scores, rng)[0], squared_distances(centres)
        for turn in count():
            a, b = (2 * turn, turn) if turn < 4 else (k ** rng.random(2)).astype(int) - 1
            pair = np.array([spare[a], crowded[b]])
            yield np.union1d(pair, distances[pair].argsort(1)[:, :_NEIGHBOURS])

    def lie_apart(self, resp: Array, scores: Array, rng: Random) -> bool:
        """Say whether each component is a cluster in one piece, and shares no rows.

        It goes by geometry, which is cheap, and sound where gains in L are those of chance.
        """
        counts, size = resp @ self.weights, self._size
        if self._purity(resp) < 0.99:
            return False
        # A rival may part the rows as sharply by one discrete column, or by others if all are few.
        if not self.is_continuous and (
            len(self.cloud.points) < MANY or self._cheapest_merger(resp, scores) < 2 * size
        ):
            return False
        if (self._is_scant(resp) or not self.is_continuous) and not self.cloud.are_apart(resp):
            return False
        return bool((self._bisections(resp, rng)[0] < _bearable(counts)).all())

    def none_pays(self, resp: Array, scores: Array, rng: Random) -> bool:
        """Say whether a merger of two components loses far more than a new one could gain."""
        weights, counts = self.weights, resp @ self.weights
        if (purity := self._purity(resp)) < 0.6:
            return False
        loss = self._cheapest_merger(resp, scores)
        chance, gain = (self._size + 3) / 4, shortfall(scores, weights)
        if not loss > _FIRM_IF_APART * (chance + gain):
            return False
        heights = np.log(resp + 1e-300) + np.maximum(scores, -1e9)
        cores = heights > (np.vecdot(resp * weights, heights) / counts)[:, None]
        sides = np.vstack([self.cloud.sides(resp, rng, rounds=3), cores])
        gains = self._gains_of_split(np.vstack([resp, resp]), scores, sides).reshape(2, -1)
        if (gains > self._size + _bearable(counts)).any():
            return False  # One holds two clusters, one of which may fit in better elsewhere.
        ratio = loss / (chance + max(gain, gains.max()))
        if ratio > _FIRM * max((1 - purity) / _SHARED, 1) and not self._is_scant(resp):
            return True
        return ratio > _FIRM_IF_APART and self.lie_apart(resp, scores, rng)

    def _is_scant(self, resp: Array) -> bool:
        """With few rows for its parameters, a component fits any rows too well to share them."""
        return bool((resp @ self.weights).min() < 15 + self._size)

    def _centres(self, resp: Array) -> tuple[Array, Array]:
        counts = resp @ self.weights + 1e-300
        return resp @ (self.cloud.points * self.weights).T / counts[:, None], counts

    def _purity(self, resp: Array) -> float:
        """Return the least share of a component's rows that are its alone."""
        own = np.einsum("ji,ji,i->j", resp, resp, self.weights)
        return float((own / (resp @ self.weights + 1e-300)).min())

    def _bisections(self, resp: Array, rng: Random) -> tuple[Array, Array]:
        gains, sides = np.zeros(len(resp)), np.zeros(resp.shape, bool)
        for j, own in enumerate(resp):
            if len(units := np.flatnonzero(own > _OWN)) > 3:
                gains[j], sides[j, units] = self.cloud.take(units).bisection(own[units], rng)
        return gains, sides

    def _gains_of_split(self, resp: Array, scores: Array, sides: Array) -> Array:
        gains = self._gains(np.stack([resp * sides, resp * ~sides]), scores)
        return resp @ self.weights if gains is None else gains

    def _cheapest_merger(self, resp: Array, scores: Array) -> float:
        """Try each component with the one that it overlaps most, and with the nearest."""
        overlaps = (resp * self.weights) @ resp.T
        np.fill_diagonal(overlaps, -1)
        nearest = merging_costs(*self._centres(resp)).argmin(1)
        pairs = {
            frozenset(pair) for own in (overlaps.argmax(1), nearest) for pair in enumerate(own)
        }
        gains = self._gains(np.array([[resp[a] + resp[b] for a, b in pairs]]), scores)
        return 0.0 if gains is None else float(-gains.max())

    def _gains(self, parts: Array, scores: Array) -> Array | None:
        """Return how L changes with each trade, given (new components, trades, units) shares.

        In a trade, components that are fitted to its shares take the place of those shares.
        """
        shares = parts.reshape(-1, len(scores))
        model = self.model.resized(len(shares))
        params = model.from_responsibilities(shares, self.rows, model.neutral(self.pooled))
        if not params:
            return None
        ratios = model.log_joint(params, self.rows)
        ratios -= scores - np.log((shares @ self.weights).sum() / self.weights.sum())
        np.exp(ratios.clip(-50, 500, out=ratios), out=ratios)
        new = ratios.reshape(parts.shape).sum(0) + np.maximum(1 - parts.sum(0), 0)
        return np.asarray(np.log(new) @ self.weights)


def shortfall(scores: Array, weights: Array) -> float:
    """Return by how much, in all, units are fitted worse than the worst should be by chance."""
    total = weights.sum()
    offsets = np.maximum(scores, -1e9)
    offsets -= offsets @ weights / total
    reach = np.log(total) + 4 * abs(offsets) @ weights / total
    return float(np.maximum(-offsets - reach, 0) @ weights)


def _bearable(counts: Array) -> Array:
    """Return what a split may gain on one cluster that is a little out of shape."""
    return np.asarray(5 + 0.05 * counts + 1.5 * np.sqrt(counts))
