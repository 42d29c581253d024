"""Starts and moves for a hidden Markov model: a mixture's on the steps, and some in time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, cycle

import numpy as np
import scipy

from emstep.arrays import Array, Random
from emstep.families.proportions import Proportions
from emstep.models.composite import AllParams, Slot
from emstep.models.markov.model import MarkovModel
from emstep.models.markov.sequences import bounds_of
from emstep.models.mixture.model import MixtureModel
from emstep.models.mixture.partitions import Cloud, one_hot
from emstep.models.mixture.proposals import MixtureProposer
from emstep.models.rows import Rows

_KINDS = (
    *("steps", "eras", "persistent", "neighbours", "steps", "dynamics"),
    *("eras", "persistent", "dynamics"),
)
_BINS = 500
_RUNNER_UP = -30.0  # The log odds given to a state that is ruled out, so that its rank shows.


class StepMixture(MixtureModel):
    """A hidden Markov model as `MixtureProposer` sees it: a mixture over single steps.

    Its parameters are those of `markov`, and its rows are always the steps of `sequences`.
    """

    def __init__(self, markov: MarkovModel, sequences: Rows) -> None:
        super().__init__(
            [*markov.emissions.slots, Slot(Proportions("weights"), markov.k)], markov.k
        )
        self.markov, self.sequences = markov, sequences

    def resized(self, k: int) -> "StepMixture":
        families = [slot.part for slot in self.emissions.slots]
        return StepMixture(MarkovModel.of(families, k, self.markov.midway), self.sequences)

    def log_densities(self, params: AllParams) -> Array:
        """Return the (k, steps) log densities of the families alone."""
        prepared = self.markov.ready(params)
        tiles = Rows(self.sequences.blocks).pieces(self.emissions.tile_size)
        return np.hstack([self.emissions.evaluate(tile, prepared)[0] for tile in tiles])

    def log_joint(self, params: AllParams, rows: Rows) -> Array:
        """Return log(smoothed probability * density given the past)."""
        table = self.log_densities(params) + _RUNNER_UP
        for own in self.markov.smooth(params, replace(self.sequences, weights=None)):
            with np.errstate(divide="ignore"):
                joint = np.log(own.resp) + own.scores()
            table[:, own.tile.steps] = np.maximum(joint, table[:, own.tile.steps])
        return table

    def from_responsibilities(
        self, resp: Array, rows: Rows, neutral: AllParams
    ) -> AllParams | None:
        """Give a partition's sets to the states so that it best keeps to the fixed transitions."""
        if any(slot.fixed for slot in self.markov.slots[-2:]):
            resp = resp[self._fitting_order(*self._counts(resp))]
        return self.fitted_in_order(resp, rows, neutral)

    def fitted_in_order(self, resp: Array, rows: Rows, neutral: AllParams) -> AllParams | None:
        """Fit the families as a mixture's, and count the transitions, blurred to rule none out."""
        if not (mixture := super().from_responsibilities(resp, rows, neutral)):
            return None
        initial, transitions = self._counts(resp)
        transitions += 1 / self.k + 0.02 * transitions.mean(1, keepdims=True)
        return self.with_chain(mixture[:-1], transitions, initial + 1 + initial.mean())

    def with_chain(
        self, emitted: AllParams, transitions: Array, initial: Array
    ) -> AllParams | None:
        """Return valid parameters, given the families' and the chain's up to a factor."""
        params = [*emitted, {"initial": initial}, {"transition": transitions}]
        return self.markov.project(params, params)

    def _counts(self, resp: Array) -> tuple[Array, Array]:
        firsts, resp = bounds_of(self.sequences)[:-1], resp / (resp.sum(0) + 1e-300)
        following = resp * self.sequences.to_rows(self.sequences.unit_weights())
        initial, following[:, firsts] = following[:, firsts].sum(1), 0
        return initial * (not self.markov.midway), resp[:, :-1] @ following[:, 1:].T

    def _fitting_order(self, initial: Array, transitions: Array) -> Array:
        log_initial, log_transition = (np.log(own + 1e-6) for own in self.markov.allowed())

        def fit(order: Array) -> float:
            moves = np.vdot(transitions[order][:, order], log_transition)
            return float(initial[order] @ log_initial + moves)

        order = np.arange(self.k)
        best, before = fit(order), -np.inf
        while best > before:
            before = best
            for a, b in combinations(range(self.k), 2):
                if (value := fit(other := _swapped(order, a, b))) > best:
                    best, order = value, other
        return order


class MarkovProposer(MixtureProposer):
    model: StepMixture

    def __init__(self, markov: MarkovModel, sequences: Rows) -> None:
        weights = sequences.weights
        steps = Rows(sequences.blocks, None if weights is None else sequences.to_rows(weights))
        super().__init__(StepMixture(markov, sequences), steps)

    def starts(self, rng: Random) -> Iterator[AllParams | None]:
        k, partitions, turns = self.model.k, super().starts(rng), self._in_turn(rng)
        is_structured = bool(self.model.markov.slots[-1].fixed)
        for number, kind in enumerate(cycle(_KINDS)):
            if is_structured and number % 2 == 0:
                yield self.fitted(next(turns))
            if kind in ("eras", "neighbours"):
                cloud = self._eras(rng) if kind == "eras" else self._neighbours()
                yield self.fitted(cloud.clusters(k, rng))
            elif kind == "steps":
                yield next(partitions)
            else:
                start = next(partitions)
                yield start and self._with_random_chain(start, rng, kind == "persistent")

    def moves(self, params: AllParams, rng: Random) -> Iterator[AllParams | None]:
        """Between a mixture's moves, keep the states and change only how they follow each other."""
        k, markov = self.model.k, self.model.markov
        for turn, move in enumerate(super().moves(params, rng)):
            yield move
            if turn % 4 == 0:
                # One sequence opens in one state for certain, and each choice is a local optimum.
                blurred = params[-1]["transition"] + 0.02 / k
                others = 1.001 - params[-2]["initial"]
                yield self.model.with_chain(params[:-2], blurred, others)
            if turn % 4 in (1, 2):
                yield self._with_random_chain(params, rng, persistent=turn % 4 == 1)
            if turn % 2 and any(slot.fixed for slot in markov.slots):
                other = markov.reorder(params, _swapped(np.arange(k), *rng.choice(k, 2, False)))
                yield self.model.with_chain(other[:-2], other[-1]["transition"] + 0.01, np.ones(k))

    def _with_random_chain(
        self, params: AllParams, rng: Random, persistent: bool
    ) -> AllParams | None:
        k = self.model.k
        if persistent:
            transitions = np.eye(k) + rng.uniform(0.02, 0.3) / k
        else:
            transitions = rng.dirichlet(np.full(k, 0.5), k) + 0.02 / k
        return self.model.with_chain(params[:-2], transitions, np.ones(k))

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

    def _neighbours(self) -> Cloud:
        """Place each step by its own values and, with less say, those before and after it."""
        points = self.cloud.points
        around = [0.6 * np.roll(points, shift, 1) for shift in (1, -1)]
        return Cloud(np.vstack([points, *around]), self.cloud.weights)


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


def _swapped(order: Array, a: int, b: int) -> Array:
    other = order.copy()
    other[[a, b]] = order[[b, a]]
    return other
