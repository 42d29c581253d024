"""Fitting a hidden Markov model: from a table and options to the engine's tasks, and back."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.engine.outcome import Outcome
from emstep.engine.problem import Meter
from emstep.errors import DataError
from emstep.estimators import layout
from emstep.estimators.aside import Aside
from emstep.estimators.base import Estimator, sizes_from
from emstep.estimators.mixture_design import MixtureDesign
from emstep.estimators.sequences import Timeline
from emstep.estimators.units import Units, named_columns
from emstep.executors.threads import Workers
from emstep.families.gaussian import Gaussian
from emstep.models.composite import AllParams, Slot
from emstep.models.markov import MarkovModel
from emstep.models.markov_task import MarkovTask
from emstep.models.markov_windows import OneWaySequences, Sequences
from emstep.models.rows import Rows
from emstep.models.samples import Samples

_NEVER = 1e-3  # An expected count.


class MarkovFit(Estimator):
    n_states: Any
    families: Any
    criterion: str
    set_aside: bool

    _model: MarkovModel

    def fit(self, X: Any, y: Any = None, *, sequence: Any = None, lengths: Any = None) -> Self:
        """Fit the model to rows in order of time. By default they are one sequence.

        Args:
            X: A NumPy array, a pandas, Polars or Arrow table, or the path of a file.
            y: Ignored.
            sequence: An array or a column's name. Rows with the same value form one sequence,
                whether or not they are adjacent.
            lengths: In its place, the numbers of rows in consecutive sequences.
        """
        self._begin(table := Table(X, self.missing), X, sequence=sequence, lengths=lengths)
        timeline, sizes = Timeline.read(table, sequence, lengths), self._sizes(table.n_rows)
        design = self._plan(table, named_columns(sequence))
        self.n_sequences_, extra = len(timeline.bounds) - 1, self._put_aside(table, design)
        self._design = design.bind(self._ordinary(table))
        rows, rng = self._rows(table, timeline), self._rng()
        models = [
            self._constrained(own[:-1], k, rows) for k in sizes for own in self._design.slots(k)
        ]
        if len(models) > 1 and self.start:
            raise ValueError("start needs one covariance structure, not 'auto'.")
        is_one_way = connected_components(models[0].allowed()[1], connection="strong")[0] > 1
        rows = (OneWaySequences if is_one_way else Sequences)(rows.blocks, bounds=rows.bounds)
        with Workers(self.n_jobs) as workers:
            samples = Samples(rows, rng, workers, Meter())
            tasks = [MarkovTask(model, samples) for model in models]
            given = models[0].accept(self.start, "start")
            start = tasks[0].complete(given, rng) if self.start else None
            self._solve(
                tasks, table.n_rows, rng, start=start, criterion=self.criterion, extra=extra
            )
        for family in self.families_:
            for note in family.notes():
                self._warn(note)
        return self

    def _sizes(self, n: int) -> list[int]:
        sizes = sizes_from(self.n_states, "n_states")
        if len(sizes) > 1 and (self.start or self.fixed):
            raise ValueError("start and fixed need one number of states, not a range.")
        if sizes[0] > n and not (self.start or self.fixed):
            raise DataError(f"There are more states ({sizes[0]}) than rows (n_samples = {n}).")
        return [k for k in sizes if k <= max(n, sizes[0])]

    def _plan(self, table: Table, reserved: list[Hashable]) -> MixtureDesign:
        if self.families is None:
            families = self._infer_families(table, reserved)
        else:
            families = layout.as_families(self.families)
        return MixtureDesign([families], False).with_columns(table, reserved)

    def _put_aside(self, table: Table, design: MixtureDesign) -> tuple[float, int]:
        """Find stray rows, and return what they add to L and to the parameters."""
        self._aside, self.set_aside_ = None, np.empty(0, np.intp)
        if self.set_aside and not self.start and self._n_starts() != 1:
            columns = [c for f in design.families if type(f) is Gaussian for c in f.columns]
            self._aside = Aside.find(table, columns, Units())
        if not self._aside:
            return 0.0, 0
        for sentence in self._aside.describe(table):
            self._warn(sentence)
        self.set_aside_ = np.flatnonzero(self._aside.marks(table))
        return float(self._aside.log_likelihoods(table).sum()), self._aside.strays.n_parameters

    def _ordinary(self, table: Table) -> Table:
        """Empty the stray cells. Their rows stay, since the chain still takes a step there."""
        return (
            table.emptied(self._aside.marks(table), self._aside.columns) if self._aside else table
        )

    def _rows(self, table: Table, timeline: Timeline) -> Rows:
        return timeline.gather(self._design.read(self._ordinary(table), Units()))

    def _constrained(self, slots: list[Slot], k: int, rows: Rows) -> MarkovModel:
        free = MarkovModel.of([slot.part for slot in slots], k)

        def neutral() -> AllParams:
            return free.neutral(free.emissions.pooled(rows))

        return MarkovModel(layout.constrain(free.slots, self.fixed, self.prior, neutral), k)

    def _arrange(self, task: MarkovTask, outcome: Outcome) -> Outcome:
        self._caution(task.model, outcome)
        order = np.arange(task.size)
        departures, visits = outcome.stats[-2].sum(1), outcome.stats[-1]
        priors = self.prior.values() if isinstance(self.prior, Mapping) else ()
        if not (self.start or self.fixed or any(isinstance(own, Mapping) for own in priors)):
            order = np.argsort(-visits, kind="stable")
            outcome = replace(outcome, params=task.model.reorder(outcome.params, order))
        self.n_states_ = self.n_components_ = task.size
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
        return self._check_for_saddle(task, outcome, self._rng())

    def _describe(self, task: MarkovTask) -> dict[str, Any]:
        pairs = zip(self._design.families, task.model.slots, strict=False)
        codes = [slot.part.code for family, slot in pairs if len(family.variants()) > 1]
        return {"n_states": task.size} | ({"covariance": " ".join(codes)} if codes else {})
