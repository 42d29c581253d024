"""A hidden Markov model in the guise of a mixture, so that a mixture's proposals serve it."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from emstep.arrays import Array
from emstep.families.proportions import Proportions
from emstep.models.composite import AllParams, Slot
from emstep.models.markov.model import MarkovModel
from emstep.models.markov.sequences import bounds_of
from emstep.models.mixture.model import MixtureModel
from emstep.models.rows import Rows

_RUNNER_UP = -30.0  # The log odds given to a state that is ruled out, so that its rank shows.


class StepMixture(MixtureModel):
    """A mixture over single steps.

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
                if (value := fit(other := swapped(order, a, b))) > best:
                    best, order = value, other
        return order


def swapped(order: Array, a: int, b: int) -> Array:
    other = order.copy()
    other[[a, b]] = order[[b, a]]
    return other
