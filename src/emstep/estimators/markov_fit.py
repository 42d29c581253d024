"""Fitting a hidden Markov model: from a table and options to the engine's tasks, and back."""

from collections.abc import Callable, Sized
from typing import Any, Self

import numpy as np
import scipy

from emstep.arrays import Array
from emstep.engine.outcome import Outcome
from emstep.errors import DataError
from emstep.estimators.columns import layout
from emstep.estimators.columns.design import MixtureDesign
from emstep.estimators.columns.fit import FamilyFit
from emstep.estimators.common.options import sizes_from
from emstep.estimators.inputs.feed import Feed, Piece
from emstep.estimators.inputs.units import Units
from emstep.models.composite import AllParams, Slot
from emstep.models.markov.model import MarkovModel
from emstep.models.markov.sequences import OneWaySequences, Sequences
from emstep.models.markov.task import MarkovTask
from emstep.models.rows import Rows
from emstep.models.samples import Samples

_NEVER = 1e-3  # An expected count.


class MarkovFit(FamilyFit):
    n_states: Any
    families: Any

    _hidden = "state"
    _is_sequential, _mixing_keys = True, ("initial", "transition")
    _model: MarkovModel

    def fit(self, X: Any, y: Any = None, *, sequence: Any = None, lengths: Any = None) -> Self:
        """Fit the model to rows in order of time. By default they are one sequence.

        Args:
            X: A NumPy array, a pandas, Polars or Arrow table, or the path of a file.
            y: Ignored, but refused unless it has an entry for each row.
            sequence: An array or a column's name. Rows with the same value form one sequence,
                whether or not they are adjacent.
            lengths: In its place, the numbers of rows in consecutive sequences.
        """
        refuse_lengths(X, y)
        return self._fit(X, {"sequence": sequence, "lengths": lengths})

    def _plan(self, units: Units) -> tuple[MixtureDesign, list[int]]:
        families = [] if self.families is None else layout.as_families(self.families)
        return MixtureDesign([families], False), sizes_from(self.n_states, "n_states")

    def _admit(self, feed: Feed, sizes: list[int], is_guided: bool) -> list[int]:
        n, self.n_sequences_ = feed.tally
        if sizes[0] > n and not is_guided:
            raise DataError(f"There are more states ({sizes[0]}) than rows (n_samples = {n}).")
        return [k for k in sizes if k <= n or is_guided]

    def _reader(self, k: int) -> Callable[[Piece], Rows]:
        design = self._design
        slots = _free(design.slots(k)[0], k).slots
        allowed = MarkovModel(layout.constrain(slots, self.fixed, None, list), k).allowed()[1]
        is_one_way = not allowed.all() and _has_no_way_back(allowed)

        def read(piece: Piece) -> Rows:
            assert piece.timeline is not None
            rows = piece.timeline.gather(design.read(piece.table, piece.units))
            return (OneWaySequences if is_one_way else Sequences)(rows.blocks, bounds=rows.bounds)

        return read

    def _task(self, slots: list[Slot], k: int, samples: Samples) -> MarkovTask:
        free = _free(slots, k)

        def neutral() -> AllParams:
            return free.neutral(free.emissions.pooled(samples.held))

        model = MarkovModel(layout.constrain(free.slots, self.fixed, self.prior, neutral), k)
        return MarkovTask(model, samples)

    def _arrange(self, task: MarkovTask, outcome: Outcome) -> Outcome:
        departures, visits = outcome.stats[-2].sum(1), outcome.stats[-1]
        outcome, order = self._in_order(task, outcome, visits)
        self.n_states_ = task.size
        self.occupancy_: Array = visits[order] / visits.sum()
        self.families_ = [slot.part for slot in task.model.emissions.slots]
        slot = task.model.slots[-1]
        is_free = slot.part.spaces["transition"].free(task.size, slot.fixed.get("transition"))
        for state in np.flatnonzero((departures[order] < _NEVER) & (is_free.sum(1) > 1)):
            seen = "never visited" if visits[order[state]] < _NEVER else "never left"
            self._warn(
                f"State {state} is {seen}: no step follows it, so the data say nothing about its "
                "row of the transition matrix. That row is valid, but it is no estimate."
            )
        return self._check_for_saddle(task, outcome)


def refuse_lengths(X: Any, y: Any) -> None:
    """hmmlearn takes the lengths of the sequences second, where they would be ignored here."""
    if y is not None and (not isinstance(X, Sized) or len(y) != len(X)):
        raise ValueError(
            "The second argument is y, which is ignored. Give the lengths of the sequences as "
            "lengths=..., or their column as sequence=... instead."
        )


def _has_no_way_back(allowed: Array) -> bool:
    return bool(scipy.sparse.csgraph.connected_components(allowed, connection="strong")[0] > 1)


def _free(slots: list[Slot], k: int) -> MarkovModel:
    """Return the model with a mixture's families, and no fixed values or priors."""
    return MarkovModel.of([slot.part for slot in slots[:-1]], k)
