"""Starts and moves for a hidden Markov model: a mixture's on the steps, and some in time."""

from collections.abc import Iterator
from itertools import chain, count, cycle

import numpy as np
import scipy

from emstep.arrays import Array, Random
from emstep.models.composite import AllParams
from emstep.models.markov.model import MarkovModel
from emstep.models.markov.sequences import bounds_of
from emstep.models.markov.steps import StepMixture, swapped
from emstep.models.mixture.model import normalised
from emstep.models.mixture.partitions import Cloud, one_hot
from emstep.models.mixture.proposals import MixtureProposer
from emstep.models.rows import Rows

_IN_TIME = "eras", "contexts", "persistent", "motif", "contexts", "persistent", "motif"
_BINS = 500


class MarkovProposer(MixtureProposer):
    model: StepMixture

    def __init__(self, markov: MarkovModel, sequences: Rows) -> None:
        weights = sequences.weights
        steps = Rows(sequences.blocks, None if weights is None else sequences.to_rows(weights))
        super().__init__(StepMixture(markov, sequences), steps)

    def starts(self, rng: Random) -> Iterator[AllParams | None]:
        k, partitions, turns = self.model.k, super().starts(rng), self._in_turn(rng)
        is_structured = bool(self.model.markov.slots[-1].fixed)
        for number, kind in enumerate(chain(["steps"], cycle(_IN_TIME))):
            if is_structured and number % 2 == 0:
                yield self.fitted(next(turns))
            if kind == "steps":
                yield next(partitions)
            elif kind == "persistent":
                start, transitions = next(partitions), np.eye(k) + rng.uniform(0.02, 0.3) / k
                yield start and self.model.with_chain(start[:-2], transitions, np.ones(k))
            elif kind == "motif":
                yield self._motif(rng)
            else:
                cloud = self._eras(rng) if kind == "eras" else self._contexts(rng)
                yield self.fitted(cloud.clusters(k, rng))

    def moves(self, params: AllParams, rng: Random) -> Iterator[AllParams | None]:
        """Between a mixture's moves, make those that only a chain has."""
        k, markov, splits = self.model.k, self.model.markov, self._by_memory(params, rng)
        yield next(splits)
        for turn, move in enumerate(super().moves(params, rng)):
            yield move
            if turn:
                yield next(splits)
            else:  # One sequence opens in one state for certain. Each choice is a local optimum.
                blurred = params[-1]["transition"] + 0.02 / k
                yield self.model.with_chain(params[:-2], blurred, 1.001 - params[-2]["initial"])
            if turn % 2 and any(slot.fixed for slot in markov.slots):
                other = markov.reorder(params, swapped(np.arange(k), *rng.choice(k, 2, False)))
                yield self.model.with_chain(other[:-2], other[-1]["transition"] + 0.01, np.ones(k))

    def _by_memory(self, params: AllParams, rng: Random) -> Iterator[AllParams | None]:
        """Give up a spare state to split the one that forgets most. Later turns stray further."""
        k, table = self.model.k, self.model.log_joint(params, self.rows)
        spare = self.by_need(normalised(table)[0])
        marks = np.vstack([normalised(self.model.log_densities(params))[0], self.cloud.points])
        for turn in count():
            gone = spare[min(int(rng.exponential(min(turn, k / 2))), k - 1)]
            resp = normalised(np.delete(table, gone, 0))[0]
            width = int(2 * 5 ** rng.random()) if turn % 2 else 1
            gains, shares = _memories(resp * self.weights, marks, width, rng)
            cut = (gains * rng.lognormal(0, min(turn / 3, 1), k - 1)).argmax()
            resp[cut] -= (taken := resp[cut] * shares[cut])
            yield self.fitted(np.insert(resp, gone, taken, 0))

    def _motif(self, rng: Random) -> AllParams | None:
        """Make a ring of states from k steps in a row, often unusual ones, and their matches."""
        k, n, points = self.model.k, self.cloud.n, self.cloud.points
        drawn = (rng.integers(n, size=(int(20 ** rng.random()), 1)) + np.arange(k)) % n
        motif = drawn[np.square(points[:, drawn]).sum((0, 2)).argmax()]
        likeness = 2 * points[:, motif].T @ points - np.square(points).sum(0)
        matches = np.argsort(-np.sum([np.roll(own, -j) for j, own in enumerate(likeness)], 0))
        matches = matches[: 1 + int(n / k * 0.03 * 10 ** rng.random())]
        resp, ring = np.full((k, n), 0.2 * len(matches) / n), np.roll(np.eye(k), 1, 1) + 0.05 / k
        resp[np.arange(k), (matches[:, None] + np.arange(k)) % n] += 1
        if rng.random() < 0.5:  # The chain rests in one state between the rounds.
            resp[0], ring[0, 0] = 1, 10
        start = self.model.fitted_in_order(resp, self.rows, self.neutral)
        return start and self.model.with_chain(start[:-2], ring, np.ones(k))

    def _in_turn(self, rng: Random) -> Iterator[Array]:
        """Take each sequence through the states once: cut where they differ, evenly, at random."""
        sequences, k = self.model.sequences, self.model.k
        bounds = bounds_of(sequences)
        places = np.arange(sequences.n_rows) + 0.5 - sequences.to_rows(bounds[:-1])
        places /= sequences.to_rows(np.diff(bounds))
        planned = [_change_points(self.cloud.points, places, k), np.arange(1, k) / k]
        while True:
            cuts = planned.pop(0) if planned else np.sort(rng.random(k - 1))
            yield one_hot(cuts.searchsorted(places), k) + 1e-6

    def _eras(self, rng: Random) -> Cloud:
        """Place each step by the level and the spread of the steps around it."""
        longest = np.diff(bounds_of(self.model.sequences)).max()
        width = int(3 * max(min(longest / 12, 30), 1) ** rng.random())
        levels = scipy.ndimage.uniform_filter1d(self.cloud.points, width)
        spreads = scipy.ndimage.uniform_filter1d(abs(self.cloud.points - levels), width)
        return Cloud(np.vstack([levels, spreads]), self.cloud.weights)

    def _contexts(self, rng: Random) -> Cloud:
        """Place each step by its own values and those of a few steps before and after it."""
        shifts = (0, 1, -1, 2, -2, 3, -3)[: rng.integers(3, 8)]
        around = [np.roll(self.cloud.points, shift, 1) for shift in shifts]
        return Cloud(np.vstack(around), self.cloud.weights)


def _memories(mass: Array, marks: Array, width: int, rng: Random) -> tuple[Array, Array]:
    """Find the past and the future that go together most within each state, by power iteration.

    A state should make them independent. Both are linear in a few means of `width` steps' `marks`.
    Return about what a cut between their high and low values gains, and each step's share of it.
    """
    marks = scipy.ndimage.uniform_filter1d(marks, width)
    marks /= marks.std(1, keepdims=True) + 1e-3
    counts, reach = mass.sum(1), width * rng.integers(1, 4)
    mass = mass / (counts[:, None] + 1e-300)

    def standardised(heights: Array) -> Array:
        heights = heights - np.vecdot(mass, heights)[:, None]
        return np.asarray(heights / (np.sqrt(np.vecdot(mass, heights**2))[:, None] + 1e-100))

    def most_like(heights: Array, lags: range) -> Array:
        pull, total = mass * heights, np.zeros(mass.shape)
        for lag in lags:
            total += np.roll(np.roll(pull, -lag, 1) @ marks.T @ marks, lag, 1)
        return standardised(total)

    future = standardised(rng.normal(size=(len(mass), len(marks))) @ marks)
    for _ in range(3):
        past = most_like(future, range(width, reach + 1, width))
        future = most_like(past, range(-reach, 1, width))
    return counts * np.vecdot(mass * past, future) ** 2, (1 + np.tanh(past + future)) / 2


def _change_points(points: Array, places: Array, k: int) -> Array:
    """Cut `places`, from 0 to 1, into the k stretches in which the points vary least."""
    bins = (places * _BINS).astype(np.intp) + 1
    counts = np.bincount(bins, minlength=_BINS + 1).cumsum()
    sums = np.array([np.bincount(bins, axis, _BINS + 1) for axis in points]).cumsum(1)
    sizes, products = counts - counts[:, None], sums.T @ sums
    squares = products.diagonal() + products.diagonal()[:, None] - 2 * products
    gains = np.where(sizes > 0, squares / np.maximum(sizes, 1), -1e300)  # From edge to edge.
    best, sources, cuts = gains[0], [], [_BINS]
    for _ in range(k - 1):
        sources.append((ways := best[:, None] + gains).argmax(0))
        best = ways.max(0)
    for source in reversed(sources):
        cuts.append(source[cuts[-1]])
    return np.asarray(np.sort(cuts[1:]) / _BINS)
